//! From a batch of admitted messages to the cluster's log.

use std::{hash::BuildHasher, mem};

use bytes::Bytes;
use foldhash::fast::FixedState;
use pith_store::{Append, Offset, Run, StoreError, Write};

use super::arrival;
use crate::{
    Dropped, Origin, Publisher, Receipt,
    message::{Message, messages_of},
};

/// What may be on its way to the log. Beyond it, publishers are held back.
pub(crate) const OUTGOING_BYTES: usize = 4 << 20;
/// What a message costs on the way, besides its bytes.
const MESSAGE_BYTES: usize = 64;

/// Cuts a record into runs of at most `most` messages.
pub fn runs_of(record: &Bytes, most: u32) -> Vec<Run> {
    let (mut runs, mut start, mut end) = (Vec::<Run>::new(), 0, 0);
    for (head, message) in messages_of(record) {
        let publisher = publisher_of(&message);
        end += head.length;
        let open = runs.last_mut().filter(|run| {
            (run.publisher, &*run.topic) == (publisher, message.topic)
                && run.count < most
                && end - start <= Run::MOST_BYTES
        });
        match open {
            Some(run) => (run.count, run.bytes) = (run.count + 1, record.slice(start..end)),
            None => {
                start = end - head.length;
                runs.push(Run {
                    publisher,
                    topic: message.topic.to_owned(),
                    count: 1,
                    bytes: record.slice(start..end),
                });
            }
        }
    }
    runs
}

fn publisher_of(message: &Message<'_>) -> u64 {
    let hasher = FixedState::default();
    match message.origin {
        Origin::Client(client) => hasher.hash_one(client),
        Origin::Device { network, node, .. } => hasher.hash_one((network, node)),
        // It promises no order between its topics.
        Origin::Gateway => hasher.hash_one(message.topic),
    }
}

impl Publisher {
    /// Cancel-safe, like the [`Publisher::flush`] that it is a part of.
    pub(crate) async fn flush_to_cluster(&mut self) -> Receipt {
        let cost = self.bytes() + self.batch.count as usize * MESSAGE_BYTES;
        let room = self.broker.outgoing.clone();
        let room = room
            .acquire_many_owned(cost.min(OUTGOING_BYTES) as u32)
            .await;
        let (broker, mut batch) = (self.broker.clone(), mem::take(&mut self.batch));
        let record = Bytes::from(arrival::stamp(mem::take(&mut batch.record), batch.now()));
        let tracked = broker.begin_tracking(mem::take(&mut batch.sequels), &record);
        let is_awaited = batch.sync || !batch.changes.is_empty();
        let write = Write {
            append: Some(Append {
                count: batch.count,
                runs: runs_of(&record, Run::MOST_MESSAGES),
                bytes: record,
                received_ms: batch.now().wall_ms,
                rows: Vec::new(),
            }),
            changes: mem::take(&mut batch.changes),
            sync: batch.sync,
        };
        let (done, receipt) = Receipt::pending();
        let finish = move |outcome: Result<Offset, StoreError>| {
            match &outcome {
                Ok(_) => broker.meters.published.increment(batch.published),
                Err(error) if batch.promised > 0 => batch.refuse(&broker, error),
                Err(_) => Dropped::Store.count(batch.count.into()),
            }
            broker.find_takers(tracked, outcome.is_ok());
            drop((room, done.send(outcome.map(drop))));
        };
        self.broker.store.submit(write, Box::new(finish));
        if is_awaited { receipt } else { Receipt::done() }
    }
}
