//! The streaming readers of files as people and loggers save them: CSV, and JSON in `json`.
//! `pith pub`, `pith schema infer` and `pith device import` all read through them.
//!
//! `layout` finds the header and the separator, and `rows` cuts the text into numbered rows. This
//! file moves from reading to reading, `join` finds columns, and `values` reads their cells.

mod cell;
mod error;
pub mod heading;
mod join;
pub mod json;
mod layout;
mod number;
mod options;
mod rows;
#[cfg(test)]
mod tests;
mod text;
mod time;
pub mod unit;
mod values;

use std::collections::HashSet;
use std::io::Read;

use cell::Sort;
pub use error::Error;
pub(crate) use error::MAX_NAME_BYTES;
use heading::Heading;
pub use number::Mark;
use number::Marks;
pub use options::{Mapping, Spelling};
pub use rows::Supply;
use rows::{Row, Rows};
pub(crate) use text::text;
pub use time::Dates;
use values::Shown;

/// What a spreadsheet's row of sums starts with. Only the first few cannot be a state or a place.
const SUMMARIES: [&str; 13] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "summe",
    "gesamt",
    "sum",
    "average",
    "avg",
    "mean",
    "mittelwert",
    "min",
    "max",
];
const PLAIN_SUMMARIES: usize = 6;

/// A table, and a cursor on one of its rows. Columns are numbered as in [`Table::columns`].
pub struct Table {
    rows: Rows,
    row: Row,
    supply: Supply,
    /// The file's `width` columns, and then one for each of `joins`.
    columns: Vec<Heading>,
    width: usize,
    /// The parts of each joined column, and its cell in the current row.
    joins: Vec<(Vec<usize>, Option<String>)>,
    header_line: u64,
    /// The cells of each line above the first reading.
    top: HashSet<Vec<String>>,
    /// The first cell of the last reading.
    last_start: Option<String>,
    /// 1 where each row starts with a name that the header does not list, as R saves them.
    row_names: usize,
    comma_separated: bool,
    spelling: Spelling,
    missing_numbers: Vec<String>,
    /// The decimal marks that the whole table has shown beyond doubt.
    marks: Marks,
    shown: Vec<Shown>,
    notes: Vec<String>,
}

impl Table {
    /// Reads up to the first reading. The header is the first line that `is_header` accepts or,
    /// where it accepts none, the line that looks most like one.
    pub fn open(
        source: impl Read + Send + 'static,
        supply: Supply,
        spelling: Spelling,
        is_header: impl Fn(&[Heading]) -> bool,
    ) -> Result<Self, Error> {
        let text = text::decoded(source, spelling.encoding);
        let (mut layout, body) = match spelling.columns.is_empty() {
            true => layout::find(text, is_header)?,
            false => layout::with_names(text, &spelling.columns, supply)?,
        };
        let width = layout.columns.len();
        let mut rows = Rows::new(body, layout.separator, layout.line, width, supply);
        let row_names = layout::has_row_names(&mut rows, &layout)?.into();
        layout::take_units(&mut rows, &mut layout, row_names)?;
        let missing_numbers = spelling
            .missing
            .iter()
            .filter_map(|text| number::read(text)?.with(spelling.decimal.unwrap_or(Mark::Point)))
            .collect();
        let is_replaced = layout.line > 0 && !spelling.columns.is_empty();
        let replaced = format!("line {} is a header, which --columns replaces", layout.line);
        Ok(Self {
            rows,
            row: Row::default(),
            supply,
            columns: layout.columns,
            width,
            joins: Vec::new(),
            header_line: layout.line,
            top: layout.top.into_iter().collect(),
            last_start: None,
            row_names,
            comma_separated: layout.separator == b',',
            spelling,
            missing_numbers,
            marks: Marks::default(),
            shown: vec![Shown::default(); width],
            notes: is_replaced.then_some(replaced).into_iter().collect(),
        })
    }

    /// The columns of the file.
    pub fn columns(&self) -> &[Heading] {
        &self.columns[..self.width]
    }

    /// The heading of a column of the file, or of a joined one.
    pub fn heading(&self, column: usize) -> &Heading {
        &self.columns[column]
    }

    /// Refuses a heading that is not text in the file's encoding.
    pub fn check_heading(&self, column: usize) -> Result<(), Error> {
        let line = self.header_line;
        match self.columns[column].is_damaged() {
            true => Err(Error::Encoding { line }),
            false => Ok(()),
        }
    }

    /// What the user should be told about the rows so far, though nothing is wrong with them.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Moves to the next row that holds a reading. False at the end of the table.
    pub fn advance(&mut self) -> Result<bool, Error> {
        loop {
            if !self.rows.next(&mut self.row)? {
                return Ok(false);
            }
            if !self.is_header_again()? && !self.is_remark() && !self.is_summary()? {
                break;
            }
        }
        self.check_row()?;
        for (parts, cell) in &mut self.joins {
            *cell = self.row.joined(parts, self.row_names);
        }
        let start = self.row.text(self.row_names).unwrap_or_default();
        start.clone_into(self.last_start.get_or_insert_default());
        Ok(true)
    }

