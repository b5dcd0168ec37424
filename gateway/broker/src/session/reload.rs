//! Reads back from the log the messages that a session must repeat, or has pulled, a little ahead
//! of what its adapter takes.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use pith_plugin::Offset;
use pith_store::Run;

use super::{reference::Reference, shared::Shared, state::State};

/// How many records are read side by side. In a cluster, each read is a round trip or three.
const READ_AT_ONCE: usize = 64;
const MOST_AHEAD: usize = 1024;
const RETRY: Duration = Duration::from_secs(1);

impl State {
    /// The messages that the next deliveries need, unless the first of them is here already.
    fn missing(&self) -> Vec<Offset> {
        let repeats = self.in_flight.to_repeat();
        let references = (repeats.filter_map(|delivery| delivery.message.as_ref()))
            .chain(self.pulled.iter().map(|(message, _)| message));
        let mut offsets = references.filter_map(Reference::offset).peekable();
        let is_missing = |offset: &Offset| self.reloaded.get(*offset).is_none();
        match offsets.peek().is_some_and(is_missing) && self.may_read() {
            true => offsets.filter(is_missing).take(MOST_AHEAD).collect(),
            false => Vec::new(),
        }
    }
}

impl Shared {
    /// Starts reading what the next deliveries need.
    pub(super) fn reload(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_reloading, true) {
            let this = self.clone();
            self.parts.runtime.spawn(async move {
                this.read_missing().await;
                let mut state = this.state.lock();
                state.is_reloading = false;
                if state.may_read() {
                    state.presence.wake();
                }
            });
        }
    }

    pub(super) async fn read_missing(&self) {
        let missing = self.state.lock().missing();
        let record = |offset: &Offset| offset / u64::from(Run::MOST_MESSAGES);
        let groups = missing.chunk_by(|a, b| record(a) == record(b));
        let reads = groups.take(READ_AT_ONCE).map(|it| self.read_neighbours(it));
        join_all(Vec::from_iter(reads)).await;
    }

    /// These messages mostly lie in one record.
    async fn read_neighbours(&self, mut offsets: &[Offset]) {
        while let Some(&first) = offsets.first() {
            let entry = match self.log.read_entry(&self.parts, first).await {
                Ok(entry) => entry,
                Err(error) => {
                    tracing::warn!(%error, "a message cannot be read back; trying again");
                    return tokio::time::sleep(RETRY).await;
                }
            };
            let state = &mut *self.state.lock();
            if !state.may_read() {
                return;
            }
            while let Some(&offset) = offsets.first() {
                let found = (entry.as_ref()).and_then(|it| it.single(offset, &self.parts.budget));
                if found.is_none() && offset != first {
                    break;
                }
                state.reloaded.insert(offset, found);
                offsets = &offsets[1..];
            }
            state.presence.wake();
            if state.reloaded.bytes >= self.parts.limits.queue_bytes {
                return;
            }
        }
    }
}
