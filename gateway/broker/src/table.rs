//! The subscription table: one row for each distinct filter, however many sessions hold it.

pub use pith_plugin::Interest;
use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use pith_filter::{Filter, Format, Index, Matcher, Subject};
use pith_store::{Offset, RowId, Store};
use slab::Slab;
use tokio::sync::{Mutex, watch};

use crate::{
    Broker,
    broker::Rules,
    cluster::{Pace, RowPace, Seats},
    message::{Message, messages_of},
    session::{SessionId, Shared},
};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct RowKey {
    pub topic_filter: String,
    pub expression: Option<String>,
    /// `None` for those who take the compact payload as it is.
    pub format: Option<Format>,
    pub share: Option<String>,
    pub holder: Holder,
}

/// The kinds of holder that matching treats differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Subscriber,
    /// It may pull later, so its matches are logged before they are delivered.
    Notified,
    /// A bridge or a link to another gateway, perhaps for one priority alone.
    Service(Option<u8>),
    /// Matches nothing; the gateway names the row in what it sends to that session.
    Personal(SessionId),
    Watch,
}

impl Holder {
    /// Whether it takes a message that its filter matches.
    #[inline]
    pub fn takes(self, message: &Message<'_>, is_announcement: bool) -> bool {
        match self {
            Self::Notified => true,
            Self::Service(Some(priority)) if priority != message.priority => false,
            _ => !is_announcement,
        }
    }
}

/// In a cluster, the ids of rows that no record names start here, above those of a migrated log.
const LOCAL_ROWS: RowId = 1 << 40;
/// Records name seats, so theirs are drawn from a range that makes them unique in the cluster.
const SEAT_ROWS: Range<RowId> = 1 << 60..1 << 62;

/// One subscription's hold on a row.
pub(crate) struct Hold {
    pub key: Arc<RowKey>,
    pub filter: Arc<Filter>,
    pub id: RowId,
    /// Whether the log must note this row's matches for a session that outlives its connection.
    pub durable: bool,
    /// The row may be older than the hold; what earlier generations matched is not for it.
    pub generation: u64,
    /// Only a cluster has this, for a filter with `changed` or `every`.
    pub pace: Option<Arc<Pace>>,
}

struct Row {
    key: Arc<RowKey>,
    filter: Arc<Filter>,
    holders: Holders,
    pace: Option<Arc<RowPace>>,
}

enum Holders {
    All {
        id: RowId,
        holds: usize,
        durable_holds: usize,
    },
    /// Each member of a share group has an id of its own, and a message names just one. From
    /// there on, it travels and is stored like any other.
    OneOf {
        seats: Vec<Seat>,
        turn: AtomicUsize,
    },
    Watches(Vec<RowId>),
}

struct Seat {
    id: RowId,
    durable: bool,
    session: Arc<Shared>,
}

/// What one message matched.
#[derive(Default)]
pub(crate) struct Matched {
    pub slots: Vec<u32>,
    pub rows: Vec<RowId>,
    /// Those of `rows` that the log notes above QoS 0, and those that it always notes.
    pub durable_rows: Vec<RowId>,
    pub watches: Vec<RowId>,
    pub formats: [bool; Format::ALL.len()],
    pub needs_offset: bool,
    /// How many subscriptions hold the rows.
    pub holds: usize,
    pub generation: u64,
}

impl Matched {
    pub fn add(&mut self, row: RowId, durable: bool) {
        self.rows.push(row);
        self.holds += 1;
        if durable {
            self.durable_rows.push(row);
        }
    }
}

pub(crate) struct Table {
    pub rules: Arc<Rules>,
    /// Only a cluster has these.
    pub seats: Option<Seats>,
    /// Held while the end of a cluster's log is moved, and by whoever needs it to stand still.
    pub following: Arc<Mutex<()>>,
    /// A cluster is told which topics the rows need.
    store: Arc<dyn Store>,
    /// Counts the rows that have gone.
    pub removed: u64,
    rows: Slab<Row>,
    by_key: HashMap<Arc<RowKey>, usize>,
    index: Index,
    next_id: RowId,
    /// Counts the holds and watches ever taken.
    generation: u64,
    /// The generation that the latest watch began.
    pub watched_from: u64,
    interests_changed: watch::Sender<()>,
}

