//! What callbacks keep in the store: each one's latest call, and the messages that it set aside.
//!
//! Only a subscription's sender writes these records. They hold offsets, and the log holds the
//! payloads. They are loaded even without the feature `callbacks`, to be shown and swept.

use pith_plugin::{Context, Offset, StoreError};
use serde::{Deserialize, Serialize};

use crate::table::{Entry, Table, Unreadable, owned};

/// All of a request's body except the messages, which the log holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    /// The `webhook-id`. It holds a digest of the body, so two bodies never share an id.
    pub id: String,
    /// The offset of the first message.
    pub first: Offset,
    pub next: Offset,
    pub more: bool,
    pub dropped: u64,
    pub trimmed: bool,
}

pub struct CallRecords {
    /// By the subscription's key. A call is stored before it is made, so that its repeat is the
    /// same after a crash, and at another gateway.
    latest: Table<Call>,
    /// By the subscription's key and the offset. Each is the call of one refused message.
    set_aside: Table<Call>,
}

pub enum Change {
    Begin(Call),
    SetAside(Call),
    /// The message that was set aside at this offset has been taken, or is gone.
    Settle(Offset),
}

impl CallRecords {
    pub fn new(context: &Context) -> Self {
        metrics::describe_counter!(
            "pith_callbacks_set_aside_total",
            "Messages that a callback's receiver refused, and that are kept to be offered again"
        );
        metrics::counter!("pith_callbacks_set_aside_total").increment(0);
        Self {
            latest: Table::new("call", context),
            set_aside: Table::new("set-aside", context),
        }
    }

    pub fn apply(&self, entry: &Entry<'_>) -> Result<(), Unreadable> {
        self.latest.apply(entry)?;
        self.set_aside.apply(entry).map(drop)
    }

    pub fn latest(&self, key: &str) -> Option<Call> {
        self.latest.get(key).as_deref().cloned()
    }

    /// The oldest message that is set aside, from an offset on.
    pub fn set_aside_from(&self, key: &str, from: Offset) -> Option<Call> {
        let after = from.checked_sub(1).map(name).unwrap_or_default();
        (self.set_aside).of(key, &after, |rest| Some(Call::clone(rest.next()?.1)))
    }

    pub fn count_set_aside(&self, key: &str) -> u64 {
        self.set_aside.of(key, "", |all| all.count() as u64)
    }

    /// Deletes the records of every subscription for whose key `exists` is false.
    pub async fn sweep(&self, exists: impl Fn(&str) -> bool) -> Result<(), StoreError> {
        self.latest.sweep(|key, _| !exists(key)).await?;
        let is_held = |key: &str| (key.rsplit_once('\0')).is_some_and(|it| exists(it.0));
        self.set_aside.sweep(|key, _| !is_held(key)).await
    }

    pub async fn write(&self, key: String, change: Change) -> Result<(), StoreError> {
        let (table, key, new) = match change {
            Change::Begin(call) => (&self.latest, key, Some(call)),
            Change::SetAside(call) => (&self.set_aside, owned(&key, &name(call.first)), Some(call)),
            Change::Settle(offset) => (&self.set_aside, owned(&key, &name(offset)), None),
        };
        let old = table.get(&key);
        table.write_each(vec![(key, old, new)]).await
    }
}

/// Names sort as their offsets do.
fn name(offset: Offset) -> String {
    format!("{offset:016x}")
}
