//! Rebuilds the sessions from the store when the gateway starts, or one that comes to it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use pith_access::Identity;
use pith_clock::steady_ms;
use pith_filter::Filter;
use pith_store::{Change, Cluster, Offset, RowId, Run, Space};
use prost::Message;

use super::{
    SessionId, SessionKey, Shared,
    flights::{Cargo, Flight},
    queue::Backlog,
    roaming::Tenancy,
    saved::{SavedFlight, SavedProgress, SavedRestarts, SavedSession, SavedSubscription, part_key},
    subscriptions::{Horizon, RetainedSearch, Route, Subscription},
};
use crate::{Broker, Dropped, StartError, entry::Entry, table::RowKey};

const PAGE_BYTES: usize = 1 << 20;
/// A client waits for these reads, and in a cluster each is a round trip or three.
const READ_AT_ONCE: usize = 64;
const RESUMING_FILTERS: Duration = Duration::from_secs(5);
const UNREADABLE: StartError = StartError::Unreadable("a session");

pub(crate) async fn restore(broker: &Arc<Broker>) -> Result<(), StartError> {
    let mut restore = Restore::new(broker);
    let mut absences = Vec::new();
    for (name, value) in broker.store.scan(Space::Sessions).await? {
        let key = SessionKey::from_stored(&name).ok_or(UNREADABLE)?;
        let saved = SavedSession::decode(value).map_err(|_| UNREADABLE)?;
        absences.push(restore.session(key, saved).ok_or(UNREADABLE)?);
    }
    for (shared, _, value) in restore.parts(Space::Subscriptions).await? {
        restore
            .subscription(&shared, &value, &[])
            .ok_or(UNREADABLE)?;
    }
    for (shared, part, _) in restore.parts(Space::Unreleased).await? {
        let id = part.first_chunk().ok_or(UNREADABLE)?;
        shared
            .state
            .lock()
            .unreleased
            .insert(u16::from_be_bytes(*id));
    }
    for (shared, _, value) in restore.parts(Space::Progress).await? {
        let saved = SavedProgress::decode(value).map_err(|_| UNREADABLE)?;
        let flights = restore.flights(&saved).await?;
        restore.progress(&shared, saved, flights);
    }
    for (shared, _) in &absences {
        restore.backlog(shared).await?;
        restore.newest(shared).await?;
    }
    drop(broker.write(restore.orphans, false, || {}));
    broker.meters.sessions.set(absences.len() as f64);
    // Last, so that a will that falls due finds every subscription in place.
    for (shared, since_ms) in absences {
        shared.resume(broker, since_ms);
    }
    broker.review_sessions();
    Ok(())
}

/// Brings in one session of a cluster. All is read first, so that a failure leaves nothing here.
pub(super) async fn load(
    broker: &Arc<Broker>,
    cluster: &dyn Cluster,
    key: &SessionKey,
    saved: &[u8],
    tenancy: Tenancy,
) -> Result<(), StartError> {
    let saved = SavedSession::decode(saved).map_err(|_| UNREADABLE)?;
    let under = |space| part_key(space, saved.id, &[]);
    let (subscriptions, unreleased, progress, _) = tokio::try_join!(
        cluster.scan_under(under(Space::Subscriptions)),
        cluster.scan_under(under(Space::Unreleased)),
        cluster.get(under(Space::Progress)),
        // Its last gateway may have read further than this one.
        cluster.settle(),
    )?;
    let progress = SavedProgress::decode(progress.unwrap_or_default()).map_err(|_| UNREADABLE)?;
    let mut restore = Restore::new(broker);
    let flights = restore.flights(&progress).await?;

    let (shared, since_ms) = restore.session(key.clone(), saved).ok_or(UNREADABLE)?;
    for (_, value) in subscriptions {
        if restore
            .subscription(&shared, &value, &progress.restarts)
            .is_none()
        {
            tracing::error!(session = %key, "a stored subscription cannot be read");
        }
    }
    let waiting = progress.waiting;
    restore.progress(&shared, progress, flights);
    {
        let state = &mut *shared.state.lock();
        let ids = unreleased.iter().filter_map(|(name, _)| name.last_chunk());
        state
            .unreleased
            .extend(ids.map(|&id| u16::from_be_bytes(id)));
        state.tenancy = Some(Box::new(tenancy));
        // The backlog is not counted, which would mean reading it twice.
        let logged = state.subscriptions.all().filter(|held| held.is_logged());
        if let Some(since) = logged.map(|held| held.since).min() {
            state.queue.queued = since.max(state.queue.sent.0);
            let backlog = state.queue.backlog.get_or_insert_default();
            (backlog.until, backlog.waiting) = (cluster.end(), backlog.waiting + waiting);
        }
    }
    shared.resume_filters(broker, cluster).await;
    // At worst, `$latest` then brings older messages too.
    let _ = restore.newest(&shared).await;
    let sessions = broker.registry.sessions.lock().len();
    broker.meters.sessions.set(sessions as f64);
    shared.resume(broker, since_ms);
    shared.review(broker);
    Ok(())
}

