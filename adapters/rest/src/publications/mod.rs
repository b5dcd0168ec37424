//! Publications: messages that their publisher can read back, update and cancel.
//!
//! Each version is an ordinary message, and the log alone holds its content. The record of the
//! publication goes into the same write.

mod content;
pub mod edition;
pub mod feedback;
mod issue;
mod record;
pub mod routes;
pub mod tally;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use pith_access::Identity;
use pith_clock::steady_ms;
use pith_plugin::StoreError;

use self::{
    record::{Attempt, Rating, Record},
    tally::Tally,
};
use crate::{
    Problem, Result,
    env::Env,
    locks::{Guard, Locks},
    table::{Changed, Entry, Row, Table, Unreadable},
};

pub struct Publications {
    env: Arc<Env>,
    /// By id.
    records: Table<Record>,
    /// Ids by owner, oldest first.
    by_owner: Table<String>,
    /// Ids by the digest of owner, topic and content.
    by_content: Table<String>,
    /// By the digest of owner and idempotency key.
    attempts: Table<Attempt>,
    feedback: Table<Rating>,
    pub tally: Arc<Tally>,
    /// How many records and attempts each owner has, as of the last sweep and since.
    held: Mutex<HashMap<String, (u32, u32)>>,
    /// The ids that the last sweep found in other tables, and not in `records`.
    missing: Mutex<HashSet<String>>,
    /// By owner and topic.
    locks: Locks,
}

impl Publications {
    pub fn new(env: &Arc<Env>) -> Self {
        let context = &env.context;
        Self {
            env: env.clone(),
            records: Table::new("publication", context),
            by_owner: Table::new("publication-by-owner", context),
            by_content: Table::new("publication-by-content", context),
            attempts: Table::new("idempotency-key", context),
            feedback: Table::new("feedback", context),
            tally: Arc::new(Tally::new(context)),
            held: Mutex::default(),
            missing: Mutex::default(),
            locks: Locks::new("publication", context),
        }
    }

    /// Takes a change that any gateway has stored, this one included.
    pub fn apply(&self, entry: &Entry<'_>) -> Result<(), Unreadable> {
        if let Some(Changed { old, new, .. }) = self.records.apply(entry)?
            && let Some(record) = new
        {
            record.withdraw_outdated(&self.env.context, old.as_ref().map_or(1, |it| it.version));
            self.held.lock().entry(record.owner.clone()).or_default().0 += u32::from(old.is_none());
        }
        if let Some(Changed { old: None, new, .. }) = self.attempts.apply(entry)?
            && let Some(attempt) = new
        {
            self.held.lock().entry(attempt.owner.clone()).or_default().1 += 1;
        }
        self.by_owner.apply(entry)?;
        self.by_content.apply(entry)?;
        self.feedback.apply(entry)?;
        self.tally.deliveries.apply(entry)?;
        self.tally.earned.apply(entry).map(drop)
    }

    /// To be held while an owner's publications on a topic are changed.
    async fn lock(&self, owner: &str, topic: &str) -> Result<Guard<'_>> {
        let guard = self.locks.lock(&[owner, topic]).await?;
        // A new version notes the log's end, and a stale end would make it slow to find.
        self.env.context.log().catch_up().await?;
        Ok(guard)
    }

    /// Locks a publication of `who`, and reads its record again under the lock.
    async fn lock_own(&self, who: &Identity, id: &str) -> Result<(Guard<'_>, Row<Record>)> {
        let seen = self.find_own(who, id)?;
        let guard = self.lock(&seen.owner, &seen.topic).await?;
        Ok((guard, self.find_own(who, id)?))
    }

    pub async fn save_tally(&self) {
        self.tally.save(&self.records).await;
    }

    pub async fn sweep(&self) -> Result<(), StoreError> {
        let now_ms = steady_ms();
        // A write reaches the tables key by key, so a missing record may be about to arrive. It
        // counts as gone only once two sweeps have missed it.
        let missed = mem::take(&mut *self.missing.lock());
        let is_gone = |id: &str| {
            self.records.get(id).is_none() && {
                self.missing.lock().insert(id.to_owned());
                missed.contains(id)
            }
        };
        self.records.sweep(|_, it| it.kept_ms() <= now_ms).await?;
        self.attempts.sweep(|_, it| it.expires_ms <= now_ms).await?;
        let mut held = HashMap::<_, (u32, u32)>::new();
        for (_, record) in self.records.find(|_, _| true) {
            held.entry(record.owner.clone()).or_default().0 += 1;
        }
        for (_, attempt) in self.attempts.find(|_, _| true) {
            held.entry(attempt.owner.clone()).or_default().1 += 1;
        }
        *self.held.lock() = held;
        self.by_owner.sweep(|_, id| is_gone(id)).await?;
        self.by_content.sweep(|_, id| is_gone(id)).await?;
        self.tally.deliveries.sweep(|id, _| is_gone(id)).await?;
        let is_orphan = |key: &str| key.split('\0').next().is_some_and(is_gone);
        self.feedback.sweep(|key, _| is_orphan(key)).await
    }

    /// A publication that `who` made or may receive. Anyone else is told that it does not exist.
    fn find(&self, who: &Identity, id: &str) -> Result<Row<Record>> {
        let policy = self.env.context.policy();
        let may_see = |record: &Row<Record>| {
            record.is_owned_by(who)
                || record.is_active()
                    && policy.may_receive(who, &record.topic)
                    && record.audience().is_none_or(|it| it.admits(&policy, who))
        };
        let record = self.records.get(id).filter(may_see);
        record.ok_or_else(|| {
            Problem::not_found("there is no such publication for you; it may have expired")
        })
    }

    fn find_own(&self, who: &Identity, id: &str) -> Result<Row<Record>> {
        let record = Some(self.find(who, id)?).filter(|record| record.is_owned_by(who));
        record.ok_or_else(|| Problem::forbidden("only its publisher may do this"))
    }
}
