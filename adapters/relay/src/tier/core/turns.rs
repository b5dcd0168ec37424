//! What waits for one link: receipts first, then the lanes from the highest down.

use std::collections::{BTreeSet, VecDeque};

use crate::{
    Name,
    lanes::LANES,
    tier::frame::{Body, Packet},
};

/// For each lane, so that bulk cannot crowd out an alarm.
const MAX_QUEUED_BYTES: usize = 16 << 20;

pub enum Turn {
    Send(Packet),
    /// This gateway's own flow to that one, in this lane, may have something.
    Ask(Name, u8),
}

#[derive(Default)]
struct Queue {
    turns: VecDeque<Turn>,
    bytes: usize,
}

#[derive(Default)]
pub struct Turns {
    queues: [Queue; LANES + 1],
    asking: BTreeSet<(Name, u8)>,
}

impl Turns {
    /// False if there is no room.
    pub fn send(&mut self, packet: Packet) -> bool {
        let queue = match packet.body {
            Body::Stored | Body::Gap | Body::Verdict { .. } => &mut self.queues[LANES],
            Body::Batch { .. } | Body::Probe => &mut self.queues[usize::from(packet.lane)],
        };
        let has_room = queue.bytes < MAX_QUEUED_BYTES;
        if has_room {
            queue.bytes += packet.size();
            queue.turns.push_back(Turn::Send(packet));
        }
        has_room
    }

    pub fn ask(&mut self, gateway: &Name, lane: u8) {
        if self.asking.insert((gateway.clone(), lane)) {
            self.queues[usize::from(lane)]
                .turns
                .push_back(Turn::Ask(gateway.clone(), lane));
        }
    }

    pub fn pop(&mut self) -> Option<Turn> {
        let queue = self
            .queues
            .iter_mut()
            .rfind(|queue| !queue.turns.is_empty())?;
        let turn = queue.turns.pop_front()?;
        match &turn {
            Turn::Send(packet) => queue.bytes -= packet.size(),
            Turn::Ask(gateway, lane) => drop(self.asking.remove(&(gateway.clone(), *lane))),
        }
        Some(turn)
    }
}
