//! Retained messages between their admission and the store's answer.
//!
//! A refused publish must change nothing, so admission only *stages* a change: the change takes its
//! generation and its room in the limits, and no subscriber can find it yet. A single gateway's log
//! applies the change once it is stored. A cluster's log gets it back through the mirror, and keeps
//! it staged until then, so that a burst cannot pass the limits while the mirror lags.

use std::{mem, sync::Arc, task::Waker};

use bytes::Bytes;
use pith_filter::topic;
use pith_plugin::{Change, Limits, Origin, Refusal};

use super::{
    Candidate, Retained, change_of,
    index::{Index, record_of},
};
use crate::message::{Message, Now};

struct Staged {
    topic: Arc<str>,
    generation: u64,
    /// `None` clears the topic.
    record: Option<Bytes>,
}

/// The staged changes of one batch. Dropping them gives them up.
#[derive(Default)]
pub(crate) struct StagedChanges(Option<(Arc<Retained>, Vec<Staged>)>);

impl StagedChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Stages what `message` leaves retained on its topic, unless `limits` have no room for that.
    /// The gateway's own messages are never stored, so they take effect at once. A reading comes
    /// with its `candidate`, and changes nothing if the topic has a newer one.
    pub fn push(
        &mut self,
        retained: &Arc<Retained>,
        message: &Message<'_>,
        candidate: Option<Candidate<'_>>,
        now: Now,
        limits: Option<&Limits>,
    ) -> Result<(), Refusal> {
        let stamped = now.stamp(message);
        let extras = stamped.as_deref().unwrap_or(message.extras);
        let (topic, record) = (
            Arc::from(message.topic),
            record_of(&Message { extras, ..*message }),
        );
        let mut index = retained.lock();
        if candidate.is_some_and(|it| index.latest(&topic).is_some_and(|kept| it.yields_to(kept))) {
            return Ok(());
        }
        if let (Some(record), Some(limits)) = (&record, limits) {
            retained.check_room(&index, &topic, record.len(), limits)?;
        }
        let record = record.map(|record| retained.charge(&topic, record));
        if message.origin == Origin::Gateway {
            index.replace(&topic, record);
        } else {
            let (_, changes) = self.0.get_or_insert_with(|| (retained.clone(), Vec::new()));
            changes.push(index.stage(topic, record));
        }
        Ok(())
    }

    /// The last change to each topic, for the store.
    pub fn for_store(&self) -> impl Iterator<Item = Change> {
        let mut last: Vec<_> = (self.0.iter().flat_map(|(_, all)| all.iter().rev())).collect();
        last.sort_by_key(|staged| &staged.topic);
        last.dedup_by_key(|staged| staged.topic.clone());
        (last.into_iter()).map(|staged| change_of(&staged.topic, staged.record.clone()))
    }

    /// Lets subscribers find the changes. If the store did not take them, which only happens at QoS
    /// 0, they are written once it can.
    pub fn apply(&mut self, is_stored: bool) {
        self.finish(|retained, staged, most_unsaved| {
            if !is_stored && retained.unsaved.len() < most_unsaved {
                retained.unsaved.insert(staged.topic.clone());
            }
            retained.unstage(staged, true);
        });
    }

    fn finish(&mut self, each: impl Fn(&mut Index, Staged, usize)) {
        let Some((retained, changes)) = self.0.take() else {
            return;
        };
        let mut index = retained.lock();
        for staged in changes {
            each(&mut index, staged, retained.most_unsaved);
        }
        retained.gauge.set(index.count as f64);
        let searchers = mem::take(&mut index.searchers);
        drop(index);
        if !searchers.is_empty() {
            // Waking takes a session's lock, and the caller may hold a lock that comes after it.
            retained
                .runtime
                .spawn(async { searchers.into_values().for_each(Waker::wake) });
        }
    }
}

impl Drop for StagedChanges {
    fn drop(&mut self) {
        self.finish(|retained, staged, _| retained.unstage(staged, false));
    }
}

