//! Reads and writes of the keys that links keep in the store.

use std::collections::BTreeMap;

use bytes::Bytes;
use pith_plugin::{Change, Context, Space, StoreError};

/// The values whose names start with `prefix`, by the rest of the name.
pub async fn scan(context: &Context, prefix: &str) -> Result<BTreeMap<Bytes, Bytes>, StoreError> {
    let found = context
        .state()
        .scan_under(Space::Relay.key(prefix.to_owned()));
    Ok(found
        .await?
        .into_iter()
        .map(|(name, value)| (name.slice(prefix.len()..), value))
        .collect())
}

/// Resolves once the changes are synced.
pub async fn write(context: &Context, changes: Vec<Change>) -> Result<(), StoreError> {
    if changes.is_empty() {
        return Ok(());
    }
    context.state().write(changes, true).await
}