impl Table {
    pub fn new(rules: Arc<Rules>, store: Arc<dyn Store>) -> Self {
        let (rows, by_key, index, interests_changed) = Default::default();
        Self {
            rules,
            seats: store.cluster().map(Seats::new),
            following: Arc::default(),
            next_id: store.cluster().map_or(1, |_| LOCAL_ROWS),
            store,
            removed: 0,
            rows,
            by_key,
            index,
            generation: 0,
            watched_from: 0,
            interests_changed,
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn topic_filters(&self) -> impl Iterator<Item = &str> {
        self.by_key.keys().map(|key| &*key.topic_filter)
    }

    fn id_for(&mut self, key: &RowKey, stored_id: Option<RowId>) -> RowId {
        let is_named = key.share.is_some() || matches!(key.holder, Holder::Personal(_));
        let id = match (&self.seats, stored_id) {
            (Some(_), _) if is_named => {
                return stored_id.unwrap_or_else(|| fastrand::u64(SEAT_ROWS));
            }
            (None, Some(id)) => id,
            _ => self.next_id,
        };
        self.next_id = self.next_id.max(id + 1);
        id
    }

    /// Adds a hold. A subscription that was stored brings the id that the log knows it by, and
    /// in a cluster the offsets at which its filter has started again.
    pub fn hold(
        &mut self,
        key: RowKey,
        filter: Filter,
        session: &Arc<Shared>,
        durable: bool,
        stored_id: Option<RowId>,
        restarts: Vec<Offset>,
    ) -> Hold {
        let new_id = self.id_for(&key, stored_id);
        let empty = match key.share {
            None => Holders::All {
                id: new_id,
                holds: 0,
                durable_holds: 0,
            },
            Some(_) => Holders::OneOf {
                seats: Vec::new(),
                turn: AtomicUsize::new(0),
            },
        };
        self.generation += 1;
        let generation = self.generation;
        let end = self.store.end();
        let row = self.row(key, filter, empty, &restarts);
        let mut id = new_id;
        match &mut row.holders {
            Holders::All {
                id: shared_id,
                holds,
                durable_holds,
            } => {
                *holds += 1;
                *durable_holds += usize::from(durable);
                id = *shared_id;
            }
            Holders::OneOf { seats, .. } => seats.push(Seat {
                id,
                durable,
                session: session.clone(),
            }),
            Holders::Watches(_) => {}
        }
        Hold {
            key: row.key.clone(),
            filter: row.filter.clone(),
            id,
            durable,
            generation,
            pace: (row.pace.clone()).map(|row| Pace::new(restarts, Some((row, end)))),
        }
    }

    pub fn watch(&mut self, key: RowKey, filter: Filter, id: RowId) -> (Arc<RowKey>, Arc<Filter>) {
        self.generation += 1;
        self.watched_from = self.generation;
        let row = self.row(key, filter, Holders::Watches(Vec::new()), &[]);
        if let Holders::Watches(ids) = &mut row.holders {
            ids.push(id);
        }
        (row.key.clone(), row.filter.clone())
    }

    fn row(
        &mut self,
        key: RowKey,
        filter: Filter,
        holders: Holders,
        restarts: &[Offset],
    ) -> &mut Row {
        let end = self.store.end();
        if let Some(&slot) = self.by_key.get(&key) {
            let row = &mut self.rows[slot];
            // A newcomer needs a first value. A share group has had its own.
            if key.share.is_none() && (row.pace.as_ref()).is_none_or(|it| it.join(end, restarts)) {
                row.filter.forget();
            }
            return row;
        }
        let is_paced = self.seats.is_some()
            && filter.is_paced()
            && key.share.is_none()
            && !matches!(key.holder, Holder::Personal(_));
        let (key, filter) = (Arc::new(key), Arc::new(filter));
        let slot = self.rows.insert(Row {
            key: key.clone(),
            filter: filter.clone(),
            holders,
            pace: is_paced.then(|| Arc::new(RowPace::new(end, restarts))),
        });
        self.note_change(&key);
        if let Some(cluster) = self.store.cluster() {
            cluster.want(&key.topic_filter);
        }
        self.by_key.insert(key, slot);
        self.index.insert(slot as u32, filter);
        &mut self.rows[slot]
    }

    /// Gives a row an equal filter that remembers other messages.
    pub fn replace_filter(&mut self, key: &RowKey, filter: Filter) {
        if let Some(&slot) = self.by_key.get(key) {
            self.rows[slot].filter = Arc::new(filter);
            self.index
                .insert(slot as u32, self.rows[slot].filter.clone());
        }
    }

    /// Notes a live message's offset at the rows whose `changed` or `every` let it through.
    pub fn note_passed(&self, matched: &Matched, offset: Offset) {
        let rows = matched.slots.iter().map(|&slot| &self.rows[slot as usize]);
        (rows.filter_map(|row| row.pace.as_ref())).for_each(|pace| pace.note_passed(offset));
    }

    pub fn release(&mut self, hold: &Hold) {
        self.leave(&hold.key, hold.id, hold.durable);
    }

    pub fn unwatch(&mut self, key: &RowKey, id: RowId) {
        self.leave(key, id, false);
    }

    fn leave(&mut self, key: &RowKey, id: RowId, durable: bool) {
        let Some(&slot) = self.by_key.get(key) else {
            return;
        };
        let left = match &mut self.rows[slot].holders {
            Holders::All {
                holds,
                durable_holds,
                ..
            } => {
                *holds -= 1;
                *durable_holds -= usize::from(durable);
                *holds
            }
            Holders::OneOf { seats, .. } => remove_first(seats, |seat| seat.id == id),
            Holders::Watches(ids) => remove_first(ids, |&watch| watch == id),
        };
        if left == 0 {
            self.removed += 1;
            self.rows.remove(slot);
            self.by_key.remove(key);
            self.index.remove(slot as u32);
            self.note_change(key);
        }
    }

    fn note_change(&self, key: &RowKey) {
        if key.is_interest() {
            self.interests_changed.send_replace(());
        }
    }

    #[inline]
    pub fn start_matching(&self, matched: &mut Matched) {
        matched.slots.clear();
        matched.rows.clear();
        matched.durable_rows.clear();
        matched.watches.clear();
        matched.formats.fill(false);
        matched.needs_offset = false;
        matched.holds = 0;
        matched.generation = self.generation;
    }

    pub fn matches(
        &self,
        broker: &Broker,
        message: &Message<'_>,
        subject: &Subject<'_>,
        notices_only: bool,
        matched: &mut Matched,
    ) {
        self.start_matching(matched);
        self.index.matches(subject, &mut matched.slots);
        for place in 0..matched.slots.len() {
            let row = &self.rows[matched.slots[place] as usize];
            if !row.key.holder.takes(message, notices_only) {
                continue;
            }
            matched.needs_offset |= row.key.holder == Holder::Notified;
            match &row.holders {
                Holders::All {
                    id,
                    durable_holds,
                    holds,
                } => {
                    matched.add(*id, *durable_holds > 0);
                    matched.holds += holds - 1;
                }
                // In a cluster the message names its seat already.
                Holders::OneOf { .. } if self.seats.is_some() => {}
                Holders::OneOf { seats, turn } => match self.choose(broker, seats, turn, message) {
                    Some(seat) => matched.add(seat.id, seat.durable),
                    None => continue,
                },
                Holders::Watches(ids) => {
                    matched.rows.extend(ids);
                    matched.watches.extend(ids);
                }
            }
            if let Some(format) = row.key.format {
                matched.formats[format as usize] = true;
            }
        }
    }

    /// Has `changed` and `every` forget the topics of a batch that the store refused. They have
    /// seen its messages, and would hold back the publisher's repeats.
    pub fn forget_refused(&self, record: &[u8]) {
        let topics: BTreeSet<_> = messages_of(record).map(|(_, it)| it.topic).collect();
        for (_, row) in &self.rows {
            row.filter.forget_topics(topics.iter().copied());
        }
    }

    /// The next member in turn that may see the message, and is keeping up if any is.
    fn choose<'a>(
        &self,
        broker: &Broker,
        seats: &'a [Seat],
        turn: &AtomicUsize,
        message: &Message<'_>,
    ) -> Option<&'a Seat> {
        let first = turn.load(Ordering::Relaxed);
        let mut best = None;
        for place in (first..first + seats.len()).map(|place| place % seats.len()) {
            let readiness = seats[place]
                .session
                .readiness(broker, &self.rules.policy, message);
            if readiness > best.map(|(readiness, _)| readiness) {
                best = readiness.map(|readiness| (readiness, place));
            }
            if readiness.is_some_and(|readiness| readiness.is_best()) {
                break;
            }
        }
        let (_, place) = best?;
        turn.store(place + 1, Ordering::Relaxed);
        Some(&seats[place])
    }
}

impl RowKey {
    pub fn is_interest(&self) -> bool {
        !matches!(self.holder, Holder::Service(_) | Holder::Personal(_))
    }
}

/// Says how many are left.
fn remove_first<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool) -> usize {
    if let Some(place) = items.iter().position(is_it) {
        items.remove(place);
    }
    items.len()
}

impl Broker {
    /// What clients, devices and watches subscribe to, in order and each once.
    pub fn interests(&self) -> Vec<Interest> {
        let keys: Vec<_> = self
            .table
            .read()
            .by_key
            .keys()
            .filter(|key| key.is_interest())
            .cloned()
            .collect();
        let interest = |key: &Arc<RowKey>| Interest {
            topic_filter: key.topic_filter.clone(),
            expression: key.expression.clone(),
        };
        let mut interests: Vec<_> = keys.iter().map(interest).collect();
        interests.sort_unstable();
        interests.dedup();
        interests
    }

    pub fn interests_changed(&self) -> watch::Receiver<()> {
        self.table.read().interests_changed.subscribe()
    }
}
