//! Charges the budget for what the protocol holds for one network, and says what more it may take.
//! `pith_link` only reports sizes, since it must build without the gateway's crates.

use foldhash::HashMap;
use pith_link::Millis;
use pith_link::gateway::Gateway;
use pith_plugin::{Budget, Context, Limit, Purpose, Reservation};

use crate::peer::Peer;

/// How often queues are measured again, and deliveries that found no room are tried again.
const REVIEW_MS: Millis = 250;
/// A node that holds no more than this is served even from the room that larger holders must leave.
const LITTLE_BYTES: usize = 4 << 10;

pub(crate) struct Memory {
    budget: Budget,
    /// A long message's buffer cannot be shed, so together they get a quarter of the budget.
    most_input: usize,
    nodes: Reservation,
    records: Reservation,
    input: Reservation,
    /// Whether a holder of any size may keep more, which spares each publish a look at the budget.
    may_all_keep: bool,
    /// The charge of each node that has had deliveries lately.
    outputs: HashMap<u16, Reservation>,
    /// Nodes with a delivery that found no room.
    starved: Vec<u16>,
    review_at: Millis,
}

impl Memory {
    pub fn new(context: &Context) -> Self {
        let budget = context.budget().clone();
        Self {
            most_input: context.limits().memory_bytes / 4,
            nodes: budget.charge(Purpose::Sessions, 0),
            records: budget.charge(Purpose::Sessions, 0),
            input: budget.charge(Purpose::Input, 0),
            may_all_keep: true,
            outputs: HashMap::default(),
            starved: Vec::new(),
            review_at: 0,
            budget,
        }
    }

    /// Whether a node whose duplicate records take `held` bytes may have another.
    #[inline]
    pub fn may_keep(&self, held: usize) -> bool {
        self.may_all_keep || counted(self.budget.has_room(Purpose::Sessions, held, 0))
    }

    /// Whether a long message of this size may begin, while the others take `held` bytes.
    pub fn may_receive(&mut self, held: usize, bytes: usize) -> bool {
        self.input.resize(held);
        counted(held + bytes <= self.most_input) && self.input.try_resize(held + bytes).is_ok()
    }

    /// Whether a delivery may be queued for a node that holds `held` bytes. If not, the node is
    /// served again soon.
    pub fn may_queue(&mut self, node: u16, held: usize, bytes: usize) -> bool {
        // Many nodes that each hold some would otherwise leave nothing for the rest.
        let weight = match held + bytes <= LITTLE_BYTES {
            true => 0,
            false => self.budget.used(Purpose::Output),
        };
        let has_room = counted(self.budget.has_room(Purpose::Output, weight, bytes));
        self.starved.extend((!has_room).then_some(node));
        has_room
    }

    /// Charges what a node holds after it was served.
    pub fn note_output(&mut self, node: u16, gateway: &Gateway<Peer>) {
        let new = || self.budget.charge(Purpose::Output, 0);
        (self.outputs.entry(node).or_insert_with(new)).resize(gateway.output_bytes(node));
    }

    /// Brings the charges up to date, and adds the nodes that are due another try to `to_serve`.
    pub fn finish_round(&mut self, now: Millis, gateway: &Gateway<Peer>, to_serve: &mut Vec<u16>) {
        self.records.resize(gateway.record_bytes());
        self.input.resize(gateway.input_bytes());
        self.may_all_keep = self.budget.has_room(Purpose::Sessions, usize::MAX, 0);
        if now >= self.review_at {
            self.review_at = now + REVIEW_MS;
            self.nodes.resize(gateway.node_bytes());
            self.outputs.retain(|&node, memory| {
                memory.resize(gateway.output_bytes(node));
                memory.bytes() > 0
            });
            to_serve.append(&mut self.starved);
        }
    }

    pub fn due_at(&self) -> Option<Millis> {
        (!self.outputs.is_empty() || !self.starved.is_empty()).then_some(self.review_at)
    }
}

fn counted(has_room: bool) -> bool {
    if !has_room {
        Limit::MemoryBytes.count(1);
    }
    has_room
}
