//! Publications: messages that their publisher can read back, update and cancel.
//!
//! Each version is an ordinary message, and the log alone holds its content. The record of the
//! publication goes into the same write.

mod content;
pub mod edition;
mod feedback;
mod issue;
mod record;
mod routes;
pub mod tally;

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use parking_lot::Mutex;
use pith_access::Identity;
use pith_clock::steady_ms;
use pith_plugin::{Context, State, StoreError};

use self::record::{Attempt, Record};
use crate::{
    Api, Problem, Result, Routes,
    table::{Copied, Row, Table},
    turns::{Turn, Turns},
};

pub struct Publications {
    /// By id.
    records: Table<Record>,
    /// Ids by owner, oldest first.
    by_owner: Table<String>,
    /// Ids by the digest of owner, topic and content.
    by_content: Table<String>,
    /// By the digest of owner and idempotency key.
    attempts: Table<Attempt>,
    feedback: Table<feedback::Record>,
    pub tally: tally::Tally,
    /// How many records and attempts each owner has, as of the last sweep and since.
    held: Mutex<HashMap<String, (u32, u32)>>,
    /// The ids that the last sweep found in other tables, and not in `records`.
    missing: Mutex<HashSet<String>>,
    /// By owner and topic.
    turns: Turns,
}

pub fn routes() -> Routes {
    routes::routes().merge(feedback::routes())
}

impl Publications {
    pub fn new(context: &Context) -> Self {
        Self {
            records: Table::new("publication", context),
            by_owner: Table::new("publication-by-owner", context),
            by_content: Table::new("publication-by-content", context),
            attempts: Table::new("idempotency-key", context),
            feedback: Table::new("feedback", context),
            tally: tally::Tally::new(context),
            held: Mutex::default(),
            missing: Mutex::default(),
            turns: Turns::new("publication"),
        }
    }

    pub fn tables(&self) -> [&dyn Copied; 7] {
        [
            &self.records,
            &self.by_owner,
            &self.by_content,
            &self.attempts,
            &self.feedback,
            &self.tally.deliveries,
            &self.tally.earned,
        ]
    }

    pub fn restore(&self, context: &Context) {
        for (_, record) in self.records.find(|_, it| it.version > 1 || it.is_cancelled) {
            record.withdraw_the_outdated(context);
        }
    }

    /// Acts on a change that any gateway of the cluster has made.
    pub fn follow(&self, context: &Context, kind: &str, key: &str, is_new: bool) {
        if kind == self.records.kind()
            && let Some(record) = self.records.get(key)
        {
            record.withdraw_the_outdated(context);
            self.hold(&record.owner, is_new, false);
        } else if kind == self.attempts.kind()
            && let Some(attempt) = self.attempts.get(key)
        {
            self.hold(&attempt.owner, false, is_new);
        }
    }

    fn hold(&self, owner: &str, record: bool, attempt: bool) {
        let mut held = self.held.lock();
        let (records, attempts) = held.entry(owner.to_owned()).or_default();
        *records += u32::from(record);
        *attempts += u32::from(attempt);
    }

    /// To be held while an owner's publications on a topic are changed.
    async fn turn(&self, context: &Context, owner: &str, topic: &str) -> Result<Turn<'_>> {
        let turn = self.turns.take(context, &[owner, topic]).await?;
        // Or the search for a version would start far before it.
        context.log().catch_up().await?;
        Ok(turn)
    }

    pub async fn sweep(&self, context: &Context) -> Result<(), StoreError> {
        let now_ms = steady_ms();
        // A cluster shows a write key by key, so a record that is missing may be about to come.
        let missed = mem::take(&mut *self.missing.lock());
        let is_certain = |id: &str| {
            self.missing.lock().insert(id.to_owned());
            missed.contains(id)
        };
        let is_gone = |id: &str| {
            self.records.get(id).is_none() && (context.cluster().is_none() || is_certain(id))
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
}

/// A publication that `who` made or may receive. Others do not learn that it exists.
fn find(api: &Api, who: &Identity, id: &str) -> Result<Row<Record>> {
    let policy = api.context.policy();
    let may_see = |record: &Row<Record>| {
        record.is_owned_by(who)
            || record.is_active()
                && policy.may_receive(who, &record.topic)
                && record.audience().is_none_or(|it| it.admits(&policy, who))
    };
    let record = api.publications.records.get(id).filter(may_see);
    record.ok_or_else(|| {
        Problem::not_found("there is no such publication for you; it may have expired")
    })
}

fn find_own(api: &Api, who: &Identity, id: &str) -> Result<Row<Record>> {
    let record = Some(find(api, who, id)?).filter(|record| record.is_owned_by(who));
    record.ok_or_else(|| Problem::forbidden("only its publisher may do this"))
}
