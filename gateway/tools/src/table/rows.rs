//! Cuts text into rows that know their line, and holds those that were read ahead.

use std::collections::VecDeque;
use std::io::{self, Read, Take};

use csv::ByteRecord;

use super::error::Error;
use super::text::{MAX_ROW_BYTES, Text};

/// How far a doubtful value is followed down a file: a month of readings, one every ten seconds.
const MAX_AHEAD_ROWS: usize = 300_000;
const MAX_AHEAD_BYTES: usize = 64 << 20;

/// Whether rows that have not been asked for yet can be had without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// A file: later rows may settle the spelling of an earlier one.
    Stored,
    /// A pipe: each row is handed over as soon as it arrives.
    Live,
}

pub(super) fn csv_reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text)
}

/// A cell without the spaces round it. Quotes that follow a space are left in by the CSV reader.
///
/// Fixed-width exports pad with NULs, files that were joined have a byte-order mark inside, and DOS
/// ends a file with Ctrl-Z.
fn trim(cell: &str) -> &str {
    if let [first, .., last] = cell.as_bytes()
        && first.is_ascii_graphic()
        && last.is_ascii_graphic()
    {
        return cell;
    }
    let trimmed =
        cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}' | '\x1a'));
    let quoted = (trimmed.strip_prefix('"')).and_then(|rest| rest.strip_suffix('"'));
    quoted
        .filter(|_| cell.starts_with([' ', '\u{feff}']))
        .unwrap_or(trimmed)
}

pub(super) fn lossy(cells: &ByteRecord) -> Vec<String> {
    let text = |cell| trim(&String::from_utf8_lossy(cell)).to_owned();
    cells.iter().map(text).collect()
}

#[derive(Default)]
pub(super) struct Row {
    pub line: u64,
    cells: ByteRecord,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// `None` for a cell that is absent or not UTF-8.
    pub fn text(&self, index: usize) -> Option<&str> {
        str::from_utf8(self.cells.get(index)?).ok().map(trim)
    }

    /// Every cell, with an empty one for each that is not UTF-8.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.text(index).unwrap_or_default())
    }

    pub fn lossy(&self) -> Vec<String> {
        lossy(&self.cells)
    }

    /// The cells of `columns`, counted from `skip`, with a space between them.
    pub fn joined(&self, columns: &[usize], skip: usize) -> Option<String> {
        let cells = columns.iter().map(|column| self.text(column + skip));
        Some(cells.collect::<Option<Vec<_>>>()?.join(" ").trim().into())
    }

    /// Whether it has NULs, other than those that pad a cell which a separator then ends.
    pub fn runs_into_nuls(&self) -> bool {
        let has_inner = |cell: &[u8]| cell.windows(2).any(|pair| pair[0] == 0 && pair[1] != 0);
        let ends_in_nuls = || {
            self.cells
                .iter()
                .next_back()
                .is_some_and(|last| last.contains(&0))
        };
        self.cells.as_slice().contains(&0) && (self.cells.iter().any(has_inner) || ends_in_nuls())
    }

    /// Splits off a whole row of `width` cells that a logger wrote after a power cut's NULs.
    fn split_at_nuls(&mut self, width: usize) -> Option<Self> {
        let index = self.len().checked_sub(width)?;
        let cell = self.cells.get(index)?;
        let start = cell.windows(2).rposition(|pair| pair == [0, 0])? + 2;
        let first = Some(&cell[start..]).filter(|first| !first.is_empty())?;
        let cells = [first].into_iter().chain(self.cells.iter().skip(index + 1));
        let after = Self {
            line: self.line,
            cells: cells.collect(),
        };
        self.cells.truncate(index + 1);
        Some(after)
    }

    /// The number of cells up to the last one that holds something.
    pub fn filled(&self) -> usize {
        let last = (0..self.len()).rfind(|&index| self.text(index) != Some(""));
        last.map_or(0, |index| index + 1)
    }

    pub fn fits(&self, width: usize) -> bool {
        self.len() >= width && self.filled() <= width
    }

    pub fn spans_lines(&self) -> bool {
        self.cells.as_slice().contains(&b'\n')
    }
}

pub(super) struct Rows {
    reader: csv::Reader<Take<Text>>,
    header_line: u64,
    width: usize,
    supply: Supply,
    /// Whether a pipe has given the one row that may be looked at before it is asked for.
    started: bool,
    /// The row that shared its line with the last one read.
    split_off: Option<Row>,
    ahead: VecDeque<Row>,
    ahead_bytes: usize,
}

impl Rows {
    pub fn new(body: Text, separator: u8, header_line: u64, width: usize, supply: Supply) -> Self {
        Self {
            reader: csv_reader(body.take(0), separator),
            header_line,
            width,
            supply,
            started: false,
            split_off: None,
            ahead: VecDeque::new(),
            ahead_bytes: 0,
        }
    }

    pub fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        let Some(first) = self.ahead.pop_front() else {
            return self.read(row);
        };
        self.ahead_bytes -= first.cells.as_slice().len();
        *row = first;
        Ok(true)
    }

    /// Drops the next row, which is not a reading.
    pub fn drop_first(&mut self) -> Result<(), Error> {
        self.next(&mut Row::default())?;
        self.started = !self.ahead.is_empty();
        Ok(())
    }

    /// The row `index` places after the current one, if it is within reach.
    pub fn peek(&mut self, index: usize) -> Result<Option<&Row>, Error> {
        while self.ahead.len() <= index && self.may_read_ahead() {
            let mut row = Row::default();
            if !self.read(&mut row)? {
                break;
            }
            self.ahead_bytes += row.cells.as_slice().len();
            self.ahead.push_back(row);
        }
        Ok(self.ahead.get(index))
    }

    fn may_read_ahead(&self) -> bool {
        match self.supply {
            Supply::Live => !self.started,
            Supply::Stored => {
                self.ahead.len() < MAX_AHEAD_ROWS && self.ahead_bytes < MAX_AHEAD_BYTES
            }
        }
    }

    fn read(&mut self, row: &mut Row) -> Result<bool, Error> {
        if let Some(after) = self.split_off.take() {
            *row = after;
            return Ok(true);
        }
        loop {
            let earliest = self.header_line + self.reader.position().line();
            let start = self.reader.position().byte();
            // With room for what the reader takes in beyond the row.
            self.reader.get_mut().set_limit(2 * MAX_ROW_BYTES);
            let found = (self.reader.read_byte_record(&mut row.cells)).map_err(io::Error::from)?;
            if self.reader.position().byte() - start > MAX_ROW_BYTES {
                return Err(Error::TooLong { line: earliest });
            }
            if !found {
                return Ok(false);
            }
            if row.filled() > 0 {
                // The reader skips blank lines unseen, so count back from the end of the row.
                let inner = row.cells.as_slice().iter().filter(|&&byte| byte == b'\n');
                let after = self.header_line + self.reader.position().line();
                row.line = earliest.max(after.saturating_sub(1 + inner.count() as u64));
                self.split_off = row.split_at_nuls(self.width);
                self.started = true;
                return Ok(true);
            }
        }
    }
}
