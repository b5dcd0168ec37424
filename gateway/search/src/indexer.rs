//! Fills the index from the log: on demand for a query, and then in the background, so that later
//! queries find it nearly complete.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use pith_plugin::{LogPage, Offset, Stored};
use tokio::{sync::MutexGuard, time::timeout};

use crate::{
    Error, Search,
    index::{Index, Part, Progress, Run},
    tokens,
};

const PAGE_BYTES: u64 = 512 << 10;
/// A page is at most this share of the index's limit, since its index may be five times its size.
const PAGE_SHARE: u64 = 64;
/// The messages in one run, which a query reads in full to find one of them.
const RUN_MESSAGES: u64 = 256;
const FOLLOW: Duration = Duration::from_secs(10);
/// How long a query waits for the index. The indexing goes on after the query gives up.
const INDEX_WAIT: Duration = Duration::from_secs(15);

/// Whether the part is known to describe this log, and not one that a restore has replaced.
#[derive(Default)]
pub struct Checked(bool);

impl Search {
    /// Follows the log with the parts that queries have needed, for as long as it is awaited.
    pub async fn run(self: Arc<Self>) {
        loop {
            for part in [Part::Runs, Part::Words] {
                if let Err(error) = self.follow(part).await {
                    tracing::warn!(%error, "history cannot be indexed");
                }
            }
            tokio::time::sleep(FOLLOW).await;
        }
    }

    async fn follow(self: &Arc<Self>, part: Part) -> Result<(), Error> {
        if !self.file.path.exists() || self.progress(part).await?.is_none() {
            return Ok(());
        }
        let end = self.context.log().settle().await?;
        let checked = self.filling[part as usize].lock().await;
        self.fill(part, end, checked).await?;
        let start = self.context.log().start().await?;
        self.with_index(move |index| index.trim(start)).await
    }

    async fn progress(self: &Arc<Self>, part: Part) -> Result<Option<Progress>, Error> {
        self.with_index(move |index| Ok(index.progress(part))).await
    }

    pub(crate) async fn catch_up(self: &Arc<Self>, part: Part, end: Offset) -> Result<(), Error> {
        let search = self.clone();
        let filling = tokio::spawn(async move {
            // The wait is limited, or each query during a long build would leave a task behind.
            let guard = timeout(INDEX_WAIT, search.filling[part as usize].lock()).await;
            let checked = guard.map_err(|_| Error::Behind)?;
            search.fill(part, end, checked).await
        });
        timeout(INDEX_WAIT, filling)
            .await
            .map_err(|_| Error::Behind)??
    }

    async fn fill(
        self: &Arc<Self>,
        part: Part,
        end: Offset,
        mut checked: MutexGuard<'_, Checked>,
    ) -> Result<(), Error> {
        let mut progress = self.progress(part).await?.unwrap_or_default();
        if !checked.0 && !self.is_of_this_log(progress).await? {
            progress = Progress::default();
            self.with_index(move |index| index.clear(part)).await?;
        }
        checked.0 = true;
        let page_bytes = (self.file.most_bytes / PAGE_SHARE).clamp(4096, PAGE_BYTES) as usize;
        while progress.next < end {
            let page = self.context.log().read(progress.next, page_bytes).await?;
            let add = move |index: &mut Index| {
                let found = Found::in_page(&page, part, progress);
                let added = (&found.runs[..], &found.texts[..]);
                index.add(part, progress.next, added, found.progress)?;
                Ok(found.progress)
            };
            progress = self.with_index(add).await?;
        }
        Ok(())
    }

    async fn is_of_this_log(&self, progress: Progress) -> Result<bool, Error> {
        let Some((offset, received_ms)) = progress.last else {
            return Ok(false);
        };
        let mut is_there = false;
        let page = self.context.log().read(offset, 0).await?;
        page.for_each(|stored| {
            is_there |= (stored.offset, stored.received_ms) == (offset, received_ms)
        });
        Ok(is_there && progress.next <= self.context.log().settle().await?)
    }
}

/// What one page of the log adds.
#[derive(Default)]
struct Found {
    runs: Vec<Run>,
    /// The topics of the last run.
    topics: HashSet<String>,
    /// The number of messages in the last run. A cluster's offsets have gaps, so they cannot give
    /// it.
    count: u64,
    texts: Vec<(Offset, String)>,
    progress: Progress,
}

impl Found {
    fn in_page(page: &LogPage, part: Part, before: Progress) -> Self {
        let mut found = Self {
            progress: Progress {
                next: page.next,
                ..before
            },
            ..Self::default()
        };
        page.for_each(|stored| {
            found.progress.last = Some((stored.offset, stored.received_ms));
            match part {
                Part::Runs => found.add_to_run(stored),
                Part::Words => {
                    let text = tokens::of_message(stored);
                    found.texts.extend(text.map(|text| (stored.offset, text)));
                }
            }
        });
        found
    }

    fn add_to_run(&mut self, stored: &mut Stored<'_>) {
        let (offset, received_ms, topic) = (stored.offset, stored.received_ms, stored.topic);
        if self.runs.is_empty() || self.count == RUN_MESSAGES {
            self.runs.push(Run {
                offsets: offset..offset,
                received_ms: [u64::MAX, 0],
                own_ms: [u64::MAX, 0],
                tokens: String::new(),
            });
            self.topics.clear();
            self.count = 0;
        }
        self.count += 1;
        let Some(run) = self.runs.last_mut() else {
            return;
        };
        run.offsets.end = offset + 1;
        let widened = |[earliest, latest]: [u64; 2], time| [earliest.min(time), latest.max(time)];
        run.received_ms = widened(run.received_ms, received_ms);
        run.own_ms = widened(run.own_ms, stored.content.time_ms());
        if !self.topics.contains(topic) {
            self.topics.insert(topic.to_owned());
            for token in tokens::of_topic(topic) {
                run.tokens.extend([&*token, " "]);
            }
        }
    }
}
