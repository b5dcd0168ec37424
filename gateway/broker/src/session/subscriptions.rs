//! A session's subscriptions, and their holds on the table.

pub use pith_plugin::RetainHandling;
pub use pith_plugin::Subscribe;
use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use pith_access::{Action, Identity};
use pith_filter::{Filter, Format, Selector, topic};
use pith_store::{Offset, RowId};

use super::{Session, SessionKey, Shared, State};
use crate::{
    Broker, Limit, Reason, Refusal, Reject, envelope,
    fanout::Audience,
    log::Sought,
    table::{Hold, Holder, Matched, RowKey, Table},
};

/// For each session.
const MOST_UNINDEXED: usize = 1000;

/// Numbers a session's subscriptions in the order that they were made.
pub(super) type SubscriptionId = u64;

/// How a delivery is presented. It outlives its subscription while a delivery needs it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Route {
    pub id: SubscriptionId,
    pub prefix: String,
    pub format: Option<Format>,
    pub identifiers: Vec<u32>,
    pub retain_as_published: bool,
    pub shared: bool,
    /// A payload above this size is replaced by a notice; 0 for every payload.
    pub notify_above: Option<u32>,
    pub latest: bool,
}

impl Route {
    pub fn new(key: &SessionKey, selector: &Selector, compact: bool) -> Self {
        let is_compact = compact || key.node().is_some();
        Self {
            prefix: if is_compact {
                String::new()
            } else {
                selector.prefix.clone()
            },
            format: (!is_compact).then_some(selector.format),
            shared: selector.share.is_some(),
            notify_above: selector.notify_above,
            latest: selector.latest,
            ..Self::default()
        }
    }
}

pub(super) struct Subscription {
    pub text: Arc<str>,
    pub route: Arc<Route>,
    pub hold: Hold,
    pub qos: u8,
    pub no_local: bool,
    /// The row may be older than the subscription; what the log has before this is not for it.
    pub since: Offset,
    /// It was lowered to QoS 0 with a backlog. What the log has before this still goes at QoS 1.
    pub owed_until: Offset,
}

/// Retained messages that a subscription is still owed. They are fetched one by one, so a
/// subscriber to a million of them holds none.
pub(super) struct RetainedSearch {
    pub subscription: (RowId, SubscriptionId),
    pub after: Option<Arc<str>>,
    pub horizon: Horizon,
}

/// The generation of the retained messages after which they come live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Horizon {
    /// Only in a cluster, where deliveries wait until the mirror has caught up.
    Unknown,
    Asked,
    At(u64),
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// Boxed, as a node of the map has room for eleven and most sessions hold one.
    by_row: BTreeMap<(RowId, SubscriptionId), Box<Subscription>>,
    by_text: BTreeMap<Arc<str>, (RowId, SubscriptionId)>,
    /// Those whose expression the index cannot file, so that every message must run it.
    unindexed: usize,
    pub next_id: SubscriptionId,
    pub searches: VecDeque<RetainedSearch>,
    /// In a cluster, those of share groups whose seats are yet to be written.
    pub unseated: Vec<(RowId, SubscriptionId)>,
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.by_text.len()
    }

    pub fn get(&self, key: (RowId, SubscriptionId)) -> Option<&Subscription> {
        self.by_row.get(&key).map(|subscription| &**subscription)
    }

    /// Several can share a row, such as one filter in two spellings.
    pub fn of_row(&self, row: RowId) -> impl Iterator<Item = &Subscription> {
        self.by_row
            .range((row, 0)..=(row, SubscriptionId::MAX))
            .map(|(_, found)| &**found)
    }

    pub fn all(&self) -> impl Iterator<Item = &Subscription> {
        self.by_row.values().map(|subscription| &**subscription)
    }

    /// Those without are the last.
    pub fn has_horizons(&self) -> bool {
        let last = self.searches.back();
        last.is_none_or(|search| matches!(search.horizon, Horizon::At(_)))
    }

    /// The search of a subscription that has gone leaves in its turn, which never comes while the
    /// subscriber takes nothing. So they are also swept, seldom enough to cost little.
    fn push_search(&mut self, search: RetainedSearch) {
        if self.searches.len() > 2 * self.by_row.len() {
            (self.searches).retain(|search| self.by_row.contains_key(&search.subscription));
        }
        self.searches.push_back(search);
    }

    fn find(&self, text: &str) -> Option<&Subscription> {
        self.get(*self.by_text.get(text)?)
    }
}

