//! What waits for one session: in memory up to a limit, and beyond it in the log.

use std::{collections::VecDeque, mem, sync::Arc};

use pith_access::Policy;
use pith_store::{Offset, Record};
use serde::Deserialize;

use super::{
    SessionKey, Shared, State,
    latest::Newest,
    subscriptions::{Route, SubscriptionId},
};
use crate::{
    Broker, Dropped, Limit, Origin,
    entry::{Entry, Match},
    message::Message,
};

/// What an MQTT client gets when several of its subscriptions match one message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    /// A copy for each.
    #[default]
    Each,
    /// One copy, with all their identifiers and the highest QoS.
    Once,
}

/// Orders a session's deliveries from the log.
pub(super) type Position = (Offset, SubscriptionId);

/// One delivery of a message in a [`Run`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Hit {
    pub index: u32,
    pub route: u32,
    pub qos: u8,
}

/// A session's deliveries from one entry.
pub(super) struct Run {
    pub entry: Arc<Entry>,
    pub routes: Vec<Arc<Route>>,
    pub hits: VecDeque<Hit>,
}

impl Run {
    /// `None` at QoS 0, which is never read from the log.
    pub fn position(&self, hit: Hit) -> Option<Position> {
        let offset = self.entry.offset(hit.index).filter(|_| hit.qos > 0)?;
        Some((offset, self.routes[hit.route as usize].id))
    }

    /// Keeps the hits that `keep` accepts, and counts the others.
    pub fn sift(&mut self, mut keep: impl FnMut(Option<Position>) -> bool) -> u64 {
        let mut hits = mem::take(&mut self.hits);
        let before = hits.len();
        hits.retain(|&hit| keep(self.position(hit)));
        self.hits = hits;
        (before - self.hits.len()) as u64
    }

    /// A subscriber to a few messages of each batch must not hold the batches whole.
    fn shed_the_rest(&mut self) {
        const WORTH_COPYING_BYTES: usize = 1024;
        let size = self.entry.size();
        if size < WORTH_COPYING_BYTES || self.hits.len() >= self.entry.count() as usize {
            return;
        }
        let wanted: usize = self
            .hits
            .iter()
            .map(|hit| self.entry.size_of(hit.index))
            .sum();
        if wanted * 4 < size {
            self.entry = Arc::new(self.entry.extract(self.hits.iter().map(|hit| hit.index)));
            for (index, hit) in (0..).zip(&mut self.hits) {
                hit.index = index;
            }
        }
    }

    /// Folds the hits of one message into the first, where `alike` says that they may be.
    fn merge(&mut self, alike: impl Fn(&Route, &Route) -> bool) {
        let mut merged: VecDeque<Hit> = VecDeque::with_capacity(self.hits.len());
        for hit in mem::take(&mut self.hits) {
            let route = self.routes[hit.route as usize].clone();
            let mut earlier = merged
                .iter_mut()
                .rev()
                .take_while(|first| first.index == hit.index);
            let Some(first) =
                earlier.find(|first| alike(&self.routes[first.route as usize], &route))
            else {
                merged.push_back(hit);
                continue;
            };
            first.qos = first.qos.max(hit.qos);
            if !route.identifiers.is_empty() || route.retain_as_published {
                let mut both = Route::clone(&self.routes[first.route as usize]);
                both.identifiers.extend(&route.identifiers);
                both.retain_as_published |= route.retain_as_published;
                first.route = self.routes.len() as u32;
                self.routes.push(Arc::new(both));
            }
        }
        self.hits = merged;
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Each with the bytes that it was counted as, and whether it came from the log.
    runs: VecDeque<(Run, usize, bool)>,
    bytes: usize,
    /// The part of `bytes` that holds QoS 1 and 2 deliveries.
    pub logged_bytes: usize,
    /// Deliveries from the log before this have been sent. A restart goes on from here.
    pub sent: Position,
    /// Deliveries from the log before this have been sent or are in `runs`.
    pub queued: Offset,
    pub backlog: Option<Backlog>,
    pub newest: Newest,
    /// Changes whenever a read of the log that is under way has become useless.
    pub reading_epoch: u32,
    pub is_reading: bool,
}

/// The state of a session that is behind the log. Live QoS 1 and 2 deliveries are only
/// counted, since they are read from the log in their turn.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The session is live again once it has queued all before this.
    pub until: Offset,
    pub waiting: u64,
    /// The oldest deliveries, which the limit has pushed out.
    pub to_skip: u64,
    /// Why any that are counted as waiting may turn out to be gone.
    pub gone: Option<Dropped>,
}

