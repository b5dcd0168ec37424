//! The configuration: its `keys`, the `sources` that set them, and what `changes` at a reload.

mod changes;
mod keys;
mod sources;

pub use keys::{Config, Http};
pub use sources::{Flags, Location, PROJECT_FILE, RESTORED_CONFIG, RESTORED_SCHEMAS};
