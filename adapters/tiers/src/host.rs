//! The gateway as the router sees it: backlogs to take messages from, and access rules for
//! children. The router calls it under its own lock, so nothing here waits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use metrics::counter;
use pith_access::{Action, Identity, Policy};
use pith_model::Catalog;
use pith_plugin::{
    Answer, Budget, Delivery, Dropped, Name, Outbox, Purpose, Reason, Refusal, Reject, Reservation,
    Taken, Ticket, Verdict,
};
use pith_relay::{
    Kind, Report, Site, State,
    backlog::{Backlog, LANES},
};
use tokio::{sync::Notify, time::Instant};

use crate::{
    frame::{Definition, Interests, MAX_BATCH, MAX_MESSAGE_BYTES, Message, Rare, Way},
    router::{Batch, Crossing, Loss, RouterHost},
};

/// What a message in a batch takes besides its topic, payload and properties.
const MESSAGE_BYTES: usize = 256;

/// The current connection to a parent or a child.
pub struct Linked {
    pub wake: Arc<Notify>,
    /// A child's login. A parent has none, because it is trusted.
    pub identity: Option<Identity>,
    pub report: Arc<Report>,
}

/// This start of the gateway. No message from `first_offset` on was sent before it.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub id: u32,
    pub first_offset: u64,
}

/// Another gateway, and what waits here for it.
pub struct Remote {
    /// It is opened when that gateway first wants something.
    pub backlog: Option<Arc<Backlog>>,
    pub interests: Option<Arc<Interests>>,
    /// The peer with which the way to that gateway starts, or else since when there has been no
    /// way.
    pub via: Result<Name, Instant>,
    /// For each lane, the epoch, until a message has carried it to that gateway.
    untold: [Option<Epoch>; LANES],
    pub report: Arc<Report>,
}

pub struct Gateway {
    pub site: Site,
    pub links: BTreeMap<Name, Linked>,
    pub remotes: BTreeMap<Name, Remote>,
    /// The gateways whose lanes may not have the filters that they want.
    pub unsettled: BTreeSet<Name>,
    /// The lanes whose next message found no room in the budget, to be woken at the next tick.
    pub starved: BTreeSet<(Name, u8)>,
    pub wake_backlogs: Arc<Notify>,
    pub wake_store: Arc<Notify>,
    definitions: HashMap<u16, Arc<Definition>>,
    epoch: Epoch,
}

impl Gateway {
    pub fn new(site: Site, epoch: Epoch) -> Self {
        Self {
            site,
            links: BTreeMap::new(),
            remotes: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            starved: BTreeSet::new(),
            wake_backlogs: Arc::default(),
            wake_store: Arc::default(),
            definitions: HashMap::default(),
            epoch,
        }
    }

    /// Whether the child is linked, and may publish on the topic.
    pub fn may_publish(&self, child: &str, topic: &str) -> bool {
        let identity = self.links.get(child).and_then(|it| it.identity.as_ref());
        let (policy, catalog) = (self.site.context.policy(), self.site.context.catalog());
        identity.is_some_and(|child| allows(&policy, &catalog, child, topic))
    }

    pub fn remote(&mut self, gateway: &Name) -> &mut Remote {
        self.remotes
            .entry(gateway.clone())
            .or_insert_with(|| Remote {
                backlog: None,
                interests: None,
                via: Err(Instant::now()),
                untold: [Some(self.epoch); LANES],
                report: self.site.statuses.add(Kind::Gateway, gateway),
            })
    }
}

impl RouterHost for Gateway {
    fn budget(&self) -> &Budget {
        self.site.context.budget()
    }

    fn learn(&mut self, gateway: &Name, found: Option<(&Way, &Arc<Interests>)>) {
        let remote = self.remote(gateway);
        let way = found.map_or(&[][..], |(way, _)| &way[1..]);
        let is_down = way.is_empty();
        remote.report.update(|status| {
            status.set_state(if is_down { State::Down } else { State::Up });
            status.way = way.iter().map(Name::to_string).collect();
        });
        let lost = remote.via.clone().err().unwrap_or_else(Instant::now);
        remote.via = way.first().cloned().ok_or(lost);
        if let Some((_, interests)) = found {
            remote.interests = Some(interests.clone());
            self.unsettled.insert(gateway.clone());
            self.wake_backlogs.notify_one();
        }
    }

    fn take(&mut self, gateway: &Name, lane: u8, bytes: usize) -> Batch {
        let Some(Remote {
            backlog: Some(backlog),
            report,
            untold,
            ..
        }) = self.remotes.get_mut(gateway)
        else {
            return Batch::default();
        };
        let mut packer = Packer {
            catalog: &self.site.context.catalog(),
            definitions: &mut self.definitions,
            report,
            room: bytes,
            untold: &mut untold[usize::from(lane)],
            batch: Batch::default(),
            finished: Vec::new(),
            memory: self.site.context.budget().charge(Purpose::Output, 0),
            is_starved: false,
        };
        let session = &backlog.lanes[usize::from(lane)];
        session.drain(&mut packer);
        for id in packer.finished {
            session.answer(id, Answer::Completed);
        }
        if packer.is_starved {
            self.starved.insert((gateway.clone(), lane));
        }
        Batch {
            _memory: Some(packer.memory),
            ..packer.batch
        }
    }

    fn confirm(&mut self, gateway: &Name, lane: u8, ids: &[u16]) {
        if let Some(backlog) = self.remotes.get(gateway).and_then(|it| it.backlog.as_ref()) {
            // The recipient's mark turns copies away, so even QoS 2 needs only one answer.
            (ids.iter()).for_each(|&id| backlog.acknowledge(lane.into(), id));
        }
    }

