//! Cuts a file or a pipe of JSON into its objects, and mends what firmware and people get wrong.
//!
//! The objects may stand one on a line, span lines, or be the elements of an array. Mending makes
//! `null` of NaN and infinity and drops a comma before a closing bracket. serde_json does the rest
//! of the reading.

use std::fmt;
use std::io::{BufRead, Read};

use jiff::tz::TimeZone;
use pith_model::{Field, Kind, Record, WrittenTime, write_json_string};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{Error, NOT_DECODED};
use super::options::Spelling;
use super::rows::Supply;
use super::text::{self, MAX_ROW_BYTES, Text};
use super::time::{self, Doubt};

const NOT_FINITE: [&str; 3] = ["nan", "inf", "infinity"];

pub struct Objects {
    text: Text,
    supply: Supply,
    missing: Vec<String>,
    is_decoded: bool,
    /// The line that the reader is on, and whether it is at that line's start.
    line: u64,
    is_at_start: bool,
    /// The line on which the last object starts.
    first_line: u64,
    json: Vec<u8>,
}

impl Objects {
    pub fn open(
        source: impl Read + Send + 'static,
        supply: Supply,
        spelling: &Spelling,
    ) -> Result<Self, Error> {
        if let Some(option) = spelling.only_for_tables() {
            return Err(Error::OnlyForTables(option));
        }
        Ok(Self {
            text: text::decoded(source, spelling.encoding),
            supply,
            missing: spelling.missing.clone(),
            is_decoded: spelling.encoding.is_some(),
            line: 1,
            is_at_start: true,
            first_line: 0,
            json: Vec::new(),
        })
    }

    /// The next object and its line. After an [`Error::Row`], more can be read.
    pub fn next_object(&mut self) -> Result<Option<(u64, &str)>, Error> {
        loop {
            self.first_line = self.line;
            match self.peek()? {
                None => return Ok(None),
                Some(b'{') => break,
                Some(byte) if byte.is_ascii_whitespace() || b"[],\0\x1a".contains(&byte) => {
                    self.take(byte)
                }
                Some(_) => {
                    let rest = self.rest_of_line()?;
                    let is_remark = ["//", "#", "```"]
                        .iter()
                        .any(|it| rest.starts_with(it.as_bytes()));
                    if !is_remark {
                        return Err(self.wrong("this is not a JSON object"));
                    }
                }
            }
        }
        self.read_object()?;
        let line = self.first_line;
        let is_sound =
            |json: &&str| !self.is_decoded || !json.contains(char::REPLACEMENT_CHARACTER);
        match (
            str::from_utf8(&self.json).ok().filter(is_sound),
            self.supply,
        ) {
            (Some(json), _) => Ok(Some((line, json))),
            (None, Supply::Stored) => Err(Error::Encoding { line }),
            (None, Supply::Live) => Err(self.wrong(NOT_DECODED)),
        }
    }

