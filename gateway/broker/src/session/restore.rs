//! Rebuilds sessions from their stored records: all of them when a single gateway starts, or one
//! that comes to a gateway of a cluster.

use std::sync::Arc;

use foldhash::HashMap;
use pith_access::Identity;
use pith_clock::steady_ms;
use pith_filter::Filter;
use pith_plugin::{Lease, SessionKey, StoreError};
use prost::Message;

use super::{
    lifecycle::Lifecycle,
    saved::{SavedProgress, SavedRestarts, SavedSession, SavedSubscription},
    shared::Shared,
    state::State,
    subscriptions::{Horizon, RetainedSearch, Subscription},
};
use crate::log::Bind;

const PAGE_BYTES: usize = 1 << 20;

pub(super) struct Restore<'a> {
    lifecycle: &'a Arc<Lifecycle>,
}

impl<'a> Restore<'a> {
    pub fn new(lifecycle: &'a Arc<Lifecycle>) -> Self {
        Self { lifecycle }
    }

    /// Adds a session to the registry. No connection can take it until [`Self::resume`].
    pub fn session(
        &self,
        key: SessionKey,
        saved: SavedSession,
        lease: Option<Lease>,
    ) -> Option<Arc<Shared>> {
        let budget = &self.lifecycle.parts.budget;
        let mut state = State::new(Identity::from_bytes(&saved.identity)?, lease, budget);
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

    pub fn progress(&self, shared: &Shared, saved: SavedProgress) {
        let state = &mut *shared.state.lock();
        for delivery in saved.in_flight {
            state.in_flight.push(delivery.into());
        }
        state.in_flight.last_id = saved.last_id as u16;
        if let Some(id) = saved.marked_id {
            state.in_flight.set_mark(id as u16, saved.mark);
        }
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
                state.newest.note(&run, &state.memory);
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
