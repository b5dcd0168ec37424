//! Gives `changed` and `every` the same verdicts in a backlog as they gave live.
//!
//! A single gateway's log records which rows each message matched, and a cluster's does not. But
//! the verdicts follow from the log and from the offsets at which the filter started again, so a
//! reader replays the log from the last such offset. A row keeps its latest verdicts, which spares
//! short backlogs the replay.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use parking_lot::Mutex;
use pith_filter::Filter;
use pith_model::Reading;
use pith_store::{Cluster, Offset, Record, StoreError};

use super::incoming::Logged;
use crate::{Broker, message::messages_of, table::RowKey};

const MOST_RESTARTS: usize = 256;
const MOST_LIVE_VERDICTS: usize = 1024;
const MOST_REPLAYED_VERDICTS: usize = 65_536;
const PAGE_BYTES: usize = 256 << 10;
/// A client waits while its filter's memory is rebuilt. Past this, the filter starts again.
const MOST_RESUMED_BYTES: usize = 2 << 20;

/// The offsets of all messages that passed, from `from` on.
struct Verdicts {
    from: Offset,
    passed: VecDeque<Offset>,
}

impl Verdicts {
    fn new(from: Offset) -> Self {
        let passed = VecDeque::new();
        Self { from, passed }
    }

    fn note(&mut self, offset: Offset, most: usize) {
        if self.passed.len() == most
            && let Some(oldest) = self.passed.pop_front()
        {
            self.from = oldest + 1;
        }
        self.passed.push_back(offset);
    }

    fn within(&self, span: Range<Offset>) -> impl Iterator<Item = Offset> {
        let start = self.passed.partition_point(|&offset| offset < span.start);
        (self.passed.range(start..).copied()).take_while(move |&offset| offset < span.end)
    }
}

/// What one row's filter has done at this gateway.
pub(crate) struct RowPace(Mutex<History>);

struct History {
    /// The offsets at which the filter forgot everything, oldest first.
    restarts: VecDeque<Offset>,
    verdicts: Verdicts,
    /// The row was made for a session from another gateway, and may yet get that one's memory.
    is_resumable: bool,
}

impl RowPace {
    /// `earlier` has the restarts that a subscription brings from another gateway.
    pub fn new(end: Offset, earlier: &[Offset]) -> Self {
        Self(Mutex::new(History {
            restarts: [end].into(),
            verdicts: Verdicts::new(end),
            is_resumable: !earlier.is_empty(),
        }))
    }

    /// Notes a further subscription, and says whether the filter must start again for it. It need
    /// not for one whose own filter started at the same offset, and so remembers the same.
    pub fn join(&self, end: Offset, earlier: &[Offset]) -> bool {
        let mut history = self.0.lock();
        if history.restarts.back() == earlier.last() {
            return false;
        }
        history.is_resumable = false;
        if history.restarts.back() != Some(&end) {
            if history.restarts.len() == MOST_RESTARTS {
                history.restarts.pop_front();
            }
            history.restarts.push_back(end);
        }
        true
    }

    pub fn note_passed(&self, offset: Offset) {
        self.0.lock().verdicts.note(offset, MOST_LIVE_VERDICTS);
    }
}

/// The verdicts of one subscription, or of one watch.
pub(crate) struct Pace {
    /// The restarts before it came to this gateway.
    earlier: Vec<Offset>,
    /// Its row, and the offset from which that row's history is its own.
    row: Option<(Arc<RowPace>, Offset)>,
    replay: tokio::sync::Mutex<Option<Replay>>,
}

impl Pace {
    pub fn new(earlier: Vec<Offset>, row: Option<(Arc<RowPace>, Offset)>) -> Arc<Self> {
        Arc::new(Self {
            earlier,
            row,
            replay: tokio::sync::Mutex::default(),
        })
    }

    /// The restarts that the verdicts from `offset` on depend on, to be stored with a session.
    pub fn restarts_from(&self, offset: Offset) -> Vec<Offset> {
        let mut restarts = self.earlier.clone();
        if let Some((row, joined_at)) = &self.row {
            restarts.extend(row.0.lock().restarts.iter().filter(|&at| at >= joined_at));
        }
        let after = restarts.partition_point(|&at| at <= offset);
        let first = after.saturating_sub(1);
        restarts.split_off(first.max(restarts.len().saturating_sub(MOST_RESTARTS)))
    }

