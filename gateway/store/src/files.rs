//! File operations for the whole store: reading past bad sectors, and creating, renaming and
//! replacing so that a power cut leaves either the old or the new.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

const PAGE_BYTES: usize = 4096;

/// What the disk cannot read is given as zeros, which checksums then find.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    read_start(&file, file.metadata()?.len())
}

/// As [`read`], but a missing file gives `None`.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// As [`read`], without the zeros at the end. A new journal is 64 MiB of them.
pub fn read_unpadded(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut end = 0;
    loop {
        match seek(&file, SeekFrom::Data(end)).and_then(|at| seek(&file, SeekFrom::Hole(at))) {
            Ok(hole) if hole > end => end = hole,
            Err(Errno::NXIO) => break,
            // The file system does not know where its holes are.
            _ => break end = file.metadata()?.len(),
        }
    }
    let mut bytes = read_start(&file, end)?;
    while bytes.ends_with(&[0; PAGE_BYTES]) {
        bytes.truncate(bytes.len() - PAGE_BYTES);
    }
    while bytes.pop_if(|byte| *byte == 0).is_some() {}
    Ok(bytes)
}

fn read_start(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    if file.read_exact_at(&mut bytes, 0).is_ok() {
        return Ok(bytes);
    }
    for (at, page) in (0..).step_by(PAGE_BYTES).zip(bytes.chunks_mut(PAGE_BYTES)) {
        match file.read_exact_at(page, at) {
            Err(error) if is_bad_sector(&error) => page.fill(0),
            result => result?,
        }
    }
    Ok(bytes)
}

fn is_bad_sector(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG))
}

/// The old file is never written to, so a link to it keeps the original.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(folder_of(path)?)?;
    let mut out = BufWriter::new(draft.as_file());
    write(&mut out)?;
    out.into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .sync_all()?;
    draft.persist(path)?;
    sync_parent(path)
}

/// Makes a folder that only its owner can read, unless it exists.
pub fn create_folder(dir: &Path) -> io::Result<()> {
    if !dir.is_dir() {
        (fs::DirBuilder::new().recursive(true).mode(0o700)).create(dir)?;
        sync_folder(&dir.join(".."))?;
    }
    Ok(())
}

/// A rename that survives a power cut.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

pub fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok(folder)
}

/// Makes a new name survive a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    sync_folder(&folder_of(path)?)
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
