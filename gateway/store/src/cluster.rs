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

    /// The wanted records from [`Store::end`] on, whichever gateway wrote them. From this call
    /// on, only [`Self::advance`] moves the end.
    fn follow(&self) -> mpsc::Receiver<Step>;

    /// Moves the end. False if the step was read for other filters: the rest of it is then to be
    /// left, and comes again.
    fn advance(&self, epoch: u64, end: Offset) -> bool;

    /// Nothing on this topic filter is missed from the present end on.
    fn want(&self, filter: &str);

    /// Gives up all other filters.
    fn want_only(&self, filters: &mut dyn Iterator<Item = &str>);
}

#[derive(Debug)]
pub struct Step {
    pub epoch: u64,
    pub records: Vec<Record>,
    /// Nothing else that is wanted lies before this.
    pub next: Offset,
}
