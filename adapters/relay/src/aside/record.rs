//! The stored form of a message that is set aside. Its numbers are part of the stored format.

use bytes::Bytes;
use pith_clock::steady_ms;
use pith_plugin::{Extras, Origin, Publish, Reason};

/// Why a message was refused, which decides when it is tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The receiver has no room for now.
    Quota = 0,
    /// The receiver takes nothing on this topic.
    Topic = 1,
    /// The receiver does not take this message, for its size or its content.
    Content = 2,
    /// The other broker ends the connection when it gets this message.
    Disconnect = 3,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Quota, Self::Topic, Self::Content, Self::Disconnect];

    /// `None` for a refusal by this gateway that no limit or schema can lift.
    pub fn of(reason: Reason) -> Option<Self> {
        match reason {
            Reason::Limit => Some(Self::Quota),
            Reason::Schema | Reason::UnknownMessage => Some(Self::Content),
            _ => None,
        }
    }
}

/// The message itself, which is written once.
#[derive(Clone, prost::Message)]
pub struct Record {
    /// The topic at this gateway, which a bridge's prefixes have not yet changed.
    #[prost(string, tag = "1")]
    pub topic: String,
    /// A reading is kept as JSON, so that it outlives its schema.
    #[prost(bytes = "bytes", tag = "2")]
    pub payload: Bytes,
    #[prost(uint32, tag = "3")]
    pub qos: u32,
    /// The MQTT 5 properties, as on the wire.
    #[prost(bytes = "vec", tag = "4")]
    pub properties: Vec<u8>,
    /// On the steady clock.
    #[prost(uint64, optional, tag = "5")]
    pub expires_ms: Option<u64>,
    #[prost(uint64, tag = "6")]
    pub received_ms: u64,
    /// Where an outward message is in this gateway's log.
    #[prost(uint64, optional, tag = "7")]
    pub offset: Option<u64>,
    #[prost(uint32, tag = "8")]
    pub priority: u32,
    #[prost(message, optional, tag = "9")]
    pub extras: Option<Extras>,
    /// The publishing device. The upper 16 bits are its network.
    #[prost(uint32, optional, tag = "10")]
    pub node: Option<u32>,
    /// The child in the tiers that sent it, if the access rules did not let that child publish it.
    #[prost(string, optional, tag = "11")]
    pub child: Option<String>,
}

/// The origin of a message that came over a link: the device with this number, as [`Record::node`]
/// has it, or else the link's own `client`.
pub fn origin(node: Option<u32>, client: &str) -> Origin<'_> {
    node.map_or(Origin::Client(client), |id| Origin::Device {
        network: (id >> 16) as u16,
        node: id as u16,
        seq: 0,
    })
}

impl Record {
    /// The message as the link's `client` publishes it at this gateway.
    pub fn as_publish<'a>(&'a self, client: &'a str, retain: bool) -> Publish<'a> {
        Publish {
            qos: self.qos as u8,
            retain,
            expiry_s: self.expiry_s(),
            properties: &self.properties,
            extras: self.extras.as_ref(),
            received_ms: Some(self.received_ms),
            ..Publish::new(origin(self.node, client), &self.topic, &self.payload)
        }
    }
    pub fn deadline(expiry_s: Option<u32>) -> Option<u64> {
        expiry_s.map(|seconds| steady_ms() + u64::from(seconds) * 1000)
    }

    /// The seconds that are left until it expires.
    pub fn expiry_s(&self) -> Option<u32> {
        let left_ms = self.expires_ms?.saturating_sub(steady_ms());
        Some(u32::try_from(left_ms.div_ceil(1000)).unwrap_or(u32::MAX))
    }

    /// Identifies an outward message. A restored log uses offsets again, so the time is part of it.
    pub fn place(&self) -> Option<(u64, u64)> {
        Some((self.offset?, self.received_ms))
    }
}

/// How far a repeat at QoS 2 has come. Each step is stored before the other broker sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Waiting = 0,
    Published = 1,
    Released = 2,
}

/// What changes while a message is set aside. It has a key of its own, beside the record's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct State {
    pub cause: Cause,
    /// Cleared once a newer message is retained on the topic, which this one must not replace.
    pub retain: bool,
    pub step: Step,
}

impl State {
    pub fn to_bytes(self) -> Bytes {
        vec![self.cause as u8, self.retain.into(), self.step as u8].into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let &[cause, retain, step] = bytes.first_chunk()?;
        Some(Self {
            cause: *Cause::ALL.get(usize::from(cause))?,
            retain: retain != 0,
            step: *[Step::Waiting, Step::Published, Step::Released].get(usize::from(step))?,
        })
    }
}
