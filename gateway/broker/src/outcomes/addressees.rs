//! Whose acknowledgement makes a message `delivered`. Admission and the sessions ask here.
//!
//! A command, on a topic that a schema gives to a device, is for that device alone. Any other
//! message is for all of its subscribers. The gateway's own observers are never addressees.

use pith_access::{Identity, Policy};
use pith_model::{Catalog, Direction, MessageType, NodeId};

use crate::{
    message::Notes,
    routes::{Role, SessionId},
};

/// The sessions that are to get a tracked message, at one gateway or at all of a cluster's.
#[derive(Clone, prost::Message)]
pub(crate) struct Addressees {
    #[prost(fixed64, repeated, tag = "1")]
    pub sessions: Vec<SessionId>,
    /// Those of `sessions` that are links.
    #[prost(fixed64, repeated, tag = "2")]
    pub links: Vec<SessionId>,
    /// Those of `sessions` that get the message at QoS 0.
    #[prost(fixed64, repeated, tag = "3")]
    pub at_qos_0: Vec<SessionId>,
    /// The device that the message is a command to, as in [`Notes::device`].
    #[prost(uint32, optional, tag = "4")]
    pub device: Option<u32>,
    /// That device has a key or a session here, so it is not behind a link.
    #[prost(bool, tag = "5")]
    pub is_device_ours: bool,
    /// That device has an id, so the back ends' carrier may stand in for it.
    #[prost(bool, tag = "6")]
    pub is_device_carried: bool,
    #[prost(bool, tag = "7")]
    pub has_carrier: bool,
}

impl Addressees {
    pub fn add(&mut self, session: SessionId, is_link: bool, is_at_qos_0: bool) {
        self.sessions.push(session);
        self.links.extend(is_link.then_some(session));
        self.at_qos_0.extend(is_at_qos_0.then_some(session));
    }

    pub fn merge(&mut self, other: Self) {
        self.sessions.extend(other.sessions);
        self.links.extend(other.links);
        self.at_qos_0.extend(other.at_qos_0);
        self.device = self.device.or(other.device);
        self.is_device_ours |= other.is_device_ours;
        self.is_device_carried |= other.is_device_carried;
        self.has_carrier |= other.has_carrier;
    }

    /// The sessions that decide the outcome, in order, and whether they are all at QoS 0. A
    /// subscriber at QoS 0 cannot acknowledge, so it counts only if there is no other.
    pub fn into_awaited(mut self) -> (Vec<SessionId>, bool) {
        self.links.sort_unstable();
        self.at_qos_0.sort_unstable();
        let is_link = |session: &SessionId| self.links.binary_search(session).is_ok();
        let acknowledges = |session: &SessionId| self.at_qos_0.binary_search(session).is_err();
        let mut awaited = self.sessions;
        if self.device.is_some() && (self.is_device_ours || !awaited.iter().all(is_link)) {
            awaited.retain(|session| !is_link(session));
        }
        let is_acknowledged = awaited.iter().any(acknowledges);
        if is_acknowledged {
            awaited.retain(acknowledges);
        }
        awaited.sort_unstable();
        awaited.dedup();
        (awaited, !is_acknowledged)
    }
}

/// The value of [`Notes::device`] for a publish on a topic of `kind` that names `node`.
pub(crate) fn commanded_device(
    catalog: &Catalog,
    (kind, node): (&MessageType, Option<NodeId>),
    publisher: &Identity,
) -> Option<u32> {
    let node = match node {
        Some(node) => node,
        // No device has the name in the topic, and node 0 is no device either.
        None if kind.topic.is_by_name() => NodeId::new(0, 0),
        None => return None,
    };
    let is_reading = kind.direction == Some(Direction::Up) || is_device(catalog, publisher, node);
    (!is_reading).then_some(u32::from(node.network) << 16 | u32::from(node.node))
}

pub(super) fn node_of(device: u32) -> NodeId {
    NodeId::new((device >> 16) as u16, device as u16)
}

/// A device that speaks MQTT is known by a login that is bound to its node, or by its client id.
fn is_device(catalog: &Catalog, who: &Identity, node: NodeId) -> bool {
    match who.node {
        _ if node.device().is_none() => false,
        Some(own) => own == node,
        None => catalog.name_of(node) == Some(&who.client) || who.client.parse().ok() == Some(node),
    }
}

/// The [carrier](pith_plugin::SessionKey::carrier) stands in for every device that has an id.
pub(crate) fn role_of_carrier(policy: &Policy, notes: Notes) -> Option<Role> {
    let device = policy.listed_device(node_of(notes.device?))?;
    device.id.map(|_| Role::Addressee)
}

/// `None` for a subscriber that only observes the message.
pub(crate) fn role_of(
    catalog: &Catalog,
    who: &Identity,
    is_link: bool,
    notes: Notes,
) -> Option<Role> {
    match notes.device {
        _ if is_link => Some(Role::Link),
        Some(device) if !is_device(catalog, who, node_of(device)) => None,
        _ => Some(Role::Addressee),
    }
}
