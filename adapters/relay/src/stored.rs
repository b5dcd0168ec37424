//! Reads and writes the keys that links keep in the store, all of which are in `Space::Relay`.

use std::collections::BTreeMap;

use bytes::Bytes;
use pith_plugin::{Change, Context, Space, StoreError};

/// The values whose names start with `prefix`, by the rest of the name.
pub async fn scan(context: &Context, prefix: &str) -> Result<BTreeMap<Bytes, Bytes>, StoreError> {
    let key = Space::Relay.key(prefix.to_owned());
    let found = context.state().scan_under(key).await?.into_iter();
    Ok((found.map(|(name, value)| (name.slice(prefix.len()..), value))).collect())
}

/// Resolves once the changes are synced.
pub async fn write(context: &Context, changes: Vec<Change>) -> Result<(), StoreError> {
    if changes.is_empty() {
        return Ok(());
    }
    context.state().write(changes, true).await
}
