//! Watches the disk's free space for the writer.
//!
//! The store stops writing before the disk is full, because after a failed write fjall refuses
//! every other until the database is reopened.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

/// Left free for merging tables; on a small disk, a sixteenth of it.
const MARGIN_BYTES: u64 = 64 << 20;
/// Held in a file, for trimming when another program has taken all the rest.
const RESERVE_BYTES: u64 = 16 << 20;
const RESERVE_FILE: &str = "reserve";

pub struct Room {
    folder: PathBuf,
    handle: Option<File>,
    has_reserve: bool,
}

impl Room {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            handle: File::open(folder).ok(),
            has_reserve: false,
        }
    }

    /// Free bytes and the margin, on a file system that knows its size.
    fn measure(&self) -> Option<(u64, u64)> {
        let disk = fstatvfs(self.handle.as_ref()?).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        let margin = MARGIN_BYTES.min(bytes(disk.f_blocks) / 16);
        (disk.f_blocks > 0).then_some((bytes(disk.f_bavail), margin))
    }

    /// Whether `bytes` fit with this many margins to spare.
    pub fn check(&self, bytes: u64, margins: u64) -> io::Result<()> {
        match self.measure() {
            Some((free, margin)) if free < bytes + margins * margin => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "the disk is full; free some space, or lower `max_bytes` under [store]",
            )),
            _ => Ok(()),
        }
    }

    /// The store works without a reserve, where the file system cannot give one.
    pub fn take_reserve(&mut self) {
        if let Some((_, margin)) = self.measure().filter(|_| !self.has_reserve) {
            self.has_reserve = true;
            let taken = File::create(self.folder.join(RESERVE_FILE)).and_then(|file| {
                let bytes = RESERVE_BYTES.min(margin);
                Ok(fallocate(file, FallocateFlags::empty(), 0, bytes)?)
            });
            if let Err(error) = taken {
                tracing::debug!(%error, "cannot set disk space aside");
            }
        }
    }

    pub fn release_reserve(&mut self) {
        self.has_reserve = false;
        fs::remove_file(self.folder.join(RESERVE_FILE)).ok();
    }
}
