//! The log as readers other than sessions see it: by offset, and through watches.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use pith_access::Identity;
use pith_clock::Checkpoint;
use pith_filter::{Filter, Format, Selector};
use pith_model::Reading;
use pith_plugin::{Content, LogPage, Records, Stored};
use pith_store::{Offset, Record, RowId, StoreError, Write};
use tokio::sync::Notify;

use crate::{
    Broker, Extras,
    broker::Rules,
    cluster::Pace,
    log::Sought,
    message::{Head, Message},
    render,
    table::{Holder, RowKey},
};

/// Sets watches' row ids apart from those that the table gives out.
const WATCH: RowId = 1 << 62;
/// Notes a batch that was matched before the latest watch was made, and logged after it.
pub(crate) const UNSURE: RowId = 1 << 63;

#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<RowId, Arc<Notify>>>);

impl Watches {
    pub fn wake(&self, rows: &[RowId]) {
        if rows.is_empty() {
            return;
        }
        let watches = self.0.lock();
        if rows.contains(&UNSURE) {
            watches.values().for_each(|watch| watch.notify_waiters());
        }
        rows.iter()
            .filter_map(|row| watches.get(row))
            .for_each(|watch| watch.notify_waiters());
    }
}

pub(crate) fn is_watch(row: RowId) -> bool {
    row >= WATCH
}

/// While it is held, all that matches is logged, and noted so that it can be read on its own.
pub struct Watch {
    /// From here on, [`Broker::read_log`] with this watch misses nothing.
    pub since: Offset,
    broker: Arc<Broker>,
    key: Arc<RowKey>,
    row: RowId,
    filter: Arc<Filter>,
    made: Checkpoint,
    /// Only a cluster has this, for a filter with `changed` or `every`.
    pace: Option<Arc<Pace>>,
    changed: Arc<Notify>,
}

impl pith_plugin::DynWatch for Watch {
    fn start_at(&mut self, since: Offset) {
        if self.pace.is_some() {
            self.pace = Some(Pace::new(vec![since], None));
        }
    }

    fn is_costly_to_replace(&self) -> bool {
        self.pace.is_some()
    }

    fn since(&self) -> Offset {
        self.since
    }

    fn changed(&self) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(self.changed.notified())
    }

    fn read(&self, from: Offset, max_bytes: usize) -> pith_plugin::Pending<'_, LogPage> {
        Box::pin(self.broker.read_log(from, Some(self), max_bytes))
    }
}

impl Watch {
    fn reach(&self) -> Reach {
        Reach {
            row: self.row,
            filter: self.filter.clone(),
            since: self.since,
            is_named_always: self.broker.cluster().is_some(),
            // After a step back, newer messages have times before the one that was noted.
            made_ms: (self.made.wall_ms).min(pith_clock::to_wall(self.made.steady_ms)),
        }
    }
}

/// What a page needs to tell a watch's messages from the others in their records.
struct Reach {
    row: RowId,
    filter: Arc<Filter>,
    since: Offset,
    made_ms: u64,
    /// A cluster matches a page as it is read, so even older messages name the row.
    is_named_always: bool,
}

impl Reach {
    /// Whether the message was matched before the watch existed, and so cannot name its row.
    fn is_older(&self, stored: &Stored<'_>) -> bool {
        !self.is_named_always && (stored.offset < self.since || stored.received_ms <= self.made_ms)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut table = self.broker.table.write();
        table.unwatch(&self.key, self.row);
        self.broker.meters.rows.set(table.len() as f64);
        // One that replaces this watch under the same id shares the entry.
        let mut watches = self.broker.watches.0.lock();
        if Arc::strong_count(&self.changed) == 2 {
            watches.remove(&self.row);
        }
        self.changed = Arc::default();
    }
}

impl Broker {
    /// `id` is the caller's own, below 2^62, and the same again after a restart.
    pub async fn watch(
        self: &Arc<Self>,
        id: u64,
        selector: &Selector,
        filter: Filter,
    ) -> Result<Watch, StoreError> {
        self.catch_up().await?;
        let end;
        let mut watch = {
            let key = RowKey {
                topic_filter: selector.topic_filter.clone(),
                expression: selector.expression.clone(),
                format: None,
                share: None,
                holder: Holder::Watch,
            };
            let row = WATCH | id;
            // A cluster applies `changed` and `every` as the log is read, so the row must wake
            // the reader for every message on its topics.
            let unpaced = (self.cluster().filter(|_| filter.is_paced()))
                .and_then(|_| Filter::compile(&selector.topic_filter, None).ok());
            let pace = unpaced.as_ref().map(|_| Pace::new(Vec::new(), None));
            let own = unpaced.as_ref().map(|_| Arc::new(filter.clone()));
            let mut table = self.table.write();
            let (key, filter) = table.watch(key, unpaced.unwrap_or(filter), row);
            self.meters.rows.set(table.len() as f64);
            // Under the table's lock: whatever is queued behind this knows of the watch.
            end = self.store.write(Write::default());
            let changed = self.watches.0.lock().entry(row).or_default().clone();
            Watch {
                since: 0,
                broker: self.clone(),
                key,
                row,
                filter: own.unwrap_or(filter),
                pace,
                made: Checkpoint::now(),
                changed,
            }
        };
        watch.since = end.await?;
        Ok(watch)
    }

