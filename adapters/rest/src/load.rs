//! Under overload, the lowest tier is turned away first, and within a tier the lowest rank.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use pith_access::Identity;

use crate::{Api, Problem, Result};

#[derive(Debug, Clone, Copy)]
pub struct Standing {
    /// 1 to 4.
    pub tier: u8,
    /// 0 to 4.
    pub rank: u8,
}

impl Standing {
    pub const LOWEST: Self = Self { tier: 1, rank: 0 };

    pub fn of(api: &Api, identity: &Identity) -> Self {
        Self {
            tier: api.context.policy().tier(identity),
            rank: api
                .publications
                .tally
                .rank(identity.user.as_deref().unwrap_or_default()),
        }
    }

    /// How many of `places` may be taken before this caller is refused. No rank makes up for
    /// a tier.
    pub fn share_of(self, places: NonZeroU32) -> u64 {
        let percent = 20 + 20 * u64::from(self.tier) + 4 * u64::from(self.rank);
        (u64::from(places.get()) * percent.min(100)).div_ceil(100)
    }
}

/// Counts what is in hand, against the key of `[rest]` that it is named after.
pub struct Gate {
    key: &'static str,
    taken: Arc<AtomicU64>,
}

pub struct Place(Arc<AtomicU64>);

impl Gate {
    pub fn new(key: &'static str) -> Self {
        Self {
            key,
            taken: Arc::default(),
        }
    }

    pub fn enter(&self, standing: Standing, places: NonZeroU32) -> Result<Place> {
        let (key, share) = (self.key, standing.share_of(places));
        let take = |taken| (taken < share).then_some(taken + 1);
        match (self.taken).fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Ok(_) => Ok(Place(self.taken.clone())),
            Err(_) => {
                let tier = standing.tier;
                metrics::counter!("pith_http_overload_total", "tier" => tier.to_string())
                    .increment(1);
                Err(Problem::busy(format!(
                    "the gateway is too busy for tier {tier} (`rest.{key}` = {places}); try \
                     again shortly"
                )))
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
