//! From a batch of admitted messages to the log and the engine, in their publisher's order.

pub use pith_plugin::Receipt;
use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use pith_store::{Append, Change, Offset, Record, RowId, StoreError, Write};

use crate::{
    Broker, Dropped, Reason, Refusal, Reject,
    engine::Room,
    entry::{self, Entry},
    history::{self, UNSURE},
    message::Message,
    outcomes::Tracker,
    retained::StagedChanges,
    table::{Matched, Table},
    wills::DueWill,
};

/// How much QoS 0 history may wait for the disk. Any more is delivered, and not kept.
const HISTORY_BEHIND_BYTES: usize = 32 << 20;
/// What a waiting write costs besides its record.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// While the engine is empty, so few at QoS 0 are made by the publisher itself. They can overtake
/// nothing, and cost less than waking the router's thread and a worker.
const FEW_DELIVERIES: usize = 16;

/// Collects what one read brought. Batches of one publisher reach subscribers in order.
pub struct Publisher {
    pub(crate) broker: Arc<Broker>,
    pub(crate) batch: Batch,
    /// Its batches that wait in the store; a later one must not overtake them.
    in_store: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub record: Vec<u8>,
    pub renderings: Vec<u8>,
    pub count: u32,
    /// The messages that count as published: all but the gateway's own.
    pub published: u64,
    /// The messages that must be in the log before they are acknowledged.
    pub promised: u32,
    /// Some message is for history, or must even have its offset before it is delivered.
    is_kept: bool,
    needs_offset: bool,
    pub sequels: Vec<Sequel>,
    /// Of the table, when the first message was matched.
    first_generation: Option<u64>,
    pub has_subscribers: bool,
    deliveries: usize,
    pub durable_matches: Vec<RowId>,
    pub retained: StagedChanges,
    /// The wills among the promised messages, which wait again if the write fails.
    pub wills: Vec<DueWill>,
    pub changes: Vec<Change>,
    pub sync: bool,
    now: Option<Now>,
    generation: Option<u64>,
}

/// One reading of both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub wall_ms: u64,
    pub steady_ms: u64,
}

impl Now {
    /// The steady time at which a message was first received, perhaps by another gateway.
    pub fn arrival_ms(self, message: &Message<'_>) -> u64 {
        self.steady_ms
            .saturating_add(message.received_ms)
            .saturating_sub(self.wall_ms)
    }
}

/// What is to happen once a batch is stored, before it is delivered.
pub(crate) enum Sequel {
    Track(Box<Tracker>),
    Body { index: u32, announced_at: Offset },
}

impl Batch {
    /// The clocks are read once for a batch.
    pub fn now(&mut self) -> Now {
        *self.now.get_or_insert_with(|| Now {
            wall_ms: pith_clock::wall_ms(),
            steady_ms: pith_clock::steady_ms(),
        })
    }

    pub fn push(&mut self, message: &Message<'_>, matched: &Matched) {
        message.write(&matched.rows, &mut self.record);
        if self.generation.replace(matched.generation) != Some(matched.generation) {
            entry::note_generation(&mut self.renderings, matched.generation);
        }
        self.count += 1;
        self.first_generation.get_or_insert(matched.generation);
        self.is_kept |= message.is_kept || message.qos > 0;
        self.needs_offset |= matched.needs_offset || message.qos > 0;
        self.durable_matches.extend(&matched.watches);
        self.has_subscribers |= !matched.rows.is_empty();
        self.deliveries += matched.holds;
        if message.qos > 0 {
            self.promised += 1;
            self.sync = true;
            self.durable_matches.extend(&matched.durable_rows);
        }
    }

    /// `sequel` is given the index of the latest message.
    pub fn follow_with(&mut self, sequel: impl FnOnce(u32) -> Sequel) {
        self.sequels.push(sequel(self.count - 1));
    }

    pub fn track(&mut self, tracker: Tracker) {
        self.changes.push(tracker.change());
        self.sequels.push(Sequel::Track(Box::new(tracker)));
    }