impl Shared {
    /// Lets `changed` and `every` go on as at the session's last gateway. At worst they start again.
    async fn resume_filters(&self, broker: &Broker, cluster: &dyn Cluster) {
        let sought = self.sought(broker, self.state.lock().subscriptions.all());
        let resume = async {
            for (_, key, filter, pace) in sought.rows.iter().flatten() {
                if let Some(pace) = pace {
                    let _ = broker.resume_pace(cluster, key, (pace, filter)).await;
                }
            }
        };
        let _ = tokio::time::timeout(RESUMING_FILTERS, resume).await;
        // What came meanwhile was matched without that memory, so it is read from the log too.
        if let Some(backlog) = &mut self.state.lock().queue.backlog {
            backlog.until = backlog.until.max(cluster.end());
        }
    }

    fn resume(self: &Arc<Self>, broker: &Arc<Broker>, offline_since_ms: Option<u64>) {
        let mut state = self.state.lock();
        state.unsaved.session = offline_since_ms.is_none();
        self.go_offline(
            broker,
            &mut state,
            offline_since_ms.unwrap_or_else(steady_ms),
        );
    }
}

struct Restore<'a> {
    broker: &'a Arc<Broker>,
    sessions: HashMap<SessionId, Arc<Shared>>,
    orphans: Vec<Change>,
    /// The size of each backlog when it was last saved.
    once_waiting: HashMap<SessionId, u64>,
}

impl<'a> Restore<'a> {
    fn new(broker: &'a Arc<Broker>) -> Self {
        Self {
            broker,
            sessions: HashMap::default(),
            orphans: Vec::new(),
            once_waiting: HashMap::default(),
        }
    }

    /// Returns the session, and since when it is offline unless the stop cut its connection.
    fn session(
        &mut self,
        key: SessionKey,
        saved: SavedSession,
    ) -> Option<(Arc<Shared>, Option<u64>)> {
        let identity = Identity::from_bytes(&saved.identity)?;
        let shared = Arc::new(Shared::new(saved.id, key.clone(), saved.durable, identity));
        let mut state = shared.state.lock();
        state.expiry_s = saved.expiry_s;
        state.will = saved.will.map(Box::new);
        state.unsaved.is_stored = true;
        drop(state);
        self.sessions.insert(saved.id, shared.clone());
        self.broker
            .registry
            .sessions
            .lock()
            .insert(key, shared.clone());
        Some((shared, saved.offline_since_ms))
    }

    /// Each record of a space, with its session and the rest of its name.
    async fn parts(
        &mut self,
        space: Space,
    ) -> Result<Vec<(Arc<Shared>, Bytes, Bytes)>, StartError> {
        let mut parts = Vec::new();
        for (name, value) in self.broker.store.scan(space).await? {
            let id = SessionId::from_be_bytes(*name.first_chunk().ok_or(UNREADABLE)?);
            match self.sessions.get(&id) {
                Some(shared) => parts.push((shared.clone(), name.slice(size_of_val(&id)..), value)),
                None => self.orphans.push(Change::Delete(space.key(name))),
            }
        }
        Ok(parts)
    }

