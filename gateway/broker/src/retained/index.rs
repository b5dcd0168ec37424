//! The retained messages in memory, in order of topic, with the totals that the limits count.
//!
//! The order lets a search jump over the branches that its filter cannot match, and resume after
//! any topic. So a session fetches its retained messages one by one, and holds none.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    task::Waker,
};

use bytes::Bytes;
use pith_filter::topic;
use pith_model::NodeId;
use pith_plugin::{Limit, Limits, NodeState, Origin, Refusal};

use super::node_states::{self, NodeStates};
use crate::message::{Entry, Message};

/// How many topics one step of a search looks at, while it holds the lock.
const SEARCH_STEP: usize = 1000;

#[derive(Default)]
pub(crate) struct Index {
    pub(super) topics: BTreeMap<Arc<str>, Kept>,
    pub nodes: NodeStates,
    expiring: BTreeSet<(u64, Arc<str>)>,
    /// Counts the changes, so that a subscription can pass over what it also gets live.
    pub generation: u64,
    /// What the limits count, as it will be once all that is staged has been stored. The gateway's
    /// own messages are not counted, limited or stored.
    pub(super) count: usize,
    pub(super) bytes: usize,
    /// The changes on their way to the store, by topic and generation, with the new record.
    pub(super) staged: BTreeMap<(Arc<str>, u64), Option<Bytes>>,
    /// The sessions, by id, whose search waits for a staged change.
    pub(super) searchers: BTreeMap<u64, Waker>,
    /// Counts the topics that searches have passed over, until a searcher takes the count.
    pub looked_at: Cell<u64>,
    /// Topics on which the store is behind memory.
    pub(super) unsaved: BTreeSet<Arc<str>>,
}

pub(super) struct Kept {
    pub entry: Arc<Entry>,
    generation: u64,
    /// The size that the message counts for in the limits. `None` for the gateway's own.
    size: Option<usize>,
}

pub(crate) enum Found {
    Message(Arc<str>, Arc<Entry>),
    /// Nothing up to this topic; the search is not over.
    NothingUpTo(Arc<str>),
    End,
}

impl Index {
    pub fn get(&self, topic: &str) -> Option<Arc<Entry>> {
        let kept = self.topics.get(topic).map(|kept| kept.entry.clone());
        kept.or_else(|| Some(self.nodes.get(topic)?.entry(topic)))
    }

    pub fn set_node(&mut self, node: NodeId, state: NodeState, message: &Message<'_>) {
        self.generation += 1;
        let kept = node_states::Kept::new(state, message, self.generation);
        self.nodes.insert(node, kept);
    }

    /// Replaces or clears a topic's message at once: one of the gateway's own, or what the
    /// store has.
    pub fn replace(&mut self, topic: &str, record: Option<Bytes>) {
        self.generation += 1;
        self.recount(&topic.into(), |retained, topic| {
            retained.apply(topic, record, retained.generation)
        });
    }

    /// Whether the limits let `topic` hold a record of this size.
    pub(super) fn check_room(
        &self,
        topic: &Arc<str>,
        size: usize,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        let old_size = self.counted_size(topic);
        if old_size.is_none() && self.count >= limits.retained_messages {
            return Err(Limit::RetainedMessages.refuse(limits.retained_messages));
        }
        if self.bytes - old_size.unwrap_or(0) + size > limits.retained_bytes {
            return Err(Limit::RetainedBytes.refuse(limits.retained_bytes));
        }
        Ok(())
    }

    /// The record in a topic's last staged change, if it has such a change.
    pub(super) fn last_staged(&self, topic: &Arc<str>) -> Option<Option<&Bytes>> {
        let changes = (topic.clone(), 0)..=(topic.clone(), u64::MAX);
        self.staged
            .range(changes)
            .next_back()
            .map(|(_, record)| record.as_ref())
    }

    /// The record that a topic will hold once all that is staged has been stored.
    pub(super) fn latest(&self, topic: &Arc<str>) -> Option<&Bytes> {
        (self.last_staged(topic)).unwrap_or_else(|| Some(self.topics.get(topic)?.entry.record()))
    }

