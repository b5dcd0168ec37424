//! Samples from a table, read as `pith pub --csv` will read it.

use std::collections::HashSet;
use std::fs::File;

use miette::{IntoDiagnostic, bail, ensure};
use pith_compiler::infer::{Column, Sample};
use pith_compiler::is_name;

use super::survey::{Survey, time_sample};
use crate::table::{Error, Mapping, Spelling, Supply, Table};

/// A column of the table that becomes a field.
struct Source {
    place: usize,
    /// Whether its name says that it holds times.
    is_timed: bool,
    /// Whether a note has said that its numbers may be something else.
    has_doubt: bool,
}

pub(super) fn survey(file: File, spelling: &Spelling) -> miette::Result<Survey> {
    let table = Table::open(file, Supply::Stored, spelling.clone(), |_| false);
    let mut table = table.into_diagnostic()?;
    let mut survey = Survey::default();
    let mut sources = Vec::new();
    for (place, label) in fields(&mut table, &spelling.map)? {
        let heading = table.heading(place);
        survey.admit(&heading.text)?;
        let is_timed = names_a_time(&label);
        let column = Column::labelled(&heading.text, &label, &heading.unit);
        survey.columns.push(column);
        sources.push(Source {
            place,
            is_timed,
            has_doubt: false,
        });
    }
    let has_numeric_times = spelling.dates.is_some_and(|dates| dates.order().is_none());
    loop {
        match table.advance() {
            Ok(true) => survey.rows += 1,
            Ok(false) => break,
            Err(error @ Error::Row { .. }) => {
                survey.leave_out(error.to_string());
                continue;
            }
            Err(error) => return Err(error).into_diagnostic(),
        }
        for (source, column) in sources.iter_mut().zip(&mut survey.columns) {
            let was_typed = !column.is_text() && !column.is_empty();
            let doubt =
                add_cell(&mut table, source, column, has_numeric_times).into_diagnostic()?;
            let doubt = doubt.filter(|_| !std::mem::replace(&mut source.has_doubt, true));
            let unlike =
                "the value is unlike those above it; if it stands for no value, add --missing";
            if let Some(note) = doubt.or((was_typed && column.is_text()).then_some(unlike)) {
                (survey.notes).push(table.wrong_cell(source.place, note).to_string());
            }
        }
    }
    survey.notes.extend(table.take_notes());
    Ok(survey)
}

/// The column and the label of each field, in the order of the table.
fn fields(table: &mut Table, mappings: &[Mapping]) -> miette::Result<Vec<(usize, String)>> {
    let width = table.columns().len();
    (0..width)
        .try_for_each(|place| table.check_heading(place))
        .into_diagnostic()?;
    let pairs = table.dates_and_clocks().into_diagnostic()?;
    let (mut fields, mut used) = (Vec::new(), HashSet::new());
    for Mapping { field, column } in mappings {
        ensure!(
            is_name(field),
            "--map {field}={column}: write a field's name first, in letters, digits and _"
        );
        let Some(mut place) = table.locate(column, "").into_diagnostic()? else {
            bail!("--map {field}={column}: the table has no column {column:?}");
        };
        if let Some(pair) = pairs.iter().find(|pair| pair.contains(&place)) {
            place = table.join(pair.to_vec());
        }
        used.extend(table.parts(place));
        fields.push((place, field.clone()));
    }
    for pair in pairs {
        if !pair.iter().any(|place| used.contains(place)) {
            used.extend(pair);
            let place = table.join(pair.to_vec());
            fields.push((place, table.heading(place).label.clone()));
        }
    }
    for (place, heading) in table.columns().iter().enumerate() {
        // A column without a name holds row numbers, as pandas and R write them.
        if !used.contains(&place) && !heading.text.is_empty() {
            fields.push((place, heading.label.clone()));
        }
    }
    fields.sort_by_key(|(place, _)| table.parts(*place));

    let mut headers = HashSet::new();
    for (place, label) in &fields {
        let header = &table.heading(*place).text;
        ensure!(
            headers.insert(header),
            "two columns are called {header:?}; rename them with --columns a,b,c"
        );
        let is_mapped = mappings.iter().any(|mapping| mapping.field == *label);
        let is_alike =
            |(other, name): &&(usize, String)| other != place && name.eq_ignore_ascii_case(label);
        ensure!(
            !is_mapped || !fields.iter().any(|field| is_alike(&field)),
            "--map gives a field the name {label}, which another has too"
        );
    }
    Ok(fields)
}

fn names_a_time(label: &str) -> bool {
    let label = label.to_lowercase();
    label.contains("time") || label.contains("date")
}

/// Returns a note, if the cell may be something other than what it was taken for.
fn add_cell(
    table: &mut Table,
    source: &Source,
    column: &mut Column,
    has_numeric_times: bool,
) -> Result<Option<&'static str>, Error> {
    let place = source.place;
    let Some(text) = table
        .text(place)?
        .filter(|text| !text.is_empty())
        .map(String::from)
    else {
        return Ok(None);
    };
    if table.value(place)?.is_none() {
        column.add_placeholder(&text);
        return Ok(None);
    }
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // As a number, a code such as 00412 would lose its zeros, and a telephone number its plus.
    let is_code = text.strip_prefix('0').is_some_and(is_digits)
        || text.len() > 9 && text.strip_prefix('+').is_some_and(is_digits);
    let mantissa = (text.split_once(['e', 'E']))
        .and_then(|(before, after)| (is_digits(before) && is_digits(after)).then_some(before));
    let number;
    let mut doubt = None;
    let sample = if is_code {
        Sample::Text
    } else if mantissa.is_some_and(|digits| digits.len() > 1) {
        // Programs write one digit before an exponent.
        doubt = Some(
            "values such as this may be codes, so the field is a string; give it a number's type if they have exponents",
        );
        Sample::Text
    } else if column.is_text() {
        // Plain numbers still count, so that a stray text at the top of a column gets a note.
        match text.replace(',', ".").parse::<f64>() {
            Ok(_) => Sample::Number(&text),
            Err(_) => Sample::Text,
        }
    } else if let Some(read) = attempt(table.number(place))? {
        let Some(read) = read else { return Ok(None) };
        number = read;
        if source.is_timed && has_numeric_times {
            let time = attempt(table.time(place))?.flatten();
            time.map_or(Sample::Number(&number), time_sample)
        } else {
            if mantissa.is_some() {
                doubt = Some(
                    "values such as this are taken for numbers, but may be codes; if so, make the field a string",
                );
            } else if source.is_timed && column.is_empty() && may_be_a_time(&number) {
                doubt = Some(
                    "these numbers may be times; if so, add --dates spreadsheet, --dates unix or --dates unix-ms",
                );
            }
            Sample::Number(&number)
        }
    } else if attempt(table.boolean(place))?.is_some() {
        Sample::Bool
    } else {
        let time = attempt(table.time(place))?.flatten();
        time.map_or(Sample::Text, time_sample)
    };
    column.add_row(None);
    column.add(sample, &text);
    Ok(doubt)
}

/// Whether the number is a time of about 2000 to 2100, in a spreadsheet's days or in Unix time.
fn may_be_a_time(number: &str) -> bool {
    let spans = [36e3..73e3, 1e9..4e9, 1e12..4e12];
    (number.parse()).is_ok_and(|number: f64| spans.iter().any(|span| span.contains(&number)))
}

/// `None` when the cell is not of the type tried. A cell with two readings stays an error.
fn attempt<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Cell { .. }) => Ok(None),
        result => result.map(Some),
    }
}
