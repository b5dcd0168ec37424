//! Load shedding. `caller` takes a permit for each request and each stream. Under overload the
//! lowest service tier is refused first, and within a service tier the lowest rank.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{Problem, Result};

#[derive(Debug, Clone, Copy)]
pub struct Priority {
    /// 1 to 4.
    pub tier: u8,
    /// 0 to 4.
    pub rank: u8,
}

impl Priority {
    pub const LOWEST: Self = Self { tier: 1, rank: 0 };

    /// How many of `permits` may be in use before this caller is refused. No rank makes up for a
    /// lower service tier.
    pub fn share_of(self, permits: NonZeroU32) -> u64 {
        let percent = 20 + 20 * u64::from(self.tier) + 4 * u64::from(self.rank);
        (u64::from(permits.get()) * percent.min(100)).div_ceil(100)
    }
}

/// Counts the requests or streams in progress, against the limit that `key` names in `[rest]`.
pub struct Capacity {
    key: &'static str,
    taken: Arc<AtomicU64>,
}

pub struct Permit(Arc<AtomicU64>);

impl Capacity {
    pub fn new(key: &'static str) -> Self {
        Self {
            key,
            taken: Arc::default(),
        }
    }

    pub fn enter(&self, priority: Priority, permits: NonZeroU32) -> Result<Permit> {
        let (key, share) = (self.key, priority.share_of(permits));
        let take = |taken| (taken < share).then_some(taken + 1);
        match (self.taken).fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Ok(_) => Ok(Permit(self.taken.clone())),
            Err(_) => {
                let tier = priority.tier;
                metrics::counter!("pith_http_overload_total", "tier" => tier.to_string())
                    .increment(1);
                Err(Problem::busy(format!(
                    "the gateway is too busy for tier {tier} (`rest.{key}` = {permits}); try \
                     again shortly"
                )))
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
