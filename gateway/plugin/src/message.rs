//! A message on its way in, and what it may carry besides its payload.

use pith_access::{Identity, Policy};
use pith_model::NodeId;

use crate::Radio;

/// How many levels of priority there are, from 0 up.
pub const PRIORITIES: u8 = 4;

/// A publish as an adapter read it.
#[derive(Debug, Clone, Copy)]
pub struct Publish<'a> {
    pub origin: Origin<'a>,
    /// Empty for the topic that the message's template gives with the device's node.
    pub topic: &'a str,
    /// The message that a compact payload is of, or 0 for bytes as an MQTT client sends them.
    pub message_id: u16,
    pub payload: &'a [u8],
    pub qos: u8,
    pub retain: bool,
    pub expiry_s: Option<u32>,
    /// The MQTT 5 properties to pass on, as on the wire.
    pub properties: &'a [u8],
    /// Unless the topic spells one.
    pub envelope: Envelope<'a>,
    pub extras: Option<&'a Extras>,
    /// When another gateway first took it, if one did.
    pub received_ms: Option<u64>,
    /// The frame that brought it, to show in the report of a refusal.
    pub frame: Option<&'a [u8]>,
}

impl<'a> Publish<'a> {
    /// Bytes on a topic, at QoS 0.
    pub fn new(origin: Origin<'a>, topic: &'a str, payload: &'a [u8]) -> Self {
        Self {
            origin,
            topic,
            message_id: 0,
            payload,
            qos: 0,
            retain: false,
            expiry_s: None,
            properties: &[],
            envelope: Envelope::None,
            extras: None,
            received_ms: None,
            frame: None,
        }
    }

    /// The device that published it, if one did.
    pub fn device(&self) -> Option<NodeId> {
        match self.origin {
            Origin::Device { network, node, .. } => NodeId::new(network, node).device(),
            _ => None,
        }
    }
}

/// Who published a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin<'a> {
    Client(&'a str),
    Device {
        network: u16,
        node: u16,
        seq: u16,
    },
    /// The gateway's own `$SYS` messages.
    Gateway,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Envelope<'a> {
    #[default]
    None,
    /// By the message's expiry, say on `$outcome/TAG` whether its addressees have it.
    Confirm { tag: &'a str },
    /// The same for a message from the gateway named `source`, which is told under this ticket.
    Relayed { source: &'a str, ticket: Ticket },
    /// The publisher keeps a body of this size until it is pulled. The payload is its own tag
    /// for it, which comes back on `$fetch/ID/TOPIC`.
    Announce { bytes: u64 },
    /// The payload is that of an earlier message, which no longer holds. Whoever it matches gets
    /// an empty message.
    Retract,
    /// The answer to `$fetch/ID/TOPIC`.
    Body { id: u64 },
}

/// The parts that an adapter or a relay sets.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Extras {
    /// The gateways that the message has passed, first to last.
    #[prost(string, repeated, tag = "1")]
    pub path: Vec<String>,
    /// `None` for a public message.
    #[prost(message, optional, tag = "3")]
    pub visibility: Option<Visibility>,
    /// Its deliveries are counted under this number, and it can be withdrawn by it.
    #[prost(uint64, optional, tag = "4")]
    pub publication: Option<u64>,
    /// It is withdrawn from the start, so only a reader of the log can find it.
    #[prost(bool, tag = "15")]
    pub is_withdrawn: bool,
    /// For a message that a back end brought. Boxed, because most have none.
    #[prost(message, optional, boxed, tag = "20")]
    pub radio: Option<Box<Radio>>,
    /// Admission sets it on a [reserved](crate::Reserved) topic, to tell whose message this is.
    #[prost(string, tag = "21")]
    pub label: String,
}

impl Extras {
    /// Reads the stored form. A message whose extras cannot be read is for nobody.
    pub fn read(stored: &[u8]) -> Self {
        <Self as prost::Message>::decode(stored).unwrap_or_else(|_| Self {
            visibility: Some(Visibility::default()),
            ..Self::default()
        })
    }
}

/// A message is for the named users, and for everyone from a tier up.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Visibility {
    #[prost(uint32, optional, tag = "1")]
    pub lowest_tier: Option<u32>,
    #[prost(string, repeated, tag = "2")]
    pub users: Vec<String>,
}

impl Visibility {
    pub fn admits(&self, policy: &Policy, who: &Identity) -> bool {
        who.is_service()
            || self
                .lowest_tier
                .is_some_and(|lowest| u32::from(policy.tier(who)) >= lowest)
            || who
                .user
                .as_deref()
                .is_some_and(|user| self.users.iter().any(|named| named == user))
    }
}

/// Names a message that waits for its outcome at its source, and the link that carried it.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Ticket {
    #[prost(fixed64, tag = "1")]
    pub tracker: u64,
    #[prost(fixed64, tag = "2")]
    pub session: u64,
    /// The device that the topic names has published it, so it is no command to that device.
    #[prost(bool, tag = "3")]
    pub is_reading: bool,
}

/// What became of a tracked message in one session. The numbers travel between gateways.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Verdict {
    Failed = 0,
    Acknowledged = 1,
    SentAtQos0 = 2,
    /// A link has found that the message is not for its far end.
    Declined = 3,
    Superseded = 4,
    /// The gateway behind a link has sent it only at QoS 0.
    Forwarded = 5,
}
