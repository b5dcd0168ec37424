//! Tells a publisher, by its deadline, whether the addressees have its message.

mod addressees;
mod gathering;
mod relayed;

pub use pith_plugin::Verdict;
use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use pith_clock::steady_ms;
use pith_store::{Change, GatewayId, Key, Space};
use prost::Message as _;
use tokio::task::AbortHandle;

pub(crate) use self::addressees::{Role, Takers, commanded_device, role_of};
use self::relayed::ReturnPath;
pub(crate) use self::relayed::Source;
pub use self::relayed::Ticket;
use crate::{
    Broker, Reason, Refusal, SessionKey, StartError, session::SessionId, write_user_property,
};

const MOST_TRACKED: usize = 100_000;
/// Awaited in the place of the sessions at gateways that have not named theirs.
const UNKNOWN: SessionId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Delivered,
    /// The deadline came first.
    Expired,
    /// An addressee cannot take it.
    Failed,
    /// No addressee is here. Its publisher is told `failed`, but another tier may have one.
    Unwanted,
    /// A newer message took its place in a `$latest/` subscription.
    Superseded,
    /// It was sent only at QoS 0, which nobody acknowledges.
    Forwarded,
}

/// The way from a delivery to the publisher that waits for its outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tracking {
    pub tracker: u64,
    pub role: Role,
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Expired => "expired",
            Self::Failed | Self::Unwanted => "failed",
            Self::Superseded => "superseded",
            Self::Forwarded => "forwarded",
        }
    }

    /// What the gateway that the message came from is told. It has a deadline of its own.
    fn verdict(self) -> Option<Verdict> {
        match self {
            Self::Delivered => Some(Verdict::Acknowledged),
            Self::Expired => None,
            Self::Failed => Some(Verdict::Failed),
            Self::Unwanted => Some(Verdict::Declined),
            Self::Superseded => Some(Verdict::Superseded),
            Self::Forwarded => Some(Verdict::Forwarded),
        }
    }

    /// For a message that no session is to get.
    fn without_takers(is_device_ours: bool) -> Self {
        match is_device_ours {
            true => Self::Failed,
            false => Self::Unwanted,
        }
    }
}

/// Stored with its message. Confirmations are not, so one that a crash follows is forgotten,
/// and the outcome errs toward `expired`.
#[derive(Clone, prost::Message)]
pub(crate) struct Tracker {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// A [`SessionKey`] as it is stored.
    #[prost(bytes = "vec", tag = "2")]
    pub publisher: Vec<u8>,
    #[prost(string, tag = "3")]
    pub tag: String,
    #[prost(string, tag = "4")]
    pub topic: String,
    /// On the steady clock.
    #[prost(uint64, tag = "5")]
    pub deadline_ms: u64,
    /// The sessions that have yet to confirm, in order.
    #[prost(fixed64, repeated, tag = "6")]
    pub awaited: Vec<SessionId>,
    /// In a cluster, the gateway that keeps it.
    #[prost(fixed64, optional, tag = "7")]
    pub gateway: Option<GatewayId>,
    /// What admission found, until `awaited` is chosen from it.
    #[prost(message, optional, tag = "8")]
    pub takers: Option<Takers>,
    /// For a message from another tier, which is told in the place of a publisher.
    #[prost(message, optional, tag = "9")]
    pub source: Option<Source>,
}

impl Tracker {
    fn key(&self) -> Key {
        Space::Outcomes.key(self.id.to_be_bytes().to_vec())
    }

    pub fn change(&self) -> Change {
        Change::Put(self.key(), self.encode_to_vec().into())
    }
}

#[derive(Default)]
pub(crate) struct Outcomes {
    tracked: Mutex<HashMap<u64, Tracked>>,
    return_path: Mutex<Option<ReturnPath>>,
}

struct Tracked {
    tracker: Tracker,
    timer: AbortHandle,
    /// What sessions said while [`UNKNOWN`] stood for them.
    early: Vec<(SessionId, Role, Verdict)>,
    /// None of the awaited sessions can acknowledge.
    is_at_qos_0: bool,
    /// The outcome if no other session has a verdict that changes it.
    so_far: Outcome,
}

