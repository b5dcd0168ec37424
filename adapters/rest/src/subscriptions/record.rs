//! What the store keeps about a subscription. The field names are part of the stored format.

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
    /// The first offset that the subscription may read.
    pub start: Offset,
    /// In wall time, and only shown.
    pub created_ms: u64,
    /// In steady time. Under [`Lifetime::Idle`] this is the earliest possible expiry.
    pub expires_ms: u64,
    /// Absent from records that were written before use renewed a subscription.
    pub lifetime: Option<Lifetime>,
    /// How often the record has been changed.
    #[serde(default)]
    pub revision: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    /// The owner gave a lifetime, so the subscription expires on time even if it is in use.
    Given,
    /// The subscription expires after this many seconds without a reader or a callback.
    Idle(u32),
}

/// Which messages a subscription gets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selection {
    /// `topic` and `where` are as the subscriber wrote them.
    pub topic: String,
    pub r#where: Option<String>,
    /// The next three fields are their meaning at that time, so a change to a view does not affect
    /// them.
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
    /// The messages before this offset have been handed over once, and counted.
    pub handed: Offset,
    /// The expired and unreadable messages before this offset have been counted.
    pub expired_to: Offset,
    /// Live messages before this have been dropped.
    pub floor: Offset,
    pub delivered: u64,
    pub dropped: u64,
    /// When the subscription last had a reader, in steady time. It is stored only for other
    /// gateways.
    pub read_ms: u64,
    #[serde(flatten)]
    pub calls: Calls,
}

/// The outcome of a callback's latest attempts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calls {
    /// The failed attempts since the last success.
    pub failures: u32,
    /// In steady time.
    pub retry_ms: u64,
    /// The record's revision when `retry_ms` was set.
    pub revision: u64,
    /// The wall time of the failure, and its reason.
    pub last_failure: Option<(u64, String)>,
    /// Of two gateways' copies, the one with more attempts is the later.
    pub attempts: u64,
}

impl Callback {
    /// The key as libraries for Standard Webhooks take it.
    pub fn secret(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(self.key))
    }
}

impl Calls {
    /// 0 means at once, which is the case after any change to the record.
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
