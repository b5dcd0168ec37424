//! The data directory: its lock, its format version, and a restore that waits in it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{
    BackupError, OpenError,
    embedded::{layout::FORMAT, tables::Tables},
    error::at,
    files,
};

pub const TABLES: &str = "store";
/// A whole, synced restore. The rename that makes this folder appear commits the restore.
pub const RESTORE: &str = "restore";
pub const SOCKET: &str = "control.sock";
pub const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";

/// A process that was just killed may take a moment to let go.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// A data directory that this process alone holds.
pub struct Directory {
    pub path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Makes what is missing, and finishes a restore if one waits.
    pub fn acquire(path: &Path) -> Result<Self, OpenError> {
        files::create_folder(path).map_err(at(path))?;
        let directory = Self {
            _lock: lock(path)?,
            path: path.to_owned(),
        };
        let is_new = !has_format(path)?;
        // With the lock held, a socket that is there is a dead gateway's.
        fs::remove_file(path.join(SOCKET)).ok();
        directory.finish_restore().map_err(at(path))?;
        // In a directory that has a format, missing tables are damage.
        if is_new {
            directory.create_tables().map_err(at(path))?;
            directory.write_format().map_err(at(path))?;
        }
        Ok(directory)
    }

    pub fn upgrade_format(&self) -> io::Result<()> {
        match fs::read_to_string(self.path.join(FORMAT_FILE))?
            .trim()
            .parse()
        {
            Ok(FORMAT) => Ok(()),
            _ => self.write_format(),
        }
    }

    fn write_format(&self) -> io::Result<()> {
        let draft = self.path.join("format.new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{FORMAT}")?;
        file.sync_all()?;
        files::rename(&draft, &self.path.join(FORMAT_FILE))
    }

    /// fjall cannot open a database whose creation was cut short, so it is made aside.
    fn create_tables(&self) -> io::Result<()> {
        let (draft, tables) = (self.path.join("store.new"), self.path.join(TABLES));
        if !tables.try_exists()? {
            files::remove_tree(&draft)?;
            drop(Tables::open(&draft)?);
            files::rename(&draft, &tables)?;
        }
        Ok(())
    }

    /// Each step can be repeated, so a crash in the middle is mended by the next start.
    fn finish_restore(&self) -> io::Result<()> {
        let staged = self.path.join(RESTORE);
        if !staged.try_exists()? {
            return Ok(());
        }
        let _editing = lock_for_editing(&self.path)?;
        // The backup may be of a later format than the directory.
        self.write_format()?;
        for entry in fs::read_dir(&staged)? {
            let entry = entry?;
            let target = self.path.join(entry.file_name());
            if entry.path().is_dir() {
                files::remove_tree(&target)?;
            }
            files::rename(&entry.path(), &target)?;
        }
        fs::remove_dir(&staged)?;
        files::sync_folder(&self.path)?;
        tracing::info!(data = %self.path.display(), "restored from a backup");
        Ok(())
    }
}

pub fn lock(dir: &Path) -> Result<File, OpenError> {
    let path = dir.join(LOCK_FILE);
    let file = (File::options().append(true).create(true).open(&path)).map_err(at(&path))?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(at(&path)(error)),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_TIMEOUT => {
                return Err(OpenError::Locked(dir.to_owned()));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Keeps apart the commands that change the directory's files beside a running gateway.
pub fn lock_for_editing(dir: &Path) -> io::Result<File> {
    let folder = File::open(dir)?;
    folder.lock()?;
    Ok(folder)
}

/// Whether the directory records a format. One that this release cannot read is an error.
pub fn has_format(dir: &Path) -> Result<bool, OpenError> {
    let path = dir.join(FORMAT_FILE);
    let Some(bytes) = files::read_if_present(&path).map_err(at(&path))? else {
        return Ok(false);
    };
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(1..=FORMAT) => Ok(true),
        Ok(found) if found > FORMAT => Err(OpenError::NewerFormat {
            path: dir.to_owned(),
            found,
        }),
        _ => Err(OpenError::Damaged(vec![path])),
    }
}

/// Files that another account made, as under sudo, would lock the gateway out of its own data.
pub fn check_owner(dir: &Path) -> Result<(), BackupError> {
    match fs::metadata(dir.join(TABLES)) {
        Ok(tables) if tables.uid() != rustix::process::geteuid().as_raw() => {
            Err(BackupError::OtherOwner(dir.to_owned()))
        }
        _ => Ok(()),
    }
}
