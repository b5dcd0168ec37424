//! From paths to a catalog.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use pith_model::Catalog;

use crate::errors::{Error, Errors, Source};
use crate::read::Sets;

/// The largest file that is read as a set.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Loads files, and the `.toml` files directly inside folders. A file named twice is read once.
pub fn load(paths: &[PathBuf]) -> Result<Catalog, Errors> {
    let mut sets = Sets::default();
    let mut errors = Vec::new();
    let mut seen = HashSet::new();
    for path in paths {
        let files = files_at(path).unwrap_or_else(|error| {
            errors.push(unreadable(path, &error));
            Vec::new()
        });
        for file in files {
            if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                continue;
            }
            match read_text(&file) {
                Ok(text) => {
                    errors.extend(sets.read(Source::new(&file.display().to_string(), &text)))
                }
                Err(error) => errors.push(*error),
            }
        }
    }
    finish(sets, errors)
}

/// Loads one set from its text. `name` stands for the file in errors.
pub fn load_str(name: &str, text: &str) -> Result<Catalog, Errors> {
    let mut sets = Sets::default();
    let errors = sets.read(Source::new(name, text));
    finish(sets, errors)
}

fn finish(sets: Sets, errors: Vec<Error>) -> Result<Catalog, Errors> {
    if errors.is_empty() {
        Ok(sets.into_catalog())
    } else {
        Err(Errors(errors))
    }
}

/// The files of sets that a path names: itself, or those in it if it is a folder.
pub fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let file = entry.path();
        // Editors and macOS leave hidden companions beside a file, with the same extension.
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !hidden
            && !file.is_dir()
            && file
                .extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("toml"))
        {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::in_file(
        path.display(),
        format!("cannot be read: {error}"),
        "check the path and its permissions",
    )
}

pub(crate) fn read_text(path: &Path) -> Result<String, Box<Error>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Error::in_file(path.display(), problem, "split it into several files").into());
    }
    pith_model::decode_text(&bytes).map_err(|cause| {
        let mut error = Error::in_file(
            path.display(),
            "the text is not UTF-8",
            "save the file with UTF-8 encoding",
        );
        error.line = Some(cause.line);
        error.into()
    })
}
