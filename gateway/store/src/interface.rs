//! What the broker asks of a store, whether that is embedded or a cluster.
//!
//! A message and the state that goes with it are one [`Write`], so that a crash cannot keep one and
//! lose the other.

use bytes::Bytes;
pub use pith_plugin::{Change, Key, MAX_NAME_BYTES, Offset, Pending, Space, StoreError};
use tokio::sync::oneshot;

use crate::{Cluster, StoreConfig};

/// Names a route: an entry of the subscription table.
pub type RouteId = u64;

/// Is called with a write's outcome: its record's offset or, if it has none, the log's end.
pub type Done = Box<dyn FnOnce(Result<Offset, StoreError>) + Send>;

/// One log of messages, and keyed state that changes atomically with it.
pub trait Store: Send + Sync + 'static {
    /// Queues a write and returns at once; callers bound what they have outstanding.
    ///
    /// Writes apply, and their `done` is called, one at a time in the order of submission.
    /// A cluster keeps that order among changes, and among the messages of one publisher. In
    /// any store, an empty write finishes after all that came before it.
    /// `done` is never called from within `submit`, and may itself submit.
    /// When a write fails for want of a disk, so do all that were queued behind it.
    fn submit(&self, write: Write, done: Done);

    /// The offset after the last finished record. It has moved by the time `done` is called. In a
    /// cluster it moves only as this gateway reads the log.
    fn end(&self) -> Offset;

    /// The end, once it is past all that was submitted here, or finished at any gateway, before
    /// the call.
    fn settle(&self) -> Pending<'_, Offset> {
        let written = self.write(Write::default());
        Box::pin(async move {
            // A store that cannot be written can still be read.
            let _ = written.await;
            Ok(self.end())
        })
    }

    /// Submits at once; the future is the outcome.
    fn write(&self, write: Write) -> Pending<'static, Offset> {
        let (done, outcome) = oneshot::channel();
        self.submit(write, Box::new(|outcome| drop(done.send(outcome))));
        let closed = |_| StoreError::Unavailable("it has been closed".into());
        Box::pin(async move { outcome.await.map_err(closed)? })
    }

    /// `None` for a store that one gateway has to itself.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }

    /// The share of `store.max_bytes` that this gateway's index of history may take.
    fn most_search_bytes(&self) -> u64 {
        StoreConfig::default().most_search_bytes()
    }

    /// False from a failed write until the store has recovered.
    fn is_writable(&self) -> bool;

    /// Finished records in order, starting with the one that holds `from`: at least one if there is
    /// any, and no more once they pass `max_bytes`. With `routes`, it gives only the records that
    /// matched one of those routes, at a cost that does not depend on the rest of the log. A
    /// cluster has no such index, so it gives every record, as does a single gateway where its
    /// index is damaged. Damaged records are counted, logged and skipped.
    fn read(
        &self,
        from: Offset,
        routes: Option<Vec<RouteId>>,
        max_bytes: usize,
    ) -> Pending<'_, Page>;

    /// How many messages matched these routes, in the records that reach `from` or beyond.
    fn backlog(&self, from: Offset, routes: Vec<RouteId>) -> Pending<'_, u64>;

    /// The [`Self::backlog`] of each of these routes from its offset. A store that reads an index
    /// does so once for each route, however many offsets are asked for.
    fn backlogs(&self, sought: Vec<(RouteId, Offset)>) -> Pending<'_, Vec<u64>> {
        Box::pin(async move {
            let mut counts = Vec::with_capacity(sought.len());
            for (route, from) in sought {
                counts.push(self.backlog(from, vec![route]).await?);
            }
            Ok(counts)
        })
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>>;

    /// Every name and value in a space, in order of name.
    fn scan(&self, space: Space) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        self.scan_under(space.key(""))
    }

    /// Like [`Self::scan`], for the names that start with that of `prefix`.
    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>>;

    /// The most that one message in its stored form, or one value with its name, may take.
    fn max_record_bytes(&self) -> usize {
        usize::MAX
    }
}

/// Applied whole or not at all.
#[derive(Debug, Default)]
pub struct Write {
    pub append: Option<Append>,
    pub changes: Vec<Change>,
    /// Finish only once this write, and all before it, would survive a power cut.
    pub sync: bool,
}

/// A batch of messages, which takes `count` offsets.
#[derive(Debug)]
pub struct Append {
    pub count: u32,
    pub bytes: Bytes,
    /// The durable routes that the batch matched, each once, with its number of matches.
    pub routes: Vec<(RouteId, u32)>,
    /// For a cluster, which files by topic: `bytes` cut into runs, each a record of its own.
    pub runs: Vec<Run>,
}

/// Consecutive messages of one publisher on one topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// Any number that stands for the publisher.
    pub publisher: u64,
    pub topic: String,
    /// Up to [`Run::MOST_MESSAGES`].
    pub count: u32,
    pub bytes: Bytes,
}

impl Run {
    pub const MOST_MESSAGES: u32 = 256;
    /// Only a run of one message is larger.
    pub const MOST_BYTES: usize = 256 << 10;
}

#[derive(Debug)]
pub struct Page {
    pub records: Vec<Record>,
    /// Where to read on: nothing that was asked for lies between `from` and here but `records`.
    pub next: Offset,
    /// Retention has removed records at or after `from`.
    pub trimmed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The offset of the first message.
    pub offset: Offset,
    pub count: u32,
    pub bytes: Bytes,
}

/// A store's keyed state, as plugins see it.
pub struct StateOf<S>(pub S);

impl<S: std::ops::Deref<Target: Store> + Send + Sync> pith_plugin::State for StateOf<S> {
    fn write(&self, changes: Vec<Change>, sync: bool) -> Pending<'static, ()> {
        let written = self.0.write(Write {
            append: None,
            changes,
            sync,
        });
        Box::pin(async { written.await.map(drop) })
    }

    fn get(&self, key: Key) -> Pending<'_, Option<Bytes>> {
        self.0.get(key)
    }

    fn scan_under(&self, prefix: Key) -> Pending<'_, Vec<(Bytes, Bytes)>> {
        self.0.scan_under(prefix)
    }

    fn is_writable(&self) -> bool {
        self.0.is_writable()
    }

    fn max_record_bytes(&self) -> usize {
        self.0.max_record_bytes()
    }
}
