//! Posts a subscription's messages to its URL, in order and at least once.
//!
//! Each subscription has a `sender` on a task of its own, so a slow receiver holds up no publisher.
//! The sender makes each batch into a `call`, notes it in the `outbox`, and has `post` send it.
//! In a cluster, `duty` says at which gateway.

mod call;
mod destinations;
mod duty;
mod outbox;
mod post;
mod sender;

use std::{collections::HashMap, num::NonZeroU32, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;

pub use self::outbox::Outbox;
use self::{destinations::Destinations, duty::Duty, sender::Sender};
use crate::{
    Api, Problem, Result,
    load::Standing,
    subscriptions::{Subscription, record::Record},
    table::Row,
};

const AT_ONCE: NonZeroU32 = NonZeroU32::new(1024).unwrap();
const AT_ONCE_FOR_A_USER: usize = 64;

/// The `[rest.callbacks]` table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where callbacks may go, such as `hooks.example.com:443` or `10.1.0.0/16`.
    allow: Destinations,
    /// For one attempt, with its redirects.
    timeout_s: NonZeroU32,
    /// The wait after a first failure. It doubles with each further one.
    retry_ms: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow: Destinations::default(),
            timeout_s: const { NonZeroU32::new(10).unwrap() },
            retry_ms: const { NonZeroU32::new(1000).unwrap() },
        }
    }
}

/// Limits the attempts under way. One needs a place from its own tier and from each above, so
/// the higher tiers always have room that the lower cannot take.
pub struct Lanes {
    tiers: [Semaphore; 4],
    users: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Default for Lanes {
    fn default() -> Self {
        let places = |tier| Standing { tier, rank: 0 }.share_of(AT_ONCE) as usize;
        Self {
            tiers: [1, 2, 3, 4].map(|tier| Semaphore::new(places(tier))),
            users: Mutex::default(),
        }
    }
}

impl Lanes {
    async fn run<T>(&self, user: &str, tier: u8, attempt: impl Future<Output = T>) -> T {
        let new = || Arc::new(Semaphore::new(AT_ONCE_FOR_A_USER));
        let own = self
            .users
            .lock()
            .entry(user.to_owned())
            .or_insert_with(new)
            .clone();
        let mut places = vec![own.acquire().await];
        for lane in self.tiers.iter().skip(usize::from(tier) - 1) {
            places.push(lane.acquire().await);
        }
        attempt.await
    }
}

/// Refuses a URL that could never be called. Its addresses are checked at each attempt.
pub fn check(api: &Api, url: &str) -> Result<()> {
    let wrong = |why| Problem::invalid(format!("`callback` is not a URL: {why}"));
    let allowed = api
        .setup()
        .config
        .callbacks
        .allow
        .check(&url.parse().map_err(wrong)?);
    allowed.map_err(Problem::forbidden)
}

/// A key as libraries for Standard Webhooks take it.
pub fn secret(key: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key))
}

/// Delivers to the record's callback, if it has one, until the subscription next changes.
pub fn start(api: &Arc<Api>, subscription: &Arc<Subscription>, record: &Row<Record>) {
    let Some(callback) = record.callback.clone() else {
        return;
    };
    let (api, subscription, record) = (api.clone(), subscription.clone(), record.clone());
    let (mut plans, mut stop) = (subscription.plan.subscribe(), api.is_stopping.subscribe());
    tokio::spawn(async move {
        let work = async {
            loop {
                let duty = Duty::wait_for(&api, &subscription).await;
                Sender::new(&api, &subscription, &record, &callback)
                    .run(&duty)
                    .await;
            }
        };
        tokio::select! {
            biased;
            _ = plans.changed() => {}
            _ = stop.wait_for(|&is_stopping| is_stopping) => {}
            () = work => {}
        }
    });
}
