//! `pith backup` and `pith restore`, beside a running gateway or without one.

pub(crate) mod archive;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use self::archive::Entry;
pub use self::archive::Files;
use crate::{
    BackupError, Key, OpenError, control,
    damage::{self, Losses, Report, Scope},
    directory::{self, Directory, RESTORE, SOCKET, TABLES, check_owner},
    embedded::{
        layout::state_key,
        tables::{Edit, Table, Tables},
    },
    error::at,
    files,
};

const COMMIT_BYTES: usize = 1 << 20;
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);

/// What a restore is about to put in place.
#[derive(Default)]
pub struct Contents {
    pub files: Files,
    /// State whose names start with one of these keys is not restored.
    pub left_out: Vec<Key>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// No gateway was running, and the data is in place.
    InPlace,
    /// The running gateway has stopped, and started again on the backup's data.
    Restarted,
    /// No gateway was seen to restart there. Its next start takes the backup's data.
    AtNextStart,
}

/// Writes the state at one moment to `file`, which appears only when whole. Gives its size.
/// `outside` are the files that the gateway uses from elsewhere than the top of its directory.
pub fn backup(dir: &Path, file: &Path, outside: &Files) -> Result<u64, BackupError> {
    if !directory::has_format(dir)? {
        return Err(BackupError::NoData(dir.to_owned()));
    }
    let folder = files::folder_of(file).map_err(at(file))?;
    let mut draft = tempfile::NamedTempFile::new_in(&folder).map_err(at(&folder))?;
    if let Some(mut gateway) = control::request_backup(dir).map_err(at(dir))? {
        io::copy(&mut gateway, &mut draft).map_err(at(file))?;
    } else {
        check_owner(dir)?;
        let _directory = Directory::acquire(dir)?;
        let tables = damage::open(dir, Scope::Start, &Losses::default(), &mut Report::new(dir))?;
        archive::write(dir, &tables, &tables.db.snapshot(), &mut draft).map_err(at(file))?;
    }
    let read_back = || {
        archive::read(draft.path(), |_| Ok(())).map_err(|error| match error {
            BackupError::Damaged(_) | BackupError::NotABackup(_) => BackupError::Interrupted,
            other => other,
        })
    };
    read_back()?;
    if !outside.is_empty() {
        archive::add_files(draft.as_file(), outside).map_err(at(file))?;
        read_back()?;
    }
    let finish = || {
        draft.as_file().sync_all()?;
        let size = draft.persist(file)?.metadata()?.len();
        files::sync_folder(&folder).map(|()| size)
    };
    Ok(finish().map_err(at(file))?)
}

/// Changes nothing unless the whole backup is good. A crash leaves the old data or the new.
/// `revise` may change what is restored, once nothing else stands in the way.
pub fn restore(
    dir: &Path,
    file: &Path,
    replace: bool,
    revise: impl FnOnce(&mut Contents) -> Result<(), String>,
) -> Result<Restored, BackupError> {
    let mut contents = Contents::default();
    archive::read(file, |entry| {
        if let Entry::File(name, bytes) = entry {
            contents.files.insert(name.to_owned(), bytes.to_owned());
        }
        Ok(())
    })?;
    let names = contents.files.keys().map(String::as_str);
    let occupied = names
        .chain([TABLES, RESTORE])
        .any(|name| dir.join(name).exists());
    directory::has_format(dir)?;
    if occupied && !replace {
        return Err(BackupError::WouldReplace(dir.to_owned()));
    }
    check_owner(dir)?;
    revise(&mut contents).map_err(BackupError::Refused)?;
    stage(dir, file, &contents)?;

    if control::restart(dir).map_err(at(dir))? {
        let started = Instant::now();
        // The old socket goes before the restore is taken, so one that is there after is new.
        while dir.join(RESTORE).exists() || !dir.join(SOCKET).exists() {
            if started.elapsed() > RESTART_TIMEOUT {
                return Ok(Restored::AtNextStart);
            }
            thread::sleep(Duration::from_millis(20));
        }
        return Ok(Restored::Restarted);
    }
    match Directory::acquire(dir) {
        Ok(_) => Ok(Restored::InPlace),
        Err(OpenError::Locked(_)) => Ok(Restored::AtNextStart),
        Err(error) => Err(error.into()),
    }
}

fn stage(dir: &Path, file: &Path, contents: &Contents) -> Result<(), BackupError> {
    let (draft, staged) = (dir.join("restore.new"), dir.join(RESTORE));
    files::create_folder(dir).map_err(at(dir))?;
    let _editing = directory::lock_for_editing(dir).map_err(at(dir))?;
    files::remove_tree(&draft).map_err(at(&draft))?;
    let result = unpack(file, &draft, contents).and_then(|()| {
        let replace = || {
            // An earlier restore that still waits must never be seen half removed.
            let discarded = dir.join("restore.old");
            files::remove_tree(&discarded)?;
            if staged.try_exists()? {
                files::rename(&staged, &discarded)?;
            }
            files::rename(&draft, &staged)?;
            files::remove_tree(&discarded)
        };
        Ok(replace().map_err(at(dir))?)
    });
    if result.is_err() {
        files::remove_tree(&draft).ok();
    }
    result
}

fn unpack(file: &Path, into: &Path, contents: &Contents) -> Result<(), BackupError> {
    let failed = at(into);
    fs::create_dir(into).map_err(failed)?;
    let tables = Tables::open(&into.join(TABLES)).map_err(failed)?;
    for (name, bytes) in &contents.files {
        write_private(&into.join(name), bytes).map_err(failed)?;
    }
    let left_out = Vec::from_iter(contents.left_out.iter().map(state_key));
    let is_left_out = |key: &[u8]| left_out.iter().any(|prefix| key.starts_with(prefix));
    let (mut edits, mut bytes) = (Vec::new(), 0);
    archive::read(file, |entry| {
        match entry {
            Entry::File(..) => Ok(()),
            Entry::Row(Table::State, key, _) if is_left_out(key) => Ok(()),
            Entry::Row(table, key, value) => {
                edits.push(Edit::put(table, key, value));
                bytes += key.len() + value.len();
                if bytes < COMMIT_BYTES {
                    return Ok(());
                }
                bytes = 0;
                tables.commit(&std::mem::take(&mut edits), false)
            }
        }
        .map_err(failed)
    })?;
    tables.commit(&edits, true).map_err(failed)?;
    tables.segments().map_err(failed)?;
    Ok(files::sync_folder(into).map_err(failed)?)
}

fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = files::folder_of(path)?;
    files::create_folder(&folder)?;
    let mut file = (File::options().write(true).create_new(true).mode(0o600)).open(path)?;
    file.write_all(contents)?;
    file.sync_all()?;
    files::sync_folder(&folder)
}
