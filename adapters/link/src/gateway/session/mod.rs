//! A connected node: its address, and the deliveries on their way to it.
//!
//! The source address of a datagram can be forged. So until an address has answered something, it
//! is sent only a few times what it sent, and the gateway cannot be used to amplify an attack.

mod queue;
mod refit;

use alloc::boxed::Box;
use alloc::vec::Vec;

use pith_wire::{Body, Code};

use super::batch::Framing;
use super::bodies::{Incoming, Outgoing};
use super::waiting::{Connecting, Task};
use super::{Host, Peer};
use crate::codec::Codec;
use crate::link::Transmission;
use crate::numbers::Numbers;
use crate::outbox::Outbox;
use crate::queue::Role;
use crate::retry::{Deadline, Retry};
use crate::{Millis, Timing, earliest};

/// An unproven address gets at most this many times what came from it.
pub(super) const AMPLIFICATION: usize = 3;
/// Copies are recognised of this many CONNECTs, and of as many requests.
const MAX_REMEMBERED: usize = 32;
/// How long an unused outbox keeps its memory.
const SHRINK_AFTER_MS: Millis = 2_000;
/// How long a device that sleeps is taken to listen after a frame.
const LISTENS_MS: Millis = 5_000;

/// The answer to a CONNECT, SUBSCRIBE or UNSUBSCRIBE, for its copies.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    Connected { session_present: bool },
    Codes(Vec<u8>),
}

#[derive(Debug)]
struct Remembered {
    fingerprint: u64,
    expires: Millis,
    outcome: Outcome,
}

impl Remembered {
    fn is_connect(&self) -> bool {
        matches!(self.outcome, Outcome::Connected { .. })
    }
}

/// An address that has not yet shown that it gets what is sent to it.
#[derive(Debug)]
struct Unproven {
    /// The bytes that it may still be sent.
    credit: u32,
    /// Random, so that nobody elsewhere can answer in its name.
    ping_seq: u16,
    ping: Retry,
}

#[derive(Debug)]
pub(super) struct Session<P> {
    pub peer: P,
    /// The framing of the session's CONNECT.
    pub framing: Framing,
    unproven: Option<Unproven>,
    pub anonymous: bool,
    /// A hash of the client id, user and password.
    pub credentials: u64,
    pub keep_alive_s: u32,
    pub last_heard: Millis,
    pub outbox: Outbox<Vec<u8>>,
    /// No number has been used yet, so the random first one may still collide with those of an
    /// earlier session's deliveries.
    fresh_numbers: bool,
    remembered: Vec<Remembered>,
    /// Deliveries wait until this batch has settled, and with it a CONNACK or SUBACK has left.
    pub after_batch: u64,
    pub paused: bool,
    /// A delivery found no room, so the host wants to hear when there is some.
    pub starved: bool,
    shrink_at: Deadline,
    pub takes_long: bool,
    pub outgoing: Option<Box<Outgoing>>,
    pub sleeps: bool,
    pub all_outcomes: bool,
    pub publishes_only: bool,
    /// An answer to a delivery of an earlier session counts even before this session has repeated
    /// it. Otherwise a device that reaches another gateway with each answer would get the delivery
    /// for ever.
    pub takes_earlier_answers: bool,
    pub is_asleep: bool,
    /// The PING of a device that sleeps, which is answered when nothing else waits.
    pub pong_due: Option<u16>,
}

impl<P: Peer> Session<P> {
    pub fn new(
        node: u16,
        task: &Task<P>,
        connecting: &Connecting,
        codec: Codec,
        random: &mut impl Host<P>,
    ) -> Self {
        let (peer, connect, seed) = (task.peer, &connecting.connect, random.random());
        let numbers = Numbers::starting_at(seed);
        Self {
            peer,
            framing: task.framing,
            unproven: unproven(peer, random),
            anonymous: false,
            credentials: connecting.credentials,
            keep_alive_s: connect.keep_alive_s,
            last_heard: 0,
            outbox: Outbox::new(Vec::new(), node, peer.link(), codec, numbers, seed),
            fresh_numbers: true,
            remembered: Vec::new(),
            after_batch: 0,
            paused: false,
            starved: false,
            shrink_at: Deadline::default(),
            takes_long: connect.long_messages,
            outgoing: None,
            sleeps: connect.sleeps,
            all_outcomes: connect.all_outcomes,
            publishes_only: connect.publishes_only,
            takes_earlier_answers: false,
            is_asleep: false,
            pong_due: None,
        }
    }

