//! The broker as the router sees it: backlogs to take from, and rules for the children.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use metrics::counter;
use pith_access::{Action, Identity, Policy};
use pith_model::Catalog;
use pith_plugin::{
    Answer, Context, Delivery, Dropped, Outbox, Reason, Refusal, Reject, Taken, Ticket, Verdict,
};
use tokio::{sync::Notify, time::Instant};

use super::{
    core::{Crossing, Host, Loss, Parcel},
    frame::{Definition, MAX_BATCH, MAX_MESSAGE_BYTES, Message, Rare, Wants, Way},
};
use crate::{
    Kind, Name, State, Statuses,
    lanes::{LANES, Lanes},
    status::Report,
};

/// A connection, as long as it is the one to its peer.
pub struct Linked {
    pub wake: Arc<Notify>,
    /// A child's. A parent is trusted.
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
    /// Opened when it first wants something.
    pub lanes: Option<Arc<Lanes>>,
    pub wants: Option<Arc<Wants>>,
    /// The peer that its way starts with, or else since when it has had none.
    pub via: Result<Name, Instant>,
    /// For each lane, the epoch until a message has named it.
    untold: [Option<Epoch>; LANES],
    pub report: Arc<Report>,
}

pub struct Gateway {
    pub context: Context,
    pub statuses: Statuses,
    pub links: BTreeMap<Name, Linked>,
    pub remotes: BTreeMap<Name, Remote>,
    /// The gateways whose lanes may not have the filters that they want.
    pub unsettled: BTreeSet<Name>,
    pub wake_keeper: Arc<Notify>,
    pub wake_store: Arc<Notify>,
    definitions: HashMap<u16, Arc<Definition>>,
    epoch: Epoch,
}

impl Gateway {
    pub fn new(context: Context, statuses: Statuses, epoch: Epoch) -> Self {
        Self {
            context,
            statuses,
            links: BTreeMap::new(),
            remotes: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            wake_keeper: Arc::default(),
            wake_store: Arc::default(),
            definitions: HashMap::default(),
            epoch,
        }
    }

    /// False also while the child is not linked.
    pub fn may_publish(&self, child: &str, topic: &str) -> bool {
        let identity = self.links.get(child).and_then(|it| it.identity.as_ref());
        identity.is_some_and(|child| {
            allows(
                &self.context.policy(),
                &self.context.catalog(),
                child,
                topic,
            )
        })
    }

    pub fn remote(&mut self, gateway: &Name) -> &mut Remote {
        self.remotes
            .entry(gateway.clone())
            .or_insert_with(|| Remote {
                lanes: None,
                wants: None,
                via: Err(Instant::now()),
                untold: [Some(self.epoch); LANES],
                report: self.statuses.add(Kind::Gateway, gateway),
            })
    }
}

impl Host for Gateway {
    fn learn(&mut self, gateway: &Name, found: Option<(&Way, &Arc<Wants>)>) {
        let remote = self.remote(gateway);
        let way = found.map_or(&[][..], |(way, _)| &way[1..]);
        remote.report.update(|status| {
            status.set_state(if way.is_empty() {
                State::Down
            } else {
                State::Up
            });
            status.way = way.iter().map(Name::to_string).collect();
        });
        let lost = remote.via.clone().err().unwrap_or_else(Instant::now);
        remote.via = way.first().cloned().ok_or(lost);
        if let Some((_, wants)) = found {
            remote.wants = Some(wants.clone());
            self.unsettled.insert(gateway.clone());
            self.wake_keeper.notify_one();
        }
    }

    fn take(&mut self, gateway: &Name, lane: u8, bytes: usize) -> Parcel {
        let Some(Remote {
            lanes: Some(lanes),
            report,
            untold,
            ..
        }) = self.remotes.get_mut(gateway)
        else {
            return Parcel::default();
        };
        let mut packer = Packer {
            catalog: &self.context.catalog(),
            definitions: &mut self.definitions,
            report,
            room: bytes,
            untold: &mut untold[usize::from(lane)],
            parcel: Parcel::default(),
            finished: Vec::new(),
        };
        let session = &lanes.sessions[usize::from(lane)];
        session.drain(&mut packer);
        for id in packer.finished {
            session.answer(id, Answer::Completed);
        }
        packer.parcel
    }

