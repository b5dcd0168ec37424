//! Batches that have reached their recipient, on their way to its log.
//!
//! A run starts at a confirmed point and is taken only in order, so whatever ways its batches
//! took, one mark for each source and lane tells a copy from a new message.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use pith_plugin::{Budget, Name, Purpose, Reservation};

use super::queue::reserve;
use crate::frame::{Body, Message, Packet, Way};

const MAX_WAITING_BYTES: usize = 64 << 20;
/// The most that goes in one write, unless a single batch is more.
const COMMIT_BYTES: usize = 1 << 20;
const MAX_FLOWS: usize = 1 << 18;

/// A source and a lane.
pub type Flow = (Name, u8);

/// How far a flow has been stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub store: u32,
    pub offset: u64,
    /// A source that was restored from a backup uses offsets again, but at later times.
    pub latest_ms: u64,
    /// The last epoch that the source has named, or 0. It reveals a restore even if a clock is
    /// wrong.
    pub epoch: u32,
}

#[derive(Clone, Copy)]
struct Run {
    id: u32,
    store: u32,
    next: u64,
}

/// What must be stored in one write, before its receipts are sent.
#[derive(Default)]
pub struct Commit {
    pub messages: Vec<(Way, Arc<Message>)>,
    pub marks: BTreeMap<Flow, Mark>,
    pub copies: u64,
    receipts: Vec<Packet>,
}

pub struct Inflow {
    marks: BTreeMap<Flow, Mark>,
    runs: BTreeMap<Flow, Run>,
    waiting: VecDeque<Packet>,
    memory: Reservation,
}

impl Inflow {
    pub fn new(marks: BTreeMap<Flow, Mark>, budget: &Budget) -> Self {
        Self {
            marks,
            runs: BTreeMap::new(),
            waiting: VecDeque::new(),
            memory: budget.charge(Purpose::Messages, 0),
        }
    }

    /// False if there is no room. Its source will learn of the gap, and repeat it.
    pub fn push(&mut self, packet: Packet) -> bool {
        let flow = (packet.way[0].clone(), packet.lane);
        let is_known = self.runs.contains_key(&flow);
        let has_room = self.memory.bytes() < MAX_WAITING_BYTES
            && (is_known || self.runs.len() < MAX_FLOWS)
            && reserve(&mut self.memory, &packet);
        if has_room {
            self.waiting.push_back(packet);
        }
        has_room
    }

    /// One commit must be finished before the next begins.
    pub fn begin(&mut self) -> Option<Commit> {
        let (mut commit, mut bytes) = (Commit::default(), 0);
        let mut receipts = BTreeMap::new();
        while bytes < COMMIT_BYTES
            && let Some(packet) = self.waiting.pop_front()
        {
            bytes += packet.size();
            let flow = (packet.way[0].clone(), packet.lane);
            let stored = self.accept(&flow, &packet, &mut commit);
            let receipt = Packet {
                way: packet.way.iter().rev().cloned().collect(),
                number: stored.unwrap_or(0),
                body: stored.map_or(Body::Gap, |_| Body::Stored),
                ..packet
            };
            receipts.insert((flow, receipt.run, stored.is_none()), receipt);
        }
        self.memory.resize(self.memory.bytes() - bytes);
        commit.receipts = receipts.into_values().collect();
        (bytes > 0).then_some(commit)
    }

    /// Returns how many batches of its run have now come, or `None` after a gap.
    fn accept(&mut self, flow: &Flow, packet: &Packet, commit: &mut Commit) -> Option<u64> {
        if let (Body::Batch { store, .. }, 0) = (&packet.body, packet.number) {
            let (id, store) = (packet.run, *store);
            self.runs.insert(flow.clone(), Run { id, store, next: 0 });
        }
        let run = self.runs.get_mut(flow);
        let run = run.filter(|run| (run.id, run.next) == (packet.run, packet.number))?;
        let Body::Batch { messages, .. } = &packet.body else {
            return Some(run.next);
        };
        run.next += 1;
        let mut mark = (commit.marks.get(flow).or(self.marks.get(flow)).copied())
            .filter(|mark| mark.store == run.store);
        for message in messages {
            if let Some(offset) = message.offset {
                let known = mark.map_or(0, |mark| mark.epoch);
                let epoch = message.rare.epoch.unwrap_or(known);
                if mark.is_some_and(|mark| {
                    epoch == known && offset <= mark.offset && message.received_ms <= mark.latest_ms
                }) {
                    commit.copies += 1;
                    continue;
                }
                let latest_ms = mark.map_or(0, |mark| mark.latest_ms);
                let mark = mark.insert(Mark {
                    store: run.store,
                    offset,
                    latest_ms: latest_ms.max(message.received_ms),
                    epoch,
                });
                commit.marks.insert(flow.clone(), *mark);
            }
            commit.messages.push((packet.way.clone(), message.clone()));
        }
        Some(run.next)
    }

    /// Returns the receipts to send.
    pub fn finish(&mut self, commit: Commit, is_stored: bool) -> Vec<Packet> {
        if is_stored {
            self.marks.extend(commit.marks);
            return commit.receipts;
        }
        let to_gap = |receipt: Packet| {
            self.runs
                .remove(&(receipt.way[receipt.way.len() - 1].clone(), receipt.lane));
            Packet {
                number: 0,
                body: Body::Gap,
                ..receipt
            }
        };
        commit.receipts.into_iter().map(to_gap).collect()
    }
}
