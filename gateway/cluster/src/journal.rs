//! Makes a write atomic, although JetStream stores one message at a time.
//!
//! The writer calls [`commit`] with a round of writes. The round is first stored as an intent in
//! this gateway's journal, and only then key by key and record by record. If the gateway dies in
//! between, another calls [`finish`] to store the rest under the same ids, before any of the dead
//! gateway's leases or locks are free.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{StreamExt, future::join_all, stream};
use pith_store::{Change, GatewayId, Key, Run, Space, StoreError};
use prost::Message as _;
use tokio::time::sleep;

use crate::{
    member::Member,
    queues::{Batch, WriteId},
    state::Entry,
    stream::Result,
};

/// Rounds reuse the journal's keys in rotation, so only this many may be unfinished.
pub const MOST_ROUNDS: u64 = 64;
const PART_BYTES: usize = 2 * Run::MOST_BYTES;
const AT_ONCE: usize = 256;
/// Another gateway's lock lasts for a few round trips.
const LOCK_WAIT: Duration = Duration::from_millis(10);
const LOCK_ATTEMPTS: usize = 20;

/// A write that waits for its round.
pub struct QueuedWrite {
    pub write_id: WriteId,
    pub changes: Vec<Change>,
    pub batches: Vec<Batch>,
}

pub struct Committed {
    pub round: u64,
    pub verdicts: Vec<(WriteId, Result<()>)>,
    /// The records that are yet to be sent to the log.
    pub batches: Vec<Batch>,
}

#[derive(prost::Message)]
struct Intent {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<StreamMessage>,
    #[prost(message, repeated, tag = "2")]
    records: Vec<StreamMessage>,
    /// None of the records has a lower sequence.
    #[prost(uint64, tag = "3")]
    log_from: u64,
}

/// One message for a stream.
#[derive(Clone, prost::Message)]
struct StreamMessage {
    #[prost(string, tag = "1")]
    subject: String,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(bytes = "bytes", tag = "3")]
    payload: Bytes,
    #[prost(fixed64, tag = "4")]
    publisher: u64,
}

/// A piece of an intent that fits one message.
#[derive(prost::Message)]
struct Part {
    #[prost(uint64, tag = "1")]
    round: u64,
    #[prost(uint64, tag = "2")]
    parts: u64,
    #[prost(uint64, tag = "3")]
    finished_below: u64,
    #[prost(bytes = "bytes", tag = "4")]
    bytes: Bytes,
}

type Values = BTreeMap<Key, Option<Bytes>>;

impl QueuedWrite {
    pub fn expected(&self) -> impl Iterator<Item = (&Key, &Option<Bytes>)> {
        self.changes.iter().filter_map(|change| match change {
            Change::Expect(key, value) => Some((key, value)),
            _ => None,
        })
    }

    fn written(&self) -> Values {
        let entries = self.changes.iter().filter_map(|change| match change {
            Change::Put(key, value) => Some((key.clone(), Some(value.clone()))),
            Change::Delete(key) => Some((key.clone(), None)),
            Change::Expect(..) => None,
        });
        entries.collect()
    }
}

/// Commits a round. No key that one write compares may appear in another write.
pub async fn commit(member: &Member, round: u64, writes: Vec<QueuedWrite>) -> Committed {
    let checked = join_all(writes.iter().map(|write| check(member, write))).await;
    let (mut entries, mut verdicts) = (Values::new(), Vec::new());
    let (mut batches, mut last_of) = (Vec::<Batch>::new(), HashMap::<u64, usize>::default());
    for (write, (verdict, to_write)) in writes.into_iter().zip(checked) {
        entries.extend(to_write);
        for batch in write.batches.into_iter().filter(|_| verdict.is_ok()) {
            let left = match last_of.get(&batch.publisher) {
                Some(&last) => batches[last].absorb(batch),
                None => Some(batch),
            };
            if let Some(batch) = left {
                last_of.insert(batch.publisher, batches.len());
                batches.push(batch);
            }
        }
        verdicts.push((write.write_id, verdict));
    }
    if !entries.is_empty() {
        let intent = intent(member, round, entries, &mut batches);
        store_entries(member, &parts(member, round, &intent)).await;
        store_entries(member, &intent.entries).await;
    }
    Committed {
        round,
        verdicts,
        batches,
    }
}

/// Compares and locks the keys that the write expects. Returns the verdict and the values to store.
/// Those include every locked key, even after a conflict, since storing a key is what unlocks it.
async fn check(member: &Member, write: &QueuedWrite) -> (Result<()>, Values) {
    let (mut written, mut locked) = (write.written(), Values::new());
    let expected: BTreeMap<_, _> = write.expected().collect();
    if let (Some((&key, &old)), 1, []) =
        (expected.first_key_value(), expected.len(), &*write.batches)
        && written.len() == 1
        && let Some(new) = written.remove(key)
    {
        return (
            replace_value(member, key, old, Entry::new(key, new)).await,
            locked,
        );
    }
    let locks = expected.iter().map(|(&key, &value)| {
        let mut lock = Entry::new(key, value.clone());
        lock.locked_by = Some(member.id);
        replace_value(member, key, value, lock)
    });
    let mut verdict = Ok(());
    for (outcome, (&key, &value)) in join_all(locks).await.into_iter().zip(&expected) {
        match outcome {
            Ok(()) => drop(locked.insert(key.clone(), value.clone())),
            Err(conflict) => verdict = Err(conflict),
        }
    }
    if verdict.is_ok() {
        locked.append(&mut written);
    }
    (verdict, locked)
}