    fn confirm(&mut self, gateway: &Name, lane: u8, tickets: &[u16]) {
        let Some(Remote {
            lanes: Some(lanes), ..
        }) = self.remotes.get(gateway)
        else {
            return;
        };
        let session = &lanes.sessions[usize::from(lane)];
        for &id in tickets {
            // The recipient's mark makes QoS 2 single, so its two answers come as one.
            if !session.answer(id, Answer::Acknowledged) && session.answer(id, Answer::Received) {
                session.answer(id, Answer::Completed);
            }
        }
    }

    fn take_verdict(&mut self, ticket: Ticket, verdict: Verdict) {
        self.context.ingest().take_verdict(ticket, verdict);
    }

    fn sift(&mut self, peer: &Name, crossing: Crossing, messages: &mut Vec<Arc<Message>>) {
        let Some(Linked {
            identity: Some(child),
            report,
            ..
        }) = self.links.get(peer)
        else {
            return;
        };
        let (policy, catalog) = (self.context.policy(), self.context.catalog());
        messages.retain_mut(|message| {
            let topic = &*message.topic;
            let is_allowed = match crossing {
                Crossing::To => policy.may_receive(child, topic),
                Crossing::From | Crossing::Arriving => allows(&policy, &catalog, child, topic),
            };
            if !is_allowed {
                report.skip("rule");
            }
            if !is_allowed && crossing != Crossing::To {
                let refusal = Refusal::new(
                    Reason::Auth,
                    policy.explain_refusal(child, Action::Publish, topic),
                );
                self.context.reject(
                    &refusal,
                    Reject {
                        client: Some(peer),
                        topic: Some(topic),
                        ..Reject::default()
                    },
                );
            }
            if !is_allowed && crossing == Crossing::Arriving {
                Arc::make_mut(message).is_denied = true;
            }
            is_allowed || crossing == Crossing::Arriving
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

struct Packer<'a> {
    catalog: &'a Catalog,
    definitions: &'a mut HashMap<u16, Arc<Definition>>,
    report: &'a Report,
    room: usize,
    untold: &'a mut Option<Epoch>,
    parcel: Parcel,
    /// Confirmed just before a restart.
    finished: Vec<u16>,
}

impl Packer<'_> {
    fn definition(&mut self, delivery: &Delivery<'_>) -> Option<Arc<Definition>> {
        let (id, kind) = (delivery.message_id, delivery.message_type?);
        if !self
            .definitions
            .get(&id)
            .is_some_and(|known| Arc::ptr_eq(&known.kind, kind))
        {
            self.definitions.insert(id, Definition::of(kind).into());
        }
        self.definitions.get(&id).cloned()
    }
}

impl Outbox for Packer<'_> {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken {
        if self.room == 0 || self.parcel.messages.len() == MAX_BATCH {
            return Taken::Later;
        }
        let extras = delivery.extras();
        // Its source sends it to each gateway that wants it.
        if !extras.path.is_empty() {
            return Taken::Declined;
        }
        let definition = self.definition(delivery);
        if definition.is_none() && delivery.message_id != 0 {
            self.report.skip("unknown_message");
            return Taken::Declined;
        }
        let is_named = |node: &pith_model::NodeId| {
            self.catalog
                .owner_of(delivery.topic)
                .is_some_and(|(_, named)| named == Some(*node))
        };
        let before = self.parcel.messages.last().map(|before| &before.topic);
        let same_topic = before.filter(|topic| ***topic == *delivery.topic).cloned();
        let topic_bytes = if same_topic.is_some() {
            0
        } else {
            delivery.topic.len()
        };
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
        self.room = self
            .room
            .saturating_sub(topic_bytes + delivery.payload.len() + delivery.properties.len());
        self.parcel.messages.push(message.into());
        self.parcel
            .tickets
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
