//! QoS 1 and 2 deliveries that have been sent and not yet answered in full.

pub use pith_plugin::Answer;
use std::{collections::VecDeque, sync::Arc};

use super::{Session, SessionKey, subscriptions::Route};
use crate::{
    Dropped,
    entry::Entry,
    outcomes::{Tracking, Verdict},
};

pub(super) struct Flight {
    pub id: u16,
    pub qos: u8,
    /// PUBREC has come: only PUBREL may be repeated.
    pub received: bool,
    /// What to repeat, for a session that can outlive its connection.
    pub cargo: Option<Cargo>,
    /// Its publisher waits to hear of the answer. After a restart, the repeat sets this.
    pub tracking: Option<Tracking>,
}

#[derive(Clone)]
pub(super) struct Cargo {
    pub entry: Arc<Entry>,
    pub index: u32,
    pub route: Arc<Route>,
    /// It was sent because the subscription was new, not because it was published.
    pub retained: bool,
}

impl Flight {
    fn bytes(&self) -> usize {
        self.cargo
            .as_ref()
            .map_or(0, |cargo| cargo.entry.size_of(cargo.index))
    }
}

/// In the order sent.
#[derive(Default)]
pub(super) struct Flights {
    list: VecDeque<Flight>,
    /// How many, from the front, this connection has carried. The rest are to be repeated.
    pub carried: usize,
    pub bytes: usize,
    pub last_id: u16,
}

impl Flights {
    pub fn all(&self) -> impl Iterator<Item = &Flight> {
        self.list.iter()
    }

    pub fn unconfirmed(&self) -> u64 {
        self.all().filter(|flight| !flight.received).count() as u64
    }

    pub fn start_connection(&mut self) {
        self.carried = 0;
    }

    pub fn to_repeat(&self) -> Option<&Flight> {
        self.list.get(self.carried)
    }

    /// Notes that this connection has carried the flight that was to be repeated.
    pub fn note_repeat(&mut self, tracking: Option<Tracking>) {
        self.list[self.carried].tracking = tracking;
        self.carried += 1;
    }

    /// Numbers are given in turn, so only the oldest flight can be in the way.
    pub fn free_id(&self) -> Option<u16> {
        let id = self.last_id.checked_add(1).unwrap_or(1);
        self.list
            .front()
            .is_none_or(|oldest| oldest.id != id)
            .then_some(id)
    }

    pub fn push(&mut self, flight: Flight) {
        self.bytes += flight.bytes();
        self.last_id = flight.id;
        self.list.push_back(flight);
        self.carried += 1;
    }

    pub fn remove(&mut self, place: usize) {
        if let Some(flight) = self.list.remove(place) {
            self.bytes -= flight.bytes();
            self.carried -= usize::from(place < self.carried);
        }
        if self.list.is_empty() {
            self.list.shrink_to(4);
        }
    }

    /// `None` if the answer is not expected; else the way to a publisher that waits for it.
    fn answer(&mut self, id: u16, answer: Answer) -> Option<Option<Tracking>> {
        let place = self.list.iter().position(|flight| flight.id == id)?;
        let flight = &mut self.list[place];
        let tracking = flight.tracking;
        match (answer, flight.qos, flight.received) {
            (Answer::Received, 2, _) => {
                self.bytes -= flight.bytes();
                (flight.received, flight.cargo) = (true, None);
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

impl Session {
    /// False if no delivery under this number awaits such an answer. There may be room for
    /// more afterwards, so a `drain` should follow.
    pub fn answer(&self, id: u16, answer: Answer) -> bool {
        let mut state = self.shared.state.lock();
        let Some(tracking) = state.flights.answer(id, answer) else {
            return false;
        };
        let verdict = match answer {
            Answer::Refused | Answer::GivenUp => Verdict::Failed,
            Answer::Acknowledged | Answer::Received | Answer::Completed => Verdict::Acknowledged,
        };
        self.shared.confirm(&self.broker, tracking, verdict);
        // A link keeps and counts what its far end refuses.
        if answer == Answer::Refused && !matches!(self.shared.key, SessionKey::Service(_)) {
            Dropped::Refused.count(1);
        }
        self.shared
            .note_progress(&self.broker, &mut state, answer == Answer::Received);
        true
    }
}
