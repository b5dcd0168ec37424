//! Sending one body. The receiver keeps the list of what is missing, so this needs no heap.

use core::num::NonZero;

use pith_wire::long::{MAX_BITMAP, MAX_FRAGMENT, Nak, Shape, Signal};

use super::is_set;
use super::pace::{Mark, Pace};
use crate::link::Transmission;
use crate::outbox::Outbox;
use crate::queue::{Entry, State};
use crate::retry::Deadline;
use crate::{Millis, Timing, earliest};

const MAX_SPAN: usize = 8 * MAX_BITMAP;
/// A transfer ends after this many answers to its head with no fragment arriving between them.
const MAX_STALLS: u8 = 20;

/// What a NAK showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Heard {
    Nothing,
    /// The receiver holds more than before.
    Progress,
    /// Heads get through and fragments do not: give up.
    Hopeless,
}

#[derive(Debug)]
pub(crate) struct Sender {
    pub seq: u16,
    shape: Shape,
    pace: Pace,
    /// These three fields are from the latest NAK.
    held: u32,
    first_missing: u32,
    bitmap: [u8; MAX_BITMAP],
    /// No fragment from this one on is under way.
    unsent: u32,
    /// For each fragment in the span, the low half of the count that it last left under.
    sent_as: [u16; MAX_SPAN],
    count: u32,
    last_tag: u32,
    heard_tag: u32,
    /// When the first of the unanswered heads left, and how many there are.
    asking: Option<(Millis, u32)>,
    stalls: u8,
    ask_at: Deadline,
    paced_until: Deadline,
}

impl Sender {
    pub fn new(seq: u16, shape: Shape, rate_bps: Option<NonZero<u32>>) -> Self {
        Self {
            seq,
            shape,
            pace: Pace::new(rate_bps),
            held: 0,
            first_missing: 0,
            bitmap: [0; MAX_BITMAP],
            unsent: 0,
            sent_as: [0; MAX_SPAN],
            count: 0,
            last_tag: 0,
            heard_tag: 0,
            asking: None,
            stalls: 0,
            ask_at: Deadline::default(),
            paced_until: Deadline::default(),
        }
    }

    pub fn held_bytes(&self) -> usize {
        (self.held as usize * self.shape.fragment_size()).min(self.shape.size())
    }

    /// The head, unless it has been answered or dropped.
    pub fn head<B: AsRef<[u8]> + AsMut<[u8]>>(&self, outbox: &Outbox<B>) -> Option<Entry> {
        (outbox.find(self.seq)).filter(|&entry| outbox.extras(entry).long.is_some())
    }

    pub fn head_sent(&mut self, now: Millis, timing: &Timing) {
        let (_, heads) = self.asking.get_or_insert((now, 0));
        *heads = heads.saturating_add(1);
        self.ask_at.set(now + self.pace.wait(*heads, timing));
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        earliest([self.ask_at.get(), self.paced_until.get()])
    }

    pub fn handle_timeout<B: AsRef<[u8]> + AsMut<[u8]>>(
        &mut self,
        now: Millis,
        outbox: &mut Outbox<B>,
    ) {
        self.paced_until.fire(now);
        if self.ask_at.fire(now) {
            self.repeat_head(outbox);
        }
    }