    fn subscription(
        &self,
        shared: &Arc<Shared>,
        value: &[u8],
        restarts: &[SavedRestarts],
    ) -> Option<()> {
        let saved = SavedSubscription::decode(value).ok()?;
        let route = Route::from(saved.route);
        let SavedSubscription {
            topic_filter,
            expression,
            share,
            no_local,
            since,
            ..
        } = saved;
        let qos = u8::try_from(saved.qos).ok()?;
        let mut table = self.broker.table.write();
        let filter = Filter::compile(&topic_filter, expression.as_deref()).ok()?;
        let holder = shared.holder(
            &topic_filter,
            &route,
            saved.priority.map(|priority| priority as u8),
        );
        let key = RowKey {
            holder,
            topic_filter,
            expression,
            format: route.format,
            share,
        };
        let restarts = restarts.iter().find(|it| it.subscription == route.id);
        let restarts = restarts.map_or_else(|| vec![since], |it| it.offsets.clone());
        let hold = table.hold(key, filter, shared, qos > 0, Some(saved.row), restarts);
        let subscription = Subscription {
            text: saved.text.into(),
            route: route.into(),
            hold,
            qos,
            no_local,
            since,
            owed_until: saved.owed_until,
        };
        shared.insert(self.broker, &table, &mut shared.state.lock(), subscription);
        Some(())
    }

    async fn flights(&self, saved: &SavedProgress) -> Result<Vec<Flight>, StartError> {
        let record = |flight: &SavedFlight| flight.offset / u64::from(Run::MOST_MESSAGES);
        let groups = Vec::from_iter(saved.flights.chunk_by(|a, b| record(a) == record(b)));
        let mut flights = Vec::new();
        for wave in groups.chunks(READ_AT_ONCE) {
            let reads = Vec::from_iter(wave.iter().map(|group| self.neighbours(group)));
            flights.extend(try_join_all(reads).await?.into_iter().flatten());
        }
        Ok(flights)
    }

    /// These mostly come from one record.
    async fn neighbours(&self, saved: &[SavedFlight]) -> Result<Vec<Flight>, StartError> {
        let (mut flights, mut last_read) = (Vec::new(), None);
        for flight in saved {
            match self.flight(flight.clone(), &mut last_read).await? {
                Some(flight) => flights.push(flight),
                None => Dropped::Retention.count(1),
            }
        }
        Ok(flights)
    }

    fn progress(&mut self, shared: &Shared, saved: SavedProgress, flights: Vec<Flight>) {
        let state = &mut *shared.state.lock();
        flights
            .into_iter()
            .for_each(|flight| state.flights.push(flight));
        self.once_waiting.insert(shared.id, saved.waiting);
        state.flights.last_id = saved.last_id as u16;
        state.queue.sent = (saved.sent_offset, saved.sent_subscription);
        if saved.searches.is_empty() {
            return;
        }
        // At another gateway of a cluster, a subscription has another row.
        let rows: HashMap<_, _> = (state.subscriptions.all().map(Subscription::key))
            .map(|(row, id)| (id, row))
            .collect();
        let horizon = Horizon::At(self.broker.retained.lock().generation());
        let searches = saved.searches.into_iter().map(|search| RetainedSearch {
            subscription: (
                rows.get(&search.subscription)
                    .copied()
                    .unwrap_or(search.row),
                search.subscription,
            ),
            after: search.after.map(Into::into),
            horizon,
        });
        state.subscriptions.searches.extend(searches);
    }

    /// `None` if its message is no longer stored.
    async fn flight(
        &self,
        saved: SavedFlight,
        last_read: &mut Option<Entry>,
    ) -> Result<Option<Flight>, StartError> {
        let mut flight = Flight {
            id: saved.id as u16,
            qos: saved.qos as u8,
            received: true,
            cargo: None,
            tracking: None,
        };
        let Some(route) = saved.route else {
            return Ok(Some(flight));
        };
        let entry = match &saved.retained_topic {
            Some(topic) => self.broker.retained.lock().get(topic),
            None => self.logged(saved.offset, last_read).await?,
        };
        flight.received = false;
        flight.cargo = entry.map(|entry| Cargo {
            entry,
            index: 0,
            route: Arc::new(route.into()),
            retained: saved.retained_topic.is_some(),
        });
        Ok(flight.cargo.is_some().then_some(flight))
    }

