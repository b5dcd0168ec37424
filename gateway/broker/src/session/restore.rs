//! Rebuilds sessions from their stored records: all of them when a single gateway starts, or one
//! that comes to a gateway of a cluster.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pith_access::Identity;
use pith_clock::steady_ms;
use pith_filter::Filter;
use pith_plugin::{Dropped, Lease, Offset, SessionKey, StoreError};
use pith_store::Run;
use prost::Message;

use super::{
    in_flight::{Payload, Unanswered},
    lifecycle::Lifecycle,
    saved::{SavedDelivery, SavedProgress, SavedRestarts, SavedSession, SavedSubscription},
    shared::Shared,
    state::State,
    subscriptions::{Horizon, RetainedSearch, Subscription},
};
use crate::{log::Bind, message::Entry};

const PAGE_BYTES: usize = 1 << 20;

/// How many records are read side by side. A client waits for these reads, and in a cluster each is
/// a round trip or three.
const READ_AT_ONCE: usize = 64;

pub(super) struct Restore<'a> {
    lifecycle: &'a Arc<Lifecycle>,
    /// The records that were read last. Sessions that were cut off together mostly have the same
    /// messages in flight.
    recent: Mutex<VecDeque<Entry>>,
}

impl<'a> Restore<'a> {
    pub fn new(lifecycle: &'a Arc<Lifecycle>) -> Self {
        Self {
            lifecycle,
            recent: Mutex::default(),
        }
    }

    /// Adds a session to the registry. No connection can take it until [`Self::resume`].
    pub fn session(
        &self,
        key: SessionKey,
        saved: SavedSession,
        lease: Option<Lease>,
    ) -> Option<Arc<Shared>> {
        let mut state = State::new(Identity::from_bytes(&saved.identity)?, lease);
        state.expiry_s = saved.expiry_s;
        state.will = saved.will.map(Box::new);
        state.unsaved.is_stored = true;
        let sessions = &mut self.lifecycle.registry.sessions.lock();
        Some(
            self.lifecycle
                .create(sessions, saved.id, key, saved.durable, state),
        )
    }

    pub fn subscription(
        &self,
        shared: &Arc<Shared>,
        value: &[u8],
        restarts: &[SavedRestarts],
    ) -> Option<()> {
        let saved = SavedSubscription::decode(value).ok()?;
        let (presentation, key) = saved.route_key((&shared.key, shared.id));
        let qos = u8::try_from(saved.qos).ok()?;
        let restarts = restarts
            .iter()
            .find(|it| it.subscription == presentation.id);
        let bind = Bind {
            filter: Filter::compile(&key.topic_filter, key.expression.as_deref()).ok()?,
            key,
            session: shared.clone(),
            durable: qos > 0,
            earlier_id: Some(saved.route),
            restarts: restarts.map_or_else(|| vec![saved.since], |it| it.offsets.clone()),
        };
        let mut table = shared.parts.routes.write();
        let subscription = Subscription {
            text: saved.text.into(),
            presentation: presentation.into(),
            binding: shared.log.bind(&mut table, bind),
            qos,
            no_local: saved.no_local,
            since: saved.since,
            owed_until: saved.owed_until,
        };
        shared.insert(&mut shared.state.lock(), subscription);
        Some(())
    }

    /// Reads the messages of the deliveries that were in flight, several records at a time.
    pub async fn in_flight(&self, saved: &SavedProgress) -> Result<Vec<Unanswered>, StoreError> {
        let record = |delivery: &SavedDelivery| delivery.offset / u64::from(Run::MOST_MESSAGES);
        let groups = Vec::from_iter(saved.in_flight.chunk_by(|a, b| record(a) == record(b)));
        let mut in_flight = Vec::new();
        for wave in groups.chunks(READ_AT_ONCE) {
            let reads = Vec::from_iter(wave.iter().map(|group| self.neighbours(group)));
            in_flight.extend(try_join_all(reads).await?.into_iter().flatten());
        }
        Ok(in_flight)
    }

