//! Retained messages between their admission and the store's answer.
//!
//! A refused publish must change nothing, so a change is only *staged* at admission: it takes its
//! generation and its room in the limits, and no subscriber can find it. A subscription that is
//! made meanwhile was not matched and will not get it live, so its search waits for the outcome.

use std::{mem, sync::Arc};

use bytes::Bytes;
use pith_filter::topic;
use pith_store::Change;

use super::{Retained, change_of, key_of};
use crate::{Broker, SessionKey};

struct Staged {
    topic: Arc<str>,
    generation: u64,
    /// `None` clears the topic.
    record: Option<Bytes>,
}

/// The staged changes of one batch. Dropping them gives them up.
#[derive(Default)]
pub(crate) struct StagedChanges(Option<(Arc<Broker>, Vec<Staged>)>);

impl StagedChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// `retained` is the broker's, locked.
    pub fn push(
        &mut self,
        broker: &Arc<Broker>,
        retained: &mut Retained,
        topic: Arc<str>,
        record: Option<Bytes>,
    ) {
        let (_, changes) = self.0.get_or_insert_with(|| (broker.clone(), Vec::new()));
        changes.push(retained.stage(topic, record));
    }

    /// The last change to each topic, for the store.
    pub fn for_store(&self) -> impl Iterator<Item = Change> {
        let mut last: Vec<_> = (self.0.iter().flat_map(|(_, all)| all.iter().rev())).collect();
        last.sort_by_key(|staged| &staged.topic);
        last.dedup_by_key(|staged| staged.topic.clone());
        (last.into_iter()).map(|staged| change_of(&staged.topic, staged.record.clone()))
    }

    /// Lets subscribers find the changes. Those that the store did not take, which only happens
    /// at QoS 0, are written when it can.
    pub fn apply(&mut self, is_stored: bool) {
        self.finish(|retained, staged, most_unsaved| {
            if !is_stored && retained.unsaved.len() < most_unsaved {
                retained.unsaved.insert(staged.topic.clone());
            }
            retained.unstage(staged, true);
        });
    }

    fn finish(&mut self, each: impl Fn(&mut Retained, Staged, usize)) {
        let Some((broker, changes)) = self.0.take() else {
            return;
        };
        let mut retained = broker.retained.lock();
        for staged in changes {
            each(&mut retained, staged, broker.limits().retained_messages);
        }
        broker.meters.retained.set(retained.count() as f64);
        let searchers = mem::take(&mut retained.searchers);
        drop(retained);
        if !searchers.is_empty() {
            // In a task, because the caller may hold a lock that comes after a session's.
            broker.runtime.clone().spawn(async move {
                let sessions = searchers.iter().filter_map(|key| broker.registry.find(key));
                sessions.for_each(|session| session.wake());
            });
        }
    }
}

impl Drop for StagedChanges {
    fn drop(&mut self) {
        self.finish(|retained, staged, _| retained.unstage(staged, false));
    }
}

impl Retained {
    fn stage(&mut self, topic: Arc<str>, record: Option<Bytes>) -> Staged {
        self.generation += 1;
        let (generation, size) = (self.generation, record.as_ref().map(Bytes::len));
        self.recount(&topic, |retained, topic| {
            retained.staged.insert((topic.clone(), generation), size);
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

    /// The size of the record in a topic's last staged change, if it has such a change.
    pub(super) fn last_staged(&self, topic: &Arc<str>) -> Option<Option<usize>> {
        let changes = (topic.clone(), 0)..=(topic.clone(), u64::MAX);
        self.staged
            .range(changes)
            .next_back()
            .map(|(_, size)| *size)
    }

    /// Whether a search of `filter` up to `generation` must wait for a staged change. If so, the
    /// session is woken when the next batch of changes has ended.
    pub fn holds_up(&mut self, session: &SessionKey, filter: &str, generation: u64) -> bool {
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
            self.searchers.insert(session.clone());
        }
        must_wait
    }
}

impl Broker {
    /// Removes expired messages, and writes what the store has missed. Without that, a message
    /// that was replaced or cleared while the disk was full would be back after a restart.
    pub(crate) fn tidy_retained(self: &Arc<Self>, now_ms: u64) {
        let mut retained = self.retained.lock();
        let expired = retained.expire(now_ms);
        self.meters.retained.set(retained.count() as f64);
        match self.cluster() {
            None => (retained.unsaved).extend(expired.into_iter().map(|(topic, _)| topic)),
            // Another gateway may have replaced the message already.
            Some(cluster) if cluster.is_leader() => {
                for (topic, record) in expired {
                    let key = key_of(&topic);
                    let changes = vec![
                        Change::Expect(key.clone(), Some(record)),
                        Change::Delete(key),
                    ];
                    drop(self.write(changes, false, || {}));
                }
            }
            Some(_) => {}
        }
        if self.store.is_writable() {
            self.save_retained(&mut retained);
        }
    }

    /// The lock is held until the writes are queued, so that no later change gets ahead of them.
    fn save_retained(self: &Arc<Self>, retained: &mut Retained) {
        for topic in mem::take(&mut retained.unsaved) {
            // A staged change may be ahead in the store's queue, and must not be overwritten.
            if retained.last_staged(&topic).is_some() {
                retained.unsaved.insert(topic);
                continue;
            }
            let record = (retained.topics.get(&topic)).map(|kept| kept.entry.record().clone());
            let (broker, change) = (self.clone(), change_of(&topic, record));
            drop(self.write(vec![change], false, move || {
                broker.retained.lock().unsaved.insert(topic);
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Limits, Origin, message::Message, retained::record_of};

    fn stage(retained: &mut Retained, topic: &str, payload: &[u8]) -> Staged {
        let message = Message {
            origin: Origin::Client("c"),
            ..Message::own(topic, payload, 0)
        };
        retained.stage(topic.into(), record_of(&message))
    }

    fn payload(retained: &Retained, topic: &str) -> Option<Vec<u8>> {
        Some(retained.get(topic)?.message(0)?.payload.to_vec())
    }

    #[test]
    fn a_change_is_found_only_once_it_is_accepted() {
        let mut retained = Retained::default();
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
        let mut retained = Retained::default();
        let staged = stage(&mut retained, "a", b"x");
        assert!(retained.check_room(&"a".into(), 1, &limits).is_ok());
        assert!(retained.check_room(&"b".into(), 1, &limits).is_err());
        retained.unstage(staged, false);
        assert!(retained.check_room(&"b".into(), 1, &limits).is_ok());
    }

    #[test]
    fn the_totals_are_exact_whatever_order_the_changes_end_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut retained = Retained::default();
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
        let (mut retained, session) = (Retained::default(), SessionKey::Client("s".into()));
        let staged = stage(&mut retained, "a/b", b"x");
        for (filter, waits) in [
            ("a/b", true),
            ("a/b/#", true),
            ("+/b", true),
            ("a/c", false),
        ] {
            let is_held = retained.holds_up(&session, filter, staged.generation);
            assert_eq!(is_held, waits, "{filter}");
        }
        assert!(!retained.holds_up(&session, "#", staged.generation - 1));
    }
}
