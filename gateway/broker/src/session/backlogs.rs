//! Counts the backlogs of a single gateway's sessions at its start, from the log's index.
//!
//! All sessions are counted together, so that the index is read a few times however many sessions
//! share a route.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use pith_plugin::{Dropped, Offset, StoreError};
use pith_store::Store;

use super::{lifecycle::Lifecycle, queue::Backlog, shared::Shared};
use crate::message::RouteId;

/// What the log may hold for one session.
struct Owed<'a> {
    shared: &'a Arc<Shared>,
    /// The size of its backlog when it was last saved.
    once_waiting: u64,
    /// For each route, the offsets at which its matches are for the session.
    routes: BTreeMap<RouteId, Range<Offset>>,
    /// Where the session goes on reading.
    from: Offset,
    /// The deliveries before `counted_to`.
    waiting: u64,
    counted_to: Offset,
}

impl<'a> Owed<'a> {
    /// `None` for a session that has nothing logged.
    fn new(shared: &'a Arc<Shared>, once_waiting: u64) -> Option<Self> {
        let (state, mut routes) = (shared.state.lock(), BTreeMap::<_, Range<Offset>>::new());
        for held in state.subscriptions.all().filter(|held| held.is_logged()) {
            let until = match held.qos {
                0 => held.owed_until,
                _ => Offset::MAX,
            };
            let span = routes.entry(held.binding.id).or_insert(held.since..until);
            *span = span.start.min(held.since)..span.end.max(until);
        }
        let since = routes.values().map(|span| span.start).min()?;
        let from = since.max(state.queue.sent.0);
        Some(Self {
            shared,
            once_waiting,
            routes,
            from,
            waiting: 0,
            counted_to: from,
        })
    }

    /// The session may have had some or all of its first record, so that one is read.
    async fn count_first_record(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        let routes = self.routes.keys().copied().collect();
        let first = store.read(self.from, Some(routes), 0).await?;
        for record in first.records {
            let run = (self.shared).select_logged(&self.shared.state.lock(), record);
            self.waiting += run.hits.iter().filter(|hit| hit.qos > 0).count() as u64;
        }
        self.counted_to = first.next;
        Ok(())
    }
}

/// For each session, how many matches the index has for it from `counted_to` on.
async fn indexed(store: &dyn Store, all: &[Owed<'_>]) -> Result<Vec<u64>, StoreError> {
    // Other sessions may have kept a route in the log after this one fell to QoS 0, so what lies
    // beyond a span's end is counted too, and taken off.
    let bounds = all.iter().flat_map(|owed| {
        (owed.routes.iter()).flat_map(|(&route, span)| {
            [span.start, span.end].map(|at| (route, at.max(owed.counted_to)))
        })
    });
    let counts = store.backlogs(bounds.collect()).await?;
    let mut spans = counts.chunks_exact(2).map(|it| it[0].saturating_sub(it[1]));
    let sum = |owed: &Owed<'_>| spans.by_ref().take(owed.routes.len()).sum();
    Ok(all.iter().map(sum).collect())
}

/// Gives each session its backlog. Each comes with the size that this had when it was last saved, so
/// that what retention has removed since is counted as dropped.
pub(super) async fn count(
    lifecycle: &Lifecycle,
    sessions: Vec<(&Arc<Shared>, u64)>,
) -> Result<(), StoreError> {
    let (store, limits) = (&*lifecycle.parts.store, &lifecycle.parts.limits);
    let mut all = Vec::from_iter(
        sessions
            .into_iter()
            .filter_map(|(shared, once)| Owed::new(shared, once)),
    );
    if all.is_empty() {
        return Ok(());
    }
    let at_most = indexed(store, &all).await?;
    for (owed, _) in all.iter_mut().zip(at_most).filter(|it| it.1 > 0) {
        owed.count_first_record(store).await?;
    }
    let rest = indexed(store, &all).await?;
    for (owed, rest) in all.iter().zip(rest) {
        let waiting = owed.waiting + rest;
        let lost = owed.once_waiting.saturating_sub(waiting);
        let is_trimmed = lost > 0 && store.read(owed.from, Some(Vec::new()), 0).await?.trimmed;
        let mut backlog = Backlog {
            until: store.end(),
            ..Backlog::default()
        };
        backlog.add(waiting, limits.backlog_messages);
        let state = &mut *owed.shared.state.lock();
        state.queue.queued = owed.from;
        state.queue.backlog = (waiting > 0).then_some(backlog);
        if is_trimmed {
            Dropped::Retention.count(lost);
            lifecycle.store.note_progress(owed.shared, state, false);
        }
    }
    Ok(())
}
