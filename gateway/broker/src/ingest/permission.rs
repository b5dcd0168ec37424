//! Whether a client may publish a message: by the message's direction, and then by the access
//! rules. Admission asks for every publish, and a CONNECT asks for its will.

use std::sync::Arc;

use pith_access::{Action, Identity, Policy};
use pith_model::{Direction, MessageType, NodeId};

use pith_plugin::{Publish, Reason, Refusal, user_properties};

/// The user property that a Pith bridge adds to what it carries.
const BRIDGE_PROPERTY: &str = "pith-via";

pub(crate) struct Permission<'a> {
    pub policy: &'a Policy,
    pub who: &'a Identity,
    pub publish: &'a Publish<'a>,
    /// The topic without its envelope, and filled in if the frame left it out.
    pub topic: &'a str,
    /// The message that the topic belongs to, with the node that the topic names.
    pub owner: Option<(&'a Arc<MessageType>, Option<NodeId>)>,
    /// The message that a compact frame names, which may be on a topic of no message.
    pub framed: Option<&'a Arc<MessageType>>,
}

impl Permission<'_> {
    #[inline]
    pub fn check(&self) -> Result<(), Refusal> {
        let Self {
            policy, who, topic, ..
        } = *self;
        if let Some(kind) = self.framed.or(self.owner.map(|(kind, _)| kind)) {
            match kind.direction {
                Some(Direction::Up) => self.check_up(kind)?,
                Some(Direction::Down) => self.check_down(kind)?,
                None => {}
            }
        }
        match policy.may_publish(who, topic, self.owner.and_then(|(_, node)| node)) {
            true => Ok(()),
            false => Err(refuse(policy.explain_refusal(who, Action::Publish, topic))),
        }
    }

    fn check_down(&self, kind: &MessageType) -> Result<(), Refusal> {
        if self.publish.device().is_none() && !self.policy.is_device(self.who) {
            return Ok(());
        }
        Err(refuse(format!(
            "{} has direction = \"down\", so no device may publish it",
            kind.name
        )))
    }

    #[inline]
    fn check_up(&self, kind: &MessageType) -> Result<(), Refusal> {
        let (policy, who) = (self.policy, self.who);
        let (node, is_own) = match self.owner {
            Some((_, node)) if kind.topic.has_node() => {
                (node, node.is_some_and(|node| policy.speaks_for(who, node)))
            }
            _ => (self.publish.device(), policy.is_device(who)),
        };
        if is_own || self.is_cleared_by_administrator() {
            return Ok(());
        }
        let remedy = match node.filter(|&node| policy.is_claimed(node)) {
            Some(node) if self.comes_from_child_bound_to(node) => return Ok(()),
            Some(node) => format!("node {node} has a key or a user of its own here"),
            None if self.may_relay() => return Ok(()),
            None if who.user.is_none() => "log in as a user that is bound to its node".into(),
            None => format!(
                "bind the user to its node or, to relay it, {}",
                policy.missing_rule(who, Action::Publish, self.topic)
            ),
        };
        Err(refuse(format!(
            "{} has direction = \"up\", so only its device may publish it on {:?}; {remedy}",
            kind.name, self.topic
        )))
    }

    /// Whether the client may speak for a node that has no credentials. A client's own word that it
    /// is a bridge is enough, because it could as well connect as such a node.
    fn may_relay(&self) -> bool {
        let (policy, who) = (self.policy, self.who);
        let is_marked =
            || user_properties(self.publish.properties).any(|(name, _)| name == BRIDGE_PROPERTY);
        who.is_service()
            || !policy.is_device(who) && (policy.is_open() || who.is_bridge || is_marked())
            || policy.grants_by_name(who, self.topic)
    }

    /// A child in a tier logs in under its name, and the path of its message ends with this gateway.
    fn comes_from_child_bound_to(&self, node: NodeId) -> bool {
        let path = self.publish.extras.map_or(&[][..], |extras| &extras.path);
        matches!(path, [.., child, _] if self.policy.binds(child, node))
    }

    /// Somebody must be able to remove the last reading of a device that is gone.
    fn is_cleared_by_administrator(&self) -> bool {
        let clears = self.publish.retain && self.publish.payload.is_empty();
        // On an open gateway anyone administers, which must not reach a device that has a key.
        let is_administrator = !self.policy.is_open() && self.policy.may_administer(self.who);
        clears && self.framed.is_none() && is_administrator
    }
}

fn refuse(detail: String) -> Refusal {
    Refusal::new(Reason::Auth, detail)
}
