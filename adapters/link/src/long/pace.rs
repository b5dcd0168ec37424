//! How fast fragments leave, and how long a NAK may take.
//!
//! Loss on a radio link says nothing about its rate. So the window follows what arrives in the
//! least round trip, which stops growing once fragments queue.

use core::num::NonZero;

use crate::{Millis, Timing};

const MIN_WINDOW: u32 = 4;
/// This many fit a receiver's default socket buffer.
const MAX_WINDOW: u32 = 64;
/// Below this, a round trip is mostly the noise of the clock and the scheduler.
const LEAST_ROUND_TRIP_MS: Millis = 10;
/// Added to each wait, as time for the receiver to store the message.
const GRACE_MS: Millis = 200;
/// Loss is counted in this many parts.
const WHOLE: u32 = 256;

/// What a NAK said, and when.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    pub at: Millis,
    pub tag: u32,
    pub held: u32,
}

#[derive(Debug)]
pub(super) struct Pace {
    pub window: u32,
    rate_bps: Option<NonZero<u32>>,
    round_trip: Option<Millis>,
    /// The least round trip of a fragment, which takes longer than a head.
    least: Option<Millis>,
    loss: u32,
    /// The tag that ends the round, and when it left.
    timed: Option<(u32, Millis)>,
    round_start: Mark,
    next_us: u64,
}

impl Pace {
    pub fn new(rate_bps: Option<NonZero<u32>>) -> Self {
        Self {
            window: MIN_WINDOW,
            rate_bps,
            round_trip: None,
            least: None,
            loss: 0,
            timed: None,
            round_start: Mark::default(),
            next_us: 0,
        }
    }

    /// When the next fragment may leave.
    pub fn next_at(&self) -> Millis {
        self.next_us / 1000
    }

    pub fn tag_every(&self) -> u32 {
        self.window / if self.loss > WHOLE / 8 { 8 } else { 4 }
    }

    pub fn sent(&mut self, now: Millis, bytes: usize, tag: u32) {
        let spread_us = self.round_trip.unwrap_or(0) * 500 / u64::from(self.window);
        let hinted_us =
            (self.rate_bps).map_or(0, |rate| bytes as u64 * 8_000_000 / u64::from(rate.get()));
        self.next_us = self.next_us.max(now * 1000) + spread_us.max(hinted_us);
        if tag != 0 {
            self.timed.get_or_insert((tag, now));
        }
    }

    /// The head was answered, which had first been sent at `asked_at`.
    pub fn restart(&mut self, mark: Mark, asked_at: Millis, timing: &Timing) {
        if self.least.is_none() {
            let took = mark.at.saturating_sub(asked_at);
            self.round_trip = Some(took.min(timing.max_retry_ms.into()));
        }
        self.window = MIN_WINDOW.max(self.window / 2);
        self.timed = None;
        self.round_start = mark;
    }

    pub fn heard(&mut self, mark: Mark) {
        let Some((tag, sent_at)) = self.timed.take_if(|(tag, _)| *tag <= mark.tag) else {
            return;
        };
        if tag == mark.tag {
            let sample = mark.at.saturating_sub(sent_at);
            let old = self.least.and(self.round_trip).unwrap_or(sample);
            self.round_trip = Some((7 * old + sample) / 8);
            self.least = Some(self.least.map_or(sample, |least| least.min(sample)));
        }
        let start = core::mem::replace(&mut self.round_start, mark);
        let sent = u64::from(mark.tag - start.tag).max(1);
        let got = u64::from(mark.held.saturating_sub(start.held)).min(sent);
        self.loss = (7 * self.loss + ((sent - got) * u64::from(WHOLE) / sent) as u32) / 8;
        if let Some(least) = self.least {
            let elapsed = mark.at.saturating_sub(start.at).max(1);
            let wanted = 3 + 3 * got * least.max(LEAST_ROUND_TRIP_MS) / (2 * elapsed);
            let wanted = wanted.min(2 * u64::from(self.window)) as u32;
            self.window = (wanted.max(3 * self.window / 4)).clamp(MIN_WINDOW, MAX_WINDOW);
        }
    }

    /// The wait for a NAK. It grows only with the unanswered heads that loss does not explain.
    pub fn wait(&self, unanswered_heads: u32, timing: &Timing) -> Millis {
        let usual = (self.round_trip).map_or(timing.first_retry_ms.into(), |it| 2 * it + GRACE_MS);
        let doublings = unanswered_heads.saturating_sub(1 + 10 * self.loss / WHOLE);
        (usual << doublings.min(16)).clamp(1, usual.max(timing.max_retry_ms.into()).max(1))
    }
}
