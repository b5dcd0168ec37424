//! The keys under which the store has each node's duplicate records and spent counters. The default
//! network has a space of its own, whose keys have no network number.

use bytes::Bytes;
use pith_model::NodeId;
use pith_plugin::{Key, Space, State, StoreError};

/// `name` is the protocol's, and starts with the node.
pub(crate) fn key(network: u16, name: &[u8]) -> Key {
    match network {
        0 => Space::Duplicates.key(name.to_vec()),
        _ => Space::Nodes.key([&network.to_be_bytes(), name].concat()),
    }
}

pub(crate) async fn read_node(
    state: &dyn State,
    id: NodeId,
) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
    let node = id.node.to_be_bytes();
    let prefix = key(id.network, &node);
    let own = prefix.name.len() - node.len();
    let records = state.scan_under(prefix).await?.into_iter();
    Ok(records
        .map(|(name, value)| (name.slice(own..), value))
        .collect())
}

/// Shows each record with its network. Returns whether `each` could read them all.
pub(crate) async fn read_all(
    store: &dyn State,
    mut each: impl FnMut(u16, &[u8], &[u8]) -> bool,
) -> Result<bool, StoreError> {
    let default = store.scan(Space::Duplicates).await?;
    let others = store.scan(Space::Nodes).await?;
    Ok(default.iter().all(|(name, value)| each(0, name, value))
        && others.iter().all(|(name, value)| {
            (name.split_first_chunk())
                .is_some_and(|(network, name)| each(u16::from_be_bytes(*network), name, value))
        }))
}
