//! Reads a session's backlog from the log, a page ahead of what its adapter takes. So a slow or
//! absent subscriber costs a page of memory, however far behind it is.

use std::{sync::Arc, time::Duration};

use pith_plugin::{Dropped, Offset};
use pith_store::Page;

use super::{shared::Shared, state::State};
use crate::log::Sought;

const PAGE_BYTES: usize = 256 << 10;
/// A session with many subscriptions to one route takes fewer records of a page.
const MOST_PAGE_DELIVERIES: usize = 1 << 16;
const RETRY: Duration = Duration::from_secs(1);

impl State {
    fn wants_page(&self) -> bool {
        self.queue.backlog.is_some()
            && self.queue.logged_bytes < self.memory.budget().buffer_bytes(PAGE_BYTES)
            && self.may_read()
    }
}

impl Shared {
    /// Starts reading, if the session is behind and has room.
    pub(super) fn catch_up(&self, state: &mut State) {
        if state.wants_page()
            && !state.queue.is_reading
            && let Some(this) = self.this.upgrade()
        {
            state.queue.is_reading = true;
            self.parts.runtime.spawn(this.read_pages());
        }
    }

    async fn read_pages(self: Arc<Self>) {
        while let Some((from, sought, epoch)) = self.next_read() {
            let bytes = self.parts.budget.buffer_bytes(PAGE_BYTES);
            match self.log.read_page(&self.parts, from, sought, bytes).await {
                Ok(page) => {
                    let state = &mut *self.state.lock();
                    if state.queue.reading_epoch == epoch {
                        self.take_page(state, page);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "a backlog cannot be read; trying again");
                    tokio::time::sleep(RETRY).await;
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// The offset, the routes and the reading epoch of the next page, if the session wants one.
    fn next_read(&self) -> Option<(Offset, Sought, u32)> {
        let mut state = self.state.lock();
        state.queue.is_reading = state.wants_page();
        let (queue, logged) = (
            &state.queue,
            state.subscriptions.all().filter(|held| held.is_logged()),
        );
        queue
            .is_reading
            .then(|| (queue.queued, self.sought(logged), queue.reading_epoch))
    }

    fn take_page(&self, state: &mut State, page: Page) {
        let Some(mut backlog) = state.queue.backlog.take() else {
            return;
        };
        if page.trimmed {
            // Retention has removed the oldest deliveries, which are the ones that were to be
            // skipped.
            backlog.to_skip = 0;
            backlog.gone = Some(Dropped::Retention);
        }
        let (mut next, mut deliveries) = (page.next, 0);
        for record in page.records {
            if deliveries > MOST_PAGE_DELIVERIES {
                next = record.offset;
                break;
            }
            let was_counted = record.offset < backlog.until;
            let mut run = self.select_logged(state, record);
            deliveries += run.hits.len();
            run.sift(|position| match position {
                Some((offset, subscription)) if backlog.to_skip > 0 => {
                    backlog.to_skip -= 1;
                    if state.queue.logged_bytes == 0 {
                        state.queue.sent = (offset, subscription + 1);
                    }
                    false
                }
                position => position.is_some(),
            });
            if was_counted {
                backlog.waiting = backlog.waiting.saturating_sub(run.hits.len() as u64);
            }
            state.queue.push(run, &self.parts.budget);
        }
        state.queue.queued = state.queue.queued.max(next);
        if state.queue.queued < backlog.until {
            state.queue.backlog = Some(backlog);
        } else if let Some(reason) = backlog.gone {
            reason.count(backlog.waiting);
        }
        state.recount();
        state.presence.wake();
    }
}
