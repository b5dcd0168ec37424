//! Reads and writes of the keys that links keep in the store.

use std::collections::BTreeMap;

use bytes::Bytes;
use pith_broker::Broker;
use pith_store::{Change, Space, StoreError, Write};

/// The values whose names start with `prefix`, by the rest of the name.
pub async fn scan(broker: &Broker, prefix: &str) -> Result<BTreeMap<Bytes, Bytes>, StoreError> {
    let found = match broker.cluster() {
        Some(cluster) => cluster.scan_under(Space::Relay.key(prefix.to_owned())),
        None => broker.store().scan(Space::Relay),
    };
    let found = found.await?.into_iter();
    Ok(found
        .filter(|(name, _)| name.starts_with(prefix.as_bytes()))
        .map(|(name, value)| (name.slice(prefix.len()..), value))
        .collect())
}

/// Resolves once the changes are synced.
pub async fn write(broker: &Broker, changes: Vec<Change>) -> Result<(), StoreError> {
    if changes.is_empty() {
        return Ok(());
    }
    let write = Write {
        append: None,
        changes,
        sync: true,
    };
    broker.store().write(write).await.map(drop)
}
