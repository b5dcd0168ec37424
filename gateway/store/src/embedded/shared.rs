//! What the writer thread, the readers and a backup share of an open store.

use std::{
    io,
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicU64},
};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use super::{layout::Segments, tables::Tables};
use crate::damage::Losses;

/// Locks are taken in the order of these fields.
pub struct Shared {
    pub dir: PathBuf,
    /// `None` once closed, or while the tables cannot be reopened after a failure.
    pub tables: RwLock<Option<Tables>>,
    /// Held through a commit. A snapshot taken without it may hold part of one.
    pub committing: Mutex<()>,
    pub segments: Mutex<Segments>,
    pub losses: Losses,
    pub end: AtomicU64,
    pub writable: AtomicBool,
}

impl Shared {
    pub fn tables(&self) -> io::Result<MappedRwLockReadGuard<'_, Tables>> {
        RwLockReadGuard::try_map(self.tables.read(), Option::as_ref)
            .map_err(|_| io::Error::other("its files are closed"))
    }

    /// All three tables as they are between two commits.
    pub fn snapshot(&self, tables: &Tables) -> fjall::Snapshot {
        let _between = self.committing.lock();
        tables.db.snapshot()
    }
}
