//! Outcomes across tiers, for the links between gateways.
//!
//! A link's own acknowledgement says only that the next gateway has a message. So a tracked
//! message crosses with a [`Ticket`]. The gateway that receives it tracks it too, and sends its
//! verdict back under that ticket. A verdict that is lost on the way makes the outcome `expired`.

pub use pith_plugin::Ticket;
use std::sync::Arc;

use super::{Role, Tracking, Verdict};
use crate::Broker;

/// Where a verdict goes back to.
#[derive(Clone, prost::Message)]
pub(crate) struct Source {
    #[prost(string, tag = "1")]
    pub gateway: String,
    #[prost(message, required, tag = "2")]
    pub ticket: Ticket,
}

/// Is given the name of the source, and no lock of the broker's is held meanwhile.
pub(super) type ReturnPath = Arc<dyn Fn(&str, Ticket, Verdict) + Send + Sync>;

impl Broker {
    /// Sets how a verdict returns to the gateway that a message came from.
    pub fn return_verdicts_by(&self, send: impl Fn(&str, Ticket, Verdict) + Send + Sync + 'static) {
        *self.outcomes.return_path.lock() = Some(Arc::new(send));
    }

    /// Takes another gateway's verdict on a message that was published here.
    pub fn take_verdict(self: &Arc<Self>, ticket: Ticket, verdict: Verdict) {
        let tracking = Tracking {
            tracker: ticket.tracker,
            role: Role::Link,
        };
        self.confirm(tracking, ticket.session, verdict);
    }

    pub(super) fn return_verdict(&self, source: &Source, verdict: Verdict) {
        let send = self.outcomes.return_path.lock().clone();
        if let Some(send) = send {
            send(&source.gateway, source.ticket, verdict);
        }
    }
}
