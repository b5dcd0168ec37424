//! The tables that index one stretch of the log, for [`crate::index`].
//!
//! SQLite keeps no checksums, and a flipped bit in an index would hide messages without a sign.
//! So a full shard is sealed with a checksum of its rows, and only sealed shards outlive a restart.

use crc::{CRC_64_XZ, Crc};
use pith_plugin::Offset;
use rusqlite::{Connection, Error, Result, ffi, params, types::ValueRef};

use crate::index::{Part, Progress, Run};

static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);

pub struct Shard {
    pub id: i64,
    pub part: Part,
    pub start: Offset,
    pub progress: Progress,
    /// About how much the file has grown by it.
    pub bytes: u64,
    pub is_sealed: bool,
}

/// SQLite's integers are signed.
pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn damaged() -> Error {
    Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), None)
}

impl Shard {
    pub fn create(db: &Connection, part: Part, start: Offset) -> Result<Self> {
        let sql = "INSERT INTO shards (part, start, next) VALUES (?1, ?2, ?2)";
        db.execute(sql, params![part as u8, signed(start)])?;
        let id = db.last_insert_rowid();
        let options = match part {
            Part::Runs => "detail=none",
            Part::Words => "tokenize='unicode61 remove_diacritics 2'",
        };
        db.execute_batch(&format!(
            "CREATE TABLE runs_{id} (first INTEGER PRIMARY KEY, next, earliest, latest,
                earliest_own, latest_own);
            CREATE VIRTUAL TABLE text_{id} USING fts5(text, content='', columnsize=0, {options})"
        ))?;
        Ok(Self {
            id,
            part,
            start,
            progress: Progress {
                next: start,
                last: None,
            },
            bytes: 0,
            is_sealed: false,
        })
    }

    /// Removes the shards that were never sealed. A wrong checksum is an error.
    pub fn load_sealed(db: &Connection) -> Result<Vec<Self>> {
        let sql =
            "SELECT id, part, start, next, last, last_ms, checksum FROM shards ORDER BY start";
        let read = |row: &rusqlite::Row<'_>| {
            let number =
                |at| Ok::<_, Error>(row.get::<_, Option<i64>>(at)?.map(i64::cast_unsigned));
            let shard = Self {
                id: row.get(0)?,
                part: if row.get(1)? { Part::Words } else { Part::Runs },
                start: number(2)?.unwrap_or(0),
                progress: Progress {
                    next: number(3)?.unwrap_or(0),
                    last: number(4)?.zip(number(5)?),
                },
                bytes: 0,
                is_sealed: true,
            };
            Ok((shard, number(6)?))
        };
        let stored: Vec<_> = db
            .prepare(sql)?
            .query_map([], read)?
            .collect::<Result<_>>()?;
        let mut sealed = Vec::new();
        for (shard, checksum) in stored {
            match checksum {
                None => shard.remove(db)?,
                Some(checksum) if checksum == shard.checksum(db)? => sealed.push(shard),
                Some(_) => return Err(damaged()),
            }
        }
        Ok(sealed)
    }

    pub fn add(
        &mut self,
        db: &Connection,
        runs: &[Run],
        texts: &[(Offset, String)],
        progress: Progress,
    ) -> Result<()> {
        let id = self.id;
        let mut add_run =
            db.prepare_cached(&format!("INSERT INTO runs_{id} VALUES (?, ?, ?, ?, ?, ?)"))?;
        let sql = format!("INSERT INTO text_{id} (rowid, text) VALUES (?, ?)");
        let mut add_text = db.prepare_cached(&sql)?;
        for run in runs {
            let (first, next) = (run.offsets.start, run.offsets.end);
            let ([earliest, latest], [earliest_own, latest_own]) = (run.received_ms, run.own_ms);
            add_run
                .execute([first, next, earliest, latest, earliest_own, latest_own].map(signed))?;
            add_text.execute(params![signed(first), run.tokens])?;
        }
        for (offset, text) in texts {
            add_text.execute(params![signed(*offset), text])?;
        }
        self.progress = progress;
        Ok(())
    }

    pub fn seal(&mut self, db: &Connection) -> Result<()> {
        let (last, last_ms) = self.progress.last.unzip();
        let (next, last, last_ms) = (
            signed(self.progress.next),
            last.map(signed),
            last_ms.map(signed),
        );
        let sql = "UPDATE shards SET next = ?, last = ?, last_ms = ? WHERE id = ?";
        db.execute(sql, params![next, last, last_ms, self.id])?;
        let checksum = self.checksum(db)?.cast_signed();
        db.execute(
            "UPDATE shards SET checksum = ? WHERE id = ?",
            [checksum, self.id],
        )?;
        self.is_sealed = true;
        Ok(())
    }

    pub fn remove(&self, db: &Connection) -> Result<()> {
        let id = self.id;
        db.execute_batch(&format!(
            "BEGIN; DELETE FROM shards WHERE id = {id}; DROP TABLE runs_{id}; DROP TABLE text_{id};
            COMMIT"
        ))
    }

    fn checksum(&self, db: &Connection) -> Result<u64> {
        let (id, mut sum) = (self.id, CRC.digest());
        for sql in [
            format!("SELECT part, start, next, last, last_ms FROM shards WHERE id = {id}"),
            format!("SELECT sql FROM sqlite_schema WHERE name = 'text_{id}'"),
            format!("SELECT * FROM runs_{id}"),
            format!("SELECT * FROM text_{id}_data"),
            format!("SELECT * FROM text_{id}_idx"),
        ] {
            let mut select = db.prepare(&sql)?;
            let columns = select.column_count();
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                for column in 0..columns {
                    match row.get_ref(column)? {
                        ValueRef::Integer(number) => sum.update(&number.to_le_bytes()),
                        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => sum.update(bytes),
                        ValueRef::Null | ValueRef::Real(_) => sum.update(&[0]),
                    }
                }
            }
        }
        Ok(sum.finalize())
    }
}
