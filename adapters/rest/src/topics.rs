//! `/v1/topics`: publishes a request body as it is. Unlike a publication, such a message leaves no
//! record and cannot be changed.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};

use pith_plugin::{Admitted, Origin, Publish};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{Api, Caller, Json, Path, Payload, Problem, Query, Result, Routes, page::within};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Options {
    /// Above 0, the answer comes once the message is on disk.
    #[param(maximum = 2, default = 1)]
    qos: Option<u32>,
    /// Keep it as the topic's retained message. An empty body clears that.
    #[param(default = false)]
    retain: Option<bool>,
    /// Deliver it for no longer than this.
    expiry_s: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Published {
    /// Whether any subscription matched it.
    has_subscribers: bool,
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(publish))
}

/// Publish the body on a topic
///
/// On a topic that belongs to a message, the body must be a JSON object that fits it.
#[utoipa::path(post, path = "/v1/topics/{*topic}", tag = "publishing",
    params(("topic" = String, Path, description = "Its slashes may be written as they are",
        example = "news/today"), Options),
    request_body(content((String = "text/plain"), (serde_json::Value = "application/json"),
        ("application/octet-stream"))),
    responses((status = 200, description = "It was accepted", body = Published)))]
async fn publish(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(topic): Path<String>,
    Query(options): Query<Options>,
    headers: HeaderMap,
    Payload(payload): Payload,
) -> Result<Json<Published>> {
    if headers.contains_key("idempotency-key") {
        return Err(Problem::invalid(
            "a retry here publishes again; leave out Idempotency-Key, or POST /v1/publications",
        ));
    }
    let publish = Publish {
        qos: within("qos", options.qos.unwrap_or(1), 0..=2)? as u8,
        retain: options.retain.unwrap_or(false),
        expiry_s: options.expiry_s,
        ..Publish::new(Origin::Client(&caller.identity.client), &topic, &payload)
    };
    let mut publisher = api.context.publisher();
    let Admitted { has_subscribers } = api.env.admit(&mut publisher, &caller.identity, &publish)?;
    publisher.flush().await.await?;
    Ok(Json(Published { has_subscribers }))
}
