//! Applies a service tier's `backlog_messages` for `feed`, by skipping the oldest live messages
//! beyond it.
//!
//! The log holds those messages anyway, so nothing is counted until somebody comes to read.

use std::{collections::VecDeque, ops::Range};

use pith_plugin::Offset;

use super::scan::Scan;
use crate::Result;

/// Remembers how many matches each stretch of the log holds, so that no stretch is read twice to
/// count them.
#[derive(Default)]
pub struct Backlog {
    stretches: VecDeque<(Range<Offset>, u64)>,
    counted: Range<Offset>,
    total: u64,
}

impl Backlog {
    /// The offset from which at most `most` messages wait, and how many lie before it.
    pub async fn shed(
        &mut self,
        scan: &Scan<'_>,
        mut cursor: Offset,
        most: u64,
    ) -> Result<(Offset, u64)> {
        let end = scan.context.log().end();
        if end.saturating_sub(cursor) <= most {
            return Ok((cursor, 0));
        }
        self.forget_before(cursor);
        while self.counted.end < end {
            let (from, mut count) = (self.counted.end, 0);
            let next = scan.page(from..end, |_| count += 1).await?.next;
            self.add(from..next, count);
        }
        let mut dropped = 0;
        while self.total > most
            && let Some((stretch, count)) = self.stretches.front().cloned()
        {
            let others = self.total - count;
            if others >= most && cursor <= stretch.start {
                (cursor, dropped) = (stretch.end, dropped + count);
            } else {
                // Part of this stretch has been read, or stays.
                let mut offsets = Vec::new();
                scan.all(cursor..stretch.end, |it| offsets.push(it)).await?;
                let room = most.saturating_sub(others) as usize;
                let surplus = offsets.len().saturating_sub(room);
                dropped += surplus as u64;
                if let Some(&first) = offsets.get(surplus) {
                    return Ok((if surplus > 0 { first } else { cursor }, dropped));
                }
                cursor = stretch.end;
            }
            self.forget_before(cursor);
        }
        Ok((cursor, dropped))
    }

    fn add(&mut self, stretch: Range<Offset>, count: u64) {
        (self.counted.end, self.total) = (stretch.end, self.total + count);
        if count > 0 {
            self.stretches.push_back((stretch, count));
        }
    }

    fn forget_before(&mut self, cursor: Offset) {
        if !self.counted.contains(&cursor) {
            *self = Self {
                counted: cursor..cursor,
                ..Self::default()
            };
        }
        while let Some((_, count)) = self.stretches.pop_front_if(|(it, _)| it.end <= cursor) {
            self.total -= count;
        }
        self.counted.start = cursor;
    }
}
