//! In a cluster, each session is in the memory of the one gateway that has its claim.
//!
//! It moves when its client comes to another, which asks for it. When a gateway goes, the others
//! share out its stored sessions, so that their wills and their expiry still fall due.

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use crc::{CRC_32_ISCSI, Crc};
use pith_access::Identity;
use pith_store::{Change, Cluster, Lease, Offset, Space, StoreError};
use prost::Message as _;
use tokio::task::JoinSet;

use super::{
    DisconnectReason, Presence, Session, SessionKey, Shared, State, restore,
    subscriptions::{Horizon, Subscription},
};
use crate::{Broker, Receipt, cluster::Seat};

const ADOPTED_AT_ONCE: usize = 32;
/// While a session that another gateway asks for is still being loaded here.
const LOADING: Duration = Duration::from_millis(10);

/// The right to a session.
pub(crate) struct Tenancy {
    _claim: Lease,
    /// Tells those who hand the session over that it is still here.
    _alive: Arc<()>,
}

pub(super) enum Fetched {
    /// It is in the registry now.
    Loaded,
    /// Nothing is stored under this key, and the session may be made here.
    New(Tenancy),
    Kept,
}

impl Broker {
    /// Brings a session here, for `taker`, or else only if no gateway has it. Cancel-safe.
    pub(super) async fn fetch(
        self: &Arc<Self>,
        key: SessionKey,
        taker: Option<&Identity>,
    ) -> Result<Fetched, StoreError> {
        let (broker, plea) = (self.clone(), taker.map(|taker| taker.to_bytes().into()));
        let fetching = self.runtime.spawn(broker.claim_and_load(key, plea));
        (fetching.await).map_err(|error| StoreError::Unavailable(error.to_string()))?
    }

    async fn claim_and_load(
        self: Arc<Self>,
        key: SessionKey,
        plea: Option<Bytes>,
    ) -> Result<Fetched, StoreError> {
        let stopping = || StoreError::Unavailable("the gateway is stopping".into());
        let cluster = self.running_cluster().ok_or_else(stopping)?;
        let (name, alive) = ([&b"s"[..], &key.to_stored()].concat(), Arc::new(()));
        let (broker, wanted, is_here) = (self.clone(), key.clone(), Arc::downgrade(&alive));
        let on_plea = move |plea: &[u8]| {
            let taker = Identity::from_bytes(plea).filter(|taker| broker.yields(&wanted, taker));
            let hand_over = |taker| {
                broker
                    .clone()
                    .hand_over(wanted.clone(), taker, is_here.clone())
            };
            taker
                .map(|taker| broker.runtime.spawn(hand_over(taker)))
                .is_some()
        };
        let Some(claim) = cluster
            .acquire(name.into(), plea, Box::new(on_plea))
            .await?
        else {
            return Ok(Fetched::Kept);
        };
        let tenancy = Tenancy {
            _claim: claim,
            _alive: alive,
        };
        let Some(saved) = cluster.get(Space::Sessions.key(key.to_stored())).await? else {
            return Ok(Fetched::New(tenancy));
        };
        let loaded = restore::load(&self, cluster, &key, &saved, tenancy).await;
        loaded.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(Fetched::Loaded)
    }

    fn yields(&self, key: &SessionKey, taker: &Identity) -> bool {
        let (found, policy) = (self.registry.find(key), self.policy());
        found.is_none_or(|shared| shared.state.lock().may_pass(key, taker, &policy))
    }

    async fn hand_over(self: Arc<Self>, key: SessionKey, taker: Identity, is_here: Weak<()>) {
        while is_here.strong_count() > 0 && self.yields(&key, &taker) {
            let Some(shared) = self.registry.find(&key) else {
                tokio::time::sleep(LOADING).await;
                continue;
            };
            shared
                .state
                .lock()
                .presence
                .dismiss(DisconnectReason::TakenOver);
            shared.vacated().await;
            let offered = self.store.end();
            self.engine.settle().await;
            shared.unload(&self, offered);
        }
    }

