//! Locks by key, across all gateways.
//!
//! The store refuses the second of two concurrent changes to a record. Publications and
//! subscriptions take a lock first, so that the second change waits instead of failing.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use pith_plugin::{Context, Lease, Space, StoreError};
use tokio::sync::{Mutex, MutexGuard};

use crate::secret;

/// Keys share this many mutexes, so a task must hold only one key of a kind at a time.
const STRIPES: usize = 1024;
/// The head start for a gateway that waits, which the local queue would otherwise always beat.
const HANDOVER_GRACE: Duration = Duration::from_millis(25);

pub struct Locks {
    kind: &'static str,
    context: Context,
    hasher: RandomState,
    /// Each notes whether another gateway asked for the lease while it was last held.
    stripes: Vec<Mutex<Arc<AtomicBool>>>,
}

/// The lease is dropped first, so that the next local task finds it free.
pub type Guard<'a> = (Lease, MutexGuard<'a, Arc<AtomicBool>>);

impl Locks {
    pub fn new(kind: &'static str, context: &Context) -> Self {
        Self {
            kind,
            context: context.clone(),
            hasher: RandomState::new(),
            stripes: (0..STRIPES).map(|_| Mutex::default()).collect(),
        }
    }

    /// Once this resolves, the tables have all that earlier holders wrote, at any gateway.
    pub async fn lock(&self, key: &[&str]) -> Result<Guard<'_>, StoreError> {
        let stripe = &self.stripes[self.hasher.hash_one(key) as usize % STRIPES];
        let was_wanted = stripe.lock().await;
        if was_wanted.swap(false, Ordering::Relaxed) {
            tokio::time::sleep(HANDOVER_GRACE).await;
        }
        let lease = acquire(&self.context, self.kind, key, was_wanted.clone()).await?;
        Ok((lease, was_wanted))
    }
}

/// Takes the lease on a key, and waits until the tables have what its last holder wrote.
pub async fn acquire(
    context: &Context,
    kind: &str,
    key: &[&str],
    is_wanted: Arc<AtomicBool>,
) -> Result<Lease, StoreError> {
    let coordinator = context.coordinator();
    let parts: Vec<_> = key.iter().map(|part| part.as_bytes()).collect();
    let name = format!("c{kind}/{}", &secret::digest(&parts)[..32]);
    let on_request = move |_: &[u8]| {
        is_wanted.store(true, Ordering::Relaxed);
        true
    };
    let lease = coordinator.acquire(name.into(), Some("next".into()), Box::new(on_request));
    let kept = || StoreError::Unavailable("another gateway is still changing this".into());
    let lease = lease.await?.ok_or_else(kept)?;
    coordinator.refresh(Space::Rest).await?;
    Ok(lease)
}
