//! The limits that an operator can set.

pub use pith_plugin::ConnectionSlot;
pub use pith_plugin::{Limit, Limits, RateLimiter};
use std::sync::{Arc, atomic::Ordering};

use crate::{Broker, Refusal};

impl Broker {
    /// In a cluster, the most that a message may take with its topic and its properties.
    pub(crate) fn cluster_message_bytes(&self) -> Option<usize> {
        /// For the fixed parts of its stored form, and the members of share groups that it names.
        const SPARE_BYTES: usize = 4096;
        Some(
            self.cluster()?
                .max_record_bytes()
                .saturating_sub(SPARE_BYTES),
        )
    }

    /// The largest packet that a client is told it may send.
    pub fn announced_packet_bytes(&self) -> u32 {
        let in_cluster = (self.cluster_message_bytes()).and_then(|most| u32::try_from(most).ok());
        (self.limits().packet_bytes).min(in_cluster.unwrap_or(u32::MAX))
    }

    pub fn connection(self: &Arc<Self>, protocol: &'static str) -> Result<ConnectionSlot, Refusal> {
        let limit = self.limits().connections;
        let take = |open: usize| (open < limit).then_some(open + 1);
        self.connections
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| Limit::Connections.refuse(limit))?;
        let gauge = metrics::gauge!("pith_connections", "protocol" => protocol);
        gauge.increment(1);
        Ok(Box::new(Slot {
            broker: self.clone(),
            gauge,
        }))
    }
}

struct Slot {
    broker: Arc<Broker>,
    gauge: metrics::Gauge,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.broker.connections.fetch_sub(1, Ordering::Relaxed);
        self.gauge.decrement(1);
    }
}
