//! The index's file. Every row id is an offset in the log.
//!
//! The index is cut into shards, each with tables of its own for one stretch of the log. A full-text
//! table gives no space back when rows are deleted, so the file keeps to its size by dropping the
//! oldest shard whole. A query reads the log itself wherever no shard answers.

use std::{fs, ops::Range, path::Path};

use pith_plugin::Offset;
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::{
    Times,
    shard::{self, Shard, signed},
};

const VERSION: u32 = 3;
/// The file has no journal, so nothing but the file takes room. A crash may damage it, which the
/// next opening finds as it would any other damage.
const SETUP: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS shards
        (id INTEGER PRIMARY KEY, part, start, next, last, last_ms, checksum);
";
/// A few empty tables take this much. With less room on disk, an index this size is kept in memory.
const LEAST_BYTES: u64 = 256 << 10;
/// The newest shard is made again after a restart, so it must not take long.
const MOST_SHARD_BYTES: u64 = 16 << 20;

/// The two parts of the index. Each is built only once a query needs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Topics and times, for runs of neighbouring messages.
    Runs,
    /// Words, for each message that has any.
    Words,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    pub next: Offset,
    /// The offset and time of the latest message indexed, which show whether the log has been
    /// replaced.
    pub last: Option<(Offset, u64)>,
}

pub struct Run {
    pub offsets: Range<Offset>,
    /// The earliest and the latest receipt.
    pub received_ms: [u64; 2],
    /// The same for the readings' own times.
    pub own_ms: [u64; 2],
    pub tokens: String,
}

/// What the index says about the start of a stretch of the log.
pub enum Lookup {
    /// The ranges to read. There are no others before the offset.
    Found(Vec<Range<Offset>>, Offset),
    /// No shard has these offsets.
    Unindexed(Range<Offset>),
}

pub struct Index {
    db: Connection,
    most_bytes: u64,
    /// Each part's shards are in order of offset.
    shards: Vec<Shard>,
    progress: [Option<Progress>; 2],
    /// A change is under way, or has failed. Without a journal it cannot be taken back.
    pub is_changing: bool,
}

impl Index {
    /// Starts afresh if the file is too large, of another version, or damaged.
    pub fn open(file: &Path, most_bytes: u64) -> Result<Self> {
        if fs::metadata(file).is_ok_and(|it| it.len() > most_bytes) {
            Self::remove(file);
        }
        if most_bytes < LEAST_BYTES {
            Self::remove(file);
            return Self::create(Connection::open_in_memory()?, LEAST_BYTES);
        }
        if file.exists() {
            match Connection::open(file).and_then(|db| Self::verified(db, most_bytes)) {
                Ok(Some(index)) => return Ok(index),
                Ok(None) => Self::remove(file),
                Err(error) => Self::discard(file, &error),
            }
        }
        Self::create(Connection::open(file)?, most_bytes)
    }

    /// The caller must have closed the index.
    pub fn discard(file: &Path, error: &rusqlite::Error) {
        tracing::warn!(
            file = %file.display(),
            %error,
            "the index of history is damaged, and is made again from the log; nothing is lost"
        );
        Self::remove(file);
    }

    fn remove(file: &Path) {
        // The first version kept a write-ahead log beside the file.
        for suffix in ["", "-wal", "-shm"] {
            let mut name = file.as_os_str().to_owned();
            name.push(suffix);
            fs::remove_file(name).ok();
        }
    }

    fn create(db: Connection, most_bytes: u64) -> Result<Self> {
        db.execute_batch(SETUP)?;
        db.pragma_update(None, "user_version", VERSION)?;
        Ok(Self {
            db,
            most_bytes,
            shards: Vec::new(),
            progress: [None; 2],
            is_changing: false,
        })
    }

    /// `None` for a file of another version.
    fn verified(db: Connection, most_bytes: u64) -> Result<Option<Self>> {
        if db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? != VERSION {
            return Ok(None);
        }
        if db.pragma_query_value(None, "quick_check", |row| row.get::<_, String>(0))? != "ok" {
            return Err(shard::damaged());
        }
        let mut index = Self::create(db, most_bytes)?;
        index.shards = Shard::load_sealed(&index.db)?;
        for shard in &index.shards {
            index.progress[shard.part as usize] = Some(shard.progress);
        }
        Ok(Some(index))
    }

    /// `None` for a part that no query has needed yet.
    pub fn progress(&self, part: Part) -> Option<Progress> {
        self.progress[part as usize]
    }

