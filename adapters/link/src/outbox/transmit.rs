//! Which queued frames leave now, and in what order.

use pith_wire::long::Signal;
use pith_wire::{Body, Code, Frame, Packet};

use super::{Outbox, left_bytes};
use crate::codec::Codec;
use crate::link::Transmission;
use crate::queue::{Entry, Role, State};
use crate::{Millis, Timing};

impl<B: AsRef<[u8]> + AsMut<[u8]>> Outbox<B> {
    /// Adds what may leave now to `out`, which must be empty.
    /// Returns whether more was held back only for want of room.
    pub fn transmit(&mut self, now: Millis, timing: &Timing, out: &mut Transmission) -> bool {
        if self.datagram_due && !self.repeat_datagram(now, timing, out) {
            return true;
        }
        let (mut blocked, mut is_behind) = (false, false);
        let mut next = self.queue.first();
        while let Some(entry) = next {
            next = self.queue.after(entry);
            // A head goes alone: its answer comes late, and nothing may get ahead meanwhile.
            let is_long = entry.has_extras() && self.extras(entry).long.is_some();
            match entry.state {
                _ if entry.role == Role::Outcome => {}
                State::InFlight => blocked |= is_ordered(entry) && !self.link.ordered,
                State::Refused | State::Carrying => blocked = true,
                _ if is_ordered(entry) && (blocked || is_long && is_behind) => {}
                _ if (out.largest_frame).is_some_and(|most| self.sent_len(entry) > most) => {
                    out.has_passed_over = true;
                }
                _ if self.send(entry, now, timing, out) => {}
                _ => return true,
            }
            blocked |= is_long;
            is_behind |= is_ordered(entry);
        }
        false
    }

    /// The size that a queued publish would have on the link, without a length prefix.
    pub fn sent_len(&self, entry: Entry) -> usize {
        if entry.role == Role::PubComp {
            return 0;
        }
        // Spelling uses up a number, so it is tried on a copy of the codec.
        let (mut codec, counter) = (self.codec, self.numbers.widen(entry.seq));
        to_seal(&self.codec, self.queue.frame(entry))
            .and_then(|packet| packet.len_as(&codec.spell(&packet, counter)?).ok())
            .unwrap_or(entry.len)
    }

    /// Repeats the unanswered datagram whole or not at all: its parts could overtake each other.
    fn repeat_datagram(&mut self, now: Millis, timing: &Timing, out: &mut Transmission) -> bool {
        let in_flight = |entry: &Entry| is_ordered(*entry) && entry.state == State::Due;
        let mut room = out.room;
        let fits = self.queue.iter().filter(in_flight).all(|entry| {
            let unsealed = to_seal(&self.codec, self.queue.frame(entry));
            let bound = unsealed.and_then(|packet| self.codec.bound(&packet, 0).ok());
            match left_bytes(self.extras(entry)) {
                0 => room.take(bound.unwrap_or(entry.len), self.codec.is_plain()),
                left_bytes => room.take(entry.len + left_bytes, true),
            }
        });
        if !fits {
            return false;
        }
        let mut next = self.queue.first();
        while let Some(entry) = next {
            next = self.queue.after(entry);
            if in_flight(&entry) {
                self.send(entry, now, timing, out);
            }
        }
        self.datagram_due = false;
        true
    }

    fn send(&mut self, entry: Entry, now: Millis, timing: &Timing, out: &mut Transmission) -> bool {
        let (frame, extras) = (self.queue.frame(entry), self.extras(entry));
        if extras.has_expired(now) {
            return true;
        }
        let counter = self.numbers.widen(entry.seq);
        let packet = match entry.role {
            Role::PubComp => Some(self.packet(entry.seq, Body::PubRel(Code::SUCCESS))),
            _ => to_seal(&self.codec, frame),
        };
        let sent = match (packet, left_bytes(extras)) {
            (Some(packet), _) => out.emit(packet, &mut self.codec, counter),
            (None, 0) => out.put(frame, self.codec.is_plain()),
            (None, left_bytes) => out.together(frame.len() + left_bytes, |out| {
                if let Some(seconds) = extras.left_s(now) {
                    let (seq, node, spelled) = (entry.seq, self.node, &mut [0; Signal::SMALL]);
                    let body = Signal::Left(seconds).body(spelled);
                    out.emit(Packet { seq, node, body }, &mut self.codec, counter);
                }
                out.put(frame, self.codec.is_plain());
            }),
        };
        match (entry.role, extras.long) {
            _ if !sent => {}
            (Role::Once, _) => self.queue.set(entry, entry.role, State::Done),
            (role, Some(_)) => {
                self.queue.set(entry, role, State::Carrying);
                self.head_sent = Some(entry.seq);
            }
            (role, None) => {
                self.queue.set(entry, role, State::InFlight);
                self.retry.arm(now, timing);
            }
        }
        sent
    }
}

/// What a queued frame says, if it waits in the clear to be sealed.
fn to_seal<'a>(codec: &Codec, frame: &'a [u8]) -> Option<Packet<'a>> {
    let frame = matches!(codec, Codec::Sealed(_)).then(|| Frame::parse(frame))?;
    frame.and_then(|frame| frame.packet()).ok()
}

/// Whether the frame must not overtake others of its sort.
fn is_ordered(entry: Entry) -> bool {
    entry.role.awaits_answer() && entry.role != Role::PubComp
}
