//! The cluster as a [`Store`] and a [`Coordinator`].
//!
//! The server joins and leaves through [`JetStream`], which starts the parts of this crate in order
//! and passes each call to the part that serves it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use pith_plugin::{Answerer, Coordinator, GatewayId, Lease, Mirror, OnHandoverRequest};
use pith_store::{
    Cluster, Done, Key, Offset, Page, Pending, RouteId, Space, Step, Store, StoreConfig,
    StoreError, Write,
};
use prost::Message as _;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    ClusterConfig, JoinError, Retention,
    clock::{CLOCK, Clock},
    connect::{Connection, Role},
    failover::{Failover, OUTAGE},
    heartbeat::{self, Heartbeat},
    janitor::tidy,
    leases::{HANDOVER, Leases},
    log::{Log, RECEIVED},
    member::{Member, with_timeout},
    mirrors::{Mirrors, REFRESH},
    numbering::{FORMAT, Numbering},
    peers::{self, Answerers},
    queues::SENT,
    retention::{settle_max_age, trim},
    state::State,
    stream::{RETRIES, unavailable},
    writer::{Writer, write_all},
};

/// The most subjects that one consumer reads. A server before 2.10 takes only one.
const MOST_SUBJECTS: usize = 32;
const STEPS_AHEAD: usize = 2;
const NOT_WRITABLE_AFTER: Duration = Duration::from_secs(10);

/// A gateway in a cluster. Dropping it looks like a crash to the other gateways; [`Self::leave`]
/// spares them the wait.
pub struct JetStream {
    member: Arc<Member>,
    writer: Writer,
    leases: Arc<Leases>,
    mirrors: Arc<Mirrors>,
    clock: Arc<Clock>,
    answerers: Arc<Answerers>,
    max_age_s: u64,
    most_search_bytes: u64,
}

impl JetStream {
    /// Waits for as long as NATS is away, or has no quorum.
    pub async fn join(config: &ClusterConfig, retention: Retention) -> Result<Self, JoinError> {
        let connection = Connection::open(config, retention, Role::Gateway).await?;
        let for_new = StoreConfig::default().max_age_s;
        let store = Self::enter(connection, config, retention, for_new).await?;
        let member = &store.member;
        member.log.stream.clear_max_age().await;
        store.clock.join(&store.mirrors).await;
        member.spawn(|_| store.clock.clone().keep_time());
        member.spawn(trim);
        Ok(store)
    }

    /// As [`Self::join`], for a command: `store` is only for a cluster that it must make, and the
    /// process keeps its own clock.
    pub async fn visit(config: &ClusterConfig, store: &StoreConfig) -> Result<Self, JoinError> {
        let connection = Connection::open(config, store.into(), Role::Command).await?;
        Self::enter(connection, config, Retention::default(), store.max_age_s).await
    }

    /// How long the cluster's log kept a message when this gateway joined.
    pub fn max_age_s(&self) -> u64 {
        self.max_age_s
    }

    async fn enter(
        connection: Connection,
        config: &ClusterConfig,
        stated: Retention,
        age_for_new_s: u64,
    ) -> Result<Self, JoinError> {
        for name in [SENT, RECEIVED, RETRIES] {
            metrics::counter!(name).increment(0);
        }
        let max_record_bytes = connection.max_record_bytes();
        let Connection { client, log, state } = connection;
        let state = State { stream: state };
        let numbering = numbering(&state).await?;
        let max_age_s = settle_max_age(&state, &log, stated.max_age_s, age_for_new_s).await;
        let mut limits = StoreConfig::default();
        limits.max_bytes = stated.max_bytes.unwrap_or(limits.max_bytes);
        let takes_several = client.is_server_compatible(2, 10, 0);
        let most_subjects = if takes_several { MOST_SUBJECTS } else { 1 };
        let id = fastrand::u64(1..);
        let member = Arc::new(Member {
            id,
            cluster: config.name.clone(),
            client,
            max_record_bytes,
            log: Log::new(log, numbering, most_subjects),
            heartbeat: Heartbeat::start(&state, id).await,
            state,
            gateways: watch::Sender::default(),
            lease_lost: watch::Sender::default(),
            runtime: Handle::current(),
            tasks: Mutex::new(Some(JoinSet::new())),
        });
        let (writer, jobs) = Writer::new();
        let store = Self {
            leases: Arc::new(Leases::new(member.clone(), writer.clone())),
            mirrors: Arc::new(Mirrors::new(member.clone())),
            clock: Arc::new(Clock::new(member.clone())),
            answerers: Arc::default(),
            member: member.clone(),
            writer,
            max_age_s,
            most_search_bytes: limits.most_search_bytes(),
        };
        store.answer_own_subjects();
        peers::serve(&member, store.answerers.clone()).await?;
        let failover = Failover::start(&member, &store.mirrors).await;
        store.mirrors.spread(Space::Gateways).await;
        member.log.settle().await;
        member.spawn(|member| write_all(member, jobs));
        member.spawn(|member| tidy(member, failover));
        tracing::info!(gateway = format!("{id:x}"), max_age_s, "joined the cluster");
        Ok(store)
    }

    fn answer_own_subjects(&self) {
        let (leases, clock, mirrors) = (
            self.leases.clone(),
            self.clock.clone(),
            self.mirrors.clone(),
        );
        self.answer(
            HANDOVER,
            Box::new(move |it| Box::pin(leases.clone().answer_request(it))),
        );
        self.answer(CLOCK, Box::new(move |_| Box::pin(clock.clone().answer())));
        self.answer(
            REFRESH,
            Box::new(move |it| Box::pin(mirrors.clone().answer(it))),
        );
    }

