//! Plain JSON, opened only as far as filters look into it. Numbers keep their digits.
//!
//! The strict parser goes first, so well-formed JSON pays nothing for [`loose`].
//! Nothing here recurses: the depth that is opened is bounded by the length of a path.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::loose::{self, Part};
use crate::number::Number;
use crate::value::Value;

/// The most members in a JSON object, or elements in an array, that a filter can look into.
pub const MAX_JSON_MEMBERS: usize = 262_144;

pub(crate) struct Json<'a> {
    /// Empty where the loose reader has filled `opened`.
    text: &'a str,
    opened: OnceCell<Opened<'a>>,
}

enum Opened<'a> {
    Scalar(Value<'static>),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// Sorted by name.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
    /// An object or an array that the loose reader has found, and opens when it is needed.
    Loose(Box<(&'a [u8], OnceCell<Opened<'a>>)>),
    /// Binary, broken, or past the limit.
    Unreadable,
}

/// Borrows from the payload unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn of_payload(payload: &'a [u8]) -> Self {
        let payload = pith_model::without_bom(payload).trim_ascii_start();
        if matches!(payload, [b'{' | b'[', ..])
            && let Ok(text) = str::from_utf8(payload)
        {
            return Self::new(text);
        }
        (loose::payload(payload).map_or(Opened::Unreadable, Opened::from)).into()
    }

    fn new(text: &'a str) -> Self {
        Self {
            text,
            opened: OnceCell::new(),
        }
    }

    /// The value of a whole payload. A text that only starts like JSON, such as `[warn] low`, is
    /// a string.
    pub fn whole_value(&self) -> Value<'_> {
        match self.open() {
            Opened::Unreadable if !self.text.is_empty() => {
                Value::Text(self.text.trim_end_matches('\0').trim_end())
            }
            _ => self.value(),
        }
    }

    /// Whether it is an array, or a text that starts like one. It then has no members to look for.
    pub fn is_bracketed(&self) -> bool {
        self.text.starts_with('[')
    }

    /// Whether opening it has been tried, and has failed.
    pub fn is_unreadable(&self) -> bool {
        let opened = match self.opened.get() {
            Some(Opened::Loose(later)) => later.1.get(),
            opened => opened,
        };
        matches!(opened, Some(Opened::Unreadable))
    }

    pub fn value(&self) -> Value<'_> {
        if self.text.starts_with(['{', '[']) {
            return Value::Composite;
        }
        match self.opened.get_or_init(|| open(self.text)) {
            Opened::Scalar(value) => *value,
            Opened::String(text) => Value::Text(text),
            _ => Value::Composite,
        }
    }

    pub fn members(&self) -> &[(Cow<'a, str>, Self)] {
        if self.is_bracketed() {
            return &[];
        }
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
        match self.opened.get_or_init(|| open(self.text)) {
            Opened::Loose(later) => later.1.get_or_init(|| open_loosely(later.0)),
            opened => opened,
        }
    }
}

impl<'a> From<Opened<'a>> for Json<'a> {
    fn from(opened: Opened<'a>) -> Self {
        Self {
            text: "",
            opened: opened.into(),
        }
    }
}

impl<'a> From<Part<'a>> for Opened<'a> {
    fn from(part: Part<'a>) -> Self {
        match part {
            Part::Scalar(value) => Self::Scalar(value),
            Part::String(text) => Self::String(text),
            Part::Nested(text) => Self::Loose(Box::new((text, OnceCell::new()))),
        }
    }
}

fn open(text: &str) -> Opened<'_> {
    read(text).unwrap_or_else(|| open_loosely(text.as_bytes()))
}

#[cold]
fn open_loosely(text: &[u8]) -> Opened<'_> {
    if let [b'"', inner @ .., b'"'] = text {
        return Opened::String(loose::unescape(inner));
    }
    let is_object = text.starts_with(b"{");
    let (mut members, mut elements) = (Vec::new(), Vec::new());
    let outcome = loose::split(text, |name, part| {
        let json = Opened::from(part).into();
        match is_object {
            true => members.push((name, json)),
            false => elements.push(json),
        }
        (members.len() + elements.len() <= MAX_JSON_MEMBERS).then_some(())
    });
    match outcome {
        None => Opened::Unreadable,
        Some(()) if is_object => object(members),
        Some(()) => Opened::Array(elements),
    }
}

#[inline]
fn object<'a>(mut members: Vec<(Cow<'a, str>, Json<'a>)>) -> Opened<'a> {
    // Of two members with one name, the last counts, as it does for most subscribers.
    members.reverse();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|a, b| a.0 == b.0);
    Opened::Object(members)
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
        Ok(object(members))
    }
}

fn push<T, E: de::Error>(items: &mut Vec<T>, item: T) -> Result<(), E> {
    if items.len() == MAX_JSON_MEMBERS {
        return Err(E::custom("too many members"));
    }
    items.push(item);
    Ok(())
}
