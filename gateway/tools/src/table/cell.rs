//! What sort of thing a cell holds, judged from its text alone.

use pith_model::{Spelled, WrittenTime};

use super::number;

/// What programs write in a cell of numbers or dates that has no value.
const NO_VALUE: [&str; 11] = [
    "na", "n/a", "#n/a", "#nv", "#n/d", "#n/b", "nan", "null", "none", "inf", "infinity",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sort {
    /// Empty, `NA` and the like.
    Blank,
    Number,
    /// A date, a time of day, or both.
    Time,
    Word,
}

impl Sort {
    pub fn of(text: &str) -> Self {
        if is_no_value(text) {
            Self::Blank
        } else if number::read(text).is_some() {
            Self::Number
        } else if is_dated(text) || WrittenTime::is_clock(text) {
            Self::Time
        } else {
            Self::Word
        }
    }

    /// Whether a column's name, or its unit, would hardly be of this sort.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Number | Self::Time)
    }
}

pub(super) fn is_dated(text: &str) -> bool {
    // The search for a table's separator asks about many whole lines.
    !text.contains(['\t', ';', '|', '"']) && WrittenTime::spelled(text, None) != Spelled::Invalid
}

pub(super) fn is_no_value(text: &str) -> bool {
    if text.as_bytes().first().is_some_and(u8::is_ascii_digit) {
        return false;
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    // A spreadsheet's errors, such as #DIV/0! and #NAME?, have this form in every language.
    let is_error = text.starts_with('#') && text.ends_with(['!', '?']);
    text.is_empty()
        || (NO_VALUE.iter()).any(|word| word.eq_ignore_ascii_case(unsigned))
        || is_error && !text.contains(char::is_lowercase)
}