    fn take_verdict(&mut self, ticket: Ticket, verdict: Verdict) {
        self.site.context.ingest().take_verdict(ticket, verdict);
    }

    fn apply_rules(&mut self, peer: &Name, crossing: Crossing, messages: &mut Vec<Arc<Message>>) {
        let Some(Linked {
            identity: Some(child),
            report,
            ..
        }) = self.links.get(peer)
        else {
            return;
        };
        let (policy, catalog) = (self.site.context.policy(), self.site.context.catalog());
        messages.retain_mut(|message| {
            let topic = &*message.topic;
            let is_allowed = match crossing {
                Crossing::To => policy.may_receive(child, topic),
                Crossing::From | Crossing::Arriving => allows(&policy, &catalog, child, topic),
            };
            if is_allowed {
                return true;
            }
            report.skip("rule");
            if crossing != Crossing::To {
                let detail = policy.explain_refusal(child, Action::Publish, topic);
                let about = Reject {
                    client: Some(peer),
                    topic: Some(topic),
                    ..Reject::default()
                };
                (self.site.context).reject(&Refusal::new(Reason::Auth, detail), about);
            }
            if crossing == Crossing::Arriving {
                Arc::make_mut(message).is_denied = true;
            }
            crossing == Crossing::Arriving
        });
    }

    fn wake_link(&mut self, peer: &Name) {
        if let Some(link) = self.links.get(peer) {
            link.wake.notify_one();
        }
    }

    fn wake_store(&mut self) {
        self.wake_store.notify_one();
    }

    fn count(&mut self, loss: Loss, count: u64) {
        match loss {
            Loss::Expired => Dropped::Expired.count(count),
            Loss::InDoubt => Dropped::Offline.count(count),
            Loss::Packet => counter!("pith_tier_packets_lost_total").increment(count),
        }
    }
}

/// Whether the rules let a child publish on the topic.
fn allows(policy: &Policy, catalog: &Catalog, child: &Identity, topic: &str) -> bool {
    let node = catalog.owner_of(topic).and_then(|(_, node)| node);
    policy.may_publish(child, topic, node)
}

/// The outbox that a lane drains into, which makes one batch.
struct Packer<'a> {
    catalog: &'a Catalog,
    definitions: &'a mut HashMap<u16, Arc<Definition>>,
    report: &'a Report,
    room: usize,
    untold: &'a mut Option<Epoch>,
    batch: Batch,
    /// QoS 2 deliveries that were confirmed just before a restart, and only need completing.
    finished: Vec<u16>,
    memory: Reservation,
    is_starved: bool,
}

impl Packer<'_> {
    fn definition(&mut self, delivery: &Delivery<'_>) -> Option<Arc<Definition>> {
        let (id, kind) = (delivery.message_id, delivery.message_type?);
        let known = self.definitions.get(&id);
        if !known.is_some_and(|known| Arc::ptr_eq(&known.kind, kind)) {
            self.definitions.insert(id, Definition::of(kind).into());
        }
        self.definitions.get(&id).cloned()
    }
}

impl Outbox for Packer<'_> {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken {
        if self.room == 0 || self.batch.messages.len() == MAX_BATCH {
            return Taken::Later;
        }
        let extras = delivery.extras();
        // A message that came through the tiers is not passed on: its source sends it to every
        // gateway.
        if !extras.path.is_empty() {
            return Taken::Declined;
        }
        let definition = self.definition(delivery);
        if definition.is_none() && delivery.message_id != 0 {
            self.report.skip("unknown_message");
            return Taken::Declined;
        }
        let size = MESSAGE_BYTES
            + delivery.topic.len()
            + delivery.payload.len()
            + delivery.properties.len();
        if self.memory.try_stretch(self.memory.bytes() + size).is_err() {
            self.is_starved = true;
            return Taken::Later;
        }
        let is_named = |node: &pith_model::NodeId| {
            self.catalog
                .owner_of(delivery.topic)
                .is_some_and(|(_, named)| named == Some(*node))
        };
        let before = self.batch.messages.last().map(|before| &before.topic);
        let same_topic = before.filter(|topic| ***topic == *delivery.topic).cloned();
        let topic_bytes = same_topic.as_ref().map_or(delivery.topic.len(), |_| 0);
        let offset = delivery.offset.filter(|_| delivery.qos > 0);
        let mut message = Message {
            offset,
            is_denied: false,
            received_ms: delivery.received_ms,
            topic: same_topic.unwrap_or_else(|| delivery.topic.into()),
            definition,
            payload: delivery.payload.into(),
            qos: delivery.qos,
            retain: delivery.retain,
            rare: Rare {
                expiry_s: delivery.expiry_s,
                properties: delivery.properties.into(),
                visibility: extras.visibility,
                ticket: delivery.ticket,
                epoch: None,
                node: delivery
                    .node
                    .filter(|node| !is_named(node))
                    .map(|id| u32::from(id.network) << 16 | u32::from(id.node)),
            },
        };
        if message.size() > MAX_MESSAGE_BYTES {
            return Taken::TooLarge;
        }
        let is_in = |epoch: &mut Epoch| offset >= Some(epoch.first_offset);
        message.rare.epoch = self.untold.take_if(is_in).map(|epoch| epoch.id);
        let bytes = topic_bytes + delivery.payload.len() + delivery.properties.len();
        self.room = self.room.saturating_sub(bytes);
        self.batch.messages.push(message.into());
        self.batch
            .ids
            .extend((delivery.qos > 0).then_some(delivery.id));
        Taken::Sent(delivery.id)
    }

    fn release(&mut self, id: u16) -> bool {
        self.finished.push(id);
        true
    }

    fn relays_outcomes(&self) -> bool {
        true
    }
}