    /// Takes over from the session that this one replaces.
    pub fn inherit(&mut self, old: Self, continues: bool) {
        if continues {
            self.outbox.numbers = old.outbox.numbers;
            self.fresh_numbers = old.fresh_numbers;
        }
        // A copy of another client's CONNECT must not move this session.
        if old.credentials == self.credentials {
            self.remembered = old.remembered;
            self.remembered.retain(|old| continues || old.is_connect());
        }
    }

    pub fn move_to(&mut self, peer: P, random: &mut impl Host<P>) {
        self.peer = peer;
        self.unproven = unproven(peer, random);
        self.outbox.restart();
    }

    #[inline]
    pub fn heard(&mut self, now: Millis, bytes: usize) {
        self.last_heard = now;
        self.credit(bytes);
    }

    #[inline]
    pub fn credit(&mut self, bytes: usize) {
        if let Some(unproven) = &mut self.unproven {
            unproven.credit = (unproven.credit).saturating_add((AMPLIFICATION * bytes) as u32);
        }
    }

    pub fn is_proven(&self) -> bool {
        self.unproven.is_none()
    }

    fn may_send(&self, bytes: usize) -> bool {
        (self.unproven.as_ref()).is_none_or(|unproven| unproven.credit as usize >= bytes)
    }

    pub fn charge(&mut self, bytes: usize) {
        if let Some(unproven) = &mut self.unproven {
            unproven.credit = unproven.credit.saturating_sub(bytes as u32);
        }
    }

    pub fn prove(&mut self) {
        self.unproven = None;
    }

    pub fn handle_pong(&mut self, seq: u16) {
        self.unproven.take_if(|unproven| unproven.ping_seq == seq);
    }

    pub fn remember(&mut self, now: Millis, timing: &Timing, fingerprint: u64, outcome: Outcome) {
        let new = Remembered {
            fingerprint,
            expires: now + Millis::from(timing.duplicate_window_ms),
            outcome,
        };
        let alike = |old: &Remembered| old.is_connect() == new.is_connect();
        if self.remembered.iter().filter(|old| alike(old)).count() >= MAX_REMEMBERED
            && let Some(oldest) = self.remembered.iter().position(alike)
        {
            self.remembered.remove(oldest);
        }
        self.remembered.push(new);
    }

    /// The earlier answer, if this frame is a copy.
    pub fn recall(&mut self, now: Millis, timing: &Timing, fingerprint: u64) -> Option<Outcome> {
        let known = (self.remembered.iter_mut())
            .find(|old| old.fingerprint == fingerprint && now < old.expires)?;
        known.expires = now + Millis::from(timing.duplicate_window_ms);
        Some(known.outcome.clone())
    }

    /// Sends what may leave. Returns whether anything did.
    pub fn transmit(
        &mut self,
        now: Millis,
        timing: &Timing,
        scratch: &mut [u8],
        host: &mut impl Host<P>,
    ) -> bool {
        let mut sent = false;
        self.outgoing
            .take_if(|it| it.sender.head(&self.outbox).is_none());
        while !self.outbox.queue.is_empty() && !self.is_asleep && host.is_writable(self.peer) {
            let room = self.room().min(scratch.len());
            let mut out = Transmission::new(&mut scratch[..room], self.peer.link());
            out.largest_frame = host.largest_frame(self.peer);
            let held_back = self.outbox.transmit(now, timing, &mut out);
            if out.has_passed_over {
                host.passed_over(self.peer);
            }
            self.transmit_fragment(now, timing, &mut out);
            let len = out.len();
            if len == 0 {
                if held_back {
                    self.ask_for_proof(now, timing, scratch, host);
                }
                break;
            }
            self.charge(len);
            host.send(self.peer, &scratch[..len]);
            sent = true;
        }
        sent
    }

    fn transmit_fragment(&mut self, now: Millis, timing: &Timing, out: &mut Transmission) {
        let is_proven = self.is_proven();
        let Some(Outgoing { sender, body }) = self.outgoing.as_deref_mut() else {
            return;
        };
        if self.outbox.head_sent.take().is_some() {
            sender.head_sent(now, timing);
        }
        if out.len() == 0 && is_proven {
            sender.transmit(now, timing, &mut self.outbox, out, |offset, data| {
                data.copy_from_slice(&body[offset..][..data.len()]);
                true
            });
        }
    }

    pub fn send_nak(
        &mut self,
        node: u16,
        incoming: &mut Incoming,
        scratch: &mut [u8],
        host: &mut impl Host<P>,
    ) {
        if !self.is_asleep && host.is_writable(self.peer) {
            self.send_alone(scratch, host, |codec, out| {
                (incoming.reassembly).transmit(node, &incoming.buffer, codec, out)
            });
        }
    }

