//! The ownership of a single gateway, which loads every stored session at its start and keeps it.

use std::{future::ready, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use pith_access::Identity;
use pith_plugin::{Change, Pending, SessionKey, Space};
use prost::Message;

use super::{
    backlogs,
    lifecycle::Lifecycle,
    ownership::{Fetched, Ownership},
    restore::Restore,
    saved::{SavedProgress, SavedSession, UNREADABLE},
    shared::Shared,
};
use crate::{routes::SessionId, settings::StartError, storage::WriteState};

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
        let once = |shared: &Shared| once_waiting.get(&shared.id).copied().unwrap_or(0);
        let owed = Vec::from_iter(absences.iter().map(|(shared, _)| (shared, once(shared))));
        backlogs::count(&self.0, owed).await?;
        for (shared, _) in &absences {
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
}