    pub fn handle_nak<B: AsRef<[u8]> + AsMut<[u8]>>(
        &mut self,
        now: Millis,
        timing: &Timing,
        outbox: &mut Outbox<B>,
        nak: Nak,
    ) -> Heard {
        let fragments = self.shape.fragments();
        if !self.is_carried(outbox) || nak.held > fragments || nak.first_missing > nak.held {
            return Heard::Nothing;
        }
        let mark = |tag| Mark {
            at: now,
            tag,
            held: nak.held,
        };
        match (nak.tag, self.asking) {
            (0, Some((asked_at, _))) => {
                self.pace.restart(mark(self.count), asked_at, timing);
                self.heard_tag = self.count;
                self.unsent = nak.first_missing;
                self.stalls += 1;
            }
            (tag, _) if tag > self.heard_tag && tag <= self.last_tag => {
                self.pace.heard(mark(tag));
                self.heard_tag = tag;
            }
            _ => return Heard::Nothing,
        }
        let has_advanced = nak.held > self.held;
        (self.held, self.first_missing) = (nak.held, nak.first_missing);
        self.bitmap = core::array::from_fn(|at| nak.bitmap.get(at).copied().unwrap_or(0));
        self.asking = None;
        self.await_nak(now, timing);
        if !has_advanced {
            return match self.stalls {
                ..=MAX_STALLS => Heard::Nothing,
                _ => Heard::Hopeless,
            };
        }
        self.stalls = 0;
        if self.held == fragments {
            self.repeat_head(outbox);
        }
        Heard::Progress
    }

    /// Puts the next fragment, if one may leave, in `out`, which must be empty. `read` fills a
    /// slice from an offset in the body. A fragment that it fails to read counts as lost.
    pub fn transmit<B: AsRef<[u8]> + AsMut<[u8]>>(
        &mut self,
        now: Millis,
        timing: &Timing,
        outbox: &mut Outbox<B>,
        out: &mut Transmission,
        read: impl FnOnce(usize, &mut [u8]) -> bool,
    ) {
        let (window, under_way) = (self.pace.window, self.count - self.heard_tag);
        if self.asking.is_some() || under_way >= window || !self.is_carried(outbox) {
            return;
        }
        // What seems lost may only have been overtaken, so it waits while there is more to send.
        let Some(index) = self.wanted(window).next().or_else(|| self.wanted(0).next()) else {
            return;
        };
        if now < self.pace.next_at() {
            return self.paced_until.set(self.pace.next_at());
        }
        let (Some(range), Some(count)) = (self.shape.range(index), self.count.checked_add(1))
        else {
            return;
        };
        let asks = count - self.last_tag >= self.pace.tag_every()
            || under_way + 1 == window
            || self.wanted(0).all(|other| other == index);
        let tag = if asks { count } else { 0 };
        let (data, buffer) = (
            &mut [0; MAX_FRAGMENT][..range.len()],
            &mut [0; Signal::LARGE],
        );
        if !read(range.start, data) {
            return;
        }
        let packet = outbox.packet(self.seq, Signal::Fragment { tag, index, data }.body(buffer));
        if out.emit(packet, &mut outbox.codec, 0) {
            self.count = count;
            self.last_tag = self.last_tag.max(tag);
            self.unsent = self.unsent.max(index + 1);
            self.sent_as[index as usize % MAX_SPAN] = count as u16;
            self.pace.sent(now, out.len(), tag);
            self.await_nak(now, timing);
        }
    }

    /// The missing fragments that are unsent, or left at least `margin` before the last tag heard.
    fn wanted(&self, margin: u32) -> impl Iterator<Item = u32> {
        let end = (self.first_missing + self.shape.span()).min(self.shape.fragments());
        (self.first_missing..end).filter(move |&index| {
            let behind =
                (self.heard_tag as u16).wrapping_sub(self.sent_as[index as usize % MAX_SPAN]);
            !is_set(&self.bitmap, index - self.first_missing)
                && (index >= self.unsent || behind as i16 >= margin as i16)
        })
    }

    fn await_nak(&mut self, now: Millis, timing: &Timing) {
        (self.ask_at).set(now.max(self.pace.next_at()) + self.pace.wait(0, timing));
    }

    fn is_carried<B: AsRef<[u8]> + AsMut<[u8]>>(&self, outbox: &Outbox<B>) -> bool {
        (self.head(outbox)).is_some_and(|head| head.state == State::Carrying)
    }

    fn repeat_head<B: AsRef<[u8]> + AsMut<[u8]>>(&self, outbox: &mut Outbox<B>) {
        if let Some(head) = self.head(outbox).filter(|it| it.state == State::Carrying) {
            outbox.queue.set(head, head.role, State::Due);
        }
    }
}
