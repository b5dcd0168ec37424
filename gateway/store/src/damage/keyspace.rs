//! One of fjall's keyspaces on disk: finding its damaged files, and building it anew.
//!
//! A keyspace's folder holds `current`, which names the manifest and has its checksum; the
//! manifest, which lists the table files with theirs; and `tables/`. fjall verifies none of these
//! checksums, and deletes what a wrong or missing manifest does not list.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Cursor},
    path::{Path, PathBuf},
};

use bytes::Buf;
use fjall::{AbstractTree, AnyTree, SeqNo, Slice};
use lsm_tree::Checksum;
use xxhash_rust::xxh3::xxh3_128;

use super::table_file::{self, Salvage};
use crate::{
    embedded::tables::{FILE_BYTES, to_io_error},
    files,
};

/// fjall's own keyspace, which holds the names and settings of the others.
pub const META: u8 = 0;

pub struct Keyspace {
    pub id: u8,
    pub folder: PathBuf,
    /// `None` if the manifest is damaged.
    listed: Option<BTreeMap<u64, Checksum>>,
    pub damaged: Vec<PathBuf>,
    pub highest_seqno: Option<SeqNo>,
}

/// Entries may be missing between these keys. `None` is an end that is not known.
pub type Gap = (Option<Slice>, Option<Slice>);

pub fn folder(tables: &Path, id: u8) -> PathBuf {
    tables.join("keyspaces").join(id.to_string())
}

impl Keyspace {
    /// Changes nothing. Unless `reads_all`, a table file passes if fjall could open it.
    pub fn inspect(tables: &Path, id: u8, reads_all: bool) -> io::Result<Self> {
        let mut keyspace = Self {
            id,
            folder: folder(tables, id),
            listed: None,
            damaged: Vec::new(),
            highest_seqno: None,
        };
        keyspace.listed = keyspace.read_manifest()?;
        for (path, checksum) in keyspace.table_files()? {
            let table = table_file::open(&path);
            let highest = table.as_ref().map(|table| table.get_highest_seqno());
            keyspace.highest_seqno = keyspace.highest_seqno.max(highest);
            if let Some(checksum) = checksum.filter(|_| reads_all || table.is_none())
                && !table_file::is_whole(&table_file::read(&path)?, checksum)
            {
                keyspace.damaged.push(path);
            }
        }
        Ok(keyspace)
    }

    pub fn has_manifest(&self) -> bool {
        self.listed.is_some()
    }

    fn read_manifest(&mut self) -> io::Result<Option<BTreeMap<u64, Checksum>>> {
        let current = self.folder.join("current");
        let bytes = files::read_if_present(&current)?.unwrap_or_default();
        let mut rest = &bytes[..];
        if let (Ok(version), Ok(checksum)) = (rest.try_get_u64_le(), rest.try_get_u128_le()) {
            let path = self.folder.join(format!("v{version}"));
            match files::read_if_present(&path)? {
                Some(manifest) if xxh3_128(&manifest) == checksum => {
                    let unknown = || io::Error::other("a manifest has an unknown layout");
                    return listed_tables(&manifest).ok_or_else(unknown).map(Some);
                }
                // Either of the two files may be the damaged one.
                _ => self.damaged.push(path),
            }
        }
        self.damaged.push(current);
        Ok(None)
    }

    /// Oldest first. Without a manifest, these are all that the folder holds.
    fn table_files(&self) -> io::Result<Vec<(PathBuf, Option<Checksum>)>> {
        let folder = self.folder.join("tables");
        let mut found = BTreeMap::new();
        match &self.listed {
            Some(listed) => found.extend(listed.iter().map(|(&id, &sum)| (id, Some(sum)))),
            None if folder.is_dir() => {
                for entry in fs::read_dir(&folder)? {
                    let id = entry?.file_name().to_str().and_then(|it| it.parse().ok());
                    found.extend(id.map(|id| (id, None)));
                }
            }
            None => {}
        }
        let with_path = |(id, checksum): (u64, _)| (folder.join(id.to_string()), checksum);
        Ok(found.into_iter().map(with_path).collect())
    }

