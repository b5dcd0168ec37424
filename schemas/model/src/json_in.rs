//! Reads a JSON object into a reading. serde_json finds the values, and leaves each as text, so
//! that no number passes through a float.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::builder::ArrayBuilder;
use crate::misfit::{Fault, excerpt, some_of};
use crate::reading::Cell;
use crate::text::{self, Token};
use crate::{Builder, Field, MessageType, Misfit, Reading, Record};

impl MessageType {
    /// Reads and checks a JSON object. Unknown and repeated keys are refused.
    pub fn parse_json(&self, json: &[u8], reading: &mut Reading) -> Result<(), Misfit> {
        self.parse_json_at(json, self.receipt_now(), reading)
    }

    /// The same, for JSON that was received at `received_ms` since 1970. A field with `age` keeps
    /// how long before then its time was.
    pub fn parse_json_at(
        &self,
        json: &[u8],
        received_ms: u64,
        reading: &mut Reading,
    ) -> Result<(), Misfit> {
        let json = crate::without_bom(json);
        if !json.trim_ascii_start().starts_with(b"{") {
            let start = String::from_utf8_lossy(&json[..json.len().min(256)]);
            let fault = Token::String(&start).fault("but must be a JSON object");
            return Err(Misfit::of_payload(format!("the payload {fault}")));
        }
        self.builder_at(received_ms, reading).fill(&self.name, json)
    }
}

impl Record {
    /// Reads the JSON of the object in the field `name`.
    fn parse_object(&self, name: &str, json: &str, reading: &mut Reading) -> Result<Cell, Fault> {
        if !json.starts_with('{') {
            return Err(Token::Json(json).fault("but must be a JSON object"));
        }
        let base = reading.reserve(self.fields.len());
        let builder = Builder {
            record: self,
            base,
            reading,
        };
        (builder.fill(name, json.as_bytes())).map_err(Misfit::nested)?;
        Ok(Cell::object(base, self))
    }

    /// Keys mostly come in field order, which saves the look-up.
    fn index_of_key(&self, owner: &str, key: &str, expected: usize) -> Result<usize, Misfit> {
        if self
            .fields
            .get(expected)
            .is_some_and(|field| field.name == key)
        {
            return Ok(expected);
        }
        self.field_of_key(key).ok_or_else(|| {
            let names = some_of(self.fields.iter().map(|field| field.name.as_str()));
            let known = if names.is_empty() { "none" } else { &names };
            Misfit::of_payload(format!(
                "\"{}\" is not a field of {owner}, which has {known}",
                excerpt(key)
            ))
        })
    }
}

impl<'a> Builder<'a> {
    /// Sets every field from a JSON object, and finishes. `owner` names the message or the object.
    fn fill(self, owner: &'a str, json: &[u8]) -> Result<(), Misfit> {
        let mut object = Object {
            builder: self,
            owner,
            misfit: None,
        };
        let mut parser = Deserializer::from_slice(json);
        match parser
            .deserialize_map(&mut object)
            .and_then(|()| parser.end())
        {
            Ok(()) => object.builder.finish(),
            Err(error) => Err(object.misfit.unwrap_or_else(|| {
                Misfit::of_payload(format!("the payload is not valid JSON: {error}"))
            })),
        }
    }

    fn set_json(&mut self, index: usize, json: &str) -> Result<(), Misfit> {
        if !matches!(self.reading.cells[self.base + index], Cell::Unset) {
            Err(self.record.misfit(
                index,
                None,
                "is given twice, but a key may appear only once".into(),
            ))
        } else if json == "null" {
            self.set_null(index);
            Ok(())
        } else if self.record.fields[index].is_array() {
            self.set_json_array(index, json)
        } else {
            self.set_with(index, |field, reading| parse_value(field, json, reading))
        }
    }

    pub(crate) fn set_json_object(&mut self, index: usize, json: &str) -> Result<(), Misfit> {
        self.set_with(index, |field, reading| parse_value(field, json, reading))
    }

    pub(crate) fn set_json_array(&mut self, index: usize, json: &str) -> Result<(), Misfit> {
        let record = self.record;
        let mut array = self.array(index);
        let mut parser = Deserializer::from_str(json);
        parser
            .deserialize_seq(&mut array)
            .and_then(|()| parser.end())
            .map_err(|_| {
                record.misfit(
                    index,
                    None,
                    Token::Json(json).fault("but must be a JSON array"),
                )
            })?;
        array.finish()
    }
}

fn parse_value(field: &Field, json: &str, reading: &mut Reading) -> Result<Cell, Fault> {
    if let Some(record) = field.object() {
        return record.parse_object(&field.name, json, reading);
    }
    if !json.starts_with('"') {
        return text::parse(field, Token::Json(json), reading);
    }
    WithStr(|text: &str| text::parse(field, Token::String(text), reading))
        .deserialize(&mut Deserializer::from_str(json))
        .map_err(|_| Token::Json(json).fault("which holds half of a surrogate pair"))?
}

struct Object<'a> {
    builder: Builder<'a>,
    owner: &'a str,
    /// serde can return only its own errors, so a misfit is kept here until parsing has stopped.
    misfit: Option<Misfit>,
}

impl<'de> Visitor<'de> for &mut Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (record, owner) = (self.builder.record, self.owner);
        let mut next = 0;
        while let Some(index) =
            map.next_key_seed(WithStr(|key: &str| record.index_of_key(owner, key, next)))?
        {
            let json: &RawValue = map.next_value()?;
            match index.and_then(|index| self.builder.set_json(index, json.get()).map(|()| index)) {
                Ok(index) => next = index + 1,
                Err(misfit) => {
                    self.misfit = Some(misfit);
                    return Err(de::Error::custom("misfit"));
                }
            }
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut ArrayBuilder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(json) = elements.next_element::<&RawValue>()? {
            if json.get() != "null" || !self.push_invalid() {
                self.push(|field, reading| parse_value(field, json.get(), reading));
            }
        }
        Ok(())
    }
}

/// Hands a string to a function, without a copy that outlives the call.
struct WithStr<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for WithStr<F> {
    type Value = T;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<T, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for WithStr<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}
