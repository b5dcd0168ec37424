//! Fair turns on the few threads that serve all connections. Work whose length a client decides
//! either takes [`Turn`]s, or runs [`off_thread`]. Neither may hold a lock that other clients need.

use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};

const TURN: Duration = Duration::from_millis(2);

/// Cuts a loop into slices, between which other tasks run.
#[derive(Debug)]
pub struct Turn(Instant);

impl Turn {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    pub fn is_over(&self) -> bool {
        self.0.elapsed() >= TURN
    }

    /// Lets other tasks run if this turn is over, and then begins the next.
    pub async fn pass_if_over(&mut self) {
        if self.is_over() {
            tokio::task::yield_now().await;
            *self = Self::begin();
        }
    }
}

/// Runs work that may take long, while another thread takes over this one's other tasks. The
/// calling task waits, so the work can borrow from it and keeps its place in that task's order.
pub fn off_thread<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Like [`off_thread`], which costs some microseconds, but only if the work `is_long`.
#[inline]
pub fn off_thread_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { off_thread(work) } else { work() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_during_work_off_the_thread() {
        let busy = tokio::spawn(async {
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send(7) });
            off_thread(|| receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(busy.await.unwrap(), Ok(7));
    }
}
