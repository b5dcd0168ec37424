//! A streaming reader for CSV as people save it.
//!
//! `layout` finds the header and the separator, `rows` cuts the text into numbered rows, and
//! `number` and `time` give every reading that one cell allows. This file picks among those
//! readings by what the rest of the table shows, and stops where nothing settles it.

mod error;
mod layout;
mod number;
mod rows;
#[cfg(test)]
mod tests;
mod time;

use std::io::Read;

use jiff::Timestamp;

pub use error::Error;
pub(crate) use error::MAX_NAME_BYTES;
pub use number::Mark;
use number::{Marks, Number};
pub use rows::Supply;
pub(crate) use rows::{MAX_ROW_BYTES, text};
use rows::{Row, Rows};
pub use time::Dates;
use time::Time;

/// What programs write in a cell of numbers or dates that has no value.
const NO_VALUE: [&str; 6] = ["na", "n/a", "#n/a", "nan", "null", "none"];

/// What the user says about a table's spelling.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Spelling {
    /// A cell that stands for no value, such as -200; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,
    /// How dates are written, where the file does not show it
    #[arg(long, value_name = "FORM")]
    pub dates: Option<Dates>,
}

/// A table, and a cursor on one of its rows. Columns are numbered as in [`Table::columns`].
pub struct Table {
    rows: Rows,
    row: Row,
    columns: Vec<String>,
    /// 1 where each row starts with a name that the header does not list, as R saves them.
    row_names: usize,
    comma_separated: bool,
    spelling: Spelling,
    missing_numbers: Vec<String>,
    /// The decimal marks that the table, and each column, has shown beyond doubt.
    marks: Marks,
    column_marks: Vec<Marks>,
    /// The order of day and month that each column has shown beyond doubt.
    orders: Vec<Option<Dates>>,
}

