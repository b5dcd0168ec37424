//! The keys and values of the three tables. All of it is the stored format.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | log | last offset, count | the record |
//! | index | segment's start, route, last offset, count | the route's matches |
//! | state | space, name | the value |
//! | state | 0, segment's start | its end, bytes, oldest and newest time, place in the index, and flags |
//! | state | 255 | the start and end of each run of offsets that damage has taken |
//!
//! Numbers are big-endian, so keys sort by them. A record is filed under its last offset, which
//! lets one seek find the record that holds any offset. A segment's start alone is a key with an
//! empty value in the log and the index: see [`Segment::marker`].

use std::io;

use crate::{Append, Key, Offset, RouteId};

/// Format 1 measured ages and deadlines on the wall clock, and 2 on the steady clock.
pub const FORMAT: u32 = 2;

/// The prefix of the segments in the state table. No `Space` has this number.
pub const SEGMENTS: [u8; 1] = [0];

/// The key of the lost offsets in the state table. No `Space` has this number.
pub const LOST: [u8; 1] = [255];

/// About what a table spends on an entry, beyond its value.
pub const ENTRY_BYTES: u64 = 32;

/// The offsets of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub last: Offset,
    pub count: u32,
}

impl Span {
    pub fn first(self) -> Offset {
        self.last - Offset::from(self.count - 1)
    }

    pub fn log_key(self) -> [u8; 12] {
        let mut key = [0; 12];
        key[..8].copy_from_slice(&self.last.to_be_bytes());
        key[8..].copy_from_slice(&self.count.to_be_bytes());
        key
    }

    pub fn index_key(self, segment: Offset, route: RouteId) -> [u8; 28] {
        let mut key = [0; 28];
        key[..8].copy_from_slice(&segment.to_be_bytes());
        key[8..16].copy_from_slice(&route.to_be_bytes());
        key[16..].copy_from_slice(&self.log_key());
        key
    }

    /// Sorts before every record that reaches the offset, and after all others.
    pub fn bound(offset: Offset) -> Self {
        Self {
            last: offset,
            count: 0,
        }
    }

    /// Reads the end of a log key or an index key. A marker gives `None`.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        let (rest, count) = key.split_last_chunk()?;
        let span = Self {
            last: Offset::from_be_bytes(*rest.last_chunk()?),
            count: u32::from_be_bytes(*count),
        };
        (Offset::from(span.count.checked_sub(1)?) <= span.last).then_some(span)
    }
}

pub fn state_key(key: &Key) -> Vec<u8> {
    [&[key.space as u8], &key.name[..]].concat()
}

/// A stretch of the log that retention removes as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    pub start: Offset,
    pub end: Offset,
    pub bytes: u64,
    /// When its first and last records were written, on the steady clock.
    pub oldest_ms: u64,
    pub newest_ms: u64,
    /// What its keys in the index start with: its start, or that of the segment it was split from.
    pub filed_under: Offset,
    /// Damage has taken some of its index, so a reader must look at all of its records.
    pub is_unindexed: bool,
}

impl Segment {
    pub fn empty(start: Offset) -> Self {
        Self {
            start,
            end: start,
            bytes: 0,
            oldest_ms: u64::MAX,
            newest_ms: 0,
            filed_under: start,
            is_unindexed: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn push(&mut self, append: &Append, steady_ms: u64) -> Span {
        self.end += Offset::from(append.count);
        self.bytes += stored_bytes(append);
        self.oldest_ms = self.oldest_ms.min(steady_ms);
        self.newest_ms = self.newest_ms.max(steady_ms);
        Span {
            last: self.end - 1,
            count: append.count,
        }
    }

    /// Keeps the log and the index from ever being empty. fjall judges by their files what it
    /// has flushed, and would keep its journals for ever if all of them were trimmed.
    pub fn marker(&self) -> [u8; 8] {
        self.start.to_be_bytes()
    }

    pub fn key(&self) -> Vec<u8> {
        [&SEGMENTS[..], &self.start.to_be_bytes()].concat()
    }

    pub fn value(&self) -> Vec<u8> {
        let fields = [
            self.end,
            self.bytes,
            self.oldest_ms,
            self.newest_ms,
            self.filed_under,
            self.is_unindexed.into(),
        ];
        fields.map(u64::to_be_bytes).concat()
    }

    pub fn parse(key: &[u8], value: &[u8]) -> io::Result<Self> {
        let (Some(start), [end, bytes, oldest, newest, rest @ ..]) =
            (key.last_chunk(), value.as_chunks().0)
        else {
            return Err(damaged());
        };
        Ok(Self {
            start: u64::from_be_bytes(*start),
            end: u64::from_be_bytes(*end),
            bytes: u64::from_be_bytes(*bytes),
            oldest_ms: u64::from_be_bytes(*oldest),
            newest_ms: u64::from_be_bytes(*newest),
            // Format 1 has neither of these.
            filed_under: u64::from_be_bytes(*rest.first().unwrap_or(start)),
            is_unindexed: rest
                .get(1)
                .is_some_and(|&flags| u64::from_be_bytes(flags) & 1 == 1),
        })
    }
}

/// The whole log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segments {
    /// Oldest first.
    pub closed: Vec<Segment>,
    /// Takes the appends, and carries the end of the log when all else is trimmed.
    pub open: Segment,
}

impl Segments {
    pub fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.closed.iter().chain([&self.open])
    }

    pub fn head(&self) -> Offset {
        self.oldest().start
    }

    pub fn oldest(&self) -> &Segment {
        self.closed.first().unwrap_or(&self.open)
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|segment| segment.bytes).sum()
    }
}

/// What a record counts toward `max_bytes`.
pub fn stored_bytes(append: &Append) -> u64 {
    append.bytes.len() as u64 + ENTRY_BYTES * (1 + append.routes.len() as u64)
}

pub fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the stored data is damaged; stop the gateway and run `pith repair`",
    )
}
