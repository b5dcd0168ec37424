//! Finds a table's header, its separator, and the rows at its top that are not readings.

use std::cmp::Reverse;
use std::io::{BufRead, Cursor, Read};

use super::cell::Sort;
use super::error::{Error, MAX_NAME_BYTES};
use super::heading::Heading;
use super::rows::{self, Rows, Supply};
use super::text::{MAX_ROW_BYTES, Text};
use super::unit;

/// Commas come after the others, since they also occur inside numbers.
const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// The header lies within this many lines of the top.
const MAX_HEAD_LINES: usize = 200;
/// How many lines a quoted cell at the top is followed over.
const MAX_CELL_LINES: usize = 8;
/// How many of the first rows show what a table is like.
pub(super) const SAMPLE_ROWS: usize = 20;

pub(super) struct Layout {
    pub separator: u8,
    /// The header's line, or 0 in a table that has none.
    pub line: u64,
    pub columns: Vec<Heading>,
    /// The cells of the lines down to the header, which a logger writes again at each start.
    pub top: Vec<Vec<String>>,
    pub has_quoted_header: bool,
}

/// The first lines of the text.
struct Head {
    text: Text,
    lines: Vec<Vec<u8>>,
}

impl Head {
    /// Reads a line, with those that a quoted cell in it runs on to.
    fn read_line(&mut self) -> Result<Option<&[u8]>, Error> {
        if self.lines.len() == MAX_HEAD_LINES {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        for _ in 0..MAX_CELL_LINES {
            let room = MAX_ROW_BYTES + 1 - bytes.len() as u64;
            self.text
                .by_ref()
                .take(room)
                .read_until(b'\n', &mut bytes)?;
            if bytes.len() as u64 > MAX_ROW_BYTES {
                let line = line_after(&self.lines);
                return Err(Error::TooLong { line });
            }
            if !ends_in_quotes(&bytes) {
                break;
            }
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        self.lines.push(bytes);
        Ok(self.lines.last().map(Vec::as_slice))
    }

    /// The layout of a table whose header is the last of the first `line` lines, and the text below that.
    fn cut(self, separator: u8, line: usize, names: &[String]) -> (Layout, Text) {
        let (top, below) = self.lines.split_at(line);
        let layout = Layout {
            separator,
            line: line_after(top) - 1,
            columns: headings(names),
            top: top.iter().map(|line| names_in(line, separator)).collect(),
            has_quoted_header: top.last().is_some_and(|line| line.starts_with(b"\"")),
        };
        (
            layout,
            Box::new(Cursor::new(below.concat()).chain(self.text)),
        )
    }

    /// Refuses a header that has a reading right above it, since that reading would be lost.
    fn check_above(&self, separator: u8, index: usize) -> Result<(), Error> {
        let sorts = |index: usize| sorts(&names_in(&self.lines[index], separator));
        let is_reading = |above: &usize| {
            let (above, width) = (sorts(*above), sorts(index).len());
            let data = above.iter().filter(|sort| sort.is_data()).count();
            // A row of numbers from 1 on, or of dates, may also label the columns.
            above.len() == width
                && above[0].is_data()
                && (data > 1 || above[0] == Sort::Time)
                && width > 1
        };
        match (0..index).rev().take_while(is_reading).last() {
            Some(first) => Err(no_header(&self.lines, first, separator)),
            None => Ok(()),
        }
    }
}

/// Returns the layout, and the text below the header.
pub(super) fn find(
    text: Text,
    is_header: impl Fn(&[Heading]) -> bool,
) -> Result<(Layout, Text), Error> {
    let lines = Vec::new();
    let mut head = Head { text, lines };
    let (index, separator) = loop {
        let Some(line) = head.read_line()? else {
            break guess(&head.lines)?;
        };
        let recognised = SEPARATORS
            .into_iter()
            .map(|separator| (separator, headings(&names_in(line, separator))))
            .filter(|(_, columns)| is_header(columns))
            .min_by_key(|(_, columns)| Reverse(columns.len()));
        if let Some((separator, _)) = recognised {
            break (head.lines.len() - 1, separator);
        }
    };
    head.check_above(separator, index)?;
    let names = names_in(&head.lines[index], separator);
    Ok(head.cut(separator, index + 1, &names))
}

/// The same for a table whose columns the user has named. The names replace a header, if a file
/// has one after all.
pub(super) fn with_names(
    text: Text,
    names: &[String],
    supply: Supply,
) -> Result<(Layout, Text), Error> {
    let lines = Vec::new();
    let mut head = Head { text, lines };
    let fits = |line: &[u8], separator| {
        let filled = names_in(line, separator).len();
        (1..=names.len()).contains(&filled) && split(line, separator).len() >= names.len()
    };
    let separator = loop {
        let columns = names.len();
        let line = head.read_line()?.ok_or(Error::Width { columns })?;
        if let Some(separator) = SEPARATORS.into_iter().find(|&it| fits(line, it)) {
            break separator;
        }
    };
    let line = head.lines.len();
    let sorts = |line: &[u8]| sorts(&split(line, separator));
    let first = sorts(&head.lines[line - 1]);
    let mut is_header = false;
    if supply == Supply::Stored && !first.iter().any(|sort| sort.is_data()) {
        // A row of units may come between.
        for _ in 0..2 {
            let next = head.read_line()?.map(sorts).unwrap_or_default();
            let mut pairs = first.iter().zip(&next).filter(|(_, next)| next.is_data());
            is_header |= pairs.any(|(first, _)| *first == Sort::Word);
        }
    }
    let (mut layout, body) = head.cut(separator, if is_header { line } else { 0 }, names);
    layout.top.push(names.to_vec());
    Ok((layout, body))
}

/// The index of the likeliest header, and its separator.
fn guess(head: &[Vec<u8>]) -> Result<(usize, u8), Error> {
    let is_binary = |bytes: &Vec<u8>| {
        let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        bytes.iter().any(is_control)
    };
    let filled = head.iter().filter(|line| !line.trim_ascii().is_empty());
    // A logger that lost power may leave a few such lines in a good table.
    if filled.clone().filter(|line| is_binary(line)).count() > filled.count() / 2 {
        return Err(Error::NotText);
    }
    let candidates = SEPARATORS.into_iter().filter_map(|it| likeliest(head, it));
    let best = candidates.min_by_key(|candidate| Reverse(candidate.score));
    let Candidate {
        index,
        separator,
        is_reading,
        ..
    } = best.ok_or(Error::Empty)?;
    let names = names_in(&head[index], separator);
    // Any file has a likeliest header, and its names go on into messages.
    if is_binary(&head[index]) {
        Err(Error::NotText)
    } else if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        let line = line_after(&head[..index]);
        Err(Error::LongName { line })
    } else if is_reading {
        Err(no_header(head, index, separator))
    } else {
        Ok((index, separator))
    }
}

struct Candidate {
    score: usize,
    index: usize,
    separator: u8,
    is_reading: bool,
}

/// The line with the most words, weighed by how many lines below it have its width.
fn likeliest(head: &[Vec<u8>], separator: u8) -> Option<Candidate> {
    let cells: Vec<_> = head.iter().map(|line| split(line, separator)).collect();
    let lines: Vec<_> = cells.iter().map(|cells| sorts(cells)).collect();
    let count = |index: usize, test: fn(Sort) -> bool| {
        lines[index].iter().filter(|&&sort| test(sort)).count()
    };
    // Under the wrong separator, a whole reading is one cell.
    let is_reading = |cell: &str| {
        cell.starts_with(|first: char| first.is_ascii_digit() || first == '-')
            && cell.bytes().any(|byte| SEPARATORS.contains(&byte))
    };
    let words = |index: usize| {
        let pairs = lines[index].iter().zip(&cells[index]);
        pairs
            .filter(|(sort, cell)| **sort == Sort::Word && !is_reading(cell))
            .count()
    };
    let is_filled = |index: &usize| cells[*index].iter().any(|cell| !cell.is_empty());
    let below = |index: usize| {
        let widths = lines[index].len()..=lines[index].len() + 1;
        let lines = &lines;
        (index + 1..lines.len())
            .filter(is_filled)
            .filter(move |&other| widths.contains(&lines[other].len()))
    };
    let score = |index| {
        // Numbers and times count a little, to find the separator of a table without a header.
        let weight = 8 * words(index) * words(index) + count(index, Sort::is_data) * 2;
        weight * lines[index].len().min(2) * (1 + 16 * below(index).count())
    };
    let best = (0..lines.len())
        .filter(is_filled)
        .min_by_key(|&index| Reverse(score(index)))?;

    // A logger's list of settings may have the width of its table, and outweigh the real header.
    let has_time = |index: usize| lines[index].first() == Some(&Sort::Time);
    let first_reading = below(best).find(|&index| has_time(index));
    let above_readings = first_reading.filter(|_| !has_time(best)).and_then(|first| {
        let is_header = |&index: &usize| {
            let is_units = cells[index].iter().any(|cell| unit::is_likely(cell));
            !is_units && count(index, Sort::is_data) == 0 && words(index) >= words(best)
        };
        let header = below(best)
            .take_while(|&index| index < first)
            .filter(is_header)
            .last()?;
        let has_setting = |index| count(index, Sort::is_data) > 0 || !is_filled(&index);
        (best + 1..header).any(has_setting).then_some(header)
    });
    let is_toa5 = cells[0].first().is_some_and(|cell| cell == "TOA5") && lines.len() > 1;
    let index = if is_toa5 {
        1
    } else {
        above_readings.unwrap_or(best)
    };

    // A header has a word above some column of numbers or times, or no number or time of its own.
    let is_typed = |column: usize| {
        let sorts = below(index).filter_map(|line| lines[line].get(column));
        let (data, words) = sorts.fold((0, 0), |(data, words), &sort| {
            (
                data + usize::from(sort.is_data()),
                words + usize::from(sort == Sort::Word),
            )
        });
        data > words
    };
    let mut named = (0..lines[index].len()).filter(|&column| lines[index][column] == Sort::Word);
    let is_reading = count(index, Sort::is_data) > 0 && (has_time(index) || !named.any(is_typed));
    let first = (0..index)
        .rev()
        .take_while(|&above| is_reading && count(above, Sort::is_data) > 0);
    Some(Candidate {
        score: score(best),
        index: first.last().unwrap_or(index),
        separator,
        is_reading,
    })
}

fn no_header(head: &[Vec<u8>], index: usize, separator: u8) -> Error {
    Error::NoHeader {
        line: line_after(&head[..index]),
        columns: names_in(&head[index], separator).len(),
    }
}

/// The number of the line that follows `lines`.
fn line_after(lines: &[Vec<u8>]) -> u64 {
    1 + lines
        .iter()
        .flatten()
        .filter(|&&byte| byte == b'\n')
        .count() as u64
}

/// Whether a quote at the start of a cell is still open, whichever the separator.
fn ends_in_quotes(line: &[u8]) -> bool {
    let (mut is_open, mut may_open) = (false, true);
    for byte in line {
        let toggles = *byte == b'"' && (is_open || may_open);
        is_open ^= toggles;
        may_open = toggles || SEPARATORS.contains(byte);
    }
    is_open
}

/// Whether most of the first rows have one cell more than the header, as R saves them.
pub(super) fn has_row_names(rows: &mut Rows, layout: &Layout) -> Result<bool, Error> {
    let columns = layout.columns.len();
    let (mut longer, mut equal, mut has_points) = (0, 0, false);
    for index in 0..SAMPLE_ROWS {
        let Some(row) = rows.peek(index)? else { break };
        longer += usize::from(row.filled() == columns + 1);
        equal += usize::from(row.len() == columns);
        has_points |= row
            .texts()
            .any(|text| text.contains('.') && text.parse::<f64>().is_ok());
    }
    // Otherwise the extra cell may as well come from a decimal comma.
    let is_plain = layout.separator != b',' || layout.has_quoted_header || has_points;
    Ok(longer > equal && is_plain && layout.line > 0)
}

/// Takes the rows of units from below the header, and gives the columns their units.
pub(super) fn take_units(rows: &mut Rows, layout: &mut Layout, skip: usize) -> Result<(), Error> {
    // Campbell Scientific's loggers write the units, and then how each value was processed.
    let is_toa5 =
        (layout.top.first().and_then(|cells| cells.first())).is_some_and(|it| it == "TOA5");
    let mut cells = |index| -> Result<Option<Vec<String>>, Error> {
        let lossy = rows.peek(index)?.map(|row| row.lossy());
        Ok(lossy.filter(|cells| cells.len() > skip))
    };
    let Some(units) = cells(0)?.filter(|_| layout.line > 0) else {
        return Ok(());
    };
    let own = sorts(&units);
    let is_units = !own.iter().any(|sort| sort.is_data())
        && (is_toa5 || are_units(&units, &cells(1)?.unwrap_or_default()));
    if !is_units {
        return Ok(());
    }
    for (column, unit) in layout.columns.iter_mut().zip(&units[skip..]) {
        let is_none =
            ["", "-"].contains(&unit::bare(unit)) || is_toa5 && ["TS", "RN"].contains(&&**unit);
        if column.unit.is_empty() && !is_none {
            column.unit = unit::bare(unit).into();
        }
    }
    layout.top.push(without_empty_end(units));
    rows.drop_first()?;
    if is_toa5 && let Some(row) = rows.peek(0)?.map(|row| row.lossy()) {
        // A row of empty cells has been passed over already.
        if !sorts(&row).iter().any(|sort| sort.is_data()) {
            layout.top.push(without_empty_end(row));
            rows.drop_first()?;
        }
    }
    Ok(())
}

/// Whether a row of words holds units. `next` is the row below it, or is empty in a pipe.
fn are_units(cells: &[String], next: &[String]) -> bool {
    if next.is_empty() {
        // A single letter may as well be a state.
        let mut filled = cells.iter().filter(|cell| !cell.is_empty());
        return filled.clone().all(|cell| unit::is_likely(cell))
            && filled.any(|cell| cell.len() > 1);
    }
    let mut pairs = cells.iter().zip(sorts(next));
    let lacks_time = (pairs.clone()).any(|(cell, sort)| cell.is_empty() && sort == Sort::Time);
    let has_no_text = (pairs.clone()).all(|(cell, sort)| cell.is_empty() || sort != Sort::Word);
    let is_unit = |cell: &str| {
        unit::is_likely(cell) || lacks_time && has_no_text && Sort::of(cell) == Sort::Word
    };
    pairs.any(|(cell, sort)| sort.is_data() && is_unit(cell))
}

fn headings(names: &[String]) -> Vec<Heading> {
    names.iter().map(|name| Heading::new(name.trim())).collect()
}

fn sorts(cells: &[String]) -> Vec<Sort> {
    cells.iter().map(|cell| Sort::of(cell)).collect()
}

pub(super) fn without_empty_end(mut cells: Vec<String>) -> Vec<String> {
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

fn names_in(line: &[u8], separator: u8) -> Vec<String> {
    without_empty_end(split(line, separator))
}

fn split(line: &[u8], separator: u8) -> Vec<String> {
    let record = rows::csv_reader(line, separator).into_byte_records().next();
    rows::lossy(&record.and_then(Result::ok).unwrap_or_default())
}
