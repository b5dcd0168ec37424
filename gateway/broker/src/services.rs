//! The broker as plugins see it: the traits of `pith_plugin`, and the [`Context`] that holds them.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use pith_access::{Identity, Policy};
use pith_filter::{Filter, Selector};
use pith_model::{Catalog, NodeId};
use pith_plugin::*;

use crate::Broker;

struct Handle(Arc<Broker>);

impl Broker {
    pub fn context(self: &Arc<Self>, coordinator: Arc<dyn Coordinator>) -> Context {
        let handle = Arc::new(Handle(self.clone()));
        Context::new(Services {
            rules: handle.clone(),
            ingest: handle.clone(),
            sessions: handle.clone(),
            log: handle,
            state: Arc::new(pith_store::StateOf(self.store.clone())),
            coordinator,
        })
    }
}

impl Rules for Handle {
    fn limits(&self) -> &Limits {
        self.0.limits()
    }

    fn policy(&self) -> Arc<Policy> {
        self.0.policy()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.0.catalog()
    }

    fn select(
        &self,
        who: &Identity,
        subscription: &str,
        expression: Option<&str>,
    ) -> Result<(Selector, Filter), Refusal> {
        self.0.select(who, subscription, expression)
    }
}

impl Ingest for Handle {
    fn publisher(&self) -> Publisher {
        Box::new(self.0.publisher())
    }

    fn connection(&self, protocol: &'static str) -> Result<ConnectionSlot, Refusal> {
        self.0.connection(protocol)
    }

    fn announced_packet_bytes(&self) -> u32 {
        self.0.announced_packet_bytes()
    }

    fn reject(&self, refusal: &Refusal, about: Reject<'_>) {
        self.0.reject(refusal, about)
    }

    fn recent_rejects(&self) -> Vec<Reported> {
        self.0.recent_rejects()
    }

    fn return_verdicts_by(&self, send: VerdictSender) {
        self.0.return_verdicts_by(send)
    }

    fn take_verdict(&self, ticket: Ticket, verdict: Verdict) {
        self.0.take_verdict(ticket, verdict)
    }
}

impl Sessions for Handle {
    fn open(&self, open: Open) -> Refusable<'_, (Session, bool)> {
        Box::pin(async {
            let (session, was_present) = self.0.open(open).await?;
            Ok((Box::new(session) as _, was_present))
        })
    }

    fn list(&self) -> Vec<SessionInfo> {
        self.0.sessions()
    }

    fn disconnect(&self, key: &SessionKey) -> bool {
        self.0.disconnect(key)
    }

    fn end(&self, key: &SessionKey) -> bool {
        self.0.end_session(key)
    }

    fn interests(&self) -> Vec<Interest> {
        self.0.interests()
    }

    fn interests_changed(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.interests_changed()
    }
}

impl Log for Handle {
    fn most_search_bytes(&self) -> u64 {
        self.0.store.most_search_bytes()
    }

    fn start(&self) -> Pending<'_, Offset> {
        Box::pin(async {
            let oldest = self.0.store.read(0, None, 0).await?;
            Ok((oldest.records.first()).map_or(oldest.next, |record| record.offset))
        })
    }

    fn end(&self) -> Offset {
        self.0.store.end()
    }

    fn settle(&self) -> Pending<'_, Offset> {
        self.0.store.settle()
    }

    fn catch_up(&self) -> Pending<'_, ()> {
        Box::pin(self.0.catch_up())
    }

    fn read(&self, from: Offset, max_bytes: usize) -> Pending<'_, LogPage> {
        Box::pin(self.0.read_log(from, None, max_bytes))
    }

    fn watch<'a>(&'a self, id: u64, selector: &'a Selector, filter: Filter) -> Pending<'a, Watch> {
        Box::pin(async move { Ok(Box::new(self.0.watch(id, selector, filter).await?) as _) })
    }

    fn standing_watch<'a>(
        &'a self,
        id: u64,
        selector: &'a Selector,
        filter: Filter,
    ) -> Pending<'a, Option<Watch>> {
        Box::pin(async move {
            match self.0.cluster() {
                Some(_) => Ok(None),
                None => self.watch(id, selector, filter).await.map(Some),
            }
        })
    }

    fn each_retained(&self, prefix: &str, each: &mut dyn FnMut(&str, &[u8])) {
        self.0.each_retained(prefix, each)
    }

    fn node_states(&self) -> Vec<(NodeId, NodeState)> {
        self.0.node_states()
    }

    fn forget_node(&self, node: NodeId) {
        self.0.forget_node(node)
    }

    fn take_delivery_counts(&self) -> HashMap<u64, u64> {
        self.0.take_delivery_counts()
    }

    fn withdraw(&self, publication: u64, until_ms: u64) {
        self.0.withdraw(publication, until_ms)
    }
}

impl DynPublisher for crate::Publisher {
    fn admit(
        &mut self,
        who: &Identity,
        rate_limiter: &mut RateLimiter,
        publish: &Publish<'_>,
    ) -> Result<Admitted, Refusal> {
        self.admit(who, rate_limiter, publish)
    }

    fn admit_all(
        &mut self,
        who: &Identity,
        rate_limiter: &mut RateLimiter,
        readings: &[Publish<'_>],
    ) -> Result<(), Refusal> {
        self.admit_all(who, rate_limiter, readings.iter().copied())
    }

    fn announce(&mut self, topic: &str, payload: &[u8], retain: bool) {
        self.announce(topic, payload, retain)
    }

    fn announce_node(&mut self, node: NodeId, state: NodeState) {
        self.announce_node(node, state)
    }

    fn record(&mut self, change: Change) {
        self.record(change)
    }

    fn record_behind(&mut self, change: Change) {
        self.record_behind(change)
    }

    fn expect(&mut self, bytes: usize) {
        self.expect(bytes)
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }

    fn flush(&mut self) -> Pin<Box<dyn Future<Output = Receipt> + Send + '_>> {
        Box::pin(self.flush())
    }
}

impl DynSession for crate::Session {
    fn subscribe(&self, request: &Subscribe<'_>) -> Result<(), Refusal> {
        self.subscribe(request)
    }

    fn pull(&self, request: &Subscribe<'_>) -> Refusable<'static, ()> {
        Box::pin(self.pull(request))
    }

    fn unsubscribe(&self, filter: &str) -> bool {
        self.unsubscribe(filter)
    }

    fn filters(&self) -> Vec<Arc<str>> {
        self.filters()
    }

    fn save(&self) -> Receipt {
        self.save()
    }

    fn poll_ready(&self, cx: &task::Context<'_>) -> Poll<()> {
        self.poll_ready(cx)
    }

    fn drain(&self, outbox: &mut dyn Outbox) {
        self.drain(outbox)
    }

    fn checkpoint(&self) -> Receipt {
        self.checkpoint()
    }

    fn answer(&self, id: u16, answer: Answer) -> bool {
        self.answer(id, answer)
    }

    fn waiting(&self) -> u64 {
        self.waiting()
    }

    fn shed(&self, count: u64) -> u64 {
        self.shed(count)
    }

    fn disconnect_reason(&self) -> Option<DisconnectReason> {
        self.disconnect_reason()
    }

    fn withdraw_will(&self) {
        self.withdraw_will()
    }

    fn set_expiry(&self, seconds: u32) -> bool {
        self.set_expiry(seconds)
    }

    fn is_unreleased(&self, id: u16) -> bool {
        self.is_unreleased(id)
    }

    fn hold(&self, id: u16) -> Option<Change> {
        self.hold(id)
    }

    fn release(&self, id: u16) -> (bool, Option<Change>) {
        self.release(id)
    }
}
