//! Which of two readings a topic retains: the newer by the reading's own time, so that a backlog
//! which is uploaded late does not replace a fresh reading.

use pith_model::{Direction, MessageType, Reading};
use pith_plugin::Origin;

use crate::{
    message::{Fields, Message, Now, arrival},
    rules::Schemas,
};

/// A smaller difference between the two clocks is no step of the wall clock.
const STEP_MS: u64 = 1000;

/// A message that is to be retained, if nothing newer is.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    time_ms: u64,
    schemas: &'a Schemas,
    now: Now,
}

impl<'a> Candidate<'a> {
    /// `None` for a message that replaces whatever is retained: one that is no reading, or has no
    /// time of its own.
    #[inline]
    pub fn of(
        message: &Message<'_>,
        fields: Fields<'_>,
        schemas: &'a Schemas,
        now: Now,
    ) -> Option<Self> {
        let (kind, reading) = fields.filter(|(kind, _)| is_reading(kind, message))?;
        Some(Self {
            time_ms: kind.time_ms(reading)?.min(message.received_ms),
            schemas,
            now,
        })
    }

    /// Whether the retained `record` is to stay. Of two readings with one time, the later stays.
    pub fn yields_to(&self, record: &[u8]) -> bool {
        self.time_of(record).is_some_and(|time| time > self.time_ms)
    }

    fn time_of(&self, record: &[u8]) -> Option<u64> {
        let Now { wall_ms, steady_ms } = self.now;
        let mut kept = Message::read(record).filter(|kept| !kept.has_expired(steady_ms))?;
        // If the wall clock has stepped back since, the record's receipt moves back with it.
        // Otherwise a reading from before the step would outlast all that follow.
        let receipt_ms = (arrival::steady_ms(&kept) + wall_ms).saturating_sub(steady_ms);
        if receipt_ms + STEP_MS < kept.received_ms {
            kept.received_ms = receipt_ms;
        }
        // A back end may give a receipt that lies ahead. It must not outlast those that do not.
        if kept.received_ms > wall_ms + STEP_MS && self.time_ms <= wall_ms + STEP_MS {
            return None;
        }
        let mut reading = Reading::default();
        let fields = self.schemas.decode(&kept, &mut reading);
        Some(Self::of(&kept, fields, self.schemas, self.now)?.time_ms)
    }
}

/// The time in a command is not when it was made, so there the last one counts.
fn is_reading(kind: &MessageType, message: &Message<'_>) -> bool {
    match kind.direction {
        Some(direction) => direction == Direction::Up,
        None => kind.retain || matches!(message.origin, Origin::Device { .. }),
    }
}
