//! What a publisher has to send, and what became of what it sent.

use std::fmt;
use std::path::Path;

use pith_clock::Checkpoint;
use pith_wire::QoS;
use rusqlite::Row;

use super::{Access, Database, Kind, ROW_BYTES, Result, cost, steady_ms, wall_ms};

/// Payloads and frames have their own tables, because SQLite rewrites a whole row for any change.
const KIND: Kind = Kind {
    id: i32::from_be_bytes(*b"PthP"),
    command: "pub",
    tables: "
        CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT, stored_ms, line, topic, is_own_topic, message,
            qos, confirms, announces, deadline_ms, state, ended_ms, cause
        );
        CREATE INDEX waiting ON messages (id) WHERE state = 'waiting';
        CREATE INDEX due ON messages (deadline_ms) WHERE ended_ms IS NULL;
        CREATE TABLE payloads (id INTEGER PRIMARY KEY, payload);
        CREATE TABLE records (id INTEGER PRIMARY KEY, record);
        CREATE TABLE inputs (name TEXT UNIQUE, items, digest);",
};
const OUTCOMES_KEPT: i64 = 100_000;
const INPUTS_KEPT: i64 = 10_000;
/// The setting that holds the checkpoint of the steady clock.
const CLOCK: &str = "clock";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Waiting,
    /// It has a number and a record, and no answer yet.
    Sending,
    /// The gateway has it, and its subscribers or a pull will decide.
    Accepted,
    /// An announced body has gone up, and stays on offer.
    Fetched,
    Delivered,
    Expired,
    Failed,
    Unknown,
    Superseded,
    Forwarded,
}

impl State {
    const NAMES: [(Self, &str); 10] = [
        (Self::Waiting, "waiting"),
        (Self::Sending, "sending"),
        (Self::Accepted, "accepted"),
        (Self::Fetched, "fetched"),
        (Self::Delivered, "delivered"),
        (Self::Expired, "expired"),
        (Self::Failed, "failed"),
        (Self::Unknown, "unknown"),
        (Self::Superseded, "superseded"),
        (Self::Forwarded, "forwarded"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// What a message asks for beyond being sent.
#[derive(Clone, Copy)]
pub struct SendOptions {
    pub qos: QoS,
    pub deadline_ms: Option<i64>,
    pub confirms: bool,
    pub announces: bool,
}

/// All about a message but its payload.
#[derive(Clone)]
pub struct Envelope {
    pub line: Option<i64>,
    pub topic: String,
    /// The schema gives the topic, so it need not travel.
    pub is_own_topic: bool,
    pub message: u16,
    pub options: SendOptions,
}

#[derive(Clone)]
pub struct Entry {
    pub id: i64,
    pub envelope: Envelope,
    pub stored_ms: i64,
    pub state: State,
    pub ended_ms: Option<i64>,
    pub cause: Option<String>,
}

pub struct Outbox {
    pub database: Database,
    /// The messages that have no outcome yet.
    pub open: i64,
    bytes: i64,
}

impl Outbox {
    /// Without a path it lasts as long as the process.
    pub fn open(path: Option<&Path>, access: Access) -> miette::Result<Self> {
        let database = match path {
            Some(path) => Database::open(path, &KIND, access)?,
            None => Database::in_memory(&KIND)?,
        };
        // A store without a checkpoint has its deadlines in wall time, where the steady clock starts.
        let saved: Option<Vec<u8>> = database.setting(CLOCK)?;
        if let Some(checkpoint) = saved.as_deref().and_then(Checkpoint::from_bytes) {
            pith_clock::set_steady_ms(checkpoint.resumed_ms(&Checkpoint::now()));
        }
        let sql = "SELECT count(*), coalesce(sum(octet_length(topic) + length(payload)), 0)
            FROM payloads JOIN messages USING (id)";
        let sums = database.row(sql, [], |row| row.try_into())?;
        let (open, bytes): (i64, i64) = sums.unwrap_or_default();
        Ok(Self {
            database,
            open,
            bytes: bytes + open * ROW_BYTES,
        })
    }

    /// Commits the changes so far, with the time on the clock that their deadlines go by.
    pub fn commit(&self) -> Result<()> {
        if self.database.has_changes() {
            self.database.set(CLOCK, Checkpoint::now().to_bytes())?;
        }
        self.database.commit()
    }

    /// Returns false, and stores nothing, if that would pass the limit.
    pub fn add(&mut self, envelope: &Envelope, payload: &[u8], limit: i64) -> Result<bool> {
        let Envelope {
            line,
            topic,
            is_own_topic,
            message,
            options,
        } = envelope;
        let bytes = self.bytes + cost(topic, payload);
        if bytes > limit {
            return Ok(false);
        }
        self.database.change(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'waiting', NULL, NULL)",
            (
                wall_ms(),
                line,
                topic,
                is_own_topic,
                message,
                options.qos as u8,
                options.confirms,
                options.announces,
                options.deadline_ms,
            ),
        )?;
        let sql = "INSERT INTO payloads VALUES (last_insert_rowid(), ?)";
        self.database.change(sql, [payload])?;
        (self.open, self.bytes) = (self.open + 1, bytes);
        Ok(true)
    }

    /// The message with this id, unless it has its outcome.
    pub fn unfinished(&self, id: i64) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM messages WHERE id = ? AND ended_ms IS NULL";
        self.database.row(sql, [id], read)
    }

    pub fn first_waiting(&self) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM messages WHERE state = 'waiting' ORDER BY id LIMIT 1";
        self.database.row(sql, [], read)
    }

