//! Messages on their way to the log, in a queue for each publisher. The writer task drives these.
//!
//! When the stream's leader changes, a message may be lost while the one sent after it is stored. A
//! retry would then come out of order. So a queue sends reliable records one at a time, and gathers
//! the messages that wait meanwhile into the next record.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;
use pith_store::Run;

use crate::{log, member::Member, stream::Once};

pub const SENT: &str = "pith_cluster_sent_total";

/// How many queues send at once, and how many records at QoS 0 one of them sends together.
const MOST_SENDING: usize = 512;
const MOST_IN_BURST: usize = 256;

/// Numbers the writes.
pub type WriteId = u64;

/// Messages of one publisher on one subject, which will be one record of the log.
pub struct Batch {
    pub publisher: u64,
    pub subject: String,
    count: u32,
    messages: Vec<u8>,
    /// Whether the batch is sent again until it is stored.
    is_reliable: bool,
    /// The round and the message id, once the journal has the batch. It then takes no more
    /// messages.
    pub journaled: Option<(u64, String)>,
    /// The write that each run came from, and the place of the run in the batch.
    pub write_ids: Vec<(WriteId, u32)>,
}

impl Batch {
    pub fn new(run: Run, subject: String, write_id: WriteId, is_reliable: bool) -> Self {
        Self {
            publisher: run.publisher,
            subject,
            count: run.count,
            messages: run.bytes.to_vec(),
            is_reliable,
            journaled: None,
            write_ids: vec![(write_id, 0)],
        }
    }

    pub fn bytes(&self) -> usize {
        self.subject.len() + self.messages.len()
    }

    pub fn payload(&self) -> Bytes {
        log::payload(self.count, &self.messages)
    }

    /// Appends the publisher's next batch, or gives it back if it does not fit.
    pub fn absorb(&mut self, next: Self) -> Option<Self> {
        let fits = self.subject == next.subject
            && self.journaled.is_none()
            && next.journaled.is_none()
            && self.count + next.count <= Run::MOST_MESSAGES
            && self.messages.len() + next.messages.len() <= Run::MOST_BYTES;
        if !fits {
            return Some(next);
        }
        let places = next.write_ids.iter();
        (self.write_ids).extend(places.map(|&(write_id, place)| (write_id, self.count + place)));
        self.count += next.count;
        self.messages.extend(next.messages);
        self.is_reliable |= next.is_reliable;
        None
    }
}

#[derive(Default)]
pub struct Queues {
    /// A publisher's queue exists while it waits in `ready`, or is sending.
    queues: HashMap<u64, VecDeque<Batch>>,
    ready: VecDeque<u64>,
    sending: usize,
}

impl Queues {
    pub fn push(&mut self, batch: Batch) {
        let queue = self.queues.entry(batch.publisher).or_insert_with(|| {
            self.ready.push_back(batch.publisher);
            VecDeque::new()
        });
        let left = match queue.back_mut() {
            Some(last) => last.absorb(batch),
            None => Some(batch),
        };
        queue.extend(left);
    }

    /// The batches that one queue is to send now. It sends no more until [`Self::reopen`].
    pub fn next_burst(&mut self) -> Option<Vec<Batch>> {
        let publisher = self.ready.pop_front_if(|_| self.sending < MOST_SENDING)?;
        let queue = self.queues.get_mut(&publisher)?;
        let unreliable = queue.iter().take_while(|batch| !batch.is_reliable);
        let count = unreliable.take(MOST_IN_BURST).count().max(1);
        self.sending += 1;
        Some(queue.drain(..count).collect())
    }

    pub fn reopen(&mut self, publisher: u64) {
        self.sending -= 1;
        if self.queues.get(&publisher).is_some_and(VecDeque::is_empty) {
            self.queues.remove(&publisher);
        } else {
            self.ready.push_back(publisher);
        }
    }
}

/// Returns each batch's sequence, or `None` for an unreliable batch that was lost.
pub async fn send_burst(member: &Member, burst: Vec<Batch>) -> Vec<(Batch, Option<u64>)> {
    let (stream, mut sent) = (&member.log.stream, Vec::new());
    for batch in burst {
        let id = match &batch.journaled {
            Some((_, id)) => id.clone(),
            None => format!("{:x}", fastrand::u128(..)),
        };
        let ack = stream.send(&batch.subject, Once::ById(&id), batch.payload());
        sent.push((ack.await, batch, id));
    }
    let settled = sent.into_iter().map(|(ack, batch, id)| async move {
        let sequence = match ack.await {
            Ok(ack) => {
                stream.note_success();
                Some(ack.sequence)
            }
            Err(_) => member.within_window(send_again(member, &batch, &id)).await,
        };
        let stored = sequence.map_or(0, |_| batch.count);
        metrics::counter!(SENT).increment(stored.into());
        (batch, sequence)
    });
    join_all(settled).await
}

async fn send_again(member: &Member, batch: &Batch, id: &str) -> Option<u64> {
    let stream = &member.log.stream;
    if batch.is_reliable {
        let ack = stream.store(&batch.subject, id, &batch.payload()).await;
        return Some(ack.sequence);
    }
    // An empty record uses the id up, so that the lost record cannot turn up out of order.
    let ack = stream.store(&batch.subject, id, &Bytes::new()).await;
    ack.duplicate.then_some(ack.sequence)
}
