//! Makes all decisions of a gateway in the tiers. It does no I/O and is handed the time, so that
//! the `simulation` can run whole networks in virtual time.
//!
//! `routes` learns the ways, and what each gateway wants. A source's `outflow` sends batches down
//! the shortest way, and each gateway on it passes them on through a `queue`. The recipient's
//! `inflow` has them stored, and confirms that to the source.

mod inflow;
mod outflow;
mod queue;
mod routes;
#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pith_plugin::{Budget, Name, Ticket, Verdict};
use pith_relay::backlog::LANES;

use self::{
    inflow::Inflow,
    outflow::{LeftOut, Outflow},
    queue::{Queued, SendQueue},
    routes::Routes,
};
pub use self::{
    inflow::{Commit, Flow, Mark},
    outflow::Batch,
    routes::Role,
};
use crate::frame::{Body, Frame, Interests, Message, Packet, Way};

/// A batch is never split, so on the slowest link of its way an alarm waits for this much.
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 512..=4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crossing {
    /// From the peer, on its way to another gateway.
    From,
    /// From the peer, for this gateway.
    Arriving,
    To,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Expired,
    /// QoS 0 that was under way when its way broke.
    InDoubt,
    /// A packet with no link or no room ahead. Its source repeats what it held.
    Packet,
}

/// What the router needs of the gateway around it.
pub trait RouterHost {
    /// What the queues are charged to.
    fn budget(&self) -> &Budget;
    /// Notes that the way to a gateway has changed or gone, or that its filters have changed.
    fn learn(&mut self, gateway: &Name, found: Option<(&Way, &Arc<Interests>)>);
    /// Takes about `bytes` from a backlog. After an empty batch, [`Router::wake_lane`] tells of
    /// more.
    fn take(&mut self, gateway: &Name, lane: u8, bytes: usize) -> Batch;
    /// Removes these deliveries from a backlog, because their recipient has stored them.
    fn confirm(&mut self, gateway: &Name, lane: u8, ids: &[u16]);
    /// Another gateway says what became of a message that was sent to it with this ticket.
    fn take_verdict(&mut self, ticket: Ticket, verdict: Verdict);
    /// Takes out what the rules do not allow from or to this peer. What is arriving is only
    /// marked as denied.
    fn apply_rules(&mut self, peer: &Name, crossing: Crossing, messages: &mut Vec<Arc<Message>>);
    /// [`Router::next_frame`] may have something for this peer.
    fn wake_link(&mut self, peer: &Name);
    /// [`Router::begin_commit`] may have something.
    fn wake_store(&mut self);
    fn count(&mut self, loss: Loss, count: u64);
}

#[derive(Default)]
struct Recipient {
    way: Option<Way>,
    lanes: [Outflow; LANES],
}

pub struct Router<H> {
    pub host: H,
    own: Name,
    store: u32,
    routes: Routes,
    links: BTreeMap<Name, SendQueue>,
    recipients: BTreeMap<Name, Recipient>,
    inflow: Inflow,
    random: fastrand::Rng,
}

