//! Reads of the log and of keyed state. They block, so `Embedded` runs them on blocking threads.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use bytes::Bytes;
use fjall::{AbstractTree, Iter, Readable, Slice, Snapshot};

use super::{
    layout::{Segment, Segments, Span, state_key},
    shared::Shared,
    tables::{Table, Tables, to_io_error},
    walk::Walk,
};
use crate::{
    Key, MAX_NAME_BYTES, Offset, Page, Record, RouteId,
    damage::{Losses, table_file},
};

/// The finished records at one moment.
pub struct View<'a> {
    tables: &'a Tables,
    losses: &'a Losses,
    snapshot: Snapshot,
    segments: Segments,
}

/// A page that is being filled.
struct Filling {
    records: Vec<Record>,
    room: usize,
    /// Every wanted record before this offset is on the page.
    next: Offset,
}

/// Why a segment's records could not be read by way of the index.
enum Failed {
    Index,
    Log(io::Error),
}

impl<'a> View<'a> {
    pub fn new(shared: &'a Shared, tables: &'a Tables) -> Self {
        // Under one lock, the snapshot holds all that the segments name, whatever is trimmed next.
        let segments = shared.segments.lock();
        Self {
            tables,
            losses: &shared.losses,
            snapshot: tables.db.snapshot(),
            segments: segments.clone(),
        }
    }

    pub fn read(
        &self,
        from: Offset,
        routes: Option<Vec<RouteId>>,
        room: usize,
    ) -> io::Result<Page> {
        let mut page = Filling {
            records: Vec::new(),
            room,
            next: from.max(self.segments.head()),
        };
        let walk = Walk::new(self.tables, &self.snapshot, self.losses);
        match routes {
            Some(routes) => self.read_rows(&walk, &distinct(routes), &mut page)?,
            None => self.read_all(&walk, self.segments.open.end, &mut page)?,
        }
        Ok(Page {
            records: page.records,
            next: page.next,
            trimmed: from < self.segments.head(),
        })
    }

    /// Adds one for each segment whose index is damaged. The backlog then never seems empty, and is
    /// not so overstated that a limit would drop messages.
    pub fn backlog(&self, from: Offset, routes: Vec<RouteId>) -> u64 {
        let counts = distinct(routes)
            .into_iter()
            .map(|route| self.backlogs_of_route(&[(route, from)])[0]);
        counts.sum()
    }

    /// Like [`Self::backlog`] for each route and offset, with one pass over each route's index.
    pub fn backlogs(&self, sought: &[(RouteId, Offset)]) -> Vec<u64> {
        let mut asked = sought.to_vec();
        asked.sort_unstable();
        asked.dedup();
        let mut counts = Vec::with_capacity(asked.len());
        for of_route in asked.chunk_by(|a, b| a.0 == b.0) {
            counts.extend(self.backlogs_of_route(of_route));
        }
        let count = |question| counts[asked.partition_point(|it| it < question)];
        sought.iter().map(count).collect()
    }

    /// `asked` has one route, with rising offsets.
    fn backlogs_of_route(&self, asked: &[(RouteId, Offset)]) -> Vec<u64> {
        let ((route, from), mut counts) = (asked[0], vec![0; asked.len()]);
        // A record is noted at the last offset that it reaches, and counts for earlier ones too.
        let mut note = |last: Offset, count: u32| {
            counts[asked.partition_point(|it| it.1 <= last).saturating_sub(1)] += u64::from(count);
        };
        for segment in self.reaching(from) {
            let counted = self.noted(segment, route, from).try_for_each(|entry| {
                let (key, value) = entry.into_inner().ok()?;
                note(
                    Span::from_key(&key)?.last,
                    u32::from_be_bytes(*value.first_chunk()?),
                );
                Some(())
            });
            if counted.is_none() {
                self.note_damaged_index(segment);
            }
            note(
                segment.end - 1,
                (counted.is_none() || self.is_unindexed(segment)).into(),
            );
        }
        for place in (1..counts.len()).rev() {
            counts[place - 1] += counts[place];
        }
        counts
    }

    fn read_all(&self, walk: &Walk, end: Offset, page: &mut Filling) -> io::Result<()> {
        let reached = walk.visit(page.next..end, |span, bytes| page.push(span, bytes))?;
        if !page.is_full() {
            self.losses.lose(reached..end);
            page.next = page.next.max(end);
        }
        Ok(())
    }

    /// A segment whose index is damaged gives all of its records.
    fn read_rows(&self, walk: &Walk, routes: &[RouteId], page: &mut Filling) -> io::Result<()> {
        for segment in self.reaching(page.next) {
            if !self.is_unindexed(segment) {
                match self.read_noted(walk, segment, routes, page) {
                    Ok(()) if page.is_full() => return Ok(()),
                    Ok(()) => page.next = segment.end,
                    Err(Failed::Index) => self.note_damaged_index(segment),
                    Err(Failed::Log(error)) => return Err(error),
                }
            }
            self.read_all(walk, segment.end, page)?;
            if page.is_full() {
                return Ok(());
            }
        }
        Ok(())
    }

