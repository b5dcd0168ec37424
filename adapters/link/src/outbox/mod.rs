//! The sending rules, for both ends: numbering, the window, order and repeats.

mod abandon;
mod transmit;

use core::convert::Infallible;
use core::fmt;

use pith_wire::long::{FRAGMENT, FRAGMENT_FIELDS, MAX_FRAGMENT, Shape};
use pith_wire::{Body, Class, Code, Error, Packet, Publish, QoS, Spelling, prefix_len};

use crate::codec::Codec;
use crate::extras::Extras;
use crate::numbers::Numbers;
use crate::queue::{Entry, Queue, Role, State};
use crate::retry::{Deadline, Retry};
use crate::{Link, Millis, Timing};

/// How far a sender may run ahead of its oldest unanswered frame.
pub(crate) const WINDOW: u16 = 256;

/// The most that a LEFT adds to its publish, with both their length prefixes.
const LEFT_BYTES: usize = 32;

/// Why a frame was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// No room or number is free now. Send what waits, wait for an answer or the next
    /// timeout, and try again.
    Busy,
    /// The frame can never be sent: it is too large for the link or the buffer, or invalid.
    Frame(pith_wire::Error),
    /// Only a device with a session may subscribe, or use long messages.
    NoSession,
    /// The counter of sealed frames could not be stored, or is used up.
    Counter,
    /// The platform did not store the publish.
    Store,
    /// The configured subscriptions lack [`OUTCOMES`](crate::device::OUTCOMES).
    NoOutcomes,
    /// The record to resume is damaged, or of a device with another node, form or counter.
    ForeignRecord,
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy => f.write_str("earlier frames must be sent or answered first"),
            Self::Frame(error) => error.fmt(f),
            Self::NoSession => f.write_str("subscriptions and long messages need a session"),
            Self::Store => f.write_str("the message cannot be stored"),
            Self::NoOutcomes => f.write_str("confirming needs a subscription to $outcome/#"),
            Self::ForeignRecord => f.write_str(
                "the stored message is damaged, or was made with another node, form or counter",
            ),
            Self::Counter => f.write_str("the counter cannot be stored, or the key is used up"),
        }
    }
}

impl core::error::Error for SendError {}

/// What an answer did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answered {
    /// Nothing has that number.
    Unknown,
    /// A copy of an earlier answer, or one that cannot be meant for the queued frame.
    Ignored,
    /// Refused for now; it will be repeated.
    Deferred,
    /// A QoS 2 publish has arrived, and its PUBREL is next.
    Received,
    Finished,
}

/// What an outbox needs of its [`Link`], in a fifth of the room: every session holds one.
#[derive(Clone, Copy, Debug)]
struct Limits {
    ordered: bool,
    max_frame: u16,
    whole_bytes: u16,
}

impl Limits {
    fn of(link: Link) -> Self {
        let narrow = |bytes| u16::try_from(bytes).unwrap_or(u16::MAX);
        Self {
            ordered: link.ordered,
            max_frame: narrow(link.max_frame),
            whole_bytes: narrow(link.whole_bytes),
        }
    }

    fn max_frame(self) -> usize {
        self.max_frame.into()
    }
}

