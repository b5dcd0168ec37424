//! `$pull/ID/TOPIC`: one message, from the log or from the publisher that announced it.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use pith_clock::{steady_ms, wall_ms};
use pith_filter::{Selector, topic};
use pith_store::{Offset, StoreError};

use super::{
    Session, SessionKey, Shared, Subscribe,
    flights::Cargo,
    notice::{id_of, offset_of},
    subscriptions::Route,
};
use crate::{Broker, Dropped, Limit, Origin, Reason, Refusal, entry::Entry, message::Message};

/// For one session, besides the limit on its queue's bytes.
const MOST_PULLED: usize = 1024;
const MOST_ANNOUNCEMENTS_PULLED: usize = 100_000;
/// A further pull asks the publisher again after this long.
const ASK_AGAIN_MS: u64 = 10_000;

/// The announcements that someone has pulled, by offset. A restart forgets them: whoever still
/// waits pulls again.
#[derive(Default)]
pub(crate) struct Announcements(Mutex<HashMap<Offset, Announcement>>);

struct Announcement {
    publisher: SessionKey,
    topic: String,
    expires_ms: u64,
    asked_ms: u64,
    body: Option<Offset>,
    waiting: HashMap<u64, Puller>,
}

impl Announcement {
    fn new(publisher: SessionKey, topic: &str, expires_ms: Option<u64>) -> Self {
        Self {
            publisher,
            topic: topic.to_owned(),
            expires_ms: expires_ms.unwrap_or(u64::MAX),
            asked_ms: 0,
            body: None,
            waiting: HashMap::default(),
        }
    }
}

#[derive(Clone)]
struct Puller {
    session: Weak<Shared>,
    route: Arc<Route>,
    qos: u8,
}

impl Announcements {
    /// Checks that a body was asked for, of this publisher. Gives its announcement and expiry.
    pub fn expect_body(
        &self,
        id: u64,
        origin: Origin<'_>,
        topic: &str,
    ) -> Result<(Offset, u64), Refusal> {
        let announcements = self.0.lock();
        let found = offset_of(id).and_then(|offset| Some((offset, announcements.get(&offset)?)));
        let is_own = |found: &Announcement| {
            found.topic == topic && SessionKey::of(origin).as_ref() == Some(&found.publisher)
        };
        match found {
            Some((offset, announcement)) if is_own(announcement) => {
                Ok((offset, announcement.expires_ms))
            }
            _ => Err(Refusal::new(
                Reason::Topic,
                format!("this publisher has not been asked for body {id} on {topic:?}"),
            )),
        }
    }

