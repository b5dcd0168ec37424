//! One page of a query in the order of the readings' own times.
//!
//! The log is in order of receipt, so any part of it may hold the earliest reading. A page goes
//! through the log and keeps the earliest matches so far. Once it has enough, the index spares it
//! every run whose readings are all later.

use std::{collections::BTreeMap, fmt, ops::ControlFlow, str::FromStr, sync::Arc};

use pith_plugin::{Offset, Stored};

use crate::{Error, Query, Search, query::Reader};

/// A page cannot end before it has seen every run that may hold an earlier reading, so past this
/// many messages the query is refused.
const MOST_LOOKED_AT: u64 = 20_000_000;
/// How many ranges are read before the index is asked again, with a span that may have narrowed.
const RANGES: u32 = 8;

/// A place in the order: by time, and then by offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeCursor {
    time_ms: u64,
    offset: Offset,
}

impl fmt::Display for TimeCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.time_ms, self.offset)
    }
}

impl FromStr for TimeCursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (time_ms, offset) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self {
            time_ms: time_ms.parse()?,
            offset: offset.parse()?,
        })
    }
}

/// The most that a page holds. Its first message is taken whatever its size.
#[derive(Debug, Clone, Copy)]
pub struct PageSize {
    pub messages: usize,
    pub bytes: usize,
}

/// The earliest matches so far.
struct Earliest<T> {
    size: PageSize,
    /// Each with its bytes.
    kept: BTreeMap<TimeCursor, (T, usize)>,
    bytes: usize,
    /// The earliest match that found no room. The page ends before it.
    next: Option<TimeCursor>,
}

impl<T> Earliest<T> {
    fn add(&mut self, place: TimeCursor, (item, bytes): (T, usize)) {
        self.kept.insert(place, (item, bytes));
        self.bytes += bytes;
        while self.kept.len() > 1
            && (self.kept.len() > self.size.messages || self.bytes > self.size.bytes)
            && let Some((last, (_, bytes))) = self.kept.pop_last()
        {
            self.bytes -= bytes;
            self.next = Some(last);
        }
    }
}

impl Search {
    /// The earliest matches at or after `from`, and where the next page starts. `take` is shown a
    /// match with its weighted keywords, and gives what to keep of it with its size, or nothing to
    /// leave it out.
    pub async fn find_by_reading<T>(
        self: &Arc<Self>,
        query: &Query,
        (from, size): (TimeCursor, PageSize),
        mut take: impl FnMut(&mut Stored<'_>, &[String]) -> Option<(T, usize)>,
    ) -> Result<(Vec<T>, Option<TimeCursor>), Error> {
        let mut reader = Reader::new(self, query, (MOST_LOOKED_AT, RANGES));
        reader.times.span.start = reader.times.span.start.max(from.time_ms);
        let (within, ranks) = reader.plan().await?;
        let mut page = Earliest {
            size,
            kept: BTreeMap::new(),
            bytes: 0,
            next: None,
        };
        for rank in &ranks {
            let mut left = within.clone();
            while !left.is_empty() {
                let (ranges, reached) = reader.ranges(rank, left.clone()).await?;
                let visit = |stored: &mut Stored<'_>, time_ms| {
                    let offset = stored.offset;
                    let place = TimeCursor { time_ms, offset };
                    if place >= from
                        && page.next.is_none_or(|next| place < next)
                        && let Some(taken) = take(stored, &rank.matched)
                    {
                        page.add(place, taken);
                    }
                    ControlFlow::Continue(())
                };
                if reader.read(&ranges, visit).await?.is_some() || reader.is_spent() {
                    return Err(Error::TooBroad(MOST_LOOKED_AT));
                }
                if let Some(next) = page.next {
                    reader.times.span.end = next.time_ms + 1;
                }
                left.start = reached;
            }
        }
        let found = page.kept.into_values().map(|(item, _)| item);
        Ok((found.collect(), page.next))
    }
}