#[derive(Debug)]
pub(crate) struct Outbox<B> {
    pub queue: Queue<B>,
    pub numbers: Numbers,
    pub codec: Codec,
    node: u16,
    link: Limits,
    retry: Retry,
    /// The number of the oldest frame that needs an answer.
    oldest: Option<u16>,
    /// The unanswered datagram is to be repeated.
    datagram_due: bool,
    /// When a number that was wanted will have rested long enough.
    rested_at: Deadline,
    /// No entry expires sooner.
    expires_at: Deadline,
    /// The head that has just left, until its transfer has been told.
    pub head_sent: Option<u16>,
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Outbox<B> {
    pub fn new(
        buffer: B,
        node: u16,
        link: Link,
        codec: Codec,
        numbers: Numbers,
        seed: u32,
    ) -> Self {
        Self {
            queue: Queue::new(buffer),
            numbers,
            codec,
            node,
            link: Limits::of(link),
            retry: Retry::new(seed),
            oldest: None,
            datagram_due: false,
            rested_at: Deadline::default(),
            expires_at: Deadline::default(),
            head_sent: None,
        }
    }

    /// Numbers a publish, SUBSCRIBE or UNSUBSCRIBE, and queues it.
    pub fn push(&mut self, now: Millis, body: Body, extras: Extras) -> Result<Entry, SendError> {
        self.check_number(now, body)?;
        let entry = self.push_numbered(self.numbers.peek(), role_of(&body), body, extras)?;
        for _ in 0..numbers_taken(&body) {
            self.numbers.take();
        }
        Ok(entry)
    }

    /// Whether `push` would succeed, and leave `spare` bytes.
    pub fn check(
        &mut self,
        now: Millis,
        body: Body,
        extras: Extras,
        spare: usize,
    ) -> Result<(), SendError> {
        self.check_number(now, body)?;
        self.check_room(&self.packet(0, body), extras, spare)
            .map(drop)
    }

    fn check_number(&mut self, now: Millis, body: Body) -> Result<(), SendError> {
        let seq = self.numbers.peek();
        if (self.oldest).is_some_and(|oldest| seq.wrapping_sub(oldest) > WINDOW) {
            return Err(SendError::Busy);
        }
        // A sealed frame's number needs no rest: its counter is never reused, and an answer must
        // name all of the counter.
        let is_counted = self.codec.class_of(&self.packet(seq, body)) == Some(Class::Counted);
        if !self.link.ordered
            && !is_counted
            && role_of(&body).is_publish()
            && now < self.numbers.free_at()
        {
            self.rested_at.set(self.numbers.free_at());
            return Err(SendError::Busy);
        }
        Ok(())
    }

    pub fn packet<'b>(&self, seq: u16, body: Body<'b>) -> Packet<'b> {
        let node = self.node;
        Packet { seq, node, body }
    }

    /// How a packet waits in the queue, and its size there. Fails if the link cannot carry it.
    pub fn queued_as(&self, packet: &Packet) -> Result<(Spelling, usize), Error> {
        let (mut codec, counter) = (self.codec, self.numbers.counter());
        let mut len = codec.bound(packet, counter)?;
        if self.link.ordered && !codec.is_plain() {
            len += prefix_len(len);
        }
        let limit = self.link.max_frame();
        if len > limit {
            return Err(Error::TooLong { len, limit });
        }
        // A session envelope is sealed anew for each transmission, and waits in the clear.
        let spelling = match codec.class_of(packet) {
            Some(Class::Session) => None,
            _ => codec.spell(packet, counter),
        };
        let spelling = spelling.unwrap_or(Spelling::Plain);
        Ok((spelling, packet.len_as(&spelling)?))
    }

    fn check_room(
        &self,
        packet: &Packet,
        extras: Extras,
        spare: usize,
    ) -> Result<(Spelling, usize), SendError> {
        let (spelling, len) = self.queued_as(packet).map_err(SendError::Frame)?;
        let beside = extras.cost() + spare;
        let limit = (self.queue.max_frame().saturating_sub(beside))
            .min(self.link.max_frame().saturating_sub(left_bytes(extras)));
        if len > limit {
            return Err(SendError::Frame(Error::TooLong { len, limit }));
        }
        if !self.queue.has_room(len + beside) {
            return Err(SendError::Busy);
        }
        Ok((spelling, len))
    }

    /// Whether a publish needs no fragments, between ends that have them.
    pub fn fits_whole(&self, publish: Publish, extras: Extras) -> bool {
        let queued = self.queued_as(&self.packet(0, Body::Publish(publish)));
        publish.payload.len() <= self.link.whole_bytes.into()
            && queued.is_ok_and(|(_, len)| len + left_bytes(extras) <= self.link.max_frame())
    }

    /// Cuts a body into the largest fragments that the link takes.
    pub fn shape_of(&self, body: &[u8]) -> Result<Shape, Error> {
        self.shape_within(body.len(), usize::MAX)
    }

    /// The same, where a frame without its length prefix may have at most `largest` bytes.
    pub fn shape_within(&self, len: usize, largest: usize) -> Result<Shape, Error> {
        let (id, empty) = (FRAGMENT, &[]);
        let empty = self.packet(0, Body::Extension { id, body: empty });
        let has_prefix = self.link.ordered && !self.codec.is_plain();
        let prefix = usize::from(has_prefix) * prefix_len(MAX_FRAGMENT);
        let around = self.codec.bound(&empty, 0)? + FRAGMENT_FIELDS;
        let largest = largest.min(self.link.max_frame().saturating_sub(prefix));
        let fragment_size = largest.saturating_sub(around).min(MAX_FRAGMENT);
        Shape::new(len as u64, fragment_size as u64)
    }

    pub fn push_numbered(
        &mut self,
        seq: u16,
        role: Role,
        body: Body,
        extras: Extras,
    ) -> Result<Entry, SendError> {
        let packet = self.packet(seq, body);
        let (spelling, len) = self.check_room(&packet, extras, 0)?;
        let entry = (self.queue)
            .push(seq, role, extras, len, |out| packet.emit_as(&spelling, out))
            .map_err(SendError::Frame)?;
        self.note_pushed(entry, extras);
        Ok(entry)
    }

    /// Queues a frame that may have been sent before. There must be room.
    pub fn push_encoded(&mut self, seq: u16, role: Role, extras: Extras, frame: &[u8]) -> Entry {
        let Ok(entry) = self.queue.push(seq, role, extras, frame.len(), |out| {
            out.copy_from_slice(frame);
            Ok::<_, Infallible>(frame.len())
        });
        self.queue.set(entry, role, State::Requeued);
        self.note_pushed(entry, extras);
        entry
    }

    fn note_pushed(&mut self, entry: Entry, extras: Extras) {
        if entry.role.awaits_answer() {
            self.oldest.get_or_insert(entry.seq);
        }
        if let Some(at) = extras.expires {
            self.expires_at
                .set(self.expires_at.get().map_or(at, |set| set.min(at)));
        }
    }

    pub fn awaits_answer(&self) -> bool {
        self.oldest.is_some()
    }

    /// The frame with this number that still needs an answer.
    pub fn find(&self, seq: u16) -> Option<Entry> {
        self.oldest?;
        self.queue
            .iter()
            .find(|entry| entry.seq == seq && entry.role.awaits_answer())
    }

    /// An entry's extras. Those of a QoS 2 publish no longer apply once its PUBREC has come.
    pub fn extras(&self, entry: Entry) -> Extras {
        match entry.has_extras() && entry.role != Role::PubComp {
            true => self.queue.extras(entry),
            false => Extras::default(),
        }
    }

    pub fn first_long(&self) -> Option<Entry> {
        self.queue
            .iter()
            .find(|&entry| self.extras(entry).long.is_some())
    }

    /// Takes in an answer of the kind that `role` waits for.
    pub fn answer(
        &mut self,
        now: Millis,
        timing: &Timing,
        seq: u16,
        role: Role,
        code: Code,
    ) -> Answered {
        let Some(entry) = self.find(seq) else {
            return Answered::Unknown;
        };
        if entry.role != role || entry.state == State::New {
            return Answered::Ignored;
        }
        let is_publish = role.is_publish();
        if is_publish && code == Code::QUOTA {
            if entry.state == State::InFlight {
                self.queue.set(entry, role, State::Refused);
            }
            return Answered::Deferred;
        }
        if is_publish || role == Role::PubComp {
            self.numbers.answered(seq, now);
        }
        let answered = if role == Role::PubRec && !code.is_failure() {
            self.queue.set(entry, Role::PubComp, State::Due);
            Answered::Received
        } else {
            self.queue.set(entry, role, State::Done);
            Answered::Finished
        };
        self.advance(now, timing, seq);
        answered
    }

    /// Answers to later frames must not put off the repeat of the oldest.
    fn advance(&mut self, now: Millis, timing: &Timing, settled: u16) {
        if self.oldest == Some(settled) {
            self.find_oldest();
            self.retry.reset();
            if self.oldest.is_some() {
                self.retry.arm(now, timing);
            }
        }
    }

    fn find_oldest(&mut self) {
        let oldest = self.queue.iter().find(|entry| entry.role.awaits_answer());
        self.oldest = oldest.map(|entry| entry.seq);
    }

    /// Starts all unanswered frames over, for a new connection or address.
    pub fn restart(&mut self) {
        self.queue.restate(|state| match state {
            State::New => State::New,
            _ => State::Requeued,
        });
        self.datagram_due = false;
        self.retry.reset();
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        crate::earliest([self.retry.at(), self.rested_at.get(), self.expires_at.get()])
    }

    pub fn handle_timeout(&mut self, now: Millis) {
        self.rested_at.fire(now);
        if self.retry.fire(now) {
            self.queue.restate(|state| match state {
                State::InFlight | State::Refused => State::Due,
                state => state,
            });
            self.datagram_due = !self.link.ordered;
        }
    }
}

/// Room is kept for a LEFT from the first sending on, so that a datagram can be repeated whole.
fn left_bytes(extras: Extras) -> usize {
    if extras.stated_s > 0 { LEFT_BYTES } else { 0 }
}

/// A batch takes a number for each of its readings.
pub(crate) fn numbers_taken(body: &Body) -> u16 {
    match body {
        Body::Batch(batch) => (batch.payload.first()).map_or(1, |&count| count.max(1).into()),
        _ => 1,
    }
}

pub(crate) fn role_of(body: &Body) -> Role {
    match body {
        Body::Publish(it) | Body::Batch(it) if it.qos == QoS::AtLeastOnce => Role::PubAck,
        Body::Publish(it) | Body::Batch(it) if it.qos == QoS::ExactlyOnce => Role::PubRec,
        Body::Subscribe(_) => Role::SubAck,
        Body::Unsubscribe(_) => Role::UnsubAck,
        _ => Role::Once,
    }
}
