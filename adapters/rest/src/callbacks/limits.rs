//! Limits how many callbacks are under way, for each user and for each service tier.

use std::{collections::HashMap, num::NonZeroU32, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::load::Priority;

const AT_ONCE: NonZeroU32 = NonZeroU32::new(1024).unwrap();
const AT_ONCE_FOR_A_USER: usize = 64;

/// An attempt needs a permit from its own service tier and from each above, so the higher tiers
/// always have room that the lower ones cannot take.
pub struct AttemptLimits {
    tiers: [Semaphore; 4],
    users: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Default for AttemptLimits {
    fn default() -> Self {
        let permits = |tier| Priority { tier, rank: 0 }.share_of(AT_ONCE) as usize;
        Self {
            tiers: [1, 2, 3, 4].map(|tier| Semaphore::new(permits(tier))),
            users: Mutex::default(),
        }
    }
}

impl AttemptLimits {
    pub async fn run<T>(&self, user: &str, tier: u8, attempt: impl Future<Output = T>) -> T {
        let new = || Arc::new(Semaphore::new(AT_ONCE_FOR_A_USER));
        let user = user.to_owned();
        let own = self.users.lock().entry(user).or_insert_with(new).clone();
        let mut permits = vec![own.acquire().await];
        for tier in self.tiers.iter().skip(usize::from(tier) - 1) {
            permits.push(tier.acquire().await);
        }
        attempt.await
    }
}
