//! A session's stored form. The field numbers are the stored format.

use pith_filter::Format;
pub use pith_plugin::Will;
use pith_store::{Key, RowId, Space};
use prost::Message;

use super::{
    SessionId, State,
    flights::Flight,
    subscriptions::{Route, Subscription, SubscriptionId},
};
use crate::table::Holder;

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
pub(super) struct SavedRoute {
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
    pub route: SavedRoute,
    #[prost(uint64, tag = "3")]
    pub row: RowId,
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
    pub flights: Vec<SavedFlight>,
    #[prost(message, repeated, tag = "5")]
    pub searches: Vec<SavedSearch>,
    /// The size of the backlog, by which a start can tell what retention has taken from it.
    #[prost(uint64, tag = "6")]
    pub waiting: u64,
    #[prost(message, repeated, tag = "7")]
    pub restarts: Vec<SavedRestarts>,
}

/// In a cluster: the offsets at which a subscription's `changed` and `every` started again.
#[derive(Message)]
pub(super) struct SavedRestarts {
    #[prost(uint64, tag = "1")]
    pub subscription: SubscriptionId,
    #[prost(uint64, repeated, tag = "2")]
    pub offsets: Vec<u64>,
}

/// Names its message, by offset or as a topic's retained one: payloads are stored once.
#[derive(Clone, Message)]
pub(super) struct SavedFlight {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub qos: u32,
    /// Absent once PUBREC has come.
    #[prost(message, optional, tag = "3")]
    pub route: Option<SavedRoute>,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(string, optional, tag = "5")]
    pub retained_topic: Option<String>,
}

#[derive(Message)]
pub(super) struct SavedSearch {
    #[prost(uint64, tag = "1")]
    pub row: RowId,
    #[prost(uint64, tag = "2")]
    pub subscription: SubscriptionId,
    #[prost(string, optional, tag = "3")]
    pub after: Option<String>,
}

impl From<&Route> for SavedRoute {
    fn from(route: &Route) -> Self {
        Self {
            id: route.id,
            prefix: route.prefix.clone(),
            format: (0..)
                .zip(FORMATS)
                .find_map(|(place, known)| (Some(known) == route.format).then_some(place)),
            identifiers: route.identifiers.clone(),
            retain_as_published: route.retain_as_published,
            shared: route.shared,
            notify_above: route.notify_above,
            latest: route.latest,
        }
    }
}

impl From<SavedRoute> for Route {
    fn from(saved: SavedRoute) -> Self {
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

impl From<&Subscription> for SavedSubscription {
    fn from(subscription: &Subscription) -> Self {
        let key = &subscription.hold.key;
        Self {
            text: subscription.text.to_string(),
            route: (&*subscription.route).into(),
            row: subscription.hold.id,
            topic_filter: key.topic_filter.clone(),
            expression: key.expression.clone(),
            share: key.share.clone(),
            qos: subscription.qos.into(),
            no_local: subscription.no_local,
            since: subscription.since,
            owed_until: subscription.owed_until,
            priority: match key.holder {
                Holder::Service(priority) => priority.map(u32::from),
                _ => None,
            },
        }
    }
}

impl From<&Flight> for SavedFlight {
    fn from(flight: &Flight) -> Self {
        let mut saved = Self {
            id: flight.id.into(),
            qos: flight.qos.into(),
            ..Self::default()
        };
        if let Some(cargo) = &flight.cargo {
            saved.route = Some((&*cargo.route).into());
            saved.offset = cargo.entry.offset(cargo.index).unwrap_or(0);
            let retained = cargo
                .retained
                .then(|| cargo.entry.message(cargo.index))
                .flatten();
            saved.retained_topic = retained.map(|message| message.topic.to_owned());
        }
        saved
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
    let is_findable = |flight: &&Flight| {
        let cargo = flight.cargo.as_ref();
        cargo.is_none_or(|cargo| cargo.retained || cargo.entry.offset(cargo.index).is_some())
    };
    let searches = state
        .subscriptions
        .searches
        .iter()
        .map(|search| SavedSearch {
            row: search.subscription.0,
            subscription: search.subscription.1,
            after: search.after.as_deref().map(str::to_owned),
        });
    let restarts = state.subscriptions.all().filter_map(|held| {
        Some(SavedRestarts {
            subscription: held.route.id,
            offsets: held.hold.pace.as_ref()?.restarts_from(state.queue.sent.0),
        })
    });
    SavedProgress {
        restarts: restarts.collect(),
        sent_offset: state.queue.sent.0,
        sent_subscription: state.queue.sent.1,
        last_id: state.flights.last_id.into(),
        flights: state
            .flights
            .all()
            .filter(is_findable)
            .map(SavedFlight::from)
            .collect(),
        searches: searches.collect(),
        waiting: (state.queue.backlog.as_ref()).map_or(0, |backlog| backlog.waiting),
    }
}