    /// The messages of these deliveries mostly come from one record.
    async fn neighbours(&self, saved: &[SavedDelivery]) -> Result<Vec<Unanswered>, StoreError> {
        let mut in_flight = Vec::new();
        for delivery in saved {
            match self.delivery(delivery.clone()).await? {
                Some(delivery) => in_flight.push(delivery),
                None => Dropped::Retention.count(1),
            }
        }
        Ok(in_flight)
    }

    /// `None` if the delivery's message is no longer stored.
    async fn delivery(&self, saved: SavedDelivery) -> Result<Option<Unanswered>, StoreError> {
        let mut delivery = Unanswered {
            id: saved.id as u16,
            qos: saved.qos as u8,
            received: true,
            payload: None,
            tracking: None,
        };
        let Some(presentation) = saved.presentation else {
            return Ok(Some(delivery));
        };
        let entry = match &saved.retained_topic {
            Some(topic) => self.lifecycle.parts.retained.lock().get(topic),
            None => self.logged(saved.offset).await?,
        };
        delivery.received = false;
        delivery.payload = entry.map(|entry| Payload {
            entry,
            index: 0,
            presentation: Arc::new(presentation.into()),
            retained: saved.retained_topic.is_some(),
        });
        Ok(delivery.payload.is_some().then_some(delivery))
    }

    async fn logged(&self, offset: Offset) -> Result<Option<Arc<Entry>>, StoreError> {
        let find = |entry: &Entry| entry.single(offset).map(Arc::new);
        if let Some(found) = self.recent.lock().iter().find_map(find) {
            return Ok(Some(found));
        }
        let Some(entry) = self.lifecycle.log.read_entry(offset).await? else {
            return Ok(None);
        };
        let (found, mut recent) = (find(&entry), self.recent.lock());
        recent.truncate(READ_AT_ONCE - 1);
        recent.push_front(entry);
        Ok(found)
    }

    pub fn progress(&self, shared: &Shared, saved: SavedProgress, in_flight: Vec<Unanswered>) {
        let state = &mut *shared.state.lock();
        in_flight
            .into_iter()
            .for_each(|delivery| state.in_flight.push(delivery));

        state.in_flight.last_id = saved.last_id as u16;
        state.queue.sent = (saved.sent_offset, saved.sent_subscription);
        if saved.searches.is_empty() {
            return;
        }
        // At another gateway of a cluster, a subscription has another route.
        let routes: HashMap<_, _> = (state.subscriptions.all().map(Subscription::key))
            .map(|(route, id)| (id, route))
            .collect();
        let horizon = Horizon::At(shared.parts.retained.lock().generation);
        let searches = saved.searches.into_iter().map(|search| RetainedSearch {
            subscription: (
                routes
                    .get(&search.subscription)
                    .copied()
                    .unwrap_or(search.route),
                search.subscription,
            ),
            after: search.after.map(Into::into),
            horizon,
            awaits_staged: false,
        });
        state.subscriptions.searches.extend(searches);
    }

    /// Looks through a backlog for the newest message of each topic, where `$latest` asks.
    pub async fn newest(&self, shared: &Shared) -> Result<(), StoreError> {
        let (mut from, sought) = {
            let state = shared.state.lock();
            let latest = || {
                state
                    .subscriptions
                    .all()
                    .filter(|it| it.presentation.latest)
            };
            if state.queue.backlog.is_none() || latest().next().is_none() {
                return Ok(());
            }
            (state.queue.queued, shared.sought(latest()))
        };
        let end = shared.parts.store.end();
        while from < end {
            let page = shared.log.read(from, sought.clone(), PAGE_BYTES).await?;
            let state = &mut *shared.state.lock();
            for record in page.records {
                let run = shared.select_logged(state, record);
                state.newest.note(&run);
            }
            from = page.next;
        }
        Ok(())
    }

    /// Lets the session's will and expiry fall due. `offline_since_ms` is `None` if the end of its
    /// gateway cut its connection.
    pub fn resume(&self, shared: &Arc<Shared>, offline_since_ms: Option<u64>) {
        let mut state = shared.state.lock();
        state.unsaved.session = offline_since_ms.is_none();
        self.lifecycle.go_offline(
            shared,
            &mut state,
            offline_since_ms.unwrap_or_else(steady_ms),
        );
    }
}
