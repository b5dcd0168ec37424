//! Walks the string values of a JSON text, of which a tree could take a hundred times the size.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Calls `visit` with each string value. Returns false if the text is no JSON object, array or
/// string, which may turn out only after some calls.
pub fn json_strings(json: &str, mut visit: impl FnMut(&str)) -> bool {
    json.trim_ascii_start().starts_with(['{', '[', '"']) && walk(json, &mut visit)
}

/// Whether a parser that builds a tree would take it: its escapes, numbers and depth are checked.
pub fn is_json(text: &str) -> bool {
    walk(text, &mut |_| {})
}

fn walk(json: &str, visit: &mut dyn FnMut(&str)) -> bool {
    let mut reader = serde_json::Deserializer::from_str(json);
    Strings(visit).deserialize(&mut reader).is_ok() && reader.end().is_ok()
}

struct Strings<'a>(&'a mut dyn FnMut(&str));

impl<'de> DeserializeSeed<'de> for Strings<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strings<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        (self.0)(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<(), A::Error> {
        while input.next_element_seed(Strings(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<(), A::Error> {
        while input.next_key::<IgnoredAny>()?.is_some() {
            input.next_value_seed(Strings(self.0))?;
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }
}
