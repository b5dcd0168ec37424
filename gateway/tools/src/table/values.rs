//! The cells of a table's current row as text, numbers, booleans and times. Where a cell has two
//! readings, the rest of the table picks one, or the table ends with an error.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use pith_model::{DateOrder, Spelled, WrittenTime};

use super::Table;
use super::cell;
use super::error::{Error, NOT_DECODED};
use super::heading::StatedZone;
use super::number::{self, Mark, Marks, Number};
use super::rows::{Row, Supply};
use super::time::{self, Ahead, Course, Dates, Doubt};

/// What one column has shown beyond doubt.
#[derive(Clone, Default)]
pub(super) struct Shown {
    marks: Marks,
    order: Option<DateOrder>,
    zone: Option<TimeZone>,
    course: Course,
}

impl Table {
    /// The cell without the spaces round it. `None` where the user calls it missing.
    ///
    /// Text that is not in the file's encoding ends a file, since other cells will be like it. On a
    /// pipe it costs one row, since it may be noise on a serial line.
    pub fn text(&self, column: usize) -> Result<Option<&str>, Error> {
        self.sound_text(column).map_err(|error| match self.supply {
            Supply::Stored => Error::Encoding { line: self.line() },
            Supply::Live => error,
        })
    }

    fn sound_text(&self, column: usize) -> Result<Option<&str>, Error> {
        let is_sound = |text: &&str| {
            self.spelling.encoding.is_none() || !text.contains(char::REPLACEMENT_CHARACTER)
        };
        let text = self.cell(column).filter(is_sound);
        let text = text.ok_or_else(|| self.wrong_cell(column, NOT_DECODED))?;
        Ok(Some(text).filter(|text| !self.spelling.missing.iter().any(|missing| missing == text)))
    }

    /// As [`Table::text`], but also `None` for an empty cell, `NA` and the like.
    pub fn value(&self, column: usize) -> Result<Option<&str>, Error> {
        Ok((self.sound_text(column)?).filter(|text| !cell::is_no_value(text)))
    }

    /// The cell as a JSON number, with every digit kept.
    pub fn number(&mut self, column: usize) -> Result<Option<String>, Error> {
        self.read_number(column, false)
    }

    /// The same in a column of whole numbers, where `1,200` can only be 1200.
    pub fn whole_number(&mut self, column: usize) -> Result<Option<String>, Error> {
        self.read_number(column, true)
    }

