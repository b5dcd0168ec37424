//! A small file that says how far the store has acknowledged.
//!
//! A journal that ends in half a commit looks the same after a power cut, which loses nothing
//! that was acknowledged, as after damage to its last sector, which does. The watermark tells the
//! two apart. The writer sets it after each sync and never waits for it to reach the disk, so after
//! a power cut it may be behind, but it is never ahead.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use xxhash_rust::xxh3::xxh3_64;

use crate::{Offset, embedded::layout::FORMAT, files};

const FILE: &str = "watermark";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watermark {
    /// A commit with this sequence number, or a later one, was acknowledged.
    pub seqno: u64,
    /// The end of the log at that commit.
    pub end: Offset,
}

impl Watermark {
    pub fn create_file(tables: &Path) -> io::Result<File> {
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(false)
            .open(tables.join(FILE))
    }

    /// `None` if there is none, or it is damaged or of another format.
    pub fn read(tables: &Path) -> Option<Self> {
        let bytes = files::read(&tables.join(FILE)).ok()?;
        let &[_, seqno, end, _] = bytes.as_chunks().0.first_chunk()?;
        let mark = Self {
            seqno: u64::from_be_bytes(seqno),
            end: u64::from_be_bytes(end),
        };
        bytes
            .starts_with(mark.words().as_flattened())
            .then_some(mark)
    }

    pub fn write(self, file: &File) -> io::Result<()> {
        file.write_all_at(self.words().as_flattened(), 0)
    }

    fn words(self) -> [[u8; 8]; 4] {
        let mut words = [FORMAT.into(), self.seqno, self.end, 0].map(u64::to_be_bytes);
        words[3] = xxh3_64(words[..3].as_flattened()).to_be_bytes();
        words
    }
}