    /// This gateway's share of the stored sessions that none has.
    pub(crate) async fn adopt_sessions(
        self: &Arc<Self>,
        cluster: &dyn Cluster,
    ) -> Result<(), StoreError> {
        const SPREAD: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
        let gateways = cluster.gateways().borrow().clone();
        let mut fetching = JoinSet::new();
        for (name, _) in cluster.scan(Space::Sessions).await? {
            let place = SPREAD.checksum(&name) as usize % gateways.len().max(1);
            let is_ours = gateways.get(place) == Some(&cluster.id());
            let is_wanted = |key: &SessionKey| {
                let sessions = self.registry.sessions.lock();
                is_ours && sessions.len() < self.limits().sessions && !sessions.contains_key(key)
            };
            if let Some(key) = SessionKey::from_stored(&name).filter(is_wanted) {
                fetching.spawn(self.clone().claim_and_load(key, None));
            }
            if fetching.len() == ADOPTED_AT_ONCE
                && let Some(Ok(Err(error))) = fetching.join_next().await
            {
                // One that is cut short while it loads would never be free again.
                fetching.detach_all();
                return Err(error);
            }
        }
        let all = fetching.join_all().await;
        all.into_iter().try_for_each(|fetched| fetched.map(drop))
    }
}

impl Shared {
    /// Stores an offline session and forgets it. It has been offered all before `offered`.
    fn unload(self: &Arc<Self>, broker: &Arc<Broker>, offered: Offset) {
        let mut sessions = broker.registry.sessions.lock();
        let mut table = broker.table.write();
        let state = &mut *self.state.lock();
        if !matches!(state.presence, Presence::Offline { .. }) {
            return;
        }
        if state.queue.is_empty() {
            state.queue.sent = state.queue.sent.max((offered, 0));
        }
        state.unsaved.progress = true;
        drop(self.save(broker, state, true));
        self.unsubscribe_all(broker, &mut table, state);
        self.forget(broker, &mut sessions, state);
    }

    /// Notes that the session has come or gone, for the share groups that it is in.
    pub(super) fn note_seats(&self, broker: &Broker, state: &mut State) {
        if broker.cluster().is_some() {
            let shared = state.subscriptions.all().filter(|held| held.route.shared);
            state.subscriptions.unseated = shared
                .map(Subscription::key)
                .chain(state.subscriptions.unseated.iter().copied())
                .collect();
        }
    }

    /// `None` if no seat has changed.
    pub(super) fn save_seats(&self, broker: &Broker, state: &mut State) -> Option<Receipt> {
        let changed = mem::take(&mut state.subscriptions.unseated);
        let gateway = broker.cluster().filter(|_| !changed.is_empty())?.id();
        let changes = changed.into_iter().map(|key| {
            let Some(held) = state.subscriptions.get(key) else {
                return Change::Delete(Seat::key(key.0));
            };
            let seat = Seat {
                group: (&*held.hold.key).into(),
                identity: state.identity.to_bytes(),
                gateway,
                is_online: state.presence.is_online(),
                is_durable: self.durable,
            };
            Change::Put(Seat::key(key.0), seat.encode_to_vec().into())
        });
        Some(broker.write(changes.collect(), true, || {}))
    }

    /// Lets searches begin once the mirror has every retained message that was published before
    /// their subscriptions. Those that come later come live.
    pub(super) async fn find_horizons(self: Arc<Self>, broker: Arc<Broker>) {
        let set = |from: Horizon, to: Horizon| {
            let state = &mut *self.state.lock();
            let searches = state.subscriptions.searches.iter_mut();
            let found = searches.filter(|search| search.horizon == from);
            let count = found.fold(0, |count, search| {
                search.horizon = to;
                count + 1
            });
            state.presence.wake();
            count > 0
        };
        while let Some(cluster) = broker.cluster()
            && set(Horizon::Unknown, Horizon::Asked)
        {
            while cluster.refresh(Space::Retained).await.is_err() {}
            let generation = broker.retained.lock().generation();
            set(Horizon::Asked, Horizon::At(generation));
            self.released.notify_waiters();
        }
    }
}

impl Session {
    /// Waits also until every gateway knows the session's seats, and its searches can begin.
    pub(super) fn save_to_cluster(&self) -> Receipt {
        let (broker, shared) = (self.broker.clone(), self.shared.clone());
        let state = &mut *self.shared.state.lock();
        let (saved, seated) = (
            shared.save(&broker, state, true),
            shared.save_seats(&broker, state),
        );
        if seated.is_none() && state.subscriptions.has_horizons() {
            return saved;
        }
        self.broker.receipt_of(async move {
            saved.await?;
            if let (Some(seated), Some(cluster)) = (seated, broker.cluster()) {
                seated.await?;
                cluster.spread(Space::Seats).await?;
            }
            loop {
                let found = shared.released.notified();
                if shared.state.lock().subscriptions.has_horizons() {
                    return Ok(());
                }
                found.await;
            }
        })
    }
}
