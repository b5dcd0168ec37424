//! What the gateway holds in memory for its nodes, for a host that keeps a budget.

use alloc::sync::Arc;

use super::duplicates::RECORD_BYTES;
use super::node::Node;
use super::{Gateway, Peer};

impl<P: Peer> Gateway<P> {
    /// The state of the nodes that have been heard. This looks at every node.
    pub fn node_bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + self.nodes.iter().flatten().count() * size_of::<Node<P>>()
    }

    /// The duplicate records of all nodes.
    pub fn record_bytes(&self) -> usize {
        self.shared.ledger.count * RECORD_BYTES
    }

    /// The long messages that are being received, and the datagrams that wait behind a request.
    pub fn input_bytes(&self) -> usize {
        self.shared.incoming_bytes + self.shared.held_datagram_bytes
    }

    /// The frames that are queued for a node, and its share of the long message on its way to it.
    pub fn output_bytes(&self, id: u16) -> usize {
        let node = self.nodes.get(usize::from(id)).and_then(Option::as_ref);
        let Some(session) = node.and_then(|node| node.session.as_ref()) else {
            return 0;
        };
        let body = session.outgoing.as_ref().map(|outgoing| &outgoing.body);
        session.outbox.queue.capacity() + body.map_or(0, |it| it.len() / Arc::strong_count(it))
    }
}
