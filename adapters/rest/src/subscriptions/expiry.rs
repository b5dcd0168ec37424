//! When a subscription expires, and what is lost when it ends. `manage` and `routes` ask.

use std::{slice, sync::Arc};

use pith_access::Identity;
use pith_clock::steady_ms;
use pith_plugin::Dropped;

use super::{
    Plan, Subscription, backlog, progress,
    record::{Lifetime, Record},
    scan::Scan,
};
use crate::{Api, Result, page::within, time};

/// The lifetime that a request asks for, and the steady time at which it first runs out.
pub fn choose(
    api: &Api,
    who: &Identity,
    asked: Option<u32>,
    now_ms: u64,
) -> Result<(Lifetime, u64)> {
    let longest = longest_s(api, who);
    let seconds = within("lifetime_s", asked.unwrap_or(longest), 1..=longest)?;
    let lifetime = asked.map_or(Lifetime::Idle(seconds), |_| Lifetime::Given);
    Ok((lifetime, time::after(now_ms, seconds)))
}

/// A record that names no lifetime was given none if it lasts just as long as its tier allows.
pub fn lifetime_of(api: &Api, owner: &str, record: &Record) -> Lifetime {
    record.lifetime.unwrap_or_else(|| {
        let lasts_s = (record.expires_ms.saturating_sub(record.created_ms)).div_ceil(1000);
        match api.owner(owner).map(|who| longest_s(api, &who)) {
            Some(longest) if lasts_s == u64::from(longest) => Lifetime::Idle(longest),
            _ => Lifetime::Given,
        }
    })
}

fn longest_s(api: &Api, who: &Identity) -> u32 {
    let tier = api.setup().config.tiers.of(&api.context.policy(), who);
    tier.subscription_lifetime_s
}

impl Plan {
    /// The steady time at which it ends whether or not it is in use.
    pub fn deadline_ms(&self) -> Option<u64> {
        matches!(self.lifetime, Lifetime::Given).then_some(self.record.expires_ms)
    }
}

impl Subscription {
    /// The steady time at which it expires if nothing more happens, as far as this gateway knows.
    pub fn expires_ms(&self, api: &Api, plan: &Plan) -> u64 {
        let Lifetime::Idle(idle_s) = plan.lifetime else {
            return plan.record.expires_ms;
        };
        let used_ms = if plan.record.callback.is_some() && !plan.record.is_paused {
            steady_ms()
        } else {
            let elsewhere_ms = self.progress.lock().read_ms;
            // Nobody could read while the gateway was down, so a start counts as a read.
            (self.presence.lock().read_ms().max(elsewhere_ms)).max(api.started_ms)
        };
        time::after(used_ms, idle_s).max(plan.record.expires_ms)
    }

    pub fn has_expired(&self, api: &Api) -> bool {
        let plan = self.current();
        !plan.is_ok_and(|plan| steady_ms() < self.expires_ms(api, &plan))
    }
}

/// Asks the other gateways before it says yes, since one of them may have had a reader.
pub async fn is_due(api: &Api, subscription: &Arc<Subscription>) -> bool {
    if !subscription.has_expired(api) {
        return false;
    }
    progress::gather(api, slice::from_ref(subscription)).await;
    subscription.has_expired(api)
}

/// Counts the messages that an ended subscription was never given. That can take a long read of
/// the log, so it has a task of its own, and one runs at a time.
pub fn count_unread(api: &Arc<Api>, subscription: &Subscription, plan: Arc<Plan>) {
    // An owner who has been removed may receive nothing, and so loses nothing.
    let Some(who) = api.owner(&subscription.owner) else {
        return;
    };
    Dropped::SessionEnded.count(api.outbox.count_set_aside(&subscription.key()));
    let progress = subscription.progress.lock().clone();
    let starts = [progress.handed, progress.floor, plan.record.selection.since];
    let span = starts.into_iter().fold(progress.cursor, u64::max)..api.context.log().end();
    if span.is_empty() {
        return;
    }
    let api = api.clone();
    tokio::spawn(async move {
        let _turn = api.subscriptions.counting.lock().await;
        let Ok(watch) = plan.watch(&api.context).await else {
            return;
        };
        let scan = Scan {
            api: &api,
            plan: &plan,
            watch: &watch,
            who,
        };
        if let Ok(unread) = backlog::count(&scan, span).await {
            Dropped::SessionEnded.count(unread);
        }
    });
}
