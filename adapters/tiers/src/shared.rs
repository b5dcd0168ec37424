//! What the tasks of the tiers share while this gateway has their lease.

use parking_lot::Mutex;
use pith_access::Identity;
use pith_relay::Site;
use tokio::time::Instant;

use crate::{config::Tier, host::Gateway, router::Router};

/// The name of the tiers' lease and of their service, and the prefix of their sessions' names.
pub const OWNER: &str = "$tier/";

pub struct Shared {
    pub site: Site,
    pub config: Tier,
    /// It both owns the backlogs and publishes what arrives, so that nothing is sent back.
    pub identity: Identity,
    /// This lock is taken before any of the broker's.
    pub router: Mutex<Router<Gateway>>,
    pub started: Instant,
}

impl Shared {
    /// An instant as the router counts time.
    pub fn ms_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.started).as_millis() as u64
    }

    pub fn now_ms(&self) -> u64 {
        self.ms_at(Instant::now())
    }
}