impl Subscription {
    pub fn key(&self) -> (RowId, SubscriptionId) {
        (self.hold.id, self.route.id)
    }

    /// Whether the log has matches that are for it.
    pub fn is_logged(&self) -> bool {
        self.qos > 0 || self.owed_until > 0
    }

    /// The highest QoS for the message at `offset`.
    #[inline]
    pub fn granted(&self, offset: Option<Offset>) -> u8 {
        match offset {
            // It matched the QoS 0 subscription that this one replaced.
            Some(offset) if offset < self.since => 0,
            Some(offset) if offset < self.owed_until => 1,
            _ => self.qos,
        }
    }
}

impl Broker {
    /// Parses a subscription, and checks it against the rules and the schemas.
    pub fn select(
        &self,
        who: &Identity,
        text: &str,
        expression: Option<&str>,
    ) -> Result<(Selector, Filter), Refusal> {
        let selector = self.select_topics(who, text, expression)?;
        let (topics, expression) = (&selector.topic_filter, selector.expression.as_deref());
        let catalog = self.catalog();
        for warning in Filter::check(topics, expression, &catalog).map_err(wrong_filter)? {
            tracing::warn!(client = &*who.client, filter = text, "{warning}");
        }
        let filter = Filter::compile(topics, expression).map_err(wrong_filter)?;
        Ok((selector, filter))
    }

    pub(super) fn select_topics(
        &self,
        who: &Identity,
        text: &str,
        expression: Option<&str>,
    ) -> Result<Selector, Refusal> {
        let rules = self.rules();
        let selector = Selector::parse(text, expression, &rules.views).map_err(wrong_filter)?;
        let topics = &selector.topic_filter;
        if envelope::is_personal(topics) {
            return Ok(selector);
        }
        (rules.policy.check_subscription(who, topics))
            .map_err(|why| Refusal::new(Reason::Auth, why))?;
        // What is left out at delivery is not refused anywhere, so this is the only sign of it.
        if rules.policy.is_confined(who) && selector.pull.is_none() && topics.contains(['+', '#']) {
            tracing::info!(
                client = &*who.client,
                topic = &**topics,
                "this subscription brings only the device's own topics; for more, {}",
                rules.policy.missing_rule(who, Action::Subscribe, topics)
            );
        }
        Ok(selector)
    }
}

fn wrong_filter(error: pith_filter::FilterError) -> Refusal {
    Refusal::new(Reason::Filter, error)
}

impl Session {
    /// Adds or replaces a subscription. A refusal is counted and reported here.
    pub fn subscribe(&self, request: &Subscribe<'_>) -> Result<(), Refusal> {
        let filter = &self.with_own_name(request.filter);
        let request = &Subscribe { filter, ..*request };
        if request.is_pull() {
            return (self.pull_later(request))
                .inspect_err(|refusal| self.shared.report(&self.broker, refusal, filter));
        }
        let identity = self.shared.state.lock().identity.clone();
        (self.broker.select(&identity, filter, request.expression))
            .and_then(|(selector, filter)| self.add(request, selector, filter))
            .inspect_err(|refusal| self.shared.report(&self.broker, refusal, filter))
    }

