//! `$SYS/pith/nodes/NODE`: one retained message for each device, kept as the few numbers that it
//! is made from. As messages they would be most of what an idle fleet costs.

pub use pith_plugin::NodeState;
use std::{collections::BTreeMap, io::Write, ops::Bound, sync::Arc};

use pith_model::NodeId;
use pith_wire::varint;

use crate::{Broker, entry::Entry, message::Message};

const PREFIX: &str = "$SYS/pith/nodes/";

/// A topic's last level, filled up with zeros, so that levels sort as their topics do.
type Level = [u8; "65535:65535".len()];

pub(crate) fn topic_of(node: NodeId) -> String {
    format!("{PREFIX}{node}")
}

/// Its numbers, as varints.
pub(crate) struct Kept(Box<[u8]>);

impl Kept {
    pub fn new(state: NodeState, message: &Message<'_>, generation: u64) -> Self {
        let numbers = [
            generation,
            message.received_ms,
            message.priority.into(),
            state.online.into(),
            state.last_seen_ms,
            state.frames,
            state.gaps,
            state.duplicates,
            state.rejects,
        ];
        let varints = numbers.map(varint::encode);
        Self(varints.each_ref().map(|it| it.as_ref()).concat().into())
    }

    fn numbers(&self) -> [u64; 9] {
        let mut rest = &self.0[..];
        std::array::from_fn(|_| varint::read(&mut rest).unwrap_or_default())
    }

    pub fn generation(&self) -> u64 {
        self.numbers()[0]
    }

    fn state(&self) -> NodeState {
        let [.., online, last_seen_ms, frames, gaps, duplicates, rejects] = self.numbers();
        NodeState {
            online: online != 0,
            last_seen_ms,
            frames,
            gaps,
            duplicates,
            rejects,
        }
    }

    pub fn entry(&self, topic: &str) -> Arc<Entry> {
        let [_, received_ms, priority, ..] = self.numbers();
        let (json, mut record) = (self.state().to_json(), Vec::new());
        let message = Message {
            retain: true,
            priority: priority as u8,
            ..Message::own(topic, &json, received_ms)
        };
        message.write(&[], &mut record);
        Arc::new(Entry::unlogged(record.into()))
    }
}

#[derive(Default)]
pub(crate) struct NodeStates(BTreeMap<Level, Kept>);

impl NodeStates {
    pub fn insert(&mut self, node: NodeId, kept: Kept) {
        self.0.insert(level(&node.to_string()), kept);
    }

    pub fn get(&self, topic: &str) -> Option<&Kept> {
        let (first, kept) = self.first(Bound::Included(topic))?;
        (*first == *topic).then_some(kept)
    }

    /// In the order of topics.
    pub fn first(&self, from: Bound<&str>) -> Option<(Arc<str>, &Kept)> {
        let start = match from {
            Bound::Included(topic) | Bound::Excluded(topic) if topic > PREFIX => {
                let rest = topic.strip_prefix(PREFIX)?;
                match from {
                    Bound::Included(_) if rest.len() <= size_of::<Level>() => {
                        Bound::Included(level(rest))
                    }
                    _ => Bound::Excluded(level(rest)),
                }
            }
            _ => Bound::Unbounded,
        };
        let (level, kept) = self.0.range((start, Bound::Unbounded)).next()?;
        Some(([PREFIX, text(level)].concat().into(), kept))
    }
}

/// A longer text is cut.
fn level(text: &str) -> Level {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

fn text(level: &Level) -> &str {
    (str::from_utf8(level).unwrap_or_default()).trim_end_matches('\0')
}

impl Broker {
    /// The devices that this gateway has heard, in no useful order.
    pub fn node_states(&self) -> Vec<(NodeId, NodeState)> {
        let retained = self.retained.lock();
        let states = retained.nodes.0.iter();
        (states.filter_map(|(level, kept)| Some((NodeId::in_level(text(level))?, kept.state()))))
            .collect()
    }

    /// Tells nobody.
    pub fn forget_node(&self, node: NodeId) {
        let level = level(&node.to_string());
        self.retained.lock().nodes.0.remove(&level);
    }
}
