//! The ownership of a cluster: each session is in the memory of the one gateway that has its lease.
//!
//! A session moves when its client comes to another gateway, which sends a handover request. When a
//! gateway goes, the others share out its stored sessions, so that their wills and their expiry
//! still fall due.

use std::{
    future::ready,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use crc::{CRC_32_ISCSI, Crc};
use futures_util::future::BoxFuture;
use pith_access::Identity;
use pith_plugin::{DisconnectReason, Lease, Pending, SessionKey, Space, StoreError};
use prost::Message as _;
use tokio::task::JoinSet;

use super::{
    lifecycle::Lifecycle,
    ownership::{Fetched, Ownership},
    restore::Restore,
    saved::{SavedProgress, SavedSession, UNREADABLE, part_key},
    shared::Shared,
};
use crate::{
    log::{Log, cluster::ClusterLog},
    settings::StartError,
};

const ADOPTED_AT_ONCE: usize = 32;
/// How often a handover looks again for a session that is still being loaded here.
const LOADING: Duration = Duration::from_millis(10);
const RESUMING_FILTERS: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Roaming {
    sessions: Arc<Lifecycle>,
    log: Arc<ClusterLog>,
}

impl Ownership for Roaming {
    /// Sessions come with their clients, or are adopted.
    fn restore(&self) -> BoxFuture<'_, Result<(), StartError>> {
        Box::pin(ready(Ok(())))
    }

    fn fetch(&self, key: &SessionKey, client: &Identity) -> Pending<'static, Fetched> {
        let request = Some(client.to_bytes().into());
        let fetching = tokio::spawn(self.clone().acquire(key.clone(), request));
        Box::pin(async {
            fetching
                .await
                .map_err(|error| StoreError::Unavailable(error.to_string()))?
        })
    }

    fn adopt_strays(&self) -> Pending<'_, ()> {
        Box::pin(self.adopt())
    }

    fn syncs_wills(&self) -> bool {
        true
    }
}

impl Roaming {
    pub fn new(sessions: Arc<Lifecycle>, log: Arc<ClusterLog>) -> Self {
        Self { sessions, log }
    }

