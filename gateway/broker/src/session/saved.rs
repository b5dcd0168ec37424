//! A session's stored form, which `store` writes and `restore` reads. The field numbers are the
//! stored format.

use pith_filter::Format;
use pith_plugin::{Key, SessionKey, Space, Will};
use prost::Message;

use super::{
    in_flight::Unanswered,
    reference::{Place, Reference},
    state::State,
    subscriptions::{Presentation, Subscription, SubscriptionId},
};
use crate::{
    message::RouteId,
    routes::{RouteKey, SessionId, SubscriberKind},
    settings::StartError,
};

pub(super) const UNREADABLE: StartError = StartError::Unreadable("a session");

#[derive(Message)]
pub(super) struct SavedSession {
    #[prost(fixed64, tag = "1")]
    pub id: SessionId,
    #[prost(bytes = "vec", tag = "2")]
    pub identity: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub durable: bool,
    #[prost(uint32, tag = "4")]
    pub expiry_s: u32,
    /// On the steady clock.
    #[prost(uint64, optional, tag = "5")]
    pub offline_since_ms: Option<u64>,
    #[prost(message, optional, tag = "6")]
    pub will: Option<Will>,
}

#[derive(Clone, Message)]
pub(super) struct SavedPresentation {
    #[prost(uint64, tag = "1")]
    id: SubscriptionId,
    #[prost(string, tag = "2")]
    prefix: String,
    /// A place in [`FORMATS`].
    #[prost(uint32, optional, tag = "3")]
    format: Option<u32>,
    #[prost(uint32, repeated, tag = "4")]
    identifiers: Vec<u32>,
    #[prost(bool, tag = "5")]
    retain_as_published: bool,
    #[prost(bool, tag = "6")]
    shared: bool,
    #[prost(uint32, optional, tag = "7")]
    notify_above: Option<u32>,
    #[prost(bool, tag = "8")]
    latest: bool,
}

const FORMATS: [Format; 4] = [Format::Json, Format::Full, Format::Proto, Format::Frame];

#[derive(Message)]
pub(super) struct SavedSubscription {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(message, required, tag = "2")]
    pub presentation: SavedPresentation,
    #[prost(uint64, tag = "3")]
    pub route: RouteId,
    #[prost(string, tag = "4")]
    pub topic_filter: String,
    #[prost(string, optional, tag = "5")]
    pub expression: Option<String>,
    #[prost(string, optional, tag = "6")]
    pub share: Option<String>,
    #[prost(uint32, tag = "7")]
    pub qos: u32,
    #[prost(bool, tag = "8")]
    pub no_local: bool,
    #[prost(uint64, tag = "9")]
    pub since: u64,
    #[prost(uint32, optional, tag = "10")]
    pub priority: Option<u32>,
    #[prost(uint64, tag = "11")]
    pub owed_until: u64,
}

#[derive(Message)]
pub(super) struct SavedProgress {
    #[prost(uint64, tag = "1")]
    pub sent_offset: u64,
    #[prost(uint64, tag = "2")]
    pub sent_subscription: SubscriptionId,
    #[prost(uint32, tag = "3")]
    pub last_id: u32,
    #[prost(message, repeated, tag = "4")]
    pub in_flight: Vec<SavedDelivery>,
    #[prost(message, repeated, tag = "5")]
    pub searches: Vec<SavedSearch>,
    /// The size of the backlog, by which a start can tell what retention has taken from it.
    #[prost(uint64, tag = "6")]
    pub waiting: u64,
    #[prost(message, repeated, tag = "7")]
    pub restarts: Vec<SavedRestarts>,
    /// The delivery in flight that has its adapter's `mark`.
    #[prost(uint32, optional, tag = "8")]
    pub marked_id: Option<u32>,
    #[prost(uint64, tag = "9")]
    pub mark: u64,
}

/// In a cluster: the offsets at which a subscription's `changed` and `every` started again.
#[derive(Message)]
pub(super) struct SavedRestarts {
    #[prost(uint64, tag = "1")]
    pub subscription: SubscriptionId,
    #[prost(uint64, repeated, tag = "2")]
    pub offsets: Vec<u64>,
}

/// A delivery in flight. It names its message by offset or by retained topic, so that a payload is
/// stored once.
#[derive(Clone, Message)]
pub(super) struct SavedDelivery {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub qos: u32,
    /// Absent once PUBREC has come.
    #[prost(message, optional, tag = "3")]
    pub presentation: Option<SavedPresentation>,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(string, optional, tag = "5")]
    pub retained_topic: Option<String>,
}

#[derive(Message)]
pub(super) struct SavedSearch {
    #[prost(uint64, tag = "1")]
    pub route: RouteId,
    #[prost(uint64, tag = "2")]
    pub subscription: SubscriptionId,
    #[prost(string, optional, tag = "3")]
    pub after: Option<String>,
}

