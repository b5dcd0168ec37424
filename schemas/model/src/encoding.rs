//! Turns the bytes of a user's file into text: UTF-8, or UTF-16 behind its byte-order mark, as
//! Notepad and PowerShell write it.

use std::{error::Error, fmt, fs, io, path::Path};

use encoding_rs::{Encoding, UTF_8};

/// A file in an encoding that nothing in it names.
#[derive(Debug)]
pub struct NotUtf8 {
    pub line: usize,
}

impl fmt::Display for NotUtf8 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line;
        write!(
            f,
            "line {line} is not UTF-8; save the file with UTF-8 encoding"
        )
    }
}

impl Error for NotUtf8 {}

/// The text has no byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotUtf8> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    match (text.find(char::REPLACEMENT_CHARACTER)).filter(|_| is_damaged) {
        None => Ok(text.into()),
        Some(at) => Err(NotUtf8 {
            line: text[..at].split('\n').count(),
        }),
    }
}

/// Reads a file through [`decode_text`].
pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&fs::read(path)?).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// What to do about a syntax error at byte `at`, if its line has a character that a reader cannot
/// see. Text that is pasted from a web page or a word processor brings them.
pub fn invisible_character_hint(text: &str, at: usize) -> Option<String> {
    let start = text.get(..at)?.rfind('\n').map_or(0, |end| end + 1);
    let is_invisible = |c: &char| {
        !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let mut line = text[start..].lines().next()?.chars().zip(1..);
    let (found, column) = line.find(|(c, _)| is_invisible(c))?;
    Some(format!(
        "column {column} holds U+{:04X}, a no-break space or another invisible character; delete \
         it, or type a plain space",
        u32::from(found)
    ))
}

/// Removes a UTF-8 byte-order mark. It neither copies nor validates the text, because it runs for
/// each JSON payload. Takes a `str` or a `[u8]`.
pub fn without_bom<T>(text: &T) -> &T
where
    T: AsRef<[u8]> + std::ops::Index<std::ops::RangeFrom<usize>, Output = T> + ?Sized,
{
    match Encoding::for_bom(text.as_ref()) {
        Some((encoding, length)) if encoding == UTF_8 => &text[length..],
        _ => text,
    }
}