    /// The size that a topic counts for: that of its last staged change, or else of its message.
    pub(super) fn counted_size(&self, topic: &Arc<str>) -> Option<usize> {
        match self.last_staged(topic) {
            Some(record) => record.map(Bytes::len),
            None => self.topics.get(topic)?.size,
        }
    }

    /// Makes a change to one topic, and keeps the totals in step with it.
    pub(super) fn recount(&mut self, topic: &Arc<str>, change: impl FnOnce(&mut Self, &Arc<str>)) {
        let before = self.counted_size(topic);
        change(self, topic);
        let after = self.counted_size(topic);
        self.count = self.count + usize::from(after.is_some()) - usize::from(before.is_some());
        self.bytes = self.bytes + after.unwrap_or(0) - before.unwrap_or(0);
    }

    /// To be called within [`Self::recount`].
    pub(super) fn apply(&mut self, topic: &Arc<str>, record: Option<Bytes>, generation: u64) {
        let old = self.topics.remove(topic);
        if let Some(expires_ms) = old.and_then(|old| old.entry.message(0)?.expires_ms) {
            self.expiring.remove(&(expires_ms, topic.clone()));
        }
        let Some(entry) = record.map(Entry::unlogged).map(Arc::new) else {
            return;
        };
        let Some(message) = entry.message(0) else {
            return;
        };
        if let Some(expires_ms) = message.expires_ms {
            self.expiring.insert((expires_ms, topic.clone()));
        }
        let kept = Kept {
            size: (message.origin != Origin::Gateway).then_some(entry.record().len()),
            entry,
            generation,
        };
        self.topics.insert(topic.clone(), kept);
    }

    /// The messages whose topics start with `prefix`, without the states of devices.
    pub fn under(&self, prefix: &str) -> Vec<Arc<Entry>> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        self.topics
            .range::<str, _>(from)
            .take_while(|(topic, _)| topic.starts_with(prefix))
            .map(|(_, kept)| kept.entry.clone())
            .collect()
    }

    /// Removes the messages whose time is up, and gives their topics and records.
    pub fn expire(&mut self, now_ms: u64) -> Vec<(Arc<str>, Bytes)> {
        let mut expired = Vec::new();
        while let Some((_, topic)) =
            (self.expiring.first().filter(|(at, _)| *at <= now_ms)).cloned()
        {
            expired.push((topic.clone(), self.topics[&topic].entry.record().clone()));
            self.recount(&topic, |retained, topic| retained.apply(topic, None, 0));
        }
        expired
    }

    /// The first message after the topic `after` that fits `filter` and is no newer than
    /// `generation`. Whole branches that cannot fit are jumped over.
    pub fn next(&self, filter: &str, after: Option<&str>, generation: u64) -> Found {
        let mut from = after.map_or(Bound::Unbounded, |topic| Bound::Excluded(topic.to_owned()));
        let mut seen = 0;
        loop {
            let bounds = (from.as_ref().map(String::as_str), Bound::Unbounded);
            let message = self.topics.range::<str, _>(bounds).next();
            let node = self.nodes.first(bounds.0);
            let fits = |topic: &str, made: u64| made <= generation && topic::matches(filter, topic);
            let topic = match (&node, message) {
                (Some((topic, kept)), _) if message.is_none_or(|(other, _)| topic < other) => {
                    if fits(topic, kept.generation()) {
                        return Found::Message(topic.clone(), kept.entry(topic));
                    }
                    topic
                }
                (_, Some((topic, kept))) if fits(topic, kept.generation) => {
                    return Found::Message(topic.clone(), kept.entry.clone());
                }
                (_, Some((topic, _))) => topic,
                (_, None) => return Found::End,
            };
            seen += 1;
            self.looked_at.update(|topics| topics + 1);
            if seen == SEARCH_STEP {
                return Found::NothingUpTo(topic.clone());
            }
            match skip(filter, topic) {
                Some(next) => from = next,
                None => return Found::End,
            }
        }
    }
}

/// What a message leaves retained on its topic: nothing, if it is empty and has no schema.
pub(crate) fn record_of(message: &Message<'_>) -> Option<Bytes> {
    (!message.payload.is_empty() || message.schema.is_some()).then(|| {
        let mut record = Vec::new();
        message.write(&[], &mut record);
        record.into_boxed_slice().into()
    })
}

