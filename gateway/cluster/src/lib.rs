//! The log and the state on NATS JetStream, shared by several gateways.
//!
//! JetStream replicates and orders single messages. On that, `log` files messages by `subject`
//! and `state` keeps the last value of each key. The `writer` sends messages through `lanes`,
//! which keep each publisher's order, and changes through the `journal`, which makes a write
//! whole. A `lease` says that a gateway is alive, and `claims` give it names for that long.
//! The gateways share one steady `clock`, by which `retention` trims the log.

mod claims;
mod clock;
mod config;
mod connect;
mod import;
mod janitor;
mod journal;
mod lanes;
mod lease;
mod log;
mod member;
mod mirrors;
mod numbering;
mod peers;
mod reader;
mod retention;
mod state;
mod store;
mod stream;
mod subject;
mod writer;

pub use config::ClusterConfig;
pub use connect::JoinError;
pub use import::{Cut, Imported};
pub use retention::Retention;
pub use store::JetStream;
