//! Leases on nodes. Duplicates and replays are only recognised if one gateway at a time uses a
//! node's stored records, so a gateway holds the node's lease while it does.
//!
//! A gateway that can lease all nodes at once reads every record when it starts. Any other
//! *fetches* a node when it first hears it: it takes the lease, and then reads the node's records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use pith_link::gateway::{Fetched, Gateway, Sealed, is_record};
use pith_link::{Millis, Timing};
use pith_model::NodeId;
use pith_plugin::{Context, Lease, OnHandoverRequest, StoreError};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::input::{self, Inbox, Input};
use crate::peer::Peer;
use crate::records;

/// The name of a node's lease is this, its network and its number.
pub(crate) const PREFIX: &[u8] = b"n";
/// Long enough for the leases of a dead gateway to run out.
const FETCH_TIME: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(500);
/// Lets the gateway that asked for a node have it, before this one asks for it back.
const HANDOVER_GRACE: Duration = Duration::from_millis(100);
/// A node without a session is released after this many duplicate windows of silence.
const IDLE_WINDOWS: Millis = 10;
/// How many reads and uncontested acquisitions one network may have under way.
const MOST_READS: usize = 64;
/// Handover requests have their own limit, so that those to a dead gateway block no other node.
const MOST_HANDOVERS: usize = 256;

pub(crate) struct Leases {
    all_nodes: Option<Arc<Lease>>,
    held: HashMap<u16, Lease>,
    /// The fetches under way, each with whether another gateway has asked for the node already.
    fetching: HashMap<u16, bool>,
    /// Fetches of nodes that are being handed over. Each starts once its lease is released.
    deferred: HashMap<u16, Option<Sealed>>,
    fetcher: Arc<Fetcher>,
    window_ms: Millis,
    sweep_at: Millis,
}

impl Leases {
    pub fn new(
        context: Context,
        network: u16,
        timing: &Timing,
        inbox: Inbox,
        all_nodes: Option<Arc<Lease>>,
    ) -> Self {
        metrics::describe_gauge!(
            "pith_nodes_claimed",
            "In a cluster, the devices whose duplicate records and counters this gateway holds"
        );
        Self {
            all_nodes,
            held: HashMap::default(),
            fetching: HashMap::default(),
            deferred: HashMap::default(),
            fetcher: Arc::new(Fetcher {
                context,
                inbox,
                network,
                reads: Semaphore::new(MOST_READS),
                handovers: Semaphore::new(MOST_HANDOVERS),
            }),
            window_ms: timing.duplicate_window_ms.into(),
            sweep_at: 0,
        }
    }

    /// Whether another gateway can take a node's lease.
    pub fn nodes_can_move(&self) -> bool {
        self.all_nodes.is_none()
    }

    pub fn due_at(&self) -> Option<Millis> {
        (!self.held.is_empty()).then_some(self.sweep_at)
    }