/// Where the next topic that fits `filter` can be, going on from `topic`.
fn skip(filter: &str, topic: &str) -> Option<Bound<String>> {
    if !filter.contains(['+', '#']) {
        return (topic < filter).then(|| Bound::Included(filter.to_owned()));
    }
    let mut start = 0;
    for (wanted, level) in filter
        .split('/')
        .take_while(|&level| level != "#")
        .zip(topic.split('/'))
    {
        if wanted != "+" && wanted != level {
            let parent = &topic[..start];
            let candidate = format!("{parent}{wanted}");
            if topic < candidate.as_str() {
                return Some(Bound::Included(candidate));
            }
            // Such as `a-b`, which sorts between `a` and `a/b`.
            if topic.starts_with(&candidate) {
                break;
            }
            // '0' follows '/', so this is the first topic outside the parent's branch.
            return Some(Bound::Included(format!("{}0", parent.strip_suffix('/')?)));
        }
        start += level.len() + 1;
    }
    Some(Bound::Excluded(topic.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(retained: &mut Index, topic: &str) {
        let message = Message::own(topic, b"x", 0);
        retained.replace(topic, record_of(&message));
    }

    /// The topics found, and the steps that it took.
    fn search(retained: &Index, filter: &str) -> (Vec<String>, usize) {
        let (mut found, mut after, mut steps) = (Vec::new(), None::<Arc<str>>, 0);
        loop {
            steps += 1;
            after = match retained.next(filter, after.as_deref(), u64::MAX) {
                Found::Message(topic, _) => {
                    found.push(topic.to_string());
                    Some(topic)
                }
                Found::NothingUpTo(topic) => Some(topic),
                Found::End => return (found, steps),
            };
        }
    }

    #[test]
    fn jumping_finds_what_looking_at_every_topic_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = |levels: &[&str]| {
            let depth = random.usize(1..=4);
            (0..depth)
                .map(|_| levels[random.usize(..levels.len())])
                .collect::<Vec<_>>()
                .join("/")
        };
        let topics: BTreeSet<String> = (0..400)
            .map(|_| name(&["a", "a-", "a0", "b", "", "$c", "é"]))
            .filter(|t| !t.is_empty())
            .collect();
        let mut retained = Index::default();
        topics.iter().for_each(|topic| keep(&mut retained, topic));
        for round in 0..500 {
            let tail = if round % 3 == 0 { "/#" } else { "" };
            let filter = name(&["a", "a-", "b", "", "+", "+", "$c"]) + tail;
            let expected: Vec<_> = topics
                .iter()
                .filter(|t| topic::matches(&filter, t))
                .cloned()
                .collect();
            assert_eq!(search(&retained, &filter).0, expected, "{filter}");
        }
    }

    #[test]
    fn the_states_of_nodes_are_found_in_order_among_the_messages() {
        let mut retained = Index::default();
        let mut topics = BTreeSet::from(["$SYS/a", "$SYS/pith/z", "a"].map(String::from));
        topics.iter().for_each(|topic| keep(&mut retained, topic));
        for node in ["1", "10", "2", "1:1", "65535:65535"].map(|it| it.parse().unwrap()) {
            retained.set_node(node, NodeState::default(), &Message::own("", b"", 0));
            topics.insert(node_states::topic_of(node));
        }
        let longer = "$SYS/pith/nodes/65535:655351";
        for filter in ["#", "$SYS/#", "$SYS/+/+/1", "$SYS/pith/nodes/+", longer] {
            let expected = topics.iter().filter(|topic| topic::matches(filter, topic));
            assert!(search(&retained, filter).0.iter().eq(expected), "{filter}");
        }
        assert!(topics.iter().all(|topic| retained.get(topic).is_some()));
        assert!(retained.get(longer).is_none());
    }

    #[test]
    fn a_narrow_filter_does_not_walk_the_other_topics() {
        let mut retained = Index::default();
        for number in 0..5 * SEARCH_STEP {
            keep(&mut retained, &format!("site/{number:04}/state"));
        }
        assert_eq!(
            search(&retained, "+/2500/#"),
            (vec!["site/2500/state".to_owned()], 2)
        );
    }
}
