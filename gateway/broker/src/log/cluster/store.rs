//! A handle on a store that is known to be a cluster's, for the tasks of the cluster's log.

use std::{ops::Deref, sync::Arc};

use pith_store::{Cluster, Store};

#[derive(Clone)]
pub(crate) struct ClusterStore(Arc<dyn Store>);

impl ClusterStore {
    /// `None` for a store that one gateway has to itself.
    pub fn of(store: &Arc<dyn Store>) -> Option<Self> {
        store.cluster().map(|_| Self(store.clone()))
    }
}

impl Deref for ClusterStore {
    type Target = dyn Cluster;

    fn deref(&self) -> &dyn Cluster {
        self.0.cluster().expect("a store stays a cluster's")
    }
}
