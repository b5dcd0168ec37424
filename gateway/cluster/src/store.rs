//! The cluster as a [`Store`]: joining it, leaving it, and the calls in between.

use std::sync::{Arc, atomic::Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use pith_store::{
    Answerer, Cluster, Coordinator, Done, GatewayId, Key, Mirror, Offset, OnHandoverRequest, Page,
    Pending, RowId, Space, Step, Store, StoreConfig, StoreError, Write,
};
use prost::Message as _;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    ClusterConfig, JoinError, Retention,
    connect::{Connection, Role},
    lease::{Lease, OUTAGE},
    log::Log,
    member::{Member, patiently, register_meters},
    numbering::{FORMAT, Numbering},
    peers::Peers,
    retention::settle_max_age,
    state::{Cell, State},
    stream::unavailable,
    writer::Job,
};

/// For one consumer. A server before 2.10 takes one.
const MOST_SUBJECTS: usize = 32;
const STEPS_AHEAD: usize = 2;

/// Dropping it is as if the gateway had died; [`Self::leave`] spares the others the wait.
pub struct JetStream(Arc<Member>);

impl JetStream {
    /// Waits for as long as NATS is away, or has no quorum.
    pub async fn join(config: &ClusterConfig, retention: Retention) -> Result<Self, JoinError> {
        let connection = Connection::open(config, retention, Role::Gateway).await?;
        let for_new = StoreConfig::default().max_age_s;
        let store = Self::enter(connection, config, retention, for_new).await?;
        let member = &store.0;
        member.log.stream.clear_max_age().await;
        member.join_clock().await;
        member.spawn(Member::keep_time);
        member.spawn(Member::trim);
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
        self.0.max_age_s
    }

    async fn enter(
        connection: Connection,
        config: &ClusterConfig,
        stated: Retention,
        age_for_new_s: u64,
    ) -> Result<Self, JoinError> {
        register_meters();
        let max_record_bytes = connection.max_record_bytes();
        let Connection { client, log, state } = connection;
        let state = State { stream: state };
        let numbering = numbering(&state).await?;
        let max_age_s = settle_max_age(&state, &log, stated.max_age_s, age_for_new_s).await;
        let mut limits = StoreConfig::default();
        limits.max_bytes = stated.max_bytes.unwrap_or(limits.max_bytes);
        let takes_several = client.is_server_compatible(2, 10, 0);
        let most_subjects = if takes_several { MOST_SUBJECTS } else { 1 };
        let (id, peers) = (fastrand::u64(1..), Peers::new(&config.name));
        let questions = client.subscribe(peers.subject(id, "*")).await;
        let questions = questions.map_err(unavailable)?;
        let (jobs, queued) = mpsc::unbounded_channel();
        let store = Self(Arc::new(Member {
            id,
            client,
            max_record_bytes,
            max_age_s,
            most_search_bytes: limits.most_search_bytes(),
            log: Log::new(log, numbering, most_subjects),
            state,
            lease: Lease::new(),
            clock: Default::default(),
            mirrors: Default::default(),
            peers,
            claims: Default::default(),
            jobs,
            ousted: watch::Sender::default(),
            runtime: Handle::current(),
            tasks: Mutex::new(Some(JoinSet::new())),
        }));
        let member = &store.0;
        member.spawn(|member| member.answer_peers(questions));
        member.take_lease().await;
        member.spread(Space::Gateways).await;
        member.log.settle().await;
        member.spawn(|member| member.write_all(queued));
        member.spawn(Member::tidy);
        tracing::info!(gateway = format!("{id:x}"), max_age_s, "joined the cluster");
        Ok(store)
    }

    /// Resolves, with the cause, once this gateway may no longer act for the cluster. Its
    /// process must then end at once, and with it all that waits to be sent.
    pub async fn ousted(&self) -> &'static str {
        let mut ousted = self.0.ousted.subscribe();
        let why = ousted.wait_for(Option::is_some).await.map(|why| *why);
        why.ok().flatten().unwrap_or_default()
    }

    /// Finishes the writes, and frees every claim.
    pub async fn leave(&self) -> Result<(), StoreError> {
        patiently(async {
            self.0.written().await;
            let tasks = self.0.tasks.lock().take();
            if let Some(mut tasks) = tasks {
                tasks.shutdown().await;
            }
            self.0.save_clock().await;
            self.0.end_lease(self.0.id).await;
        })
        .await
    }
}