impl From<&Presentation> for SavedPresentation {
    fn from(presentation: &Presentation) -> Self {
        Self {
            id: presentation.id,
            prefix: presentation.prefix.clone(),
            format: (0..)
                .zip(FORMATS)
                .find_map(|(place, known)| (Some(known) == presentation.format).then_some(place)),
            identifiers: presentation.identifiers.clone(),
            retain_as_published: presentation.retain_as_published,
            shared: presentation.shared,
            notify_above: presentation.notify_above,
            latest: presentation.latest,
        }
    }
}

impl From<SavedPresentation> for Presentation {
    fn from(saved: SavedPresentation) -> Self {
        Self {
            id: saved.id,
            prefix: saved.prefix,
            format: saved
                .format
                .and_then(|place| FORMATS.get(place as usize).copied()),
            identifiers: saved.identifiers,
            retain_as_published: saved.retain_as_published,
            shared: saved.shared,
            notify_above: saved.notify_above,
            latest: saved.latest,
        }
    }
}

impl SavedSubscription {
    /// The subscription's presentation, and the key of its route.
    pub fn route_key(&self, session: (&SessionKey, SessionId)) -> (Presentation, RouteKey) {
        let presentation = Presentation::from(self.presentation.clone());
        let key = RouteKey {
            topic_filter: self.topic_filter.clone(),
            expression: self.expression.as_deref().map(Into::into),
            format: presentation.format,
            share: self.share.clone(),
            kind: presentation.kind(
                session,
                &self.topic_filter,
                self.priority.map(|it| it as u8),
            ),
        };
        (presentation, key)
    }
}

impl From<&Subscription> for SavedSubscription {
    fn from(subscription: &Subscription) -> Self {
        let key = &subscription.binding.key;
        Self {
            text: subscription.text.to_string(),
            presentation: (&*subscription.presentation).into(),
            route: subscription.binding.id,
            topic_filter: key.topic_filter.clone(),
            expression: key.expression.as_deref().map(str::to_owned),
            share: key.share.clone(),
            qos: subscription.qos.into(),
            no_local: subscription.no_local,
            since: subscription.since,
            owed_until: subscription.owed_until,
            priority: match key.kind {
                SubscriberKind::Service(priority) => priority.map(u32::from),
                _ => None,
            },
        }
    }
}

impl From<&Unanswered> for SavedDelivery {
    fn from(delivery: &Unanswered) -> Self {
        let mut saved = Self {
            id: delivery.id.into(),
            qos: delivery.qos.into(),
            ..Self::default()
        };
        if let Some(message) = &delivery.message {
            saved.presentation = Some((&*message.presentation).into());
            saved.offset = message.offset().unwrap_or(0);
            if let Place::Retained(topic, _) = &message.place {
                saved.retained_topic = Some(topic.to_string());
            }
        }
        saved
    }
}

impl From<SavedDelivery> for Unanswered {
    fn from(saved: SavedDelivery) -> Self {
        let place = match saved.retained_topic {
            Some(topic) => Place::Retained(topic.into(), None),
            None => Place::Log(saved.offset),
        };
        Self {
            id: saved.id as u16,
            qos: saved.qos as u8,
            received: saved.presentation.is_none(),
            message: saved.presentation.map(|presentation| Reference {
                place,
                presentation: Presentation::from(presentation).into(),
                bytes: 0,
            }),
            tracking: None,
        }
    }
}

/// The names of a session's parts start with its id.
pub(super) fn part_key(space: Space, session: SessionId, part: &[u8]) -> Key {
    space.key([&session.to_be_bytes(), part].concat())
}

pub(super) fn unreleased_key(session: SessionId, id: u16) -> Key {
    part_key(Space::Unreleased, session, &id.to_be_bytes())
}

pub(super) fn progress(state: &State) -> SavedProgress {
    // `$gone` is neither in the log nor retained, and is not repeated after a restart.
    let is_findable = |delivery: &&Unanswered| {
        let message = delivery.message.as_ref();
        message.is_none_or(|message| !matches!(message.place, Place::Memory(_)))
    };
    let searches = state
        .subscriptions
        .searches
        .iter()
        .map(|search| SavedSearch {
            route: search.subscription.0,
            subscription: search.subscription.1,
            after: search.after.as_deref().map(str::to_owned),
        });
    let restarts = state.subscriptions.all().filter_map(|held| {
        Some(SavedRestarts {
            subscription: held.presentation.id,
            offsets: held
                .binding
                .pace
                .as_ref()?
                .restarts_from(state.queue.sent.0),
        })
    });
    SavedProgress {
        restarts: restarts.collect(),
        marked_id: state.in_flight.marked().map(|(id, _)| id.into()),
        mark: state.in_flight.marked().map_or(0, |(_, mark)| mark),
        sent_offset: state.queue.sent.0,
        sent_subscription: state.queue.sent.1,
        last_id: state.in_flight.last_id.into(),
        in_flight: state
            .in_flight
            .all()
            .filter(is_findable)
            .map(SavedDelivery::from)
            .collect(),
        searches: searches.collect(),
        waiting: (state.queue.backlog.as_ref()).map_or(0, |backlog| backlog.waiting),
    }
}
