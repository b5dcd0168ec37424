//! Which parts of a session differ from the store's, and when they are written.

use std::{mem, sync::Arc};

use bytes::Bytes;
use pith_store::{Change, Key, RowId, Space};
use prost::Message;

use super::{
    Presence, SessionKey, Shared, State,
    saved::{SavedSession, SavedSubscription, part_key, progress, unreleased_key},
    subscriptions::{Subscription, SubscriptionId},
};
use crate::{Broker, Receipt};

fn put(key: Key, value: &impl Message) -> Change {
    Change::Put(key, Bytes::from(value.encode_to_vec()))
}

#[derive(Debug, Clone, Default)]
pub(super) struct Unsaved {
    pub session: bool,
    pub progress: bool,
    subscriptions: Vec<(RowId, SubscriptionId)>,
    /// A step of a QoS 2 delivery must be synced before the subscriber hears of it.
    pub blocks_output: bool,
    /// The session is on the registry's list.
    is_listed: bool,
    /// The store may have a record of the session: it is durable, or has had a will.
    pub is_stored: bool,
}

impl Unsaved {
    pub fn note_subscription(&mut self, session: &Shared, key: (RowId, SubscriptionId)) {
        if session.durable && self.subscriptions.last() != Some(&key) {
            self.subscriptions.push(key);
        }
    }
}

impl Broker {
    /// Writes behind what sessions have noted since the last time.
    pub(crate) fn save_sessions(self: &Arc<Self>) {
        if self.store.is_writable() {
            self.erase_again();
        }
        let unsaved = mem::take(&mut *self.registry.unsaved.lock());
        for shared in unsaved {
            let mut state = shared.state.lock();
            state.unsaved.is_listed = false;
            // What blocks output is left for the checkpoint, which must sync it.
            drop(shared.save(self, &mut state, false));
        }
    }

    fn erase(self: &Arc<Self>, session: SessionKey, parts: Vec<Key>, with_record: bool) {
        let keys = parts
            .iter()
            .cloned()
            .chain(with_record.then(|| Space::Sessions.key(session.to_stored())));
        let broker = self.clone();
        drop(
            self.write(keys.map(Change::Delete).collect(), false, move || {
                let mut unerased = broker.registry.unerased.lock();
                if unerased.len() < broker.limits().sessions {
                    unerased.push((session, parts));
                }
            }),
        );
    }

    /// Or a session that was cleared while the disk was full would be back after a restart.
    fn erase_again(self: &Arc<Self>) {
        let unerased = mem::take(&mut *self.registry.unerased.lock());
        for (session, parts) in unerased {
            // A successor's record has the same key; the locks order this with its writes.
            let sessions = self.registry.sessions.lock();
            let successor = sessions.get(&session).map(|shared| shared.state.lock());
            let is_replaced = successor
                .as_ref()
                .is_some_and(|state| state.unsaved.is_stored);
            self.erase(session, parts, !is_replaced);
        }
    }
}

impl Shared {
    pub(super) fn note_progress(
        self: &Arc<Self>,
        broker: &Broker,
        state: &mut State,
        blocks_output: bool,
    ) {
        if self.durable {
            state.unsaved.progress = true;
            state.unsaved.blocks_output |= blocks_output;
            self.list(broker, state);
        }
    }

    fn list(self: &Arc<Self>, broker: &Broker, state: &mut State) {
        if !mem::replace(&mut state.unsaved.is_listed, true) {
            broker.registry.unsaved.lock().push(self.clone());
        }
    }

    /// Queues the write under the session's lock, so that a later state never lands first.
    pub(super) fn save(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        state: &mut State,
        sync: bool,
    ) -> Receipt {
        state.unsaved.is_stored |= self.durable || state.will.is_some();
        if !state.unsaved.is_stored || matches!(state.presence, Presence::Ended) {
            return Receipt::done();
        }
        let Unsaved {
            is_listed,
            blocks_output,
            ..
        } = state.unsaved;
        let saved = Unsaved {
            is_listed,
            is_stored: true,
            blocks_output: blocks_output && !sync,
            ..Unsaved::default()
        };
        let parts = mem::replace(&mut state.unsaved, saved);
        let mut changes = Vec::new();
        if parts.session {
            changes.push(self.session_change(state));
        }
        if self.durable && (parts.progress || parts.blocks_output) {
            changes.push(put(
                part_key(Space::Progress, self.id, &[]),
                &progress(state),
            ));
        }
        for &key in &parts.subscriptions {
            let name = part_key(Space::Subscriptions, self.id, &key.1.to_be_bytes());
            changes.push(match state.subscriptions.get(key) {
                Some(subscription) => put(name, &SavedSubscription::from(subscription)),
                None => Change::Delete(name),
            });
        }
        let (again, shared) = (broker.clone(), self.clone());
        broker.write(changes, sync, move || {
            let mut state = shared.state.lock();
            state.unsaved.session |= parts.session;
            state.unsaved.progress |= parts.progress;
            state.unsaved.blocks_output |= parts.blocks_output;
            state.unsaved.subscriptions.extend(parts.subscriptions);
            shared.list(&again, &mut state);
        })
    }

    pub(super) fn session_change(&self, state: &State) -> Change {
        let saved = SavedSession {
            id: self.id,
            identity: state.identity.to_bytes(),
            durable: self.durable,
            expiry_s: state.expiry_s,
            offline_since_ms: match state.presence {
                Presence::Offline { since_ms, .. } => Some(since_ms),
                _ => None,
            },
            will: state.will.as_deref().cloned(),
        };
        put(Space::Sessions.key(self.key.to_stored()), &saved)
    }

    pub(super) fn erase(&self, broker: &Arc<Broker>, state: &State) {
        if !state.unsaved.is_stored {
            return;
        }
        let mut keys = Vec::new();
        if self.durable {
            let held = state.subscriptions.all().map(Subscription::key);
            let subscriptions = held.chain(state.unsaved.subscriptions.iter().copied());
            keys.extend(
                subscriptions
                    .map(|(_, id)| part_key(Space::Subscriptions, self.id, &id.to_be_bytes())),
            );
            keys.extend(
                state
                    .unreleased
                    .iter()
                    .map(|&id| unreleased_key(self.id, id)),
            );
            keys.push(part_key(Space::Progress, self.id, &[]));
        }
        broker.erase(self.key.clone(), keys, true);
    }
}