impl Index {
    fn stage(&mut self, topic: Arc<str>, record: Option<Bytes>) -> Staged {
        self.generation += 1;
        let generation = self.generation;
        self.recount(&topic, |retained, topic| {
            retained
                .staged
                .insert((topic.clone(), generation), record.clone());
        });
        Staged {
            topic,
            generation,
            record,
        }
    }

    fn unstage(&mut self, staged: Staged, is_accepted: bool) {
        self.recount(&staged.topic, |retained, topic| {
            retained.staged.remove(&(topic.clone(), staged.generation));
            if is_accepted {
                retained.apply(topic, staged.record, staged.generation);
            }
        });
    }

    /// Whether a search of `filter` up to `generation` must wait for a staged change. If so, the
    /// session is woken when the next batch of changes has ended.
    pub fn holds_up(
        &mut self,
        session: impl FnOnce() -> (u64, Waker),
        filter: &str,
        generation: u64,
    ) -> bool {
        if self.staged.is_empty() {
            return false;
        }
        let literal = filter.split(['+', '#']).next().unwrap_or_default();
        // `a/#` also matches `a`.
        let prefix = literal.trim_end_matches('/');
        let must_wait = (self.staged.range((prefix.into(), 0)..).map(|(key, _)| key))
            .take_while(|(topic, _)| topic.starts_with(prefix))
            .any(|(topic, staged)| *staged <= generation && topic::matches(filter, topic));
        if must_wait {
            self.searchers.extend([session()]);
        }
        must_wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(retained: &mut Index, topic: &str, payload: &[u8]) -> Staged {
        let message = Message {
            origin: Origin::Client("c"),
            ..Message::own(topic, payload, 0)
        };
        retained.stage(topic.into(), record_of(&message))
    }

    fn payload(retained: &Index, topic: &str) -> Option<Vec<u8>> {
        Some(retained.get(topic)?.message(0)?.payload.to_vec())
    }

    #[test]
    fn a_change_is_found_only_once_it_is_accepted() {
        let mut retained = Index::default();
        let first = stage(&mut retained, "t", b"first");
        assert_eq!(payload(&retained, "t"), None);
        retained.unstage(first, true);
        for refused in [&b"second"[..], b""] {
            let refused = stage(&mut retained, "t", refused);
            retained.unstage(refused, false);
            assert_eq!(payload(&retained, "t").unwrap(), b"first");
        }
    }

    #[test]
    fn a_staged_change_takes_its_room_until_it_is_refused() {
        let limits = Limits {
            retained_messages: 1,
            ..Limits::default()
        };
        let mut retained = Index::default();
        let staged = stage(&mut retained, "a", b"x");
        assert!(retained.check_room(&"a".into(), 1, &limits).is_ok());
        assert!(retained.check_room(&"b".into(), 1, &limits).is_err());
        retained.unstage(staged, false);
        assert!(retained.check_room(&"b".into(), 1, &limits).is_ok());
    }

    #[test]
    fn the_totals_are_exact_whatever_order_the_changes_end_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut retained = Index::default();
        for _ in 0..300 {
            let mut changes: Vec<_> = (0..random.usize(1..8))
                .map(|_| {
                    let topic = ["a", "b", "c"][random.usize(..3)];
                    stage(&mut retained, topic, &b"xyz"[..random.usize(..4)])
                })
                .collect();
            random.shuffle(&mut changes);
            (changes.into_iter()).for_each(|staged| retained.unstage(staged, random.bool()));
            let sizes = (retained.topics.values()).map(|kept| kept.entry.record().len());
            assert_eq!((retained.count, retained.bytes), (sizes.len(), sizes.sum()));
        }
    }

    #[test]
    fn only_a_search_that_could_miss_a_change_waits_for_it() {
        let (mut retained, session) = (Index::default(), || (1, Waker::noop().clone()));
        let staged = stage(&mut retained, "a/b", b"x");
        for (filter, waits) in [
            ("a/b", true),
            ("a/b/#", true),
            ("+/b", true),
            ("a/c", false),
        ] {
            let is_held = retained.holds_up(session, filter, staged.generation);
            assert_eq!(is_held, waits, "{filter}");
        }
        assert!(!retained.holds_up(session, "#", staged.generation - 1));
    }
}