impl Tracked {
    /// Takes one session's verdict, and gives the outcome if that decides it.
    fn hear(&mut self, session: SessionId, role: Role, verdict: Verdict) -> Option<Outcome> {
        let awaited = &mut self.tracker.awaited;
        let Ok(place) = awaited.binary_search(&session) else {
            (self.early).extend((*awaited == [UNKNOWN]).then_some((session, role, verdict)));
            return None;
        };
        match verdict {
            Verdict::Failed => return Some(Outcome::Failed),
            Verdict::Superseded => return Some(Outcome::Superseded),
            // Otherwise the session has another subscription, whose copy it will acknowledge.
            Verdict::SentAtQos0 => return self.is_at_qos_0.then_some(Outcome::Forwarded),
            Verdict::Acknowledged => self.so_far = Outcome::Delivered,
            Verdict::Forwarded if self.so_far == Outcome::Unwanted => {
                self.so_far = Outcome::Forwarded
            }
            Verdict::Forwarded | Verdict::Declined => {}
        }
        awaited.remove(place);
        awaited.is_empty().then_some(self.so_far)
    }
}

impl Outcomes {
    pub fn check_room(&self) -> Result<(), Refusal> {
        if self.tracked.lock().len() < MOST_TRACKED {
            return Ok(());
        }
        Err(Refusal::new(
            Reason::Limit,
            format!("{MOST_TRACKED} messages wait for their outcome already"),
        ))
    }
}

impl Broker {
    pub(crate) async fn restore_trackers(self: &Arc<Self>) -> Result<(), StartError> {
        for (_, value) in self.store.scan(Space::Outcomes).await? {
            self.track(Tracker::decode(value).map_err(|_| StartError::Unreadable("a deadline"))?);
        }
        Ok(())
    }

    /// Once the message is stored, and before any subscriber can have it.
    pub(crate) fn track(self: &Arc<Self>, mut tracker: Tracker) {
        let (mut is_at_qos_0, mut is_device_ours) = (false, false);
        if let Some(mut takers) = tracker.takers.take() {
            self.look_for_device(&mut takers);
            is_device_ours = takers.is_device_ours;
            (tracker.awaited, is_at_qos_0) = takers.into_awaited();
        }
        if tracker.awaited.is_empty() {
            return self.conclude(tracker, Outcome::without_takers(is_device_ours));
        }
        let (broker, id) = (self.clone(), tracker.id);
        let left = Duration::from_millis(tracker.deadline_ms.saturating_sub(steady_ms()));
        let mut trackers = self.outcomes.tracked.lock();
        let timer = self.runtime.spawn(async move {
            tokio::time::sleep(left).await;
            let expired = broker.outcomes.tracked.lock().remove(&id);
            if let Some(Tracked { tracker, .. }) = expired {
                broker.conclude(tracker, Outcome::Expired);
            }
        });
        let (timer, early) = (timer.abort_handle(), Vec::new());
        trackers.insert(
            id,
            Tracked {
                tracker,
                timer,
                early,
                is_at_qos_0,
                so_far: Outcome::Unwanted,
            },
        );
    }

    /// A session has taken a tracked message, or never will.
    pub(crate) fn confirm(
        self: &Arc<Self>,
        tracking: Tracking,
        session: SessionId,
        verdict: Verdict,
    ) {
        if self.cluster().is_some() && !self.outcomes.tracked.lock().contains_key(&tracking.tracker)
        {
            return self.confirm_elsewhere(tracking, session, verdict);
        }
        self.confirm_here(tracking, session, verdict);
    }

    fn confirm_here(self: &Arc<Self>, tracking: Tracking, session: SessionId, verdict: Verdict) {
        let mut trackers = self.outcomes.tracked.lock();
        if let Some(tracked) = trackers.get_mut(&tracking.tracker)
            && let Some(outcome) = tracked.hear(session, tracking.role, verdict)
            && let Some(Tracked { tracker, timer, .. }) = trackers.remove(&tracking.tracker)
        {
            timer.abort();
            self.conclude(tracker, outcome);
        }
    }

    /// The message that tells is logged, which is the record of the outcome.
    fn conclude(self: &Arc<Self>, tracker: Tracker, outcome: Outcome) {
        let broker = self.clone();
        self.runtime.spawn(async move {
            let mut publisher = broker.publisher();
            if let Some(source) = &tracker.source {
                if let Some(verdict) = outcome.verdict() {
                    broker.return_verdict(source, verdict);
                }
            } else if let Some(recipient) = SessionKey::from_stored(&tracker.publisher) {
                metrics::counter!("pith_outcomes_total", "outcome" => outcome.name()).increment(1);
                let mut properties = Vec::new();
                write_user_property("publisher", &recipient.to_string(), &mut properties);
                write_user_property("topic", &tracker.topic, &mut properties);
                let (topic, word) = (format!("$outcome/{}", tracker.tag), outcome.name());
                publisher.tell(&recipient, &topic, word.as_bytes(), &properties, None);
            }
            publisher.record(Change::Delete(tracker.key()));
            publisher.flush().await;
        });
    }
}
