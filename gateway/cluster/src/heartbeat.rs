//! Each gateway's heartbeat: a record in the state that it renews every second.
//!
//! A gateway's leases last as long as that record. `failover` marks a record dead once it has not
//! changed for 8 s. No clocks are compared: the renewal and the mark are both compare-and-set, so
//! only one of them holds, and a gateway stops writing after 6 s without a renewal.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use pith_store::{GatewayId, Key, Space};
use prost::Message as _;
use tokio::{sync::watch, time::Instant};

use crate::state::State;

/// A gateway writes for this long after it last asked for a renewal that it got.
const TERM: Duration = Duration::from_secs(6);

pub struct Heartbeat {
    renewed: watch::Sender<Instant>,
    /// The rounds of this gateway's journal before this one are finished.
    pub finished_below: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Record {
    #[prost(uint64, tag = "1")]
    renewals: u64,
    #[prost(uint64, tag = "2")]
    pub finished_below: u64,
    #[prost(bool, tag = "3")]
    pub is_dead: bool,
}

fn key(gateway: GatewayId) -> Key {
    Space::Gateways.key(gateway.to_be_bytes().to_vec())
}

impl Heartbeat {
    /// Stores the first record of a gateway that is joining.
    pub async fn start(state: &State, gateway: GatewayId) -> Self {
        let renewed = watch::Sender::new(Instant::now());
        Record::default().store(state, gateway, 0).await;
        Self {
            renewed,
            finished_below: AtomicU64::new(0),
        }
    }

    /// The time since the last renewal.
    pub fn age(&self) -> Duration {
        self.renewed.borrow().elapsed()
    }

    /// Resolves at a moment when no other gateway can have marked this one dead.
    pub async fn fresh(&self) {
        let mut renewed = self.renewed.subscribe();
        let _ = renewed.wait_for(|at| at.elapsed() < TERM).await;
    }

    /// Returns false if another gateway has marked this one dead.
    pub async fn renew(&self, state: &State, gateway: GatewayId) -> bool {
        let (sequence, record) = Record::load(state, gateway).await;
        let Some(mut record) = record.filter(|record| !record.is_dead) else {
            return false;
        };
        record.renewals += 1;
        record.finished_below = self.finished_below.load(Ordering::Relaxed);
        let asked = Instant::now();
        if record.store(state, gateway, sequence).await {
            self.renewed.send_replace(asked);
        }
        true
    }
}

impl Record {
    pub async fn load(state: &State, gateway: GatewayId) -> (u64, Option<Self>) {
        state.load(&key(gateway)).await
    }

    /// Returns false if the record has changed since `sequence`.
    pub async fn store(self, state: &State, gateway: GatewayId, sequence: u64) -> bool {
        state
            .put(&key(gateway), sequence, Some(self.encode_to_vec()))
            .await
    }
}

/// Removes a gateway's record and journal, which frees its leases. All its writes must be stored.
pub async fn remove(state: &State, gateway: GatewayId) {
    while let (sequence, Some(_)) = Record::load(state, gateway).await
        && !state.put(&key(gateway), sequence, None).await
    {}
    let journal = Space::Journals.key(key(gateway).name);
    state.stream.purge(state.filter(&journal)).await;
}
