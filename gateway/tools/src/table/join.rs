//! Finds a table's columns by name, and makes one column of several, such as a date and its time.

use pith_model::WrittenTime;

use super::Table;
use super::cell;
use super::error::Error;
use super::heading::{Heading, places};
use super::layout::SAMPLE_ROWS;

/// What a column of dates, and one of times of day, are called in the commonest languages.
const DATE_WORDS: [&str; 7] = ["date", "day", "datum", "tag", "fecha", "data", "dato"];
const CLOCK_WORDS: [&str; 10] = [
    "time", "clock", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd", "tid", "czas",
];

impl Table {
    /// The column called `name`, or a new one that joins the columns of `A+B`. Of several with
    /// that label, the one in `unit` is taken. Call this before the first row.
    pub fn locate(&mut self, name: &str, unit: &str) -> Result<Option<usize>, Error> {
        if let Some(column) = self.only_column(name, unit)? {
            return Ok(Some(column));
        }
        let parts = name
            .split('+')
            .map(|part| self.only_column(part.trim(), ""));
        let parts: Option<Vec<_>> = parts.collect::<Result<_, _>>()?;
        Ok(parts.map(|parts| self.join(parts)))
    }

    fn only_column(&self, name: &str, unit: &str) -> Result<Option<usize>, Error> {
        let found = places(name, &self.columns[..self.width]);
        let in_unit = |&place: &usize| !unit.is_empty() && self.columns[place].unit == unit;
        let fitting: Vec<_> = found.iter().copied().filter(in_unit).collect();
        match (&found[..], &fitting[..]) {
            ([], _) => Ok(None),
            ([only], _) | (_, [only]) => Ok(Some(*only)),
            _ => Err(Error::SameName {
                count: found.len(),
                name: name.into(),
            }),
        }
    }

    /// A new column, whose cells are those of `parts` with a space between them.
    pub fn join(&mut self, parts: Vec<usize>) -> usize {
        let headings: Vec<_> = parts.iter().map(|&part| &self.columns[part]).collect();
        let texts: Vec<_> = headings.iter().map(|heading| &*heading.text).collect();
        let zoned = headings.iter().find(|heading| heading.zone().is_some());
        self.columns.push(Heading {
            text: texts.join("+"),
            label: headings
                .last()
                .map(|it| it.label.clone())
                .unwrap_or_default(),
            unit: zoned
                .map(|it| format!("{} {}", it.text, it.unit))
                .unwrap_or_default(),
        });
        self.shown.push(Default::default());
        self.joins.push((parts, None));
        self.columns.len() - 1
    }

    /// The columns of the file that `column` is made of.
    pub fn parts(&self, column: usize) -> Vec<usize> {
        match column.checked_sub(self.width) {
            Some(join) => self.joins[join].0.clone(),
            None => vec![column],
        }
    }

    /// Each column of dates, with the column that its name and its first cells show to hold their
    /// times of day. Call this before the first row.
    pub fn dates_and_clocks(&mut self) -> Result<Vec<[usize; 2]>, Error> {
        let dates = self.columns_of(|text| cell::is_dated(text) && !text.contains(':'))?;
        let mut clocks = self.columns_of(WrittenTime::is_clock)?;
        // `Start Date` belongs to `Start Time`.
        let rest = |column: usize, known: &[&str]| {
            let words = self.columns[column].words();
            let word = known
                .iter()
                .filter(|word| words.contains(**word))
                .max_by_key(|it| it.len())?;
            let rest = words
                .replacen(word, "", 1)
                .replace("utc", "")
                .replace("local", "");
            Some(rest.trim_matches('_').to_owned())
        };
        let mut pairs = Vec::new();
        for date in dates {
            let own = rest(date, &DATE_WORDS);
            let is_partner = |&clock: &usize| own.is_some() && rest(clock, &CLOCK_WORDS) == own;
            if let Some(index) = clocks.iter().position(is_partner) {
                pairs.push([date, clocks.remove(index)]);
            } else if let [clock] = clocks[..] {
                let [date, clock] = [date, clock].map(|column| &self.columns[column].text);
                self.notes.push(format!(
                    "{date:?} has dates alone; if {clock:?} has their times of day, add --map \"FIELD={date}+{clock}\""
                ));
            }
        }
        Ok(pairs)
    }

    /// The columns whose first value passes the test.
    fn columns_of(&mut self, test: fn(&str) -> bool) -> Result<Vec<usize>, Error> {
        let mut found = Vec::new();
        for column in 0..self.width {
            for row in 0..SAMPLE_ROWS {
                let text = self.peek_cell(row, column)?.unwrap_or_default();
                if !cell::is_no_value(&text) {
                    found.extend(test(&text).then_some(column));
                    break;
                }
            }
        }
        Ok(found)
    }
}
