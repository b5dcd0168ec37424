//! Finds messages in history by topic, time and keywords.
//!
//! The log stays the only copy. `index` is SQLite's full-text index of it, which says where to
//! read; `indexer` fills that, from the first query that needs it, and `query` reads the log.
//! `by_reading` puts what it reads in the order of the readings' own times.

mod by_reading;
mod index;
mod indexer;
mod keywords;
mod query;
mod shard;
mod times;
mod tokens;

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pith_plugin::Context;
use rusqlite::ErrorCode;

use crate::index::Index;
pub use crate::{
    by_reading::{PageSize, TimeCursor},
    keywords::Keywords,
    query::{Cursor, Query},
    times::{By, Times},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] pith_plugin::StoreError),
    #[error("the search index has failed: {0}")]
    Index(#[from] rusqlite::Error),
    #[error("the search has been interrupted")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error("the search index is being built; try again shortly")]
    Behind,
    #[error(
        "ordering by reading would look at more than {0} messages; narrow `topic`, `from` or `to`"
    )]
    TooBroad(u64),
}

/// The index's file. It holds nothing that cannot be made again from the log.
struct IndexFile {
    path: PathBuf,
    /// Past this, the index gives up the oldest messages, and queries read those from the log.
    most_bytes: u64,
}

pub struct Search {
    context: Context,
    file: IndexFile,
    /// Opened by the first query, so that a gateway which nobody searches pays nothing.
    index: Mutex<Option<Index>>,
    /// Held while a part of the index is being filled.
    filling: [tokio::sync::Mutex<indexer::Checked>; 2],
}

impl Search {
    pub fn new(context: Context, path: PathBuf) -> Arc<Self> {
        let most_bytes = context.log().most_search_bytes();
        Arc::new(Self {
            context,
            file: IndexFile { path, most_bytes },
            index: Mutex::default(),
            filling: Default::default(),
        })
    }

    /// If the index turns out damaged, `work` is done once more on an empty one.
    async fn with_index<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&mut Index) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let search = self.clone();
        let work = move || {
            let mut slot = search.index.lock();
            match search.attempt(&mut slot, &work) {
                Err(_) if slot.is_none() => search.attempt(&mut slot, &work),
                outcome => outcome,
            }
        };
        Ok(tokio::task::spawn_blocking(work).await??)
    }

    fn attempt<T>(
        &self,
        slot: &mut Option<Index>,
        work: impl Fn(&mut Index) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let index = match slot {
            Some(index) => index,
            None => slot.insert(Index::open(&self.file.path, self.file.most_bytes)?),
        };
        let outcome = work(index);
        // SQLite's general error is about the query, and says nothing of the file.
        if let Err(error) = &outcome
            && (index.is_changing || error.sqlite_error_code() != Some(ErrorCode::Unknown))
        {
            *slot = None;
            Index::discard(&self.file.path, error);
        }
        outcome
    }
}
