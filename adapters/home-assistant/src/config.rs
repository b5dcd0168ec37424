//! The `[home_assistant]` table. A reload applies all of it.

use std::num::NonZeroU32;

use pith_filter::topic;
use serde::{Deserialize, Deserializer, de::Error};

const ID_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Announces each device's fields to Home Assistant.
    pub discovery: bool,
    /// Home Assistant's discovery prefix.
    #[serde(deserialize_with = "plain_topic")]
    pub prefix: String,
    /// Where Home Assistant says `online` as it starts.
    #[serde(deserialize_with = "plain_topic")]
    pub status_topic: String,
    /// Starts every entity's unique id. Gateways that serve one Home Assistant need one each.
    #[serde(deserialize_with = "id")]
    pub id: String,
    /// The names of the messages to announce; if empty, all.
    pub messages: Vec<String>,
    /// An entity becomes unavailable after this long without a reading.
    pub expire_after_s: Option<NonZeroU32>,
    /// Entities of all devices together. Beyond it, no further ones are announced.
    pub max_entities: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            discovery: false,
            prefix: "homeassistant".into(),
            status_topic: "homeassistant/status".into(),
            id: "pith".into(),
            messages: Vec::new(),
            expire_after_s: None,
            max_entities: 10_000,
        }
    }
}

impl Config {
    pub(crate) fn announces(&self, message: &str) -> bool {
        self.messages.is_empty() || self.messages.iter().any(|name| name == message)
    }
}

fn plain_topic<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    topic::check_name(&text).map_err(D::Error::custom)?;
    if text.starts_with('$') || text.ends_with('/') {
        return Err(D::Error::custom("remove the leading $ or the trailing /"));
    }
    Ok(text)
}

/// Home Assistant ignores a discovery topic that has any other character.
fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=ID_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) {
        return Ok(text);
    }
    Err(D::Error::custom(format!(
        "an id is 1 to {ID_BYTES} ASCII letters, digits, `_` and `-`"
    )))
}