    /// Adds what the log has from `start` to `progress.next`.
    pub fn add(
        &mut self,
        part: Part,
        start: Offset,
        (runs, texts): (&[Run], &[(Offset, String)]),
        progress: Progress,
    ) -> Result<()> {
        self.is_changing = true;
        let before = self.bytes()?;
        let change = self.db.unchecked_transaction()?;
        let goes_on = |it: &Shard| it.part == part && !it.is_sealed && it.progress.next == start;
        let place = match self.shards.iter().position(goes_on) {
            Some(place) => place,
            None => {
                self.shards.push(Shard::create(&self.db, part, start)?);
                self.shards.len() - 1
            }
        };
        self.shards[place].add(&self.db, runs, texts, progress)?;
        change.commit()?;
        let after = self.bytes()?;
        let shard = &mut self.shards[place];
        shard.bytes = (shard.bytes + after).saturating_sub(before);
        if shard.bytes >= MOST_SHARD_BYTES.min(self.most_bytes / 8) {
            shard.seal(&self.db)?;
        }
        self.progress[part as usize] = Some(progress);
        // A quarter of the limit stays free for the next addition.
        while self.bytes()? > self.most_bytes / 4 * 3
            && let Some(oldest) = self.shards.iter().map(|it| it.progress.next).min()
        {
            self.forget(|shard| shard.progress.next == oldest)?;
        }
        self.is_changing = false;
        Ok(())
    }

    /// Removes what lies wholly before `start`.
    pub fn trim(&mut self, start: Offset) -> Result<()> {
        self.forget(|shard| shard.progress.next <= start)
    }

    pub fn clear(&mut self, part: Part) -> Result<()> {
        self.progress[part as usize] = Some(Progress::default());
        self.forget(|shard| shard.part == part)
    }

    fn forget(&mut self, is_due: impl Fn(&Shard) -> bool) -> Result<()> {
        self.is_changing = true;
        for shard in self.shards.extract_if(.., |shard| is_due(shard)) {
            shard.remove(&self.db)?;
        }
        self.is_changing = false;
        Ok(())
    }

    fn bytes(&self) -> Result<u64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        self.db
            .query_row(sql, [], |row| Ok(row.get::<_, i64>(0)? as u64))
    }

    /// The shard that has the start of `within`, if any, and how far that answer holds.
    fn shard_at(&self, part: Part, within: &Range<Offset>) -> (Option<i64>, Offset) {
        let is_ahead = |it: &&Shard| it.part == part && it.progress.next > within.start;
        match self.shards.iter().find(is_ahead) {
            Some(it) if it.start <= within.start => (Some(it.id), it.progress.next.min(within.end)),
            Some(later) => (None, later.start.min(within.end)),
            None => (None, within.end),
        }
    }

    /// The part of `within` outside which no message has a time in `times`. Times need not rise
    /// along the log: the wall clock may step, and messages from other gateways come late.
    pub fn offsets_of(&self, times: &Times, mut within: Range<Offset>) -> Result<Range<Offset>> {
        let [earliest, latest] = times.by.columns();
        let mut found: Option<Range<Offset>> = None;
        while !within.is_empty() {
            let (shard, end) = self.shard_at(Part::Runs, &within);
            let mut possible = Some(within.start..end);
            if let Some(id) = shard {
                let sql = format!(
                    "SELECT min(first), max(next) FROM runs_{id}
                    WHERE {latest} >= ? AND {earliest} < ? HAVING count(*) > 0"
                );
                let times = [times.span.start, times.span.end].map(signed);
                let runs = self.db.query_row(&sql, times, offsets).optional()?;
                possible = runs.map(|runs| runs.start.max(within.start)..runs.end.min(end));
            }
            if let Some(possible) = possible {
                found = Some(found.map_or(possible.start, |it| it.start)..possible.end);
            }
            within.start = end;
        }
        Ok(found.unwrap_or(0..0))
    }

    /// The first ranges in `within` whose words, or whose topics' tokens, fit the expression. Of
    /// runs, it gives only those that reach into `times`, and all of them for no expression.
    pub fn look_up(
        &self,
        (part, expression): (Part, &str),
        times: &Times,
        within: &Range<Offset>,
        most: u32,
    ) -> Result<Lookup> {
        let (shard, end) = self.shard_at(part, within);
        let Some(id) = shard else {
            return Ok(Lookup::Unindexed(within.start..end));
        };
        let first_run =
            format!("coalesce((SELECT max(first) FROM runs_{id} WHERE first <= ?2), 0)");
        let [earliest, latest] = times.by.columns();
        let in_time = format!("next > ?2 AND {latest} >= ?4 AND {earliest} < ?5");
        let sql = match part {
            Part::Words => format!(
                "SELECT rowid, rowid + 1 FROM text_{id}
                WHERE text_{id} MATCH ?1 AND rowid >= ?2 AND rowid < ?3 ORDER BY rowid LIMIT ?6"
            ),
            Part::Runs if expression.is_empty() => format!(
                "SELECT first, next FROM runs_{id}
                WHERE first >= {first_run} AND first < ?3 AND {in_time} ORDER BY first LIMIT ?6"
            ),
            Part::Runs => format!(
                "SELECT first, next FROM text_{id} CROSS JOIN runs_{id} ON first = text_{id}.rowid
                WHERE text_{id} MATCH ?1 AND text_{id}.rowid >= {first_run}
                    AND text_{id}.rowid < ?3 AND {in_time}
                ORDER BY text_{id}.rowid LIMIT ?6"
            ),
        };
        let [start, before, from, to] =
            [within.start, end, times.span.start, times.span.end].map(signed);
        let mut select = self.db.prepare_cached(&sql)?;
        let found =
            select.query_map(params![expression, start, before, from, to, most], offsets)?;
        let clip = |range: Range<Offset>| range.start.max(within.start)..range.end.min(end);
        let ranges = found
            .map(|range| range.map(clip))
            .collect::<Result<Vec<_>>>()?;
        let reached = ranges.get(most as usize - 1).map_or(end, |last| last.end);
        Ok(Lookup::Found(ranges, reached))
    }
}

