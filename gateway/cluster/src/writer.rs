//! The task that takes every write of this gateway, and reports its outcome.
//!
//! A write with only messages goes straight to its publishers' queues. A write with changes waits
//! for a round of the journal, and rounds run one at a time. Later messages of its publishers wait
//! for a round too, so that they cannot overtake it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering},
};

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream::FuturesUnordered};
use pith_store::{Change, Done, MAX_NAME_BYTES, Offset, StoreError, Write};
use tokio::sync::{mpsc, oneshot};

use crate::{
    journal::{self, Committed, MOST_ROUNDS, QueuedWrite},
    member::Member,
    queues::{Batch, Queues, WriteId, send_burst},
    stream::{Result, unavailable},
    subject,
};

/// A round takes no further write once it has this much.
const ROUND_BYTES: usize = 1 << 20;
/// What a change or a record counts for besides its bytes.
const ITEM_BYTES: usize = 256;
const JOBS_AT_ONCE: usize = 1024;

/// A handle on the writer task.
#[derive(Clone)]
pub struct Writer(mpsc::UnboundedSender<Job>);

pub struct Job(Write, Done);

struct Unfinished {
    done: Done,
    /// How many of the write's runs are not stored yet, plus one until its round is committed. An
    /// empty write has no parts, and finishes when it is the oldest.
    parts: usize,
    outcome: Result<Option<Offset>>,
    /// The publishers whose later messages wait until this write's round is committed.
    publishers: Vec<u64>,
}

#[derive(Default)]
struct Progress {
    unfinished: BTreeMap<WriteId, Unfinished>,
    write_ids: WriteId,
    queued: VecDeque<QueuedWrite>,
    /// How many runs each publisher has in `queued`, or in the round under way.
    held: HashMap<u64, usize>,
    queues: Queues,
    rounds: u64,
    /// The rounds that are not finished, with how many of their batches are not stored.
    open_rounds: BTreeMap<u64, usize>,
}

impl Writer {
    /// Writes wait in the receiver until it is given to [`write_all`].
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Job>) {
        let (jobs, queued) = mpsc::unbounded_channel();
        (Self(jobs), queued)
    }

    pub fn submit(&self, write: Write, done: Done) {
        // Once the gateway has left, dropping `done` tells the submitter.
        drop(self.0.send(Job(write, done)));
    }

    /// Resolves once all that was submitted before the call is finished.
    pub fn flushed(&self) -> impl Future<Output = ()> + Send + use<> {
        let (done, finished) = oneshot::channel();
        self.submit(Write::default(), Box::new(|it| drop(done.send(it))));
        async { drop(finished.await) }
    }
}

pub async fn write_all(member: Arc<Member>, mut jobs: mpsc::UnboundedReceiver<Job>) {
    let (mut progress, mut taken) = (Progress::default(), Vec::new());
    let (mut bursts, mut round) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            1.. = jobs.recv_many(&mut taken, JOBS_AT_ONCE) => {
                taken.drain(..).for_each(|job| progress.take(&member, job));
            }
            Some(sent) = bursts.next() => progress.note_sent(&member, sent),
            Some(committed) = round.next() => progress.note_committed(&member, committed),
            else => return,
        }
        progress.finish_empty(&member);
        if round.is_empty()
            && let Some((number, queued)) = progress.next_round()
        {
            round.push(journal::commit(&member, number, queued));
        }
        while let Some(burst) = progress.queues.next_burst() {
            bursts.push(send_burst(&member, burst));
        }
    }
}

fn check_sizes(member: &Member, write: &Write) -> Result<()> {
    let runs = write.append.iter().flat_map(|append| &append.runs);
    let sizes = runs
        .map(|run| run.bytes.len())
        .chain(write.changes.iter().map(size));
    let mut names = write.changes.iter().map(|change| change.key().name.len());
    match sizes.max() {
        Some(bytes) if bytes > member.max_record_bytes => Err(unavailable(format!(
            "{bytes} bytes are more than the NATS server's `max_payload` allows"
        ))),
        _ if names.any(|bytes| bytes > MAX_NAME_BYTES) => Err(unavailable("a name is too long")),
        _ => Ok(()),
    }
}

fn size(change: &Change) -> usize {
    match change {
        Change::Put(key, value) => key.name.len() + value.len(),
        _ => change.key().name.len(),
    }
}

