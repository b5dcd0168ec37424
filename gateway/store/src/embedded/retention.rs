//! Decides which segments of the log are closed and which are removed, for the writer's upkeep.
//!
//! It does no I/O and is handed the time.

use std::io;

use super::{
    layout::{Segment, Segments},
    tables::{Edit, Table},
};
use crate::StoreConfig;

/// A segment holds this share of either limit, which bounds both the step in which the log
/// shrinks and the number of segments that a reader seeks in.
const SHARES: u64 = 16;
/// A segment is split into no more parts at a time. A part that is still too large is split again.
const MOST_PARTS: u64 = 32;

pub struct Retention {
    max_age_ms: u64,
    max_bytes: u64,
    most_search_bytes: u64,
    /// What the search index takes of `max_bytes`.
    search_bytes: u64,
}

impl Retention {
    pub fn new(config: &StoreConfig) -> Self {
        Self {
            max_age_ms: config.max_age_s.saturating_mul(1000),
            max_bytes: config.max_bytes,
            most_search_bytes: config.most_search_bytes(),
            search_bytes: 0,
        }
    }

    pub fn segment_bytes(&self) -> u64 {
        self.max_bytes.div_ceil(SHARES)
    }

    /// An index that is over its share is about to shrink, and must not cost more messages.
    pub fn set_search_bytes(&mut self, bytes: u64) {
        self.search_bytes = bytes.min(self.most_search_bytes);
    }

    /// What counts toward `max_bytes`.
    pub fn bytes(&self, log: &Segments) -> u64 {
        log.bytes() + self.search_bytes
    }

    pub fn is_exceeded(&self, log: &Segments) -> bool {
        log.open.bytes >= self.segment_bytes() || self.is_too_large(log)
    }

    /// What is left of `log`. Without a time, only the size is looked at. `split` cuts a segment
    /// into up to so many parts.
    pub fn apply(
        &self,
        log: &Segments,
        now_ms: Option<u64>,
        mut split: impl FnMut(&Segment, u64) -> io::Result<Vec<Segment>>,
    ) -> io::Result<Segments> {
        let age = |then_ms| now_ms.map_or(0, |now| now.saturating_sub(then_ms));
        let mut log = log.clone();
        if log.open.bytes >= self.segment_bytes()
            || age(log.open.oldest_ms) > self.max_age_ms / SHARES
        {
            log.closed.push(log.open);
            log.open = Segment::empty(log.open.end);
        }
        while let Some(&oldest) = log.closed.first() {
            let is_expired = age(oldest.newest_ms) > self.max_age_ms;
            if !is_expired && self.would_overshoot(&log, &oldest) {
                let count = oldest.bytes.div_ceil(self.segment_bytes());
                let parts = split(&oldest, count.min(MOST_PARTS))?;
                if parts.len() > 1 {
                    log.closed.splice(..1, parts);
                    continue;
                }
            }
            if !is_expired && !self.is_too_large(&log) {
                break;
            }
            log.closed.remove(0);
        }
        Ok(log)
    }

    /// Whether removing a segment for its size would take much more than the limit asks for.
    fn would_overshoot(&self, log: &Segments, oldest: &Segment) -> bool {
        let excess = self.bytes(log).saturating_sub(self.max_bytes);
        excess > 0
            && oldest.end - oldest.start > 1
            && oldest.bytes.saturating_sub(excess) > self.segment_bytes() / 2 * 3
    }

    /// The newest record stays, however large it is.
    fn is_too_large(&self, log: &Segments) -> bool {
        self.bytes(log) > self.max_bytes && log.iter().filter(|part| !part.is_empty()).count() > 1
    }
}

/// The edits that turn the stored segments from `old` into `new`.
pub fn edits(old: &Segments, new: &Segments) -> Vec<Edit> {
    let is_gone = |segment: &&Segment| new.iter().all(|it| it.start != segment.start);
    let is_changed = |segment: &&Segment| old.iter().all(|it| it != *segment);
    let removals = old.iter().filter(is_gone).map(|segment| Edit {
        table: Table::State,
        key: segment.key().into(),
        value: None,
    });
    let puts = new.iter().filter(is_changed).map(Edit::segment);
    let mut edits = Vec::from_iter(removals.chain(puts));
    if new.open.start != old.open.start {
        edits.extend([Table::Log, Table::Index].map(|it| Edit::put(it, new.open.marker(), [])));
    }
    edits
}
