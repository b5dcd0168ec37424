//! The content of a frame, which is the same in the plain, short and sealed forms.

use core::fmt;

use crate::wake::{Command, WAKE, Wake};
use crate::{Code, Control, Filters, Kind, QoS, Subscriptions};

/// The protocol version in a CONNECT.
pub const VERSION: u8 = 1;

/// The flags of CONNECT and CONNACK.
pub(crate) const LONG_MESSAGES: u8 = 2;
pub(crate) const SLEEPS: u8 = 4;
pub(crate) const ALL_OUTCOMES: u8 = 8;
pub(crate) const PUBLISHES_ONLY: u8 = 16;

/// A frame's content, validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub seq: u16,
    pub node: u16,
    pub body: Body<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Publish(Publish<'a>),
    /// The payload is a [batch](crate::batch). It has no plain form.
    Batch(Publish<'a>),
    Connect(Connect<'a>),
    ConnAck {
        code: Code,
        session_present: bool,
        /// The gateway agrees to long messages.
        long_messages: bool,
    },
    PubAck(Code),
    PubRec(Code),
    PubRel(Code),
    PubComp(Code),
    Subscribe(Subscriptions<'a>),
    /// One [`Code`] for each filter.
    SubAck(&'a [u8]),
    Unsubscribe(Filters<'a>),
    /// One [`Code`] for each filter.
    UnsubAck(&'a [u8]),
    Ping,
    Pong,
    Disconnect(Code),
    /// It has no plain form.
    Wake(Wake<'a>),
    /// It has no plain form, and only [`Frame::command`](crate::Frame::command) reads one.
    Command(Command<'a>),
    /// A [`Signal`](crate::long::Signal), a RECEIPT, or a control type that this version does not know.
    Extension {
        id: u16,
        body: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// The message id; 0 for opaque bytes.
    pub message: u16,
    pub qos: QoS,
    /// Empty for the message's own topic.
    pub topic: &'a str,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Connect<'a> {
    pub clean_start: bool,
    /// The device sends and takes [long messages](crate::long).
    pub long_messages: bool,
    /// The device is to be sent nothing until it speaks.
    pub sleeps: bool,
    /// The device knows the outcomes `superseded` and `forwarded`. Any other is told `expired`.
    pub all_outcomes: bool,
    /// The device takes no commands. It gets a session beside its node's, so the node's
    /// subscriptions and waiting messages stay as they are.
    pub publishes_only: bool,
    /// 0 for none.
    pub keep_alive_s: u32,
    /// Empty to stand for the node.
    pub client_id: &'a str,
    /// Empty for an anonymous device.
    pub user: &'a str,
    pub password: &'a str,
}

// By hand, so that the password never reaches a log.
impl fmt::Debug for Connect<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect")
            .field("clean_start", &self.clean_start)
            .field("long_messages", &self.long_messages)
            .field("sleeps", &self.sleeps)
            .field("all_outcomes", &self.all_outcomes)
            .field("publishes_only", &self.publishes_only)
            .field("keep_alive_s", &self.keep_alive_s)
            .field("client_id", &self.client_id)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

impl Body<'_> {
    /// What the header of this body's frame says.
    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::Control(match *self {
            Self::Publish(Publish { message, qos, .. })
            | Self::Batch(Publish { message, qos, .. }) => return Kind::Publish { message, qos },
            Self::Extension { id, .. } => return Kind::Extension(id),
            Self::Wake(_) | Self::Command(_) => return Kind::Extension(WAKE),
            Self::Connect(_) => Control::Connect,
            Self::ConnAck { .. } => Control::ConnAck,
            Self::PubAck(_) => Control::PubAck,
            Self::PubRec(_) => Control::PubRec,
            Self::PubRel(_) => Control::PubRel,
            Self::PubComp(_) => Control::PubComp,
            Self::Subscribe(_) => Control::Subscribe,
            Self::SubAck(_) => Control::SubAck,
            Self::Unsubscribe(_) => Control::Unsubscribe,
            Self::UnsubAck(_) => Control::UnsubAck,
            Self::Ping => Control::Ping,
            Self::Pong => Control::Pong,
            Self::Disconnect(_) => Control::Disconnect,
        })
    }
}
