//! Sessions: what the broker keeps for one client or device, with or without a connection.
//!
//! `lifecycle` opens and ends them and `subscriptions` fills them. A worker offers entries to
//! the `queue`; what does not fit is read back from the log by `catch_up`. A front takes
//! deliveries through `drain`, and they stay in `flights` until answered. `saved` and
//! `restore` carry all that across a restart, and `roaming` to another gateway. `notice`, `pull`
//! and `latest` serve the prefixes for weak links, and `tracking` tells publishers' outcomes.

mod catch_up;
mod drain;
mod flights;
mod latest;
mod lifecycle;
mod migration;
mod notice;
mod pull;
mod queue;
mod restore;
mod roaming;
mod roster;
mod saved;
mod subscriptions;
mod tracking;
mod unsaved;

pub use pith_plugin::{Delivery, DisconnectReason, Outbox, SessionKey, Taken};
use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use pith_access::Identity;
use pith_store::Change;
use tokio::{sync::Notify, task::AbortHandle};

pub use self::{
    flights::Answer,
    lifecycle::{NEVER_EXPIRES, Open},
    migration::Subscribed,
    queue::Overlap,
    roster::SessionInfo,
    saved::Will,
    subscriptions::{RetainHandling, Subscribe},
};
use self::{
    flights::{Cargo, Flights},
    queue::Queue,
    roaming::Tenancy,
    subscriptions::Subscriptions,
    unsaved::Unsaved,
};
pub(crate) use self::{lifecycle::Registry, pull::Announcements, restore::restore};
use crate::{Broker, Receipt};

/// Random, so that what an ended session left in the store is never taken for its successor's.
pub(crate) type SessionId = u64;

/// The part of a session that the front, the workers and the registry share.
pub(crate) struct Shared {
    pub id: SessionId,
    key: SessionKey,
    /// It was made to outlive its connection, so it is stored and the log notes its matches.
    durable: bool,
    state: Mutex<State>,
    released: Notify,
}

struct State {
    identity: Identity,
    expiry_s: u32,
    will: Option<Box<Will>>,
    presence: Presence,
    subscriptions: Subscriptions,
    queue: Queue,
    /// What it asked for by id, with the QoS; it goes before the queue.
    pulled: VecDeque<(Cargo, u8)>,
    /// Pulls that its front does not wait for.
    pulls_under_way: u16,
    flights: Flights,
    /// The client's QoS 2 publishes that it has not released yet.
    unreleased: BTreeSet<u16>,
    unsaved: Unsaved,
    tenancy: Option<Box<Tenancy>>,
}

enum Presence {
    Online {
        waker: Option<Waker>,
        has_news: bool,
        disconnect_reason: Option<DisconnectReason>,
    },
    /// The will is being published, or the session ended; nobody may take it meanwhile.
    Leaving,
    Offline {
        since_ms: u64,
        timer: Option<AbortHandle>,
    },
    Ended,
}

impl Presence {
    const ONLINE: Self = Self::Online {
        waker: None,
        has_news: true,
        disconnect_reason: None,
    };

    fn is_online(&self) -> bool {
        matches!(self, Self::Online { .. })
    }

    fn wake(&mut self) {
        if let Self::Online {
            waker,
            has_news: has_news @ false,
            ..
        } = self
        {
            *has_news = true;
            waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn dismiss(&mut self, why: DisconnectReason) {
        if let Self::Online {
            waker,
            disconnect_reason: disconnect_reason @ None,
            ..
        } = self
        {
            *disconnect_reason = Some(why);
            waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl Shared {
    fn new(id: SessionId, key: SessionKey, durable: bool, identity: Identity) -> Self {
        let state = State {
            identity,
            expiry_s: 0,
            will: None,
            presence: Presence::Leaving,
            subscriptions: Subscriptions::default(),
            queue: Queue::default(),
            pulled: VecDeque::new(),
            pulls_under_way: 0,
            flights: Flights::default(),
            unreleased: BTreeSet::new(),
            unsaved: Unsaved::default(),
            tenancy: None,
        };
        Self {
            id,
            key,
            durable,
            state: Mutex::new(state),
            released: Notify::new(),
        }
    }
}

/// A front's hold on a session. Dropping it is the end of the connection: the will, unless
/// withdrawn, falls due, and the session starts to expire.
pub struct Session {
    broker: Arc<Broker>,
    shared: Arc<Shared>,
}

impl Session {
    /// Ready when [`Self::drain`] has work, or [`Self::dismissal`] an answer. The waker is kept,
    /// and woken each time that becomes true after a `drain`.
    pub fn poll_ready(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.shared.state.lock();
        let Presence::Online {
            waker,
            has_news,
            disconnect_reason,
        } = &mut state.presence
        else {
            return Poll::Ready(());
        };
        if !waker
            .as_ref()
            .is_some_and(|waker| waker.will_wake(cx.waker()))
        {
            *waker = Some(cx.waker().clone());
        }
        if *has_news || disconnect_reason.is_some() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Once there is one, the front must drop the session soon: others wait for that.
    pub fn disconnect_reason(&self) -> Option<DisconnectReason> {
        match self.shared.state.lock().presence {
            Presence::Online {
                disconnect_reason, ..
            } => disconnect_reason,
            _ => None,
        }
    }

    pub fn withdraw_will(&self) {
        self.shared.state.lock().will = None;
    }

    /// Changes how long the session outlives this connection. One that was opened to end with
    /// it cannot be prolonged, and the answer is then false.
    pub fn set_expiry(&self, seconds: u32) -> bool {
        let mut state = self.shared.state.lock();
        let allowed = state.expiry_s > 0 || seconds == 0;
        if allowed {
            state.expiry_s = seconds;
        }
        allowed
    }

    /// Stores the session and its subscriptions as they are now. A SUBACK waits for this.
    pub fn save(&self) -> Receipt {
        let Self { broker, shared } = self;
        if broker.cluster().is_some() {
            return self.save_to_cluster();
        }
        let receipt = shared.save(broker, &mut shared.state.lock(), shared.durable);
        // Any other session stores only its will, which no answer promises to be on disk.
        if shared.durable {
            receipt
        } else {
            Receipt::done()
        }
    }

    /// To be awaited before what `drain` gave, or a PUBREL, is sent: a QoS 2 delivery stays
    /// single across a crash only if each step is stored before the client sees it.
    pub fn checkpoint(&self) -> Receipt {
        let mut state = self.shared.state.lock();
        if state.unsaved.blocks_output {
            self.shared.save(&self.broker, &mut state, true)
        } else {
            Receipt::done()
        }
    }

    pub fn is_unreleased(&self, id: u16) -> bool {
        self.shared.state.lock().unreleased.contains(&id)
    }

    /// Notes an accepted QoS 2 publish. The change goes in the same write as the message.
    pub fn hold(&self, id: u16) -> Option<Change> {
        self.shared.state.lock().unreleased.insert(id);
        self.shared.durable.then(|| {
            Change::Put(
                saved::unreleased_key(self.shared.id, id),
                Default::default(),
            )
        })
    }

    /// Forgets a QoS 2 publish, and says whether it was known. The client may use the number
    /// again after PUBCOMP, so that waits for the change.
    pub fn release(&self, id: u16) -> (bool, Option<Change>) {
        let known = self.shared.state.lock().unreleased.remove(&id);
        (
            known,
            self.shared
                .durable
                .then(|| Change::Delete(saved::unreleased_key(self.shared.id, id))),
        )
    }
}