impl Backlog {
    pub fn add(&mut self, deliveries: u64, limit: u64) {
        self.waiting += deliveries;
        let excess = self.waiting.saturating_sub(limit);
        if excess > 0 {
            self.waiting = limit;
            self.to_skip += excess;
            Limit::BacklogMessages.count(excess);
            Dropped::Backlog.count(excess);
        }
    }
}

impl Queue {
    pub fn len(&self) -> u64 {
        let in_memory: usize = self.runs.iter().map(|(run, ..)| run.hits.len()).sum();
        in_memory as u64 + self.backlog.as_ref().map_or(0, |backlog| backlog.waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.backlog.is_none()
    }

    pub fn push(&mut self, mut run: Run) {
        if run.hits.is_empty() {
            return;
        }
        run.shed_the_rest();
        let bytes = size_of::<Run>() + run.entry.size() + run.hits.len() * size_of::<Hit>();
        let logged = run.hits.iter().any(|hit| hit.qos > 0);
        self.bytes += bytes;
        self.logged_bytes += if logged { bytes } else { 0 };
        self.runs.push_back((run, bytes, logged));
    }

    pub fn front(&mut self) -> Option<(&mut Run, &mut Position, &mut Newest)> {
        self.runs
            .front_mut()
            .map(|(run, ..)| (run, &mut self.sent, &mut self.newest))
    }

    pub fn pop(&mut self) {
        if let Some((_, bytes, logged)) = self.runs.pop_front() {
            self.bytes -= bytes;
            self.logged_bytes -= if logged { bytes } else { 0 };
        }
        if self.runs.is_empty() {
            self.runs.shrink_to(4);
        }
    }

    /// Empties memory for a session that goes offline; QoS 1 and 2 are still in the log.
    pub fn rewind(&mut self) {
        let (mut logged, mut first) = (0, None);
        for (mut run, ..) in mem::take(&mut self.runs) {
            Dropped::Offline.count(run.sift(|position| position.is_some()));
            logged += run.hits.len() as u64;
            first = first.or(run.hits.front().and_then(|&hit| run.position(hit)));
        }
        (self.bytes, self.logged_bytes) = (0, 0);
        if let Some((offset, _)) = first {
            let backlog = self.backlog.get_or_insert_default();
            backlog.waiting += logged;
            backlog.until = backlog.until.max(self.queued);
            self.queued = offset;
        }
        self.restart_reading();
    }

    /// Drops up to `count` of the oldest deliveries, and says how many.
    pub fn shed(&mut self, count: u64) -> u64 {
        let mut left = count;
        while let Some((run, sent, _)) = self.front().filter(|_| left > 0) {
            let Some(hit) = run.hits.pop_front() else {
                self.pop();
                continue;
            };
            if let Some((offset, subscription)) = run.position(hit) {
                *sent = (offset, subscription + 1);
            }
            left -= 1;
        }
        if let Some(backlog) = &mut self.backlog {
            let skipped = left.min(backlog.waiting);
            backlog.waiting -= skipped;
            backlog.to_skip += skipped;
            left -= skipped;
        }
        count - left
    }

    pub fn restart_reading(&mut self) {
        self.reading_epoch = self.reading_epoch.wrapping_add(1);
    }

    pub fn note_unsubscribed(&mut self) {
        if let Some(backlog) = &mut self.backlog {
            backlog.gone.get_or_insert(Dropped::Unsubscribed);
        }
    }
}

/// How soon a member of a share group would get a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Offline,
    Behind,
    Ready,
}

impl Readiness {
    pub fn is_best(self) -> bool {
        self == Self::Ready
    }
}

impl Shared {
    /// `None` if the session may not have the message.
    pub(crate) fn readiness(
        &self,
        broker: &Broker,
        policy: &Policy,
        message: &Message<'_>,
    ) -> Option<Readiness> {
        let state = self.state.lock();
        broker
            .may_see(policy, &state.identity, message)
            .then(|| match state.queue.backlog {
                _ if !state.presence.is_online() => Readiness::Offline,
                Some(_) => Readiness::Behind,
                None => Readiness::Ready,
            })
    }

