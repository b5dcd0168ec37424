//! Removes the entries that will get no answer, because they have expired or are cancelled.

use pith_wire::long::Signal;

use super::Outbox;
use crate::extras::Extras;
use crate::queue::{Entry, Role, State};
use crate::retry::Deadline;
use crate::{Millis, Timing};

impl<B: AsRef<[u8]> + AsMut<[u8]>> Outbox<B> {
    /// When to call [`next_expired`](Self::next_expired).
    pub fn expires_at(&self) -> Option<Millis> {
        self.expires_at.get()
    }

    /// An entry whose time is up, which the caller must abandon or discard.
    pub fn next_expired(&mut self, now: Millis) -> Option<Entry> {
        self.expires_at.get().filter(|&at| at <= now)?;
        let expired = self
            .queue
            .iter()
            .find(|&entry| self.extras(entry).has_expired(now));
        if expired.is_none() {
            self.expires_at = Deadline::default();
            if let Some(at) = crate::earliest(self.queue.iter().map(|it| self.extras(it).expires)) {
                self.expires_at.set(at);
            }
        }
        expired
    }

    /// Drops an entry of which the other end knows nothing.
    pub fn discard(&mut self, entry: Entry) {
        self.queue.set(entry, entry.role, State::Done);
        if self.oldest == Some(entry.seq) {
            self.find_oldest();
        }
    }

    /// Gives a publish up, and frees what its receiver may hold for it.
    pub fn abandon(&mut self, now: Millis, timing: &Timing, entry: Entry) {
        let (was_sent, is_long) = (entry.state != State::New, self.extras(entry).long.is_some());
        match entry.role {
            Role::PubRec if was_sent => self.queue.set(entry, Role::PubComp, State::Due),
            role => self.queue.set(entry, role, State::Done),
        }
        self.numbers.answered(entry.seq, now);
        self.advance(now, timing, entry.seq);
        if was_sent && is_long {
            let (spelled, extras) = (&mut [], Extras::default());
            // If the CANCEL finds no room, the receiver frees its buffer when that times out.
            self.push_numbered(entry.seq, Role::Once, Signal::Cancel.body(spelled), extras)
                .ok();
        }
    }
}
