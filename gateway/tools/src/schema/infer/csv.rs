//! Samples from a table, read as `pith pub --csv` will read it.

use std::fs::File;

use miette::IntoDiagnostic;
use pith_compiler::infer::{Column, Sample};

use super::survey::{Survey, time_sample};
use crate::schema::plural::counted;
use crate::table::{Error, Spelling, Supply, Table};

pub(super) fn survey(file: File, spelling: Spelling) -> miette::Result<Survey> {
    let dates_given = spelling.dates.is_some();
    let mut table = Table::open(file, Supply::Stored, spelling, |_| false).into_diagnostic()?;
    let mut survey = Survey::default();
    // A column without a name holds row numbers, as pandas and R write them.
    let named: Vec<_> = (0..table.columns().len())
        .filter(|&place| !table.columns()[place].is_empty())
        .collect();
    for &place in &named {
        survey.add_column(&table.columns()[place])?;
    }
    let (mut skipped, mut first_skipped) = (0, None);
    loop {
        match table.advance() {
            Ok(true) => survey.rows += 1,
            Ok(false) => break,
            Err(error @ Error::Row { .. }) => {
                skipped += 1;
                first_skipped.get_or_insert(error);
                continue;
            }
            Err(error) => return Err(error).into_diagnostic(),
        }
        for (&place, column) in named.iter().zip(&mut survey.columns) {
            let was_typed = !column.is_text() && !column.is_empty();
            let numeric_times = dates_given && names_a_time(column.header());
            add_cell(&mut table, place, column, numeric_times).into_diagnostic()?;
            if was_typed && column.is_text() {
                let problem =
                    "the value is unlike those above it; if it stands for no value, add --missing";
                survey
                    .notes
                    .push(table.wrong_cell(place, problem).to_string());
            }
        }
    }
    if let Some(error) = first_skipped {
        survey.notes.push(format!(
            "{} left out, first at {error}",
            counted(skipped, "row")
        ));
    }
    Ok(survey)
}

fn names_a_time(header: &str) -> bool {
    let header = header.to_lowercase();
    header.contains("time") || header.contains("date")
}

fn add_cell(
    table: &mut Table,
    place: usize,
    column: &mut Column,
    numeric_times: bool,
) -> Result<(), Error> {
    let Some(text) = table.value(place)?.map(String::from) else {
        if table.text(place)?.is_some_and(|text| !text.is_empty()) {
            column.add_placeholder();
        }
        return Ok(());
    };
    // As a number, a code such as 00412 would lose its zeros.
    let is_code =
        text.len() > 1 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());
    let number;
    let sample = if is_code {
        Sample::Text
    } else if column.is_text() {
        // Plain numbers still count, so that a stray text at the top of a column gets a note.
        match text.replace(',', ".").parse::<f64>() {
            Ok(_) => Sample::Number(&text),
            Err(_) => Sample::Text,
        }
    } else if let Some(read) = attempt(table.number(place))? {
        let Some(read) = read else { return Ok(()) };
        number = read;
        match numeric_times {
            true => attempt(table.time(place))?
                .flatten()
                .map_or(Sample::Number(&number), time_sample),
            false => Sample::Number(&number),
        }
    } else if attempt(table.boolean(place))?.is_some() {
        Sample::Bool
    } else {
        attempt(table.time(place))?
            .flatten()
            .map_or(Sample::Text, time_sample)
    };
    column.add_row(None);
    column.add(sample, &text);
    Ok(())
}

/// `None` when the cell is not of the type tried. A cell with two readings stays an error.
fn attempt<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Cell { .. }) => Ok(None),
        result => result.map(Some),
    }
}
