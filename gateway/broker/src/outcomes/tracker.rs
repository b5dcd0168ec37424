//! One tracked message: its stored record, and how the sessions' verdicts add up to its outcome.
//!
//! A link's own acknowledgement says only that the next tier has a message. So a tracked message
//! crosses a link with a [`Ticket`]. The gateway that receives it tracks it too, and sends its
//! verdict back under that ticket. A verdict that is lost on the way makes the outcome `expired`.

use pith_plugin::{Change, GatewayId, Key, Reservation, Space, Ticket, Verdict};
use prost::Message as _;
use tokio::task::AbortHandle;

use super::addressees::Addressees;
use crate::routes::{Role, SessionId};

/// Awaited in the place of the sessions at gateways that have not named theirs.
pub(crate) const UNKNOWN: SessionId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Delivered,
    /// The deadline came first.
    Expired,
    /// An addressee cannot take it.
    Failed,
    /// No addressee is here. The publisher is told `failed`, but another tier may have one.
    Unwanted,
    /// A newer message replaced it in a `$latest/` subscription.
    Superseded,
    /// The message was sent only at QoS 0, which nobody acknowledges.
    Forwarded,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Expired => "expired",
            Self::Failed | Self::Unwanted => "failed",
            Self::Superseded => "superseded",
            Self::Forwarded => "forwarded",
        }
    }

    /// The verdict for the gateway that the message came from. That gateway has a deadline of its
    /// own, so it is not told of expiry.
    pub fn verdict(self) -> Option<Verdict> {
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
    pub fn without_addressees(is_device_ours: bool) -> Self {
        match is_device_ours {
            true => Self::Failed,
            false => Self::Unwanted,
        }
    }
}

/// Ties a delivery to the tracker of its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tracking {
    pub tracker: u64,
    pub role: Role,
}

/// What one session said of a tracked message. Gateways pass it to each other in this form.
#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Confirmation {
    #[prost(fixed64, tag = "1")]
    pub tracker: u64,
    #[prost(fixed64, tag = "2")]
    pub session: SessionId,
    #[prost(enumeration = "Verdict", tag = "3")]
    pub verdict: i32,
    #[prost(bool, tag = "4")]
    pub is_link: bool,
}

/// Where a verdict goes back to.
#[derive(Clone, prost::Message)]
pub(crate) struct Source {
    #[prost(string, tag = "1")]
    pub gateway: String,
    #[prost(message, required, tag = "2")]
    pub ticket: Ticket,
}

/// The record of a tracked message, stored in the same write. Confirmations are not stored, so a
/// crash forgets them, and the outcome errs toward `expired`.
#[derive(Clone, prost::Message)]
pub(crate) struct Tracker {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// A session's key as it is stored.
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
    /// In a cluster, the gateway that tracks the message.
    #[prost(fixed64, optional, tag = "7")]
    pub gateway: Option<GatewayId>,
    /// What admission found, until `awaited` is chosen from it.
    #[prost(message, optional, tag = "8")]
    pub addressees: Option<Addressees>,
    /// For a message from another tier, which is told in the place of a publisher.
    #[prost(message, optional, tag = "9")]
    pub source: Option<Source>,
}

impl Tracker {
    pub fn key(&self) -> Key {
        Space::Outcomes.key(self.id.to_be_bytes().to_vec())
    }

    pub fn change(&self) -> Change {
        Change::Put(self.key(), self.encode_to_vec().into())
    }
}

pub(super) struct Tracked {
    pub tracker: Tracker,
    timer: AbortHandle,
    /// What sessions said while [`UNKNOWN`] stood for them.
    pub early: Vec<Confirmation>,
    /// None of the awaited sessions can acknowledge.
    pub is_at_qos_0: bool,
    /// The outcome if no other session has a verdict that changes it.
    so_far: Outcome,
    _memory: Reservation,
}

impl Tracked {
    pub fn new(
        tracker: Tracker,
        timer: AbortHandle,
        is_at_qos_0: bool,
        memory: Reservation,
    ) -> Self {
        Self {
            _memory: memory,
            tracker,
            timer,
            early: Vec::new(),
            is_at_qos_0,
            so_far: Outcome::Unwanted,
        }
    }

    pub fn stop(self) -> Tracker {
        self.timer.abort();
        self.tracker
    }

    /// Takes one session's verdict, and gives the outcome if that decides it.
    pub fn hear(&mut self, said: Confirmation) -> Option<Outcome> {
        let awaited = &mut self.tracker.awaited;
        let Ok(place) = awaited.binary_search(&said.session) else {
            (self.early).extend((*awaited == [UNKNOWN]).then_some(said));
            return None;
        };
        match said.verdict() {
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
