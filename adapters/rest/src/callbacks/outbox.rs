//! What callbacks keep in the store: each one's latest call, and the messages that it set aside.
//!
//! Only a subscription's sender writes its records. They hold offsets, and the log the payloads.

use pith_plugin::{Context, Offset, State, StoreError};
use std::sync::Arc;

use super::call::Call;
use crate::{
    Api,
    subscriptions::{Subscription, Subscriptions},
    table::{Copied, Table, owned},
};

pub struct Outbox {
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

impl Outbox {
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

    pub fn tables(&self) -> [&dyn Copied; 2] {
        [&self.latest, &self.set_aside]
    }

    /// It waits for a write that the sender before this one left under way.
    pub(super) async fn latest(&self, subscription: &Subscription) -> Option<Call> {
        let _turn = subscription.writing.lock().await;
        self.latest.get(&subscription.key()).as_deref().cloned()
    }

    /// The oldest message that is set aside, from an offset on.
    pub(super) fn set_aside_from(&self, key: &str, from: Offset) -> Option<Call> {
        let after = from.checked_sub(1).map(name).unwrap_or_default();
        (self.set_aside).of(key, &after, |rest| Some(Call::clone(rest.next()?.1)))
    }

    pub fn count_set_aside(&self, key: &str) -> u64 {
        self.set_aside.of(key, "", |all| all.count() as u64)
    }

    pub async fn sweep(&self, subscriptions: &Subscriptions) -> Result<(), StoreError> {
        self.latest.sweep(|key, _| !subscriptions.has(key)).await?;
        let is_held = |key: &str| (key.rsplit_once('\0')).is_some_and(|it| subscriptions.has(it.0));
        self.set_aside.sweep(|key, _| !is_held(key)).await
    }
}

/// Names sort as their offsets do.
fn name(offset: Offset) -> String {
    format!("{offset:016x}")
}

/// Says whether the change is stored. The write has a task of its own, because it must run to its
/// end, and a change to the subscription cancels the sender.
pub async fn write(api: &Arc<Api>, subscription: &Subscription, change: Change) -> bool {
    let (api, key) = (api.clone(), subscription.key());
    let turn = subscription.writing.clone().lock_owned().await;
    let writing = tokio::spawn(async move {
        let (_turn, outbox) = (turn, &api.outbox);
        let (table, key, new) = match change {
            Change::Begin(call) => (&outbox.latest, key, Some(call)),
            Change::SetAside(call) => (
                &outbox.set_aside,
                owned(&key, &name(call.first)),
                Some(call),
            ),
            Change::Settle(offset) => (&outbox.set_aside, owned(&key, &name(offset)), None),
        };
        let old = table.get(&key);
        table.write_each(vec![(key, old, new)]).await
    });
    matches!(writing.await, Ok(Ok(())))
}
