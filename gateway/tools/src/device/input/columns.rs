//! Which column of a table holds which field of a message, and a row as a reading.

use std::str::FromStr;
use std::sync::Arc;

use miette::bail;
use pith_model::{Field, Kind, MessageType, Misfit, Reading};

use super::items::some_of;
use crate::table::{Error, Table};

/// One `--map`.
#[derive(Clone)]
pub struct Mapping {
    field: String,
    column: String,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (field, column) = text
            .split_once('=')
            .ok_or("write FIELD=COLUMN, such as time=date")?;
        Ok(Self {
            field: field.trim().into(),
            column: column.trim().into(),
        })
    }
}

/// For each field, the name of its column and whether a table must have it.
pub struct Wanted {
    message: Arc<MessageType>,
    names: Vec<(String, bool)>,
}

impl Wanted {
    pub fn new(message: Arc<MessageType>, mappings: &[Mapping]) -> miette::Result<Self> {
        let fields: Vec<_> = message
            .fields
            .iter()
            .map(|field| field.name.clone())
            .collect();
        let required = (0..).map(|index| !message.may_be_absent(index));
        let mut names: Vec<_> = fields.iter().cloned().zip(required).collect();
        for Mapping { field, column } in mappings {
            let [index] = places(field, &fields)[..] else {
                bail!(
                    help = format!("write the field first; the fields are {}", some_of(&fields)),
                    "--map {field}={column}: {} has no field {field:?}",
                    message.name
                );
            };
            names[index] = (column.clone(), true);
        }
        Ok(Self { message, names })
    }

    pub fn is_header(&self, cells: &[String]) -> bool {
        let has = |name| !places(name, cells).is_empty();
        self.names
            .iter()
            .all(|(name, required)| !required || has(name))
            && self.names.iter().any(|(name, _)| has(name))
    }

    pub fn find(self, header: &[String]) -> miette::Result<Columns> {
        let is_header = self.is_header(header);
        let mut columns = Vec::new();
        let mut lacking = Vec::new();
        for (field, (name, required)) in self.message.fields.iter().zip(&self.names) {
            let found = places(name, header);
            if found.len() > 1 {
                bail!(
                    "{} columns are called {name:?}; rename all but the one that holds {}",
                    found.len(),
                    field.name
                );
            }
            if found.is_empty() && (*required || self.names.iter().all(|(_, required)| !required)) {
                lacking.push((&field.name, name));
            }
            columns.push(found.first().copied());
        }
        if let (false, Some((field, _))) = (is_header, lacking.first()) {
            let names: Vec<_> = lacking.iter().map(|(_, name)| name).collect();
            bail!(
                help = format!(
                    "its columns are {}; name the right one with --map {field}=COLUMN",
                    some_of(header)
                ),
                "the table has no column {}",
                some_of(&names)
            );
        }
        Ok(Columns {
            message: self.message,
            columns,
        })
    }
}

/// Where `name` is: spelled exactly or, failing that, in any case and with any word separator.
fn places(name: &str, names: &[String]) -> Vec<usize> {
    let fold = |name: &str| name.to_lowercase().replace([' ', '-', '.'], "_");
    let folded = fold(name);
    let exact: Vec<_> = (0..names.len())
        .filter(|&index| names[index] == name)
        .collect();
    if exact.is_empty() {
        (0..names.len())
            .filter(|&index| fold(&names[index]) == folded)
            .collect()
    } else {
        exact
    }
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