impl Table {
    /// Reads up to the header: the first line that `is_header` accepts or, where it accepts
    /// none, the line that looks most like one.
    pub fn open(
        source: impl Read + Send + 'static,
        supply: Supply,
        spelling: Spelling,
        is_header: impl Fn(&[String]) -> bool,
    ) -> Result<Self, Error> {
        let (layout, body) = layout::find(rows::text(source), is_header)?;
        let mut rows = Rows::new(body, layout.separator, layout.line, supply);
        let missing_numbers = spelling
            .missing
            .iter()
            .filter_map(|text| number::read(text)?.with(spelling.decimal.unwrap_or(Mark::Point)))
            .collect();
        Ok(Self {
            row_names: layout::has_row_names(&mut rows, layout.columns.len())?.into(),
            rows,
            row: Row::default(),
            comma_separated: layout.separator == b',',
            spelling,
            missing_numbers,
            marks: Marks::default(),
            column_marks: vec![Marks::default(); layout.columns.len()],
            orders: vec![None; layout.columns.len()],
            columns: layout.columns,
        })
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Moves to the next row that is not empty. False at the end of the table.
    pub fn advance(&mut self) -> Result<bool, Error> {
        if !self.rows.next(&mut self.row)? {
            return Ok(false);
        }
        let expected = self.columns.len() + self.row_names;
        if self.row.fits(expected) {
            return Ok(true);
        }
        let found = self.row.len();
        let hint = if self.row.spans_lines() {
            "; look for a quote that is never closed"
        } else if found > expected {
            "; put quotes round a cell that holds the separator"
        } else {
            ""
        };
        Err(Error::Row {
            line: self.row.line,
            problem: format!("expected {expected} cells and found {found}{hint}"),
        })
    }

    /// The line of the file on which the current row starts.
    pub fn line(&self) -> u64 {
        self.row.line
    }

    /// The cell without the spaces round it. `None` where the user calls it missing.
    pub fn text(&self, column: usize) -> Result<Option<&str>, Error> {
        let text = self.row.text(column + self.row_names).ok_or_else(|| {
            self.wrong_cell(column, "the text is not UTF-8; save the file as UTF-8")
        })?;
        Ok(Some(text).filter(|text| !self.spelling.missing.iter().any(|missing| missing == text)))
    }

    /// As [`Table::text`], but also `None` for an empty cell, `NA` and the like.
    pub fn value(&self, column: usize) -> Result<Option<&str>, Error> {
        Ok(self.text(column)?.filter(|text| {
            !text.is_empty() && !NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text))
        }))
    }

    /// The cell as a JSON number, with every digit kept.
    pub fn number(&mut self, column: usize) -> Result<Option<String>, Error> {
        let Some(text) = self.value(column)? else {
            return Ok(None);
        };
        let Some(number) = number::read(text) else {
            return Err(self.wrong_value(column, "is not a number"));
        };
        let mark = match (self.spelling.decimal, &number) {
            (Some(mark), _) => mark,
            (None, Number::Whole(_)) => Mark::Point,
            (None, &Number::Marked(mark, _)) => {
                self.marks.add(mark);
                self.column_marks[column].add(mark);
                mark
            }
            (None, &Number::Either { written, .. }) => self.settle_mark(column, written)?,
        };
        let Some(number) = number.with(mark) else {
            return Err(self.wrong_value(column, "has another decimal mark than --decimal gives"));
        };
        Ok(Some(number).filter(|number| !self.missing_numbers.contains(number)))
    }

    pub fn boolean(&mut self, column: usize) -> Result<Option<bool>, Error> {
        let Some(text) = self.value(column)? else {
            return Ok(None);
        };
        match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" => return Ok(Some(true)),
            "false" | "f" | "no" | "n" | "off" => return Ok(Some(false)),
            _ => {}
        }
        match self.number(column) {
            Ok(None) => Ok(None),
            Ok(Some(number)) if number == "0" || number == "1" => Ok(Some(number == "1")),
            Ok(Some(_)) | Err(Error::Cell { .. }) => {
                Err(self.wrong_value(column, "is none of true, false, yes, no, 1 and 0"))
            }
            Err(error) => Err(error),
        }
    }

    /// The cell as an instant. A time without a zone is UTC.
    pub fn time(&mut self, column: usize) -> Result<Option<Timestamp>, Error> {
        let Some(text) = self.value(column)? else {
            return Ok(None);
        };
        let time = match time::read(text, self.spelling.dates.or(self.orders[column])) {
            Time::Certain(time) => time,
            Time::Ordered(order, time) => {
                self.orders[column] = Some(order);
                time
            }
            Time::EitherOrder => {
                self.orders[column] = Some(self.settle_order(column)?);
                return self.time(column);
            }
            Time::ShortYear => return Err(self.ambiguous(column, time::SHORT_YEAR)),
            Time::Invalid => return self.numeric_time(column),
        };
        Ok(Some(time))
    }

    /// An error about the current row's cell in `column`.
    pub fn wrong_cell(&self, column: usize, problem: impl Into<String>) -> Error {
        Error::Cell {
            line: self.row.line,
            column: self.columns[column].clone(),
            problem: problem.into(),
        }
    }

    fn numeric_time(&mut self, column: usize) -> Result<Option<Timestamp>, Error> {
        let number = match self.number(column) {
            Ok(None) => return Ok(None),
            Ok(Some(number)) => number,
            Err(Error::Cell { .. }) => return Err(self.wrong_value(column, time::NOT_A_TIME)),
            Err(error) => return Err(error),
        };
        match time::from_number(&number, self.spelling.dates) {
            Some(time) => Ok(Some(time)),
            // Only in the first row does a stray number say something about the whole column.
            None if self.spelling.dates.is_none() && self.row.is_first => {
                Err(self.ambiguous(column, time::BARE_NUMBER))
            }
            None => Err(self.wrong_value(column, time::NOT_A_TIME)),
        }
    }

    /// The decimal mark for a cell like `1.234`, which is `written` with one mark.
    fn settle_mark(&mut self, column: usize, written: Mark) -> Result<Mark, Error> {
        if let Some(mark) = self.column_marks[column].only() {
            return Ok(mark);
        }
        if self.marks.is_empty() {
            self.marks = marks_in(&self.row);
        }
        if self.marks.is_empty() && self.comma_separated && written == Mark::Point {
            return Ok(Mark::Point);
        }
        let mut ahead = 0;
        while self.marks.is_empty()
            && let Some(row) = self.rows.peek(ahead)?
        {
            self.marks = marks_in(row);
            ahead += 1;
        }
        (self.marks.only()).ok_or_else(|| self.ambiguous(column, number::EITHER_MARK))
    }

    fn settle_order(&mut self, column: usize) -> Result<Dates, Error> {
        let mut ahead = 0;
        while let Some(row) = self.rows.peek(ahead)? {
            let text = row.text(column + self.row_names).unwrap_or_default();
            if let Time::Ordered(order, _) = time::read(text, None) {
                return Ok(order);
            }
            ahead += 1;
        }
        Err(self.ambiguous(column, time::EITHER_ORDER))
    }

    /// The start of the cell, for a message.
    fn excerpt(&self, column: usize) -> String {
        let text = self.row.text(column + self.row_names).unwrap_or_default();
        text.chars().take(60).collect()
    }

    fn wrong_value(&self, column: usize, problem: &str) -> Error {
        self.wrong_cell(column, format!("{:?} {problem}", self.excerpt(column)))
    }

    fn ambiguous(&self, column: usize, doubt: &'static str) -> Error {
        Error::Ambiguous {
            line: self.row.line,
            column: self.columns[column].clone(),
            value: self.excerpt(column),
            doubt,
        }
    }
}

fn marks_in(row: &Row) -> Marks {
    let mut marks = Marks::default();
    for index in 0..row.len() {
        if let Some(Number::Marked(mark, _)) = row.text(index).and_then(number::read) {
            marks.add(mark);
        }
    }
    marks
}
