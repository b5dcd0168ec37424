//! The protocol's times, and the timers with which both ends repeat what is unanswered.

use core::num::NonZero;

use crate::Millis;

/// The protocol's times. A slow link needs longer ones, at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The wait before the first repeat. It doubles with each further one.
    pub first_retry_ms: u32,
    /// The longest wait between repeats. Keep it well below the peer's duplicate window.
    pub max_retry_ms: u32,
    /// How long a publish stays a duplicate after its last copy.
    pub duplicate_window_ms: u32,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            first_retry_ms: 500,
            max_retry_ms: 8_000,
            duplicate_window_ms: 60_000,
        }
    }
}

/// A time that may be unset, in half the room of an `Option`: every session holds several.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(Option<NonZero<Millis>>);

impl Deadline {
    pub fn get(self) -> Option<Millis> {
        self.0.map(NonZero::get)
    }

    pub fn set(&mut self, at: Millis) {
        self.0 = NonZero::new(at.max(1));
    }

    /// Whether the time has come, which unsets it.
    pub fn fire(&mut self, now: Millis) -> bool {
        self.0.take_if(|at| at.get() <= now).is_some()
    }
}

/// A timer with exponential backoff.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    at: Deadline,
    attempts: u8,
    jitter: u32,
}

impl Retry {
    pub fn new(seed: u32) -> Self {
        Self {
            at: Deadline::default(),
            attempts: 0,
            jitter: seed,
        }
    }

    pub fn at(&self) -> Option<Millis> {
        self.at.get()
    }

    /// Starts the timer unless it runs.
    pub fn arm(&mut self, now: Millis, timing: &Timing) {
        if self.at().is_none() {
            let delay = self.delay(timing);
            self.at.set(now + delay);
        }
    }

    /// Whether the time has come. If so the timer stops, and its next wait is longer.
    pub fn fire(&mut self, now: Millis) -> bool {
        let due = self.at.fire(now);
        if due {
            self.attempts = self.attempts.saturating_add(1);
        }
        due
    }

    /// A wait for a caller that keeps the timer itself. The next one is longer.
    pub fn next_delay(&mut self, timing: &Timing) -> Millis {
        let delay = self.delay(timing);
        self.attempts = self.attempts.saturating_add(1);
        delay
    }

    pub fn reset(&mut self) {
        self.at = Deadline::default();
        self.attempts = 0;
    }

    /// Up to a quarter is added, so that devices that lost the gateway together spread out.
    fn delay(&mut self, timing: &Timing) -> Millis {
        let doubled = Millis::from(timing.first_retry_ms) << self.attempts.min(24);
        let wait = doubled.min(timing.max_retry_ms.into()).max(1);
        self.jitter = self
            .jitter
            .wrapping_mul(1_664_525)
            .wrapping_add(1_013_904_223);
        wait + wait * Millis::from(self.jitter >> 24) / 1024
    }
}