impl Progress {
    fn take(&mut self, member: &Member, Job(write, done): Job) {
        if let Err(error) = check_sizes(member, &write) {
            return done(Err(error));
        }
        self.write_ids += 1;
        let (write_id, changes) = (self.write_ids, write.changes);
        let runs = write.append.map(|append| append.runs).unwrap_or_default();
        let is_held = runs
            .iter()
            .any(|run| self.held.contains_key(&run.publisher));
        let needs_round = is_held || !changes.is_empty();
        let mut unfinished = Unfinished {
            done,
            parts: runs.len() + usize::from(needs_round),
            outcome: Ok(None),
            publishers: Vec::new(),
        };
        let batches = runs.into_iter().map(|run| {
            let subject = subject::of_topic(&member.log.stream.prefix, &run.topic);
            Batch::new(run, subject, write_id, write.sync || needs_round)
        });
        if needs_round {
            let batches: Vec<_> = batches.collect();
            for batch in &batches {
                *self.held.entry(batch.publisher).or_default() += 1;
                unfinished.publishers.push(batch.publisher);
            }
            self.queued.push_back(QueuedWrite {
                write_id,
                changes,
                batches,
            });
        } else {
            batches.for_each(|batch| self.queues.push(batch));
        }
        self.unfinished.insert(write_id, unfinished);
    }

    /// Takes the next round. It ends before a write that shares a compared key with an earlier one.
    fn next_round(&mut self) -> Option<(u64, Vec<QueuedWrite>)> {
        if self.queued.is_empty() || self.rounds - self.finished_below() >= MOST_ROUNDS {
            return None;
        }
        let (mut touched, mut compared) = (HashSet::default(), HashSet::default());
        let (mut count, mut bytes) = (0, 0);
        for write in &self.queued {
            let keys = || write.changes.iter().map(Change::key);
            let depends = write.expected().any(|(key, _)| touched.contains(key))
                || keys().any(|key| compared.contains(key));
            if depends || bytes >= ROUND_BYTES {
                break;
            }
            touched.extend(keys());
            compared.extend(write.expected().map(|(key, _)| key));
            let sizes = write.changes.iter().map(size);
            let sizes = sizes.chain(write.batches.iter().map(Batch::bytes));
            bytes += sizes.map(|size| size + ITEM_BYTES).sum::<usize>();
            count += 1;
        }
        self.open_rounds.insert(self.rounds, 0);
        self.rounds += 1;
        Some((self.rounds - 1, self.queued.drain(..count).collect()))
    }

    fn finished_below(&self) -> u64 {
        let oldest = self.open_rounds.first_key_value();
        oldest.map_or(self.rounds, |(&round, _)| round)
    }

    fn note_committed(&mut self, member: &Member, committed: Committed) {
        let journaled = committed.batches.iter().filter(|it| it.journaled.is_some());
        self.note_left(member, committed.round, journaled.count());
        for batch in committed.batches {
            self.queues.push(batch);
        }
        for (write_id, verdict) in committed.verdicts {
            let Some(unfinished) = self.unfinished.get_mut(&write_id) else {
                continue;
            };
            for publisher in unfinished.publishers.drain(..) {
                let runs = self.held.remove(&publisher).unwrap_or(0);
                self.held.extend((runs > 1).then(|| (publisher, runs - 1)));
            }
            if verdict.is_err() {
                unfinished.parts = 1;
            }
            self.finish_part(member, write_id, verdict.map(|()| None));
        }
    }

    fn note_sent(&mut self, member: &Member, sent: Vec<(Batch, Option<u64>)>) {
        self.queues.reopen(sent[0].0.publisher);
        for (batch, sequence) in sent {
            if let Some((round, _)) = batch.journaled {
                self.note_left(member, round, self.open_rounds[&round] - 1);
            }
            for (write_id, place) in batch.write_ids {
                let offset = sequence.map(|at| member.log.numbering.offset(at) + u64::from(place));
                let lost = || unavailable("JetStream did not take it");
                self.finish_part(member, write_id, offset.map(Some).ok_or_else(lost));
            }
        }
    }

    fn note_left(&mut self, member: &Member, round: u64, batches: usize) {
        match batches {
            0 => self.open_rounds.remove(&round),
            _ => self.open_rounds.insert(round, batches),
        };
        (member.heartbeat.finished_below).store(self.finished_below(), Ordering::Relaxed);
    }

    fn finish_part(&mut self, member: &Member, write_id: WriteId, part: Result<Option<Offset>>) {
        let Some(unfinished) = self.unfinished.get_mut(&write_id) else {
            return;
        };
        unfinished.parts -= 1;
        let lowest =
            |so_far: Option<Offset>| Ok::<_, StoreError>(so_far.into_iter().chain(part?).min());
        unfinished.outcome = unfinished.outcome.clone().and_then(lowest);
        if unfinished.parts == 0
            && let Some(finished) = self.unfinished.remove(&write_id)
        {
            finished.tell(member);
        }
    }

    fn finish_empty(&mut self, member: &Member) {
        while let Some(oldest) = self.unfinished.first_entry()
            && oldest.get().parts == 0
        {
            oldest.remove().tell(member);
        }
    }
}

impl Unfinished {
    fn tell(self, member: &Member) {
        let or_end = |offset: Option<Offset>| offset.unwrap_or_else(|| member.log.end());
        (self.done)(self.outcome.map(or_end));
    }
}