fn offsets(row: &rusqlite::Row<'_>) -> Result<Range<Offset>> {
    Ok(row.get::<_, i64>(0)? as u64..row.get::<_, i64>(1)? as u64)
}

/// The texts that fit an expression, by the same rules as in the index.
pub fn matching(expression: &str, texts: &[(Offset, String)]) -> Result<Vec<Range<Offset>>> {
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let mut index = Index::create(Connection::open_in_memory()?, u64::MAX)?;
    let progress = Progress {
        next: Offset::MAX,
        last: None,
    };
    index.add(Part::Words, 0, (&[], texts), progress)?;
    let all = 0..u64::MAX;
    match index.look_up((Part::Words, expression), &Times::ALL, &all, u32::MAX)? {
        Lookup::Found(ranges, _) => Ok(ranges),
        Lookup::Unindexed(_) => Err(shard::damaged()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST_BYTES: u64 = 1 << 20;

    fn fill(index: &mut Index, offsets: Range<Offset>) {
        for start in offsets.step_by(100) {
            let text = |offset| (offset, format!("all w{offset} x{}", offset * 7919));
            let texts = Vec::from_iter((start..start + 100).map(text));
            let progress = Progress {
                next: start + 100,
                last: Some((start + 99, 5)),
            };
            index
                .add(Part::Words, start, (&[], &texts), progress)
                .unwrap();
        }
    }

    /// Each offset that the index has, and whether it is found by the word that all have.
    fn assert_misses_nothing(index: &Index, end: Offset) -> u64 {
        let (mut left, mut indexed) = (0..end, 0);
        while !left.is_empty() {
            let lookup = index.look_up((Part::Words, "all"), &Times::ALL, &left, u32::MAX);
            left.start = match lookup.unwrap() {
                Lookup::Unindexed(offsets) => offsets.end,
                Lookup::Found(ranges, reached) => {
                    assert!(ranges.iter().map(|it| it.start).eq(left.start..reached));
                    indexed += ranges.len() as u64;
                    reached
                }
            };
        }
        indexed
    }

    #[test]
    fn a_flipped_bit_in_the_file_never_hides_a_message() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("index");
        fill(&mut Index::open(&file, MOST_BYTES).unwrap(), 0..10_000);
        let good = fs::read(&file).unwrap();
        let reopened = || assert_misses_nothing(&Index::open(&file, MOST_BYTES).unwrap(), 10_000);
        assert!(reopened() > 2000, "the sealed shards outlive a restart");
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..25 {
            let mut bytes = good.clone();
            bytes[random.usize(..good.len())] ^= 1 << random.u8(..8);
            fs::write(&file, bytes).unwrap();
            reopened();
        }
    }
}
