//! What a session counts against the memory budget, and how it gives memory up.
//!
//! Messages count for themselves, once, however many sessions hold them. A session counts its own
//! state, which lasts, and its queue's bookkeeping, which passes.

use pith_access::Identity;
use pith_plugin::{Dropped, Holder, Purpose, Will};

use super::{reference::Reference, shared::Shared, state::State};

/// A session's places in the registry and among the timers, and the headers of its allocations.
const PLACES_BYTES: usize = 384;
const UNRELEASED_ID_BYTES: usize = 5;
/// A queue's bookkeeping is counted in these steps, so that most deliveries do not touch the
/// budget. The charge for a connection covers the first step.
const STEP_BYTES: usize = 1024;

/// What a session takes before it has any deliveries.
pub(super) fn base_bytes(identity: &Identity, will: Option<&Will>) -> usize {
    let will = will.map_or(0, |will| {
        size_of::<Will>() + will.topic.len() + will.payload.len() + will.properties.len()
    });
    size_of::<Shared>() + PLACES_BYTES + identity.client.len() + will
}

impl State {
    /// Brings the session's reservations up to date.
    pub fn recount(&mut self) {
        let lasting = base_bytes(&self.identity, self.will.as_deref())
            + self.in_flight.memory()
            + self.pulled.capacity() * size_of::<(Reference, u8)>()
            + self.unreleased.len() * UNRELEASED_ID_BYTES
            + self.newest.memory();
        self.memory.resize(lasting);
        (self.queue_memory).resize(self.queue.memory() / STEP_BYTES * STEP_BYTES);
    }

    /// Whether the budget lets the session's own state grow by so much.
    pub fn may_grow(&self, bytes: usize) -> bool {
        let budget = self.memory.budget();
        budget.has_room(Purpose::Sessions, self.memory.bytes(), bytes)
    }

    /// Whether the budget lets the queue take more. The longer it is, the sooner it is refused.
    pub fn may_queue(&self) -> bool {
        self.queue.bytes < STEP_BYTES || self.queue.bytes < self.memory.budget().free() / 4
    }

    /// Whether messages may be read from the log for the session now.
    pub fn may_read(&self) -> bool {
        self.presence.is_online() && !self.is_shed
    }

    /// Lets go of every payload. QoS 1 and 2 are still in the log, and QoS 0 is dropped.
    pub fn unload(&mut self, reason: Dropped) {
        self.queue.rewind(reason);
        (self.reloaded, self.rendering) = Default::default();
        self.rendering = None;
        self.recount();
    }
}

impl Holder for Shared {
    fn held(&self) -> usize {
        let state = self.state.lock();
        let undecided = state.undecided.as_ref().map_or(0, |it| it.bytes);
        let rendered = (state.rendering.as_ref()).and_then(|it| it.outcome.get()?.as_ref().ok());
        state.queue.bytes + state.reloaded.bytes + undecided + rendered.map_or(0, |it| it.len())
    }

    fn shed(&self) {
        let mut state = self.state.lock();
        self.leave_undecided_to_log(&mut state);
        // An adapter that has stopped at a full window drains again when it is answered. Waking it
        // sooner would only have the same messages read again.
        let is_held_up = state.in_flight.carried > 0 && state.queue.bytes > 0;
        if !is_held_up || state.is_reloading || state.reloaded.bytes > 0 {
            state.presence.wake();
        }
        state.unload(Dropped::Memory);
        state.is_shed = true;
    }
}
