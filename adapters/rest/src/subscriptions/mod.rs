//! Subscriptions: a watch on the log, and a cursor into what it noted.
//!
//! `manage` makes and changes them. Polls, streams and callbacks all take their messages from
//! `feed`, which reads through `scan` and keeps the tier's limits through `backlog`.
//! `expiry` says when each ends.
//! `progress` stores how far each has come, and shares that among the gateways of a cluster.

mod backlog;
mod expiry;
pub mod feed;
mod keywords;
mod manage;
pub mod progress;
mod reading;
pub mod record;
mod routes;
mod scan;

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
use pith_clock::steady_ms;
use pith_filter::{Filter, Selector};
use pith_plugin::{Context, State, StoreError, Watch};
use tokio::sync::watch;

pub use self::manage::{follow, keep_house, restore};
use self::{
    backlog::Ledger,
    feed::Presence,
    keywords::Keywords,
    record::{Lifetime, Progress, Record},
};
use crate::{
    Problem, Result, Routes,
    table::{Copied, Row, Table, owned},
    turns::Turns,
};

/// Each is keyed by owner and id.
pub struct Subscriptions {
    records: Table<Record>,
    /// Written behind, by `progress` alone.
    saved: Table<Progress>,
    live: RwLock<HashMap<String, Arc<Subscription>>>,
    /// By owner.
    turns: Turns,
    /// Held while the unread messages of one that has ended are counted.
    counting: tokio::sync::Mutex<()>,
}

pub struct Subscription {
    pub owner: String,
    pub id: String,
    /// `None` once it has ended.
    pub plan: watch::Sender<Option<Arc<Plan>>>,
    pub progress: Mutex<Progress>,
    presence: Mutex<Presence>,
    /// Held while its callback writes to the outbox.
    pub writing: Arc<tokio::sync::Mutex<()>>,
}

/// A record, ready to run. A change makes a new one.
pub struct Plan {
    pub record: Row<Record>,
    lifetime: Lifetime,
    /// A gateway of a cluster has one only while it serves the subscription.
    watch: tokio::sync::Mutex<Option<Arc<Watch>>>,
    selector: Selector,
    filter: Filter,
    keywords: Keywords,
    ledger: tokio::sync::Mutex<Ledger>,
}

pub fn routes() -> Routes {
    routes::routes().merge(reading::routes())
}

impl Subscriptions {
    pub fn new(context: &Context) -> Self {
        Self {
            records: Table::new("subscription", context),
            saved: Table::new("progress", context),
            live: RwLock::default(),
            turns: Turns::new("subscription"),
            counting: tokio::sync::Mutex::default(),
        }
    }

    pub fn tables(&self) -> [&dyn Copied; 2] {
        [&self.records, &self.saved]
    }

    fn all(&self) -> Vec<Arc<Subscription>> {
        self.live.read().values().cloned().collect()
    }

    fn find(&self, owner: &str, id: &str) -> Result<Arc<Subscription>> {
        self.live
            .read()
            .get(&owned(owner, id))
            .cloned()
            .ok_or_else(ended)
    }

    pub fn has(&self, key: &str) -> bool {
        self.records.get(key).is_some()
    }

    pub async fn sweep(&self) -> Result<(), StoreError> {
        self.saved.sweep(|key, _| !self.has(key)).await
    }
}

impl Plan {
    /// A cluster logs every message, so there a watch that is made late misses nothing.
    async fn watch(&self, context: &Context) -> Result<Arc<Watch>> {
        let mut held = self.watch.lock().await;
        if let Some(watch) = &*held {
            return Ok(watch.clone());
        }
        let watch = context
            .log()
            .watch(manage::watch_id()?, &self.selector, self.filter.clone());
        let mut watch = watch.await?;
        watch.start_at(self.record.selection.since);
        Ok(held.insert(Arc::new(watch)).clone())
    }
}

impl Subscription {
    pub fn key(&self) -> String {
        owned(&self.owner, &self.id)
    }

    /// Only `keep_house` ends one for being idle, since that takes asking the other gateways.
    fn current(&self) -> Result<Arc<Plan>> {
        let plan = self.plan.borrow().clone();
        plan.filter(|plan| plan.deadline_ms().is_none_or(|end_ms| steady_ms() < end_ms))
            .ok_or_else(ended)
    }
}

fn ended() -> Problem {
    Problem::not_found("you have no such subscription; it may have expired or been cancelled")
}
