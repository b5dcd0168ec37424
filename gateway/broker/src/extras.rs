//! What only some messages carry. It ends the stored form, as Protobuf, so it can grow.

use pith_access::{Identity, Policy};
use pith_filter::Format;
pub use pith_plugin::{Extras, Visibility};
use pith_store::Offset;
use prost::Message as _;

use crate::{Broker, SessionKey, message::Message};

/// The parts that only the broker sets. They share one range of tags with [`Extras`].
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Notes {
    /// The gateway made it for one session.
    #[prost(bool, tag = "5")]
    pub is_directed: bool,
    /// It stands for a body of this size, which its publisher keeps. Its payload is a tag.
    #[prost(uint64, optional, tag = "6")]
    pub announced_bytes: Option<u64>,
    /// It is the body of the announcement at this offset.
    #[prost(uint64, optional, tag = "7")]
    pub body_of: Option<Offset>,
    /// Its publisher waits to hear that the addressees have it.
    #[prost(fixed64, optional, tag = "8")]
    pub tracker: Option<u64>,
    /// In a cluster's log: whoever it matches is to get it empty.
    #[prost(bool, tag = "10")]
    pub is_retraction: bool,
    /// The device that a tracked command is for. The upper 16 bits are its network.
    #[prost(uint32, optional, tag = "13")]
    pub device: Option<u32>,
}

/// In a cluster's log: whom a directed message is for.
#[derive(prost::Message)]
pub(crate) struct Address {
    /// A [`SessionKey`] as it is stored.
    #[prost(bytes = "vec", tag = "9")]
    pub recipient: Vec<u8>,
}

/// For a payload that is the JSON which a plugin's decoder made.
#[derive(prost::Message)]
pub(crate) struct Decoded {
    #[prost(string, tag = "16")]
    pub name: String,
    /// A JSON object.
    #[prost(string, tag = "17")]
    pub units: String,
}

impl Message<'_> {
    pub fn decoded(&self) -> Option<Decoded> {
        (Decoded::decode(self.extras).ok())
            .filter(|it| !it.name.is_empty() && !self.payload.is_empty())
    }

    /// Whether the payload has to be rendered for a subscriber that takes `format`.
    #[inline]
    pub fn needs_rendering(&self, format: Format) -> bool {
        self.schema.is_some()
            || !self.extras.is_empty() && format != Format::Json && self.decoded().is_some()
    }

    pub fn extras(&self) -> Extras {
        Extras::read(self.extras)
    }

    pub fn notes(&self) -> Notes {
        Notes::decode(self.extras).unwrap_or_default()
    }

    pub fn recipient(&self) -> Option<SessionKey> {
        SessionKey::from_stored(&Address::decode(self.extras).ok()?.recipient)
    }
}

impl Broker {
    /// The rules for the topic, and the message's own visibility.
    #[inline]
    pub(crate) fn may_see(&self, policy: &Policy, who: &Identity, message: &Message<'_>) -> bool {
        let is_visible = || {
            let Extras {
                visibility,
                publication,
                is_withdrawn,
                ..
            } = message.extras();
            visibility.is_none_or(|visibility| visibility.admits(policy, who))
                && !is_withdrawn
                && !publication
                    .is_some_and(|publication| self.publications.is_withdrawn(publication))
        };
        policy.may_receive(who, message.topic) && (message.extras.is_empty() || is_visible())
    }
}
