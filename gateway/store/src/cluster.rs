//! What a store offers beyond [`Store`] when several gateways share it.

pub use pith_plugin::{Answerer, Coordinator, GatewayId, Lease, Mirror, OnHandoverRequest};
use tokio::sync::mpsc;

use crate::{Offset, Page, Pending, Record, Store};

/// Calls that need the cluster give up after some seconds without it.
pub trait Cluster: Store + Coordinator {
    /// Like [`Store::read`], for the records on these topic filters, and perhaps some others.
    fn read_topics(
        &self,
        from: Offset,
        filters: Vec<String>,
        max_bytes: usize,
    ) -> Pending<'_, Page>;

    /// Streams the records on the wanted topic filters from [`Store::end`] on, whichever gateway
    /// wrote them. After this call, only [`Self::advance`] moves the end.
    fn follow(&self) -> mpsc::Receiver<Step>;

    /// Moves the end. Returns false if the wanted filters have changed since `epoch`. The caller
    /// then drops the rest of that step, whose records will be read again.
    fn advance(&self, epoch: u64, end: Offset) -> bool;

    /// Adds a topic filter to those that [`Self::follow`] reads, from the present end on.
    fn want(&self, filter: &str);

    /// Replaces the wanted topic filters.
    fn want_only(&self, filters: &mut dyn Iterator<Item = &str>);
}

#[derive(Debug)]
pub struct Step {
    pub epoch: u64,
    pub records: Vec<Record>,
    /// No wanted record before this offset is still to come.
    pub next: Offset,
}