    fn read_number(&mut self, column: usize, is_whole: bool) -> Result<Option<String>, Error> {
        let Some(text) = self.value(column)? else {
            return Ok(None);
        };
        let Some(number) = number::read(text) else {
            let inner = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
            let problem = inner.and_then(number::read).map(|_| number::BRACKETS);
            return Err(self.wrong_value(column, problem.unwrap_or("is not a number")));
        };
        let mark = match (self.spelling.decimal, &number) {
            (Some(mark), _) => mark,
            (None, Number::Whole(_)) => Mark::Point,
            (None, &Number::Marked(mark, _)) => {
                self.marks.add(mark);
                self.shown[column].marks.add(mark);
                mark
            }
            (None, Number::Either { point, .. }) if is_whole && point.contains('.') => Mark::Comma,
            (None, Number::Either { comma, .. }) if is_whole && comma.contains('.') => Mark::Point,
            (None, &Number::Either { written, .. }) => {
                // Programs that put commas between cells write a decimal point, but not in a count.
                let is_usual = self.comma_separated && written == Mark::Point && !is_whole;
                self.settle_mark(column, is_usual)?
            }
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
        match (self.number(column)).map(|number| number.map(|it| it.parse::<f64>())) {
            Ok(None) => Ok(None),
            Ok(Some(Ok(number))) if number == 0.0 || number == 1.0 => Ok(Some(number == 1.0)),
            Ok(Some(_)) | Err(Error::Cell { .. }) => {
                Err(self.wrong_value(column, "is none of true, false, yes, no, 1 and 0"))
            }
            Err(error) => Err(error),
        }
    }

    /// The cell as an instant. A time without a zone is in that of its heading, or else in that of
    /// `--zone`, or else in UTC.
    pub fn time(&mut self, column: usize) -> Result<Option<Timestamp>, Error> {
        let Some(written) = self.written_time(column)? else {
            return Ok(None);
        };
        let zone = match written.offset {
            Some(_) => TimeZone::UTC,
            None => self.zone(column)?,
        };
        let (time, is_repeated) = match time::instant(written, &zone) {
            Ok(time) => (time, false),
            Err(Doubt::OutOfRange) => return Err(self.wrong_value(column, time::NOT_A_TIME)),
            Err(Doubt::Skipped) => return Err(self.ambiguous(column, time::SKIPPED)),
            Err(Doubt::Repeated(both)) => {
                let ahead = match self.shown[column].course.needs_ahead(both) {
                    true => self.times_ahead(column, &zone)?,
                    false => Ahead::default(),
                };
                let chosen = (self.shown[column].course).choose(written.civil(), both, &ahead);
                (
                    chosen.ok_or_else(|| self.ambiguous(column, time::REPEATED))?,
                    true,
                )
            }
        };
        self.shown[column].course.add(time, is_repeated);
        Ok(Some(time))
    }

    fn order(&self, column: usize) -> Option<DateOrder> {
        (self.spelling.dates.and_then(Dates::order)).or(self.shown[column].order)
    }

    fn written_time(&mut self, column: usize) -> Result<Option<WrittenTime>, Error> {
        let Some(text) = self.value(column)? else {
            return Ok(None);
        };
        let time = match WrittenTime::spelled(text, self.order(column)) {
            Spelled::Certain(time) => time,
            Spelled::Ordered(order, time) => {
                self.shown[column].order = Some(order);
                time
            }
            Spelled::EitherOrder => {
                self.shown[column].order = Some(self.settle_order(column)?);
                return self.written_time(column);
            }
            Spelled::ShortYear => return Err(self.ambiguous(column, time::SHORT_YEAR)),
            Spelled::Invalid => return self.numeric_time(column),
        };
        if time.clock.is_none() && column >= self.width {
            return Err(self.wrong_value(column, "lacks its time of day"));
        }
        Ok(Some(time))
    }

    fn numeric_time(&mut self, column: usize) -> Result<Option<WrittenTime>, Error> {
        let number = match self.number(column) {
            Ok(None) => return Ok(None),
            Ok(Some(number)) => number,
            Err(Error::Cell { .. }) => return Err(self.wrong_value(column, time::NOT_A_TIME)),
            Err(error) => return Err(error),
        };
        match time::from_number(&number, self.spelling.dates) {
            Some(time) => Ok(Some(time)),
            // Only at the top does a stray number say something about the whole column.
            None if self.spelling.dates.is_none() && !self.shown[column].course.has_begun() => {
                Err(self.ambiguous(column, time::BARE_NUMBER))
            }
            None => Err(self.wrong_value(column, time::NOT_A_TIME)),
        }
    }

    fn zone(&mut self, column: usize) -> Result<TimeZone, Error> {
        if let Some(zone) = &self.shown[column].zone {
            return Ok(zone.clone());
        }
        let heading = &self.columns[column];
        let zone = match (heading.zone(), self.spelling.zone.clone()) {
            (Some(StatedZone::Certain(stated)), given) => {
                if given.is_some_and(|given| given != stated) {
                    let name = &heading.text;
                    let note = format!("{name:?} states its own zone, so --zone does not apply");
                    self.notes.push(note);
                }
                stated
            }
            (Some(StatedZone::Vague), None) => return Err(self.ambiguous(column, time::VAGUE_ZONE)),
            (_, given) => given.unwrap_or(TimeZone::UTC),
        };
        Ok(self.shown[column].zone.insert(zone).clone())
    }

    /// The rows below the current one, up to the first whose time the zone does not repeat.
    fn times_ahead(&mut self, column: usize, zone: &TimeZone) -> Result<Ahead, Error> {
        let (mut ahead, mut index) = (Ahead::default(), 0);
        while ahead.beyond.is_none()
            && let Some(text) = self.peek_cell(index, column)?
        {
            index += 1;
            let written = match WrittenTime::spelled(&text, self.order(column)) {
                Spelled::Certain(time) | Spelled::Ordered(_, time) => Some(time),
                _ => time::from_number(&text.replace(',', "."), self.spelling.dates),
            };
            match written.map(|time| (time, time::instant(time, zone))) {
                Some((time, Err(Doubt::Repeated(_)))) => ahead.within.push(time.civil()),
                Some((_, instant)) => ahead.beyond = instant.ok(),
                None => {}
            }
        }
        Ok(ahead)
    }

    /// The decimal mark for a cell like `1.234`. A point that `is_usual` stands unless the table
    /// has shown otherwise.
    fn settle_mark(&mut self, column: usize, is_usual: bool) -> Result<Mark, Error> {
        if let Some(mark) = self.shown[column].marks.only() {
            return Ok(mark);
        }
        if self.marks.is_empty() {
            self.marks = marks_in(&self.row);
        }
        if self.marks.is_empty() && is_usual {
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

    fn settle_order(&mut self, column: usize) -> Result<DateOrder, Error> {
        let mut ahead = 0;
        while let Some(text) = self.peek_cell(ahead, column)? {
            if let Spelled::Ordered(order, _) = WrittenTime::spelled(&text, None) {
                return Ok(order);
            }
            ahead += 1;
        }
        Err(self.ambiguous(column, time::EITHER_ORDER))
    }

    /// The start of the cell, for a message.
    fn excerpt(&self, column: usize) -> String {
        let text = self.cell(column).unwrap_or_default();
        text.chars().take(60).collect()
    }

    fn wrong_value(&self, column: usize, problem: &str) -> Error {
        self.wrong_cell(column, format!("{:?} {problem}", self.excerpt(column)))
    }

    fn ambiguous(&self, column: usize, doubt: &'static str) -> Error {
        Error::Ambiguous {
            line: self.line(),
            column: self.columns[column].text.clone(),
            value: self.excerpt(column),
            doubt,
        }
    }
}

fn marks_in(row: &Row) -> Marks {
    let mut marks = Marks::default();
    for text in row.texts() {
        if let Some(Number::Marked(mark, _)) = number::read(text) {
            marks.add(mark);
        }
    }
    marks
}
