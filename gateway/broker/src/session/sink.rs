//! What a front implements to take a session's deliveries.

use std::sync::Arc;

use pith_model::MessageType;
use pith_store::Offset;

use crate::{Extras, Origin, Ticket, message::Message, schemas::Schemas};

/// One message for one subscriber.
#[derive(Debug, Clone, Copy)]
pub struct Delivery<'a> {
    /// What goes before the topic, as the subscriber spelled it. For a device, only a notice has one.
    pub prefix: &'a str,
    pub topic: &'a str,
    /// For a device, the message that the compact payload is of; otherwise 0.
    pub message_id: u16,
    pub payload: &'a [u8],
    /// The payload is not the text that its publisher's properties may describe.
    pub is_converted: bool,
    pub qos: u8,
    pub retain: bool,
    /// Above QoS 0: a free number or, for a repeat, the one that it must go under again.
    pub id: u16,
    pub is_repeat: bool,
    /// The deliveries on this connection that are not answered in full.
    pub unanswered: usize,
    pub identifiers: &'a [u32],
    pub expiry_s: Option<u32>,
    pub properties: &'a [u8],
    pub origin: Origin<'a>,
    pub node: Option<pith_model::NodeId>,
    pub received_ms: u64,
    pub priority: u8,
    /// `None` for a retained message, and for QoS 0 that did not wait for the log.
    pub offset: Option<Offset>,
    /// For a sink that [relays outcomes](Sink::relays_outcomes), if a publisher waits for this one.
    pub ticket: Option<Ticket>,
    pub(super) message: &'a Message<'a>,
    pub(super) schemas: &'a Schemas,
}

impl Delivery<'_> {
    /// The definition that it was admitted under, which may no longer be the current one.
    pub fn message_type(&self) -> Option<&Arc<MessageType>> {
        self.schemas.of(self.message)
    }

    /// Whether its publisher waits to hear the outcome.
    pub fn is_tracked(&self) -> bool {
        self.message.notes().tracker.is_some()
    }

    pub fn extras(&self) -> Extras {
        self.message.extras()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    /// Under this number, which the answer will name. A sink may number deliveries itself.
    Sent(u16),
    /// No room now. The front drains again when it has some.
    Later,
    TooLarge,
    /// It is not meant for this sink, which is no drop.
    Declined,
}

/// A front's output. It is called under the session's lock, so it must only fill a buffer.
pub trait Sink {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken;

    /// Repeats a PUBREL after a reconnect. False if there is no room now.
    fn release(&mut self, id: u16) -> bool;

    /// Whether the far end sends a verdict of its own, so that its acknowledgement decides nothing.
    fn relays_outcomes(&self) -> bool {
        false
    }
}
