//! The fjall database: how it is tuned, written, flushed and cut.

use std::{io, path::Path, sync::Arc, thread, time::Duration};

use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode, Slice,
    compaction::Leveled,
    config::{BlockSizePolicy, FilterPolicy, PinningPolicy},
};

use super::layout::{SEGMENTS, Segment, Segments, damaged};

/// The most that the log buffers before a flush.
pub const BUFFER_BYTES: u64 = 8 << 20;
const CACHE_BYTES: u64 = 4 << 20;
pub const FILE_BYTES: u64 = 8 << 20;
const OPEN_FILES: usize = 128;
/// The least that fjall accepts.
const JOURNAL_BYTES: u64 = 64 << 20;
/// How many full buffers of a table may wait for a flush. At four, fjall would block a commit until
/// a flush finishes, and after a disk failure no flush does.
const SEALED_BUFFERS: usize = 2;

/// The numbers are part of the backup format, and are also fjall's for the keyspaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Log = 1,
    Index = 2,
    State = 3,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Log, Self::Index, Self::State];

    pub fn numbered(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&table| table as u8 == number)
    }

    fn buffer_bytes(self, of_log: u64) -> u64 {
        match self {
            Self::Log => of_log,
            Self::Index | Self::State => of_log / 4,
        }
    }
}

/// Sets a key, or with no value removes it.
#[derive(Clone)]
pub struct Edit {
    pub table: Table,
    pub key: Slice,
    pub value: Option<Slice>,
}

impl Edit {
    pub fn put(table: Table, key: impl Into<Slice>, value: impl Into<Slice>) -> Self {
        Self {
            table,
            key: key.into(),
            value: Some(value.into()),
        }
    }

    pub fn segment(segment: &Segment) -> Self {
        Self::put(Table::State, segment.key(), segment.value())
    }
}

pub struct Tables {
    pub log: Keyspace,
    pub index: Keyspace,
    pub state: Keyspace,
    pub db: Database,
}

impl Tables {
    /// For a new database. One that may be damaged is opened through [`crate::damage::open`].
    pub fn open(path: &Path) -> io::Result<Self> {
        let db = Database::builder(path)
            .cache_size(CACHE_BYTES)
            .max_cached_files(Some(OPEN_FILES))
            .max_journaling_size(JOURNAL_BYTES)
            .worker_threads(1)
            .open()
            .map_err(to_io_error)?;
        let common = || {
            KeyspaceCreateOptions::default()
                // `make_room` flushes instead.
                .max_memtable_size(u64::MAX)
                .index_block_pinning_policy(PinningPolicy::all(false))
                .filter_block_pinning_policy(PinningPolicy::all(false))
                .compaction_strategy(Arc::new(
                    Leveled::default().with_table_target_size(FILE_BYTES),
                ))
        };
        // Every key that is looked up in the log or the index exists, so Bloom filters would not
        // pay.
        let index = || common().filter_policy(FilterPolicy::disabled());
        let log = || index().data_block_size_policy(BlockSizePolicy::all(16 << 10));
        Ok(Self {
            log: db.keyspace("log", log).map_err(to_io_error)?,
            index: db.keyspace("index", index).map_err(to_io_error)?,
            state: db.keyspace("state", common).map_err(to_io_error)?,
            db,
        })
    }

    pub fn table(&self, table: Table) -> &Keyspace {
        match table {
            Table::Log => &self.log,
            Table::Index => &self.index,
            Table::State => &self.state,
        }
    }

    pub fn get(&self, table: Table, key: &[u8]) -> io::Result<Option<Slice>> {
        self.table(table).get(key).map_err(to_io_error)
    }

    pub fn segments(&self) -> io::Result<Segments> {
        let mut closed = Vec::new();
        for entry in self.state.prefix(SEGMENTS) {
            let (key, value) = entry.into_inner().map_err(to_io_error)?;
            closed.push(Segment::parse(&key, &value)?);
        }
        let open = closed.pop().unwrap_or(Segment::empty(0));
        Ok(Segments { closed, open })
    }

    /// Applies all or none, and hands them to the system. `sync` covers earlier commits too.
    pub fn commit(&self, edits: &[Edit], sync: bool) -> io::Result<()> {
        let mode = match sync {
            true => PersistMode::SyncData,
            false => PersistMode::Buffer,
        };
        if edits.is_empty() {
            return self.db.persist(mode).map_err(to_io_error);
        }
        self.make_room(BUFFER_BYTES)?;
        let mut batch = self.db.batch().durability(Some(mode));
        for Edit { table, key, value } in edits {
            match value {
                Some(value) => batch.insert(self.table(*table), key.clone(), value.clone()),
                None => batch.remove(self.table(*table), key.clone()),
            }
        }
        batch.commit().map_err(to_io_error)
    }

    /// Fails once any write has, a background flush included. Only reopening mends that.
    pub fn check(&self) -> io::Result<()> {
        self.commit(&[], false)
    }

    /// Flushes the buffers that are full, if the log's may hold `buffer_bytes`.
    pub fn make_room(&self, buffer_bytes: u64) -> io::Result<()> {
        for table in Table::ALL {
            if self.table(table).tree.active_memtable().size() > table.buffer_bytes(buffer_bytes) {
                self.start_flush(table)?;
            }
        }
        Ok(())
    }

    /// Starts a flush, which is also when fjall deletes dropped files and frees unused buffers.
    pub fn start_flush(&self, table: Table) -> io::Result<()> {
        while self.table(table).sealed_memtable_count() >= SEALED_BUFFERS {
            self.check()?;
            thread::sleep(Duration::from_micros(200));
        }
        self.table(table)
            .rotate_memtable()
            .map(drop)
            .map_err(to_io_error)
    }

    pub fn is_flushing(&self) -> bool {
        (Table::ALL.iter()).any(|&table| self.table(table).sealed_memtable_count() > 0)
    }

    /// What is in the journal and has yet to be written a second time, to its table.
    pub fn unflushed_bytes(&self) -> u64 {
        self.db.write_buffer_size()
    }

    /// Gives up the files that lie wholly before the start of a segment.
    pub fn drop_before(&self, oldest: &Segment) -> io::Result<()> {
        for (table, head) in [(&self.log, oldest.start), (&self.index, oldest.filed_under)] {
            let dropped = table.tree.drop_range(..head.to_be_bytes());
            dropped.map_err(|error| to_io_error(error.into()))?;
        }
        Ok(())
    }
}

/// fjall's errors print as Rust values; most wrap one that an operator can act on.
pub fn to_io_error(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(LsmError::Io(error)) => error,
        fjall::Error::Poisoned => io::Error::other("a write to the disk failed"),
        fjall::Error::Storage(
            LsmError::ChecksumMismatch { .. }
            | LsmError::InvalidHeader(_)
            | LsmError::InvalidTag(_),
        ) => damaged(),
        other => io::Error::other(other),
    }
}
