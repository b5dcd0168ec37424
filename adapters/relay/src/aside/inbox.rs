//! Messages that came over a link and that this gateway refused, for a limit, a schema or a rule.
//! They are admitted again on a timer, and after each reload, since that may have lifted the
//! refusal.

use std::{sync::Arc, time::Duration};

use pith_access::{Identity, Policy};
use pith_model::Catalog;
use pith_plugin::{Publisher, RateLimiter, Reason, StoreError};

use super::{Aside, Cause, Owner, Queue, Record};
use crate::backoff::Backoff;

/// The most that one call of [`Inbox::retry`] admits, so that new messages are not held up.
const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

pub struct Inbox {
    pub aside: Aside,
    identity: Identity,
    timer: Backoff,
    /// The schemas and rules that last refused the messages. A reload replaces them.
    catalog: Arc<Catalog>,
    policy: Arc<Policy>,
}

impl Inbox {
    /// How often its owner calls [`Self::retry`].
    pub const TICK: Duration = Duration::from_millis(200);

    /// Its messages are published as `identity`.
    pub async fn open(owner: Owner, identity: Identity) -> Result<Self, StoreError> {
        Ok(Self {
            identity,
            timer: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            catalog: owner.context.catalog(),
            policy: owner.context.policy(),
            aside: Aside::open(owner, "in").await?,
        })
    }

    /// Admits a batch of the messages that are due and that `check` lets pass. Each leaves the
    /// list in the write that stores it. Returns whether more are due.
    pub async fn retry(
        &mut self,
        check: impl Fn(&Record) -> Result<(), Cause>,
    ) -> Result<bool, StoreError> {
        const QUEUE: Queue = Queue::Lane(0);
        self.aside.recover().await?;
        let context = self.aside.owner.context.clone();
        if !context.state().is_writable() {
            return Ok(false);
        }
        self.schedule();
        let (mut publisher, mut has_more) = (context.publisher(), false);
        for _ in 0..BATCH_MESSAGES {
            let due = self.aside.next_due(QUEUE);
            has_more = due.is_some();
            let Some((number, _)) = due.filter(|_| publisher.bytes() < BATCH_BYTES) else {
                break;
            };
            let Ok(found) = self.aside.read(number).await else {
                has_more = false;
                break;
            };
            if let Some((record, state)) = found {
                let admit = |()| self.admit(&mut publisher, &record, state.retain);
                match check(&record).and_then(admit) {
                    Ok(()) => self.aside.note_taken(number),
                    Err(cause) => self.aside.note_refused(number, cause),
                }
            }
            self.aside.advance(QUEUE);
        }
        self.aside.commit(&mut publisher).await?;
        Ok(has_more)
    }

    fn schedule(&mut self) {
        let context = &self.aside.owner.context;
        let (catalog, policy) = (context.catalog(), context.policy());
        let was_reloaded =
            !Arc::ptr_eq(&catalog, &self.catalog) || !Arc::ptr_eq(&policy, &self.policy);
        (self.catalog, self.policy) = (catalog, policy);
        if was_reloaded || self.aside.is_empty() {
            self.timer.restart();
        }
        if was_reloaded {
            self.aside.begin_round(&Cause::ALL);
        } else if self.timer.fires() {
            self.aside.begin_round(&[Cause::Quota, Cause::Topic]);
        }
    }

    fn admit(&self, publisher: &mut Publisher, record: &Record, retain: bool) -> Result<(), Cause> {
        let publish = record.as_publish(&self.identity.client, retain);
        match publisher.admit(&self.identity, &mut RateLimiter::default(), &publish) {
            Ok(_) => Ok(()),
            Err(refusal) if refusal.reason == Reason::Store => Err(Cause::Quota),
            Err(refusal) => Err(Cause::of(refusal.reason).unwrap_or(Cause::Content)),
        }
    }
}
