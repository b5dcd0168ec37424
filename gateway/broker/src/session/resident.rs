//! The ownership of a single gateway, which loads every stored session at its start and keeps it.

use std::{collections::BTreeMap, future::ready, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use pith_access::Identity;
use pith_plugin::{Change, Dropped, Offset, Pending, SessionKey, Space};
use prost::Message;

use super::{
    lifecycle::Lifecycle,
    ownership::{Fetched, Ownership},
    queue::Backlog,
    restore::Restore,
    saved::{SavedProgress, SavedSession, UNREADABLE},
    shared::Shared,
};
use crate::{message::RouteId, routes::SessionId, settings::StartError, storage::WriteState};

pub(crate) struct Resident(pub Arc<Lifecycle>);

impl Ownership for Resident {
    fn restore(&self) -> BoxFuture<'_, Result<(), StartError>> {
        Box::pin(self.restore_all())
    }

    /// A session that is not in the registry does not exist, and nobody else could make it.
    fn fetch(&self, _: &SessionKey, _: &Identity) -> Pending<'static, Fetched> {
        Box::pin(ready(Ok(Fetched::New(Box::new(())))))
    }

    fn adopt_strays(&self) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    fn syncs_wills(&self) -> bool {
        false
    }
}

impl Resident {
    async fn restore_all(&self) -> Result<(), StartError> {
        let (restore, store) = (Restore::new(&self.0), &self.0.parts.store);
        let (mut sessions, mut absences) = (HashMap::default(), Vec::new());
        for (name, value) in store.scan(Space::Sessions).await? {
            let key = SessionKey::from_stored(&name).ok_or(UNREADABLE)?;
            let saved = SavedSession::decode(value).map_err(|_| UNREADABLE)?;
            let since_ms = saved.offline_since_ms;
            let shared = restore.session(key, saved, None).ok_or(UNREADABLE)?;
            sessions.insert(shared.id, shared.clone());
            absences.push((shared, since_ms));
        }
        for (shared, _, value) in self.records(Space::Subscriptions, &sessions).await? {
            restore
                .subscription(&shared, &value, &[])
                .ok_or(UNREADABLE)?;
        }
        for (shared, name, _) in self.records(Space::Unreleased, &sessions).await? {
            let id = u16::from_be_bytes(*name.first_chunk().ok_or(UNREADABLE)?);
            shared.state.lock().unreleased.insert(id);
        }
        let mut once_waiting = HashMap::default();
        for (shared, _, value) in self.records(Space::Progress, &sessions).await? {
            let saved = SavedProgress::decode(value).map_err(|_| UNREADABLE)?;
            once_waiting.insert(shared.id, saved.waiting);
            restore.progress(&shared, saved);
        }
        for (shared, _) in &absences {
            self.count_backlog(shared, once_waiting.get(&shared.id).copied().unwrap_or(0))
                .await?;
            restore.newest(shared).await?;
        }
        // This comes last, so that a will that falls due finds every subscription in place.
        for (shared, since_ms) in absences {
            restore.resume(&shared, since_ms);
        }
        self.0.review_all();
        Ok(())
    }

    /// Each record of a space, with its session and the rest of its name. Records whose session is
    /// gone are deleted.
    async fn records(
        &self,
        space: Space,
        sessions: &HashMap<SessionId, Arc<Shared>>,
    ) -> Result<Vec<(Arc<Shared>, Bytes, Bytes)>, StartError> {
        let (store, mut records, mut orphans) = (&self.0.parts.store, Vec::new(), Vec::new());
        for (name, value) in store.scan(space).await? {
            let id = SessionId::from_be_bytes(*name.first_chunk().ok_or(UNREADABLE)?);
            match sessions.get(&id) {
                Some(shared) => {
                    records.push((shared.clone(), name.slice(size_of_val(&id)..), value))
                }
                None => orphans.push(Change::Delete(space.key(name))),
            }
        }
        if !orphans.is_empty() {
            drop(store.write_state(orphans, false, || {}));
        }
        Ok(records)
    }

    /// Counts a session's backlog from the log's index. `once_waiting` is its size when it was last
    /// saved, so that what retention has removed since is counted as dropped.
    async fn count_backlog(
        &self,
        shared: &Arc<Shared>,
        once_waiting: u64,
    ) -> Result<(), StartError> {
        let store = &shared.parts.store;
        let mut starts = BTreeMap::<RouteId, Offset>::new();
        let mut ends = BTreeMap::<RouteId, Offset>::new();
        let sent = {
            let state = shared.state.lock();
            for held in state.subscriptions.all().filter(|held| held.is_logged()) {
                let start = starts.entry(held.binding.id).or_insert(held.since);
                *start = held.since.min(*start);
                let until = if held.qos > 0 {
                    Offset::MAX
                } else {
                    held.owed_until
                };
                let end = ends.entry(held.binding.id).or_default();
                *end = until.max(*end);
            }
            state.queue.sent.0
        };
        let Some(from) = starts.values().min().map(|&since| since.max(sent)) else {
            return Ok(());
        };
        // The session may have had some or all of the first record.
        let routes = starts.keys().copied().collect();
        let first = store.read(from, Some(routes), 0).await?;
        let mut waiting = 0;
        for record in first.records {
            let run = shared.select_logged(&shared.state.lock(), record);
            waiting += run.hits.iter().filter(|hit| hit.qos > 0).count() as u64;
        }
        let mut routes_from = BTreeMap::<Offset, Vec<RouteId>>::new();
        for (route, since) in starts {
            routes_from
                .entry(since.max(first.next))
                .or_default()
                .push(route);
        }
        for (start, routes) in routes_from
            .into_iter()
            .filter(|&(start, _)| start < store.end())
        {
            waiting += store.backlog(start, routes).await?;
        }
        // Other sessions may have kept a route in the log after this one fell to QoS 0.
        for (route, end) in ends.into_iter().filter(|&(_, end)| end < store.end()) {
            waiting =
                waiting.saturating_sub(store.backlog(end.max(first.next), vec![route]).await?);
        }
        let mut backlog = Backlog {
            until: store.end(),
            ..Backlog::default()
        };
        backlog.add(waiting, shared.parts.limits.backlog_messages);
        let state = &mut *shared.state.lock();
        state.queue.queued = from;
        state.queue.backlog = (waiting > 0).then_some(backlog);

        if first.trimmed && once_waiting > waiting {
            Dropped::Retention.count(once_waiting - waiting);
            self.0.store.note_progress(shared, state, false);
        }
        Ok(())
    }
}
