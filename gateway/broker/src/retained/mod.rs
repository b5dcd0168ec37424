//! The last retained message of each topic, which new subscriptions search.
//!
//! `index` holds the messages in memory. A publish changes them only once the store has the
//! change, and `staged` keeps the change until then. [`Retained`] adds the lock, and writes what
//! the store has missed. `newest` says when a late reading leaves the retained one in place.

mod index;
mod newest;
pub(crate) mod node_states;
mod staged;

use std::{mem, sync::Arc};

use bytes::Bytes;
use metrics::Gauge;
use parking_lot::{Mutex, MutexGuard};
use pith_plugin::{Budget, Limits, Purpose, Refusal};
use pith_store::{Change, Space, Store};
use tokio::runtime::Handle;

use self::index::Index;
pub(crate) use self::{
    index::{Found, record_of},
    newest::Candidate,
    staged::StagedChanges,
};
use crate::{message::Entry, storage::WriteState};

/// A topic's place in the index, besides its text and its entry.
const PLACE_BYTES: usize = 112;

pub(crate) struct Retained {
    index: Mutex<Index>,
    store: Arc<dyn Store>,
    budget: Budget,
    most_unsaved: usize,
    gauge: Gauge,
    runtime: Handle,
}

impl Retained {
    pub fn new(store: Arc<dyn Store>, limits: &Limits, budget: &Budget, gauge: Gauge) -> Arc<Self> {
        Arc::new(Self {
            index: Mutex::default(),
            store,
            budget: budget.clone(),
            most_unsaved: limits.retained_messages,
            gauge,
            runtime: Handle::current(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, Index> {
        self.index.lock()
    }

    /// Whether the limits and the memory budget let `topic` hold a record of this size. One that
    /// is no larger than the topic's present record always fits.
    pub fn check_room(
        &self,
        index: &Index,
        topic: &Arc<str>,
        size: usize,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        index.check_room(topic, size, limits)?;
        let old = index.counted_size(topic).map(|old| memory_of(topic, old));
        match memory_of(topic, size).saturating_sub(old.unwrap_or(0)) {
            more @ 1.. if !self.budget.has_room(Purpose::Retained, 0, more) => {
                Err(self.budget.refuse())
            }
            _ => Ok(()),
        }
    }

    /// Counts a record against the budget for as long as the index or any subscriber holds it.
    fn charge(&self, topic: &str, record: Bytes) -> Bytes {
        let memory = memory_of(topic, record.len());
        self.budget.charge(Purpose::Retained, memory).attach(record)
    }

    /// Takes what the store has for a topic.
    pub fn load(&self, topic: &str, record: Option<Bytes>) {
        let mut index = self.lock();
        index.replace(topic, record.map(|record| self.charge(topic, record)));
        self.gauge.set(index.count as f64);
    }

    /// As [`Self::load`], for a reading that a cluster's mirror brings. The gateway that stored it
    /// may not yet have seen a newer one from another gateway. Then the newer one stays, and is put
    /// back into the store by whichever gateway comes first.
    pub fn load_reading(&self, topic: &str, record: Bytes, candidate: Candidate<'_>) {
        let kept = self.lock().get(topic).map(|entry| entry.record().clone());
        let Some(newer) = kept.filter(|kept| candidate.yields_to(kept)) else {
            return self.load(topic, Some(record));
        };
        let put = change_of(topic, Some(newer));
        let changes = vec![Change::Expect(put.key().clone(), Some(record)), put];
        drop(self.store.write_state(changes, false, || {}));
    }

    /// Removes expired messages, and writes what the store has missed. Without the latter, a
    /// message that was replaced or cleared while the disk was full would be back after a restart.
    pub fn tidy(self: &Arc<Self>, now_ms: u64, is_leader: bool) {
        // The lock is held until the writes are queued, so that no later change overtakes them.
        let mut index = self.lock();
        let expired = index.expire(now_ms);
        self.gauge.set(index.count as f64);
        if !self.store.is_writable() {
            return;
        }
        for (topic, record) in expired.into_iter().filter(|_| is_leader) {
            // The store may have a newer message on the topic already.
            let delete = change_of(&topic, None);
            let changes = vec![Change::Expect(delete.key().clone(), Some(record)), delete];
            drop(self.store.write_state(changes, false, || {}));
        }
        for topic in mem::take(&mut index.unsaved) {
            // A staged change may be ahead in the store's queue, and must not be overwritten.
            if index.last_staged(&topic).is_some() {
                index.unsaved.insert(topic);
                continue;
            }
            let record = index.get(&topic).map(|entry| entry.record().clone());
            let (retained, change) = (self.clone(), change_of(&topic, record));
            drop(self.store.write_state(vec![change], false, move || {
                retained.lock().unsaved.insert(topic);
            }));
        }
    }
}

fn memory_of(topic: &str, record_bytes: usize) -> usize {
    PLACE_BYTES + topic.len() + Entry::memory(record_bytes, 1)
}

/// The change that makes the store hold `record` on a topic.
fn change_of(topic: &str, record: Option<Bytes>) -> Change {
    let key = Space::Retained.key(topic.to_owned());
    match record {
        Some(record) => Change::Put(key, record),
        None => Change::Delete(key),
    }
}