    /// A device need not know its name or its network.
    fn with_own_name<'a>(&self, filter: &'a str) -> Cow<'a, str> {
        match self.shared.key.node() {
            Some(node) => self.broker.catalog().filter_of(node, filter),
            None => filter.into(),
        }
    }

    fn add(
        &self,
        request: &Subscribe<'_>,
        selector: Selector,
        filter: Filter,
    ) -> Result<(), Refusal> {
        let (broker, shared) = (&self.broker, &self.shared);
        let route = Route::new(&shared.key, &selector, request.compact);
        let Selector {
            share,
            expression,
            topic_filter,
            ..
        } = selector;
        let holder = shared.holder(&topic_filter, &route, request.priority);
        let key = RowKey {
            topic_filter,
            expression,
            format: route.format,
            share,
            holder,
        };

        let mut table = broker.table.write();
        let mut state = shared.state.lock();
        let old = state.subscriptions.find(request.filter);
        let is_new = old.is_none();
        if is_new && state.subscriptions.by_text.len() >= broker.limits().subscriptions {
            return Err(Limit::Subscriptions.refuse(broker.limits().subscriptions));
        }
        if is_new && state.subscriptions.unindexed >= MOST_UNINDEXED && !filter.is_indexable() {
            let detail = format!(
                "{MOST_UNINDEXED} of the session's filters have no `=` or range to be found by already"
            );
            return Err(Refusal::new(Reason::Limit, detail));
        }
        // Replacing a subscription by its like must not interrupt the flow, or lose a backlog.
        let kept = old.filter(|old| *old.hold.key == key);
        let (end, is_behind) = (
            broker.store.end(),
            request.qos == 0 && !state.queue.is_empty(),
        );
        let (since, owed_until) = match kept {
            Some(old) if old.qos > 0 => (old.since, if is_behind { end } else { 0 }),
            Some(old) if is_behind => (old.since, old.owed_until),
            _ => (end, 0),
        };
        let loses_backlog = old.is_some_and(|old| kept.is_none() || old.since != since);
        let generation = kept.map(|old| old.hold.generation);
        let pace = kept.and_then(|old| old.hold.pace.clone());
        let kept = kept.map(Subscription::key);
        let id = kept.map_or(state.subscriptions.next_id, |(_, id)| id);
        let route = Route {
            id,
            identifiers: request.identifier.into_iter().collect(),
            retain_as_published: request.retain_as_published,
            ..route
        };
        let wants_retained = !route.shared
            && match request.retain_handling {
                RetainHandling::Always => true,
                RetainHandling::IfNew => is_new,
                RetainHandling::Never => false,
            };
        let durable = shared.durable && request.qos > 0;
        let mut hold = table.hold(
            key,
            filter,
            shared,
            durable,
            kept.map(|(row, _)| row),
            Vec::new(),
        );
        hold.pace = pace.or(hold.pace);
        hold.generation = generation.unwrap_or(hold.generation);
        let (qos, no_local) = (request.qos, request.no_local);
        let subscription = Subscription {
            text: request.filter.into(),
            route: route.into(),
            hold,
            qos,
            no_local,
            since,
            owed_until,
        };
        let key = subscription.key();
        let replaced = shared.remove(broker, &mut table, &mut state, request.filter);
        shared.insert(broker, &table, &mut state, subscription);
        shared.leave_audience(broker, &state, replaced);
        state.unsaved.note_subscription(shared, key);
        if loses_backlog {
            state.queue.note_unsubscribed();
        }
        if wants_retained {
            let horizon = match broker.cluster() {
                None => Horizon::At(broker.retained.lock().generation()),
                Some(_) => Horizon::Unknown,
            };
            if horizon == Horizon::Unknown && state.subscriptions.has_horizons() {
                let finding = shared.clone().find_horizons(broker.clone());
                broker.runtime.spawn(finding);
            }
            let searches = &mut state.subscriptions.searches;
            if !is_new {
                searches.retain(|search| search.subscription != key);
            }
            state.subscriptions.push_search(RetainedSearch {
                subscription: key,
                after: None,
                horizon,
            });
            state.unsaved.progress = true;
            state.presence.wake();
        }
        if replaced.is_some() && kept.is_none() {
            shared.save_subscriptions(broker, &mut state);
        }
        Ok(())
    }

    /// Says whether there was such a subscription.
    pub fn unsubscribe(&self, filter: &str) -> bool {
        let filter = &self.with_own_name(filter);
        let mut table = self.broker.table.write();
        let mut state = self.shared.state.lock();
        let row = self
            .shared
            .remove(&self.broker, &mut table, &mut state, filter);
        self.shared.leave_audience(&self.broker, &state, row);
        if row.is_some() {
            state.queue.note_unsubscribed();
            self.shared.save_subscriptions(&self.broker, &mut state);
        }
        row.is_some()
    }
}

