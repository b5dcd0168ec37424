//! Holds a session's live entries back while its costly filters run, in a cluster.
//!
//! The follower goes on at once, so only the sessions that have such filters wait for them. Each
//! still takes its entries in the log's order.

use std::{collections::VecDeque, mem, sync::Arc};

use pith_plugin::{Dropped, Limit, Turn};

use super::{
    shared::Shared,
    state::{State, Undecided, Waiting},
};
use crate::{
    log::cluster::deciding,
    message::{Entry, Match},
    routes::{ALLOWANCE, UndecidedRecord, on_own_thread},
};

fn by_route(matches: &[Match]) -> impl Iterator<Item = &[Match]> {
    matches.chunk_by(|a, b| a.0 == b.0)
}

impl Waiting {
    fn bytes(&self) -> usize {
        let record = self
            .record
            .as_ref()
            .map_or(0, |it| size_of_val(&*it.verdicts));
        size_of::<Self>() + self.entry.size() + size_of_val(&*self.matches) + record
    }
}

impl Undecided {
    /// The record that was announced for an entry. Earlier ones turned out not to be for the session.
    fn record_of(&mut self, entry: &Entry) -> Option<Arc<UndecidedRecord>> {
        let offset = entry.offset(0)?;
        while self
            .expected
            .pop_front_if(|it| it.offset < offset)
            .is_some()
        {}
        self.expected.pop_front_if(|it| it.offset == offset)
    }
}

impl Shared {
    /// Takes a live entry for a session that has undecided ones, or expects some.
    #[cold]
    pub(super) fn offer_in_order(
        &self,
        state: &mut State,
        entry: &Arc<Entry>,
        matches: &mut dyn Iterator<Item = &[Match]>,
    ) {
        let undecided = state.undecided.get_or_insert_default();
        let record = undecided.record_of(entry);
        if record.is_none() && undecided.waiting.is_empty() {
            (state.undecided).take_if(|it| it.expected.is_empty() && !it.is_deciding);
            return self.enqueue(state, entry, matches, true);
        }
        let new = Waiting {
            entry: entry.clone(),
            matches: matches.flatten().copied().collect(),
            record,
        };
        // The first does not count, so that one large message does not crowd out those behind it.
        let behind = undecided.bytes - undecided.waiting.front().map_or(0, Waiting::bytes);
        let room = (self.parts.limits.queue_bytes).min(self.parts.budget.free() / 4);
        if behind > room {
            return self.overflow(state, &new);
        }
        undecided.bytes += new.bytes();
        undecided.waiting.push_back(new);
        if !mem::replace(&mut undecided.is_deciding, true)
            && let Some(this) = self.this.upgrade()
        {
            self.parts.runtime.spawn(this.decide_in_order());
        }
    }

    /// As with a full queue, QoS 0 is dropped, and QoS 1 and 2 wait in the log.
    fn overflow(&self, state: &mut State, new: &Waiting) {
        let run = self.select(state, &new.entry, by_route(&new.matches));
        if run.hits.iter().all(|hit| hit.qos == 0) {
            Limit::QueueBytes.count(1);
            return Dropped::QueueFull.count(run.hits.len() as u64);
        }
        self.leave_undecided_to_log(state);
        self.enqueue(state, &new.entry, &mut by_route(&new.matches), false);
    }

    /// Turns the entries that wait into a backlog, which is matched again as it is read.
    pub(super) fn leave_undecided_to_log(&self, state: &mut State) {
        let waiting = state.undecided.as_mut().map_or_else(VecDeque::new, |it| {
            it.bytes = 0;
            mem::take(&mut it.waiting)
        });
        for Waiting { entry, matches, .. } in waiting {
            self.enqueue(state, &entry, &mut by_route(&matches), false);
            state.presence.wake();
        }
    }

    async fn decide_in_order(self: Arc<Self>) {
        let mut turn = Turn::begin();
        while let Some(Waiting {
            entry,
            mut matches,
            record,
        }) = self.first_waiting()
        {
            let is_first = |state: &State| {
                let first = state.undecided.as_ref().and_then(|it| it.waiting.front());
                first.is_some_and(|first| Arc::ptr_eq(&first.entry, &entry))
            };
            if let Some(record) = record {
                let is_costly = deciding::effort(&record, &matches) > ALLOWANCE;
                let (rules, is_wanted) =
                    (self.parts.routes.rules(), || is_first(&self.state.lock()));
                let mut decide = || {
                    deciding::decide(
                        (&rules, &self.parts.reporter),
                        &record,
                        &mut matches,
                        is_wanted,
                    )
                };
                if is_costly {
                    on_own_thread(decide).await;
                } else {
                    decide();
                }
            }
            {
                let state = &mut *self.state.lock();
                if is_first(state)
                    && let Some(undecided) = &mut state.undecided
                {
                    undecided.bytes -= undecided.waiting.pop_front().map_or(0, |it| it.bytes());
                    self.enqueue(state, &entry, &mut by_route(&matches), true);
                }
            }
            turn.pass_if_over().await;
        }
    }

    fn first_waiting(&self) -> Option<Waiting> {
        let mut state = self.state.lock();
        let undecided = state.undecided.as_mut()?;
        let first = undecided.waiting.front().cloned();
        undecided.is_deciding = first.is_some();
        (state.undecided).take_if(|it| it.expected.is_empty() && !it.is_deciding);
        first
    }
}
