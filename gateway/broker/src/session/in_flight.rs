//! QoS 1 and 2 deliveries that have been sent and not yet answered in full. `drain` adds them and
//! repeats them on a new connection, and the subscriber's answers remove them.

use std::collections::VecDeque;

use pith_plugin::Answer;

use super::reference::Reference;
use crate::outcomes::Tracking;

pub(super) struct Unanswered {
    pub id: u16,
    pub qos: u8,
    /// PUBREC has come: only PUBREL may be repeated.
    pub received: bool,
    /// What to repeat, for a session that can outlive its connection.
    pub message: Option<Reference>,
    /// Set if the publisher waits to hear of the answer. After a restart, the repeat sets this.
    pub tracking: Option<Tracking>,
}

/// The unanswered deliveries, in the order in which they were sent.
#[derive(Default)]
pub(super) struct InFlight {
    list: VecDeque<Unanswered>,
    /// How many of the oldest deliveries this connection has carried. The rest are to be repeated.
    pub carried: usize,
    /// The size of the messages, which bounds how much is sent ahead.
    pub bytes: usize,
    /// What the references to them take in memory.
    references_bytes: usize,
    pub last_id: u16,
    /// The id of one delivery in the list, with a number that its adapter has noted on it.
    marked: Option<(u16, u64)>,
}

impl InFlight {
    pub fn all(&self) -> impl Iterator<Item = &Unanswered> {
        self.list.iter()
    }

    pub fn unconfirmed(&self) -> u64 {
        self.all().filter(|delivery| !delivery.received).count() as u64
    }

    pub fn memory(&self) -> usize {
        self.list.capacity() * size_of::<Unanswered>() + self.references_bytes
    }

    pub fn marked(&self) -> Option<(u16, u64)> {
        self.marked
    }

    pub fn set_mark(&mut self, id: u16, mark: u64) {
        let is_unanswered = self.all().any(|delivery| delivery.id == id);
        self.marked = is_unanswered.then_some((id, mark));
    }

    pub fn start_connection(&mut self) {
        self.carried = 0;
    }

    pub fn to_repeat(&self) -> impl Iterator<Item = &Unanswered> {
        self.list.range(self.carried..)
    }

    /// Notes that this connection has carried the delivery that was to be repeated.
    pub fn note_repeat(&mut self, tracking: Option<Tracking>) {
        self.list[self.carried].tracking = tracking;
        self.carried += 1;
    }

    /// Numbers are given in turn, so only the oldest delivery can be in the way.
    pub fn free_id(&self) -> Option<u16> {
        let id = self.last_id.checked_add(1).unwrap_or(1);
        self.list
            .front()
            .is_none_or(|oldest| oldest.id != id)
            .then_some(id)
    }

    pub fn push(&mut self, delivery: Unanswered) {
        if let Some(message) = &delivery.message {
            self.bytes += message.bytes;
            self.references_bytes += message.memory();
        }
        self.last_id = delivery.id;
        self.list.push_back(delivery);
        self.carried += 1;
    }

    pub fn remove(&mut self, place: usize) {
        if let Some(delivery) = self.list.remove(place) {
            self.forget(delivery.message);
            self.marked.take_if(|marked| marked.0 == delivery.id);
            self.carried -= usize::from(place < self.carried);
        }
        if self.list.is_empty() {
            self.list.shrink_to(4);
        }
    }

    fn forget(&mut self, message: Option<Reference>) {
        if let Some(message) = message {
            self.bytes -= message.bytes;
            self.references_bytes -= message.memory();
        }
    }

    /// `None` if the answer is not expected. Otherwise it has the delivery's tracking, if any.
    pub fn answer(&mut self, id: u16, answer: Answer) -> Option<Option<Tracking>> {
        let place = self.list.iter().position(|delivery| delivery.id == id)?;
        let delivery = &mut self.list[place];
        let tracking = delivery.tracking;
        match (answer, delivery.qos, delivery.received) {
            (Answer::Received, 2, _) => {
                delivery.received = true;
                let message = delivery.message.take();
                self.forget(message);
            }
            (Answer::Acknowledged, 1, _)
            | (Answer::Refused | Answer::GivenUp, _, false)
            | (Answer::Completed, 2, true) => {
                self.remove(place);
            }
            _ => return None,
        }
        Some(tracking)
    }
}