    /// Copies every readable entry into an empty tree, under its own sequence number.
    pub fn copy_into(&self, tree: &AnyTree) -> io::Result<Vec<Gap>> {
        let mut gaps = Vec::new();
        if !self.folder.is_dir() {
            gaps.push((None, None));
        }
        for (path, _) in self.table_files()? {
            let salvage = Salvage::of(&table_file::read(&path)?);
            gaps.extend(gaps_of(&path, &salvage));
            for entry in salvage.entries {
                let value = (!entry.key.is_tombstone()).then_some(entry.value);
                put(tree, entry.key.user_key, value, entry.key.seqno);
            }
            flush(tree)?;
        }
        // A read stops at the newest file that has a key, so files that overlap must be merged.
        if tree.l0_run_count() > 1 {
            let merged = tree.major_compact(FILE_BYTES, SeqNo::MAX);
            merged.map_err(|error| to_io_error(error.into()))?;
        }
        Ok(gaps)
    }

    /// Frees the room that whole table files take in `kept`, where the folder has been moved.
    pub fn remove_whole_tables(&self, kept: &Path) -> io::Result<()> {
        for (id, &checksum) in self.listed.iter().flatten() {
            let path = kept.join("tables").join(id.to_string());
            if table_file::is_whole(&table_file::read(&path)?, checksum) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

pub fn put(tree: &AnyTree, key: Slice, value: Option<Slice>, seqno: SeqNo) {
    match value {
        Some(value) => tree.insert(key, value, seqno),
        None => tree.remove(key, seqno),
    };
}

pub fn flush(tree: &AnyTree) -> io::Result<()> {
    let flushed = tree.flush_active_memtable(SeqNo::MAX);
    flushed.map_err(|error| to_io_error(error.into()))
}

fn gaps_of(path: &Path, salvage: &Salvage) -> Vec<Gap> {
    let table = table_file::open(path);
    let metadata = table.as_ref().map(|table| &table.metadata);
    if metadata.is_some_and(|it| it.item_count == salvage.entries.len() as u64) {
        return Vec::new();
    }
    let key = |at: usize| Some(salvage.entries.get(at)?.key.user_key.clone());
    let gap = |&at: &usize| {
        let before = at.checked_sub(1).and_then(key);
        (
            before.or_else(|| Some(metadata?.key_range.min().clone())),
            key(at).or_else(|| Some(metadata?.key_range.max().clone())),
        )
    };
    match &salvage.gaps[..] {
        // Entries are missing although every block is sound, so they could be anywhere.
        [] if metadata.is_some() => vec![(gap(&0).0, gap(&salvage.entries.len()).1)],
        gaps => gaps.iter().map(gap).collect(),
    }
}

/// The manifest's section `tables` holds levels, each of runs, each of tables.
fn listed_tables(manifest: &[u8]) -> Option<BTreeMap<u64, Checksum>> {
    let archive = sfa::Reader::from_reader(&mut Cursor::new(manifest)).ok()?;
    let start = archive.toc().section(b"tables")?.pos();
    let (mut rest, mut listed) = (manifest.get(start as usize..)?, BTreeMap::new());
    for _level in 0..rest.try_get_u8().ok()? {
        for _run in 0..rest.try_get_u8().ok()? {
            for _table in 0..rest.try_get_u32_le().ok()? {
                let (id, _checksum_type) = (rest.try_get_u64_le().ok()?, rest.try_get_u8().ok()?);
                listed.insert(id, Checksum::from_raw(rest.try_get_u128_le().ok()?));
                let _global_seqno = rest.try_get_u64_le().ok()?;
            }
        }
    }
    Some(listed)
}