    pub fn first_overdue(&self) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM messages WHERE ended_ms IS NULL AND deadline_ms <= ? LIMIT 1";
        self.database.row(sql, [steady_ms()], read)
    }

    /// The messages that have been sent and have no outcome yet, oldest first.
    pub fn under_way(&self) -> miette::Result<Vec<Entry>> {
        let sql =
            "SELECT * FROM messages WHERE ended_ms IS NULL AND state != 'waiting' ORDER BY id";
        Ok(self.database.rows(sql, read)?)
    }

    /// Whether any unfinished message wants a confirmation, and whether any is an announcement.
    pub fn wanted_notices(&self) -> Result<(bool, bool)> {
        let sql = "SELECT total(confirms) > 0, total(announces) > 0 FROM messages
            WHERE ended_ms IS NULL AND deadline_ms IS NOT NULL";
        let wanted_notices = self.database.row(sql, [], |row| row.try_into())?;
        Ok(wanted_notices.unwrap_or_default())
    }

    pub fn list(&self, show: impl FnMut(Entry) -> miette::Result<bool>) -> miette::Result<()> {
        self.database
            .each("SELECT * FROM messages ORDER BY id", [], read, show)
    }

    pub fn payload(&self, id: i64) -> Result<Vec<u8>> {
        self.blob("SELECT payload FROM payloads WHERE id = ?", id)
    }

    pub fn record(&self, id: i64) -> Result<Vec<u8>> {
        self.blob("SELECT record FROM records WHERE id = ?", id)
    }

    /// Keeps the frame that a message travels in, so that a restart sends the very same.
    pub fn start_sending(&self, id: i64, record: &[u8]) -> Result<()> {
        self.advance(id, State::Sending)?;
        self.database
            .change("INSERT INTO records VALUES (?, ?)", (id, record))
    }

    pub fn advance(&self, id: i64, state: State) -> Result<()> {
        self.database
            .change("DELETE FROM records WHERE id = ?", [id])?;
        let sql = "UPDATE messages SET state = ? WHERE id = ? AND ended_ms IS NULL";
        self.database.change(sql, (state.name(), id))
    }

    /// Records the outcome of an unfinished message, and frees its payload.
    pub fn end(&mut self, entry: &Entry) -> Result<()> {
        let (id, database) = (entry.id, &self.database);
        self.advance(id, entry.state)?;
        let sql = "UPDATE messages SET ended_ms = ?, cause = ? WHERE id = ?";
        database.change(sql, (wall_ms(), &entry.cause, id))?;
        let sql = "DELETE FROM payloads WHERE id = ? RETURNING length(payload)";
        let bytes: Option<i64> = database.row(sql, [id], |row| row.get(0))?;
        self.bytes -= cost(&entry.envelope.topic, &[]) + bytes.unwrap_or(0);
        self.open -= 1;
        let sql = "DELETE FROM messages WHERE id <= ? AND ended_ms IS NOT NULL";
        database.change(sql, [id - OUTCOMES_KEPT])
    }

    /// How many items of an input are stored, and their digest.
    pub fn input(&self, name: &str) -> Result<Option<(i64, Vec<u8>)>> {
        let sql = "SELECT items, digest FROM inputs WHERE name = ?";
        self.database.row(sql, [name], |row| row.try_into())
    }

    pub fn note_input(&self, name: &str, items: i64, digest: &[u8]) -> Result<()> {
        self.database.change(
            "REPLACE INTO inputs VALUES (?, ?, ?)",
            (name, items, digest),
        )?;
        let sql = "DELETE FROM inputs WHERE rowid <= (SELECT rowid FROM inputs ORDER BY rowid DESC LIMIT 1 OFFSET ?)";
        self.database.change(sql, [INPUTS_KEPT])
    }

    pub fn forget_input(&self, name: &str) -> Result<()> {
        self.database
            .change("DELETE FROM inputs WHERE name = ?", [name])
    }

    fn blob(&self, sql: &str, id: i64) -> Result<Vec<u8>> {
        let blob = self.database.row(sql, [id], |row| row.get(0))?;
        Ok(blob.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }
}

fn read(row: &Row) -> rusqlite::Result<Entry> {
    let state: String = row.get("state")?;
    let state = State::NAMES.iter().find(|(_, name)| *name == state);
    Ok(Entry {
        id: row.get("id")?,
        envelope: Envelope {
            line: row.get("line")?,
            topic: row.get("topic")?,
            is_own_topic: row.get("is_own_topic")?,
            message: row.get("message")?,
            options: SendOptions {
                qos: QoS::new(row.get("qos")?).ok_or(rusqlite::Error::InvalidQuery)?,
                deadline_ms: row.get("deadline_ms")?,
                confirms: row.get("confirms")?,
                announces: row.get("announces")?,
            },
        },
        stored_ms: row.get("stored_ms")?,
        state: state.ok_or(rusqlite::Error::InvalidQuery)?.0,
        ended_ms: row.get("ended_ms")?,
        cause: row.get("cause")?,
    })
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {}",
            self.id,
            self.state.name(),
            self.envelope.topic
        )?;
        if let Some(line) = self.envelope.line {
            write!(f, ", line {line}")?;
        }
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}