async fn numbering(state: &State) -> Result<Numbering, JoinError> {
    let key = Numbering::key();
    loop {
        let (sequence, cell) = state.get(&key).await;
        let Some(stored) = cell.value else {
            let new = Cell::new(&key, Some(Numbering::new().encode_to_vec().into()));
            state.swap(&key, sequence, new).await;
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
        let tasks = self.0.tasks.lock().take();
        drop(tasks);
    }
}

impl Store for JetStream {
    fn max_record_bytes(&self) -> usize {
        self.0.max_record_bytes
    }

    /// A large space takes long, so this waits for as long as the gateway is a member.
    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        Box::pin(async move {
            let found = self.0.state.scan(&prefix).await.into_iter();
            Ok(found.map(|(name, (_, value))| (name, value)).collect())
        })
    }

    fn submit(&self, write: Write, done: Done) {
        // Once the gateway has left, dropping `done` tells the submitter.
        drop(self.0.jobs.send(Job(write, done)));
    }

    fn most_search_bytes(&self) -> u64 {
        self.0.most_search_bytes
    }

    fn end(&self) -> Offset {
        self.0.log.end()
    }

    fn settle(&self) -> Pending<'_, Offset> {
        let written = self.0.written();
        Box::pin(patiently(async {
            written.await;
            self.0.log.settle().await
        }))
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn is_writable(&self) -> bool {
        self.0.is_writable()
    }

    fn read(&self, from: Offset, _: Option<Vec<RowId>>, max_bytes: usize) -> Pending<'_, Page> {
        self.read_topics(from, vec!["#".into()], max_bytes)
    }

    fn backlog(&self, mut from: Offset, _: Vec<RowId>) -> Pending<'_, u64> {
        Box::pin(async move {
            let (end, mut messages) = (self.end(), 0);
            while from < end {
                let page = self.read(from, None, 1 << 20).await?;
                messages += page
                    .records
                    .iter()
                    .map(|it| u64::from(it.count))
                    .sum::<u64>();
                from = page.next;
            }
            Ok(messages)
        })
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>> {
        Box::pin(patiently(
            async move { self.0.state.get(&key).await.1.value },
        ))
    }

    fn scan(&self, space: Space) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        self.scan_under(space.key(""))
    }
}

impl Coordinator for JetStream {
    fn id(&self) -> GatewayId {
        self.0.id
    }

    fn gateways(&self) -> watch::Receiver<Vec<GatewayId>> {
        self.0.lease.gateways.subscribe()
    }

    fn is_ready(&self) -> bool {
        self.0.trouble() < OUTAGE
    }

    fn mirror(&self, space: Space, mirror: Mirror) -> Pending<'_, ()> {
        Box::pin(async move {
            self.0.mirror(space, mirror).await;
            Ok(())
        })
    }

    fn refresh(&self, space: Space) -> Pending<'_, ()> {
        Box::pin(patiently(self.0.refresh(space as u8)))
    }

    fn spread(&self, space: Space) -> Pending<'_, ()> {
        Box::pin(patiently(self.0.spread(space)))
    }

    fn acquire_range(&self, _: &[u8]) -> Option<pith_plugin::Lease> {
        None
    }

    fn acquire(
        &self,
        name: Bytes,
        plea: Option<Bytes>,
        on_plea: OnHandoverRequest,
    ) -> Pending<'_, Option<pith_plugin::Lease>> {
        Box::pin(patiently(async move {
            let turn = self.0.claim(name, plea, on_plea).await?;
            Some(Box::new(turn) as pith_plugin::Lease)
        }))
    }

    fn answer(&self, matter: &'static str, answerer: Answerer) {
        self.0.peers.answerers.write().insert(matter, answerer);
    }

    fn ask(&self, gateway: GatewayId, matter: &'static str, question: Bytes) -> Pending<'_, Bytes> {
        let answer = self.0.ask(gateway, matter, question);
        Box::pin(async { patiently(answer).await.flatten() })
    }
}

impl Cluster for JetStream {
    fn read_topics(
        &self,
        from: Offset,
        filters: Vec<String>,
        max_bytes: usize,
    ) -> Pending<'_, Page> {
        Box::pin(patiently(async move {
            self.0.log.read(from, &filters, max_bytes).await
        }))
    }

    fn follow(&self) -> mpsc::Receiver<Step> {
        let (steps, taken) = mpsc::channel(STEPS_AHEAD);
        self.0.log.is_followed.store(true, Ordering::Release);
        self.0.spawn(async |member| member.log.follow(steps).await);
        taken
    }

    fn advance(&self, epoch: u64, end: Offset) -> bool {
        self.0.log.advance(epoch, end)
    }

    fn want(&self, filter: &str) {
        self.0.log.want(filter);
    }

    fn want_only(&self, filters: &mut dyn Iterator<Item = &str>) {
        self.0.log.want_only(filters);
    }
}
