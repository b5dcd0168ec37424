//! Admits what other gateways have sent here, in one write with the marks that make it single.
//! What this gateway refuses is set aside in the same write.

use std::sync::Arc;

use foldhash::HashMap;
use pith_plugin::Verdict;

use super::{
    Hub,
    admission::{Admission, Refused},
    core::Round,
    frame::Message,
    saved::{self, DIGEST},
};
use crate::aside::{Cause, Inbox, Record};

pub struct Arrivals {
    pub hub: Arc<Hub>,
    pub retained: HashMap<u64, u64>,
    pub inbox: Inbox,
}

impl Arrivals {
    pub async fn run(mut self) {
        let wake = self.hub.router.lock().host.wake_store.clone();
        loop {
            let hub = &self.hub;
            let has_more = self.inbox.retry(|record| check_rules(hub, record)).await == Ok(true);
            let round = self.hub.router.lock().begin_round();
            match round {
                None if has_more => {}
                None => drop(tokio::time::timeout(Inbox::TICK, wake.notified()).await),
                Some(round) => {
                    let is_stored = self.store(&round).await;
                    if !is_stored {
                        self.inbox.aside.roll_back();
                    }
                    self.hub.router.lock().finish_round(round, is_stored);
                }
            }
        }
    }

    /// After a failure, the sources send the whole round again.
    async fn store(&mut self, round: &Round) -> bool {
        let aside = &mut self.inbox.aside;
        if aside.recover().await.is_err() {
            return false;
        }
        let mut admission = Admission::new(&self.hub);
        let mut retained = HashMap::default();
        for (way, message) in &round.messages {
            // A source sends its retained messages again for each new filter that covers them.
            let kept = message
                .retain
                .then(|| (DIGEST.checksum(message.topic.as_bytes()), digest(message)));
            let last = |topic| {
                retained
                    .get(&topic)
                    .copied()
                    .unwrap_or(self.retained.get(&topic).copied())
            };
            if message.offset.is_none()
                && kept.is_some_and(|(topic, digest)| digest.is_some() && last(topic) == digest)
            {
                continue;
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
                        (self.hub.router.lock()).return_verdict(&way[0], ticket, Verdict::Failed);
                    }
                    continue;
                }
            }
            retained.extend(kept);
        }
        let mut publisher = admission.publisher;
        (round.marks.iter()).for_each(|(flow, mark)| publisher.record(saved::mark(flow, mark)));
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
        metrics::counter!("pith_tier_copies_total").increment(round.copies);
        true
    }
}

/// `None` for a message that clears its topic.
fn digest(message: &Message) -> Option<u64> {
    (!message.payload.is_empty()).then(|| DIGEST.checksum(&message.payload) ^ message.received_ms)
}

/// A message that the rules refused waits until its child is linked, and may publish it.
fn check_rules(hub: &Hub, record: &Record) -> Result<(), Cause> {
    let Some(child) = &record.child else {
        return Ok(());
    };
    let is_allowed = hub.router.lock().host.may_publish(child, &record.topic);
    is_allowed.then_some(()).ok_or(Cause::Topic)
}
