//! Reads records of the log, and passes over what damage has taken. Every reader goes through it.
//!
//! When fjall fails to read a block, its whole table file is read again block by block, so that
//! nothing is skipped that can still be read.

use std::{cell::RefCell, collections::BTreeMap, io, ops::Range};

use fjall::{AbstractTree, Readable, Slice, Snapshot};

use super::{
    layout::Span,
    tables::{Tables, to_io_error},
};
use crate::{
    Offset,
    damage::{
        Losses,
        table_file::{self, Salvage},
    },
};

pub struct Walk<'a> {
    tables: &'a Tables,
    snapshot: &'a Snapshot,
    losses: &'a Losses,
    last_salvaged: RefCell<Salvaged>,
}

/// What can be read of one table file.
#[derive(Default)]
struct Salvaged {
    /// The offsets that the file covers.
    offsets: Range<Offset>,
    records: BTreeMap<Span, Slice>,
}

impl<'a> Walk<'a> {
    pub fn new(tables: &'a Tables, snapshot: &'a Snapshot, losses: &'a Losses) -> Self {
        Self {
            tables,
            snapshot,
            losses,
            last_salvaged: RefCell::default(),
        }
    }

    /// Calls `take` with each record that ends within `offsets`, until it returns false. Counts any
    /// gap before a record as lost, and returns the offset after the last record.
    pub fn visit(
        &self,
        offsets: Range<Offset>,
        mut take: impl FnMut(Span, &Slice) -> bool,
    ) -> io::Result<Offset> {
        let (mut reached, mut from) = (offsets.start, offsets.start);
        let mut step = |span: Span, bytes: &Slice, reached: &mut Offset| {
            self.losses.lose(*reached..span.first());
            *reached = span.last + 1;
            take(span, bytes)
        };
        'resuming: while from < offsets.end {
            let keys = Span::bound(from).log_key()..Span::bound(offsets.end).log_key();
            for entry in self.snapshot.range(&self.tables.log, keys) {
                let error = match entry.into_inner() {
                    Ok((key, bytes)) => match Span::from_key(&key) {
                        Some(span) if !step(span, &bytes, &mut reached) => break 'resuming,
                        _ => continue,
                    },
                    Err(error) => to_io_error(error),
                };
                from = from.max(reached);
                self.salvage(from, error)?;
                let salvaged = self.last_salvaged.borrow();
                let wanted = Span::bound(from)..Span::bound(offsets.end.max(from));
                for (&span, bytes) in salvaged.records.range(wanted) {
                    if !step(span, bytes, &mut reached) {
                        break 'resuming;
                    }
                }
                from = salvaged.offsets.end;
                continue 'resuming;
            }
            break;
        }
        Ok(reached)
    }

    /// `None` if the record is lost.
    pub fn get(&self, span: Span) -> io::Result<Option<Slice>> {
        let found = match self.snapshot.get(&self.tables.log, span.log_key()) {
            Ok(found) => found,
            Err(error) => {
                self.salvage(span.last, to_io_error(error))?;
                self.last_salvaged.borrow().records.get(&span).cloned()
            }
        };
        if found.is_none() {
            self.losses.lose(span.first()..span.last + 1);
        }
        Ok(found)
    }

    /// Where the oldest record that is still in the files starts, trimmed or not.
    pub fn first_offset(&self) -> io::Result<Option<Offset>> {
        let mut entries = self.snapshot.iter(&self.tables.log);
        let first = entries.find_map(|entry| match entry.key() {
            Ok(key) => Span::from_key(&key).map(|span| Ok(span.first())),
            Err(error) => Some(Err(to_io_error(error))),
        });
        first.transpose()
    }

    /// Loads the first table file that reaches `offset`. Gives `error` back if there is none.
    fn salvage(&self, offset: Offset, error: io::Error) -> io::Result<()> {
        if self.last_salvaged.borrow().offsets.contains(&offset) {
            return Ok(());
        }
        let version = self.tables.log.tree.current_version();
        let reach = |table: &&lsm_tree::Table| end_of(table.metadata.key_range.max());
        let reaching = Vec::from_iter(version.iter_tables().filter(|it| reach(it) > offset));
        let first = reaching.iter().copied().min_by_key(reach).ok_or(error)?;
        let offsets = offset..reach(&first);
        // Files overlap only where a failed write was taken back, or a repair filled a gap.
        let last_key = Span::bound(offsets.end).log_key();
        let overlapping = reaching
            .iter()
            .filter(|it| it.metadata.key_range.min()[..] < last_key[..]);
        let mut entries = Vec::new();
        for table in overlapping {
            let bytes = table_file::read(&table.path)?;
            if !table_file::is_whole(&bytes, table.checksum()) {
                self.losses.note_damaged_file(&table.path);
            }
            entries.extend(Salvage::of(&bytes).entries);
        }
        entries.sort_by_key(|entry| entry.key.seqno);
        let mut records = BTreeMap::<Span, Slice>::new();
        for entry in entries {
            match Span::from_key(&entry.key.user_key).filter(|it| it.last < offsets.end) {
                Some(span) if entry.key.is_tombstone() => records.remove(&span),
                Some(span) => records.insert(span, entry.value),
                None => None,
            };
        }
        // All at once, so that a block gives one line in the gateway's log and not one a record.
        for (before, after) in records.keys().zip(records.keys().skip(1)) {
            if after.first() > offset {
                self.losses.lose(before.last + 1..after.first());
            }
        }
        self.last_salvaged.replace(Salvaged { offsets, records });
        Ok(())
    }
}

/// The offset after a record's key, or the one at which a marker's segment starts.
fn end_of(key: &[u8]) -> Offset {
    let marker = || key.first_chunk().copied().map_or(0, Offset::from_be_bytes);
    Span::from_key(key).map_or_else(marker, |span| span.last + 1)
}
