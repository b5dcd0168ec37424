//! What can be wrong with a table. Callers tell the faults that cost one row from those that end it.

use std::io;

/// The longest name of a column that nobody asked for.
pub(crate) const MAX_NAME_BYTES: usize = 256;

pub(super) const NOT_DECODED: &str = "the text is not UTF-8, or not in the encoding given; save the \
     file as UTF-8, or name its encoding, as with --encoding windows-1252";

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
    #[error("line {line}: the object is longer than 1 MiB")]
    LongObject { line: u64 },
    #[error("line {line}: {NOT_DECODED}")]
    Encoding { line: u64 },
    #[error(
        "there is no header row and no reading; save it as CSV, with the columns' names on top"
    )]
    Empty,
    #[error(
        "there is no header: line {line} is a reading; name its {columns} columns, as with --columns a,b,c"
    )]
    NoHeader { line: u64, columns: usize },
    #[error("no line at the top has the {columns} cells that --columns names")]
    Width { columns: usize },
    #[error("line {line}: a second header has other columns than the first; split the file there")]
    OtherHeader { line: u64 },
    #[error(
        "{count} columns are called {name:?}; pick one with --map and its whole name, or rename them with --columns a,b,c"
    )]
    SameName { count: usize, name: String },
    #[error("{0} applies to a table, and this is JSON")]
    OnlyForTables(&'static str),
    #[error("this is not a table in text; save it as CSV in UTF-8, or name its --encoding")]
    NotText,
    #[error("line {line}: a column's name is longer than {MAX_NAME_BYTES} bytes; is this CSV?")]
    LongName { line: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}