    /// Hands a body that has just been logged to those who wait for it.
    pub fn fulfil(&self, broker: &Broker, announced_at: Offset, body: Entry) {
        let waiting = self.0.lock().get_mut(&announced_at).map(|announcement| {
            announcement.body = body.offset(0);
            std::mem::take(&mut announcement.waiting)
        });
        let body = Arc::new(body);
        for puller in waiting.into_iter().flat_map(HashMap::into_values) {
            if puller.hand_over(broker, body.clone()).is_err() {
                Dropped::QueueFull.count(1);
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.0.lock().is_empty()
    }

    pub fn with_topics(&self, read: impl FnOnce(&[&str])) {
        let announcements = self.0.lock();
        read(
            &announcements
                .values()
                .map(|it| &*it.topic)
                .collect::<Vec<_>>(),
        );
    }

    /// In a cluster: lets a publisher here answer a `$fetch` that another gateway made.
    pub fn note_fetch(&self, message: &Message<'_>) -> Option<()> {
        let (id, topic) = message.topic.strip_prefix("$fetch/")?.split_once('/')?;
        let (offset, publisher) = (offset_of(id.parse().ok()?)?, message.recipient()?);
        let mut announcements = self.0.lock();
        if announcements.len() < MOST_ANNOUNCEMENTS_PULLED {
            let new = || Announcement::new(publisher, topic, message.expires_ms);
            announcements.entry(offset).or_insert_with(new);
        }
        Some(())
    }

    pub fn expire(&self, now_ms: u64) {
        self.0
            .lock()
            .retain(|_, announcement| announcement.expires_ms > now_ms);
    }
}

impl Puller {
    fn hand_over(&self, broker: &Broker, entry: Arc<Entry>) -> Result<(), Refusal> {
        let Some(session) = self.session.upgrade() else {
            return Ok(());
        };
        let mut state = session.state.lock();
        let bytes: usize = state
            .pulled
            .iter()
            .map(|(cargo, _)| cargo.entry.size())
            .sum();
        if state.pulled.len() >= MOST_PULLED || bytes >= broker.limits().queue_bytes {
            return Err(Limit::QueueBytes.refuse(broker.limits().queue_bytes));
        }
        let qos = self.qos;
        state.pulled.push_back((
            Cargo {
                entry,
                index: 0,
                route: self.route.clone(),
                retained: false,
            },
            qos,
        ));
        state.presence.wake();
        Ok(())
    }
}

impl Session {
    /// Resolves once the message is queued, or its publisher has been asked. It comes at the
    /// request's QoS. A refusal is counted and reported here.
    pub fn pull(
        &self,
        request: &Subscribe<'_>,
    ) -> impl Future<Output = Result<(), Refusal>> + Send + use<> {
        let (broker, shared) = (self.broker.clone(), self.shared.clone());
        let identity = shared.state.lock().identity.clone();
        let selected = broker.select_topics(&identity, request.filter, None);
        let (filter, qos, identifier) =
            (request.filter.to_owned(), request.qos, request.identifier);
        async move {
            let pull = async {
                let selector = selected?;
                let route = Route {
                    identifiers: identifier.into_iter().collect(),
                    ..Route::new(&shared.key, &selector, false)
                };
                let puller = Puller {
                    session: Arc::downgrade(&shared),
                    route: Arc::new(route),
                    qos,
                };
                fetch(&broker, &shared, &selector, puller).await
            };
            pull.await
                .inspect_err(|refusal| shared.report(&broker, refusal, &filter))
        }
    }

    /// For a front that cannot wait: a failure comes as an empty message on `$gone/ID`.
    pub(super) fn pull_later(&self, request: &Subscribe<'_>) -> Result<(), Refusal> {
        let mut state = self.shared.state.lock();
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
            session: Arc::downgrade(&self.shared),
            route: Arc::default(),
            qos: request.qos,
        };
        let (pull, broker) = (self.pull(request), self.broker.clone());
        let shared = self.shared.clone();
        self.broker.runtime.spawn(async move {
            let outcome = pull.await;
            shared.state.lock().pulls_under_way -= 1;
            if outcome.is_err() {
                let mut record = Vec::new();
                let extras = &prost::Message::encode_to_vec(&crate::extras::Notes {
                    is_directed: true,
                    ..Default::default()
                });
                Message {
                    extras,
                    ..Message::own(&gone, &[], wall_ms())
                }
                .write(&[], &mut record);
                if (puller.hand_over(&broker, Arc::new(Entry::unlogged(record.into())))).is_err() {
                    Dropped::QueueFull.count(1);
                }
            }
        });
        Ok(())
    }
}

async fn fetch(
    broker: &Arc<Broker>,
    shared: &Shared,
    selector: &Selector,
    puller: Puller,
) -> Result<(), Refusal> {
    // One answer for all causes, so that it does not tell what others may see.
    let gone = || Refusal::new(Reason::Filter, "no valid message has this id and topic");
    let offset = selector.pull.and_then(offset_of).ok_or_else(gone)?;
    broker.catch_up().await.map_err(unavailable)?;
    let entry = read(broker, offset).await?.ok_or_else(gone)?;
    let (policy, identity) = (broker.policy(), shared.state.lock().identity.clone());
    let message = entry.message(0).filter(|message| {
        // A cluster keeps all, and does not note who was given a notice.
        (message.is_kept || message.qos > 0 || broker.cluster().is_some())
            && !message.notes().is_directed
            && !message.has_expired(steady_ms())
            && topic::matches(&selector.topic_filter, message.topic)
            && broker.may_see(&policy, &identity, message)
    });
    let message = message.ok_or_else(gone)?;
    if message.notes().announced_bytes.is_none() {
        return puller.hand_over(broker, Arc::new(entry));
    }
    let publisher = SessionKey::of(message.origin).ok_or_else(gone)?;
    match wait_for_body(
        broker,
        offset,
        &message,
        &publisher,
        (shared.id, puller.clone()),
    )? {
        Wait::Stored(body) => puller.hand_over(
            broker,
            Arc::new(read(broker, body).await?.ok_or_else(gone)?),
        ),
        Wait::Asked => Ok(()),
        Wait::Ask => {
            let topic = format!("$fetch/{}/{}", id_of(offset), message.topic);
            let mut request = broker.publisher();
            request.tell(&publisher, &topic, message.payload, &[], message.expires_ms);
            request.flush().await.await.map_err(unavailable)
        }
    }
}

enum Wait {
    Stored(Offset),
    Ask,
    Asked,
}

fn wait_for_body(
    broker: &Broker,
    offset: Offset,
    message: &Message<'_>,
    publisher: &SessionKey,
    (session, puller): (u64, Puller),
) -> Result<Wait, Refusal> {
    let mut announcements = broker.announcements.0.lock();
    if announcements.len() >= MOST_ANNOUNCEMENTS_PULLED && !announcements.contains_key(&offset) {
        let detail =
            format!("{MOST_ANNOUNCEMENTS_PULLED} announced messages are being pulled already");
        return Err(Refusal::new(Reason::Limit, detail));
    }
    let new = || Announcement::new(publisher.clone(), message.topic, message.expires_ms);
    let announcement = announcements.entry(offset).or_insert_with(new);
    if let Some(cluster) = broker.cluster() {
        cluster.want(message.topic);
    }
    if let Some(body) = announcement.body {
        return Ok(Wait::Stored(body));
    }
    announcement.waiting.insert(session, puller);
    let now_ms = steady_ms();
    if now_ms < announcement.asked_ms + ASK_AGAIN_MS {
        return Ok(Wait::Asked);
    }
    announcement.asked_ms = now_ms;
    Ok(Wait::Ask)
}

async fn read(broker: &Broker, offset: Offset) -> Result<Option<Entry>, Refusal> {
    let entry = broker.read_entry(offset).await.map_err(unavailable)?;
    Ok(entry.and_then(|entry| entry.single(offset)))
}

fn unavailable(error: StoreError) -> Refusal {
    Refusal::new(Reason::Store, error)
}
