//! What waits to be sent on one link: receipts first, then the lanes from the highest down. This
//! gateway's own flows queue only a marker, so that their messages stay in the log until there is
//! room.

use std::collections::{BTreeSet, VecDeque};

use pith_plugin::Name;
use pith_relay::backlog::LANES;

use crate::frame::{Body, Packet};

/// Each lane has this limit, so that bulk data cannot crowd out an alarm.
const MAX_QUEUED_BYTES: usize = 16 << 20;

pub enum Queued {
    Send(Packet),
    /// This gateway's own flow to that one, in this lane, may have something.
    Ask(Name, u8),
}

#[derive(Default)]
struct Lane {
    items: VecDeque<Queued>,
    bytes: usize,
}

#[derive(Default)]
pub struct SendQueue {
    queues: [Lane; LANES + 1],
    asking: BTreeSet<(Name, u8)>,
}

impl SendQueue {
    /// False if there is no room.
    pub fn send(&mut self, packet: Packet) -> bool {
        let queue = match packet.body {
            Body::Stored | Body::Gap | Body::Verdict { .. } => &mut self.queues[LANES],
            Body::Batch { .. } | Body::Probe => &mut self.queues[usize::from(packet.lane)],
        };
        let has_room = queue.bytes < MAX_QUEUED_BYTES;
        if has_room {
            queue.bytes += packet.size();
            queue.items.push_back(Queued::Send(packet));
        }
        has_room
    }

    pub fn ask(&mut self, gateway: &Name, lane: u8) {
        if self.asking.insert((gateway.clone(), lane)) {
            self.queues[usize::from(lane)]
                .items
                .push_back(Queued::Ask(gateway.clone(), lane));
        }
    }

    pub fn pop(&mut self) -> Option<Queued> {
        let queue = self
            .queues
            .iter_mut()
            .rfind(|queue| !queue.items.is_empty())?;
        let queued = queue.items.pop_front()?;
        match &queued {
            Queued::Send(packet) => queue.bytes -= packet.size(),
            Queued::Ask(gateway, lane) => drop(self.asking.remove(&(gateway.clone(), *lane))),
        }
        Some(queued)
    }
}
