//! Outcomes in a cluster. The publisher's gateway asks all the others who is to get a message,
//! and hears of each confirmation. Whatever gets lost on the way makes the outcome `expired`.

use std::{mem, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use pith_store::{Cluster, Space, StoreError};
use prost::Message as _;

use super::{Outcome, Role, Takers, Tracker, Tracking, UNKNOWN, Verdict};
use crate::{Broker, message::messages_of, publisher::Sequel, session::SessionId};

const TAKERS: &str = "takers";
const CONFIRM: &str = "confirm";

#[derive(prost::Message)]
struct Confirmation {
    #[prost(fixed64, tag = "1")]
    tracker: u64,
    #[prost(fixed64, tag = "2")]
    session: SessionId,
    #[prost(enumeration = "Verdict", tag = "3")]
    verdict: i32,
    #[prost(bool, tag = "4")]
    is_link: bool,
}

impl Broker {
    pub(crate) fn answer_for_outcomes(self: &Arc<Self>, cluster: &dyn Cluster) {
        let answer = |matter, answer: fn(&Arc<Self>, Bytes) -> Vec<u8>| {
            let broker = self.clone();
            let answerer = move |question| {
                let answer = Bytes::from(answer(&broker, question));
                Box::pin(std::future::ready(Ok(answer))) as _
            };
            cluster.answer(matter, Box::new(answerer));
        };
        answer(TAKERS, |broker, stored| {
            let rows = broker.rows_for(&stored);
            let find = |(_, message)| broker.takers(&broker.rules(), &rows, &message);
            let mut takers = messages_of(&stored).next().map(find).unwrap_or_default();
            broker.look_for_device(&mut takers);
            takers.encode_to_vec()
        });
        answer(CONFIRM, |broker, said| {
            if let Ok(said) = Confirmation::decode(said) {
                let role = if said.is_link {
                    Role::Link
                } else {
                    Role::Addressee
                };
                let tracking = Tracking {
                    tracker: said.tracker,
                    role,
                };
                broker.confirm_here(tracking, said.session, said.verdict());
            }
            Vec::new()
        });
    }

    /// Before the record is sent, so that no confirmation comes first. Gives each tracker's id
    /// with its message.
    pub(crate) fn begin_tracking(
        self: &Arc<Self>,
        sequels: Vec<Sequel>,
        record: &Bytes,
    ) -> HashMap<u64, Bytes> {
        if sequels.is_empty() {
            return HashMap::default();
        }
        for sequel in sequels {
            if let Sequel::Track(tracker) = sequel {
                self.track(Tracker {
                    awaited: vec![UNKNOWN],
                    takers: None,
                    ..*tracker
                });
            }
        }
        let mut rest = record.clone();
        let tracked = messages_of(record).filter_map(|(head, message)| {
            let stored = rest.split_to(head.length);
            Some((message.notes().tracker?, stored))
        });
        tracked.collect()
    }

    pub(crate) fn find_takers(self: &Arc<Self>, tracked: HashMap<u64, Bytes>, is_stored: bool) {
        for (id, message) in tracked {
            if is_stored {
                self.runtime.spawn(self.clone().gather(id, message));
            } else if let Some(tracked) = self.outcomes.tracked.lock().remove(&id) {
                tracked.timer.abort();
            }
        }
    }

    async fn gather(self: Arc<Self>, id: u64, message: Bytes) -> Option<()> {
        let (cluster, mut takers) = (self.cluster()?, Takers::default());
        let gateways = cluster.gateways().borrow().clone();
        for gateway in gateways {
            let answer = cluster.ask(gateway, TAKERS, message.clone()).await.ok()?;
            takers.merge(Takers::decode(answer).ok()?);
        }
        let mut trackers = self.outcomes.tracked.lock();
        let tracked = trackers.get_mut(&id)?;
        let early = mem::take(&mut tracked.early);
        // A session may have answered and left before its gateway was asked.
        for &(session, role, _) in &early {
            if !takers.sessions.contains(&session) {
                let mut own = early.iter().filter(|said| said.0 == session);
                takers.add(session, role, own.all(|said| said.2 == Verdict::SentAtQos0));
            }
        }
        let if_none = Outcome::without_takers(takers.is_device_ours);
        let (awaited, is_at_qos_0) = takers.into_awaited();
        if awaited.is_empty() {
            tracked.timer.abort();
            self.conclude(trackers.remove(&id)?.tracker, if_none);
            return None;
        }
        (tracked.tracker.awaited, tracked.is_at_qos_0) = (awaited, is_at_qos_0);
        drop(trackers);
        for (session, role, verdict) in early {
            self.confirm_here(Tracking { tracker: id, role }, session, verdict);
        }
        Some(())
    }

    pub(super) fn confirm_elsewhere(
        self: &Arc<Self>,
        Tracking { tracker, role }: Tracking,
        session: SessionId,
        verdict: Verdict,
    ) {
        let said = Bytes::from(
            Confirmation {
                tracker,
                session,
                verdict: verdict.into(),
                is_link: role == Role::Link,
            }
            .encode_to_vec(),
        );
        let others = self
            .cluster()
            .map(|it| (it.gateways().borrow().clone(), it.id()));
        let (gateways, own) = others.unwrap_or_default();
        for gateway in gateways.into_iter().filter(|&gateway| gateway != own) {
            let (broker, said) = (self.clone(), said.clone());
            self.runtime
                .spawn(async move { broker.cluster()?.ask(gateway, CONFIRM, said).await.ok() });
        }
    }

    /// Takes over those of gateways that are gone, to tell their publishers at the deadline.
    pub(crate) async fn adopt_trackers(
        self: &Arc<Self>,
        cluster: &dyn Cluster,
    ) -> Result<(), StoreError> {
        let stored = cluster.scan(Space::Outcomes).await?;
        cluster.refresh(Space::Gateways).await?;
        let gateways = cluster.gateways().borrow().clone();
        for mut tracker in stored
            .into_iter()
            .filter_map(|(_, it)| Tracker::decode(it).ok())
        {
            // A migrated one names no gateway, and knows its sessions.
            match tracker.gateway.replace(cluster.id()) {
                Some(gateway) if gateways.contains(&gateway) => continue,
                Some(_) => (tracker.awaited, tracker.takers) = (vec![UNKNOWN], None),
                None => {}
            }
            self.write(vec![tracker.change()], false, || {}).await?;
            self.track(tracker);
        }
        Ok(())
    }
}
