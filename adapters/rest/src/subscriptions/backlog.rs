//! Drops the oldest live messages that wait beyond a limit.
//!
//! The log holds them anyway, so this happens only when someone comes to read.

use std::{collections::VecDeque, ops::Range};

use pith_plugin::Offset;

use super::scan::Scan;
use crate::Result;

/// How many matches each stretch of the log holds, so that none is counted twice.
#[derive(Default)]
pub struct Ledger {
    stretches: VecDeque<(Range<Offset>, u64)>,
    counted: Range<Offset>,
    total: u64,
}

impl Ledger {
    /// The offset from which at most `most` messages wait, and how many lie before it.
    pub async fn shed(
        &mut self,
        scan: &Scan<'_>,
        mut cursor: Offset,
        most: u64,
    ) -> Result<(Offset, u64)> {
        let end = scan.api.context.log().end();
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
                let offsets = matches(scan, cursor..stretch.end).await?;
                let surplus = offsets
                    .len()
                    .saturating_sub(most.saturating_sub(others) as usize);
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

pub async fn count(scan: &Scan<'_>, mut span: Range<Offset>) -> Result<u64> {
    let mut count = 0;
    while !span.is_empty() {
        span.start = scan.page(span.clone(), |_| count += 1).await?.next;
    }
    Ok(count)
}

async fn matches(scan: &Scan<'_>, mut span: Range<Offset>) -> Result<Vec<Offset>> {
    let mut offsets = Vec::new();
    while !span.is_empty() {
        span.start = scan
            .page(span.clone(), |it| offsets.push(it.offset))
            .await?
            .next;
    }
    Ok(offsets)
}
