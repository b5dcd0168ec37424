//! Bridges to other brokers, and the links between tiers of gateways.

use std::sync::Arc;

use axum::{Extension, extract};
use pith_relay::{State, Status};
use pith_rest::{Admin, Api, Json, Page, Paging, Query, Result, Routes, Time, peers};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    Console,
    everywhere::{Part, Span},
};

const SUBJECT: &str = "links";

#[derive(Serialize, ToSchema)]
struct Link {
    name: String,
    /// `bridge`, `parent`, `child`, or `gateway` for one anywhere in the tiers.
    kind: &'static str,
    /// `up`, `down`, or `late` while a heartbeat is overdue.
    #[schema(value_type = String)]
    state: State,
    /// When it last went up or down.
    since: Time,
    /// Messages that are not yet sent.
    backlog: u64,
    /// Messages dropped to keep the backlog within its limit.
    shed: u64,
    bytes_sent: u64,
    bytes_received: u64,
    #[schema(required)]
    last_error: Option<String>,
    /// For a gateway, the others on the way to it, ending with itself.
    way: Vec<String>,
}

impl From<Status> for Link {
    fn from(status: Status) -> Self {
        Self {
            name: status.name,
            kind: status.kind.name(),
            state: status.state,
            since: Time(status.since_ms),
            backlog: status.backlog,
            shed: status.shed,
            bytes_sent: status.bytes_sent,
            bytes_received: status.bytes_received,
            last_error: status.last_error,
            way: status.way,
        }
    }
}

pub fn answer(api: &Arc<Api>, console: Arc<Console>) {
    peers::answer(&api.context, api, SUBJECT, move |api, span| {
        std::future::ready(own_part(&console, &span).fitted(&api))
    });
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_links))
}

/// List the bridges, and the gateways above and below
#[utoipa::path(get, path = "/v1/links", tag = "administration", params(Paging),
    responses((status = 200, description = "By kind, then name", body = Page<Link>)))]
async fn list_links(
    extract::State(api): extract::State<Arc<Api>>,
    Extension(console): Extension<Arc<Console>>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Link>>> {
    let span = Span::of(&paging)?;
    // One gateway of a cluster runs each link, and another may still remember it.
    let combine = |one: &mut Status, other: Status| {
        let currency = |it: &Status| (it.state != State::Down, it.since_ms);
        if currency(&other) > currency(one) {
            *one = other;
        }
    };
    let own = own_part(&console, &span);
    let Page { items, next } = span.page(&api, (SUBJECT, &span), own, combine).await;
    let items = items.into_iter().map(Link::from).collect();
    Ok(Json(Page { items, next }))
}

fn own_part(console: &Console, span: &Span) -> Part<Status> {
    let keyed = |status: Status| (format!("{}.{}", status.kind as u8, status.name), status);
    span.part(console.links.all().into_iter().map(keyed))
}
