//! Reads the cluster's log: by pages for backlogs and history, and live for the subjects that this
//! gateway's subscribers want. Following only those keeps a gateway's traffic from growing with the
//! cluster's.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use pith_store::{Offset, Page, Record, Step};
use tokio::sync::{mpsc, watch};

use crate::{
    numbering::Numbering,
    reader::Reader,
    stream::{Stored, Stream},
    subject::Subjects,
};

pub const RECEIVED: &str = "pith_cluster_received_total";

/// A page ends early after this long, so that a slow read still brings something.
const PAGE_TIME: Duration = Duration::from_millis(500);

pub struct Log {
    pub stream: Stream,
    pub numbering: Numbering,
    most_subjects: usize,
    /// This channel's lock also keeps the end from moving while the subjects change.
    wanted: watch::Sender<Wanted>,
    end: watch::Sender<Offset>,
    /// The sequence that someone waits for the end to reach.
    awaited: watch::Sender<u64>,
    pub is_followed: AtomicBool,
}

struct Wanted {
    subjects: Subjects,
    epoch: u64,
}

/// A record's payload is its count of messages, and then the messages.
pub fn payload(count: u32, messages: &[u8]) -> Bytes {
    [&(count as u16).to_le_bytes(), messages].concat().into()
}

impl Log {
    pub fn new(stream: Stream, numbering: Numbering, most_subjects: usize) -> Self {
        let subjects = Subjects::new(most_subjects, []);
        Self {
            stream,
            numbering,
            most_subjects,
            wanted: watch::Sender::new(Wanted { subjects, epoch: 0 }),
            end: watch::Sender::default(),
            awaited: watch::Sender::default(),
            is_followed: AtomicBool::new(false),
        }
    }

    pub fn end(&self) -> Offset {
        *self.end.borrow()
    }

    pub async fn settle(&self) -> Offset {
        let sequence = self.stream.sequences().await.end;
        let offset = self.numbering.offset(sequence);
        if self.is_followed.load(Ordering::Acquire) {
            raise(&self.awaited, sequence);
            let _ = self.end.subscribe().wait_for(|&end| end >= offset).await;
        } else {
            raise(&self.end, offset);
        }
        self.end()
    }

    pub fn advance(&self, epoch: u64, end: Offset) -> bool {
        let wanted = self.wanted.borrow();
        if wanted.epoch == epoch {
            raise(&self.end, end);
        }
        wanted.epoch == epoch
    }

    pub fn want(&self, filter: &str) {
        self.change(|subjects| subjects.add(filter));
    }

    pub fn want_only(&self, filters: &mut dyn Iterator<Item = &str>) {
        self.change(|subjects| {
            let new = Subjects::new(self.most_subjects, filters);
            std::mem::replace(subjects, new) != *subjects
        });
    }

    fn change(&self, change: impl FnOnce(&mut Subjects) -> bool) {
        self.wanted.send_if_modified(|wanted| {
            let has_changed = change(&mut wanted.subjects);
            wanted.epoch += u64::from(has_changed);
            has_changed
        });
    }

    /// Starts again from the end whenever the subjects change.
    pub async fn follow(&self, steps: mpsc::Sender<Step>) {
        let (mut wanted, mut awaited) = (self.wanted.subscribe(), self.awaited.subscribe());
        let received = metrics::counter!(RECEIVED);
        loop {
            let (subjects, epoch, from) = {
                let wanted = wanted.borrow_and_update();
                let subjects = wanted.subjects.under(&self.stream.prefix);
                (subjects, wanted.epoch, self.end())
            };
            tracing::debug!(?subjects, "following");
            let mut reader = Reader::new(&self.stream, subjects, self.numbering.sequence(from));
            let read = async {
                loop {
                    let batch = reader.more(&mut awaited).await.into_iter();
                    let records: Vec<_> = batch.filter_map(|it| self.record(it, from)).collect();
                    received.increment(records.iter().map(|it| u64::from(it.count)).sum());
                    let next = self.numbering.offset(reader.next);
                    let step = Step {
                        epoch,
                        records,
                        next,
                    };
                    if steps.send(step).await.is_err() {
                        break;
                    }
                }
            };
            tokio::select! {
                () = read => return,
                _ = wanted.changed() => {}
            }
        }
    }

    pub async fn read(&self, from: Offset, filters: &[String], max_bytes: usize) -> Page {
        let (start, end) = (self.numbering.sequence(from), self.end());
        let mut page = Page {
            records: Vec::new(),
            next: end.max(from),
            trimmed: false,
        };
        if from >= end {
            return page;
        }
        let subjects = Subjects::new(self.most_subjects, filters.iter().map(String::as_str));
        let mut reader = Reader::new(&self.stream, subjects.under(&self.stream.prefix), start);
        let last = self.numbering.sequence(end);
        let (until, mut bytes) = (last + u64::from(self.numbering.offset(last) < end), 0);
        let started = Instant::now();
        while let Some(stored) = reader.before(until).await {
            let Some(record) = self.record(stored, from).filter(|it| it.offset < end) else {
                continue;
            };
            bytes += record.bytes.len();
            let after = record.offset + u64::from(record.count);
            page.records.push(record);
            if bytes >= max_bytes || started.elapsed() > PAGE_TIME {
                page.next = after;
                break;
            }
        }
        page.trimmed = self.stream.sequences().await.start > start;
        page
    }

    /// Whether a message with this id is stored, however long ago that was.
    pub async fn has(&self, subject: &str, id: &str, from: u64) -> bool {
        let until = self.stream.sequences().await.end;
        let mut reader = Reader::new(&self.stream, vec![subject.to_owned()], from);
        while let Some(stored) = reader.before(until).await {
            if stored.has_id(id) {
                return true;
            }
        }
        false
    }

    /// `None` if the record has no message at or after `from`.
    fn record(&self, stored: Stored, from: Offset) -> Option<Record> {
        let (offset, mut bytes) = (self.numbering.offset(stored.sequence), stored.payload);
        let count = bytes.try_get_u16_le().ok()?;
        (count > 0 && offset + u64::from(count) > from).then_some(Record {
            offset,
            count: count.into(),
            bytes,
        })
    }
}

pub fn raise(mark: &watch::Sender<u64>, to: u64) {
    mark.send_if_modified(|mark| {
        let is_higher = to > *mark;
        *mark = to.max(*mark);
        is_higher
    });
}