    /// Undoes, counts and reports a batch whose promises the store could not keep.
    pub fn refuse(&mut self, broker: &Broker, error: &StoreError) {
        self.retained = StagedChanges::default();
        broker.wills.put_back(mem::take(&mut self.wills));
        Dropped::Store.count((self.count - self.promised).into());
        Reason::Store
            .counter()
            .increment((self.promised - 1).into());
        broker.reject(&Refusal::new(Reason::Store, error), Reject::default());
    }

    /// Whether delivery waits for the store.
    fn goes_through_store(&self) -> bool {
        self.needs_offset || !self.changes.is_empty() || !self.retained.is_empty()
    }

    /// What the log is to get, and the watches to wake once it has. The table's lock must be
    /// held until the write is queued.
    fn append(&mut self, record: &Bytes, table: &Table) -> (Option<Append>, Vec<RowId>) {
        if !self.is_kept {
            return (None, Vec::new());
        }
        if self.first_generation < Some(table.watched_from) {
            self.durable_matches.push(UNSURE);
        }
        let rows = self.durable_rows();
        let watches = rows
            .iter()
            .map(|&(row, _)| row)
            .filter(|&row| history::is_watch(row))
            .collect();
        let append = Append {
            count: self.count,
            bytes: record.clone(),
            received_ms: self.now().wall_ms,
            rows,
            runs: Vec::new(),
        };
        (Some(append), watches)
    }

    fn durable_rows(&mut self) -> Vec<(RowId, u32)> {
        self.durable_matches.sort_unstable();
        let rows = self.durable_matches.chunk_by(RowId::eq);
        rows.map(|same| (same[0], same.len() as u32)).collect()
    }
}

impl Broker {
    pub fn publisher(self: &Arc<Self>) -> Publisher {
        Publisher {
            broker: self.clone(),
            batch: Batch::default(),
            in_store: Arc::default(),
        }
    }

    /// Writes state that no message goes with. `undo` runs if that fails.
    pub(crate) fn write(
        &self,
        changes: Vec<Change>,
        sync: bool,
        undo: impl FnOnce() + Send + 'static,
    ) -> Receipt {
        let (done, receipt) = Receipt::pending();
        let finish = move |outcome: Result<Offset, StoreError>| {
            let _ = done.send(outcome.map(drop).inspect_err(|_| undo()));
        };
        self.store.submit(
            Write {
                append: None,
                changes,
                sync,
            },
            Box::new(finish),
        );
        receipt
    }
}

impl Publisher {
    /// Adds a change, such as a duplicate record, to the write that stores this batch.
    /// The receipt waits for its sync.
    pub fn record(&mut self, change: Change) {
        self.batch.changes.push(change);
        self.batch.sync = true;
    }

    /// Like [`Self::record`], for a change that no answer depends on: it forces no sync.
    pub fn record_behind(&mut self, change: Change) {
        self.batch.changes.push(change);
    }

    /// Makes room at once for the messages in so many more bytes of input.
    pub fn expect(&mut self, bytes: usize) {
        self.batch.record.reserve(bytes + bytes / 2);
    }

    /// The size of the batch so far.
    pub fn bytes(&self) -> usize {
        self.batch.record.len() + self.batch.renderings.len()
    }

    /// Sends the batch on its way, waiting while the engine is full. Cancel-safe.
    pub async fn flush(&mut self) -> Receipt {
        if self.batch.count == 0 && !self.batch.goes_through_store() {
            self.broker
                .meters
                .published
                .increment(mem::take(&mut self.batch).published);
            return Receipt::done();
        }
        // While it waits for the store, it is counted by its length.
        self.batch.record.shrink_to_fit();
        if self.broker.cluster().is_some() {
            return Box::pin(self.flush_to_cluster()).await;
        }
        let room = self.broker.engine.reserve(self.bytes()).await;
        let mut batch = mem::take(&mut self.batch);
        let record = Bytes::from(mem::take(&mut batch.record));
        if batch.goes_through_store() || self.in_store.load(Ordering::Acquire) > 0 {
            return self.submit(batch, record, room);
        }
        if (1..=FEW_DELIVERIES).contains(&batch.deliveries) && self.broker.engine.is_empty() {
            self.broker.meters.published.increment(batch.published);
            (self.broker).deliver_now(entry::pack(None, &record, &batch.renderings));
            self.broker.engine.cancel(room);
        } else {
            deliver(&self.broker, &batch, &record, None, room);
        }
        if batch.is_kept {
            self.write_behind(batch, &record);
        }
        Receipt::done()
    }

