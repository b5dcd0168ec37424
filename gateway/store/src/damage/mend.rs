//! Brings the store's files into a state that fjall opens without losing more.
//!
//! Every original is kept, and every step can be repeated after a crash.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use fjall::{AbstractTree, AnyTree, SeqNo};

use super::{
    Report,
    journal::{self, Commit, Journal},
    keyspace::{self, Gap, Keyspace},
    naming,
    reconcile::Suspects,
    watermark::Watermark,
};
use crate::{
    Offset,
    directory::TABLES,
    embedded::{
        layout::Span,
        tables::{FILE_BYTES, Table, Tables, to_io_error},
    },
    files,
};

/// Where keyspaces are built anew.
const DRAFT: &str = "store.mended";
/// The bytes that were last cut from the end of a journal.
const TORN: &str = "torn";

pub struct Mender<'a> {
    dir: &'a Path,
    tables: PathBuf,
    report: &'a mut Report,
    suspects: &'a mut Suspects,
    /// Whether the journals still hold every commit since the store was made.
    has_all_commits: bool,
}

/// Finishes the exchange of a keyspace that a crash interrupted between its two renames.
pub fn finish_interrupted(dir: &Path, ids: &[u8]) -> io::Result<()> {
    for &id in ids {
        let [rebuilt, place] = [DRAFT, TABLES].map(|it| keyspace::folder(&dir.join(it), id));
        if rebuilt.is_dir() && !place.try_exists()? {
            files::rename(&rebuilt, &place)?;
        }
    }
    files::remove_tree(&dir.join(DRAFT))
}

impl<'a> Mender<'a> {
    pub fn new(dir: &'a Path, report: &'a mut Report, suspects: &'a mut Suspects) -> Self {
        Self {
            dir,
            tables: dir.join(TABLES),
            report,
            suspects,
            has_all_commits: false,
        }
    }

    /// fjall's `version` and `lock` hold nothing that cannot be written again.
    pub fn mend_fixed_files(&mut self) -> io::Result<()> {
        files::create_folder(&self.tables.join("keyspaces"))?;
        File::options()
            .append(true)
            .create(true)
            .open(self.tables.join("lock"))?;
        let version = self.tables.join("version");
        if files::read_if_present(&version)?.is_none_or(|it| it != journal::MAGIC) {
            self.report.rewrite(&version, journal::MAGIC)?;
        }
        Ok(())
    }

    /// `flushed` is the highest sequence number in the table files.
    pub fn mend_journals(&mut self, flushed: Option<SeqNo>) -> io::Result<()> {
        let mut ids = self.journal_ids()?;
        self.has_all_commits = ids.first() == Some(&0);
        if ids.is_empty() {
            // Without a journal, fjall would number its commits from 0 again.
            self.suspect(0..Offset::MAX)?;
            File::create(self.journal_path(1))?;
            ids.push(1);
            let folder = self.tables.display();
            self.report.note(format!(
                "{folder} has lost its journal, with the latest writes."
            ));
        }
        let (watermark, mut previous) = (Watermark::read(&self.tables), None);
        for (place, &id) in ids.iter().enumerate() {
            let path = self.journal_path(id);
            let bytes = files::read_unpadded(&path)?;
            let journal = Journal::scan(&bytes, previous);
            previous = journal.commits.last().map(|last| last.seqno).or(previous);
            let next = ids.get(place + 1);
            let has_lost_end = match (next, watermark) {
                (None, Some(mark)) => mark.seqno > previous.max(flushed).unwrap_or(0),
                // A full journal was synced before the next began, so it cannot be torn.
                (Some(_), _) | (None, None) => !journal.tail.is_empty(),
            };
            if has_lost_end || journal.has_wrong_framing || !journal.holes.is_empty() {
                self.rewrite(&path, &journal, has_lost_end)?;
            } else if !journal.tail.is_empty() {
                self.cut_torn_write(&path, &bytes, journal.tail)?;
            }
            if next.is_some_and(|&next| next != id + 1) {
                self.suspect(0..Offset::MAX)?;
                let missing = self.journal_path(id + 1);
                self.report
                    .note(format!("{} is missing.", missing.display()));
                File::create(missing)?;
            }
        }
        Ok(())
    }

