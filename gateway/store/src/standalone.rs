//! Coordination for a gateway on its own, which has nobody to share its store with.
//!
//! Every lease is free and every question is answered in the process. The one piece of work is
//! feeding the mirrors, for which [`Standalone`] wraps the store and so sees each write.

use std::{
    collections::HashMap,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use pith_plugin::{Answerer, Coordinator, GatewayId, Lease, Mirror, OnHandoverRequest};
use tokio::sync::watch;

use crate::{Done, Key, Offset, Page, Pending, RouteId, Space, Store, StoreError, Write};

const ID: GatewayId = 0;

pub struct Standalone {
    store: Arc<dyn Store>,
    gateways: watch::Sender<Vec<GatewayId>>,
    mirrors: Arc<Mutex<HashMap<Space, Mirror>>>,
    /// A bit for each space that has a mirror, which spares other writes the lock.
    mirrored: AtomicU32,
    answerers: Mutex<HashMap<&'static str, Arc<Answerer>>>,
}

impl Standalone {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            gateways: watch::Sender::new(vec![ID]),
            mirrors: Arc::default(),
            mirrored: AtomicU32::new(0),
            answerers: Mutex::default(),
        }
    }
}

impl Store for Standalone {
    fn submit(&self, write: Write, done: Done) {
        let mirrored = self.mirrored.load(Ordering::Acquire);
        let changes: Vec<_> = (write.updates())
            .filter(|(key, _)| mirrored >> key.space as u8 & 1 != 0)
            .map(|(key, value)| (key.clone(), value.cloned()))
            .collect();
        if changes.is_empty() {
            return self.store.submit(write, done);
        }
        let mirrors = self.mirrors.clone();
        let finish = move |outcome: Result<Offset, StoreError>| {
            for (key, value) in changes.into_iter().filter(|_| outcome.is_ok()) {
                if let Some(mirror) = mirrors.lock().get_mut(&key.space) {
                    mirror(key.name, value);
                }
            }
            done(outcome);
        };
        self.store.submit(write, Box::new(finish));
    }

    fn end(&self) -> Offset {
        self.store.end()
    }

    fn most_search_bytes(&self) -> u64 {
        self.store.most_search_bytes()
    }

    fn is_writable(&self) -> bool {
        self.store.is_writable()
    }

    fn read(
        &self,
        from: Offset,
        routes: Option<Vec<RouteId>>,
        max_bytes: usize,
    ) -> Pending<'_, Page> {
        self.store.read(from, routes, max_bytes)
    }

    fn backlog(&self, from: Offset, routes: Vec<RouteId>) -> Pending<'_, u64> {
        self.store.backlog(from, routes)
    }

    fn backlogs(&self, sought: Vec<(RouteId, Offset)>) -> Pending<'_, Vec<u64>> {
        self.store.backlogs(sought)
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>> {
        self.store.get(key)
    }

    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        self.store.scan_under(prefix)
    }
}

impl Coordinator for Standalone {
    fn id(&self) -> GatewayId {
        ID
    }

    fn shown_id(&self) -> Option<GatewayId> {
        None
    }

    fn may_mix_versions(&self) -> bool {
        false
    }

    fn has_sole_configuration(&self) -> bool {
        true
    }

    fn longest_session_move(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    fn gateways(&self) -> watch::Receiver<Vec<GatewayId>> {
        self.gateways.subscribe()
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn acquire(
        &self,
        _: Bytes,
        _: Option<Bytes>,
        _: OnHandoverRequest,
    ) -> Pending<'_, Option<Lease>> {
        Box::pin(ready(Ok(Some(Box::new(()) as Lease))))
    }

    fn acquire_range(&self, _: &[u8]) -> Option<Lease> {
        Some(Box::new(()))
    }

    /// Nothing may write to the space until this has resolved.
    fn mirror(&self, space: Space, mut mirror: Mirror) -> Pending<'_, ()> {
        Box::pin(async move {
            for (name, value) in self.store.scan(space).await? {
                mirror(name, Some(value));
            }
            self.mirrors.lock().insert(space, mirror);
            self.mirrored.fetch_or(1 << space as u8, Ordering::Release);
            Ok(())
        })
    }

    /// A mirror has each change before its writer hears that it is stored.
    fn refresh(&self, _: Space) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    fn spread(&self, space: Space) -> Pending<'_, ()> {
        self.refresh(space)
    }

    fn answer(&self, subject: &'static str, answerer: Answerer) {
        self.answerers.lock().insert(subject, Arc::new(answerer));
    }

    fn ask(&self, _: GatewayId, subject: &'static str, question: Bytes) -> Pending<'_, Bytes> {
        let answerer = self.answerers.lock().get(subject).cloned();
        let unknown = || StoreError::Unavailable(format!("nothing answers about {subject}"));
        answerer.map_or_else(|| Box::pin(ready(Err(unknown()))) as _, |it| it(question))
    }
}
