//! What is stored about a subscription.

use base64::{Engine, prelude::BASE64_STANDARD};
use pith_filter::Format;
use pith_plugin::Offset;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub selection: Selection,
    pub keywords: Vec<String>,
    pub callback: Option<Callback>,
    pub is_paused: bool,
    /// The first offset that it may read.
    pub start: Offset,
    /// In wall time, and only shown.
    pub created_ms: u64,
    /// In steady time. Under [`Lifetime::Idle`] it is the earliest that it can expire.
    pub expires_ms: u64,
    /// Absent from records that were written before use renewed a subscription.
    pub lifetime: Option<Lifetime>,
    /// How often it has been changed.
    #[serde(default)]
    pub revision: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    /// Its owner gave it one, so it expires on time whether or not it is in use.
    Given,
    /// It expires once it has had no reader and no callback for this many seconds.
    Idle(u32),
}

/// What the broker watches for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    /// These two are as the subscriber wrote them.
    pub topic: String,
    pub r#where: Option<String>,
    /// These three are what they meant, which a change to a view does not move.
    pub topic_filter: String,
    pub expression: Option<String>,
    pub format: Format,
    pub watch: u64,
    /// Messages from here on are live, and noted under the watch. Earlier ones are searched for.
    pub since: Offset,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Callback {
    pub url: String,
    pub key: [u8; 32],
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The subscriber has all that lies before this.
    pub cursor: Offset,
    /// All before this has been handed over once, and counted.
    pub handed: Offset,
    /// Those before this that had expired, or could not be read, have been counted.
    pub expired_to: Offset,
    /// Live messages before this have been dropped.
    pub floor: Offset,
    pub delivered: u64,
    pub dropped: u64,
    /// When it last had a reader, in steady time. Only a cluster notes this.
    pub read_ms: u64,
    #[serde(flatten)]
    pub calls: Calls,
}

/// How its callback has fared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// Attempts that failed since the last that did not.
    pub failures: u32,
    /// In steady time.
    pub retry_ms: u64,
    /// That of the record when `retry_ms` was set.
    pub revision: u64,
    /// When, in wall time, and why.
    pub last_failure: Option<(u64, String)>,
    /// Tells the later of two gateways' copies.
    pub attempts: u64,
}

impl Callback {
    /// The key as libraries for Standard Webhooks take it.
    pub fn secret(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(self.key))
    }
}

impl Calls {
    /// 0 for at once, as it is after any change to the record.
    pub fn next_attempt_ms(&self, record: &Record) -> u64 {
        if self.revision < record.revision {
            return 0;
        }
        self.retry_ms
    }
}

impl Progress {
    pub fn at(cursor: Offset) -> Self {
        Self {
            cursor,
            ..Self::default()
        }
    }

    /// Takes in another gateway's copy. Every figure only grows, so the order does not matter.
    pub fn merge(&mut self, other: &Self) {
        for (own, other) in [
            (&mut self.cursor, other.cursor),
            (&mut self.handed, other.handed),
            (&mut self.expired_to, other.expired_to),
            (&mut self.floor, other.floor),
            (&mut self.delivered, other.delivered),
            (&mut self.dropped, other.dropped),
            (&mut self.read_ms, other.read_ms),
        ] {
            *own = other.max(*own);
        }
        let age = |calls: &Calls| (calls.attempts, calls.retry_ms);
        if age(&other.calls) > age(&self.calls) {
            self.calls = other.calls.clone();
        }
    }
}