    fn cut_torn_write(&self, path: &Path, bytes: &[u8], tail: Range<usize>) -> io::Result<()> {
        // These bytes were never acknowledged, so failing to keep a copy must not stop the start.
        fs::write(self.tables.join(TORN), &bytes[tail.clone()]).ok();
        let file = File::options().write(true).open(path)?;
        file.set_len(tail.start as u64)?;
        tracing::warn!(
            file = %path.display(),
            bytes = tail.len(),
            "the journal ended in a write that was never finished or acknowledged; it is left out"
        );
        file.sync_all()
    }

    fn rewrite(&mut self, path: &Path, journal: &Journal, has_lost_end: bool) -> io::Result<()> {
        let file = path.display();
        let lost_end = has_lost_end.then(|| journal.tail.clone());
        let stretches = Vec::from_iter(journal.holes.iter().cloned().chain(lost_end));
        for stretch in &stretches {
            self.suspect(offsets_around(journal, stretch))?;
        }
        self.report.keep(path)?;
        if stretches.is_empty() {
            self.report.note(format!(
                "{file} was damaged between its records. Nothing is lost."
            ));
        }
        for stretch in stretches {
            let (start, end) = (stretch.start, stretch.end);
            let place = match stretch == journal.tail {
                true => format!("from byte {start} to its end"),
                false => format!("from byte {start} to byte {end}"),
            };
            let names = naming::of_keys(&journal.legible_keys(stretch, Table::State));
            let names = names.map_or_else(String::new, |it| {
                format!(" Among them are changes to: {it}.")
            });
            self.report.note(format!(
                "{file} was damaged {place}. The writes there are lost, unless a table has them: \
                 any messages, and any changes to sessions and other state.{names}"
            ));
        }
        files::replace(path, |out| journal.write_commits(out))
    }

    /// Replaces each damaged keyspace with one made of all that its files and the journals hold.
    pub fn rebuild(&mut self, keyspaces: &[Keyspace]) -> io::Result<()> {
        let damaged = Vec::from_iter(keyspaces.iter().filter(|it| !it.damaged.is_empty()));
        if damaged.is_empty() {
            return Ok(());
        }
        let draft = self.dir.join(DRAFT);
        if let Err(error) = self.fill_draft(&draft, &damaged) {
            files::remove_tree(&draft).ok();
            return Err(error);
        }
        for keyspace in damaged {
            let kept = self.report.place_for(&keyspace.folder)?;
            if keyspace.folder.try_exists()? {
                files::rename(&keyspace.folder, &kept)?;
            }
            files::rename(&keyspace::folder(&draft, keyspace.id), &keyspace.folder)?;
            keyspace.remove_whole_tables(&kept)?;
        }
        files::remove_tree(&draft)
    }

    fn fill_draft(&mut self, draft: &Path, damaged: &[&Keyspace]) -> io::Result<()> {
        let fresh = Tables::open(draft)?;
        for keyspace in damaged {
            // fjall's own keyspace is the same in every store, so the fresh one will do.
            let mut gaps = Vec::new();
            let table = Table::numbered(keyspace.id);
            if let Some(table) = table {
                let tree = &fresh.table(table).tree;
                gaps = keyspace.copy_into(tree)?;
                // Without a manifest, a whole file may be missing and leave no known gap.
                let unknown = [(None, None)];
                let searched = if keyspace.has_manifest() {
                    &gaps[..]
                } else {
                    &unknown
                };
                self.replay_into(table, tree, searched)?;
                gaps.retain(|_| !self.has_all_commits);
            }
            let files = keyspace.damaged.iter().map(|it| it.display().to_string());
            let files = Vec::from_iter(files).join(" or ");
            let outcome = match table {
                _ if gaps.is_empty() => "Nothing is lost",
                Some(Table::Index) => "Nothing is lost, but some backlogs are read more slowly",
                _ => "All that could be read is saved",
            };
            self.report
                .note(format!("{files} was damaged or missing. {outcome}."));
            if let Some(table) = table {
                gaps.iter().try_for_each(|gap| self.note_gap(table, gap))?;
            }
        }
        Ok(())
    }