    fn read_object(&mut self) -> Result<(), Error> {
        const CUT: &str = "the JSON object is cut short";
        self.json.clear();
        let mut depth = 0_usize;
        // Where the present string or bare word starts, and whether a colon came before it.
        let (mut start, mut is_value) = (0, false);
        let (mut in_string, mut in_word, mut is_escaped) = (false, false, false);
        loop {
            let Some(byte) = self.peek()? else {
                return Err(self.wrong(CUT));
            };
            // The next object of a file of lines, after a line that broke off.
            let starts_anew = byte == b'{' && self.is_at_start && depth > 0;
            if starts_anew || byte == 0 || in_string && byte == b'\n' {
                return Err(self.wrong(CUT));
            }
            if self.json.len() as u64 >= MAX_ROW_BYTES - 1 {
                let line = self.first_line;
                return Err(Error::LongObject { line });
            }
            self.take(byte);
            if in_string {
                self.json.push(byte);
                in_string = is_escaped || byte != b'"';
                is_escaped = !is_escaped && byte == b'\\';
                if !in_string && is_value {
                    self.mend_value(start);
                }
                continue;
            }
            let last = self.json.trim_ascii_end().last().copied();
            let is_word = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
            if in_word && !is_word {
                self.mend_value(start);
            }
            if byte == b'"' || is_word && !in_word {
                (start, is_value) = (self.json.len(), last == Some(b':'));
            }
            (in_string, in_word) = (byte == b'"', is_word);
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => {
                    depth -= 1;
                    self.json.truncate(self.json.trim_ascii_end().len());
                    self.json.pop_if(|last| *last == b',');
                }
                // One space is enough to keep two words apart.
                _ if byte.is_ascii_whitespace()
                    && self.json.last().is_some_and(u8::is_ascii_whitespace) =>
                {
                    continue;
                }
                _ => {}
            }
            self.json.push(byte);
            if depth == 0 {
                return self.check_end();
            }
        }
    }

    /// Makes `null` of the value from `start` on, if it stands for no value.
    fn mend_value(&mut self, start: usize) {
        let value = str::from_utf8(&self.json[start..]).unwrap_or_default();
        let unsigned = value.trim_start_matches(['-', '+']);
        let is_missing = |missing: &String| {
            let same_number = value
                .parse::<f64>()
                .is_ok_and(|it| missing.parse() == Ok(it));
            same_number || value.trim_matches('"') == missing
        };
        if NOT_FINITE
            .iter()
            .any(|it| it.eq_ignore_ascii_case(unsigned))
            || self.missing.iter().any(is_missing)
        {
            self.json.truncate(start);
            self.json.extend_from_slice(b"null");
        }
    }

    /// Refuses an object that a stray bracket has ended before its line does.
    fn check_end(&mut self) -> Result<(), Error> {
        while let Some(byte @ (b' ' | b'\t' | b',')) = self.peek()? {
            self.take(byte);
        }
        if self
            .peek()?
            .is_none_or(|byte| b"\n]{/#\0\x1a".contains(&byte))
        {
            return Ok(());
        }
        self.rest_of_line()?;
        Err(self.wrong("other text follows the JSON object"))
    }

    fn peek(&mut self) -> Result<Option<u8>, Error> {
        Ok(self.text.fill_buf()?.first().copied())
    }

    fn take(&mut self, byte: u8) {
        self.text.consume(1);
        self.is_at_start = byte == b'\n';
        self.line += u64::from(self.is_at_start);
    }

    fn rest_of_line(&mut self) -> Result<Vec<u8>, Error> {
        let (mut rest, line) = (Vec::new(), self.line);
        (self.text.by_ref().take(MAX_ROW_BYTES + 1)).read_until(b'\n', &mut rest)?;
        (self.line, self.is_at_start) = (line + 1, true);
        match rest.len() as u64 > MAX_ROW_BYTES {
            true => Err(Error::LongObject { line }),
            false => Ok(rest),
        }
    }

    fn wrong(&self, problem: &str) -> Error {
        Error::Row {
            line: self.first_line,
            problem: problem.into(),
        }
    }
}

/// Keys in their order, and values as they were written.
pub struct Members(pub Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The object on `line`, with its times that state no zone taken to be in `zone`. What does not
/// fit the record stays as it is, for the message to refuse.
pub fn in_zone(json: &str, record: &Record, zone: &TimeZone, line: u64) -> Result<String, Error> {
    let Ok(Members(members)) = serde_json::from_str(json) else {
        return Ok(json.into());
    };
    let mut parts = Vec::new();
    for (key, value) in members {
        let mut part = Vec::new();
        write_json_string(&key, &mut part);
        let value = match record.field_of_key(&key).map(|index| &record.fields[index]) {
            None => value.get().into(),
            Some(field) => match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
                Err(_) => value_in_zone(value.get(), field, zone, line)?,
                Ok(elements) => {
                    let moved =
                        (elements.iter()).map(|it| value_in_zone(it.get(), field, zone, line));
                    format!("[{}]", moved.collect::<Result<Vec<_>, _>>()?.join(","))
                }
            },
        };
        parts.push(format!("{}:{value}", String::from_utf8_lossy(&part)));
    }
    Ok(format!("{{{}}}", parts.join(",")))
}

fn value_in_zone(json: &str, field: &Field, zone: &TimeZone, line: u64) -> Result<String, Error> {
    if let Some(record) = field.object() {
        return in_zone(json, record, zone, line);
    }
    let text: String = serde_json::from_str(json).unwrap_or_default();
    let written = WrittenTime::iso(&text).filter(|_| matches!(field.kind, Kind::Time(_)));
    let doubt = match written.map(|written| time::instant(written, zone)) {
        None | Some(Err(Doubt::OutOfRange)) => return Ok(json.into()),
        Some(Ok(instant)) => return Ok(format!("\"{instant}\"")),
        Some(Err(Doubt::Skipped)) => time::SKIPPED,
        Some(Err(Doubt::Repeated(_))) => time::REPEATED_ALONE,
    };
    Err(Error::Ambiguous {
        line,
        column: field.name.clone(),
        value: text,
        doubt,
    })
}
