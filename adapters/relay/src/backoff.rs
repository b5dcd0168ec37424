//! A timer whose interval doubles each time that it fires. It paces the retries of what is set
//! aside.

use std::time::Duration;

use tokio::time::Instant;

pub struct Backoff {
    first: Duration,
    longest: Duration,
    interval: Duration,
    started: Instant,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            interval: first,
            started: Instant::now(),
        }
    }

    /// Whether the interval has passed. If it has, the next one starts.
    pub fn fires(&mut self) -> bool {
        let is_due = self.started.elapsed() >= self.interval;
        if is_due {
            self.started = Instant::now();
            self.interval = (self.interval * 2).min(self.longest);
        }
        is_due
    }

    /// Shortens the interval that is running to the first one.
    pub fn hurry(&mut self) {
        self.interval = self.first;
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.first, self.longest);
    }
}