    /// The live verdicts within `span`, and the offset from which there are any.
    fn live(&self, span: &Range<Offset>) -> (Vec<Offset>, Offset) {
        let Some((row, joined_at)) = &self.row else {
            return (Vec::new(), Offset::MAX);
        };
        let verdicts = &row.0.lock().verdicts;
        let from = verdicts.from.max(*joined_at);
        (
            verdicts.within(from.max(span.start)..span.end).collect(),
            from,
        )
    }
}

/// A filter of its own, which is shown the log in order.
struct Replay {
    filter: Filter,
    next: Offset,
    verdicts: Verdicts,
}

impl Replay {
    fn new(filter: &Filter, from: Offset) -> Self {
        Self {
            filter: filter.clone(),
            next: from,
            verdicts: Verdicts::new(from),
        }
    }

    fn move_to(&mut self, next: Offset, restarts: &[Offset]) {
        if restarts.iter().any(|at| (self.next..next).contains(at)) {
            self.filter.forget();
        }
        self.next = self.next.max(next);
    }

    /// `records` has all that lies between `self.next` and `end` on the filter's topics.
    fn judge(&mut self, broker: &Broker, records: &[Record], end: Offset, restarts: &[Offset]) {
        let (rules, mut reading) = (broker.rules(), Reading::default());
        for record in records {
            for (offset, (_, message)) in (record.offset..).zip(messages_of(&record.bytes)) {
                if offset < self.next {
                    continue;
                }
                self.move_to(offset + 1, restarts);
                let subject = Logged::new(message, &rules, &mut reading).live_subject();
                if subject.is_some_and(|subject| self.filter.matches(&subject)) {
                    self.verdicts.note(offset, MOST_REPLAYED_VERDICTS);
                }
            }
        }
        self.move_to(end, restarts);
    }

    /// Judges one more page of the log, but no record from `until` on. Gives the bytes read.
    async fn read_on(
        &mut self,
        broker: &Broker,
        cluster: &dyn Cluster,
        until: Offset,
        restarts: &[Offset],
    ) -> Result<usize, StoreError> {
        let topics = vec![self.filter.topic_filter().to_owned()];
        let mut page = cluster.read_topics(self.next, topics, PAGE_BYTES).await?;
        page.records.retain(|record| record.offset < until);
        broker.learn_schemas(cluster, &page.records).await?;
        self.judge(broker, &page.records, page.next.min(until), restarts);
        Ok(page.records.iter().map(|record| record.bytes.len()).sum())
    }
}

impl Broker {
    /// The offsets, in order, at which `filter` let a message of this page through.
    pub(super) async fn paced_offsets(
        &self,
        cluster: &dyn Cluster,
        (pace, filter): (&Pace, &Filter),
        records: &[Record],
        span: Range<Offset>,
    ) -> Result<Vec<Offset>, StoreError> {
        // The end moves before its record is matched, and both happen under this lock.
        drop(self.table.write());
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
            replay.read_on(self, cluster, span.start, &restarts).await?;
        }
        replay.judge(self, records, span.end, &restarts);
        let replayed = replay.verdicts.within(span.start..span.end.min(live_from));
        Ok(replayed.chain(live).collect())
    }

    /// Gives the new row of a session from another gateway the memory that it had there.
    /// Cancel-safe: until the last step, the row simply counts as having started again.
    pub(crate) async fn resume_pace(
        &self,
        cluster: &dyn Cluster,
        key: &RowKey,
        (pace, filter): (&Pace, &Filter),
    ) -> Result<(), StoreError> {
        let (Some((row, _)), Some(&start)) = (&pace.row, pace.earlier.last()) else {
            return Ok(());
        };
        if !row.0.lock().is_resumable {
            return Ok(());
        }
        let (mut replay, mut bytes) = (Replay::new(filter, start), 0);
        let (mut until, mut pause) = (cluster.end(), None);
        // Most is read while messages flow. The rest is read while the end stands still.
        while replay.next < until || pause.is_none() {
            if bytes > MOST_RESUMED_BYTES {
                return Ok(());
            } else if replay.next < until {
                bytes += replay.read_on(self, cluster, until, &[]).await?;
            } else {
                let following = self.table.read().following.clone();
                pause = Some(following.lock_owned().await);
                until = cluster.end();
            }
        }
        let mut table = self.table.write();
        let mut history = row.0.lock();
        if history.is_resumable {
            *history = History {
                restarts: [start].into(),
                verdicts: Verdicts::new(until),
                is_resumable: false,
            };
            table.replace_filter(key, replay.filter);
        }
        Ok(())
    }
}
