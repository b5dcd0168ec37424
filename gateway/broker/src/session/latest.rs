//! `$latest/`: of the QoS 1 and 2 messages that wait on one topic, only the newest is sent.
//!
//! The older ones stay in the queue or the log. The session notes the newest here as it is
//! offered, and `drain` passes over the others.

use foldhash::HashMap;
use pith_plugin::{Offset, Purpose, Reservation};

use super::{
    queue::{Position, Run},
    subscriptions::SubscriptionId,
};
use crate::message::Notes;

/// The most topics for one session. The messages of any further topics, and of those that the
/// memory budget has no room for, are all sent.
const MOST_TOPICS: usize = 10_000;
/// What a topic takes besides its text.
const PLACE_BYTES: usize = 128;

/// For each subscription and topic, the newest message that waits.
#[derive(Default)]
pub(super) struct Newest {
    topics: HashMap<(SubscriptionId, Box<str>), Waiting>,
    memory: usize,
}

struct Waiting {
    offset: Offset,
    /// Kept only for a message whose publisher waits for its outcome.
    notes: Option<Box<Notes>>,
}

impl Newest {
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Notes the run's messages, and returns the notes of the tracked messages that they replace.
    /// `session` is the session's reservation.
    pub fn note(&mut self, run: &Run, session: &Reservation) -> Vec<Notes> {
        let mut replaced = Vec::new();
        if !run
            .presentations
            .iter()
            .any(|presentation| presentation.latest)
        {
            return replaced;
        }
        let is_latest = |presentation: u32| run.presentations[presentation as usize].latest;
        for &hit in run.hits.iter().filter(|hit| is_latest(hit.presentation)) {
            let Some(((offset, subscription), message)) =
                run.position(hit).zip(run.entry.message(hit.index))
            else {
                continue;
            };
            let key = (subscription, message.topic.into());
            if !self.topics.contains_key(&key) {
                let bytes = PLACE_BYTES + message.topic.len();
                let fits = (session.budget()).has_room(Purpose::Sessions, session.bytes(), bytes);
                if self.topics.len() >= MOST_TOPICS || !fits {
                    continue;
                }
                self.memory += bytes;
            }
            // A copy for another of the session's subscriptions is sent in any case.
            let has_other_copy =
                || (run.hits.iter()).any(|it| it.index == hit.index && !is_latest(it.presentation));
            let notes = message.notes();
            let notes = (notes.tracker.is_some() && !has_other_copy()).then(|| Box::new(notes));
            let older = self.topics.insert(key, Waiting { offset, notes });
            let older = older.filter(|older| older.offset < offset);
            replaced.extend(older.and_then(|older| older.notes).map(|notes| *notes));
        }
        replaced
    }

    /// Whether a newer message waits.
    pub fn supersedes(&self, (offset, subscription): Position, topic: &str) -> bool {
        let newest = self.topics.get(&(subscription, topic.into()));
        newest.is_some_and(|newest| newest.offset > offset)
    }

    /// Once the newest message of a topic has been sent, a later one cannot replace it.
    pub fn forget(&mut self, (_, subscription): Position, topic: &str) {
        if self.topics.remove(&(subscription, topic.into())).is_some() {
            self.memory -= PLACE_BYTES + topic.len();
        }
    }
}
