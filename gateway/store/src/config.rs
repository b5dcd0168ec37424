//! The `[store]` section.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    /// Whether an acknowledgement waits for the disk.
    pub sync: SyncMode,
    /// How long the log keeps a message.
    pub max_age_s: u64,
    /// Bounds the log with its indexes, that of history included. Keyed state has limits of its own.
    pub max_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncMode {
    /// A write that asks for a sync waits for it.
    Always,
    /// Writes reach the system, which flushes them when it likes.
    Never,
}

/// The file in the data directory that holds the index of history.
pub const SEARCH_INDEX: &str = "search.sqlite";

impl StoreConfig {
    /// The share of `max_bytes` that [`SEARCH_INDEX`] may take from the log.
    pub fn most_search_bytes(&self) -> u64 {
        self.max_bytes / 8
    }
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self {
            sync: SyncMode::Always,
            max_age_s: 7 * 24 * 3600,
            max_bytes: 10 << 30,
        }
    }
}
