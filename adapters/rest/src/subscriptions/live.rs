//! A subscription in memory: its current plan, its progress, and whether anybody is reading it.
//! `feed` reads through it, and `manage` asks it when it expires.

use std::sync::Arc;

use parking_lot::Mutex;
use pith_clock::steady_ms;
use pith_plugin::Offset;
use tokio::sync::watch;

use super::{
    plan::Plan,
    record::{Lifetime, Progress},
};
use crate::{Problem, Result, env::Env, publications::tally::Tally, table::owned, time};

pub struct Subscription {
    pub env: Arc<Env>,
    pub(super) tally: Arc<Tally>,
    pub owner: String,
    pub id: String,
    /// `None` once the subscription has ended.
    pub(super) plan: watch::Sender<Option<Arc<Plan>>>,
    pub progress: Mutex<Progress>,
    pub(super) presence: Mutex<Presence>,
    /// Held while the callback's sender writes its call records.
    pub writing: Arc<tokio::sync::Mutex<()>>,
}

/// The readers at this gateway.
#[derive(Default)]
pub struct Presence {
    readers: u32,
    /// When this gateway learnt of the subscription, which counts as a read.
    known_ms: u64,
    last_read_ms: u64,
    /// The log's end when the subscription came back online, until `feed` has applied the
    /// service tier to the messages before it.
    pub back_at: Option<Offset>,
}

impl Presence {
    pub fn new() -> Self {
        Self {
            known_ms: steady_ms(),
            ..Self::default()
        }
    }

    /// When the subscription last had a reader at this gateway.
    pub fn read_ms(&self) -> u64 {
        match self.readers {
            0 => self.last_read_ms,
            _ => steady_ms(),
        }
    }
}

/// Keeps a subscription online until it is dropped.
pub struct Reader<'a>(&'a Subscription);

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        let mut presence = self.0.presence.lock();
        (presence.readers, presence.last_read_ms) = (presence.readers - 1, steady_ms());
    }
}

impl Subscription {
    pub fn key(&self) -> String {
        owned(&self.owner, &self.id)
    }

    /// An idle subscription stays current until `manage` ends it, after asking the other gateways.
    pub fn current(&self) -> Result<Arc<Plan>> {
        let plan = self.plan.borrow().clone();
        plan.filter(|plan| plan.deadline_ms().is_none_or(|end_ms| steady_ms() < end_ms))
            .ok_or_else(ended)
    }

    pub fn running(&self) -> Result<Arc<Plan>> {
        let advice = r#"the subscription is paused; PATCH it with {"paused": false}"#;
        let plan = Some(self.current()?).filter(|plan| !plan.record.is_paused);
        plan.ok_or_else(|| Problem::conflict(advice))
    }

    pub fn reader(&self) -> Reader<'_> {
        let grace_s = self.env.setup().config.tiers.offline_after_s.get();
        let read_ms = self.read_ms();
        let mut presence = self.presence.lock();
        if steady_ms() > time::after(read_ms.max(presence.known_ms), grace_s) {
            presence.back_at = Some(self.env.context.log().end());
        }
        presence.readers += 1;
        Reader(self)
    }

    /// When the subscription last had a reader at any gateway, as far as this one knows.
    fn read_ms(&self) -> u64 {
        let elsewhere_ms = self.progress.lock().read_ms;
        self.presence.lock().read_ms().max(elsewhere_ms)
    }

    /// The steady time at which the subscription expires if nobody uses it until then.
    pub fn expires_ms(&self, plan: &Plan) -> u64 {
        let Lifetime::Idle(idle_s) = plan.lifetime else {
            return plan.record.expires_ms;
        };
        let used_ms = if plan.record.callback.is_some() && !plan.record.is_paused {
            steady_ms()
        } else {
            // Nobody could read while the gateway was down, so a start counts as a read.
            self.read_ms().max(self.env.started_ms)
        };
        time::after(used_ms, idle_s).max(plan.record.expires_ms)
    }

    pub fn has_expired(&self) -> bool {
        !(self.current()).is_ok_and(|plan| steady_ms() < self.expires_ms(&plan))
    }
}

pub fn ended() -> Problem {
    Problem::not_found("you have no such subscription; it may have expired or been cancelled")
}
