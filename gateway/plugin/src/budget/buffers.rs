//! The memory that a connection holds while it waits for its peer to send or to read.
//!
//! Only ending the connection frees that memory. So the budget may shed it only once the peer is
//! so slow that it would not finish in minutes.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    account::Budget,
    shedding::{Holder, Registration},
};
use crate::Refusal;

/// A peer is slow if it takes longer than this over one part in [`PARTS`] of what is held for it.
const PATIENCE: Duration = Duration::from_secs(2);
const PARTS: usize = 64;

/// Offers one connection's buffers for shedding. Their [`Reservation`](crate::Reservation)s stay
/// with the connection.
pub struct Buffers {
    progress: Arc<Mutex<Progress>>,
    budget: Budget,
    _registration: Registration,
}

struct Progress {
    held: usize,
    /// The bytes that the peer has sent or read since `since`.
    moved: usize,
    since: Instant,
    is_shed: bool,
    waker: Option<Waker>,
}

impl Buffers {
    pub fn new(budget: &Budget) -> Self {
        let progress = Arc::new(Mutex::new(Progress {
            held: 0,
            moved: 0,
            since: Instant::now(),
            is_shed: false,
            waker: None,
        }));
        Self {
            _registration: budget.register(&progress),
            budget: budget.clone(),
            progress,
        }
    }

    /// Notes the bytes that the connection holds, and those that its peer has sent or read since
    /// the last call. Ready, with the reason, once the connection must end.
    pub fn poll_shed(&self, cx: &Context<'_>, held: usize, moved: usize) -> Poll<Refusal> {
        let mut progress = self.progress.lock();
        if progress.is_shed {
            return Poll::Ready(self.budget.refuse());
        }
        progress.moved += moved;
        if progress.held == 0 || progress.moved > held / PARTS {
            (progress.moved, progress.since) = (0, Instant::now());
        }
        (progress.held, progress.waker) = (held, Some(cx.waker().clone()));
        Poll::Pending
    }
}

impl Holder for Mutex<Progress> {
    fn held(&self) -> usize {
        let progress = self.lock();
        match progress.since.elapsed() > PATIENCE {
            true => progress.held,
            false => 0,
        }
    }

    fn shed(&self) {
        let mut progress = self.lock();
        progress.is_shed = true;
        progress.waker.take().into_iter().for_each(Waker::wake);
    }
}
