//! What gateways and brokers call each other: the top-level key `name`, and the names of links.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 64;

/// A name that is safe as a topic level, as a metric's label and as part of a key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self, String> {
        let is_allowed = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
        if (1..=MAX_BYTES).contains(&text.len()) && text.chars().all(is_allowed) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "a name is 1 to {MAX_BYTES} bytes of letters, digits, `-`, `_` and `.`"
        ))
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