    /// Merges the routes' entries in a segment's index.
    fn read_noted(
        &self,
        walk: &Walk,
        segment: &Segment,
        routes: &[RouteId],
        page: &mut Filling,
    ) -> Result<(), Failed> {
        let (mut cursors, mut heads) = (Vec::new(), BinaryHeap::new());
        for &route in routes {
            let mut cursor = self.noted(segment, route, page.next);
            if let Some(span) = next_span(&mut cursor)? {
                heads.push(Reverse((span, cursors.len())));
                cursors.push(cursor);
            }
        }
        let mut previous = None;
        while let Some(Reverse((span, cursor))) = heads.pop() {
            if previous.replace(span) != Some(span)
                && let Some(bytes) = walk.get(span).map_err(Failed::Log)?
                && !page.push(span, &bytes)
            {
                break;
            }
            if let Some(span) = next_span(&mut cursors[cursor])? {
                heads.push(Reverse((span, cursor)));
            }
        }
        Ok(())
    }

    fn is_unindexed(&self, segment: &Segment) -> bool {
        segment.is_unindexed || self.losses.is_unindexed(segment.filed_under)
    }

    /// Looks for the damaged files behind a failure to read a segment's index.
    fn note_damaged_index(&self, segment: &Segment) {
        if self.is_unindexed(segment) {
            return;
        }
        let [start, end] = [segment.filed_under, segment.end].map(Offset::to_be_bytes);
        for table in self.tables.index.tree.current_version().iter_tables() {
            let keys = &table.metadata.key_range;
            if keys.min()[..] < end[..]
                && keys.max()[..] >= start[..]
                && let Ok(bytes) = table_file::read(&table.path)
                && !table_file::is_whole(&bytes, table.checksum())
            {
                self.losses.note_damaged_file(&table.path);
                self.losses.lose_index(segment.filed_under);
            }
        }
    }

    fn reaching(&self, from: Offset) -> impl Iterator<Item = &Segment> {
        (self.segments.iter()).filter(move |segment| from < segment.end && !segment.is_empty())
    }

    fn noted(&self, segment: &Segment, route: RouteId, from: Offset) -> Iter {
        let key = |offset| Span::bound(offset).index_key(segment.filed_under, route);
        (self.snapshot).range(
            &self.tables.index,
            key(from.max(segment.start))..key(segment.end),
        )
    }
}

/// A record of this size is nearly all of its block.
const OWN_BLOCK_BYTES: usize = 256 << 10;

impl Filling {
    /// Says whether there is room for more.
    fn push(&mut self, span: Span, bytes: &Slice) -> bool {
        self.room = self.room.saturating_sub(bytes.len());
        self.next = span.last + 1;
        self.records.push(Record {
            offset: span.first(),
            count: span.count,
            // A slice keeps its whole block in memory, so a record that is a small part is copied.
            bytes: match bytes.len() {
                0..OWN_BLOCK_BYTES => Bytes::copy_from_slice(bytes),
                _ => Bytes::from_owner(bytes.clone()),
            },
        });
        !self.is_full()
    }

    fn is_full(&self) -> bool {
        self.room == 0 && !self.records.is_empty()
    }
}

fn next_span(cursor: &mut Iter) -> Result<Option<Span>, Failed> {
    let span = |entry: fjall::Guard| Span::from_key(&entry.key().ok()?);
    let next = cursor.next().map(|entry| span(entry).ok_or(Failed::Index));
    next.transpose()
}

fn distinct(mut routes: Vec<RouteId>) -> Vec<RouteId> {
    routes.sort_unstable();
    routes.dedup();
    routes
}

pub fn get(tables: &Tables, key: &Key) -> io::Result<Option<Bytes>> {
    if key.name.len() > MAX_NAME_BYTES {
        return Ok(None);
    }
    let value = tables.get(Table::State, &state_key(key))?;
    Ok(value.map(|value| Bytes::copy_from_slice(&value)))
}

pub fn scan(shared: &Shared, tables: &Tables, prefix: &Key) -> io::Result<Vec<(Bytes, Bytes)>> {
    let entries = shared
        .snapshot(tables)
        .prefix(&tables.state, state_key(prefix));
    entries
        .map(|entry| {
            let (key, value) = entry.into_inner().map_err(to_io_error)?;
            let name = Bytes::copy_from_slice(&key[1..]);
            Ok((name, Bytes::copy_from_slice(&value)))
        })
        .collect()
}