    async fn logged(
        &self,
        offset: Offset,
        last_read: &mut Option<Entry>,
    ) -> Result<Option<Arc<Entry>>, StartError> {
        let find = |entry: &Option<Entry>| entry.as_ref()?.single(offset).map(Arc::new);
        if let Some(found) = find(last_read) {
            return Ok(Some(found));
        }
        *last_read = self.broker.read_entry(offset).await?;
        Ok(find(last_read))
    }

    /// Looks through a backlog for the newest message of each topic, where `$latest` asks.
    async fn newest(&self, shared: &Shared) -> Result<(), StartError> {
        let (mut from, is_needed, sought) = {
            let state = shared.state.lock();
            let mut latest = state
                .subscriptions
                .all()
                .filter(|held| held.route.latest && state.queue.backlog.is_some())
                .peekable();
            (
                state.queue.queued,
                latest.peek().is_some(),
                shared.sought(self.broker, latest),
            )
        };
        let end = self.broker.store.end();
        while is_needed && from < end {
            let page = self.broker.read(from, sought.clone(), PAGE_BYTES).await?;
            let state = &mut *shared.state.lock();
            for record in page.records {
                let run = shared.select_logged(self.broker, state, record);
                state.queue.newest.note(&run);
            }
            from = page.next;
        }
        Ok(())
    }

    async fn backlog(&self, shared: &Arc<Shared>) -> Result<(), StartError> {
        let store = &self.broker.store;
        let mut starts = BTreeMap::<RowId, Offset>::new();
        let mut ends = BTreeMap::<RowId, Offset>::new();
        let sent = {
            let state = shared.state.lock();
            for held in state.subscriptions.all().filter(|held| held.is_logged()) {
                let start = starts.entry(held.hold.id).or_insert(held.since);
                *start = held.since.min(*start);
                let until = if held.qos > 0 {
                    Offset::MAX
                } else {
                    held.owed_until
                };
                let end = ends.entry(held.hold.id).or_default();
                *end = until.max(*end);
            }
            state.queue.sent.0
        };
        let Some(from) = starts.values().min().map(|&since| since.max(sent)) else {
            return Ok(());
        };
        // The session may have had some or all of the first record.
        let rows = starts.keys().copied().collect();
        let first = store.read(from, Some(rows), 0).await?;
        let mut waiting = 0;
        for record in first.records {
            let run = shared.select_logged(self.broker, &shared.state.lock(), record);
            waiting += run.hits.iter().filter(|hit| hit.qos > 0).count() as u64;
        }
        let mut rows_from = BTreeMap::<Offset, Vec<RowId>>::new();
        for (row, since) in starts {
            rows_from
                .entry(since.max(first.next))
                .or_default()
                .push(row);
        }
        for (start, rows) in rows_from
            .into_iter()
            .filter(|&(start, _)| start < store.end())
        {
            waiting += store.backlog(start, rows).await?;
        }
        // Other sessions may have kept a row in the log after this one fell to QoS 0.
        for (row, end) in ends.into_iter().filter(|&(_, end)| end < store.end()) {
            waiting = waiting.saturating_sub(store.backlog(end.max(first.next), vec![row]).await?);
        }
        let mut backlog = Backlog {
            until: store.end(),
            ..Backlog::default()
        };
        backlog.add(waiting, self.broker.limits().backlog_messages);
        let state = &mut *shared.state.lock();
        state.queue.queued = from;
        state.queue.backlog = (waiting > 0).then_some(backlog);
        let once_waiting = self.once_waiting.get(&shared.id).copied().unwrap_or(0);
        if first.trimmed && once_waiting > waiting {
            Dropped::Retention.count(once_waiting - waiting);
            shared.note_progress(self.broker, state, false);
        }
        Ok(())
    }
}
