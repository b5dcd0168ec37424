//! Plain JSON, opened only as far as filters look into it. Numbers keep their digits.
//!
//! Nothing here recurses: the depth that is opened is bounded by the length of a path.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::number::Number;
use crate::value::Value;

/// The most members in a JSON object, or elements in an array, that a filter can look into.
pub const MAX_JSON_MEMBERS: usize = 262_144;

pub(crate) struct Json<'a> {
    text: &'a str,
    opened: OnceCell<Opened<'a>>,
}

enum Opened<'a> {
    Scalar(Value<'static>),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// Sorted by name.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
    /// Not JSON, or past the limit.
    Unreadable,
}

/// Borrows from the payload unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    /// Filters name fields, so only an object has anything for them to see.
    pub fn object(payload: &'a [u8]) -> Option<Self> {
        let payload = pith_model::without_bom(payload).trim_ascii_start();
        if !payload.starts_with(b"{") {
            return None;
        }
        str::from_utf8(payload).ok().map(Self::new)
    }

    fn new(text: &'a str) -> Self {
        Self {
            text,
            opened: OnceCell::new(),
        }
    }

    pub fn value(&self) -> Value<'_> {
        if self.text.starts_with(['{', '[']) {
            return Value::Composite;
        }
        match self.open() {
            Opened::Scalar(value) => *value,
            Opened::String(text) => Value::Text(text),
            _ => Value::Composite,
        }
    }

    pub fn members(&self) -> &[(Cow<'a, str>, Self)] {
        match self.open() {
            Opened::Object(members) => members,
            _ => &[],
        }
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        let members = self.members();
        let at = members
            .binary_search_by(|member| (*member.0).cmp(name))
            .ok()?;
        Some(&members[at].1)
    }

    pub fn elements(&self) -> Option<&[Self]> {
        match self.open() {
            Opened::Array(elements) => Some(elements),
            _ => None,
        }
    }

    fn open(&self) -> &Opened<'a> {
        self.opened
            .get_or_init(|| read(self.text).unwrap_or(Opened::Unreadable))
    }
}

fn read(text: &str) -> Option<Opened<'_>> {
    Some(match text.as_bytes().first()? {
        b'{' | b'[' => {
            let mut reader = serde_json::Deserializer::from_str(text);
            let opened = reader.deserialize_any(OneLevel).ok()?;
            reader.end().ok()?;
            opened
        }
        b'"' => Opened::String(serde_json::from_str::<Text>(text).ok()?.0),
        // The enclosing object or array has already been checked for syntax.
        b't' => Opened::Scalar(Value::Bool(true)),
        b'f' => Opened::Scalar(Value::Bool(false)),
        b'n' => Opened::Scalar(Value::Null),
        _ => Opened::Scalar(Value::Number(Number::parse(text)?)),
    })
}

struct OneLevel;

impl<'a> Visitor<'a> for OneLevel {
    type Value = Opened<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut input: A) -> Result<Opened<'a>, A::Error> {
        let mut elements = Vec::new();
        while let Some(raw) = input.next_element::<&RawValue>()? {
            push(&mut elements, Json::new(raw.get()))?;
        }
        Ok(Opened::Array(elements))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut input: A) -> Result<Opened<'a>, A::Error> {
        let mut members = Vec::with_capacity(8);
        while let Some((Text(name), raw)) = input.next_entry::<Text, &RawValue>()? {
            push(&mut members, (name, Json::new(raw.get())))?;
        }
        // Of two members with one name, the last counts, as it does for most subscribers.
        members.reverse();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        Ok(Opened::Object(members))
    }
}

fn push<T, E: de::Error>(items: &mut Vec<T>, item: T) -> Result<(), E> {
    if items.len() == MAX_JSON_MEMBERS {
        return Err(E::custom("too many members"));
    }
    items.push(item);
    Ok(())
}
