//! A subscription's record in the form that can run: its filter compiled, and its watch on the
//! log. `Subscriptions` makes a new plan at each change of the record.

use std::sync::Arc;

use pith_access::Identity;
use pith_filter::{Filter, Selector, Views};
use pith_plugin::{Context, StoreError, Watch};
use tokio::sync::Mutex;

use super::{
    backlog::Backlog,
    keywords::Keywords,
    record::{Lifetime, Record},
    scan::Scan,
};
use crate::{Result, env::Env, secret, table::Row};

pub struct Plan {
    pub record: Row<Record>,
    pub lifetime: Lifetime,
    pub backlog: Mutex<Backlog>,
    /// Shared with the next plan, unless that has another selection.
    pub watches: Arc<Mutex<Watches>>,
    selector: Selector,
    filter: Filter,
    keywords: Keywords,
}

/// At most one of the two is set.
#[derive(Default)]
pub struct Watches {
    /// Always held, for a log that would otherwise leave matches at QoS 0 out.
    pub standing: Option<Arc<Watch>>,
    /// Held only while this gateway has readers, for a log that keeps every message.
    on_demand: Option<Arc<Watch>>,
}

pub fn watch_id() -> Result<u64> {
    Ok(u64::from_le_bytes(secret::random()?) >> 2)
}

impl Plan {
    /// `None` if the stored filter does not compile.
    pub fn new(
        env: &Env,
        owner: &str,
        record: Row<Record>,
        watches: Arc<Mutex<Watches>>,
    ) -> Option<Self> {
        let selection = &record.selection;
        let (topics, expression) = (&selection.topic_filter, selection.expression.as_deref());
        Some(Self {
            lifetime: record
                .lifetime
                .unwrap_or_else(|| guess_lifetime(env, owner, &record)),
            backlog: Mutex::default(),
            watches,
            selector: Selector::parse(topics, expression, &Views::new()).ok()?,
            filter: Filter::compile(topics, expression).ok()?,
            keywords: Keywords::new(&record.keywords),
            record,
        })
    }

    /// The steady time at which the subscription ends whether or not it is in use.
    pub fn deadline_ms(&self) -> Option<u64> {
        matches!(self.lifetime, Lifetime::Given).then_some(self.record.expires_ms)
    }

    /// Makes the standing watch again after a start, if the log needs one.
    pub async fn hold_watch(&self, context: &Context) -> Result<(), StoreError> {
        let (id, filter) = (self.record.selection.watch, self.filter.clone());
        let watch = context.log().standing_watch(id, &self.selector, filter);
        self.watches.lock().await.standing = watch.await?.map(Arc::new);
        Ok(())
    }

    /// Stops following the subscription's topics, unless that would be costly to undo.
    pub fn release_watch(&self) {
        if let Ok(mut watches) = self.watches.try_lock() {
            (watches.on_demand).take_if(|watch| !watch.is_costly_to_replace());
        }
    }

    /// Prepares to read the log on behalf of the subscription's owner.
    pub async fn scan<'a>(&'a self, context: &'a Context, who: Identity) -> Result<Scan<'a>> {
        let (mut watches, since) = (self.watches.lock().await, self.record.selection.since);
        let watch = match watches.standing.as_ref().or(watches.on_demand.as_ref()) {
            Some(watch) => watch.clone(),
            None => {
                let (id, filter) = (watch_id()?, self.filter.clone());
                let mut watch = context.log().watch(id, &self.selector, filter).await?;
                watch.start_at(since);
                watches.on_demand.insert(Arc::new(watch)).clone()
            }
        };
        Ok(Scan {
            context,
            since,
            watch,
            filter: &self.filter,
            keywords: &self.keywords,
            who,
        })
    }
}

/// The first release did not store whether the owner gave a lifetime. A record that lasts exactly
/// as long as its service tier allows was given none.
fn guess_lifetime(env: &Env, owner: &str, record: &Record) -> Lifetime {
    let lasts_s = (record.expires_ms.saturating_sub(record.created_ms)).div_ceil(1000);
    let longest_s = |who| env.service_tier(&who).subscription_lifetime_s;
    match env.owner(owner).map(longest_s) {
        Some(longest) if lasts_s == u64::from(longest) => Lifetime::Idle(longest),
        _ => Lifetime::Given,
    }
}
