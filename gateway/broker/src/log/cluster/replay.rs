//! Replays the cluster's log through a filter with `changed` or `every`, to learn the verdicts that
//! it gave live. `routes::pace` explains why that gives the same verdicts, and keeps the state.

use std::ops::Range;

use pith_model::Reading;
use pith_plugin::{Offset, StoreError, off_thread_if};
use pith_store::{Cluster, Record};
use tokio::sync::Mutex;

use super::logged::{Logged, learn_schemas};
use crate::{
    message::messages_of,
    parts::Parts,
    routes::{Binding, pace::Replay},
};

const MOST_REPLAYED_VERDICTS: usize = 65_536;
const PAGE_BYTES: usize = 256 << 10;
/// The most that is read to rebuild a filter's memory, since a client waits. Past this, the filter
/// starts again.
const MOST_RESUMED_BYTES: usize = 2 << 20;

/// The offsets in `span`, in order, at which the binding's `changed` or `every` let a message of
/// these records through. There are none for a filter without those.
pub(super) async fn passed(
    parts: &Parts,
    cluster: &dyn Cluster,
    binding: &Binding,
    records: &[Record],
    span: Range<Offset>,
) -> Result<Vec<Offset>, StoreError> {
    let Binding {
        pace: Some(pace),
        filter,
        ..
    } = binding
    else {
        return Ok(Vec::new());
    };
    // The end moves before its record is matched, and both happen under this lock.
    drop(parts.routes.write());
    let (live, live_from) = pace.live(&span);
    let mut slot = pace.replay.lock().await;
    if span.start >= live_from {
        *slot = None;
        return Ok(live);
    }
    let restarts = pace.restarts_from(span.start);
    let start = restarts
        .first()
        .map_or(span.start, |&at| at.min(span.start));
    slot.take_if(|replay| replay.verdicts.from > span.start || replay.next < start);
    let replay = slot.get_or_insert_with(|| Replay::new(filter, start));
    while replay.next < span.start {
        replay
            .read_on(parts, cluster, span.start, &restarts)
            .await?;
    }
    replay.judge(parts, records, span.end, &restarts);
    let replayed = replay.verdicts.within(span.start..span.end.min(live_from));
    Ok(replayed.chain(live).collect())
}

/// Gives the new route of a session from another gateway the memory that its filter had there.
/// This is cancel-safe: until the last step, the filter simply counts as having started again.
pub(super) async fn resume(
    parts: &Parts,
    cluster: &dyn Cluster,
    following: &Mutex<()>,
    binding: &Binding,
) -> Result<(), StoreError> {
    let Some(pace) = &binding.pace else {
        return Ok(());
    };
    let route = pace
        .route
        .as_ref()
        .filter(|(route, _)| route.is_resumable());
    let (Some((route, _)), Some(&start)) = (route, pace.earlier.last()) else {
        return Ok(());
    };
    let (mut replay, mut bytes) = (Replay::new(&binding.filter, start), 0);
    let (mut until, mut pause) = (cluster.end(), None);
    // Most is read while messages flow. The rest is read while the end stands still.
    while replay.next < until || pause.is_none() {
        if bytes > MOST_RESUMED_BYTES {
            return Ok(());
        } else if replay.next < until {
            bytes += replay.read_on(parts, cluster, until, &[]).await?;
        } else {
            pause = Some(following.lock().await);
            until = cluster.end();
        }
    }
    let mut table = parts.routes.write();
    if route.resume(start, until) {
        table.replace_filter(&binding.key, replay.filter);
    }
    Ok(())
}

impl Replay {
    /// `records` has all that lies between `self.next` and `end` on the filter's topics.
    fn judge(&mut self, parts: &Parts, records: &[Record], end: Offset, restarts: &[Offset]) {
        let (rules, mut reading) = (parts.routes.rules(), Reading::default());
        off_thread_if(!records.is_empty(), || {
            for record in records {
                for (offset, (_, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
                    if offset < self.next {
                        continue;
                    }
                    self.move_to(offset + 1, restarts);
                    let subject = Logged::new(message, &rules, &mut reading).subject(true);
                    if subject.is_some_and(|subject| self.filter.matches(&subject)) {
                        self.verdicts.note(offset, MOST_REPLAYED_VERDICTS);
                    }
                }
            }
        });
        self.move_to(end, restarts);
    }

    /// Judges one more page of the log, but no record from `until` on. Gives the bytes read.
    async fn read_on(
        &mut self,
        parts: &Parts,
        cluster: &dyn Cluster,
        until: Offset,
        restarts: &[Offset],
    ) -> Result<usize, StoreError> {
        let topics = vec![self.filter.topic_filter().to_owned()];
        let mut page = cluster.read_topics(self.next, topics, PAGE_BYTES).await?;
        page.records.retain(|record| record.offset < until);
        learn_schemas(parts, cluster, &page.records).await?;
        self.judge(parts, &page.records, page.next.min(until), restarts);
        Ok(page.records.iter().map(|record| record.bytes.len()).sum())
    }
}