    /// Nobody waits for QoS 0 history.
    fn write_behind(&self, mut batch: Batch, record: &Bytes) {
        let (broker, count) = (self.broker.clone(), u64::from(batch.count));
        let bytes = record.len() + WRITE_OVERHEAD_BYTES;
        let take = |waiting: usize| (waiting < HISTORY_BEHIND_BYTES).then_some(waiting + bytes);
        if broker
            .history_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .is_err()
        {
            return Dropped::History.count(count);
        }
        let table = self.broker.table.read();
        let (append, watches) = batch.append(record, &table);
        let finish = move |outcome: Result<Offset, StoreError>| {
            broker.history_bytes.fetch_sub(bytes, Ordering::Relaxed);
            match outcome {
                Ok(_) => broker.watches.wake(&watches),
                Err(_) => Dropped::History.count(count),
            }
        };
        self.broker.store.submit(
            Write {
                append,
                ..Write::default()
            },
            Box::new(finish),
        );
    }

    fn submit(&self, mut batch: Batch, record: Bytes, room: Room) -> Receipt {
        let table = self.broker.table.read();
        let (append, watches) = batch.append(&record, &table);
        let mut write = Write {
            append,
            changes: mem::take(&mut batch.changes),
            sync: batch.sync,
        };
        write.changes.extend(batch.retained.for_store());
        let (done, receipt) = Receipt::pending();
        let (broker, in_store) = (self.broker.clone(), self.in_store.clone());
        in_store.fetch_add(1, Ordering::Relaxed);
        let finish = move |outcome: Result<Offset, StoreError>| {
            forward(&broker, batch, record, room, &outcome);
            broker.watches.wake(&watches);
            in_store.fetch_sub(1, Ordering::Release);
            let _ = done.send(outcome.map(drop));
        };
        self.broker.store.submit(write, Box::new(finish));
        receipt
    }
}

/// Runs in the store's order, so that the engine sees offsets rise.
fn forward(
    broker: &Arc<Broker>,
    mut batch: Batch,
    record: Bytes,
    room: Room,
    outcome: &Result<Offset, StoreError>,
) {
    if outcome.is_ok() || batch.promised == 0 {
        batch.retained.apply(outcome.is_ok());
    }
    let offset = match outcome {
        Ok(offset) => *offset,
        Err(error) if batch.promised > 0 => {
            broker.engine.cancel(room);
            broker.table.read().forget_refused(&record);
            return batch.refuse(broker, error);
        }
        Err(_) => {
            Dropped::History.count(if batch.is_kept { batch.count.into() } else { 0 });
            return deliver(broker, &batch, &record, None, room);
        }
    };
    for sequel in mem::take(&mut batch.sequels) {
        match sequel {
            Sequel::Track(tracker) => broker.track(*tracker),
            Sequel::Body {
                index,
                announced_at,
            } => {
                let logged = Record {
                    offset,
                    count: batch.count,
                    bytes: record.clone(),
                };
                let body = Entry::from_log(logged, &mut Vec::new()).extract([index]);
                broker.announcements.fulfil(broker, announced_at, body);
            }
        }
    }
    deliver(
        broker,
        &batch,
        &record,
        batch.is_kept.then_some(offset),
        room,
    );
}

fn deliver(broker: &Broker, batch: &Batch, record: &[u8], offset: Option<Offset>, room: Room) {
    broker.meters.published.increment(batch.published);
    if batch.has_subscribers {
        broker
            .engine
            .send(room, entry::pack(offset, record, &batch.renderings));
    } else {
        broker.engine.cancel(room);
    }
}

impl Broker {
    /// A receipt for work that goes on by itself.
    pub(crate) fn receipt_of(
        &self,
        work: impl Future<Output = Result<(), StoreError>> + Send + 'static,
    ) -> Receipt {
        let (done, receipt) = Receipt::pending();
        self.runtime.spawn(async move { done.send(work.await) });
        receipt
    }
}
