//! Reading the log, be it a single gateway's or a cluster's.

use std::sync::Arc;

use pith_filter::Filter;
use pith_store::{Offset, Page, RowId, StoreError};

use crate::{Broker, SessionKey, cluster::Pace, entry::Entry, table::RowKey};

type SoughtRow = (RowId, Arc<RowKey>, Arc<Filter>, Option<Arc<Pace>>);

/// What a reader of the log is after. The default is everything.
#[derive(Default, Clone)]
pub(crate) struct Sought {
    /// For a single gateway's log, which notes the rows.
    pub noted: Option<Vec<RowId>>,
    /// For a cluster's, which is matched again.
    pub rows: Option<Vec<SoughtRow>>,
    pub session: Option<SessionKey>,
}

impl Broker {
    /// One page of the log, whose messages name at least the rows that are sought.
    pub(crate) async fn read(
        &self,
        from: Offset,
        sought: Sought,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        match self.cluster() {
            None => self.store.read(from, sought.noted, max_bytes).await,
            Some(cluster) => self.read_cluster(cluster, from, sought, max_bytes).await,
        }
    }

    /// The batch that holds `offset`, or else the next that is stored.
    pub(crate) async fn read_entry(&self, offset: Offset) -> Result<Option<Entry>, StoreError> {
        let page = self.read(offset, Sought::default(), 0).await?;
        let record = page.records.into_iter().next();
        Ok(record.map(|record| Entry::from_log(record, &mut Vec::new())))
    }
}
