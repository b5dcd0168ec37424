//! Puts the host's deliveries in a session's outbox, whole or as long messages.

use alloc::boxed::Box;

use pith_wire::long::{self, Head};
use pith_wire::{Body, Error, MIN_FRAME, Publish, QoS};

use super::{SHRINK_AFTER_MS, Session};
use crate::extras::Extras;
use crate::gateway::Peer;
use crate::gateway::bodies::{Bodies, Outgoing};
use crate::long::Sender;
use crate::numbers::Numbers;
use crate::outbox::{WINDOW, role_of};
use crate::queue::{Entry, Role, State};
use crate::{Millis, SendError, Timing};

/// Past this many queued bytes, deliveries wait with the host.
const OUTBOX_BYTES: usize = 64 * 1024;

impl<P: Peer> Session<P> {
    /// Queues a message, whole or as a head. `earlier` is its number in an earlier session.
    pub fn deliver(
        &mut self,
        now: Millis,
        publish: Publish,
        earlier: Option<u16>,
        expires: Option<Millis>,
        bodies: &mut Bodies,
    ) -> Result<u16, SendError> {
        let mut extras = Extras {
            expires,
            ..Extras::default()
        };
        if self.is_asleep {
            return Err(SendError::Busy);
        }
        if publish.topic.starts_with(long::TOPIC) {
            let (field, fault) = ("topic", "would be taken for that of a long message");
            return Err(SendError::Frame(Error::Field { field, fault }));
        }
        if !self.takes_long || self.outbox.fits_whole(publish, extras) {
            let body = Body::Publish(publish);
            return self.queue(now, body, earlier.map(|seq| (seq, role_of(&body))), extras);
        }
        let shape = (self.outbox.shape_of(publish.payload)).map_err(SendError::Frame)?;
        // A long message would wait behind the queued frames in any case. Refusing it now means
        // that a session holds at most one body.
        if !self.outbox.queue.is_empty() {
            self.starved = true;
            return Err(SendError::Busy);
        }
        extras.long = Some(shape);
        let (digest, payload) = (long::digest(publish.payload), &mut [0; Head::MAX_LEN]);
        let head = Body::Publish(Publish {
            message: publish.message,
            qos: publish.qos.max(QoS::AtLeastOnce),
            topic: &[long::TOPIC, publish.topic].concat(),
            payload: Head { shape, digest }.emit(payload),
        });
        let seq = self.queue(now, head, earlier.map(|seq| (seq, role_of(&head))), extras)?;
        self.outgoing = Some(Box::new(Outgoing {
            sender: Sender::new(seq, shape, None),
            body: bodies.share(publish.payload, digest),
        }));
        Ok(seq)
    }

    /// Queues a frame, under the number that it had in an earlier session if it had one.
    pub fn queue(
        &mut self,
        now: Millis,
        body: Body,
        earlier: Option<(u16, Role)>,
        extras: Extras,
    ) -> Result<u16, SendError> {
        let packet = self.outbox.packet(0, body);
        let (_, len) = self.outbox.queued_as(&packet).map_err(SendError::Frame)?;
        let has_room = (self.outbox.queue).grow_for(len + extras.cost(), OUTBOX_BYTES);
        let queued = match earlier {
            _ if !has_room => Err(SendError::Busy),
            Some((seq, role)) => self.requeue(seq, role, body, extras),
            None => (self.outbox.push(now, body, extras)).inspect(|_| self.fresh_numbers = false),
        };
        self.starved |= matches!(queued, Err(SendError::Busy));
        self.shrink_at.set(now + SHRINK_AFTER_MS);
        queued.map(|entry| entry.seq)
    }

    pub fn abandon(&mut self, now: Millis, timing: &Timing, entry: Entry) {
        // Room for a CANCEL.
        self.outbox.queue.grow_for(MIN_FRAME, usize::MAX);
        self.outbox.abandon(now, timing, entry);
    }

    fn requeue(
        &mut self,
        seq: u16,
        role: Role,
        body: Body,
        extras: Extras,
    ) -> Result<Entry, SendError> {
        // The device may remember any number near this one, so new ones start well away.
        // That also holds them back until the old ones are answered.
        if core::mem::take(&mut self.fresh_numbers) {
            let distance = 4 * WINDOW + self.outbox.numbers.peek() % 0x8000;
            self.outbox.numbers = Numbers::starting_at(seq.wrapping_add(distance).into());
        }
        let entry = self.outbox.push_numbered(seq, role, body, extras)?;
        if self.takes_earlier_answers {
            self.outbox.queue.set(entry, role, State::Requeued);
        }
        Ok(entry)
    }
}