    /// One page of history from `from` on: all of it, or what a watch matched.
    pub async fn read_log(
        self: &Arc<Self>,
        from: Offset,
        watch: Option<&Watch>,
        max_bytes: usize,
    ) -> Result<LogPage, StoreError> {
        let sought = watch.map(|watch| Sought {
            noted: Some(vec![watch.row, UNSURE]),
            rows: Some(vec![(
                watch.row,
                watch.key.clone(),
                watch.filter.clone(),
                watch.pace.clone(),
            )]),
            session: None,
        });
        let page = self
            .read(from, sought.unwrap_or_default(), max_bytes)
            .await?;
        Ok(LogPage {
            next: page.next,
            trimmed: page.trimmed,
            messages: page.records.iter().map(|it| u64::from(it.count)).sum(),
            records: Box::new(PageRecords {
                broker: self.clone(),
                from,
                records: page.records,
                watch: watch.map(Watch::reach),
            }),
        })
    }
}

struct PageRecords {
    broker: Arc<Broker>,
    from: Offset,
    records: Vec<Record>,
    watch: Option<Reach>,
}

impl Records for PageRecords {
    fn for_each(&self, visit: &mut dyn FnMut(&mut Stored<'_>)) {
        let (rules, now_ms) = (self.broker.rules(), pith_clock::steady_ms());
        let (mut reading, mut rendered) = (Reading::default(), Vec::new());
        for record in &self.records {
            let mut rest = &record.bytes[..];
            for offset in record.offset.. {
                let Some(mut head) = Head::read(rest) else {
                    break;
                };
                let message = (offset >= self.from).then(|| Message::read(rest)).flatten();
                rest = &rest[head.length..];
                let Some(message) = message.filter(|message| message.is_history()) else {
                    continue;
                };
                let mut content = StoredContent {
                    message,
                    broker: &self.broker,
                    rules: &rules,
                    now_ms,
                    reading: &mut reading,
                    rendered: &mut rendered,
                };
                let mut stored = Stored {
                    offset,
                    topic: message.topic,
                    origin: message.origin,
                    node: message.node,
                    qos: message.qos,
                    received_ms: message.received_ms,
                    expires_ms: message.expires_ms,
                    properties: message.properties,
                    message_type: rules.schemas.of(&message).map(Arc::as_ref),
                    stored_bytes: message.payload.len(),
                    content: &mut content,
                };
                let is_wanted = self.watch.as_ref().is_none_or(|watch| {
                    head.rows.any(|matched| matched == watch.row)
                        || watch.is_older(&stored) && stored.content.matches(&watch.filter)
                });
                if is_wanted {
                    visit(&mut stored);
                }
            }
        }
    }
}

struct StoredContent<'a> {
    message: Message<'a>,
    broker: &'a Broker,
    rules: &'a Rules,
    now_ms: u64,
    reading: &'a mut Reading,
    rendered: &'a mut Vec<u8>,
}

impl Content for StoredContent<'_> {
    fn extras(&self) -> Extras {
        self.message.extras()
    }

    fn payload(&mut self, format: Format) -> Option<&[u8]> {
        if !self.message.needs_rendering(format) {
            return Some(self.message.payload);
        }
        render::stored(
            format,
            self.rules,
            &self.message,
            self.reading,
            self.rendered,
        )
        .ok()
    }

    fn matches(&mut self, filter: &Filter) -> bool {
        pith_filter::topic::matches(filter.topic_filter(), self.message.topic)
            && self
                .rules
                .schemas
                .matches(filter, &self.message, self.reading)
    }

    fn is_for(&self, who: &Identity) -> bool {
        let policy = &self.rules.policy;
        if self.message.notes().is_directed {
            return policy.may_administer(who);
        }
        !self.message.has_expired(self.now_ms) && self.broker.may_see(policy, who, &self.message)
    }
}