    /// Takes a session's lease and loads the session. A handover request names the client that
    /// wants it; without one, the session is taken only if no gateway has it.
    async fn acquire(
        self,
        key: SessionKey,
        handover_request: Option<Bytes>,
    ) -> Result<Fetched, StoreError> {
        let parts = &self.sessions.parts;
        if parts.is_stopping() {
            return Err(StoreError::Unavailable("the gateway is stopping".into()));
        }
        // `held` lives as long as the lease, and tells a handover that the session is still here.
        let (name, held) = ([&b"s"[..], &key.to_stored()].concat(), Arc::new(()));
        let (roaming, wanted, is_here) = (self.clone(), key.clone(), Arc::downgrade(&held));
        let on_request = move |request: &[u8]| {
            let client =
                Identity::from_bytes(request).filter(|client| roaming.yields(&wanted, client));
            let Some(client) = client else { return false };
            let hand_over =
                Self::hand_over(roaming.clone(), wanted.clone(), client, is_here.clone());
            roaming.sessions.parts.runtime.spawn(hand_over);
            true
        };
        let coordinator = self.log.coordinator();
        let acquired = coordinator.acquire(name.into(), handover_request, Box::new(on_request));
        let Some(lease) = acquired.await? else {
            return Ok(Fetched::Kept);
        };
        let lease = Box::new((lease, held));
        let saved = parts.store.get(Space::Sessions.key(key.to_stored()));
        let Some(saved) = saved.await? else {
            return Ok(Fetched::New(lease));
        };
        let loaded = self.load(&key, &saved, lease).await;
        loaded.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Fetched::Loaded)
    }

    fn yields(&self, key: &SessionKey, client: &Identity) -> bool {
        let found = self.sessions.registry.find(key);
        let rules = self.sessions.parts.routes.rules();
        found.is_none_or(|shared| shared.state.lock().may_pass(key, client, &rules.policy))
    }

    async fn hand_over(self, key: SessionKey, client: Identity, is_here: Weak<()>) {
        while is_here.strong_count() > 0 && self.yields(&key, &client) {
            let Some(shared) = self.sessions.registry.find(&key) else {
                tokio::time::sleep(LOADING).await;
                continue;
            };
            shared
                .state
                .lock()
                .presence
                .disconnect(DisconnectReason::TakenOver);
            shared.vacated().await;
            let offered = shared.parts.store.end();
            shared.parts.dispatcher.engine.settle().await;
            self.sessions.unload(&shared, offered);
        }
    }

    async fn adopt(&self) -> Result<(), StoreError> {
        const SPREAD: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
        let (
            Lifecycle {
                parts, registry, ..
            },
            coordinator,
        ) = (&*self.sessions, self.log.coordinator());
        let gateways = coordinator.gateways().borrow().clone();
        let mut fetching = JoinSet::new();
        for (name, _) in parts.store.scan(Space::Sessions).await? {
            let place = SPREAD.checksum(&name) as usize % gateways.len().max(1);
            let is_ours = gateways.get(place) == Some(&coordinator.id());
            let is_wanted = |key: &SessionKey| {
                let sessions = registry.sessions.lock();
                is_ours && sessions.len() < parts.limits.sessions && !sessions.contains_key(key)
            };
            if let Some(key) = SessionKey::from_stored(&name).filter(is_wanted) {
                fetching.spawn(self.clone().acquire(key, None));
            }
            if fetching.len() == ADOPTED_AT_ONCE
                && let Some(Ok(Err(error))) = fetching.join_next().await
            {
                // A session that is cut short while it loads would never be free again.
                fetching.detach_all();
                return Err(error);
            }
        }
        let all = fetching.join_all().await;
        all.into_iter().try_for_each(|fetched| fetched.map(drop))
    }

    /// Reads all of a session's records first, so that a failure leaves nothing of it here.
    async fn load(&self, key: &SessionKey, saved: &[u8], lease: Lease) -> Result<(), StartError> {
        let (restore, store) = (Restore::new(&self.sessions), &self.sessions.parts.store);
        let saved = SavedSession::decode(saved).map_err(|_| UNREADABLE)?;
        let under = |space| part_key(space, saved.id, &[]);
        let (subscriptions, unreleased, progress, _) = tokio::try_join!(
            store.scan_under(under(Space::Subscriptions)),
            store.scan_under(under(Space::Unreleased)),
            store.get(under(Space::Progress)),
            // The session's last gateway may have read further than this one.
            store.settle(),
        )?;
        let progress =
            SavedProgress::decode(progress.unwrap_or_default()).map_err(|_| UNREADABLE)?;

        let since_ms = saved.offline_since_ms;
        let shared = restore
            .session(key.clone(), saved, Some(lease))
            .ok_or(UNREADABLE)?;
        for (_, value) in subscriptions {
            if restore
                .subscription(&shared, &value, &progress.restarts)
                .is_none()
            {
                tracing::error!(session = %key, "a stored subscription cannot be read");
            }
        }
        let waiting = progress.waiting;
        restore.progress(&shared, progress);
        {
            let state = &mut *shared.state.lock();
            let ids = unreleased.iter().filter_map(|(name, _)| name.last_chunk());
            state
                .unreleased
                .extend(ids.map(|&id| u16::from_be_bytes(id)));

            // The backlog is not counted, which would mean reading it twice.
            let logged = state.subscriptions.all().filter(|held| held.is_logged());
            if let Some(since) = logged.map(|held| held.since).min() {
                state.queue.queued = since.max(state.queue.sent.0);
                let backlog = state.queue.backlog.get_or_insert_default();
                (backlog.until, backlog.waiting) = (store.end(), backlog.waiting + waiting);
            }
        }
        self.resume_filters(&shared).await;
        // If this fails, `$latest` brings older messages too.
        let _ = restore.newest(&shared).await;
        restore.resume(&shared, since_ms);
        self.sessions.review(&shared);
        Ok(())
    }

    /// Lets `changed` and `every` go on as at the session's last gateway. At worst they start again.
    async fn resume_filters(&self, shared: &Shared) {
        let sought = shared.sought(shared.state.lock().subscriptions.all());
        let resume = async {
            for binding in sought.bindings.iter().flatten() {
                let _ = self.log.resume_filter(binding).await;
            }
        };
        let _ = tokio::time::timeout(RESUMING_FILTERS, resume).await;
        // What came meanwhile was matched without that memory, so it is read from the log too.
        if let Some(backlog) = &mut shared.state.lock().queue.backlog {
            backlog.until = backlog.until.max(shared.parts.store.end());
        }
    }
}
