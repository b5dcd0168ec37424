//! The SQLite files behind `--store`: a publisher's [`Outbox`] and a subscriber's [`History`].
//!
//! Changes gather in a transaction until [`Database::commit`]. Commit before each poll of the
//! client, so that nothing reaches the link that a crash could take back.

mod history;
mod outbox;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

pub(super) use history::{History, Received};
use jiff::Timestamp;
use miette::{IntoDiagnostic, WrapErr, bail, ensure};
pub(super) use outbox::{Entry, Envelope, Outbox, SendOptions, State};
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, ToSql};

/// Kept as SQLite's `user_version`.
const FORMAT: i32 = 1;
/// What a message counts against the limit besides its topic and payload.
const ROW_BYTES: i64 = 100;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("cannot use the store")]
#[diagnostic(help("check the disk's free space; what was stored before is kept"))]
pub(super) struct Error(#[from] rusqlite::Error);

type Result<T> = std::result::Result<T, Error>;

struct Kind {
    /// SQLite's `application_id`.
    id: i32,
    command: &'static str,
    tables: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Beside the writer, if there is one.
    Read,
    Write,
}

pub(super) struct Database {
    connection: Connection,
    /// Closing any handle of the file drops SQLite's own locks, so this one is closed last.
    _lock: Option<File>,
}

impl Database {
    fn open(path: &Path, kind: &Kind, access: Access) -> miette::Result<Self> {
        Self::try_open(path, kind, access)
            .wrap_err_with(|| format!("cannot use {} as the store", path.display()))
    }

    fn try_open(path: &Path, kind: &Kind, access: Access) -> miette::Result<Self> {
        // SQLite takes some relative names for URLs or for memory.
        let path: PathBuf = std::path::absolute(path).into_diagnostic()?;
        let writes = access == Access::Write;
        let opened = File::options()
            .read(true)
            .append(writes)
            .create(writes)
            .open(&path);
        let lock = opened.into_diagnostic()?;
        match writes.then(|| lock.try_lock()) {
            Some(Err(TryLockError::WouldBlock)) => bail!("another process is using it"),
            locked => locked.transpose().into_diagnostic()?,
        };
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let this = Self {
            connection: connection.into_diagnostic()?,
            _lock: Some(lock),
        };
        let identity = "SELECT *, (SELECT count(*) FROM sqlite_schema)
            FROM pragma_application_id, pragma_user_version";
        let identity = (this.connection).query_row(identity, [], |row| row.try_into());
        let (id, format, tables): (i32, i32, i32) = identity.into_diagnostic()?;
        if writes && tables == 0 {
            this.create(kind)?;
        } else {
            ensure!(id == kind.id, "`pith {}` did not make it", kind.command);
            ensure!(
                format == FORMAT,
                "it has format {format}, and this version of Pith reads {FORMAT}"
            );
        }
        let durable = "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304";
        this.connection.execute_batch(durable).into_diagnostic()?;
        Ok(this)
    }

    fn in_memory(kind: &Kind) -> Result<Self> {
        let this = Self {
            connection: Connection::open_in_memory()?,
            _lock: None,
        };
        this.create(kind)?;
        Ok(this)
    }

    fn create(&self, Kind { id, tables, .. }: &Kind) -> Result<()> {
        Ok(self.connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
            BEGIN;
            PRAGMA application_id = {id};
            PRAGMA user_version = {FORMAT};
            CREATE TABLE settings (name TEXT PRIMARY KEY, value);
            {tables}
            COMMIT;"
        ))?)
    }

    /// Returns once the changes so far would outlast a power cut.
    pub fn commit(&self) -> Result<()> {
        if self.has_changes() {
            self.connection.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    fn has_changes(&self) -> bool {
        !self.connection.is_autocommit()
    }

    pub fn setting<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM settings WHERE name = ?";
        self.row(sql, [name], |row| row.get(0))
    }

    pub fn set(&self, name: &str, value: impl ToSql) -> Result<()> {
        self.change("REPLACE INTO settings VALUES (?, ?)", (name, value))
    }

    fn begin(&self) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(())
    }

    fn change(&self, sql: &str, values: impl Params) -> Result<()> {
        self.begin()?;
        self.connection.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }

    fn row<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row(values, read).optional()?)
    }

    fn rows<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        let mut statement = self.connection.prepare(sql)?;
        let rows = statement.query_map([], read)?;
        Ok(rows.collect::<rusqlite::Result<C>>()?)
    }

    /// Shows rows one at a time, for as long as `visit` returns true.
    fn each<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
        mut visit: impl FnMut(T) -> miette::Result<bool>,
    ) -> miette::Result<()> {
        let mut statement = self.connection.prepare(sql).map_err(Error)?;
        for row in statement.query_map(values, read).map_err(Error)? {
            if !visit(row.map_err(Error)?)? {
                break;
            }
        }
        Ok(())
    }
}

/// When a message came or ended, for showing.
pub(super) fn wall_ms() -> i64 {
    pith_clock::wall_ms().cast_signed()
}

/// The clock of deadlines, which an [`Outbox`] carries across a restart.
pub(super) fn steady_ms() -> i64 {
    pith_clock::steady_ms().cast_signed()
}

pub(super) fn time(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or_default()
}

fn cost(topic: &str, payload: &[u8]) -> i64 {
    ROW_BYTES + (topic.len() + payload.len()) as i64
}
