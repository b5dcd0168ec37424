//! The writer thread: it takes all that waits as one commit, and reports in order.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::{
        atomic::Ordering,
        mpsc::{Receiver, RecvTimeoutError, Sender},
    },
    time::Instant,
};

use bytes::Bytes;

use super::{
    disk::Disk,
    layout::{Segment, state_key, stored_bytes},
    reader,
    tables::{Edit, Table, Tables},
};
use crate::{
    Done, Key, Offset, StoreError, Write,
    error::{ERRORS, unavailable},
};

/// A completion may submit again, so failing the queue has to give way to recovery at times.
const FAILING_ROUNDS: usize = 64;

pub enum Job {
    Write(Write, Done),
    Close(Sender<Result<(), StoreError>>),
}

pub struct Writer {
    disk: Disk,
    incoming: Receiver<Job>,
    queue: VecDeque<Job>,
}

/// Writes that are on their way into one commit.
struct Group {
    segment: Segment,
    steady_ms: u64,
    edits: Vec<Edit>,
    /// Each key's last value. One commit cannot order two edits of a key.
    keys: BTreeMap<Key, Option<Bytes>>,
    bytes: u64,
    sync: bool,
    /// For each write: its completion, its outcome if the commit succeeds, and the end after it.
    members: Vec<(Done, Result<Offset, StoreError>, Offset)>,
}

impl Writer {
    pub fn new(disk: Disk, incoming: Receiver<Job>) -> Self {
        Self {
            disk,
            incoming,
            queue: VecDeque::new(),
        }
    }

    pub fn run(mut self) {
        loop {
            let now = Instant::now();
            if now >= self.disk.next_upkeep() {
                self.disk.upkeep();
            }
            if self.queue.is_empty() {
                let wait = self.disk.next_upkeep().saturating_duration_since(now);
                match self.incoming.recv_timeout(wait) {
                    Ok(job) => self.queue.push_back(job),
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            self.queue.extend(self.incoming.try_iter());
            self.step();
        }
    }

    fn step(&mut self) {
        match self.queue.pop_front() {
            Some(Job::Write(write, done)) if self.needs_disk(&write) => self.commit(write, done),
            Some(Job::Write(_, done)) => done(Ok(self.disk.open_segment().end)),
            Some(Job::Close(reply)) => drop(reply.send(self.disk.close().map_err(unavailable))),
            None => {}
        }
    }

    fn needs_disk(&self, write: &Write) -> bool {
        !write.is_barrier() || (write.sync && self.disk.owes_sync())
    }

    fn commit(&mut self, first: Write, done: Done) {
        let mut group = Group::new(self.disk.open_segment());
        let result = self.gather(&mut group, first, done).and_then(|()| {
            let (edits, segment) = (group.take_edits(), group.segment);
            self.disk.append(edits, segment, group.sync)
        });
        match result {
            Ok(()) => {
                for (done, outcome, end) in group.members {
                    self.disk.shared.end.store(end, Ordering::Release);
                    done(outcome);
                }
                self.disk.apply_retention();
            }
            Err(error) => {
                let error = unavailable(self.disk.fail(&error));
                metrics::counter!(ERRORS).increment(group.members.len() as u64);
                for (done, ..) in group.members {
                    done(Err(error.clone()));
                }
                self.fail_queued(&error);
            }
        }
    }

    fn gather(&mut self, group: &mut Group, first: Write, done: Done) -> io::Result<()> {
        let tables = self.disk.shared.tables();
        let mut next = (first, done);
        loop {
            group.add(tables.as_deref().ok(), next.0, next.1)?;
            if group.bytes >= self.disk.commit_bytes() {
                return Ok(());
            }
            match self.queue.pop_front_if(|job| matches!(job, Job::Write(..))) {
                Some(Job::Write(write, done)) => next = (write, done),
                _ => return Ok(()),
            }
        }
    }

    /// Fails every write that was submitted before its submitter could know of the failure.
    fn fail_queued(&mut self, error: &StoreError) {
        for _ in 0..FAILING_ROUNDS {
            self.queue.extend(self.incoming.try_iter());
            let mut lost = 0;
            while let Some(Job::Write(write, done)) =
                self.queue.pop_front_if(|job| matches!(job, Job::Write(..)))
            {
                lost += u64::from(!write.is_barrier());
                done(Err(error.clone()));
            }
            if lost == 0 {
                return;
            }
            metrics::counter!(ERRORS).increment(lost);
        }
    }
}

impl Group {
    fn new(segment: Segment) -> Self {
        Self {
            segment,
            steady_ms: pith_clock::steady_ms(),
            edits: Vec::new(),
            keys: BTreeMap::new(),
            bytes: 0,
            sync: false,
            members: Vec::new(),
        }
    }

    /// The write joins the group even when this fails, so that its `done` is called.
    fn add(&mut self, tables: Option<&Tables>, write: Write, done: Done) -> io::Result<()> {
        let offset = self.segment.end;
        let verdict = write.check(|key| match self.keys.get(key) {
            Some(value) => Ok(value.clone()),
            None => reader::get(tables.ok_or(io::ErrorKind::NotConnected)?, key),
        });
        let (outcome, result) = match verdict {
            Ok(verdict) => (verdict.map(|()| self.stage(write)), Ok(())),
            Err(error) => (Err(unavailable(&error)), Err(error)),
        };
        let outcome = outcome.map(|()| offset);
        self.members.push((done, outcome, self.segment.end));
        result
    }

    fn stage(&mut self, write: Write) {
        self.sync |= write.sync;
        if let Some(append) = write.record() {
            self.bytes += stored_bytes(append);
            let span = self.segment.push(append, self.steady_ms);
            let record = Edit::put(Table::Log, span.log_key(), &append.bytes[..]);
            self.edits.push(record);
            self.edits
                .extend(append.routes.iter().map(|&(route, matches)| {
                    let key = span.index_key(self.segment.filed_under, route);
                    Edit::put(Table::Index, key, matches.to_be_bytes())
                }));
        }
        for (key, value) in write.updates() {
            self.bytes += (key.name.len() + value.map_or(0, Bytes::len)) as u64;
            self.keys.insert(key.clone(), value.cloned());
        }
    }

    fn take_edits(&mut self) -> Vec<Edit> {
        let mut edits = std::mem::take(&mut self.edits);
        if !edits.is_empty() {
            edits.push(Edit::segment(&self.segment));
        }
        edits.extend(self.keys.iter().map(|(key, value)| Edit {
            table: Table::State,
            key: state_key(key).into(),
            value: value.as_deref().map(Into::into),
        }));
        edits
    }
}
