//! Reads what firmware means as JSON but a strict parser refuses, and payloads that are one bare
//! value. `json` comes here only after the strict parser has failed.
//!
//! One call splits one object or array, in one pass and without recursion. It reads only what is
//! whole and has one meaning: a payload that was cut short may have lost digits, and
//! `{"temp":21,5}` is not 21.

use std::borrow::Cow;

use crate::number::Number;
use crate::value::Value;

/// What C libraries, Arduino's `print`, Python and JavaScript write where there is no number.
const NO_VALUE: [&str; 10] = [
    "",
    "null",
    "none",
    "undefined",
    "nan",
    "nan(ind)",
    "nanf",
    "inf",
    "infinity",
    "ovf",
];

/// A value inside an object or an array.
pub(crate) enum Part<'a> {
    Scalar(Value<'static>),
    String(Cow<'a, str>),
    /// An object or an array, of which only the end has been found.
    Nested(&'a [u8]),
}

/// Calls `each` with every member of an object, or with every element of an array and no name.
/// Gives `None` if the text is not whole, or as soon as `each` does.
pub(crate) fn split<'a>(
    text: &'a [u8],
    mut each: impl FnMut(Cow<'a, str>, Part<'a>) -> Option<()>,
) -> Option<()> {
    let mut reader = Reader(text);
    let close = if reader.next()? == b'{' { b'}' } else { b']' };
    loop {
        match reader.peek()? {
            byte if byte == close => break,
            // Firmware that leaves out a member often leaves its comma.
            b',' if close == b'}' => {}
            _ => {
                let name = match close {
                    b'}' => reader.name()?,
                    _ => Cow::default(),
                };
                each(name, reader.part()?)?;
                match reader.peek()? {
                    b',' => {}
                    byte if byte == close => break,
                    _ => return None,
                }
            }
        }
        reader.next();
    }
    // Firmware that sends its whole buffer sends an earlier text's remains behind the NUL.
    let mut after = reader.0[1..].iter().take_while(|&&byte| byte != 0);
    after.all(|&byte| is_noise(byte)).then_some(())
}

/// A whole payload. `None` if it is binary.
pub(crate) fn payload(bytes: &[u8]) -> Option<Part<'_>> {
    let start = bytes.iter().position(|&byte| !is_noise(byte));
    if let Some(object @ [b'{', ..]) = start.map(|start| &bytes[start..]) {
        return Some(Part::Nested(object));
    }
    if bytes.starts_with(b"[") {
        return Some(Part::Nested(bytes));
    }
    let text = str::from_utf8(bytes).ok()?;
    let text = text.trim_end_matches('\0').trim();
    if (text.bytes()).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let mut reader = Reader(text.as_bytes());
    let quoted = text.starts_with('"').then(|| reader.string()).flatten();
    Some(match (quoted, keyword(text)) {
        (Some(inner), _) if reader.0.is_empty() => Part::String(unescape(inner)),
        (_, Some(value)) => Part::Scalar(value),
        // Digits stay a string, so that they compare with both `1` and `'1'`.
        _ => Part::String(text.into()),
    })
}

/// A string without its quotes. A byte that is not UTF-8 becomes U+FFFD, and a backslash that
/// starts no escape stands for itself.
pub(crate) fn unescape(inner: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(inner);
    if !text.contains('\\') {
        return text;
    }
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), &*text);
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let code = |digits| u16::from_str_radix(digits, 16).ok();
        let (unit, length) = match after.as_bytes().first() {
            Some(&byte @ (b'"' | b'\'' | b'\\' | b'/')) => (byte.into(), 1),
            Some(b'b') => (0x08, 1),
            Some(b't') => (0x09, 1),
            Some(b'n') => (0x0a, 1),
            Some(b'f') => (0x0c, 1),
            Some(b'r') => (0x0d, 1),
            Some(b'u') if let Some(unit) = after.get(1..5).and_then(code) => (unit, 5),
            _ => (b'\\'.into(), 0),
        };
        units.push(unit);
        rest = &after[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units).into()
}

/// What a serial line or a buffer adds before and after a text.
fn is_noise(byte: u8) -> bool {
    !byte.is_ascii_graphic()
}

fn keyword(word: &str) -> Option<Value<'static>> {
    let is = |known: &str| word.eq_ignore_ascii_case(known);
    let unsigned = match word.as_bytes() {
        [b'-' | b'+', _, ..] => &word[1..],
        _ => word,
    };
    if (NO_VALUE.iter()).any(|known| unsigned.eq_ignore_ascii_case(known)) {
        return Some(Value::Null);
    }
    (is("true") || is("false")).then(|| Value::Bool(is("true")))
}

/// What is left of the text.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Passes over noise, and shows the byte behind it.
    fn peek(&mut self) -> Option<u8> {
        self.0 = &self.0[self.0.iter().position(|&byte| !is_noise(byte))?..];
        self.0.first().copied()
    }

    /// A member's name and its colon.
    fn name(&mut self) -> Option<Cow<'a, str>> {
        let name = match self.peek()? {
            b'"' | b'\'' => unescape(self.string()?),
            _ => String::from_utf8_lossy(self.word(b":,")?),
        };
        (self.peek()? == b':').then(|| self.next())?;
        Some(name)
    }

    fn part(&mut self) -> Option<Part<'a>> {
        Some(match self.peek()? {
            b'"' | b'\'' => Part::String(unescape(self.string()?)),
            b'{' | b'[' => Part::Nested(self.nested()?),
            _ => {
                let word = String::from_utf8_lossy(self.word(b",")?);
                let number = Number::parse(&word).map(Value::Number);
                (number.or_else(|| keyword(&word))).map_or(Part::String(word), Part::Scalar)
            }
        })
    }

    /// Text without quotes, up to one of `ends`, a bracket or a quote.
    fn word(&mut self, ends: &[u8]) -> Option<&'a [u8]> {
        let is_end = |byte| ends.contains(byte) || b"{}[]\"'".contains(byte);
        let word = self.0.split_off(..self.0.iter().position(is_end)?)?;
        let last = word.iter().rposition(|&byte| byte > b' ');
        Some(&word[..last.map_or(0, |last| last + 1)])
    }

    /// What stands between the quote that comes next and its partner.
    fn string(&mut self) -> Option<&'a [u8]> {
        let quote = self.next()?;
        let start = self.0;
        loop {
            match self.next()? {
                b'\\' => drop(self.next()),
                byte if byte == quote => return Some(&start[..start.len() - self.0.len() - 1]),
                _ => {}
            }
        }
    }

    fn nested(&mut self) -> Option<&'a [u8]> {
        let (start, mut depth) = (self.0, 0usize);
        loop {
            match self.peek()? {
                b'"' | b'\'' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.next();
            if depth == 0 {
                return Some(&start[..start.len() - self.0.len()]);
            }
        }
    }
}