    /// Starts a fetch after `delay`. `sealed` describes the frame that calls for it, if it is sealed.
    pub fn fetch(&mut self, node: u16, sealed: Option<Sealed>, delay: Duration) {
        if self.held.contains_key(&node) {
            self.deferred.insert(node, sealed);
            return;
        }
        self.fetching.insert(node, false);
        let fetcher = self.fetcher.clone();
        input::spawn(&self.fetcher.inbox, async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let outcome = timeout(FETCH_TIME, fetcher.run(node, sealed)).await;
            let (lease, fetched) = outcome.unwrap_or((None, Fetched::Failed));
            Input::Fetched(node, lease, fetched)
        });
    }

    /// Returns whether another gateway asked for the node during the fetch.
    pub fn finish_fetch(&mut self, node: u16, lease: Option<Lease>) -> bool {
        if let Some(lease) = lease {
            self.held.insert(node, lease);
            metrics::gauge!("pith_nodes_claimed").increment(1);
        }
        self.fetching.remove(&node) == Some(true)
    }

    /// Starts to give a node up for another gateway. [`Self::release`] finishes that.
    pub fn hand_over(&mut self, node: u16, gateway: &mut Gateway<Peer>) {
        if let Some(is_wanted) = self.fetching.get_mut(&node) {
            *is_wanted = true;
        } else if self.held.contains_key(&node) {
            gateway.end_lease(node);
            self.forget_status(node, gateway);
        }
    }

    /// Says nothing to subscribers, who hear from the gateway that the node has gone to.
    pub fn forget_status(&self, node: u16, gateway: &mut Gateway<Peer>) {
        if gateway.forget_status(node) {
            (self.fetcher.context.log()).forget_node(self.fetcher.id(node));
        }
    }

    /// Drops the leases of the nodes that the protocol has finished with. The round's writes must
    /// be submitted first, because a dropped lease waits only for the writes before it.
    pub fn release(&mut self, now: Millis, gateway: &mut Gateway<Peer>) {
        if self.due_at().is_some_and(|due| due <= now) {
            self.sweep_at = now + self.window_ms;
            gateway.end_idle_leases(now.saturating_sub(IDLE_WINDOWS * self.window_ms));
        }
        gateway.take_ended_leases(|node| {
            self.held.remove(&node);
            metrics::gauge!("pith_nodes_claimed").decrement(1);
            if let Some(sealed) = self.deferred.remove(&node) {
                self.fetch(node, sealed, HANDOVER_GRACE);
            }
        });
    }
}

type Outcome = (Option<Lease>, Fetched<Bytes>);

/// What the tasks that fetch one network's nodes share.
struct Fetcher {
    context: Context,
    inbox: Inbox,
    network: u16,
    reads: Semaphore,
    handovers: Semaphore,
}

impl Fetcher {
    fn id(&self, node: u16) -> NodeId {
        NodeId::new(self.network, node)
    }

    async fn run(&self, node: u16, sealed: Option<Sealed>) -> Outcome {
        while !self.inbox.is_closed() {
            match self.attempt(node, sealed).await {
                Ok(outcome) => return outcome,
                Err(error) => {
                    tracing::debug!(%error, node = %self.id(node), "cannot fetch a node yet");
                }
            }
            sleep(RETRY).await;
        }
        (None, Fetched::Failed)
    }

    async fn attempt(&self, node: u16, sealed: Option<Sealed>) -> Result<Outcome, StoreError> {
        let mut lease = self.acquire(node, None, &self.reads).await?;
        if lease.is_none() {
            // Anyone can replay a sealed frame, so a replay must not take a node from its gateway.
            if let Some(sealed) = sealed
                && let records = self.read(node).await?
                && sealed.is_replay(&records)
            {
                return Ok((None, Fetched::Copied(records)));
            }
            let requested = self.acquire(node, Some(Bytes::new()), &self.handovers);
            lease = Some(requested.await?.ok_or(StoreError::Conflict)?);
        }
        let records = self.read(node).await?;
        if !records.iter().all(is_record) {
            tracing::error!(node = %self.id(node), "a duplicate record in the cluster cannot be read");
            return Ok((None, Fetched::Failed));
        }
        Ok((lease, Fetched::Held(records)))
    }

    async fn acquire(
        &self,
        node: u16,
        request: Option<Bytes>,
        limit: &Semaphore,
    ) -> Result<Option<Lease>, StoreError> {
        let _permit = limit.acquire().await;
        let inbox = self.inbox.clone();
        // If the send fails, the dispatcher has stopped, and has dropped its leases already.
        let on_request: OnHandoverRequest = Box::new(move |_| {
            inbox.send(Input::HandoverRequest(node)).ok();
            true
        });
        let name = [PREFIX, &self.network.to_be_bytes(), &node.to_be_bytes()].concat();
        let coordinator = self.context.coordinator();
        coordinator.acquire(name.into(), request, on_request).await
    }

    async fn read(&self, node: u16) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let _permit = self.reads.acquire().await;
        records::read_node(self.context.state(), self.id(node)).await
    }
}
