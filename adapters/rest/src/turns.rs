//! Makes changes to the same thing wait for each other, where the store would refuse the second.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use pith_plugin::{Context, Coordinator, Lease, Space, StoreError};
use tokio::sync::{Mutex, MutexGuard};

use crate::secret;

/// Keys share these, so a task holds one at a time.
const LOCKS: usize = 1024;
/// The head start of a gateway that waits, or the queue at the holder would always beat it.
const GIVE_WAY: Duration = Duration::from_millis(25);

pub struct Turns {
    kind: &'static str,
    hasher: RandomState,
    /// Each with whether another gateway asked for the last turn.
    locks: Vec<Mutex<Arc<AtomicBool>>>,
}

/// The claim goes first, so that the next in line here finds it freed.
pub struct Turn<'a> {
    _claim: Option<Lease>,
    was_wanted: MutexGuard<'a, Arc<AtomicBool>>,
}

impl Turns {
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            hasher: RandomState::new(),
            locks: (0..LOCKS).map(|_| Mutex::default()).collect(),
        }
    }

    /// The tables then have all that the turns before it wrote, at whichever gateway.
    pub async fn take(&self, context: &Context, key: &[&str]) -> Result<Turn<'_>, StoreError> {
        let lock = &self.locks[self.hasher.hash_one(key) as usize % LOCKS];
        let mut turn = Turn {
            _claim: None,
            was_wanted: lock.lock().await,
        };
        if let Some(cluster) = context.cluster() {
            if turn.was_wanted.swap(false, Ordering::Relaxed) {
                tokio::time::sleep(GIVE_WAY).await;
            }
            turn._claim = Some(claim(cluster, self.kind, key, turn.was_wanted.clone()).await?);
        }
        Ok(turn)
    }
}

/// Waits for whichever gateway holds the name, and then for what that has written to the tables.
pub async fn claim(
    cluster: &dyn Coordinator,
    kind: &str,
    key: &[&str],
    is_wanted: Arc<AtomicBool>,
) -> Result<Lease, StoreError> {
    let parts: Vec<_> = key.iter().map(|part| part.as_bytes()).collect();
    let name = format!("c{kind}/{}", &secret::digest(&parts)[..32]);
    let on_plea = move |_: &[u8]| {
        is_wanted.store(true, Ordering::Relaxed);
        true
    };
    let claim = cluster.acquire(name.into(), Some("next".into()), Box::new(on_plea));
    let kept = || StoreError::Unavailable("another gateway is still changing this".into());
    let claim = claim.await?.ok_or_else(kept)?;
    cluster.refresh(Space::Rest).await?;
    Ok(claim)
}