impl Shared {
    /// What these subscriptions need from the log.
    pub(super) fn sought<'a>(
        &self,
        broker: &Broker,
        held: impl Iterator<Item = &'a Subscription>,
    ) -> Sought {
        let mut holds: Vec<_> = held.map(|held| &held.hold).collect();
        holds.dedup_by_key(|hold| hold.id);
        let row = |hold: &&Hold| {
            (
                hold.id,
                hold.key.clone(),
                hold.filter.clone(),
                hold.pace.clone(),
            )
        };
        Sought {
            // The log notes only durable rows; any other session looks through what it missed.
            noted: (self.durable).then(|| holds.iter().map(|hold| hold.id).collect()),
            rows: broker.cluster().map(|_| holds.iter().map(row).collect()),
            session: Some(self.key.as_recipient()),
        }
    }

    pub(super) fn holder(&self, topic_filter: &str, route: &Route, priority: Option<u8>) -> Holder {
        match self.key {
            SessionKey::Service(_) => Holder::Service(priority),
            _ if envelope::is_personal(topic_filter) => Holder::Personal(self.id),
            _ if route.notify_above.is_some() => Holder::Notified,
            _ => Holder::Subscriber,
        }
    }

    /// Adds the rows by which this session takes what the gateway sends to it alone.
    pub(crate) fn personal_rows(&self, topic: &str, matched: &mut Matched) {
        for Subscription { hold, .. } in self.state.lock().subscriptions.all() {
            let is_personal = matches!(hold.key.holder, Holder::Personal(_));
            if is_personal
                && topic::matches(&hold.key.topic_filter, topic)
                && !matched.rows.contains(&hold.id)
            {
                matched.add(hold.id, hold.durable);
            }
        }
    }

    pub(super) fn report(&self, broker: &Broker, refusal: &Refusal, filter: &str) {
        let client = self.state.lock().identity.client.clone();
        let about = Reject {
            node: self.key.node(),
            client: Some(&client),
            topic: Some(filter),
            ..Reject::default()
        };
        broker.reject(refusal, about);
    }

    fn audience<'a>(&self, broker: &'a Broker) -> &'a Audience {
        &broker.audiences[self.id as usize % broker.audiences.len()]
    }

    pub(super) fn insert(
        self: &Arc<Self>,
        broker: &Broker,
        table: &Table,
        state: &mut State,
        new: Subscription,
    ) {
        let subscriptions = &mut state.subscriptions;
        subscriptions.next_id = subscriptions.next_id.max(new.route.id + 1);
        subscriptions.unindexed += usize::from(!new.hold.filter.is_indexable());
        self.audience(broker).join(new.hold.id, self);
        if new.route.shared && table.seats.is_some() {
            subscriptions.unseated.push(new.key());
        }
        subscriptions.by_text.insert(new.text.clone(), new.key());
        subscriptions.by_row.insert(new.key(), Box::new(new));
        state.queue.restart_reading();
        broker.meters.subscriptions.increment(1);
        broker.meters.rows.set(table.len() as f64);
    }

    /// To be called under the table's lock, so that the store never has one filter under two row
    /// ids. Progress can wait: it grows with each filter of a SUBSCRIBE.
    fn save_subscriptions(self: &Arc<Self>, broker: &Arc<Broker>, state: &mut State) {
        let progress = mem::take(&mut state.unsaved.progress);
        drop(self.save(broker, state, false));
        state.unsaved.progress = progress;
    }

    /// Returns the row that the subscription held.
    fn remove(
        &self,
        broker: &Broker,
        table: &mut Table,
        state: &mut State,
        text: &str,
    ) -> Option<RowId> {
        let key = state.subscriptions.by_text.remove(text)?;
        let hold = state.subscriptions.by_row.remove(&key)?.hold;
        state.subscriptions.unindexed -= usize::from(!hold.filter.is_indexable());
        table.release(&hold);
        if hold.key.share.is_some() && table.seats.is_some() {
            state.subscriptions.unseated.push(key);
        }
        state.unsaved.note_subscription(self, key);
        broker.meters.subscriptions.decrement(1);
        broker.meters.rows.set(table.len() as f64);
        Some(key.0)
    }

    /// Apart from `remove`, so that a worker never misses a session that is replacing a
    /// subscription.
    fn leave_audience(&self, broker: &Broker, state: &State, row: Option<RowId>) {
        if let Some(row) = row.filter(|&row| state.subscriptions.of_row(row).next().is_none()) {
            self.audience(broker).leave(row, self.id);
        }
    }

    pub(super) fn unsubscribe_all(&self, broker: &Broker, table: &mut Table, state: &mut State) {
        while let Some(text) = state.subscriptions.by_text.keys().next().cloned() {
            let row = self.remove(broker, table, state, &text);
            self.leave_audience(broker, state, row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_of_subscriptions_that_have_gone_do_not_pile_up() {
        let mut subscriptions = Subscriptions::default();
        for id in 0..100 {
            subscriptions.push_search(RetainedSearch {
                subscription: (1, id),
                after: None,
                horizon: Horizon::At(0),
            });
        }
        assert_eq!(subscriptions.searches.len(), 1);
    }
}