    /// Sends a device to sleep, if it has asked and nothing waits for it.
    pub fn send_pong(&mut self, node: u16, scratch: &mut [u8], host: &mut impl Host<P>) {
        if let Some(seq) = self.pong_due
            && self.outbox.queue.is_empty()
            && !host.has_deliveries(node)
        {
            let pong = self.outbox.packet(seq, Body::Pong);
            if self.send_alone(scratch, host, |codec, out| {
                out.emit(pong, codec, 0);
            }) {
                self.fall_asleep();
            }
        }
    }

    fn fall_asleep(&mut self) {
        (self.is_asleep, self.pong_due) = (true, None);
    }

    fn falls_asleep_at(&self) -> Option<Millis> {
        (self.sleeps && !self.is_asleep).then(|| self.last_heard + LISTENS_MS)
    }

    /// Sends what `fill` adds within the address's credit, and returns whether that was anything.
    fn send_alone(
        &mut self,
        scratch: &mut [u8],
        host: &mut impl Host<P>,
        fill: impl FnOnce(&mut Codec, &mut Transmission),
    ) -> bool {
        let room = (self.unproven.as_ref())
            .map_or(scratch.len(), |it| scratch.len().min(it.credit as usize));
        let mut out = Transmission::new(&mut scratch[..room], self.peer.link());
        fill(&mut self.outbox.codec, &mut out);
        let len = out.len();
        if len > 0 {
            self.charge(len);
            host.send(self.peer, &scratch[..len]);
        }
        len > 0
    }

    /// How many bytes may be sent now. QoS 0 deliveries leave enough credit for a PING, since they
    /// draw no answer that could prove the address.
    fn room(&self) -> usize {
        let Some(unproven) = &self.unproven else {
            return usize::MAX;
        };
        let draws_answer =
            (self.outbox.queue.first()).is_some_and(|entry| entry.role != Role::Once);
        let ping = self.outbox.packet(0, Body::Ping);
        let ping = self.outbox.codec.bound(&ping, 0).unwrap_or(0);
        (unproven.credit as usize).saturating_sub(if draws_answer { 0 } else { ping })
    }

    fn ask_for_proof(
        &mut self,
        now: Millis,
        timing: &Timing,
        scratch: &mut [u8],
        host: &mut impl Host<P>,
    ) {
        let Some(unproven) = (self.unproven.as_mut()).filter(|it| it.ping.at().is_none()) else {
            return;
        };
        let room = scratch.len().min(unproven.credit as usize);
        let mut out = Transmission::new(&mut scratch[..room], self.peer.link());
        let ping = self.outbox.packet(unproven.ping_seq, Body::Ping);
        if out.emit(ping, &mut self.outbox.codec, 0) {
            let len = out.len();
            unproven.credit -= len as u32;
            unproven.ping.arm(now, timing);
            host.send(self.peer, &scratch[..len]);
        }
    }

    pub fn may_send_disconnect(&self, node: u16) -> bool {
        !self.is_asleep
            && self.may_send(self.framing.cost(node, Body::Disconnect(Code::UNSPECIFIED)))
    }

    pub fn unsent_qos0(&self) -> usize {
        let queued = self.outbox.queue.iter();
        queued.filter(|entry| entry.role == Role::Once).count()
    }

    pub fn lapses_at(&self) -> Option<Millis> {
        (self.keep_alive_s > 0).then(|| self.last_heard + Millis::from(self.keep_alive_s) * 1500)
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        earliest([
            self.lapses_at(),
            self.falls_asleep_at(),
            (self.outgoing.as_ref()).and_then(|it| it.sender.poll_timeout()),
            self.outbox.poll_timeout(),
            self.unproven.as_ref().and_then(|it| it.ping.at()),
            self.remembered.iter().map(|old| old.expires).min(),
            self.shrink_at.get(),
        ])
    }

    pub fn handle_timeout(&mut self, now: Millis) {
        self.outbox.handle_timeout(now);
        if let Some(outgoing) = &mut self.outgoing {
            outgoing.sender.handle_timeout(now, &mut self.outbox);
        }
        if self.falls_asleep_at().is_some_and(|at| at <= now) {
            self.fall_asleep();
        }
        if let Some(unproven) = &mut self.unproven {
            unproven.ping.fire(now);
        }
        self.remembered.retain(|old| now < old.expires);
        self.remembered.shrink_to_fit();
        if self.shrink_at.fire(now) && !self.outbox.queue.shrink() {
            self.shrink_at.set(now + 8 * SHRINK_AFTER_MS);
        }
    }
}

/// A connection needs no proof, since its handshake has shown that the address is real.
fn unproven<P: Peer>(peer: P, random: &mut impl Host<P>) -> Option<Unproven> {
    (!peer.link().ordered).then(|| Unproven {
        credit: 0,
        ping_seq: random.random() as u16,
        ping: Retry::new(random.random()),
    })
}
