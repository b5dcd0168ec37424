//! Samples from JSON objects, read as `pith pub --json -` will read them.

use std::collections::HashMap;
use std::fs::File;

use miette::{Context, IntoDiagnostic, bail, ensure};
use pith_compiler::infer::{Column, Sample};
use pith_model::{MAX_COUNT, MAX_DEPTH, WrittenTime};
use serde_json::value::RawValue;

use super::survey::{Survey, time_sample};
use crate::table::json::{Members, Objects};
use crate::table::{Error, Spelling, Supply};

const NUMBER: &str = "a number";
const OBJECT: &str = "an object";

pub(super) fn survey(file: File, spelling: &Spelling) -> miette::Result<Survey> {
    let mut objects = Objects::open(file, Supply::Stored, spelling).into_diagnostic()?;
    let (mut survey, mut keys, mut columns) = (Survey::default(), Keys::default(), Vec::new());
    loop {
        match objects.next_object() {
            Ok(None) => break,
            Ok(Some((line, json))) => match serde_json::from_str(json) {
                Ok(members) => {
                    survey.rows += 1;
                    let added = keys.add(members, &mut columns, &mut survey, 0);
                    added.wrap_err_with(|| format!("line {line}"))?;
                }
                Err(error) => survey.leave_out(format!(
                    "line {line}: the object is not valid JSON: {error}"
                )),
            },
            Err(error @ Error::Row { .. }) => survey.leave_out(error.to_string()),
            Err(error) => return Err(error).into_diagnostic(),
        }
    }
    keys.finish(&columns, &mut survey.notes)?;
    survey.columns = columns;
    Ok(survey)
}

/// The keys of the objects at one place. Each has the column with its index.
#[derive(Default)]
struct Keys {
    places: HashMap<String, usize>,
    keys: Vec<Key>,
    objects: u64,
}

/// JSON values have types of their own, and a field takes only one.
#[derive(Default)]
struct Key {
    last_object: u64,
    is_array: Option<bool>,
    json_type: Option<&'static str>,
    has_null_elements: bool,
    /// Whether some string does not hold a number.
    has_words: bool,
    members: Keys,
}

impl Keys {
    fn add(
        &mut self,
        Members(members): Members,
        columns: &mut Vec<Column>,
        survey: &mut Survey,
        depth: usize,
    ) -> miette::Result<()> {
        self.objects += 1;
        for (name, value) in members {
            if !self.places.contains_key(&name) {
                survey.admit(&name)?;
                self.places.insert(name.clone(), columns.len());
                self.keys.push(Key::default());
                columns.push(Column::new(&name));
            }
            let place = self.places[&name];
            let key = &mut self.keys[place];
            let is_new = std::mem::replace(&mut key.last_object, self.objects) != self.objects;
            ensure!(is_new, "the key {name:?} appears twice; keep one");
            (key.add(value.get(), &mut columns[place], survey, depth))
                .wrap_err_with(|| format!("the key {name:?}"))?;
        }
        Ok(())
    }

    /// Checks what only the whole file shows.
    fn finish(&self, columns: &[Column], notes: &mut Vec<String>) -> miette::Result<()> {
        for (key, column) in self.keys.iter().zip(columns) {
            let name = column.header();
            ensure!(
                !key.has_null_elements || key.json_type == Some(NUMBER),
                "the key {name:?} has null in its array, which only numbers may; leave such elements out"
            );
            ensure!(
                key.json_type != Some(OBJECT) || !column.members.is_empty(),
                "the key {name:?} is always an empty object; add a line in which it has its keys"
            );
            if key.json_type == Some("a string") && !key.has_words {
                notes.push(format!(
                    "{name} is a string, because its numbers are in quotes"
                ));
            }
            key.members.finish(&column.members, notes)?;
        }
        Ok(())
    }
}

impl Key {
    fn add(
        &mut self,
        json: &str,
        column: &mut Column,
        survey: &mut Survey,
        depth: usize,
    ) -> miette::Result<()> {
        if json == "null" {
            return Ok(());
        }
        let is_array = json.starts_with('[');
        ensure!(
            *self.is_array.get_or_insert(is_array) == is_array,
            "is an array in only some objects; make it so in all"
        );
        if !is_array {
            column.add_row(None);
            return self.add_value(json, column, survey, depth);
        }
        let elements: Vec<&RawValue> = serde_json::from_str(json).into_diagnostic()?;
        ensure!(
            elements.len() <= MAX_COUNT,
            "has more than {MAX_COUNT} elements, the limit for an array"
        );
        column.add_row(Some(elements.len()));
        (elements.iter())
            .try_for_each(|element| self.add_value(element.get(), column, survey, depth))
    }

    fn add_value(
        &mut self,
        json: &str,
        column: &mut Column,
        survey: &mut Survey,
        depth: usize,
    ) -> miette::Result<()> {
        let json_type = match json.as_bytes() {
            [b'[', ..] => {
                bail!("is an array of arrays, which no field holds; make the inner ones objects")
            }
            b"null" => {
                self.has_null_elements = true;
                column.add_null_element();
                return Ok(());
            }
            [b'{', ..] => {
                ensure!(
                    depth < MAX_DEPTH,
                    "nests objects deeper than the limit of {MAX_DEPTH}"
                );
                column.add_object();
                let members = serde_json::from_str(json).into_diagnostic()?;
                (self.members).add(members, &mut column.members, survey, depth + 1)?;
                OBJECT
            }
            b"true" | b"false" => {
                column.add(Sample::Bool, json);
                "a boolean"
            }
            [b'"', ..] => {
                let text: String = serde_json::from_str(json).into_diagnostic()?;
                self.has_words |= text.parse::<f64>().is_err();
                column.add(string_sample(&text), &text);
                "a string"
            }
            _ => {
                column.add(Sample::Number(json), json);
                NUMBER
            }
        };
        let first = *self.json_type.get_or_insert(json_type);
        ensure!(
            first == json_type,
            "is {json_type}, but was {first} before; if a text stands for no value, add --missing TEXT"
        );
        Ok(())
    }
}

/// A run of digits is a date in ISO 8601 too, but is far more often a code.
fn string_sample<'a>(text: &str) -> Sample<'a> {
    let written = WrittenTime::iso(text).filter(|time| time.clock.is_some() || text.contains('-'));
    let time = written.and_then(|time| jiff::Timestamp::from_duration(time.since_1970()).ok());
    time.map_or(Sample::Text, time_sample)
}
