//! Percent-decoding, and the tokens of an expression.

use std::borrow::Cow;

use super::{Op, escaped_byte};
use crate::error::brief;
use crate::number::{MAX_DIGITS, Number};

/// A byte offset into the decoded text, and what is wrong there.
pub(super) type Fault = (usize, String);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a field's name.
    Word(&'a str),
    /// A name in backticks.
    Name(String),
    /// `$node` and the like, with the `$`.
    Variable(&'a str),
    Number(Number),
    String(String),
    Compare(Op),
    And,
    Or,
    Not,
    /// One of `( ) [ ] , .`
    Mark(char),
    End,
}

/// Decodes each `%XX`; any other `%` stands for itself.
pub(super) fn decode(text: &str) -> Result<Cow<'_, str>, Fault> {
    if !text.contains('%') {
        return Ok(text.into());
    }
    let bytes = decoded_bytes(text).map(|(_, byte)| byte).collect();
    String::from_utf8(bytes).map(Cow::Owned).map_err(|error| {
        let cause = "the %XX escapes here are not UTF-8; a percent sign itself is written %25";
        (error.utf8_error().valid_up_to(), cause.into())
    })
}

/// Each decoded byte, with the offset at which it was spelled.
pub(super) fn decoded_bytes(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let at = next;
        let rest = &text.as_bytes()[at..];
        let (byte, width) = match escaped_byte(rest) {
            Some(byte) => (byte, 3),
            None => (*rest.first()?, 1),
        };
        next += width;
        Some((at, byte))
    })
}

pub(super) fn starts_word(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub(super) fn continues_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Words that need backticks to name a field. The other keywords are known by their place.
pub(super) fn is_reserved_word(word: &str) -> bool {
    ["and", "or", "not", "true", "false", "null"]
        .iter()
        .any(|reserved| word.eq_ignore_ascii_case(reserved))
}

/// The token at or after `from`, with its start and end.
pub(super) fn token(text: &str, from: usize) -> Result<(usize, Token<'_>, usize), Fault> {
    let rest = text[from..].trim_start();
    let start = text.len() - rest.len();
    let (token, length) = read(rest).map_err(|cause| (start, cause))?;
    Ok((start, token, start + length))
}

fn read(text: &str) -> Result<(Token<'_>, usize), String> {
    let Some(first) = text.chars().next() else {
        return Ok((Token::End, 0));
    };
    let word_length = |text: &str| text.find(|c| !continues_word(c)).unwrap_or(text.len());
    Ok(match text.as_bytes() {
        [b'=', b'=', ..] => (Token::Compare(Op::Eq), 2),
        [b'!', b'=', ..] | [b'<', b'>', ..] => (Token::Compare(Op::Ne), 2),
        [b'<', b'=', ..] => (Token::Compare(Op::Le), 2),
        [b'>', b'=', ..] => (Token::Compare(Op::Ge), 2),
        [b'=', ..] => (Token::Compare(Op::Eq), 1),
        [b'<', ..] => (Token::Compare(Op::Lt), 1),
        [b'>', ..] => (Token::Compare(Op::Gt), 1),
        [b'&', b'&', ..] => (Token::And, 2),
        [b'|', b'|', ..] => (Token::Or, 2),
        [b'!', ..] => (Token::Not, 1),
        [b'0'..=b'9', ..] | [b'-' | b'+' | b'.', b'0'..=b'9', ..] | [b'-' | b'+', b'.', ..] => {
            number(text)?
        }
        [b'(' | b')' | b'[' | b']' | b',' | b'.', ..] => (Token::Mark(first), 1),
        [b'\'' | b'"', ..] => quoted(text, first).map(|(s, length)| (Token::String(s), length))?,
        [b'`', ..] => quoted(text, first).map(|(name, length)| (Token::Name(name), length))?,
        [b'$', ..] => {
            let length = 1 + word_length(&text[1..]);
            (Token::Variable(&text[..length]), length)
        }
        _ if starts_word(first) => {
            let length = word_length(text);
            (Token::Word(&text[..length]), length)
        }
        _ => return Err(stray(first)),
    })
}

fn stray(c: char) -> String {
    let hint = match c {
        '&' => "write `and` or `&&`",
        '|' => "write `or` or `||`",
        '‘' | '’' | '“' | '”' => "use straight quotes",
        '-' | '+' | '*' | '/' => "filters do no arithmetic; a name that holds it goes in backticks",
        _ => "a string goes in quotes, and an unusual field name in backticks",
    };
    format!("unexpected character `{}`: {hint}", c.escape_debug())
}

fn number(text: &str) -> Result<(Token<'_>, usize), String> {
    let mut after_exponent = false;
    let ends = |&(at, c): &(usize, char)| {
        let sign = (at == 0 || after_exponent) && matches!(c, '-' | '+');
        after_exponent = matches!(c, 'e' | 'E');
        !(sign || c == '.' || continues_word(c))
    };
    let length = text
        .char_indices()
        .find(ends)
        .map_or(text.len(), |end| end.0);
    match Number::parse(&text[..length]) {
        Some(number) if number.is_literal() => Ok((Token::Number(number), length)),
        Some(_) => Err(format!(
            "a number may have {MAX_DIGITS} significant digits, and must lie between 1e-10000 and 1e9999 in size"
        )),
        None => Err(format!(
            "`{}` is not a number; write it in decimal, without a unit, or in backticks if it is a name",
            brief(&text[..length])
        )),
    }
}

/// As in SQL, a doubled quote stands for one.
fn quoted(text: &str, quote: char) -> Result<(String, usize), String> {
    let mut value = String::new();
    let mut rest = &text[1..];
    loop {
        let (part, after) = rest
            .split_once(quote)
            .ok_or_else(|| format!("this {quote} is never closed; in a topic, write / as %2F"))?;
        value.push_str(part);
        let Some(after) = after.strip_prefix(quote) else {
            return Ok((value, text.len() - after.len()));
        };
        value.push(quote);
        rest = after;
    }
}
