//! The `[rest]` table. A reload applies all of it.

use std::num::NonZeroU32;

use pith_access::{Identity, Policy};
use serde::Deserialize;

#[cfg(feature = "callbacks")]
use crate::callbacks::config as callbacks;
#[cfg(not(feature = "callbacks"))]
use crate::no_callbacks as callbacks;

const DAY: NonZeroU32 = NonZeroU32::new(86_400).unwrap();

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The names that reach this gateway over HTTP and WebSocket, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    /// Requests in hand at once.
    pub requests: NonZeroU32,
    /// Event streams, waiting polls and exports at once.
    pub streams: NonZeroU32,
    /// A token's default lifetime, and its longest.
    pub token_lifetime_s: NonZeroU32,
    /// A publication's default lifetime and its longest, at rank 0.
    pub publication_lifetime_s: NonZeroU32,
    /// For each user, and as many idempotency keys.
    pub publications: NonZeroU32,
    /// For each user.
    pub subscriptions: NonZeroU32,
    pub tiers: ServiceTiers,
    pub callbacks: callbacks::Config,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            requests: const { NonZeroU32::new(256).unwrap() },
            streams: const { NonZeroU32::new(512).unwrap() },
            token_lifetime_s: DAY,
            publication_lifetime_s: DAY,
            publications: const { NonZeroU32::new(100_000).unwrap() },
            subscriptions: const { NonZeroU32::new(1000).unwrap() },
            tiers: ServiceTiers::default(),
            callbacks: callbacks::Config::default(),
        }
    }
}

/// `[rest.tiers]`. Each list has a value for each tier, lowest first.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceTiers {
    /// The live messages that may wait for a subscription, in each tier from 1 to 4.
    backlog_messages: [NonZeroU32; 4],
    /// A subscription's longest `lifetime_s` in each tier, and how long one without it may go unused.
    subscription_lifetime_s: [NonZeroU32; 4],
    /// Whether each tier keeps messages for an offline subscription. Unset, 2 to 4 do, and 1 on a
    /// gateway without users.
    keep_offline: Option<[bool; 4]>,
    /// A subscription is offline once it has had no reader for this long.
    pub offline_after_s: NonZeroU32,
}

pub struct ServiceTier {
    pub backlog_messages: u64,
    pub subscription_lifetime_s: u32,
    pub keep_offline: bool,
}

impl Default for ServiceTiers {
    fn default() -> Self {
        let times = |unit: NonZeroU32, factors: [u32; 4]| {
            factors.map(|factor| NonZeroU32::new(factor * unit.get()).unwrap_or(unit))
        };
        Self {
            backlog_messages: times(NonZeroU32::MIN, [10_000, 100_000, 1_000_000, 10_000_000]),
            subscription_lifetime_s: times(DAY, [1, 7, 30, 365]),
            keep_offline: None,
            offline_after_s: const { NonZeroU32::new(300).unwrap() },
        }
    }
}

impl ServiceTiers {
    pub fn of(&self, policy: &Policy, who: &Identity) -> ServiceTier {
        let at = usize::from(policy.tier(who).clamp(1, 4) - 1);
        // Without users everyone is in the lowest service tier, so that one must keep messages.
        let usual = [policy.is_open(), true, true, true];
        ServiceTier {
            backlog_messages: self.backlog_messages[at].get().into(),
            subscription_lifetime_s: self.subscription_lifetime_s[at].get(),
            keep_offline: self.keep_offline.unwrap_or(usual)[at],
        }
    }
}
