//! Turns topics and payloads into the words that the index stores, and that queries look up.

use std::collections::HashMap;

use crc::{CRC_32_ISCSI, Crc};
use pith_filter::{Format, json_strings};
use pith_model::{Field, Kind, Record};
use pith_plugin::Stored;
use serde_json::value::RawValue;

/// Deeper levels are not indexed, only checked.
const LEVELS: usize = 16;
/// The most text that is indexed of one message.
const TEXT_BYTES: usize = 1 << 20;
/// A word that nobody writes. It keeps a phrase from running on from one value into the next.
const BREAK: &str = " \u{e000} ";

static HASH: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// A token for each level in its place, and for each prefix. A topic has all the tokens of
/// any filter that it matches.
pub fn of_topic(topic_or_filter: &str) -> Vec<String> {
    let (mut tokens, mut end, mut is_prefix) = (Vec::new(), 0, true);
    for (place, level) in topic_or_filter.split('/').enumerate().take(LEVELS) {
        end += level.len() + usize::from(place > 0);
        let is_wildcard = matches!(level, "+" | "#");
        is_prefix &= !is_wildcard;
        if !is_wildcard {
            tokens.push(format!("l{place}x{:x}", HASH.checksum(level.as_bytes())));
        }
        if is_prefix && place > 0 {
            tokens.push(format!(
                "p{:x}",
                HASH.checksum(&topic_or_filter.as_bytes()[..end])
            ));
        }
    }
    tokens
}

/// The words of a message: the strings of its JSON, or all of any other text.
pub fn of_message(stored: &mut Stored<'_>) -> Option<String> {
    let kind = stored.message_type;
    if kind.is_some_and(|kind| !kind.any_field(&has_words)) {
        return None;
    }
    let payload = str::from_utf8(stored.content.payload(Format::Json)?).ok()?;
    let mut text = String::new();
    if let Some(kind) = kind {
        add_fields(kind, payload, &mut text)?;
    } else if !add_strings(payload, &mut text) {
        text.clear();
        add_text(payload, &mut text);
    }
    Some(text).filter(|text| !text.is_empty())
}

/// Times and bytes are strings in JSON too, but have no words.
fn has_words(field: &Field) -> bool {
    match &field.kind {
        Kind::Integer(integer) => integer.json_names,
        kind => matches!(kind, Kind::String { .. } | Kind::Enum(_)),
    }
}

/// Adds the words of a reading's JSON, or of an object in it.
fn add_fields(record: &Record, json: &str, out: &mut String) -> Option<()> {
    let members: HashMap<&str, &RawValue> = serde_json::from_str(json).ok()?;
    for field in &record.fields {
        let Some(value) = members.get(&*field.name).filter(|it| it.get() != "null") else {
            continue;
        };
        match field.object() {
            Some(inner) if field.is_array() => {
                let objects: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
                (objects.iter()).try_for_each(|object| add_fields(inner, object.get(), out))?;
            }
            Some(inner) => add_fields(inner, value.get(), out)?,
            None if has_words(field) => drop(add_strings(value.get(), out)),
            None => {}
        }
    }
    Some(())
}

fn add_strings(json: &str, out: &mut String) -> bool {
    json_strings(json, |value| {
        if out.len() < TEXT_BYTES {
            add_text(value, out);
            out.push_str(BREAK);
        }
    })
}

/// In scripts that have no spaces, each character becomes a word. A keyword is looked for as a
/// phrase, so it is found wherever it stands, with no dictionary.
pub fn add_text(text: &str, out: &mut String) {
    let room = TEXT_BYTES.saturating_sub(out.len());
    for character in text[..text.floor_char_boundary(room)].chars() {
        match character {
            // Thai to Myanmar, Khmer, kana, Han and Hangul.
            '\u{e00}'..='\u{109f}'
            | '\u{1780}'..='\u{17ff}'
            | '\u{3040}'..='\u{30ff}'
            | '\u{3400}'..='\u{9fff}'
            | '\u{ac00}'..='\u{d7af}'
            | '\u{f900}'..='\u{faff}'
            | '\u{20000}'..='\u{3ffff}' => out.extend([' ', character, ' ']),
            '\0' => out.push(' '),
            _ => out.push(character),
        }
    }
}
