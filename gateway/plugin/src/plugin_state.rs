//! Keyed state under a plugin's own name, so that plugins need not agree on their keys.

use std::sync::Arc;

use bytes::Bytes;

use crate::{Change, Key, Space, State, StoreError};

/// It outlives a restart, all gateways of a cluster share it, and backups and `pith migrate` carry
/// it. [`Context::state_of`](crate::Context::state_of) gives it.
#[derive(Clone)]
pub struct PluginState {
    state: Arc<dyn State>,
    prefix: String,
}

impl PluginState {
    pub(crate) fn new(state: Arc<dyn State>, plugin: &str) -> Self {
        let prefix = format!("{plugin}\0");
        Self { state, prefix }
    }

    /// The full key, for a [`Change`] that is written with others or with a message.
    pub fn key(&self, name: impl AsRef<[u8]>) -> Key {
        Space::Plugins.key([self.prefix.as_bytes(), name.as_ref()].concat())
    }

    pub async fn get(&self, name: impl AsRef<[u8]>) -> Result<Option<Bytes>, StoreError> {
        self.state.get(self.key(name)).await
    }

    /// Resolves once the value would survive a power cut.
    pub async fn put(&self, name: impl AsRef<[u8]>, value: Bytes) -> Result<(), StoreError> {
        let change = Change::Put(self.key(name), value);
        self.state.write(vec![change], true).await
    }

    pub async fn delete(&self, name: impl AsRef<[u8]>) -> Result<(), StoreError> {
        let change = Change::Delete(self.key(name));
        self.state.write(vec![change], true).await
    }

    /// Every name and value of this plugin, in order of name.
    pub async fn scan(&self) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let entries = self.state.scan_under(self.key("")).await?.into_iter();
        let own = |(name, value): (Bytes, _)| (name.slice(self.prefix.len()..), value);
        Ok(entries.map(own).collect())
    }
}
