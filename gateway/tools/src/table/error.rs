//! What can be wrong with a table. Callers tell the faults that cost one row from those that end it.

use std::io;

/// The longest name of a column that nobody asked for.
pub(crate) const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The row is wrong as a whole. The rows after it can still be read.
    #[error("line {line}: {problem}")]
    Row { line: u64, problem: String },
    /// One cell is wrong. The other cells and rows can still be read.
    #[error("line {line}, column {column}: {problem}")]
    Cell {
        line: u64,
        column: String,
        problem: String,
    },
    /// A value has two readings, and so will others like it.
    #[error("line {line}, column {column}: {value:?} {doubt}")]
    Ambiguous {
        line: u64,
        column: String,
        value: String,
        doubt: &'static str,
    },
    #[error("line {line}: the row is longer than 1 MiB; look for a quote that is never closed")]
    TooLong { line: u64 },
    #[error("there is no header row with the names of the columns")]
    NoHeader,
    #[error("this is not a table in text; save it as CSV, in UTF-8")]
    NotText,
    #[error("line {line}: a column's name is longer than {MAX_NAME_BYTES} bytes; is this CSV?")]
    LongName { line: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}
