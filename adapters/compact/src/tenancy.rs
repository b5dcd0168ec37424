//! In a cluster: the claims on nodes, by which one gateway at a time has a node's records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use pith_link::gateway::{Fetched, Gateway, Sealed, is_record};
use pith_link::{Millis, Timing};
use pith_model::NodeId;
use pith_plugin::{Context, Coordinator, Lease, OnHandoverRequest, StoreError};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::hub::{Inbox, Input};
use crate::peer::Peer;
use crate::records;

/// Outlasts the lease of a gateway that has died with the claim.
const FETCH_TIME: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(500);
/// Lets the gateway that asked for a node have it, before this one asks for it back.
const COURTESY: Duration = Duration::from_millis(100);
/// A node without a session is given up after this many duplicate windows of silence.
const IDLE_WINDOWS: Millis = 10;
/// For one network. Pleas are counted apart, so that a dead gateway holds up only its own nodes.
const MOST_READING: usize = 64;
const MOST_PLEADING: usize = 256;

pub(crate) type Outcome = (Option<Lease>, Fetched<Bytes>);

pub(crate) struct Tenancy {
    claims: HashMap<u16, Lease>,
    /// The fetches under way, each with whether another gateway has asked for the node already.
    fetching: HashMap<u16, bool>,
    /// Those that start when their node has left.
    deferred: HashMap<u16, Option<Sealed>>,
    turns: Arc<Turns>,
    window_ms: Millis,
    sweep_at: Millis,
}

struct Turns {
    reading: Semaphore,
    pleading: Semaphore,
}

impl Tenancy {
    pub fn new(timing: &Timing) -> Self {
        metrics::describe_gauge!(
            "pith_nodes_claimed",
            "In a cluster, the devices whose duplicate records and counters this gateway holds"
        );
        Self {
            claims: HashMap::default(),
            fetching: HashMap::default(),
            deferred: HashMap::default(),
            turns: Arc::new(Turns {
                reading: Semaphore::new(MOST_READING),
                pleading: Semaphore::new(MOST_PLEADING),
            }),
            window_ms: timing.duplicate_window_ms.into(),
            sweep_at: 0,
        }
    }

    pub fn due_at(&self) -> Option<Millis> {
        (!self.claims.is_empty()).then_some(self.sweep_at)
    }
}

impl Host {
    pub fn start_fetch(&mut self, node: u16, sealed: Option<Sealed>, wait: Option<Duration>) {
        if self.tenancy.claims.contains_key(&node) {
            self.tenancy.deferred.insert(node, sealed);
            return;
        }
        self.tenancy.fetching.insert(node, false);
        let fetch = Fetch {
            context: self.context.clone(),
            inbox: self.inbox.clone(),
            turns: self.tenancy.turns.clone(),
            id: self.id(node),
            sealed,
        };
        self.later(async move {
            if let Some(wait) = wait {
                sleep(wait).await;
            }
            let outcome = timeout(FETCH_TIME, fetch.run()).await;
            let outcome = outcome.ok().flatten();
            Input::Fetched(node, Box::new(outcome.unwrap_or((None, Fetched::Failed))))
        });
    }

    pub fn finish_fetch(
        &mut self,
        now: Millis,
        node: u16,
        (claim, fetched): Outcome,
        gateway: &mut Gateway<Peer>,
    ) {
        let is_wanted = self.tenancy.fetching.remove(&node) == Some(true);
        if let Some(claim) = claim {
            self.tenancy.claims.insert(node, claim);
            metrics::gauge!("pith_nodes_claimed").increment(1);
        }
        // The frames that waited are taken first, so that each move gets something done.
        gateway.finish_fetch(now, node, fetched, self);
        if is_wanted {
            self.hear_plea(node, gateway);
        }
    }

    pub fn hear_plea(&mut self, node: u16, gateway: &mut Gateway<Peer>) {
        if let Some(is_wanted) = self.tenancy.fetching.get_mut(&node) {
            *is_wanted = true;
        } else if self.tenancy.claims.contains_key(&node) {
            gateway.give_up(node);
            self.forget_status(node, gateway);
        }
    }

    /// Says nothing to subscribers, who hear from the gateway that the node has gone to.
    pub fn forget_status(&mut self, node: u16, gateway: &mut Gateway<Peer>) {
        if gateway.forget_status(node) {
            self.context.log().forget_node(self.id(node));
        }
    }

    /// Ends a round, once its writes are submitted.
    pub fn release_nodes(&mut self, now: Millis, gateway: &mut Gateway<Peer>) {
        let tenancy = &mut self.tenancy;
        if tenancy.due_at().is_some_and(|due| due <= now) {
            tenancy.sweep_at = now + tenancy.window_ms;
            gateway.give_up_idle(now.saturating_sub(IDLE_WINDOWS * tenancy.window_ms));
        }
        gateway.take_departed(|node| {
            self.tenancy.claims.remove(&node);
            metrics::gauge!("pith_nodes_claimed").decrement(1);
            if let Some(sealed) = self.tenancy.deferred.remove(&node) {
                self.start_fetch(node, sealed, Some(COURTESY));
            }
        });
    }
}

struct Fetch {
    context: Context,
    inbox: Inbox,
    turns: Arc<Turns>,
    id: NodeId,
    sealed: Option<Sealed>,
}

impl Fetch {
    async fn run(self) -> Option<Outcome> {
        let cluster = self.context.cluster()?;
        while !self.inbox.is_closed() {
            match self.attempt(cluster).await {
                Ok(outcome) => return Some(outcome),
                Err(error) => tracing::debug!(%error, node = %self.id, "cannot fetch a node yet"),
            }
            sleep(RETRY).await;
        }
        None
    }

    async fn attempt(&self, cluster: &dyn Coordinator) -> Result<Outcome, StoreError> {
        let mut claim = self.claim(cluster, None, &self.turns.reading).await?;
        if claim.is_none()
            && let Some(sealed) = self.sealed
            && let records = self.read().await?
            && sealed.is_replay(&records)
        {
            return Ok((None, Fetched::Copied(records)));
        }
        if claim.is_none() {
            let pleaded = self.claim(cluster, Some(Bytes::new()), &self.turns.pleading);
            claim = Some(pleaded.await?.ok_or(StoreError::Conflict)?);
        }
        let records = self.read().await?;
        if !records.iter().all(is_record) {
            tracing::error!(node = %self.id, "a duplicate record in the cluster cannot be read");
            return Ok((None, Fetched::Failed));
        }
        Ok((claim, Fetched::Held(records)))
    }

    async fn claim(
        &self,
        cluster: &dyn Coordinator,
        plea: Option<Bytes>,
        turns: &Semaphore,
    ) -> Result<Option<Lease>, StoreError> {
        let _turn = turns.acquire().await;
        let (NodeId { network, node }, inbox) = (self.id, self.inbox.clone());
        // A hub that has stopped has dropped its claims.
        let on_plea: OnHandoverRequest = Box::new(move |_| {
            inbox.send(Input::Plea(node)).ok();
            true
        });
        let name = [&b"n"[..], &network.to_be_bytes(), &node.to_be_bytes()].concat();
        cluster.acquire(name.into(), plea, on_plea).await
    }

    async fn read(&self) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let _turn = self.turns.reading.acquire().await;
        records::read_node(self.context.state(), self.id).await
    }
}
