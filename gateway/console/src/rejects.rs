//! `/v1/rejects`: the latest refusals at every gateway, with their frames explained byte by byte.

use std::{collections::BTreeMap, sync::Arc};

use axum::extract::State;
use pith_plugin::Reported;
use pith_rest::{
    Admin, Api, Json, Page, Paging, Path, Problem, Query, Result, Routes, Time, peers,
};
use pith_tools::schema::explain::explain;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::everywhere::{self, Part, Span};

const LIST: &str = "rejects";
const FIND: &str = "reject";

#[derive(Serialize, Deserialize, ToSchema)]
struct Reject {
    /// Counts from 1 at each start.
    id: u64,
    /// In a cluster, the id of the gateway that refused it. Each counts for itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<String>,
    time: Time,
    #[serde(flatten)]
    report: Report,
}

/// As on `$SYS/pith/rejects`.
#[derive(Serialize, Deserialize, ToSchema)]
struct Report {
    reason: String,
    detail: String,
    node: Option<u16>,
    /// Null for the default network.
    network: Option<u16>,
    client: Option<String>,
    message: Option<String>,
    topic: Option<String>,
    /// In hex, up to its first 1,024 bytes.
    frame: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ExplainedReject {
    #[serde(flatten)]
    reject: Reject,
    /// They cover each byte of `frame` once, in order.
    parts: Vec<FramePart>,
}

#[derive(Serialize, ToSchema)]
struct FramePart {
    hex: String,
    name: String,
    meaning: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// In a cluster, the reject's `gateway`. The default is the one that answers.
    gateway: Option<String>,
}

impl Reject {
    fn of(api: &Api, reported: &Reported) -> Option<Self> {
        Some(Self {
            id: reported.number,
            gateway: everywhere::own_name(api),
            time: Time(reported.at_ms),
            report: serde_json::from_slice(&reported.json).ok()?,
        })
    }
}

pub fn answer(api: &Arc<Api>) {
    peers::answer(&api.context, api, LIST, |api, span| async move {
        own_part(&api, &span).fitted(&api)
    });
    peers::answer(&api.context, api, FIND, |api, id| async move {
        find_own(&api, id)
    });
}

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(list_rejects))
        .routes(routes!(explain_reject))
}

/// List the latest rejects
#[utoipa::path(get, path = "/v1/rejects", tag = "administration", params(Paging),
    responses((status = 200, description = "The last 500, newest first", body = Page<Reject>)))]
async fn list_rejects(
    State(api): State<Arc<Api>>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Reject>>> {
    let span = Span::of(&paging)?;
    let own = own_part(&api, &span);
    Ok(Json(span.page(&api, (LIST, &span), own, |_, _| {}).await))
}

fn own_part(api: &Api, span: &Span) -> Part<Reject> {
    // A page's keys must rise, and only times can be compared across gateways.
    let key = |reject: &Reject| match &reject.gateway {
        Some(gateway) => format!("{:016x}{:016x}{gateway}", !reject.time.0, !reject.id),
        None => format!("{:016x}", !reject.id),
    };
    let recent = api.context.ingest().recent_rejects();
    let rejects = recent.iter().filter_map(|it| Reject::of(api, it));
    span.part(BTreeMap::from_iter(rejects.map(|it| (key(&it), it))))
}

fn find_own(api: &Api, id: u64) -> Option<Reject> {
    let recent = api.context.ingest().recent_rejects();
    Reject::of(api, recent.iter().find(|it| it.number == id)?)
}

/// Explain a reject's frame, byte by byte
#[utoipa::path(get, path = "/v1/rejects/{id}", tag = "administration", params(("id" = u64, Path), Whose),
    responses((status = 200, description = "By the schemas of now", body = ExplainedReject)))]
async fn explain_reject(
    State(api): State<Arc<Api>>,
    _: Admin,
    Path(id): Path<u64>,
    Query(Whose { gateway }): Query<Whose>,
) -> Result<Json<ExplainedReject>> {
    let found = if gateway.is_none() || gateway == everywhere::own_name(&api) {
        find_own(&api, id)
    } else {
        let answers = peers::ask::<Reject>(&api.context, FIND, &id)
            .await
            .into_iter();
        (answers.filter_map(|(_, reject)| reject)).find(|it| it.gateway == gateway)
    };
    let gone = || Problem::not_found("no such reject is kept; GET /v1/rejects lists the latest");
    let reject = found.ok_or_else(gone)?;
    let frame = hex::decode(reject.report.frame.as_deref().unwrap_or_default());
    let frames = explain(&frame.unwrap_or_default(), &api.context.catalog());
    let parts = (frames.into_iter().flat_map(|frame| frame.parts))
        .map(|part| FramePart {
            hex: part.hex,
            name: part.name,
            meaning: part.meaning,
        })
        .collect();
    Ok(Json(ExplainedReject { reject, parts }))
}
