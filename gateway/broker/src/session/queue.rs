//! The deliveries that wait for one session: in memory up to a limit, and beyond it in the log.
//!
//! A queue holds shared entries and small references into them, so a message with many
//! subscribers is in memory once.

use std::{collections::VecDeque, hash::Hash, mem, sync::Arc};

use foldhash::HashMap;
use pith_plugin::{Budget, Dropped, Limit, Offset};

use super::subscriptions::{Presentation, SubscriptionId};
use crate::message::Entry;

/// Orders a session's deliveries from the log.
pub(super) type Position = (Offset, SubscriptionId);

/// One delivery of a message in a [`Run`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Hit {
    pub index: u32,
    pub presentation: u32,
    pub qos: u8,
}

/// A session's deliveries from one entry.
pub(super) struct Run {
    pub entry: Arc<Entry>,
    pub presentations: Vec<Arc<Presentation>>,
    pub hits: VecDeque<Hit>,
}

impl Run {
    /// `None` at QoS 0, which is never read from the log.
    pub fn position(&self, hit: Hit) -> Option<Position> {
        let offset = self.entry.offset(hit.index).filter(|_| hit.qos > 0)?;
        Some((offset, self.presentations[hit.presentation as usize].id))
    }

    /// Keeps the hits that `keep` accepts, and counts the others.
    pub fn sift(&mut self, mut keep: impl FnMut(Option<Position>) -> bool) -> u64 {
        let mut hits = mem::take(&mut self.hits);
        let before = hits.len();
        hits.retain(|&hit| keep(self.position(hit)));
        self.hits = hits;
        (before - self.hits.len()) as u64
    }

    /// A subscriber to a few messages of each batch must not hold the batches whole.
    fn shed_the_rest(&mut self, budget: &Budget) {
        const WORTH_COPYING_BYTES: usize = 1024;
        // Each subscriber would have a copy of its own.
        const MOST_COPIED_BYTES: usize = 32 << 10;
        let size = self.entry.size();
        if size < WORTH_COPYING_BYTES || self.hits.len() >= self.entry.count() as usize {
            return;
        }
        let wanted: usize = self
            .hits
            .iter()
            .map(|hit| self.entry.size_of(hit.index))
            .sum();
        if wanted * 4 < size && wanted < MOST_COPIED_BYTES {
            self.entry = Arc::new(
                self.entry
                    .extract(self.hits.iter().map(|hit| hit.index), budget),
            );
            for (index, hit) in (0..).zip(&mut self.hits) {
                hit.index = index;
            }
        }
    }

    /// What the run's own lists take.
    fn memory(&self) -> usize {
        const HEADERS_BYTES: usize = 32;
        let presentations = self.presentations.capacity() * size_of::<usize>();
        HEADERS_BYTES + presentations + self.hits.capacity() * size_of::<Hit>()
    }

    /// Folds the hits of one message that have the same `kind` into the first of them. A hit of no
    /// kind stays as it is.
    pub fn merge<K: Hash + Eq>(&mut self, kind: impl Fn(&Presentation) -> Option<K>) {
        let mut kinds = HashMap::default();
        let number = |(place, presentation): (usize, &Arc<Presentation>)| {
            kind(presentation).map(|kind| *kinds.entry(kind).or_insert(place))
        };
        let kinds = Vec::from_iter(self.presentations.iter().enumerate().map(number));
        // For each kind, the place of its latest hit that was kept.
        let mut latest = vec![usize::MAX; kinds.len()];
        let mut merged: VecDeque<Hit> = VecDeque::with_capacity(self.hits.len());
        for hit in mem::take(&mut self.hits) {
            let kind = kinds[hit.presentation as usize];
            let first = kind.and_then(|kind| merged.get_mut(latest[kind]));
            let Some(first) = first.filter(|first| first.index == hit.index) else {
                kind.inspect(|&kind| latest[kind] = merged.len());
                merged.push_back(hit);
                continue;
            };
            first.qos = first.qos.max(hit.qos);
            let other = self.presentations[hit.presentation as usize].clone();
            if other.identifiers.is_empty() && !other.retain_as_published {
                continue;
            }
            // The subscriptions' own presentations come first, and must stay as they are.
            if (first.presentation as usize) < kinds.len() {
                let own = self.presentations[first.presentation as usize].clone();
                first.presentation = self.presentations.len() as u32;
                self.presentations.push(own);
            }
            let both = Arc::make_mut(&mut self.presentations[first.presentation as usize]);
            both.identifiers.extend(&other.identifiers);
            both.retain_as_published |= other.retain_as_published;
        }
        self.hits = merged;
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Each run has the bytes that it was counted as, and whether it holds QoS 1 or 2.
    runs: VecDeque<(Run, usize, bool)>,
    pub bytes: usize,
    /// The part of `bytes` that holds QoS 1 and 2 deliveries.
    pub logged_bytes: usize,
    /// What the runs' own lists take.
    lists_bytes: usize,
    /// Deliveries from the log before this have been sent. A restart goes on from here.
    pub sent: Position,
    /// Deliveries from the log before this have been sent or are in `runs`.
    pub queued: Offset,
    pub backlog: Option<Backlog>,

    /// Changes whenever a read of the log that is under way has become useless.
    pub reading_epoch: u32,
    pub is_reading: bool,
}

/// The state of a session that is behind the log. Live QoS 1 and 2 deliveries are only
/// counted, since they are read from the log in their turn.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The session is live again once it has queued all before this.
    pub until: Offset,
    pub waiting: u64,
    /// The oldest deliveries, which the limit has pushed out.
    pub to_skip: u64,
    /// The reason to count if waiting deliveries turn out to be gone from the log.
    pub gone: Option<Dropped>,
}

