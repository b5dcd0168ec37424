//! Which column of a table holds which field of a message, and a row as a reading.

use std::sync::Arc;

use miette::{IntoDiagnostic, bail};
use pith_model::{Field, Kind, MessageType, Misfit, Reading};

use super::items::some_of;
use crate::table::heading::{Heading, is_among, places};
use crate::table::{Error, Mapping, Table, unit};

/// The columns that a message looks for in a table.
pub struct Wanted {
    message: Arc<MessageType>,
    fields: Vec<Names>,
}

/// The names that one field's column may have, the best first.
struct Names {
    names: Vec<String>,
    is_required: bool,
}

impl Wanted {
    pub fn new(message: Arc<MessageType>, mappings: &[Mapping]) -> miette::Result<Self> {
        let own = |(index, field): (usize, &Field)| Names {
            names: field.alias.iter().chain([&field.name]).cloned().collect(),
            is_required: !message.may_be_absent(index),
        };
        let mut fields: Vec<_> = message.fields.iter().enumerate().map(own).collect();
        let names: Vec<_> = message.fields.iter().map(|field| &*field.name).collect();
        let headings: Vec<_> = names.iter().map(|name| Heading::new(name)).collect();
        for Mapping { field, column } in mappings {
            let [index] = places(field, &headings)[..] else {
                bail!(
                    help = format!("write the field first; the fields are {}", some_of(&names)),
                    "--map {field}={column}: {} has no field {field:?}",
                    message.name
                );
            };
            fields[index] = Names {
                names: vec![column.clone()],
                is_required: true,
            };
        }
        Ok(Self { message, fields })
    }

    pub fn is_header(&self, cells: &[Heading]) -> bool {
        let has = |field: &Names| field.names.iter().any(|name| is_among(name, cells));
        (self.fields.iter()).all(|field| !field.is_required || has(field))
            && self.fields.iter().any(has)
    }

    pub fn find(&self, table: &mut Table) -> miette::Result<Columns> {
        let mut columns = Vec::new();
        for (field, Names { names, .. }) in self.message.fields.iter().zip(&self.fields) {
            let mut found = None;
            if let Some(name) = names.iter().find(|name| is_among(name, table.columns())) {
                found = table.locate(name, &field.unit).into_diagnostic()?;
                found.map_or(Ok(()), |column| check_unit(table, column, field, name))?;
            }
            columns.push(found);
        }
        if columns.contains(&None) {
            // The column that is lacking may be the one whose name is damaged.
            let mut all = 0..table.columns().len();
            (all.try_for_each(|column| table.check_heading(column))).into_diagnostic()?;
        }
        self.check_lacking(table, &columns)?;
        self.join_times(table, &mut columns).into_diagnostic()?;
        Ok(Columns {
            message: self.message.clone(),
            columns,
        })
    }

    fn check_lacking(&self, table: &Table, columns: &[Option<usize>]) -> miette::Result<()> {
        let has_none = columns.iter().all(Option::is_none);
        let needs_some = self.fields.iter().any(|field| field.is_required);
        let is_lacking = |&index: &usize| {
            columns[index].is_none() && (self.fields[index].is_required || has_none && !needs_some)
        };
        let lacking: Vec<_> = (0..columns.len()).filter(is_lacking).collect();
        let Some(&first) = lacking.first() else {
            return Ok(());
        };
        let names: Vec<_> = lacking
            .iter()
            .map(|&index| &self.fields[index].names[0])
            .collect();
        let header: Vec<_> = table.columns().iter().map(|it| &it.text).collect();
        bail!(
            help = format!(
                "its columns are {}; name the right one with --map {}=COLUMN or, if the table has no header, all with --columns a,b,c",
                some_of(&header),
                self.message.fields[first].name
            ),
            "the table has no column {}",
            some_of(&names)
        )
    }

