//! A device's number, with the network in which it has it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Written `7` in network 0, which is the default, and `2:7` in network 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NodeId {
    pub network: u16,
    pub node: u16,
}

impl NodeId {
    #[inline]
    pub const fn new(network: u16, node: u16) -> Self {
        Self { network, node }
    }

    /// The id that a topic level spells. Each id has one spelling, so that a device has one topic.
    pub fn in_level(level: &str) -> Option<Self> {
        match level.split_once(':') {
            Some((network, node)) => Some(Self::new(parse_node(network)?, parse_node(node)?)),
            None => parse_node(level).map(Self::from),
        }
    }

    /// `None` for node 0, which stands for no device.
    #[inline]
    pub fn device(self) -> Option<Self> {
        (self.node != 0).then_some(self)
    }

    /// The network, unless it is the default, which reports leave out.
    pub fn other_network(self) -> Option<u16> {
        (self.network != 0).then_some(self.network)
    }

    #[inline]
    pub(crate) fn write(self, out: &mut String) {
        if self.network != 0 {
            out.push_str(itoa::Buffer::new().format(self.network));
            out.push(':');
        }
        out.push_str(itoa::Buffer::new().format(self.node));
    }
}

/// In the default network.
impl From<u16> for NodeId {
    fn from(node: u16) -> Self {
        Self::new(0, node)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl From<NodeId> for String {
    fn from(id: NodeId) -> Self {
        let mut text = Self::new();
        id.write(&mut text);
        text
    }
}

impl FromStr for NodeId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (network, node) = text.split_once(':').unwrap_or(("0", text));
        match (network.parse(), node.parse()) {
            (Ok(network), Ok(node @ 1..)) => Ok(Self { network, node }),
            _ => Err(format!(
                "{text:?} is not a node from 1 to 65535, or NETWORK:NODE such as 2:7"
            )),
        }
    }
}

impl TryFrom<String> for NodeId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The node that a topic level spells: 1 to 65535 in decimal, without leading zeros.
pub(crate) fn parse_node(level: &str) -> Option<u16> {
    match level.as_bytes() {
        [b'1'..=b'9', ..] => level.parse().ok(),
        _ => None,
    }
}

/// The number that a topic level spells, from 0 and without leading zeros.
pub(crate) fn parse_network(level: &str) -> Option<u16> {
    parse_node(level).or((level == "0").then_some(0))
}