impl Backlog {
    pub fn add(&mut self, deliveries: u64, limit: u64) {
        self.waiting += deliveries;
        let excess = self.waiting.saturating_sub(limit);
        if excess > 0 {
            self.waiting = limit;
            self.to_skip += excess;
            Limit::BacklogMessages.count(excess);
            Dropped::Backlog.count(excess);
        }
    }
}

impl Queue {
    pub fn len(&self) -> u64 {
        let in_memory: usize = self.runs.iter().map(|(run, ..)| run.hits.len()).sum();
        in_memory as u64 + self.backlog.as_ref().map_or(0, |backlog| backlog.waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.backlog.is_none()
    }

    /// What the queue takes besides its entries.
    pub fn memory(&self) -> usize {
        self.runs.capacity() * size_of::<(Run, usize, bool)>() + self.lists_bytes
    }

    pub fn push(&mut self, mut run: Run, budget: &Budget) {
        if run.hits.is_empty() {
            return;
        }
        run.shed_the_rest(budget);
        self.lists_bytes += run.memory();
        let bytes = size_of::<Run>() + run.entry.size() + run.hits.len() * size_of::<Hit>();
        let logged = run.hits.iter().any(|hit| hit.qos > 0);
        self.bytes += bytes;
        self.logged_bytes += if logged { bytes } else { 0 };
        self.runs.push_back((run, bytes, logged));
    }

    pub fn front(&mut self) -> Option<(&mut Run, &mut Position)> {
        self.runs.front_mut().map(|(run, ..)| (run, &mut self.sent))
    }

    pub fn pop(&mut self) {
        if let Some((run, bytes, logged)) = self.runs.pop_front() {
            self.lists_bytes -= run.memory();
            self.bytes -= bytes;
            self.logged_bytes -= if logged { bytes } else { 0 };
        }
        if self.runs.is_empty() {
            self.runs.shrink_to(4);
        }
    }

    /// Empties memory. QoS 1 and 2 are still in the log, and QoS 0 is dropped for this reason.
    pub fn rewind(&mut self, reason: Dropped) {
        let (mut logged, mut first) = (0, None);
        for (mut run, ..) in mem::take(&mut self.runs) {
            reason.count(run.sift(|position| position.is_some()));
            logged += run.hits.len() as u64;
            first = first.or(run.hits.front().and_then(|&hit| run.position(hit)));
        }
        (self.bytes, self.logged_bytes, self.lists_bytes) = (0, 0, 0);
        if let Some((offset, _)) = first {
            let backlog = self.backlog.get_or_insert_default();
            backlog.waiting += logged;
            backlog.until = backlog.until.max(self.queued);
            self.queued = offset;
        }
        self.restart_reading();
    }

    /// Drops up to `count` of the oldest deliveries, and says how many.
    pub fn shed(&mut self, count: u64) -> u64 {
        let mut left = count;
        while let Some((run, sent)) = self.front().filter(|_| left > 0) {
            let Some(hit) = run.hits.pop_front() else {
                self.pop();
                continue;
            };
            if let Some((offset, subscription)) = run.position(hit) {
                *sent = (offset, subscription + 1);
            }
            left -= 1;
        }
        if let Some(backlog) = &mut self.backlog {
            let skipped = left.min(backlog.waiting);
            backlog.waiting -= skipped;
            backlog.to_skip += skipped;
            left -= skipped;
        }
        count - left
    }

    pub fn restart_reading(&mut self) {
        self.reading_epoch = self.reading_epoch.wrapping_add(1);
    }

    pub fn note_unsubscribed(&mut self) {
        if let Some(backlog) = &mut self.backlog {
            backlog.gone.get_or_insert(Dropped::Unsubscribed);
        }
    }
}
