//! Putting one body together, in a buffer that starts with a bit for each fragment.

use pith_wire::long::{Head, MAX_BITMAP, MIN_FRAGMENT, Nak, Shape, Signal, digest};
use pith_wire::{Code, Frame, Packet};

use super::is_set;
use crate::codec::Codec;
use crate::link::Transmission;
use crate::outbox::WINDOW;
use crate::record::fingerprint;
use crate::{Millis, Timing};

/// How long a buffer waits for its sender.
const KEPT_MS: Millis = 15 * 60_000;

/// The buffer that takes a body of this size, however it is cut.
pub const fn buffer_len(body_bytes: usize) -> usize {
    body_bytes + body_bytes.div_ceil(8 * MIN_FRAGMENT)
}

/// How a head stands to the body that is being received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Offered {
    Same,
    /// A late copy of the head of a message that its sender has given up.
    Late,
    Other,
}

#[derive(Debug)]
pub(crate) struct Reassembly {
    pub seq: u16,
    fingerprint: u64,
    head: Head,
    held: u32,
    first_missing: u32,
    used_at: Millis,
    /// The tag of the NAK that is to be sent.
    nak_due: Option<u32>,
    /// What the digest has shown of the whole body, so that it is computed once.
    is_sound: Option<bool>,
    was_emptied: bool,
}

impl Reassembly {
    pub fn needs(shape: Shape) -> usize {
        bitmap_len(shape) + shape.size()
    }

    /// `buffer`, here and below, has what [`needs`](Self::needs) gives, or more.
    pub fn new(now: Millis, frame: Frame, head: Head, buffer: &mut [u8]) -> Self {
        buffer[..bitmap_len(head.shape)].fill(0);
        Self {
            seq: frame.seq(),
            fingerprint: fingerprint(frame),
            head,
            held: 0,
            first_missing: 0,
            used_at: now,
            nak_due: None,
            is_sound: None,
            was_emptied: false,
        }
    }

    pub fn expires(&self) -> Millis {
        self.used_at + KEPT_MS
    }

    pub fn compare(&self, now: Millis, timing: &Timing, frame: Frame, head: Head) -> Offered {
        let is_in_use = now < self.used_at + Millis::from(timing.duplicate_window_ms);
        if fingerprint(frame) == self.fingerprint && head == self.head && now < self.expires() {
            Offered::Same
        } else if is_in_use && (1..=WINDOW).contains(&self.seq.wrapping_sub(frame.seq())) {
            Offered::Late
        } else {
            Offered::Other
        }
    }

    /// Takes the message's head. Returns the body if it is complete, and otherwise makes a NAK due.
    pub fn commit<'b>(
        &mut self,
        now: Millis,
        buffer: &'b mut [u8],
    ) -> Result<Option<&'b [u8]>, Code> {
        self.used_at = now;
        let (bitmap, body) = self.split(buffer);
        if self.held == self.head.shape.fragments() {
            if *(self.is_sound).get_or_insert_with(|| digest(body) == self.head.digest) {
                return Ok(Some(body));
            }
            // The first mismatch may come from a damaged fragment that passed its own CRC, so the
            // body is fetched again. A second means that the head is for another body.
            if core::mem::replace(&mut self.was_emptied, true) {
                return Err(Code::PAYLOAD_INVALID);
            }
            bitmap.fill(0);
            (self.held, self.first_missing, self.is_sound) = (0, 0, None);
        }
        self.nak_due = Some(0);
        Ok(None)
    }

    pub fn take(&mut self, now: Millis, buffer: &mut [u8], tag: u32, index: u32, data: &[u8]) {
        let Some(range) = (self.head.shape.range(index)).filter(|it| it.len() == data.len()) else {
            return;
        };
        self.used_at = now;
        let (bitmap, body) = self.split(buffer);
        if !is_set(bitmap, index) {
            bitmap[index as usize / 8] |= 1 << (index % 8);
            body[range].copy_from_slice(data);
            self.held += 1;
            while is_set(bitmap, self.first_missing) {
                self.first_missing += 1;
            }
        }
        if tag != 0 {
            self.nak_due = self.nak_due.max(Some(tag));
        }
    }

    /// Adds the NAK that is due, if it fits.
    pub fn transmit(
        &mut self,
        node: u16,
        buffer: &[u8],
        codec: &mut Codec,
        out: &mut Transmission,
    ) {
        let Some(tag) = self.nak_due else {
            return;
        };
        let held = &buffer[..bitmap_len(self.head.shape)];
        let (mut bitmap, mut len) = ([0; MAX_BITMAP], 0);
        for bit in (0..self.head.shape.span()).filter(|bit| is_set(held, self.first_missing + bit))
        {
            len = bit as usize / 8 + 1;
            bitmap[len - 1] |= 1 << (bit % 8);
        }
        let nak = Signal::Nak(Nak {
            tag,
            held: self.held,
            first_missing: self.first_missing,
            bitmap: &bitmap[..len],
        });
        let (seq, spelled) = (self.seq, &mut [0; Signal::SMALL]);
        let body = nak.body(spelled);
        if out.emit(Packet { seq, node, body }, codec, 0) {
            self.nak_due = None;
        }
    }

    fn split<'b>(&self, buffer: &'b mut [u8]) -> (&'b mut [u8], &'b mut [u8]) {
        let shape = self.head.shape;
        buffer[..Self::needs(shape)].split_at_mut(bitmap_len(shape))
    }
}

fn bitmap_len(shape: Shape) -> usize {
    shape.fragments().div_ceil(8) as usize
}
