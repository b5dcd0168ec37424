//! Topics on which only one publisher may publish, because a plugin acts on what they carry.

use std::fmt;

use pith_access::Identity;

use crate::{Name, TopicFilter};

/// Nobody but `owner` may publish on these topics, unless another [`Reserved`] names them too. The
/// access rules still apply to the owner.
#[derive(Debug, Clone)]
pub struct Reserved {
    pub topics: TopicFilter,
    pub owner: TopicOwner,
    /// The gateway puts it in [`Extras::label`](crate::Extras::label) of what the owner publishes.
    pub label: Name,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TopicOwner {
    User(String),
    /// The `[[bridge]]` of this name.
    Bridge(Name),
    /// The gateway's own plugins, and its links to other gateways.
    Gateway,
}

impl TopicOwner {
    pub fn is(&self, who: &Identity) -> bool {
        match self {
            Self::User(name) => !who.is_service() && who.user.as_deref() == Some(name),
            Self::Bridge(name) => who.bridge_name() == Some(name),
            Self::Gateway => who.is_service(),
        }
    }
}

impl fmt::Display for TopicOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "the user {name:?}"),
            Self::Bridge(name) => write!(f, "the bridge {name}"),
            Self::Gateway => f.write_str("the gateway"),
        }
    }
}
