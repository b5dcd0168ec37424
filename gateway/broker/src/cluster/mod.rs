//! What differs when gateways share the store.
//!
//! A gateway knows only its own subscriptions. So admission matches nothing but `seats`, the
//! members of share groups, and `outgoing` sends every message to the log. Each gateway then
//! takes the topics that it needs from there, and `incoming` matches them, with `pacing` for
//! `changed` and `every`. `session::roaming` moves a session to the gateway that its client comes to.

mod arrival;
mod incoming;
mod outgoing;
mod pacing;
mod seats;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use pith_store::{Cluster, Space, StoreError};

pub use self::outgoing::runs_of;
pub(crate) use self::{
    outgoing::OUTGOING_BYTES,
    pacing::{Pace, RowPace},
    seats::{Seat, Seats},
};
use crate::{Broker, broker::Rules};

/// How often a gateway gives up the topics that nobody here needs any more.
const NARROWING: Duration = Duration::from_secs(5);
/// How often it looks for what no gateway has, besides when one comes or goes.
const ADOPTION: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(1);

impl Broker {
    /// Loads what every gateway has a copy of.
    pub(crate) async fn mirror(self: &Arc<Self>, cluster: &dyn Cluster) -> Result<(), StoreError> {
        type Apply = fn(&Broker, Bytes, Option<Bytes>);
        let mirrored: [(Space, Apply); 3] = [
            (Space::Schemas, Self::mirror_schema),
            (Space::Retained, Self::mirror_retained),
            (Space::Seats, Self::mirror_seat),
        ];
        for (space, apply) in mirrored {
            let broker = self.clone();
            let mirror = move |name, value| apply(&broker, name, value);
            cluster.mirror(space, Box::new(mirror)).await?;
        }
        Ok(())
    }

    fn mirror_schema(&self, name: Bytes, text: Option<Bytes>) {
        let mut table = self.table.write();
        let mut rules = Rules::clone(&table.rules);
        if text
            .and_then(|text| rules.schemas.learn(&name, &text))
            .is_some()
        {
            table.rules = Arc::new(rules);
        }
    }

    fn mirror_retained(&self, topic: Bytes, record: Option<Bytes>) {
        let mut retained = self.retained.lock();
        retained.replace(
            &String::from_utf8_lossy(&topic),
            record.as_deref().map(Bytes::copy_from_slice),
        );
        self.meters.retained.set(retained.count() as f64);
    }

    pub(crate) fn take_part(self: &Arc<Self>, cluster: &dyn Cluster) {
        self.answer_for_outcomes(cluster);
        let following = tokio::spawn(self.clone().follow(cluster.follow()));
        let broker = self.clone();
        tokio::spawn(async move {
            if let Err(panic) = following.await {
                broker.engine.fail(&panic);
            }
        });
        tokio::spawn(self.clone().narrow());
        tokio::spawn(self.clone().adopt_strays());
    }

    async fn narrow(self: Arc<Self>) {
        let mut removed = 0;
        while let Some(cluster) = self.running_cluster() {
            tokio::time::sleep(NARROWING).await;
            let table = self.table.read();
            if std::mem::replace(&mut removed, table.removed) != table.removed {
                self.announcements.with_topics(|pulled| {
                    let pulled = pulled.iter().copied();
                    cluster.want_only(&mut table.topic_filters().chain(pulled));
                });
            }
        }
    }

    async fn adopt_strays(self: Arc<Self>) {
        while let Some(cluster) = self.running_cluster() {
            let mut gateways = cluster.gateways();
            let adopt = async {
                cluster.refresh(Space::Gateways).await?;
                if cluster.is_leader() {
                    self.remove_stray_seats(cluster).await?;
                    self.adopt_trackers(cluster).await?;
                }
                self.adopt_sessions(cluster).await
            };
            let pause = adopt.await.map_or(RETRY, |()| ADOPTION);
            let _ = tokio::time::timeout(pause, gateways.changed()).await;
        }
    }

    pub(crate) fn running_cluster(&self) -> Option<&dyn Cluster> {
        self.cluster()
            .filter(|_| !self.stopping.load(Ordering::SeqCst))
    }
}
