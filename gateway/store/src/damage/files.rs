//! Reading files that may have bad sectors, and replacing files so that a crash leaves one whole.

use std::{
    fs::File,
    io::{self, BufWriter},
    os::unix::fs::FileExt,
    path::Path,
};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

use crate::directory;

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
    let draft = tempfile::NamedTempFile::new_in(directory::folder_of(path)?)?;
    let mut out = BufWriter::new(draft.as_file());
    write(&mut out)?;
    out.into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .sync_all()?;
    draft.persist(path)?;
    directory::sync_folder(&directory::folder_of(path)?)
}
