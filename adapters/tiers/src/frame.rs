//! What gateways tell each other, as values. The `codec` turns them into the bytes that
//! `adapters/TIERS.md` describes.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

use pith_model::MessageType;
use pith_plugin::{Name, Ticket, Verdict};
use pith_wire::batch::Column;

/// The most gateways on a way, with both its ends.
pub const MAX_WAY: usize = 16;
/// The most gateways that one knows a way to.
pub const MAX_GATEWAYS: usize = 4096;
pub const MAX_FILTERS: usize = 10_000;
pub const MAX_FILTERS_BYTES: usize = 1 << 20;
pub const MAX_MESSAGE_BYTES: usize = 17 << 20;
pub const MAX_BATCH: usize = pith_wire::batch::MAX_READINGS;

/// A route through the tiers: gateways, each of which is linked to the next.
pub type Way = Arc<[Name]>;

#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    /// A sign of life, with the number of other frames read since the last.
    Beat(u64),
    /// The way starts at the sender.
    Offer(Offer),
    Withdraw(Name),
    Packet(Packet),
}

/// A way to a gateway, and what that gateway wants.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub way: Way,
    pub interests: Arc<Interests>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Interests {
    /// Random for each data directory; versions from different ones do not compare.
    pub store: u32,
    pub version: u64,
    pub filters: BTreeSet<String>,
}

/// Part of the flow from one gateway to another in one lane, or its answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Packet {
    /// From its sender to its recipient.
    pub way: Way,
    pub lane: u8,
    /// Random, and new whenever the source goes back to its first unconfirmed batch.
    pub run: u32,
    /// A batch's place in its run; otherwise, the number of batches that it speaks of.
    pub number: u64,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    /// `store` is the source's, and is given only in a run's first batch.
    Batch {
        store: u32,
        messages: Vec<Arc<Message>>,
    },
    /// Asks whether all the batches so far have come.
    Probe,
    /// The recipient has stored the run's first `number` batches.
    Stored,
    /// A batch is missing, so the source must go back to its first unconfirmed one.
    Gap,
    /// What became of a message that carried a ticket. The packet's number is the ticket's tracker.
    Verdict { session: u64, verdict: Verdict },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Message {
    /// Its place in its source's log. It has none at QoS 0, or if it is a retained message that is
    /// sent for a new filter.
    pub offset: Option<u64>,
    pub received_ms: u64,
    pub topic: Arc<str>,
    /// If there is a definition, the payload is compact.
    pub definition: Option<Arc<Definition>>,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    pub rare: Rare,
    /// Set by its recipient, and never sent: the rules do not let the child publish it.
    pub is_denied: bool,
}

/// The parts that most messages lack, and that then take no bytes.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Rare {
    #[prost(uint32, optional, tag = "1")]
    pub expiry_s: Option<u32>,
    #[prost(bytes = "vec", tag = "2")]
    pub properties: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub visibility: Option<pith_plugin::Visibility>,
    /// The publishing device, unless the topic names it. The upper 16 bits are its network.
    #[prost(uint32, optional, tag = "4")]
    pub node: Option<u32>,
    /// Its publisher waits for the outcome.
    #[prost(message, optional, tag = "5")]
    pub ticket: Option<Ticket>,
    /// Random for each start of the source. It is on the first message of each flow that was
    /// published since, which is thus no copy even if a restored log has used its offset before.
    #[prost(fixed32, optional, tag = "6")]
    pub epoch: Option<u32>,
}

impl Hash for Rare {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.properties.hash(state);
    }
}

impl Message {
    /// About how many bytes the message takes in memory.
    pub fn size(&self) -> usize {
        64 + self.topic.len() + self.payload.len() + prost::Message::encoded_len(&self.rare)
    }
}

impl Packet {
    pub fn size(&self) -> usize {
        64 + match &self.body {
            Body::Batch { messages, .. } => messages.iter().map(|message| message.size()).sum(),
            _ => 0,
        }
    }
}

/// A message type as its source has it. It travels with the data, so schemas may differ.
#[derive(Debug)]
pub struct Definition {
    pub text: Arc<str>,
    pub kind: Arc<MessageType>,
    pub layout: Vec<Column>,
}

impl Definition {
    pub fn of(kind: &Arc<MessageType>) -> Self {
        Self {
            text: pith_compiler::print_message(&kind.without_direction()).into(),
            kind: kind.clone(),
            layout: kind.batch_layout(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let catalog = pith_compiler::load_str("tier", text).ok()?;
        let kind = catalog.messages().next()?.clone();
        Some(Self {
            text: text.into(),
            layout: kind.batch_layout(),
            kind,
        })
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Definition {}

impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kind.id.hash(state);
    }
}
