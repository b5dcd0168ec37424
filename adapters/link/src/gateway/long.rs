//! Handles a device's long messages, and the signals that go with a publish: FRAGMENT, NAK, CANCEL
//! and LEFT.

use alloc::boxed::Box;
use alloc::vec;

use pith_wire::long::{Head, Signal};
use pith_wire::{Code, Error, Frame, Publish};

use super::bodies::Incoming;
use super::handler::Handler;
use super::receive::Access;
use super::{Fault, Host, Peer, Progress, Uplink};
use crate::Millis;
use crate::long::{Heard, Offered, Reassembly};
use crate::queue::State;

/// For the bodies that are being received from all nodes.
const MAX_INCOMING_BYTES: usize = 256 << 20;

impl<P: Peer, H: Host<P>> Handler<'_, P, H> {
    pub fn handle_extension(&mut self, peer: P, frame: Frame, id: u16, access: Access) {
        let seq = frame.seq();
        match Signal::parse(id, frame.body()) {
            Err(error) => self.reject_frame(Fault::Wire(error), frame),
            Ok(None) => self.count_number(seq),
            Ok(Some(Signal::Left(seconds))) => {
                let expires = self.now + 1000 * Millis::from(seconds);
                self.shared.left.insert(self.id, (peer, seq, expires));
            }
            Ok(Some(_)) if access != Access::Session => self.refuse_without_session(peer, frame),
            Ok(Some(Signal::Fragment { tag, index, data })) => self.fill(seq, tag, index, data),
            Ok(Some(Signal::Cancel)) => self.drop_incoming_if(|it| it.seq == seq),
            Ok(Some(Signal::Nak(nak))) => {
                let Some(session) = &mut self.node.session else {
                    return;
                };
                let outbox = &mut session.outbox;
                let Some(outgoing) = (session.outgoing.as_mut()).filter(|it| it.sender.seq == seq)
                else {
                    return;
                };
                let head = outgoing.sender.head(outbox);
                let Some(head) = head.filter(|head| head.state == State::Carrying) else {
                    return;
                };
                let timing = &self.shared.ledger.timing;
                let heard = outgoing.sender.handle_nak(self.now, timing, outbox, nak);
                session.prove();
                if heard == Heard::Hopeless {
                    session.abandon(self.now, timing, head);
                    self.host.progress(self.id, seq, Progress::Cancelled);
                    self.offer_room();
                }
            }
        }
    }

    pub fn fill(&mut self, seq: u16, tag: u32, index: u32, data: &[u8]) {
        if let Some(it) = (self.node.incoming.as_mut()).filter(|it| it.reassembly.seq == seq) {
            (it.reassembly).take(self.now, &mut it.buffer, tag, index, data);
        }
    }

    /// The seconds until the deadline of this publish, if a LEFT came before it.
    #[inline]
    pub fn take_left(&mut self, peer: P, seq: u16) -> Option<u32> {
        let (from, about, expires) = self.shared.left.remove(&self.id)?;
        let left_s = expires.saturating_sub(self.now).div_ceil(1000);
        (from == peer && about == seq).then_some(left_s as u32)
    }

    /// Takes a long message's head that is not a duplicate. Returns the code to answer with, or
    /// `None` if the answer is a NAK or there is none.
    pub fn handle_head(&mut self, peer: P, uplink: Uplink, topic: &str) -> Option<Code> {
        let frame = uplink.frame;
        if !uplink.in_session {
            self.refuse_without_session(peer, frame);
            return None;
        }
        let mut incoming = match self.incoming_for(uplink) {
            Ok(incoming) => incoming?,
            Err((fault, code)) => {
                self.reject_frame(fault, frame);
                return Some(code);
            }
        };
        let code = match incoming.reassembly.commit(self.now, &mut incoming.buffer) {
            Ok(Some(payload)) => {
                let publish = Publish {
                    topic,
                    payload,
                    ..uplink.publish
                };
                Some(self.admit(peer, Uplink { publish, ..uplink }))
            }
            Ok(None) => None,
            Err(code) => {
                self.reject_frame(Fault::WrongDigest, frame);
                Some(code)
            }
        };
        // A refused body is kept, or the device would send all of it again if the refusal were
        // lost.
        self.node.incoming = Some(incoming);
        self.drop_incoming_if(|_| code == Some(Code::SUCCESS));
        code
    }

    pub fn drop_incoming_if(&mut self, is_over: impl FnOnce(&Reassembly) -> bool) {
        if let Some(incoming) = self.node.incoming.take_if(|it| is_over(&it.reassembly)) {
            self.shared.incoming_bytes -= incoming.buffer.len();
        }
    }

    /// Takes the deliveries that have expired out of the outbox.
    pub fn expire_deliveries(&mut self) {
        while let Some(session) = &mut self.node.session
            && let Some(entry) = session.outbox.next_expired(self.now)
        {
            session.abandon(self.now, &self.shared.ledger.timing, entry);
            self.host.progress(self.id, entry.seq, Progress::Expired);
        }
    }

    /// Takes the buffer for a head away from the node, or makes one. `None` for a late copy.
    fn incoming_for(&mut self, uplink: Uplink) -> Result<Option<Box<Incoming>>, (Fault, Code)> {
        let (now, frame) = (self.now, uplink.frame);
        let head = match uplink.readings {
            None => Head::parse(uplink.publish.payload),
            Some(_) => Err(Error::Field {
                field: "batch",
                fault: "cannot be a long message",
            }),
        };
        let head = head.map_err(|error| (Fault::Wire(error), Code::PAYLOAD_INVALID))?;
        let limit = self.host.max_body_bytes();
        if head.shape.size() > limit {
            return Err((Fault::BodyTooLarge { limit }, Code::TOO_LARGE));
        }
        let timing = &self.shared.ledger.timing;
        match (self.node.incoming.as_ref())
            .map(|it| it.reassembly.compare(now, timing, frame, head))
        {
            Some(Offered::Same) => return Ok(self.node.incoming.take()),
            Some(Offered::Late) => return Ok(None),
            Some(Offered::Other) | None => self.drop_incoming_if(|_| true),
        }
        let needed = Reassembly::needs(head.shape);
        let held = self.shared.incoming_bytes;
        if held + needed > MAX_INCOMING_BYTES || !self.host.may_receive(held, needed) {
            return Err((Fault::TooManyBodies, Code::QUOTA));
        }
        self.shared.incoming_bytes += needed;
        let mut buffer = vec![0; needed];
        let reassembly = Reassembly::new(now, frame, head, &mut buffer);
        Ok(Some(Box::new(Incoming { reassembly, buffer })))
    }
}
