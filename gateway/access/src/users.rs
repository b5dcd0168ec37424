//! The users file: each user's password, rights and nodes. `pith user` edits it, and a policy loads
//! it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use pith_model::NodeId;
use ring::digest;
use serde::{Deserialize, Serialize};

use crate::{AccessError, Place, Who, password::Hash};

pub const MAX_NAME_BYTES: usize = 256;
const OWNER: &str = "Pith's users. `pith user`";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Users {
    /// Names whose certificates no longer log in: a certificate outlives its user's entry.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub removed: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub user: BTreeMap<String, User>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// Without one, the user logs in by certificate alone.
    pub password: Option<Hash>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admin: bool,
    pub node: Option<Nodes>,
    pub tier: Option<u8>,
}

impl Users {
    /// `None` when there is no such file.
    pub fn read(place: &Place) -> Result<Option<Self>, AccessError> {
        let Some(users): Option<Self> = place.read()? else {
            return Ok(None);
        };
        users.check().map_err(|why| place.wrong(why))?;
        Ok(Some(users))
    }

    /// Changes the users under a lock, or not at all if `change` fails.
    pub fn edit<E: From<AccessError>>(
        place: &Place,
        change: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        place.edit(OWNER, |users: &mut Self| {
            users.check().map_err(|why| place.wrong(why))?;
            change(users)
        })
    }

    pub fn check(&self) -> Result<(), String> {
        self.user.keys().try_for_each(|name| check_name(name))?;
        let is_off_the_scale = |user: &User| user.tier.is_some_and(|tier| !(1..=4).contains(&tier));
        if let Some((name, _)) = self.user.iter().find(|(_, user)| is_off_the_scale(user)) {
            return Err(format!("the tier of {name:?} must be 1 (lowest) to 4"));
        }
        let bindings = self.bindings();
        for ((one, owner), (other, rival)) in bindings.iter().zip(bindings.iter().skip(1)) {
            if other.network == one.network && other.first <= one.last {
                return Err(format!(
                    "node {} is bound to both {owner:?} and {rival:?}; give it to one of them",
                    other.start()
                ));
            }
        }
        Ok(())
    }

    /// In order of node.
    pub fn bindings(&self) -> Vec<(Nodes, &str)> {
        let mut bindings: Vec<_> = (self.user.iter())
            .filter_map(|(name, user)| Some((user.node?, name.as_str())))
            .collect();
        bindings.sort();
        bindings
    }

    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        crate::secret_file::text(OWNER, self)
    }
}

impl User {
    pub fn tier(&self) -> u8 {
        self.tier.unwrap_or(if self.admin { 4 } else { 2 })
    }

    /// A digest of the password and nodes that a login relied on. Sessions store it, so that a
    /// later policy can tell whether their login still holds.
    pub fn stamp(&self, by_certificate: bool) -> u64 {
        let password = self.password.as_ref().filter(|_| !by_certificate);
        let (first, last) = self
            .node
            .map_or((0.into(), 0), |nodes| (nodes.start(), nodes.last));
        stamp(format!("{first} {last} {}", password.map_or("", Hash::as_str)).as_bytes())
    }
}

pub fn stamp(credential: &[u8]) -> u64 {
    let sum = digest::digest(&digest::SHA256, credential);
    (sum.as_ref().iter().take(8)).fold(0, |stamp, &byte| stamp << 8 | u64::from(byte))
}

pub fn check_name(name: &str) -> Result<(), String> {
    let problem = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!("must have 1 to {MAX_NAME_BYTES} bytes")
    } else if name == Who::EVERYONE || name.starts_with('@') {
        "cannot be `*` or start with `@`, which stand for groups in rules".to_owned()
    } else if name.contains(char::is_control) {
        "cannot hold control characters".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("the user name {name:?} {problem}"))
}

/// One node, or the inclusive range that a concentrator speaks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub struct Nodes {
    pub network: u16,
    pub first: u16,
    pub last: u16,
}

impl Nodes {
    pub const NONE: Self = Self {
        network: 0,
        first: 1,
        last: 0,
    };

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    pub fn contains(self, id: NodeId) -> bool {
        id.network == self.network && (self.first..=self.last).contains(&id.node)
    }

    pub fn single(self) -> Option<NodeId> {
        (self.first == self.last).then_some(self.start())
    }

    pub fn start(self) -> NodeId {
        NodeId::new(self.network, self.first)
    }
}

impl From<NodeId> for Nodes {
    fn from(NodeId { network, node }: NodeId) -> Self {
        Self {
            network,
            first: node,
            last: node,
        }
    }
}

impl FromStr for Nodes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (network, range) = text.split_once(':').unwrap_or(("0", text));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match [network, first, last].map(|number| number.trim().parse()) {
            [Ok(network), Ok(first @ 1..), Ok(last)] if first <= last => Ok(Self {
                network,
                first,
                last,
            }),
            _ => Err(format!(
                "{text} is not a node from 1 to 65535, or a rising range such as \"100-199\"; \
                 in a network, write \"2:7\" or \"2:100-199\""
            )),
        }
    }
}

impl fmt::Display for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.single() {
            Some(node) => write!(f, "{node}"),
            None => write!(f, "{}-{}", self.start(), self.last),
        }
    }
}

impl TryFrom<toml::Value> for Nodes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl From<Nodes> for toml::Value {
    fn from(nodes: Nodes) -> Self {
        match nodes.single() {
            Some(NodeId { network: 0, node }) => i64::from(node).into(),
            _ => nodes.to_string().into(),
        }
    }
}
