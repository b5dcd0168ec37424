//! Stores the messages that other gateways have sent here.
//!
//! The marks that tell a copy from a new message go in the same write as the messages, and so do
//! the messages that are set aside. A crash therefore neither loses a message nor doubles one.

use std::sync::Arc;

use foldhash::HashMap;
use pith_plugin::Verdict;
use pith_relay::aside::{Cause, Inbox, Record};

use crate::{
    admission::{Admission, Refused},
    frame::Message,
    router::Commit,
    saved::{self, DIGEST},
    shared::Shared,
};

pub struct Arrivals {
    pub shared: Arc<Shared>,
    pub retained: HashMap<u64, u64>,
    pub inbox: Inbox,
}

impl Arrivals {
    pub async fn run(mut self) {
        let wake = self.shared.router.lock().host.wake_store.clone();
        loop {
            let shared = &self.shared;
            let has_more = self.inbox.retry(|record| check_rules(shared, record)).await == Ok(true);
            let commit = self.shared.router.lock().begin_commit();
            match commit {
                None if has_more => {}
                None => drop(tokio::time::timeout(Inbox::TICK, wake.notified()).await),
                Some(commit) => {
                    let is_stored = self.store(&commit).await;
                    if !is_stored {
                        self.inbox.aside.roll_back();
                    }
                    self.shared.router.lock().finish_commit(commit, is_stored);
                }
            }
        }
    }

    /// After a failure, the sources send all of the commit's batches again.
    async fn store(&mut self, commit: &Commit) -> bool {
        let aside = &mut self.inbox.aside;
        if aside.recover().await.is_err() {
            return false;
        }
        let mut admission = Admission::new(&self.shared);
        let mut retained = HashMap::default();
        for (way, message) in &commit.messages {
            // A source sends its retained messages again for each new filter that covers them.
            let topic = || DIGEST.checksum(message.topic.as_bytes());
            let kept = message.retain.then(|| (topic(), digest(message)));
            if let (None, Some((topic, digest @ Some(_)))) = (message.offset, kept) {
                let last = retained.get(&topic).copied();
                if last.unwrap_or(self.retained.get(&topic).copied()) == digest {
                    continue;
                }
            }
            match admission.admit(way, message) {
                Ok(()) if message.retain => aside.supersede(&message.topic),
                Ok(()) => {}
                Err(Refused::Store) => return false,
                // A publisher that is told `failed` must not have its message arrive later.
                Err(Refused::ForNow(record, cause))
                    if message.qos > 0 && message.rare.ticket.is_none() =>
                {
                    if aside.add(&record, message.retain, cause).is_err() {
                        return false;
                    }
                }
                Err(_) => {
                    if let Some(ticket) = message.rare.ticket {
                        (self.shared.router.lock()).return_verdict(
                            &way[0],
                            ticket,
                            Verdict::Failed,
                        );
                    }
                    continue;
                }
            }
            retained.extend(kept);
        }
        let mut publisher = admission.publisher;
        (commit.marks.iter()).for_each(|(flow, mark)| publisher.record(saved::mark(flow, mark)));
        (retained.iter())
            .for_each(|(&topic, &digest)| publisher.record_behind(saved::retained(topic, digest)));
        if aside.commit(&mut publisher).await.is_err() {
            return false;
        }
        for (topic, digest) in retained {
            match digest {
                Some(digest) => self.retained.insert(topic, digest),
                None => self.retained.remove(&topic),
            };
        }
        metrics::counter!("pith_tier_copies_total").increment(commit.copies);
        true
    }
}

/// `None` for a message that clears its topic.
fn digest(message: &Message) -> Option<u64> {
    (!message.payload.is_empty()).then(|| DIGEST.checksum(&message.payload) ^ message.received_ms)
}

/// A message that the rules refused waits until its child is linked, and may publish it.
fn check_rules(shared: &Shared, record: &Record) -> Result<(), Cause> {
    let Some(child) = &record.child else {
        return Ok(());
    };
    let is_allowed = shared.router.lock().host.may_publish(child, &record.topic);
    is_allowed.then_some(()).ok_or(Cause::Topic)
}
