//! `$SYS/pith/nodes/NODE`: one retained message for each device, kept as the few numbers that it
//! is made from. As messages they would be most of what an idle fleet costs.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use pith_model::NodeId;
use pith_plugin::NodeState;
use pith_wire::varint;

use crate::message::{Entry, Message};

const PREFIX: &str = "$SYS/pith/nodes/";

/// A topic's last level, filled up with zeros, so that levels sort as their topics do.
type Level = [u8; "65535:65535".len()];

pub(crate) fn topic_of(node: NodeId) -> String {
    format!("{PREFIX}{node}")
}

/// The numbers of one device's state, as varints.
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

    pub fn remove(&mut self, node: NodeId) {
        self.0.remove(&level(&node.to_string()));
    }

    pub fn all(&self) -> Vec<(NodeId, NodeState)> {
        let state =
            |(level, kept): (_, &Kept)| Some((NodeId::in_level(text(level))?, kept.state()));
        self.0.iter().filter_map(state).collect()
    }

    pub fn get(&self, topic: &str) -> Option<&Kept> {
        let (first, kept) = self.first(Bound::Included(topic))?;
        (*first == *topic).then_some(kept)
    }

    /// The first state from a topic on, in the order of topics.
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
