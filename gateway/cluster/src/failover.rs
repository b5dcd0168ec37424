//! Renews this gateway's heartbeat, watches the others', and cleans up after a dead gateway.
//!
//! A heartbeat that stays the same for too long is marked dead. Every gateway that sees the mark
//! finishes the dead one's journal, and only then removes the heartbeat. So whoever takes over a
//! lease finds all that its last holder wrote.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use pith_store::{GatewayId, Space};
use prost::Message as _;
use tokio::time::{Instant, sleep};

use crate::{
    heartbeat::{self, Record},
    journal,
    member::Member,
    mirrors::Mirrors,
    stream::GIVE_UP,
};

const GATEWAYS: &str = "pith_cluster_gateways";

const RENEWAL: Duration = Duration::from_secs(1);
const DEAD_AFTER: Duration = Duration::from_secs(8);
/// After an outage, the other gateways have this long to renew before one is marked dead.
const GRACE: Duration = Duration::from_secs(5);
/// A gap of this length between renewals is an outage. The gateway then tries another NATS server,
/// since its own may be the one that is cut off.
pub const OUTAGE: Duration = Duration::from_secs(3);
/// How long each server is tried. An election is over before the first of three is tried again.
const PER_SERVER: Duration = Duration::from_millis(4500);
const WATCH: Duration = Duration::from_millis(250);

pub struct Failover {
    member: Arc<Member>,
    seen: Mutex<HashMap<GatewayId, Seen>>,
}

struct Seen {
    record: Record,
    since: Instant,
    /// Whether a task is already marking this gateway dead, or finishing its journal.
    is_handled: bool,
}

impl Failover {
    pub async fn start(member: &Arc<Member>, mirrors: &Mirrors) -> Arc<Self> {
        renew(member).await;
        member.spawn(async |member| {
            loop {
                sleep(RENEWAL).await;
                renew(&member).await;
            }
        });
        let failover = Arc::new(Self {
            member: member.clone(),
            seen: Mutex::default(),
        });
        let this = failover.clone();
        let note = move |name: Bytes, value| this.note(&name, value).unwrap_or_default();
        mirrors.mirror(Space::Gateways, Box::new(note)).await;
        member.spawn(|_| failover.clone().watch());
        failover
    }

    /// Whether the journal of some dead gateway is still being finished.
    pub fn has_dead(&self) -> bool {
        self.seen.lock().values().any(|seen| seen.record.is_dead)
    }

    fn note(&self, name: &[u8], value: Option<Bytes>) -> Option<()> {
        let gateway = GatewayId::from_be_bytes(*name.first_chunk()?);
        let mut all = self.seen.lock();
        match value {
            Some(value) => {
                let seen = Seen {
                    record: Record::decode(value).ok()?,
                    since: Instant::now(),
                    is_handled: false,
                };
                all.insert(gateway, seen)
            }
            None => all.remove(&gateway),
        };
        // A dead gateway stays listed until its leases are free, so that a change of the list
        // tells those who want them when to try again.
        let mut alive: Vec<_> = all.keys().copied().collect();
        alive.sort_unstable();
        metrics::gauge!(GATEWAYS).set(alive.len() as f64);
        let gateways = &self.member.gateways;
        gateways.send_if_modified(|known| std::mem::replace(known, alive) != *known);
        Some(())
    }

    async fn watch(self: Arc<Self>) {
        let member = &self.member;
        let (mut steady_since, mut moved) = (Instant::now(), Instant::now());
        loop {
            sleep(WATCH).await;
            member.reap_tasks();
            if member.heartbeat.age() > GIVE_UP {
                let why = "the cluster has been out of reach for 30 s";
                return member.give_up(why).await;
            }
            if member.heartbeat.age() > OUTAGE {
                steady_since = Instant::now();
                if moved.elapsed() > PER_SERVER {
                    moved = Instant::now();
                    member.spawn(async |member| drop(member.client.force_reconnect().await));
                }
            }
            for (&gateway, seen) in &mut *self.seen.lock() {
                let is_silent = seen.since.elapsed() > DEAD_AFTER && steady_since.elapsed() > GRACE;
                if gateway != member.id && !seen.is_handled && (is_silent || seen.record.is_dead) {
                    seen.is_handled = true;
                    member.spawn(|member| fail_over(member, gateway, seen.record));
                }
            }
        }
    }
}

async fn renew(member: &Member) {
    if !member.heartbeat.renew(&member.state, member.id).await {
        let why = "the other gateways took this one for dead";
        member.give_up(why).await
    }
}

/// Marks a silent gateway dead, or cleans up after a marked one. The mirror then reports the change,
/// which prompts the next step. Any number of gateways may do this at once.
async fn fail_over(member: Arc<Member>, gateway: GatewayId, seen: Record) {
    let state = &member.state;
    if seen.is_dead {
        journal::finish(&member, gateway, seen.finished_below).await;
        return heartbeat::remove(state, gateway).await;
    }
    let (sequence, found) = Record::load(state, gateway).await;
    let mut dead = seen;
    dead.is_dead = true;
    if found == Some(seen) && dead.store(state, gateway, sequence).await {
        tracing::warn!(gateway = format!("{gateway:x}"), "a gateway has died");
    }
}
