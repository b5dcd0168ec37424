//! `/v1/subscriptions`: passes changes to `manage`, and shows each subscription with the latest
//! progress from any gateway.

use std::{slice, sync::Arc};

use axum::{extract::State, http::StatusCode};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    live::Subscription as Live,
    manage, progress,
    request::{NewSubscription, SubscriptionChange},
};
use crate::{Api, Caller, Json, Page, Paging, Path, Query, Result, Routes, Time};

#[derive(Serialize, ToSchema)]
struct Subscription {
    id: String,
    topic: String,
    r#where: Option<String>,
    keywords: Vec<String>,
    paused: bool,
    created: Time,
    /// Unless it was given a lifetime, use moves this on.
    expires: Time,
    /// Where a reader that gives no cursor starts.
    cursor: u64,
    delivered: u64,
    /// Lost to the limits of your tier.
    dropped: u64,
    /// Refused by the callback's receiver, and kept to be offered again.
    set_aside: u64,
    callback: Option<Callback>,
}

#[derive(Serialize, ToSchema)]
struct Callback {
    url: String,
    /// The key of the signatures.
    secret: String,
    /// Attempts that have failed since the last that did not.
    failures: u32,
    next_attempt: Option<Time>,
    last_failure: Option<Failure>,
}

#[derive(Serialize, ToSchema)]
struct Failure {
    time: Time,
    detail: String,
}

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(create_subscription, list_subscriptions))
        .routes(routes!(
            read_subscription,
            update_subscription,
            cancel_subscription
        ))
}

fn show(api: &Api, live: &Live) -> Result<Subscription> {
    let plan = live.current()?;
    let (record, progress) = (&plan.record, live.progress.lock().clone());
    let retry_ms = progress.calls.next_attempt_ms(record);
    Ok(Subscription {
        id: live.id.clone(),
        topic: record.selection.topic.clone(),
        r#where: record.selection.r#where.clone(),
        keywords: record.keywords.clone(),
        paused: record.is_paused,
        created: Time(record.created_ms),
        expires: Time::of_steady(live.expires_ms(&plan)),
        cursor: progress.cursor,
        delivered: progress.delivered,
        dropped: progress.dropped,
        set_aside: api.subscriptions.calls.count_set_aside(&live.key()),
        callback: record.callback.as_ref().map(|callback| Callback {
            url: callback.url.clone(),
            secret: callback.secret(),
            failures: progress.calls.failures,
            next_attempt: (retry_ms > 0).then(|| Time::of_steady(retry_ms)),
            last_failure: (progress.calls.last_failure).map(|(ms, detail)| Failure {
                time: Time(ms),
                detail,
            }),
        }),
    })
}

/// Subscribe
#[utoipa::path(post, path = "/v1/subscriptions", tag = "subscribing",
    responses((status = 201, description = "Messages wait for it from now on", body = Subscription)))]
async fn create_subscription(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Json(new): Json<NewSubscription>,
) -> Result<(StatusCode, Json<Subscription>)> {
    let live = manage::create(&api.subscriptions, &caller.identity, new).await?;
    Ok((StatusCode::CREATED, Json(show(&api, &live)?)))
}

/// List your subscriptions, oldest first
#[utoipa::path(get, path = "/v1/subscriptions", tag = "subscribing", params(Paging),
    responses((status = 200, description = "Those that have not ended", body = Page<Subscription>)))]
async fn list_subscriptions(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Subscription>>> {
    let (all, owner) = (&api.subscriptions, caller.name());
    let item = |id: &str, _: &_| all.find(owner, id).ok().filter(|it| it.current().is_ok());
    let Page { items, next } = all.records.page(owner, &paging, item)?;
    progress::gather(&api.context, &items).await;
    let items = items
        .iter()
        .filter_map(|live| show(&api, live).ok())
        .collect();
    Ok(Json(Page { items, next }))
}

/// Read a subscription
#[utoipa::path(get, path = "/v1/subscriptions/{id}", tag = "subscribing", params(("id" = String, Path)),
    responses((status = 200, description = "With its progress and failures", body = Subscription)))]
async fn read_subscription(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Subscription>> {
    let live = api.subscriptions.find(caller.name(), &id)?;
    progress::gather(&api.context, slice::from_ref(&live)).await;
    show(&api, &live).map(Json)
}

/// Update, renew, pause or resume a subscription
///
/// A change applies to all that has not been read, and makes a failing callback try again now.
#[utoipa::path(patch, path = "/v1/subscriptions/{id}", tag = "subscribing", params(("id" = String, Path)),
    responses((status = 200, description = "As it is now", body = Subscription)))]
async fn update_subscription(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
    Json(change): Json<SubscriptionChange>,
) -> Result<Json<Subscription>> {
    let live = api.subscriptions.find(caller.name(), &id)?;
    manage::update(&api.subscriptions, &caller.identity, &live, change).await?;
    progress::gather(&api.context, slice::from_ref(&live)).await;
    show(&api, &live).map(Json)
}

/// Cancel a subscription
#[utoipa::path(delete, path = "/v1/subscriptions/{id}", tag = "subscribing", params(("id" = String, Path)),
    responses((status = 204, description = "It has ended, with its streams and callbacks")))]
async fn cancel_subscription(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let live = api.subscriptions.find(caller.name(), &id)?;
    progress::gather(&api.context, slice::from_ref(&live)).await;
    manage::end(&api.subscriptions, &live, || true).await?;
    Ok(StatusCode::NO_CONTENT)
}
