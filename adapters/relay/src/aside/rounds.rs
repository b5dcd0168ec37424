//! Which of the messages that are set aside to try again, and in which order.
//!
//! A round makes messages due. Once one is refused again, the round passes over those that would
//! meet the same refusal, so that a round which changes nothing costs few bytes.

use std::collections::VecDeque;

use foldhash::HashSet;
use pith_clock::steady_ms;
use pith_plugin::Dropped;

use super::{Aside, Cause, Record, Step, list::Entry};
use crate::backlog::LANES;

/// After so many refusals for a quota in a row, a round leaves the rest that wait for one.
const MAX_QUOTA_REFUSALS: u32 = 32;

#[derive(Debug, Clone, Copy)]
pub enum Queue {
    Lane(usize),
    /// The messages that have made the other broker end a connection.
    Disconnecting,
}

#[derive(Default)]
pub(super) struct Round {
    lanes: [VecDeque<u64>; LANES],
    disconnecting: VecDeque<u64>,
    refused_flows: HashSet<u64>,
    quota_refusals: u32,
}

impl Round {
    fn queue(&mut self, queue: Queue) -> &mut VecDeque<u64> {
        match queue {
            Queue::Lane(lane) => &mut self.lanes[lane],
            Queue::Disconnecting => &mut self.disconnecting,
        }
    }

    fn passes_over(&self, entry: &Entry) -> bool {
        entry.state.step == Step::Waiting
            && (self.refused_flows.contains(&entry.flow)
                || entry.state.cause == Cause::Quota && self.quota_refusals >= MAX_QUOTA_REFUSALS)
    }
}

impl Aside {
    /// Makes the messages with these causes due, beside those that are due already, and drops
    /// what has expired.
    pub fn begin_round(&mut self, causes: &[Cause]) {
        let (mut round, mut expired, now_ms) = (Round::default(), Vec::new(), steady_ms());
        for (&number, entry) in &mut self.entries {
            let has_begun = entry.state.step != Step::Waiting;
            entry.is_due |= causes.contains(&entry.state.cause);
            if !has_begun && entry.expires_ms.is_some_and(|at_ms| at_ms <= now_ms) {
                expired.push(number);
            } else if entry.is_due && entry.state.cause == Cause::Disconnect {
                round.disconnecting.push_back(number);
            } else if entry.is_due {
                round.lanes[entry.lane].push_back(number);
            }
        }
        // A QoS 2 exchange that has begun goes first, because it holds a packet number.
        for queue in round.lanes.iter_mut().chain([&mut round.disconnecting]) {
            queue.make_contiguous().sort_by_key(|number| {
                let entry = &self.entries[number];
                (entry.state.step == Step::Waiting, entry.disconnects)
            });
        }
        self.round = round;
        Dropped::Expired.count(expired.len() as u64);
        expired.into_iter().for_each(|number| self.remove(number));
    }

    /// The next message to try, with its lane. It stays the next until [`Self::advance`].
    pub fn next_due(&mut self, queue: Queue) -> Option<(u64, usize)> {
        loop {
            let number = *self.round.queue(queue).front()?;
            if let Some(entry) = self.entries.get_mut(&number) {
                entry.is_due &= !self.round.passes_over(entry);
                if entry.is_due {
                    return Some((number, entry.lane));
                }
            }
            self.advance(queue);
        }
    }

    pub fn advance(&mut self, queue: Queue) {
        self.round.queue(queue).pop_front();
    }

    /// The receiver has taken a message that was set aside.
    pub fn note_taken(&mut self, number: u64) {
        self.round.quota_refusals = 0;
        self.remove(number);
    }

    /// The receiver has refused a message again.
    pub fn note_refused(&mut self, number: u64, cause: Cause) {
        self.update(number, |state| {
            (state.cause, state.step) = (cause, Step::Waiting);
        });
        let Some(entry) = self.entries.get_mut(&number) else {
            return;
        };
        entry.is_due = false;
        let (flow, bytes) = (entry.flow, entry.bytes);
        self.round.quota_refusals += u32::from(cause == Cause::Quota);
        match cause {
            Cause::Quota | Cause::Topic => drop(self.round.refused_flows.insert(flow)),
            Cause::Content => {}
            Cause::Disconnect => self.pass_over_larger(flow, bytes),
        }
    }

    /// Each try may cost the connection, so the round skips every message that has ended one and is
    /// at least this large. Those on the same topic go last in the next round, so that they cannot
    /// starve other topics.
    fn pass_over_larger(&mut self, flow: u64, bytes: usize) {
        for entry in self.entries.values_mut() {
            if entry.state.cause == Cause::Disconnect && entry.bytes >= bytes {
                entry.is_due &= entry.state.step != Step::Waiting;
                entry.disconnects += u32::from(entry.flow == flow);
            }
        }
    }

    /// Whether the last round found the message's topic refused.
    pub fn was_topic_refused(&self, record: &Record) -> bool {
        let flows = &self.round.refused_flows;
        !flows.is_empty() && flows.contains(&self.flow_of(record))
    }
}
