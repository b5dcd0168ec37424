//! Samples from JSON objects, one after another.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;

use miette::{Context, IntoDiagnostic, bail, ensure};
use pith_compiler::infer::{Column, Sample};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::survey::{Survey, time_sample};

pub(super) fn survey(file: File) -> miette::Result<Survey> {
    let mut survey = Survey::default();
    let mut keys = HashMap::new();
    for object in serde_json::Deserializer::from_reader(crate::table::text(file)).into_iter() {
        let Object(entries) = object.into_diagnostic()?;
        survey.rows += 1;
        for (name, value) in entries {
            if !keys.contains_key(&name) {
                keys.insert(
                    name.clone(),
                    Key {
                        column: survey.add_column(&name)?,
                        ..Key::default()
                    },
                );
            }
            let key = keys.get_mut(&name).expect("it was just added");
            key.add(&value, survey.rows, &mut survey.columns)
                .wrap_err_with(|| format!("the key {name:?} in object {}", survey.rows))?;
        }
    }
    Ok(survey)
}

/// JSON values have types of their own, and a field takes only one.
#[derive(Default)]
struct Key {
    column: usize,
    last_row: u64,
    is_array: Option<bool>,
    json_type: Option<&'static str>,
}

impl Key {
    fn add(&mut self, value: &RawValue, row: u64, columns: &mut [Column]) -> miette::Result<()> {
        ensure!(
            std::mem::replace(&mut self.last_row, row) != row,
            "appears twice; keep one"
        );
        if value.get() == "null" {
            return Ok(());
        }
        let column = &mut columns[self.column];
        let is_array = value.get().starts_with('[');
        ensure!(
            *self.is_array.get_or_insert(is_array) == is_array,
            "is an array in only some objects; make it so in all"
        );
        if !is_array {
            column.add_row(None);
            return self.add_value(value.get(), column);
        }
        let elements: Vec<&RawValue> = serde_json::from_str(value.get()).into_diagnostic()?;
        column.add_row(Some(elements.len()));
        elements
            .iter()
            .try_for_each(|element| self.add_value(element.get(), column))
    }

    fn add_value(&mut self, json: &str, column: &mut Column) -> miette::Result<()> {
        let json_type = match json.as_bytes() {
            [b'{' | b'[', ..] => {
                bail!("is nested, but a message is flat; give each inner value its own key")
            }
            b"null" => bail!("has null in its array; leave such elements out"),
            b"true" | b"false" => {
                column.add(Sample::Bool, json);
                "a boolean"
            }
            [b'"', ..] => {
                let text: String = serde_json::from_str(json).into_diagnostic()?;
                column.add(text.parse().map_or(Sample::Text, time_sample), &text);
                "a string"
            }
            _ => {
                column.add(Sample::Number(json), json);
                "a number"
            }
        };
        let first = *self.json_type.get_or_insert(json_type);
        ensure!(
            first == json_type,
            "is {json_type}, but was {first} before; write null for no value"
        );
        Ok(())
    }
}

/// Keys in their order, and values as they were written.
struct Object(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object a line")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
