//! From a node's session in the broker to its outbox.

use std::sync::Arc;
use std::task::{self, Wake, Waker};
use std::time::Duration;

use pith_access::Identity;
use pith_link::gateway::{Gateway, Login};
use pith_link::{Millis, SendError};
use pith_model::{Catalog, NodeId};
use pith_plugin::{ConnectionSlot, Delivery, DisconnectReason, Outbox, Session, Taken};
use pith_wire::{Code, Publish, QoS};

use crate::host::Host;
use crate::hub::{Inbox, Input};
use crate::login::Opened;
use crate::peer::Peer;

/// The wait before a checkpoint is tried again on a store that failed it.
const CHECKPOINT_RETRY: Duration = Duration::from_secs(1);
/// Lets the broker's own timer tell a publisher `expired` before a dropped delivery says `failed`.
const EXPIRY_SLACK_MS: Millis = 100;

/// The broker's side of a node's session.
pub(crate) struct Attached {
    pub identity: Identity,
    /// `None` once it has been given up for a newer login of the node.
    pub session: Option<Session>,
    /// A session over UDP counts as a connection. One over TCP shares that of its stream.
    pub slot: Option<Arc<ConnectionSlot>>,
    output: Output,
    waker: Waker,
}

impl Attached {
    /// A backlog in the log counts, though it has not been read yet.
    pub fn has_deliveries(&self) -> bool {
        let waits = |session: &Session| {
            session.waiting() > 0
                || (session.poll_ready(&task::Context::from_waker(&self.waker))).is_ready()
        };
        !matches!(self.output, Output::Open) || self.session.as_ref().is_none_or(waits)
    }
}

/// A QoS 2 publish or its PUBREL leaves only once the store knows that it may have.
enum Output {
    Open,
    Held(Checkpoint),
    /// The checkpoint has ended, though answers that came meanwhile may call for another.
    Stored,
}

/// Equal only to its clones, so that one of an earlier session is never taken for the current.
#[derive(Clone, Default)]
pub(crate) struct Checkpoint(Arc<()>);

struct NodeWaker {
    node: u16,
    inbox: Inbox,
}

impl Wake for NodeWaker {
    fn wake(self: Arc<Self>) {
        self.inbox.send(Input::News(self.node)).ok();
    }
}

impl Host {
    pub fn attach(
        &mut self,
        node: u16,
        Opened {
            identity,
            session,
            was_present,
            slot,
        }: Opened,
    ) -> Login {
        let waker = Waker::from(Arc::new(NodeWaker {
            node,
            inbox: self.inbox.clone(),
        }));
        // Only to leave the waker: a new session is served in any case.
        let _ = session.poll_ready(&task::Context::from_waker(&waker));
        let login = Login {
            session_present: was_present,
            anonymous: identity.user.is_none(),
        };
        self.attached.insert(
            node,
            Attached {
                identity,
                session: Some(session),
                slot,
                output: Output::Open,
                waker,
            },
        );
        login
    }

    pub fn finish_checkpoint(&mut self, node: u16, finished: &Checkpoint) {
        if let Some(attached) = self.attached.get_mut(&node)
            && matches!(&attached.output, Output::Held(awaited) if Arc::ptr_eq(&awaited.0, &finished.0))
        {
            attached.output = Output::Stored;
            self.to_serve.push(node);
        }
    }

    /// Gives each node that has news or room what waits for it.
    pub fn serve(&mut self, now: Millis, gateway: &mut Gateway<Peer>) {
        if self.to_serve.is_empty() {
            return;
        }
        let catalog = self.context.catalog();
        let mut nodes = std::mem::take(&mut self.to_serve);
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            self.serve_one(Outlet {
                now,
                network: self.network,
                node,
                gateway,
                catalog: &catalog,
            });
        }
    }

    fn serve_one(&mut self, mut outlet: Outlet) {
        let node = outlet.node;
        let Some(Attached {
            session: Some(session),
            output,
            ..
        }) = self.attached.get_mut(&node)
        else {
            return;
        };
        if let Some(why) = session.disconnect_reason() {
            return self.give_up(why, outlet);
        }
        match output {
            Output::Open => session.drain(&mut outlet),
            Output::Held(_) => return,
            // What was stored leaves before more is added, or a busy session would never send.
            Output::Stored => self.to_serve.push(node),
        }
        let stored = session.checkpoint();
        outlet.gateway.pause(node, !stored.is_done());
        if stored.is_done() {
            *output = Output::Open;
            return;
        }
        let checkpoint = Checkpoint::default();
        *output = Output::Held(checkpoint.clone());
        self.later(async move {
            if stored.await.is_err() {
                tokio::time::sleep(CHECKPOINT_RETRY).await;
            }
            Input::Checkpointed(node, checkpoint)
        });
    }

    fn give_up(
        &mut self,
        why: DisconnectReason,
        Outlet {
            now, node, gateway, ..
        }: Outlet,
    ) {
        let code = match why {
            DisconnectReason::TakenOver => Code::TAKEN_OVER,
            DisconnectReason::NotAuthorized => Code::NOT_AUTHORIZED,
            DisconnectReason::Administrative => Code(0x98),
            DisconnectReason::ShuttingDown => Code::SHUTTING_DOWN,
        };
        // The node may go on publishing until the login that takes over has finished.
        match self.attached.get_mut(&node) {
            Some(attached) if why == DisconnectReason::TakenOver => attached.session = None,
            _ => drop(self.attached.remove(&node)),
        }
        gateway.pause(node, true);
        gateway.dismiss(now, node, code, self);
        if why == DisconnectReason::TakenOver && self.context.cluster().is_some() {
            self.forget_status(node, gateway);
        }
    }
}

struct Outlet<'a> {
    now: Millis,
    network: u16,
    node: u16,
    gateway: &'a mut Gateway<Peer>,
    catalog: &'a Catalog,
}

impl Outbox for Outlet<'_> {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken {
        let kind = self.catalog.by_id(delivery.message_id);
        let id = NodeId::new(self.network, self.node);
        let is_own_topic =
            kind.is_some_and(|kind| self.catalog.is_own_topic(kind, id, delivery.topic));
        // Only a notice has a prefix.
        let prefixed =
            (!delivery.prefix.is_empty()).then(|| [delivery.prefix, delivery.topic].concat());
        let topic = prefixed.as_deref().unwrap_or(delivery.topic);
        let publish = Publish {
            message: delivery.message_id,
            qos: QoS::new(delivery.qos).unwrap_or(QoS::ExactlyOnce),
            topic: if is_own_topic { "" } else { topic },
            payload: match delivery.payload {
                // Like `expired`, neither says that the message has arrived or was refused.
                b"superseded" | b"forwarded"
                    if topic.starts_with("$outcome/")
                        && !self.gateway.knows_all_outcomes(self.node) =>
                {
                    b"expired"
                }
                payload => payload,
            },
        };
        let expires =
            (delivery.expiry_s).map(|it| self.now + 1000 * Millis::from(it) + EXPIRY_SLACK_MS);
        match self.gateway.deliver_until(
            self.now,
            self.node,
            publish,
            delivery.is_repeat.then_some(delivery.id),
            expires,
        ) {
            Ok(seq) => Taken::Sent(seq),
            Err(SendError::Frame(_)) => Taken::TooLarge,
            Err(_) => Taken::Later,
        }
    }

    fn release(&mut self, id: u16) -> bool {
        self.gateway.release(self.now, self.node, id).is_ok()
    }
}