impl<H: RouterHost> Router<H> {
    pub fn new(
        host: H,
        own: Name,
        interests: Interests,
        marks: BTreeMap<Flow, Mark>,
        seed: u64,
    ) -> Self {
        Self {
            inflow: Inflow::new(marks, host.budget()),
            host,
            store: interests.store,
            routes: Routes::new(own.clone(), interests),
            own,
            links: BTreeMap::new(),
            recipients: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn role(&self, peer: &Name) -> Option<Role> {
        self.routes.role(peer)
    }

    /// Sets what this gateway wants from the others.
    pub fn set_filters(&mut self, filters: BTreeSet<String>) {
        if self.routes.set_filters(filters) {
            self.wake_links();
        }
    }

    /// The new link replaces any other to the same peer.
    pub fn link_up(&mut self, peer: &Name, role: Role) {
        self.link_down(peer);
        self.routes.join(peer.clone(), role);
        self.links
            .insert(peer.clone(), SendQueue::new(self.host.budget()));
    }

    pub fn link_down(&mut self, peer: &Name) {
        self.links.remove(peer);
        for gateway in self.routes.leave(peer) {
            self.review(&gateway);
        }
    }

    /// An error says what the peer did wrong, and the link must then end.
    pub fn receive(&mut self, peer: &Name, frame: Frame, now_ms: u64) -> Result<(), &'static str> {
        match frame {
            Frame::Beat(_) => {}
            Frame::Offer(offer) => {
                let gateway = self.routes.accept(peer, offer)?;
                self.review(&gateway);
            }
            Frame::Withdraw(gateway) => {
                self.routes.withdraw(peer, &gateway);
                self.review(&gateway);
            }
            Frame::Packet(mut packet) => {
                let mut steps = packet.way.windows(2);
                let before = steps.position(|step| step[0] == *peer && step[1] == self.own);
                let before = before.ok_or("it sent a packet off its way")?;
                let next = packet.way.get(before + 2).cloned();
                if let Body::Batch { messages, .. } = &mut packet.body {
                    let crossing = next.as_ref().map_or(Crossing::Arriving, |_| Crossing::From);
                    self.host.apply_rules(peer, crossing, messages);
                }
                match next {
                    Some(next) => self.pass(&next, packet),
                    None => self.arrive(packet, now_ms),
                }
            }
        }
        Ok(())
    }

    /// `room` is about how many bytes the link can take.
    pub fn next_frame(&mut self, peer: &Name, room: usize, now_ms: u64) -> Option<Frame> {
        if let Some(frame) = self.routes.tell(peer) {
            return Some(frame);
        }
        let mut packet = loop {
            match self.links.get_mut(peer)?.pop()? {
                Queued::Send(packet) => break packet,
                Queued::Ask(gateway, lane) => {
                    if let Some(packet) = self.own_packet(peer, &gateway, lane, room, now_ms) {
                        self.links.get_mut(peer)?.ask(&gateway, lane);
                        break packet;
                    }
                }
            }
        };
        if let Body::Batch { messages, .. } = &mut packet.body {
            self.host.apply_rules(peer, Crossing::To, messages);
        }
        Some(Frame::Packet(packet))
    }

    /// Notes that a lane of a gateway's backlog may have something to send.
    pub fn wake_lane(&mut self, gateway: &Name, lane: u8) {
        if let Some(way) = self.recipients.get(gateway).and_then(|it| it.way.as_ref())
            && let Some(queue) = self.links.get_mut(&way[1])
        {
            queue.ask(gateway, lane);
            self.host.wake_link(&way[1]);
        }
    }

    /// To be called a few times a second.
    pub fn tick(&mut self, now_ms: u64) {
        let mut due = Vec::new();
        for (gateway, recipient) in &self.recipients {
            let lanes = (0..)
                .zip(&recipient.lanes)
                .filter(|(_, flow)| flow.is_due(now_ms));
            due.extend(lanes.map(|(lane, _)| (gateway.clone(), lane)));
        }
        due.iter()
            .for_each(|(gateway, lane)| self.wake_lane(gateway, *lane));
    }

    /// Drops what is in flight to a gateway, because its backlog has been ended.
    pub fn forget(&mut self, gateway: &Name) {
        self.recipients.remove(gateway);
        self.review(gateway);
    }

    /// Tells the source of a message what became of it here. Without a way, the verdict is lost.
    pub fn return_verdict(&mut self, source: &Name, ticket: Ticket, verdict: Verdict) {
        let Some(way) = self.routes.way(source) else {
            return self.host.count(Loss::Packet, 1);
        };
        let session = ticket.session;
        let packet = Packet {
            way: way.clone(),
            lane: 0,
            run: 0,
            number: ticket.tracker,
            body: Body::Verdict { session, verdict },
        };
        self.pass(&way[1], packet);
    }

    pub fn begin_commit(&mut self) -> Option<Commit> {
        self.inflow.begin()
    }

    pub fn finish_commit(&mut self, commit: Commit, is_stored: bool) {
        for receipt in self.inflow.finish(commit, is_stored) {
            self.pass(&receipt.way[1].clone(), receipt);
        }
    }

    fn wake_links(&mut self) {
        self.links.keys().for_each(|peer| self.host.wake_link(peer));
    }

    fn review(&mut self, gateway: &Name) {
        self.wake_links();
        let way = self.routes.way(gateway);
        if way.is_none() && !self.recipients.contains_key(gateway) {
            return;
        }
        self.host
            .learn(gateway, way.as_ref().zip(self.routes.interests(gateway)));
        let recipient = self.recipients.entry(gateway.clone()).or_default();
        if recipient.way != way {
            recipient.way = way;
            (recipient.lanes.iter_mut()).for_each(|flow| flow.rewind(self.random.u32(..)));
            (0..LANES as u8).for_each(|lane| self.wake_lane(gateway, lane));
        }
    }

    fn pass(&mut self, next: &Name, packet: Packet) {
        match self.links.get_mut(next).map(|queue| queue.send(packet)) {
            Some(true) => self.host.wake_link(next),
            _ => self.host.count(Loss::Packet, 1),
        }
    }

    fn arrive(&mut self, packet: Packet, now_ms: u64) {
        if let Body::Batch { .. } | Body::Probe = packet.body {
            return match self.inflow.push(packet) {
                true => self.host.wake_store(),
                false => self.host.count(Loss::Packet, 1),
            };
        }
        if let Body::Verdict { session, verdict } = packet.body {
            let ticket = Ticket {
                tracker: packet.number,
                session,
                ..Ticket::default()
            };
            return self.host.take_verdict(ticket, verdict);
        }
        let (gateway, lane) = (&packet.way[0], packet.lane);
        let recipient = self.recipients.get_mut(gateway);
        let flow = recipient.map(|it| &mut it.lanes[usize::from(lane)]);
        let Some(flow) = flow.filter(|flow| flow.run == packet.run) else {
            return;
        };
        if packet.body == Body::Gap {
            return flow.note_gap(self.random.u32(..), now_ms);
        }
        self.host
            .confirm(gateway, lane, &flow.confirm(packet.number, now_ms));
        self.wake_lane(gateway, lane);
    }

    fn own_packet(
        &mut self,
        peer: &Name,
        gateway: &Name,
        lane: u8,
        room: usize,
        now_ms: u64,
    ) -> Option<Packet> {
        let recipient = self.recipients.get_mut(gateway)?;
        let way = recipient.way.clone().filter(|way| way[1] == *peer)?;
        let flow = &mut recipient.lanes[usize::from(lane)];
        let bytes = room.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        let mut left_out = LeftOut::default();
        let (number, body) = flow.next(self.store, now_ms, &mut left_out, || {
            self.host.take(gateway, lane, bytes)
        })?;
        self.host.count(Loss::Expired, left_out.expired);
        self.host.count(Loss::InDoubt, left_out.in_doubt);
        Some(Packet {
            way,
            lane,
            run: flow.run,
            number,
            body,
        })
    }
}
