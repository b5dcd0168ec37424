//! Why a data directory cannot be opened, backed up or restored, in words for its operator.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{StoreError, embedded::layout::FORMAT};

/// Counts every failed read or write, and every finding of damage.
pub(crate) const ERRORS: &str = "pith_store_errors_total";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the data directory {0} is in use by another gateway, backup, restore or repair; stop that, or \
         give this gateway a directory of its own with --data"
    )]
    Locked(PathBuf),
    #[error(
        "{path} has format version {found}, which is newer than this release's version {FORMAT}; \
         use the release that wrote it, or a later one. If no such release has, its `format` is \
         damaged; run `pith repair`"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "{} is damaged or missing, and nothing has been changed; run `pith repair`, which keeps \
         the damaged files, saves what can be saved and says what is gone",
        Vec::from_iter(.0.iter().map(|file| file.display().to_string())).join(" or ")
    )]
    Damaged(Vec<PathBuf>),
    #[error("`{0}` under [store] cannot be 0; for no practical limit, give it a large value")]
    ZeroLimit(&'static str),
    #[error("cannot use {path}: {error}")]
    Io { path: PathBuf, error: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0} holds no gateway's data; name the data directory with --data")]
    NoData(PathBuf),
    #[error("{0} already holds data; give --replace to discard that for the backup's")]
    WouldReplace(PathBuf),
    #[error("a restore waits in {0}; start its gateway once, so that it is taken")]
    RestoreWaits(PathBuf),
    #[error("{0} is not a Pith backup")]
    NotABackup(PathBuf),
    #[error("the backup {0} is damaged or cut short; use another copy")]
    Damaged(PathBuf),
    #[error("{0}")]
    Refused(String),
    #[error("the gateway could not finish the backup; its log says why")]
    Interrupted,
    #[error("{0} belongs to another account; run this as the account that runs the gateway")]
    OtherOwner(PathBuf),
}

/// Names the file in an I/O error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> OpenError + Copy {
    move |error| OpenError::Io {
        path: path.to_owned(),
        error,
    }
}

pub(crate) fn unavailable(error: impl ToString) -> StoreError {
    StoreError::Unavailable(error.to_string())
}