    /// Gives a time the other half of its date and time of day, unless a field of its own has that.
    fn join_times(&self, table: &mut Table, columns: &mut [Option<usize>]) -> Result<(), Error> {
        let is_time = |index: &usize| matches!(self.message.fields[*index].kind, Kind::Time(_));
        let times: Vec<_> = (0..columns.len()).filter(is_time).collect();
        if !(times.iter()).any(|&index| columns[index].is_some_and(|it| it < table.columns().len()))
        {
            return Ok(());
        }
        for pair in table.dates_and_clocks()? {
            let uses_pair = |index: &usize| columns[*index].is_some_and(|it| pair.contains(&it));
            if let [only] = (0..columns.len()).filter(uses_pair).collect::<Vec<_>>()[..]
                && times.contains(&only)
            {
                columns[only] = Some(table.join(pair.to_vec()));
            }
        }
        Ok(())
    }
}

/// Refuses a column in another unit than its field's, unless the `name` that found it has that unit.
fn check_unit(table: &Table, column: usize, field: &Field, name: &str) -> miette::Result<()> {
    table.check_heading(column).into_diagnostic()?;
    let Heading { text, label, unit } = table.heading(column);
    let is_number = matches!(field.kind, Kind::Integer(_) | Kind::Float(_));
    if is_number && unit::differ(unit, &field.unit) && Heading::new(name).unit != *unit {
        let whole = match Heading::new(text).unit.is_empty() {
            true => format!("{label} ({unit})"),
            false => text.clone(),
        };
        bail!(
            help = format!(
                "convert the column or, to send its numbers as they are, add --map \"{}={whole}\"",
                field.name
            ),
            "the column {text:?} is in {unit}, but {} is in {}",
            field.name,
            field.unit
        );
    }
    Ok(())
}

pub struct Columns {
    message: Arc<MessageType>,
    /// The column of each field.
    columns: Vec<Option<usize>>,
}

impl Columns {
    /// The fields that have no column, and may be absent.
    pub fn left_out(&self) -> impl Iterator<Item = &str> {
        let pairs = self.message.fields.iter().zip(&self.columns);
        pairs.filter_map(|(field, column)| column.is_none().then_some(field.name.as_str()))
    }

    /// Reads the table's current row.
    pub fn read(&self, table: &mut Table, reading: &mut Reading) -> Result<(), Error> {
        let mut builder = self.message.builder(reading);
        for (index, (field, column)) in self.message.fields.iter().zip(&self.columns).enumerate() {
            let Some(column) = *column else { continue };
            match cell(table, column, field)? {
                Some(text) => builder
                    .set_text(index, &text)
                    .map_err(|m| self.blame(table, m))?,
                None => builder.set_null(index),
            }
        }
        builder.finish().map_err(|misfit| self.blame(table, misfit))
    }

    fn blame(&self, table: &Table, misfit: Misfit) -> Error {
        match misfit.field.and_then(|field| self.columns[field]) {
            Some(column) => table.wrong_cell(column, misfit.detail),
            None => Error::Row {
                line: table.line(),
                problem: misfit.detail,
            },
        }
    }
}

/// The cell in the one spelling that the message reads.
fn cell(table: &mut Table, column: usize, field: &Field) -> Result<Option<String>, Error> {
    Ok(match &field.kind {
        _ if field.is_array() => table.value(column)?.map(String::from),
        Kind::Object(_) => table.value(column)?.map(String::from),
        Kind::Integer(integer) if integer.json_names => table.value(column)?.map(String::from),
        Kind::Integer(_) | Kind::Float(_) => table.number(column)?,
        Kind::Bool => table.boolean(column)?.map(|value| value.to_string()),
        Kind::Time(_) => table.time(column)?.map(|time| time.to_string()),
        Kind::String { .. } | Kind::Bytes { .. } => table.text(column)?.map(String::from),
        Kind::Enum(enumeration) => {
            // A value may be called `none`, which elsewhere stands for no value.
            let is_listed = |text: &&str| {
                (enumeration.values().iter()).any(|(name, _)| name.eq_ignore_ascii_case(text))
            };
            let text = table
                .value(column)?
                .or(table.text(column)?.filter(is_listed));
            text.map(String::from)
        }
    })
}
