//! What the broker asks of a log. Everything in which a cluster differs from a single gateway,
//! besides who owns a session, is a method here.

use std::{
    future::ready,
    sync::{Arc, atomic::AtomicUsize},
};

use futures_util::future::BoxFuture;
use pith_filter::Filter;
use pith_plugin::{Change, Coordinator, Offset, Pending, Receipt, SessionKey, StoreError};
use pith_store::Page;

use super::batch::{Batch, Reach};
use crate::{
    message::{Entry, Fields, Message, RouteId},
    parts::Parts,
    routes::{Binding, Matched, Member, RouteKey, ShareMember, Subscriber, Table, TableGuard},
    rules::{Rules, SchemaError},
    settings::{Setup, StartError},
};

/// The default methods are those of a log that no other gateway shares.
pub(crate) trait Log: Send + Sync {
    /// Coordinates the gateways that share this log.
    fn coordinator(&self) -> &dyn Coordinator;

    /// Loads the stored definitions and retained messages. It is the first step of a start.
    fn load(&self) -> BoxFuture<'_, Result<(), StartError>>;

    /// Checks a setup's schemas against the stored messages, and returns what to store with them.
    fn check_schemas<'a>(
        &'a self,
        setup: &'a Setup,
    ) -> BoxFuture<'a, Result<Vec<Change>, SchemaError>>;

    /// The last step of a start, once the rules and the sessions are in place.
    fn start(&self) -> BoxFuture<'_, Result<(), StartError>>;

    /// Clears up after gateways that are gone. Only the leader calls this.
    fn adopt_strays(&self) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    /// What to tell a publisher while the store takes no writes.
    fn why_unwritable(&self) -> &'static str;

    /// Adds an admitted message to a batch, with the routes that are to be stored with it, and
    /// leaves those in `matched`. False only if the message is known to match no subscription.
    /// The table's lock is given up for the time of any long work.
    fn address(
        &self,
        against: (&mut TableGuard<'_>, &Rules),
        batch: &mut Batch,
        message: &mut Message<'_>,
        fields: Fields<'_>,
        reach: Reach,
        matched: &mut Matched,
    ) -> bool;

    /// Adds a message for one session to a batch. The caller must not hold the table's lock.
    fn address_to(&self, recipient: &SessionKey, batch: &mut Batch, message: Message<'_>);

    /// Takes the batch, and sends it to the store and on to its subscribers. This waits while the
    /// gateway is full, and is cancel-safe. `in_store` counts the publisher's earlier batches that
    /// a later one could overtake.
    fn append<'a>(
        &'a self,
        batch: &'a mut Batch,
        in_store: &'a Arc<AtomicUsize>,
    ) -> BoxFuture<'a, Receipt>;

    /// Binds a subscription to its route. From then on, this gateway misses nothing on its topics.
    fn bind(&self, table: &mut Table, request: Bind) -> Binding;

    /// Binds a watch to its route. The flag is set if [`Self::read`] names the watch's route even
    /// in messages that are older than the watch.
    fn watch(
        &self,
        table: &mut Table,
        key: RouteKey,
        filter: Filter,
        id: RouteId,
    ) -> (Binding, bool);

    /// Makes sure that this gateway sees a topic's messages, although no route asks for them.
    fn want(&self, _topic: &str) {}

    /// Tells the other gateways of changed share members, or of removed ones. `None` if there is
    /// nobody to tell.
    fn save_members(&self, _: Vec<(RouteId, Option<ShareMember>)>) -> Option<Receipt> {
        None
    }

    /// The generation of the retained messages, if this gateway has or has staged every one that
    /// was published so far. Otherwise the caller must refresh the mirror first.
    fn retained_generation(&self) -> Option<u64>;

    /// Resolves once this gateway has read all that any gateway acknowledged before the call.
    fn catch_up(&self) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    /// One page of the log, whose messages name at least the routes that are sought.
    fn read(&self, from: Offset, sought: Sought, max_bytes: usize) -> Pending<'_, Page>;

    /// Whether every message is stored and can be found again, even at QoS 0 with no watch on it.
    fn keeps_everything(&self) -> bool;
}

impl dyn Log {
    /// [`Log::read`], within the memory budget.
    pub async fn read_page(
        &self,
        parts: &Parts,
        from: Offset,
        sought: Sought,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        let read = || self.read(from, sought.clone(), max_bytes);
        parts.pages.read(max_bytes, read).await
    }

    /// The batch that holds `offset`, or else the next that is stored.
    pub async fn read_entry(
        &self,
        parts: &Parts,
        offset: Offset,
    ) -> Result<Option<Arc<Entry>>, StoreError> {
        let page = self.read_page(parts, offset, Sought::default(), 0).await?;
        let record = page.records.into_iter().next();
        Ok(record.map(|record| Arc::new(Entry::from_log(record, &mut Vec::new()))))
    }
}

/// A subscription that is to be bound.
pub(crate) struct Bind {
    pub key: RouteKey,
    pub filter: Filter,
    pub session: Arc<dyn Subscriber>,
    pub durable: bool,
    /// The id that the subscription had before, if it was stored or replaces its like.
    pub earlier_id: Option<RouteId>,
    /// The offsets at which a stored subscription's `changed` and `every` started again.
    pub restarts: Vec<Offset>,
}

impl Bind {
    /// `paced_from` is the end of the log, if the filter's verdicts are to be replayed.
    pub(super) fn under(
        self,
        id: RouteId,
        paced_from: Option<Offset>,
        table: &mut Table,
    ) -> Binding {
        let Self {
            key,
            filter,
            session,
            durable,
            restarts,
            ..
        } = self;
        table.bind(
            key,
            filter,
            Member {
                id,
                durable,
                session,
            },
            paced_from.zip(Some(restarts)),
        )
    }
}

/// What a reader of the log is after. The default is everything.
#[derive(Default, Clone)]
pub(crate) struct Sought {
    pub bindings: Option<Vec<Binding>>,
    /// The bindings are those of a watch or a durable session, whose matches a log can index.
    pub is_durable: bool,
    /// The reader, if it gets what the gateway addresses to one session.
    pub recipient: Option<SessionKey>,
}
