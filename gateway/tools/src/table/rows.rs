//! Cuts text into rows that know their line, and holds those that were read ahead.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Take};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Error;

/// 1 MiB, and the line feed.
pub(crate) const MAX_ROW_BYTES: u64 = (1 << 20) + 1;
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

pub(crate) type Text = Box<dyn BufRead + Send>;

/// The source without its byte-order mark, and with `\n` at the end of every line.
pub(crate) fn text(source: impl Read + Send + 'static) -> Text {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source);
    Box::new(BufReader::new(LineFeeds {
        source: decoded.chain(&b"\n"[..]),
        after_return: false,
    }))
}

/// Turns `\r\n` and `\r` into `\n`, the only line end that the CSV reader counts.
struct LineFeeds<R> {
    source: R,
    after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.source.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                if !(byte == b'\n' && self.after_return) {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

pub(super) fn csv_reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text)
}

/// A cell without the spaces round it. Quotes that follow a space are left in by the CSV reader.
pub(super) fn trim(cell: &str) -> &str {
    let trimmed = cell.trim();
    let quoted = (trimmed.strip_prefix('"')).and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

#[derive(Default)]
pub(super) struct Row {
    pub line: u64,
    pub is_first: bool,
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
    supply: Supply,
    started: bool,
    ahead: VecDeque<Row>,
    ahead_bytes: usize,
}

impl Rows {
    pub fn new(body: Text, separator: u8, header_line: u64, supply: Supply) -> Self {
        Self {
            reader: csv_reader(body.take(0), separator),
            header_line,
            supply,
            started: false,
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
                row.is_first = !self.started;
                self.started = true;
                return Ok(true);
            }
        }
    }
}