async fn replace_value(member: &Member, key: &Key, old: &Option<Bytes>, new: Entry) -> Result<()> {
    for _ in 0..LOCK_ATTEMPTS {
        let (sequence, found) = member.state.get(key).await;
        if found.value != *old {
            break;
        }
        match found.locked_by {
            Some(other) if other != member.id && !member.is_gone(other).await => {
                sleep(LOCK_WAIT).await;
            }
            _ if member.state.swap(key, sequence, new.clone()).await => return Ok(()),
            _ => {}
        }
    }
    Err(StoreError::Conflict)
}

fn entry_message(member: &Member, id: String, key: &Key, value: Option<Bytes>) -> StreamMessage {
    StreamMessage {
        subject: member.state.subject(key),
        id,
        payload: Entry::new(key, value).to_bytes(),
        publisher: 0,
    }
}

fn intent(member: &Member, round: u64, entries: Values, batches: &mut [Batch]) -> Intent {
    let id = |place: usize| format!("{:x}.{round:x}.{place:x}", member.id);
    let entries = entries.into_iter().enumerate();
    let records = batches.iter_mut().enumerate().map(|(place, batch)| {
        batch.journaled = Some((round, id(place)));
        StreamMessage {
            subject: batch.subject.clone(),
            id: id(place),
            payload: batch.payload(),
            publisher: batch.publisher,
        }
    });
    Intent {
        records: records.collect(),
        entries: (entries
            .map(|(place, (key, value))| entry_message(member, id(place), &key, value)))
        .collect(),
        log_from: member.log.numbering.sequence(member.log.end()),
    }
}

fn parts(member: &Member, round: u64, intent: &Intent) -> Vec<StreamMessage> {
    let whole = Bytes::from(intent.encode_to_vec());
    let parts = whole.chunks(PART_BYTES).zip(0u32..).map(|(bytes, place)| {
        let part = Part {
            round,
            parts: whole.len().div_ceil(PART_BYTES) as u64,
            finished_below: member.heartbeat.finished_below.load(Ordering::Relaxed),
            bytes: whole.slice_ref(bytes),
        };
        let slot = [(round % MOST_ROUNDS) as u8];
        let name = [&member.id.to_be_bytes()[..], &slot, &place.to_be_bytes()].concat();
        let id = format!("{:x}.{round:x}.part{place}", member.id);
        entry_message(
            member,
            id,
            &Space::Journals.key(name),
            Some(part.encode_to_vec().into()),
        )
    });
    parts.collect()
}

/// Sends only while the heartbeat is fresh. So an intent whose entries follow it was stored before
/// another gateway began to finish this journal.
async fn store_entries(member: &Member, messages: &[StreamMessage]) {
    for messages in messages.chunks(AT_ONCE) {
        member.heartbeat.fresh().await;
        let stream = &member.state.stream;
        let stored = (messages.iter()).map(|it| stream.store(&it.subject, &it.id, &it.payload));
        // Each chunk has its own deadline, so that a large write is not taken for a stuck one.
        member.within_window(join_all(stored)).await;
    }
}

/// Stores the rest of each round that a dead gateway had begun.
pub async fn finish(member: &Member, gateway: GatewayId, mut finished_below: u64) {
    let journal = Space::Journals.key(gateway.to_be_bytes().to_vec());
    let mut rounds = BTreeMap::<u64, Vec<(u64, Part)>>::new();
    for (sequence, value) in member.state.scan(&journal).await.into_values() {
        if let Ok(part) = Part::decode(value) {
            finished_below = finished_below.max(part.finished_below);
            rounds.entry(part.round).or_default().push((sequence, part));
        }
    }
    for parts in rounds.split_off(&finished_below).into_values() {
        let (sequence, first) = &parts[0];
        let whole: Vec<_> = parts.iter().map(|(_, part)| &*part.bytes).collect();
        // If a part of the intent is missing, none of its entries or records was sent.
        if let Ok(intent) = Intent::decode(&*whole.concat())
            && parts.len() as u64 == first.parts
        {
            finish_intent(member, intent, *sequence).await;
        }
    }
}

async fn finish_intent(member: &Member, intent: Intent, sequence: u64) {
    stream::iter(intent.entries)
        .for_each_concurrent(AT_ONCE, |entry| finish_entry(member, entry, sequence))
        .await;
    let mut by_publisher = HashMap::<u64, Vec<StreamMessage>>::default();
    for record in intent.records {
        by_publisher
            .entry(record.publisher)
            .or_default()
            .push(record);
    }
    let log_from = intent.log_from;
    stream::iter(by_publisher.into_values())
        .for_each_concurrent(AT_ONCE, |records| finish_records(member, records, log_from))
        .await;
}

/// Stores an entry, unless its key has been written since the intent, which has this sequence.
async fn finish_entry(member: &Member, entry: StreamMessage, sequence: u64) {
    let stream = &member.state.stream;
    let last = stream.last(&entry.subject).await;
    if last.is_none_or(|last| last.sequence < sequence) {
        member.heartbeat.fresh().await;
        let stored = stream.store(&entry.subject, &entry.id, &entry.payload);
        member.within_window(stored).await;
    }
}

/// Stores those of one publisher's records that the log lacks, in their order.
async fn finish_records(member: &Member, records: Vec<StreamMessage>, log_from: u64) {
    let log = &member.log;
    for record in records {
        if !log.has(&record.subject, &record.id, log_from).await {
            let stored = (log.stream).store(&record.subject, &record.id, &record.payload);
            member.within_window(stored).await;
        }
    }
}
