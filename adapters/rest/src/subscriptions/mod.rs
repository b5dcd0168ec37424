//! Subscriptions: a watch on the log, and a cursor into what the watch matched.
//!
//! `manage` only writes records. Every gateway then starts, changes or ends the subscription in
//! [`Subscriptions::apply`]. Polls, streams and callbacks all take their messages from `feed`, and
//! `progress` stores how far each has come.

mod backlog;
pub mod calls;
pub mod feed;
mod keywords;
pub mod live;
pub mod manage;
mod plan;
pub mod progress;
pub mod reading;
pub mod record;
mod request;
pub mod routes;
mod scan;

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
use pith_plugin::{StoreError, Watch};
use tokio::sync::{mpsc, watch};

use self::{
    calls::CallRecords,
    live::{Presence, Subscription, ended},
    plan::{Plan, Watches},
    record::{Progress, Record},
};
use crate::{
    Result,
    env::Env,
    locks::Locks,
    publications::tally::Tally,
    table::{Changed, Entry, Row, Table, Unreadable, owned},
};

const KIND: &str = "subscription";

/// The tables and `live` are keyed by owner and id.
pub struct Subscriptions {
    env: Arc<Env>,
    tally: Arc<Tally>,
    records: Table<Record>,
    /// Written behind, by `progress` alone.
    saved: Table<Progress>,
    pub calls: CallRecords,
    live: RwLock<HashMap<String, Arc<Subscription>>>,
    /// The standing watches of the records that are being written, by the watch's id.
    new_watches: Mutex<HashMap<u64, Arc<Watch>>>,
    callbacks: mpsc::UnboundedSender<CallbackJob>,
    /// By owner.
    locks: Locks,
    /// Held while the unread messages of an ended subscription are counted.
    counting: tokio::sync::Mutex<()>,
}

/// A record whose callback is to be served, until `plans` changes.
pub struct CallbackJob {
    pub subscription: Arc<Subscription>,
    pub record: Row<Record>,
    pub plans: watch::Receiver<Option<Arc<Plan>>>,
}

impl Subscriptions {
    /// The receiver gets one job for each stored record with a callback, and takes it at once.
    pub fn new(
        env: &Arc<Env>,
        tally: &Arc<Tally>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<CallbackJob>) {
        let (callbacks, jobs) = mpsc::unbounded_channel();
        let all = Self {
            env: env.clone(),
            tally: tally.clone(),
            records: Table::new(KIND, &env.context),
            saved: Table::new("progress", &env.context),
            calls: CallRecords::new(&env.context),
            live: RwLock::default(),
            new_watches: Mutex::default(),
            callbacks,
            locks: Locks::new(KIND, &env.context),
            counting: tokio::sync::Mutex::default(),
        };
        (Arc::new(all), jobs)
    }

    /// Takes a change that any gateway has stored, this one included.
    pub fn apply(&self, entry: &Entry<'_>) -> Result<(), Unreadable> {
        if let Some(Changed { key, new, .. }) = self.records.apply(entry)? {
            match new {
                Some(record) => self.run(key, record).ok_or(Unreadable(KIND))?,
                None => self.remove(key),
            }
        }
        if let Some(Changed { key, new, .. }) = self.saved.apply(entry)?
            && let Some((saved, subscription)) = new.zip(self.get(key))
        {
            subscription.progress.lock().merge(&saved);
        }
        self.calls.apply(entry)
    }

    /// Starts or changes a subscription, to agree with its record. `None` if that is unreadable.
    fn run(&self, key: &str, record: Row<Record>) -> Option<()> {
        let ((owner, id), watch_id) = (key.split_once('\0')?, record.selection.watch);
        let known = self.get(key);
        let watches = match known.as_ref().and_then(|it| it.plan.borrow().clone()) {
            Some(old) if old.record.selection.watch == watch_id => old.watches.clone(),
            _ => {
                let mut watches = Watches::default();
                watches.standing = self.new_watches.lock().remove(&watch_id);
                Arc::new(watches.into())
            }
        };
        let plan = Plan::new(&self.env, owner, record.clone(), watches)?;
        let subscription = known.unwrap_or_else(|| {
            metrics::gauge!("pith_http_subscriptions").increment(1);
            let progress = self.saved.get(key).as_deref().cloned();
            Arc::new(Subscription {
                env: self.env.clone(),
                tally: self.tally.clone(),
                owner: owner.to_owned(),
                id: id.to_owned(),
                plan: watch::Sender::new(None),
                progress: Mutex::new(progress.unwrap_or_else(|| Progress::at(record.start))),
                presence: Mutex::new(Presence::new()),
                writing: Arc::default(),
            })
        });
        subscription.plan.send_replace(Some(Arc::new(plan)));
        (self.live.write()).insert(key.to_owned(), subscription.clone());
        if record.callback.is_some() && !record.is_paused {
            let plans = subscription.plan.subscribe();
            // Nothing receives once the gateway stops, or if it was built without callbacks.
            let _ = self.callbacks.send(CallbackJob {
                subscription,
                record,
                plans,
            });
        }
        Some(())
    }

    fn remove(&self, key: &str) {
        let ended = self.live.write().remove(key);
        if let Some(subscription) = ended {
            subscription.plan.send_replace(None);
            metrics::gauge!("pith_http_subscriptions").decrement(1);
        }
    }

    /// This must finish before anything can publish, or messages at QoS 0 could be missed.
    pub async fn hold_watches(&self) -> Result<(), StoreError> {
        for subscription in self.all() {
            // An expired plan needs its watch too, to count the messages that it leaves unread.
            let plan = subscription.plan.borrow().clone();
            if let Some(plan) = plan {
                plan.hold_watch(&self.env.context).await?;
            }
        }
        Ok(())
    }

    fn all(&self) -> Vec<Arc<Subscription>> {
        self.live.read().values().cloned().collect()
    }

    fn get(&self, key: &str) -> Option<Arc<Subscription>> {
        self.live.read().get(key).cloned()
    }

    fn find(&self, owner: &str, id: &str) -> Result<Arc<Subscription>> {
        self.get(&owned(owner, id)).ok_or_else(ended)
    }

    /// Deletes the progress and the calls of subscriptions that have ended.
    pub async fn sweep(&self) -> Result<(), StoreError> {
        let exists = |key: &str| self.records.get(key).is_some();
        self.saved.sweep(|key, _| !exists(key)).await?;
        self.calls.sweep(exists).await
    }
}
