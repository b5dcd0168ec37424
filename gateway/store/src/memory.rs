//! A store for the adapters' tests, whose disk can fail, stall or lose its power on demand.
//!
//! The store's own tests also use it as the model that the embedded store must agree with.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    future::ready,
    sync::Arc,
    thread,
};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Done, Key, Offset, Page, Pending, Record, RouteId, Store, StoreError, Write};

pub struct Memory(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    live: Contents,
    synced: Contents,
    is_unsynced: bool,
    queue: VecDeque<(Write, Done)>,
    /// How many writes at the front of the queue stood behind a failed one, and so fail too.
    doomed: usize,
    held: bool,
    failing: bool,
    dropped: bool,
}

#[derive(Default, Clone)]
struct Contents {
    head: Offset,
    end: Offset,
    log: Vec<(Record, Vec<(RouteId, u32)>)>,
    keys: BTreeMap<Key, Bytes>,
}

impl Memory {
    pub fn new() -> Self {
        Self::holding(Contents::default())
    }

    fn holding(contents: Contents) -> Self {
        let state = State {
            live: contents.clone(),
            synced: contents,
            ..State::default()
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            wake: Condvar::new(),
        });
        let writer = shared.clone();
        thread::spawn(move || writer.run());
        Self(shared)
    }

    /// The store that a restart would find after a power cut at this moment.
    pub fn power_cut(&self) -> Self {
        Self::holding(self.0.state.lock().synced.clone())
    }

    /// While on, every write that needs the disk fails.
    pub fn fail_writes(&self, failing: bool) {
        self.0.state.lock().failing = failing;
    }

    /// Writes queue up, neither applied nor finished, until [`Self::release`].
    pub fn hold(&self) {
        self.0.state.lock().held = true;
    }

    pub fn release(&self) {
        self.0.state.lock().held = false;
        self.0.wake.notify_one();
    }

    /// The number of writes that are queued.
    pub fn waiting(&self) -> usize {
        self.0.state.lock().queue.len()
    }

    /// Removes the records that end at or before an offset, as retention does.
    pub fn trim(&self, before: Offset) {
        let state = &mut *self.0.state.lock();
        let live = &mut state.live;
        live.log.retain(|(record, _)| after(record) > before);
        live.head = live.log.first().map_or(live.end, |(first, _)| first.offset);
        state.synced = live.clone();
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.0.state.lock().dropped = true;
        self.0.wake.notify_one();
    }
}

impl Shared {
    fn run(&self) {
        let mut state = self.state.lock();
        loop {
            let next = (!state.held).then(|| state.queue.pop_front()).flatten();
            let Some((write, done)) = next else {
                if state.dropped {
                    return;
                }
                self.wake.wait(&mut state);
                continue;
            };
            let needs_disk = !write.is_barrier() || (write.sync && state.is_unsynced);
            let fails_now = state.failing && needs_disk;
            let outcome = if fails_now || state.doomed > 0 {
                state.doomed = state.doomed.saturating_sub(1);
                Err(StoreError::Unavailable("the disk is failing".into()))
            } else {
                state.apply(write)
            };
            // This is counted before `done` is called, since a retry that `done` submits must not
            // fail.
            if fails_now {
                state.doomed = state.queue.len();
            }
            MutexGuard::unlocked(&mut state, || done(outcome));
        }
    }
}

impl State {
    fn apply(&mut self, write: Write) -> Result<Offset, StoreError> {
        let Ok(verdict) = write.check(|key| Ok::<_, Infallible>(self.live.keys.get(key).cloned()));
        verdict?;
        let offset = self.live.end;
        self.live.apply(&write);
        self.is_unsynced |= !write.is_barrier();
        if write.sync && std::mem::take(&mut self.is_unsynced) {
            self.synced = self.live.clone();
        }
        Ok(offset)
    }
}

impl Contents {
    fn apply(&mut self, write: &Write) {
        if let Some(append) = write.record() {
            let record = Record {
                offset: self.end,
                count: append.count,
                bytes: append.bytes.clone(),
            };
            self.end = after(&record);
            self.log.push((record, append.routes.clone()));
        }
        for (key, value) in write.updates() {
            match value {
                Some(value) => self.keys.insert(key.clone(), value.clone()),
                None => self.keys.remove(key),
            };
        }
    }

    fn reaching(&self, from: Offset) -> &[(Record, Vec<(RouteId, u32)>)] {
        let first = self.log.partition_point(|(it, _)| after(it) <= from);
        &self.log[first..]
    }
}

fn after(record: &Record) -> Offset {
    record.offset + Offset::from(record.count)
}

impl Store for Memory {
    fn submit(&self, write: Write, done: Done) {
        self.0.state.lock().queue.push_back((write, done));
        self.0.wake.notify_one();
    }

    fn end(&self) -> Offset {
        self.0.state.lock().live.end
    }

    fn is_writable(&self) -> bool {
        !self.0.state.lock().failing
    }

    fn read(
        &self,
        from: Offset,
        routes: Option<Vec<RouteId>>,
        max_bytes: usize,
    ) -> Pending<'_, Page> {
        let live = &self.0.state.lock().live;
        let mut page = Page {
            records: Vec::new(),
            next: live.end.max(from),
            trimmed: from < live.head,
        };
        let mut bytes = 0;
        for (record, noted) in live.reaching(from) {
            if (routes.as_ref())
                .is_none_or(|routes| noted.iter().any(|(route, _)| routes.contains(route)))
            {
                page.records.push(record.clone());
                bytes += record.bytes.len();
                if bytes >= max_bytes {
                    page.next = after(record);
                    break;
                }
            }
        }
        Box::pin(ready(Ok(page)))
    }

    fn backlog(&self, from: Offset, routes: Vec<RouteId>) -> Pending<'_, u64> {
        let live = &self.0.state.lock().live;
        let noted = live.reaching(from).iter().flat_map(|(_, noted)| noted);
        let own = noted.filter(|(route, _)| routes.contains(route));
        Box::pin(ready(Ok(own.map(|&(_, count)| u64::from(count)).sum())))
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>> {
        Box::pin(ready(Ok(self.0.state.lock().live.keys.get(&key).cloned())))
    }

    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        let keys = &self.0.state.lock().live.keys;
        let entries = (keys.range(&prefix..))
            .take_while(|(key, _)| key.space == prefix.space && key.name.starts_with(&prefix.name))
            .map(|(key, value)| (key.name.clone(), value.clone()));
        Box::pin(ready(Ok(entries.collect())))
    }
}
