//! The topics that the message sets give to a device. Without rules, [`crate::Policy`] allows a
//! device these and no others.

use pith_filter::topic;
use pith_model::{Catalog, Direction, MessageType};

use crate::{Action, users::Nodes};

/// Whether a device that speaks for `nodes` may use `topic` in this way.
pub fn contain(catalog: &Catalog, nodes: Nodes, action: Action, topic: &str) -> bool {
    let Some((message, node)) = catalog.owner_of(topic) else {
        return false;
    };
    if message.topic.has_node() {
        return node.is_some_and(|node| nodes.contains(node));
    }
    // All devices share this topic, so what goes up on it is the other devices' readings.
    let reads_others = action == Action::Subscribe && message.direction == Some(Direction::Up);
    let network = message.topic.network_of(topic);
    !reads_others && !nodes.is_empty() && network.is_none_or(|it| it == nodes.network)
}

/// Whether `filter` matches any topic that such a device may read.
pub fn overlap(catalog: &Catalog, nodes: Nodes, filter: &str) -> bool {
    if !filter.contains(['+', '#']) {
        return contain(catalog, nodes, Action::Subscribe, filter);
    }
    catalog.messages().any(|message| {
        let nearest = nearest_topic(catalog, message, nodes, filter);
        topic::matches(filter, &nearest) && contain(catalog, nodes, Action::Subscribe, &nearest)
    })
}

/// The message's topic for the first of `nodes`, with the filter's level wherever that is no
/// wildcard. The filter may name another node of the range there.
fn nearest_topic(catalog: &Catalog, message: &MessageType, nodes: Nodes, filter: &str) -> String {
    let mut own = String::new();
    catalog.write_topic(message, nodes.start(), &mut own);
    let mut asked = filter.split('/');
    let levels = own.split('/').map(|level| match asked.next() {
        None | Some("+" | "#") => level,
        Some(literal) => literal,
    });
    levels.collect::<Vec<_>>().join("/")
}
