//! Why a payload does not fit its message.

use std::fmt;

use crate::Record;

/// Displays as one sentence that names the field, the value and the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The index of the field at fault, where there is one.
    pub field: Option<usize>,
    pub detail: String,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Misfit {}

impl Misfit {
    pub(crate) fn of_payload(detail: String) -> Self {
        Self {
            field: None,
            detail,
        }
    }

    /// A misfit inside an object, as the fault of the field that holds the object.
    #[cold]
    pub(crate) fn nested(self) -> Fault {
        match self.field {
            Some(_) => format!(".{}", self.detail),
            None => format!(": {}", self.detail),
        }
    }
}

/// The part of a [`Misfit`]'s sentence that follows the field's name, such as "is 7, above…".
/// That of an object starts with `.` or `:`, and follows the name without a space.
pub(crate) type Fault = String;

impl Record {
    #[cold]
    pub(crate) fn misfit(&self, index: usize, element: Option<usize>, fault: Fault) -> Misfit {
        let name = &self.fields[index].name;
        let gap = if fault.starts_with(['.', ':']) {
            ""
        } else {
            " "
        };
        let detail = match element {
            Some(element) => format!("{name}[{element}]{gap}{fault}"),
            None => format!("{name}{gap}{fault}"),
        };
        Misfit {
            field: Some(index),
            detail,
        }
    }
}

/// The start of a text from outside, so that a report stays short whatever was sent.
pub(crate) fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut excerpt: String = chars.by_ref().take(SHOWN).collect();
    if chars.next().is_some() {
        excerpt.push('…');
    }
    excerpt
}

/// The first few names, for a sentence that says what would have been right.
pub(crate) fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let mut shown: Vec<&str> = names.by_ref().take(SHOWN).collect();
    if names.next().is_some() {
        shown.push("…");
    }
    shown.join(", ")
}
