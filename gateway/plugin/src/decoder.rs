//! Decoders, which give fields to payloads in a format that no message set describes.
//!
//! The gateway runs a decoder once, as it admits a message, and stores the fields as JSON. So
//! content filters, formats and history work on them, also after the plugin has gone.

use std::sync::Arc;

use pith_filter::topic::{self, TopicError};
use serde::Deserialize;
use serde_json::{Map, Value};

pub trait Decoder: Send + Sync + 'static {
    /// Reads one payload. It runs on the publisher's task, so it must be quick and not block.
    /// The error is a sentence for whoever must mend the device: the publish is refused with it.
    fn decode(&self, payload: &[u8]) -> Result<Fields, String>;
}

/// What a payload says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fields {
    pub values: Map<String, Value>,
    /// The unit of each field that has one, for `$as/full/`.
    pub units: Map<String, Value>,
}

impl Fields {
    /// Sets a field, and says whether it is new. `unit` may be empty.
    pub fn insert(&mut self, name: &str, value: impl Into<Value>, unit: &str) -> bool {
        if !unit.is_empty() {
            self.units.insert(name.into(), unit.into());
        }
        self.values.insert(name.into(), value.into()).is_none()
    }
}

/// A decoder, with the topics that it is to read.
#[derive(Clone)]
pub struct Decoding {
    /// The message's name in `$as/full/` and in the reports of refusals.
    pub name: &'static str,
    pub topics: Vec<TopicFilter>,
    pub decoder: Arc<dyn Decoder>,
}

/// An MQTT topic filter in the configuration, which is checked as it is read.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicFilter(String);

impl TopicFilter {
    pub fn matches(&self, topic: &str) -> bool {
        topic::matches(&self.0, topic)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        topic::overlaps(&self.0, &other.0)
    }
}

impl TryFrom<String> for TopicFilter {
    type Error = TopicError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        topic::check_filter(&text).map(|()| Self(text))
    }
}