    /// Takes a live entry. `matches` has a slice for each of the session's rows.
    pub(crate) fn offer<'a>(
        self: &Arc<Self>,
        broker: &Arc<Broker>,
        entry: &Arc<Entry>,
        matches: impl Iterator<Item = &'a [Match]>,
    ) {
        let mut locked = self.state.lock();
        let state = &mut *locked;
        let mut run = self.select(broker, state, entry, matches);
        let queue = &mut state.queue;
        let replaced = queue.newest.note(&run);
        let is_online = state.presence.is_online();
        let has_room = is_online && queue.bytes < broker.limits().queue_bytes;
        if let Some(offsets) = entry.offsets() {
            if has_room && queue.backlog.is_none() {
                queue.queued = queue.queued.max(offsets.end);
            } else if let missed @ 1.. = run.sift(|position| position.is_none()) {
                if queue.backlog.is_none() {
                    queue.queued = offsets.start;
                    Limit::QueueBytes.count(is_online.into());
                }
                let backlog = queue.backlog.get_or_insert_default();
                backlog.until = backlog.until.max(offsets.end);
                backlog.add(missed, broker.limits().backlog_messages);
            }
        }
        if run.hits.is_empty() {
        } else if has_room {
            queue.push(run);
            state.presence.wake();
        } else if is_online {
            Limit::QueueBytes.count(1);
            Dropped::QueueFull.count(run.hits.len() as u64);
        } else {
            Dropped::Offline.count(run.hits.len() as u64);
        }
        self.catch_up(broker, state);
        drop(locked);
        self.tell_superseded(broker, replaced);
    }

    /// As [`Self::select`], for a record that was read back from the log.
    pub(super) fn select_logged(&self, broker: &Broker, state: &State, record: Record) -> Run {
        let mut matches = Vec::new();
        let entry = Arc::new(Entry::from_log(record, &mut matches));
        self.select(broker, state, &entry, matches.chunk_by(|a, b| a.0 == b.0))
    }

    /// The step for each subscriber: QoS, no-local and overlap, less what it has had already.
    fn select<'a>(
        &self,
        broker: &Broker,
        state: &State,
        entry: &Arc<Entry>,
        matches: impl Iterator<Item = &'a [Match]>,
    ) -> Run {
        let own = Origin::Client(&state.identity.client);
        let is_own = |index| {
            entry
                .message(index)
                .is_some_and(|message| message.origin == own)
        };
        let (mut routes, mut hits) = (Vec::new(), Vec::new());
        for of_row in matches {
            for subscription in state.subscriptions.of_row(of_row[0].0) {
                let route = routes.len() as u32;
                routes.push(subscription.route.clone());
                hits.reserve(of_row.len());
                let first = entry.first_since(subscription.hold.generation);
                for &(_, index) in of_row {
                    let offset = entry.offset(index);
                    let is_older = offset.is_some_and(|offset| offset < subscription.since);
                    let is_wanted = first.map_or(!is_older, |first| index >= first);
                    if is_wanted && !(subscription.no_local && is_own(index)) {
                        hits.push(Hit {
                            index,
                            route,
                            qos: entry.qos(index).min(subscription.granted(offset)),
                        });
                    }
                }
            }
        }
        let overlaps = routes.len() > 1;
        if overlaps {
            hits.sort_unstable_by_key(|hit| (hit.index, routes[hit.route as usize].id));
        }
        let mut run = Run {
            entry: entry.clone(),
            routes,
            hits: hits.into(),
        };
        match self.key {
            SessionKey::Node { .. } | SessionKey::Publisher { .. } | SessionKey::Service(_)
                if overlaps =>
            {
                run.merge(|a, b| a.notify_above == b.notify_above)
            }
            SessionKey::Client(_) if overlaps && broker.settings.overlap == Overlap::Once => {
                run.merge(|a, b| a.prefix == b.prefix && !a.shared && !b.shared);
            }
            _ => {}
        }
        let first_new = state.queue.sent.max((state.queue.queued, 0));
        if entry.offset(0).is_some_and(|offset| offset <= first_new.0) {
            run.sift(|position| position.is_none_or(|position| position >= first_new));
        }
        run
    }
}
