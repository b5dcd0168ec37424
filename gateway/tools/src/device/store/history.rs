//! What a subscriber has received. Past its limit, the oldest messages make room.

use std::collections::HashSet;
use std::path::Path;

use rusqlite::Row;

use super::{Access, Database, Kind, ROW_BYTES, Result, cost};

const KIND: Kind = Kind {
    id: i32::from_be_bytes(*b"PthS"),
    command: "sub",
    tables: "CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, at_ms, topic, message, payload
    );
    CREATE TABLE recent (id INTEGER PRIMARY KEY, hash);",
};
/// A gateway has no more than this many messages unanswered.
const RECENT: i64 = 256;

pub struct Received {
    pub at_ms: i64,
    pub topic: String,
    /// The message's id in its schema, or 0 for opaque bytes.
    pub id: u16,
    pub payload: Vec<u8>,
}

pub struct History {
    pub database: Database,
    /// The last row that was printed.
    handed: i64,
    bytes: i64,
}

impl History {
    pub fn open(path: &Path, access: Access) -> miette::Result<Self> {
        let database = Database::open(path, &KIND, access)?;
        Ok(Self {
            handed: database.setting("handed")?.unwrap_or(0),
            bytes: database.setting("bytes")?.unwrap_or(0),
            database,
        })
    }

    /// The hash is what a copy of the message is known by.
    pub fn add(&mut self, message: &Received, hash: Option<u64>) -> Result<()> {
        let sql = "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)";
        let values = (message.at_ms, &message.topic, message.id, &message.payload);
        self.database.change(sql, values)?;
        self.bytes += cost(&message.topic, &message.payload);
        if let Some(hash) = hash {
            self.database
                .change("INSERT INTO recent VALUES (NULL, ?)", [hash.cast_signed()])?;
            let sql = "DELETE FROM recent WHERE id <= last_insert_rowid() - ?";
            self.database.change(sql, [RECENT])?;
        }
        self.database.set("bytes", self.bytes)
    }

    /// The hashes of the latest messages, which the gateway may send again.
    pub fn recent(&self) -> miette::Result<HashSet<u64>> {
        let hash = |row: &Row| row.get(0).map(i64::cast_unsigned);
        Ok(self.database.rows("SELECT hash FROM recent", hash)?)
    }

    /// The oldest message that has not been handed over, which then counts as such.
    pub fn next_unprinted(&mut self) -> Result<Option<Received>> {
        let sql = "SELECT * FROM messages WHERE id > ? ORDER BY id LIMIT 1";
        let Some((row, message)) = self.database.row(sql, [self.handed], read)? else {
            return Ok(None);
        };
        self.handed = row;
        self.database.set("handed", row)?;
        Ok(Some(message))
    }

    /// Drops the oldest of what was handed over until the rest fits, and says how many went.
    pub fn trim(&mut self, limit: i64) -> Result<i64> {
        let mut dropped = 0;
        let sql = "DELETE FROM messages WHERE id = (SELECT min(id) FROM messages) AND id <= ?
            RETURNING octet_length(topic) + length(payload)";
        while self.bytes > limit {
            self.database.begin()?;
            let Some(bytes) =
                (self.database).row(sql, [self.handed], |row| row.get::<_, i64>(0))?
            else {
                break;
            };
            self.bytes -= ROW_BYTES + bytes;
            self.database.set("bytes", self.bytes)?;
            dropped += 1;
        }
        Ok(dropped)
    }

    /// Shows the messages of these times that fit, oldest first. With a limit, only the newest.
    pub fn find(
        &self,
        (since_ms, until_ms): (i64, i64),
        limit: Option<u64>,
        mut fits: impl FnMut(&Received) -> bool,
        mut show: impl FnMut(&Received) -> miette::Result<bool>,
    ) -> miette::Result<()> {
        let select = "SELECT * FROM messages WHERE at_ms >= ? AND at_ms < ? AND id BETWEEN ? AND ?";
        let (mut first, mut last) = (0, i64::MAX);
        if let Some(limit) = limit {
            let (sql, mut found) = (format!("{select} ORDER BY id DESC"), 0);
            let values = (since_ms, until_ms, first, last);
            last = 0;
            self.database.each(&sql, values, read, |(row, message)| {
                (first, last) = (row, last.max(row));
                found += u64::from(fits(&message));
                Ok(found < limit)
            })?;
        }
        let (sql, values) = (
            format!("{select} ORDER BY id"),
            (since_ms, until_ms, first, last),
        );
        self.database.each(&sql, values, read, |(_, message)| {
            Ok(!fits(&message) || show(&message)?)
        })
    }
}

fn read(row: &Row) -> rusqlite::Result<(i64, Received)> {
    let message = Received {
        at_ms: row.get("at_ms")?,
        topic: row.get("topic")?,
        id: row.get("message")?,
        payload: row.get("payload")?,
    };
    Ok((row.get("id")?, message))
}
