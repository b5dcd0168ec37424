//! A deadline that is renewed far more often than it lapses: a keep-alive, or a packet's stall.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep};

pub struct Deadline {
    silence: Duration,
    renewed: Instant,
    /// The timer is moved only when it fires.
    timer: Pin<Box<Sleep>>,
}

impl Deadline {
    pub fn new(silence: Duration) -> Self {
        Self {
            silence,
            renewed: Instant::now(),
            timer: Box::pin(sleep(silence)),
        }
    }

    pub fn renew(&mut self) {
        self.renewed = Instant::now();
    }

    pub fn poll_lapse(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.timer.as_mut().poll(cx).is_ready() {
            let due = self.renewed + self.silence;
            if due <= Instant::now() {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(due);
        }
        Poll::Pending
    }
}