    /// A logger writes its header at each start, and files that were joined each have theirs.
    fn is_header_again(&self) -> Result<bool, Error> {
        let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
        let is_usual =
            |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) || is_number(text);
        // Most readings are told from a header at a glance.
        if self.row.fits(self.width + self.row_names)
            && self.row.texts().next().is_some_and(is_usual)
        {
            let first = self.columns.first().map(|heading| &*heading.text);
            if self.row.text(0) != first {
                return Ok(false);
            }
        }
        let cells = layout::without_empty_end(self.row.lossy());
        if self.top.contains(&cells) {
            return Ok(true);
        }
        if cells.iter().any(|cell| Sort::of(cell).is_data()) {
            return Ok(false);
        }
        let is_same = |cell: &String, heading: &Heading| cell.eq_ignore_ascii_case(&heading.text);
        if cells.len() == self.width && cells.iter().zip(self.columns()).all(|(a, b)| is_same(a, b))
        {
            return Ok(true);
        }
        let is_name =
            |cell: &&String| !cell.is_empty() && self.columns().iter().any(|it| is_same(cell, it));
        let names = cells.iter().filter(is_name).count();
        match names > 1 || names == 1 && cells.len() == self.width && self.follows_data() {
            true => Err(Error::OtherHeader { line: self.line() }),
            false => Ok(false),
        }
    }

    /// Whether the last reading started with a number or a time.
    fn follows_data(&self) -> bool {
        (self.last_start.as_deref()).is_some_and(|start| Sort::of(start).is_data())
    }

    /// A comment, or the fence of a table that was copied from Markdown.
    fn is_remark(&self) -> bool {
        let first = self.row.text(0).unwrap_or_default();
        let is_comment =
            first.starts_with("# ") && (self.follows_data() || self.row.len() < self.width);
        is_comment || first.starts_with("```") && self.row.len() == 1
    }

    /// Whether the row sums up those above it. It gets a note if so.
    fn is_summary(&mut self) -> Result<bool, Error> {
        let first = self.row.texts().find(|text| !text.is_empty());
        let first = first.unwrap_or_default().trim_end_matches(':');
        let Some(word) = (SUMMARIES.iter()).position(|word| word.eq_ignore_ascii_case(first))
        else {
            return Ok(false);
        };
        let note = format!(
            "line {}: the row {first:?} is left out, as a summary",
            self.line()
        );
        let start = self.row.text(self.row_names).unwrap_or_default();
        let is_label = start.starts_with(first) || start.is_empty() && word < PLAIN_SUMMARIES;
        // In a column of words, such a word may be a value, except below all the others.
        let is_last_word = word < PLAIN_SUMMARIES
            && self.supply == Supply::Stored
            && (self.last_start.as_deref()).is_some_and(|last| !last.eq_ignore_ascii_case(first));
        let is_summary =
            is_label && (self.follows_data() || is_last_word && self.rows.peek(0)?.is_none());
        self.notes.extend(is_summary.then_some(note));
        Ok(is_summary)
    }

    fn check_row(&self) -> Result<(), Error> {
        let (expected, found) = (self.width + self.row_names, self.row.len());
        let problem = if self.row.runs_into_nuls() {
            "the row runs into NULs, as after a power cut, and may have lost digits".into()
        } else if self.row.fits(expected) {
            return Ok(());
        } else {
            let hint = if self.row.spans_lines() {
                "look for a quote that is never closed"
            } else if found > expected {
                "put quotes round a cell that holds the separator, or look for a line that was cut short and runs into the next"
            } else {
                "the line may have been cut short"
            };
            format!("expected {expected} cells and found {found}; {hint}")
        };
        let line = self.line();
        Err(Error::Row { line, problem })
    }

    /// The line of the file on which the current row starts.
    pub fn line(&self) -> u64 {
        self.row.line
    }

    /// An error about the current row's cell in `column`.
    pub fn wrong_cell(&self, column: usize, problem: impl Into<String>) -> Error {
        Error::Cell {
            line: self.row.line,
            column: self.columns[column].text.clone(),
            problem: problem.into(),
        }
    }

    /// `None` for a cell that is not UTF-8.
    fn cell(&self, column: usize) -> Option<&str> {
        match column.checked_sub(self.width) {
            Some(join) => self.joins[join].1.as_deref(),
            None => self.row.text(column + self.row_names),
        }
    }

    /// The cell `ahead` rows after the current one, if that row is within reach.
    fn peek_cell(&mut self, ahead: usize, column: usize) -> Result<Option<String>, Error> {
        let (parts, skip) = (self.parts(column), self.row_names);
        let row = self.rows.peek(ahead)?;
        Ok(row.map(|row| row.joined(&parts, skip).unwrap_or_default()))
    }
}
