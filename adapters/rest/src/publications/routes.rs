//! `/v1/publications`: parses the requests for `issue`, and shows the records.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
};
use pith_access::Identity;
use pith_plugin::Stored;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    content,
    feedback::{self, Ratings},
    issue::{self, Draft, Revision},
    record::{Record, Visibility},
};
use crate::{
    Api, Caller, Encoding, Json, Message, Page, Paging, Path, Payload, Problem, Query, Result,
    Routes, Time,
    fields::{given, object},
    room::Room,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPublication {
    #[schema(example = "news/today")]
    topic: String,
    /// Unless `encoding` says otherwise, a string is sent as text and any other value as JSON.
    #[schema(value_type = Value, example = "The bridge is closed")]
    payload: Box<RawValue>,
    encoding: Option<Encoding>,
    /// The default is the most that your rank allows.
    #[schema(minimum = 1)]
    lifetime_s: Option<u32>,
    #[serde(default, deserialize_with = "object")]
    visibility: Option<Visibility>,
    /// Make it the topic's retained message.
    #[serde(default)]
    retain: bool,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PublicationChange {
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    encoding: Option<Encoding>,
    /// Counted from now.
    #[schema(minimum = 1)]
    lifetime_s: Option<u32>,
    #[serde(default, deserialize_with = "object")]
    visibility: Option<Visibility>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum PublicationState {
    Active,
    Cancelled,
    Expired,
}

#[derive(Serialize, ToSchema)]
struct Publication {
    id: String,
    topic: String,
    /// Null if it was made without a login.
    #[schema(required)]
    publisher: Option<String>,
    state: PublicationState,
    version: u16,
    retain: bool,
    created: Time,
    updated: Time,
    expires: Time,
    /// Only when one active publication is read, and while the log holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<Encoding>,
    /// This and the following are for its publisher alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    visibility: Option<Visibility>,
    /// Of all versions, on all protocols, up to a second ago.
    #[serde(skip_serializing_if = "Option::is_none")]
    deliveries: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    feedback: Option<Ratings>,
}

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(create_publication, list_publications))
        .routes(routes!(
            read_publication,
            update_publication,
            cancel_publication
        ))
}

fn show(api: &Api, who: &Identity, record: &Record) -> Publication {
    let (id, is_own) = (record.id(), record.is_owned_by(who));
    Publication {
        topic: record.topic.clone(),
        publisher: Some(record.owner.clone()).filter(|name| !name.is_empty()),
        state: match (record.is_active(), record.is_cancelled) {
            (true, _) => PublicationState::Active,
            (false, true) => PublicationState::Cancelled,
            (false, false) => PublicationState::Expired,
        },
        version: record.version,
        retain: record.retain,
        created: Time(record.created_ms),
        updated: Time(record.updated_ms),
        expires: Time::of_steady(record.expires_ms),
        payload: None,
        encoding: None,
        visibility: is_own.then(|| record.visibility.clone()),
        deliveries: is_own.then(|| api.publications.tally.of(&id)),
        feedback: is_own.then(|| feedback::ratings(api, &id)),
        id,
    }
}

fn describe(api: &Api, who: &Identity, id: &str) -> Result<Json<Publication>> {
    api.publications
        .find(who, id)
        .map(|record| Json(show(api, who, &record)))
}

/// Make a publication
///
/// It is stored and delivered as a message at QoS 1.
#[utoipa::path(post, path = "/v1/publications", tag = "publishing", request_body = NewPublication,
    params(("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "For a day, the same request with this key publishes nothing more")),
    responses(
        (status = 201, description = "It is new", body = Publication),
        (status = 200, description = "The one with this content or key", body = Publication)))]
async fn create_publication(
    State(api): State<Arc<Api>>,
    caller: Caller,
    headers: HeaderMap,
    Payload(body): Payload,
) -> Result<(StatusCode, Json<Publication>)> {
    let Json::<NewPublication>(new) = Json::parse(&body)?;
    let visibility = new.visibility.unwrap_or_default();
    let draft = Draft {
        payload: content::bytes(&new.payload, new.encoding)?,
        visibility: visibility.checked(&caller.identity)?,
        topic: new.topic,
        retain: new.retain,
        lifetime_s: new.lifetime_s,
    };
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
    let (id, is_new) = issue::create(
        &api.publications,
        &caller.identity,
        draft,
        key.map(|key| key.as_bytes()),
    )
    .await?;
    let status = match is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    };
    let over = |_| Problem::conflict(format!("this request made publication {id}, which is over"));
    Ok((status, describe(&api, &caller.identity, &id).map_err(over)?))
}

/// List your publications, oldest first
#[utoipa::path(get, path = "/v1/publications", tag = "publishing", params(Paging),
    responses((status = 200, description = "Without their payloads", body = Page<Publication>)))]
async fn list_publications(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Publication>>> {
    let (all, who) = (&api.publications, &caller.identity);
    let show = |_: &str, id: &String| all.records.get(id).map(|it| show(&api, who, &it));
    all.by_owner.page(caller.name(), &paging, show).map(Json)
}

/// Read a publication that you made or may receive
#[utoipa::path(get, path = "/v1/publications/{id}", tag = "publishing", params(("id" = String, Path)),
    responses((status = 200, description = "Its current version", body = Publication)))]
async fn read_publication(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Publication>> {
    let record = api.publications.find(&caller.identity, &id)?;
    let mut shown = show(&api, &caller.identity, &record);
    let mut room = Room::new(&api.context);
    let render = |stored: &mut Stored<'_>| room.admits(stored).then(|| Message::of(stored))?;
    if record.is_active()
        && let Some(message) = content::read(&api.context, &record, render).await?
    {
        (shown.payload, shown.encoding) = (Some(message.payload), Some(message.encoding));
    }
    room.check()?;
    Ok(Json(shown))
}

/// Update a publication
///
/// Subscribers get the new version, and nobody gets an older one any more.
#[utoipa::path(patch, path = "/v1/publications/{id}", tag = "publishing", params(("id" = String, Path)),
    request_body = PublicationChange,
    responses((status = 200, description = "Its current version", body = Publication)))]
async fn update_publication(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
    Payload(body): Payload,
) -> Result<Json<Publication>> {
    let Json::<PublicationChange>(change) = Json::parse(&body)?;
    let payload = change
        .payload
        .map(|it| content::bytes(&it, change.encoding));
    let visibility = change.visibility.map(|it| it.checked(&caller.identity));
    let revision = Revision {
        payload: payload.transpose()?,
        visibility: visibility.transpose()?,
        lifetime_s: change.lifetime_s,
    };
    issue::update(&api.publications, &caller.identity, &id, revision).await?;
    describe(&api, &caller.identity, &id)
}

/// Cancel a publication
///
/// Nobody gets it any more, and subscribers get a notice.
#[utoipa::path(delete, path = "/v1/publications/{id}", tag = "publishing", params(("id" = String, Path)),
    responses((status = 200, description = "You can still read how it fared", body = Publication)))]
async fn cancel_publication(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Publication>> {
    issue::cancel(&api.publications, &caller.identity, &id).await?;
    describe(&api, &caller.identity, &id)
}