    /// Resolves, with the cause, once this gateway may no longer act for the cluster. Its
    /// process must then end at once, and with it all that waits to be sent.
    pub async fn lease_lost(&self) -> &'static str {
        let mut lost = self.member.lease_lost.subscribe();
        let why = lost.wait_for(Option::is_some).await.map(|why| *why);
        why.ok().flatten().unwrap_or_default()
    }

    /// Finishes the writes, and frees every lease.
    pub async fn leave(&self) -> Result<(), StoreError> {
        with_timeout(async {
            self.writer.flushed().await;
            let tasks = self.member.tasks.lock().take();
            if let Some(mut tasks) = tasks {
                tasks.shutdown().await;
            }
            self.clock.save().await;
            heartbeat::remove(&self.member.state, self.member.id).await;
        })
        .await
    }
}

async fn numbering(state: &State) -> Result<Numbering, JoinError> {
    let key = Numbering::key();
    loop {
        let (sequence, entry) = state.get(&key).await;
        let Some(stored) = entry.value else {
            let new = Numbering::new().encode_to_vec();
            state.put(&key, sequence, Some(new)).await;
            continue;
        };
        return match Numbering::decode(stored).map_err(unavailable)? {
            found if found.format > FORMAT => Err(JoinError::Newer(found.format)),
            found if found.is_migrating => Err(JoinError::Migrating),
            found => Ok(found),
        };
    }
}

impl Drop for JetStream {
    fn drop(&mut self) {
        let tasks = self.member.tasks.lock().take();
        drop(tasks);
    }
}

impl Store for JetStream {
    fn max_record_bytes(&self) -> usize {
        self.member.max_record_bytes
    }

    /// A large space takes long, so this waits for as long as the gateway is a member.
    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        Box::pin(async move {
            let found = self.member.state.scan(&prefix).await.into_iter();
            Ok(found.map(|(name, (_, value))| (name, value)).collect())
        })
    }

    fn submit(&self, write: Write, done: Done) {
        self.writer.submit(write, done);
    }

    fn most_search_bytes(&self) -> u64 {
        self.most_search_bytes
    }

    fn end(&self) -> Offset {
        self.member.log.end()
    }

    fn settle(&self) -> Pending<'_, Offset> {
        let written = self.writer.flushed();
        Box::pin(with_timeout(async {
            written.await;
            self.member.log.settle().await
        }))
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn is_writable(&self) -> bool {
        self.member.stalled_for() < NOT_WRITABLE_AFTER
    }

    fn read(&self, from: Offset, _: Option<Vec<RouteId>>, max_bytes: usize) -> Pending<'_, Page> {
        self.read_topics(from, vec!["#".into()], max_bytes)
    }

    fn backlog(&self, mut from: Offset, _: Vec<RouteId>) -> Pending<'_, u64> {
        Box::pin(async move {
            let (end, mut messages) = (self.end(), 0);
            while from < end {
                let page = self.read(from, None, 1 << 20).await?;
                let counts = page.records.iter().map(|it| u64::from(it.count));
                messages += counts.sum::<u64>();
                from = page.next;
            }
            Ok(messages)
        })
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>> {
        Box::pin(with_timeout(async move {
            self.member.state.get(&key).await.1.value
        }))
    }
}

impl Coordinator for JetStream {
    fn id(&self) -> GatewayId {
        self.member.id
    }

    fn gateways(&self) -> watch::Receiver<Vec<GatewayId>> {
        self.member.gateways.subscribe()
    }

    fn is_ready(&self) -> bool {
        self.member.stalled_for() < OUTAGE
    }

    fn mirror(&self, space: Space, mirror: Mirror) -> Pending<'_, ()> {
        Box::pin(async move {
            self.mirrors.mirror(space, mirror).await;
            Ok(())
        })
    }

    fn refresh(&self, space: Space) -> Pending<'_, ()> {
        Box::pin(with_timeout(self.mirrors.refresh(space as u8)))
    }

    fn spread(&self, space: Space) -> Pending<'_, ()> {
        Box::pin(with_timeout(self.mirrors.spread(space)))
    }

    fn acquire_range(&self, _: &[u8]) -> Option<Lease> {
        None
    }

    fn acquire(
        &self,
        name: Bytes,
        request: Option<Bytes>,
        on_request: OnHandoverRequest,
    ) -> Pending<'_, Option<Lease>> {
        Box::pin(with_timeout(async move {
            let guard = self.leases.acquire(name, request, on_request).await?;
            Some(Box::new(guard) as Lease)
        }))
    }

    fn answer(&self, subject: &'static str, answerer: Answerer) {
        self.answerers.write().insert(subject, answerer);
    }

    fn ask(
        &self,
        gateway: GatewayId,
        subject: &'static str,
        question: Bytes,
    ) -> Pending<'_, Bytes> {
        let answer = peers::ask(&self.member, gateway, subject, question);
        Box::pin(async { with_timeout(answer).await.flatten() })
    }
}

impl Cluster for JetStream {
    fn read_topics(
        &self,
        from: Offset,
        filters: Vec<String>,
        max_bytes: usize,
    ) -> Pending<'_, Page> {
        Box::pin(with_timeout(async move {
            self.member.log.read(from, &filters, max_bytes).await
        }))
    }

    fn follow(&self) -> mpsc::Receiver<Step> {
        let (steps, taken) = mpsc::channel(STEPS_AHEAD);
        self.member.log.is_followed.store(true, Ordering::Release);
        self.member
            .spawn(async |member| member.log.follow(steps).await);
        taken
    }

    fn advance(&self, epoch: u64, end: Offset) -> bool {
        self.member.log.advance(epoch, end)
    }

    fn want(&self, filter: &str) {
        self.member.log.want(filter);
    }

    fn want_only(&self, filters: &mut dyn Iterator<Item = &str>) {
        self.member.log.want_only(filters);
    }
}
