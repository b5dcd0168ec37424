//! A connected node's hold on its session in the broker. The dispatcher makes one at each login.

use std::sync::Arc;
use std::task::{self, Wake, Waker};

use pith_access::Identity;
use pith_plugin::{ConnectionSlot, Session};

use crate::input::{Checkpoint, Inbox, Input};
use crate::login::Opened;

pub(crate) struct Attached {
    pub identity: Identity,
    /// `None` once a newer login of the node has taken the session over.
    pub session: Option<Session>,
    /// A session over UDP counts as a connection. One over TCP shares the slot of its socket.
    pub slot: Option<Arc<ConnectionSlot>>,
    pub output: Output,
    waker: Waker,
}

/// A QoS 2 publish or its PUBREL is sent only after a checkpoint has stored that step.
pub(crate) enum Output {
    Open,
    Held(Checkpoint),
    /// The checkpoint has ended, though answers that came meanwhile may call for another.
    Stored,
}

impl Attached {
    pub fn new(node: u16, opened: Opened, inbox: Inbox) -> Self {
        let waker = Waker::from(Arc::new(NodeWaker { node, inbox }));
        // This poll only registers the waker, since a new session is drained in any case.
        let _ = (opened.session).poll_ready(&task::Context::from_waker(&waker));
        Self {
            identity: opened.identity,
            session: Some(opened.session),
            slot: opened.slot,
            output: Output::Open,
            waker,
        }
    }

    /// A backlog in the log counts, though it has not been read yet.
    pub fn has_deliveries(&self) -> bool {
        let waits = |session: &Session| {
            session.waiting() > 0
                || session.is_reading()
                || (session.poll_ready(&task::Context::from_waker(&self.waker))).is_ready()
        };
        !matches!(self.output, Output::Open) || self.session.as_ref().is_none_or(waits)
    }
}

struct NodeWaker {
    node: u16,
    inbox: Inbox,
}

impl Wake for NodeWaker {
    fn wake(self: Arc<Self>) {
        self.inbox.send(Input::SessionReady(self.node)).ok();
    }
}