    /// Adds the journals' entries that the tree lacks: those that were never flushed, and those in
    /// `gaps`. Only the latter are looked up, because the journals hold up to millions of entries
    /// of the index, and a look-up there reads a block.
    fn replay_into(&self, table: Table, tree: &AnyTree, gaps: &[Gap]) -> io::Result<()> {
        let flushed = tree.get_highest_seqno();
        let is_lacking = |key: &[u8], seqno| -> io::Result<bool> {
            if Some(seqno) > flushed {
                return Ok(true);
            }
            let holds_key = |(first, last): &Gap| {
                first.as_deref().is_none_or(|it| it <= key)
                    && last.as_deref().is_none_or(|it| key <= it)
            };
            if !gaps.iter().any(holds_key) {
                return Ok(false);
            }
            let held = tree.get_internal_entry(key, SeqNo::MAX);
            let held = held.map_err(|error| to_io_error(error.into()))?;
            Ok(held.is_none_or(|held| held.key.seqno < seqno))
        };
        for id in self.journal_ids()? {
            let bytes = files::read_unpadded(&self.journal_path(id))?;
            let journal = Journal::scan(&bytes, None);
            for commit in &journal.commits {
                for item in journal.items(commit).filter(|item| item.table == table) {
                    if is_lacking(item.key, commit.seqno)? {
                        let value = item.value.map(Into::into);
                        keyspace::put(tree, item.key.into(), value, commit.seqno);
                    }
                }
                if tree.active_memtable().size() > 4 * FILE_BYTES {
                    keyspace::flush(tree)?;
                }
            }
        }
        keyspace::flush(tree)
    }

    fn note_gap(&mut self, table: Table, gap: &Gap) -> io::Result<()> {
        // The keys of the log and of its index start with an offset.
        let offset =
            |key: &Option<fjall::Slice>| Some(Offset::from_be_bytes(*key.as_ref()?.first_chunk()?));
        let (first, last) = (
            offset(&gap.0).unwrap_or(0),
            offset(&gap.1).unwrap_or(Offset::MAX),
        );
        match table {
            Table::Log => self.suspects.suspect_log(&self.tables, first),
            Table::Index => self
                .suspects
                .suspect_index(&self.tables, first..last.saturating_add(1)),
            Table::State => {
                if let Some(names) = naming::of_gap(gap) {
                    let line = "Some of this state is lost, or back at an earlier value";
                    self.report.note(format!("{line}: {names}."));
                }
                self.suspects.suspect_segments(&self.tables)
            }
        }
    }

    /// Notes that commits with these offsets may be missing from the journals.
    fn suspect(&mut self, offsets: Range<Offset>) -> io::Result<()> {
        self.has_all_commits = false;
        self.suspects.suspect_index(&self.tables, offsets)
    }

    fn journal_path(&self, id: u64) -> PathBuf {
        self.tables.join(format!("{id}.jnl"))
    }

    fn journal_ids(&self) -> io::Result<Vec<u64>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.tables)? {
            let name = entry?.file_name();
            let id = name.to_str().and_then(|name| name.strip_suffix(".jnl"));
            ids.extend(id.and_then(|id| id.parse::<u64>().ok()));
        }
        ids.sort_unstable();
        Ok(ids)
    }
}

/// The offsets between the last record before a stretch of a journal and the first one after it.
fn offsets_around(journal: &Journal, stretch: &Range<usize>) -> Range<Offset> {
    let spans = |commit: &Commit| {
        let items = journal.items(commit).filter(|it| it.table == Table::Log);
        Vec::from_iter(items.filter_map(|item| Span::from_key(item.key)))
    };
    let place = journal
        .commits
        .partition_point(|it| it.start < stretch.start);
    let (before, after) = journal.commits.split_at(place);
    let before = before.iter().rev().find_map(|commit| spans(commit).pop());
    let after = after.iter().flat_map(spans).next();
    before.map_or(0, |span| span.last + 1)..after.map_or(Offset::MAX, Span::first)
}
