//! The message log and the state that outlives a restart.
//!
//! [`Store`] is what the gateway sees. [`Embedded`] keeps it in a data directory, and [`Memory`]
//! stands in for that in tests. A store that gateways share is also a [`Cluster`].

mod backup;
mod cluster;
mod config;
pub mod control;
mod copy;
mod damage;
mod directory;
mod embedded;
mod error;
mod interface;
mod memory;
mod standalone;
mod write;

pub use backup::{Contents, Files, Restored, backup, restore};
pub use cluster::*;
pub use config::{SEARCH_INDEX, StoreConfig, SyncMode};
pub use copy::ReadingCopy;
pub use damage::{Report, repair};
pub use embedded::Embedded;
pub use error::{BackupError, OpenError};
pub use interface::*;
pub use memory::Memory;
pub use standalone::Standalone;
