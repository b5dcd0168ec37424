//! `$pull/ID/TOPIC`: one message for one session, from the log or from the publisher that
//! announced it. The session's handle calls this in the place of subscribing.

use std::sync::{Arc, Weak};

use pith_clock::{steady_ms, wall_ms};
use pith_filter::{Selector, topic};
use pith_plugin::{
    Dropped, DynPublisher, Limit, Offset, Reason, Refusal, SessionKey, StoreError, Subscribe,
};

use super::{
    reference::{Loaded, Reference},
    shared::Shared,
    subscriptions::Presentation,
};
use crate::{
    announcements::{Wait, id_of, offset_of},
    ingest::Publisher,
    message::{Entry, Message, Notes},
};

/// The most pulled messages for one session, besides the limit on its queue's bytes.
const MOST_PULLED: usize = 1024;

#[derive(Clone)]
struct Puller {
    session: Weak<Shared>,
    presentation: Arc<Presentation>,
    qos: u8,
}

impl Puller {
    fn hand_over(&self, (entry, index): Loaded) -> Result<(), Refusal> {
        let Some(session) = self.session.upgrade() else {
            return Ok(());
        };
        let mut state = session.state.lock();
        let bytes: usize = state.pulled.iter().map(|(message, _)| message.bytes).sum();
        if state.pulled.len() >= MOST_PULLED || bytes >= session.parts.limits.queue_bytes {
            return Err(Limit::QueueBytes.refuse(session.parts.limits.queue_bytes));
        }
        if !state.pulled.is_empty() && !state.may_grow(size_of::<Reference>()) {
            return Err(session.parts.budget.refuse());
        }
        let message = Reference::new((&entry, index), &self.presentation, false);
        if let Some(offset) = message.offset().filter(|_| state.may_read()) {
            state.reloaded.insert(offset, Some((entry, index)));
        }
        state.pulled.push_back((message, self.qos));
        state.recount();
        state.presence.wake();
        Ok(())
    }

    /// For a message that comes when nobody waits to hear of a refusal.
    fn hand_over_or_drop(&self, message: Loaded) {
        if self.hand_over(message).is_err() {
            Dropped::QueueFull.count(1);
        }
    }
}

/// Resolves once the message is queued, or its publisher has been asked. The message comes at the
/// request's QoS. A refusal is counted and reported here.
pub(super) fn pull(
    shared: Arc<Shared>,
    request: &Subscribe<'_>,
) -> impl Future<Output = Result<(), Refusal>> + Send + use<> {
    let identity = shared.state.lock().identity.clone();
    let selected = shared
        .parts
        .routes
        .rules()
        .select_topics(&identity, request.filter, None);
    let (filter, qos, identifier) = (request.filter.to_owned(), request.qos, request.identifier);
    async move {
        let pull = async {
            let selector = selected?;
            let presentation = Presentation {
                identifiers: identifier.into_iter().collect(),
                ..Presentation::new(&shared.key, &selector, false)
            };
            let puller = Puller {
                session: Arc::downgrade(&shared),
                presentation: Arc::new(presentation),
                qos,
            };
            fetch(&shared, &selector, puller).await
        };
        pull.await
            .inspect_err(|refusal| shared.report(refusal, &filter))
    }
}

/// Pulls for an adapter that cannot wait. A failure comes as an empty message on `$gone/ID`.
pub(super) fn pull_later(shared: &Arc<Shared>, request: &Subscribe<'_>) -> Result<(), Refusal> {
    let mut state = shared.state.lock();
    if usize::from(state.pulls_under_way) >= MOST_PULLED {
        let detail = format!("{MOST_PULLED} pulls are under way already");
        return Err(Refusal::new(Reason::Limit, detail));
    }
    state.pulls_under_way += 1;
    drop(state);
    let gone = format!(
        "$gone/{}",
        request.filter.split('/').nth(1).unwrap_or_default()
    );
    let puller = Puller {
        session: Arc::downgrade(shared),
        presentation: Arc::default(),
        qos: request.qos,
    };
    let (pull, session) = (pull(shared.clone(), request), shared.clone());
    shared.parts.runtime.spawn(async move {
        let outcome = pull.await;
        session.state.lock().pulls_under_way -= 1;
        if outcome.is_err() {
            let mut record = Vec::new();
            let extras = &Notes::directed();
            Message {
                extras,
                ..Message::own(&gone, &[], wall_ms())
            }
            .write(&[], &mut record);
            puller.hand_over_or_drop((Arc::new(Entry::unlogged(record.into())), 0));
        }
    });
    Ok(())
}

async fn fetch(shared: &Shared, selector: &Selector, puller: Puller) -> Result<(), Refusal> {
    let Shared { parts, log, .. } = shared;
    // All causes get one answer, so that it does not reveal what others may see.
    let gone = || Refusal::new(Reason::Filter, "no valid message has this id and topic");
    let offset = selector.pull.and_then(offset_of).ok_or_else(gone)?;
    log.catch_up().await.map_err(unavailable)?;
    let (entry, index) = read(shared, offset).await?.ok_or_else(gone)?;
    let (rules, identity) = (parts.routes.rules(), shared.state.lock().identity.clone());
    let message = entry.message(index).filter(|message| {
        (message.is_kept || message.qos > 0 || log.keeps_everything())
            && !message.notes().is_directed
            && !message.has_expired(steady_ms())
            && topic::matches(&selector.topic_filter, message.topic)
            && parts
                .publications
                .may_see(&rules.policy, &identity, message)
    });
    let message = message.ok_or_else(gone)?;
    if message.notes().announced_bytes.is_none() {
        return puller.hand_over((entry, index));
    }
    let publisher = SessionKey::of(message.origin).ok_or_else(gone)?;
    let later = puller.clone();
    let waiter = Box::new(move |body| later.hand_over_or_drop(body));
    let wait = parts
        .announcements
        .wait(offset, &message, &publisher, (shared.id, waiter))?;
    log.want(message.topic);
    match wait {
        Wait::Stored(body) => puller.hand_over(read(shared, body).await?.ok_or_else(gone)?),
        Wait::Asked => Ok(()),
        Wait::Ask => {
            let topic = format!("$fetch/{}/{}", id_of(offset), message.topic);
            let mut request = Publisher::new(parts, log);
            request.tell(&publisher, &topic, message.payload, &[], message.expires_ms);
            request.flush().await.await.map_err(unavailable)
        }
    }
}

async fn read(shared: &Shared, offset: Offset) -> Result<Option<Loaded>, Refusal> {
    let entry = shared.log.read_entry(&shared.parts, offset).await;
    let entry = entry.map_err(unavailable)?;
    Ok(entry.and_then(|entry| entry.single(offset, &shared.parts.budget)))
}

fn unavailable(error: StoreError) -> Refusal {
    Refusal::new(Reason::Store, error)
}
