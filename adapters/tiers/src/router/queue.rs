//! What waits to be sent on one link: receipts first, then the lanes from the highest down. This
//! gateway's own flows queue only a marker, so that their messages stay in the log until there is
//! room.

use std::collections::{BTreeSet, VecDeque};

use pith_plugin::{Budget, Name, Purpose, Reservation};
use pith_relay::backlog::LANES;

use crate::frame::{Body, Packet};

/// Each lane has this limit, so that bulk data cannot crowd out an alarm.
const MAX_QUEUED_BYTES: usize = 16 << 20;

pub enum Queued {
    Send(Packet),
    /// This gateway's own flow to that one, in this lane, may have something.
    Ask(Name, u8),
}

struct Lane {
    items: VecDeque<Queued>,
    memory: Reservation,
}

/// Adds a packet to what waits, if the budget has room. One that waits alone may be of any size.
pub fn reserve(memory: &mut Reservation, packet: &Packet) -> bool {
    match memory.bytes() {
        0 => memory.try_stretch(packet.size()).is_ok(),
        held => memory.try_resize(held + packet.size()).is_ok(),
    }
}

pub struct SendQueue {
    queues: [Lane; LANES + 1],
    asking: BTreeSet<(Name, u8)>,
}

impl SendQueue {
    pub fn new(budget: &Budget) -> Self {
        let lane = |_| Lane {
            items: VecDeque::new(),
            memory: budget.charge(Purpose::Messages, 0),
        };
        Self {
            queues: std::array::from_fn(lane),
            asking: BTreeSet::new(),
        }
    }

    /// False if there is no room.
    pub fn send(&mut self, packet: Packet) -> bool {
        let queue = match packet.body {
            Body::Stored | Body::Gap | Body::Verdict { .. } => &mut self.queues[LANES],
            Body::Batch { .. } | Body::Probe => &mut self.queues[usize::from(packet.lane)],
        };
        let has_room =
            queue.memory.bytes() < MAX_QUEUED_BYTES && reserve(&mut queue.memory, &packet);
        if has_room {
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
            Queued::Send(packet) => queue.memory.resize(queue.memory.bytes() - packet.size()),
            Queued::Ask(gateway, lane) => drop(self.asking.remove(&(gateway.clone(), *lane))),
        }
        Some(queued)
    }
}
