//! Joins every resource's routes into one router, and into the OpenAPI document that describes it.
//! Both come from the same handlers, so they cannot disagree.

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
    middleware,
    routing::get,
};
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::{
    Api, Json, Problem, Routes, accounts, guard, history, problem, publications, subscriptions,
    tokens, topics,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Pith",
        description = "Publish and subscribe over HTTP, on the same topics as MQTT clients and devices."
    ),
    components(schemas(Problem))
)]
struct Head;

/// All that the API serves, with the server's own `extra` routes.
pub fn router(api: Arc<Api>, extra: Routes) -> Router {
    let routes = Routes::with_openapi(Head::openapi())
        .merge(accounts::routes())
        .merge(tokens::routes::routes())
        .merge(topics::routes())
        .merge(publications::routes::routes())
        .merge(publications::feedback::routes())
        .merge(subscriptions::routes::routes())
        .merge(subscriptions::reading::routes())
        .merge(history::routes())
        .merge(history::export::routes());
    let (router, described) = routes.merge(extra).split_for_parts();
    let document = Arc::new(complete(json!(described)));
    router
        .route("/v1/openapi.json", get(async move || Json(document)))
        .fallback(no_such_path)
        .method_not_allowed_fallback(no_such_method)
        .layer(middleware::from_fn_with_state(api.clone(), guard::guard))
        .with_state(api)
}

/// Adds what holds for every operation, so that no handler repeats it.
fn complete(mut document: Value) -> Value {
    document["components"]["securitySchemes"] = json!({
        "token": {"type": "http", "scheme": "bearer"},
        "password": {"type": "http", "scheme": "basic"},
    });
    document["security"] = json!([{"token": []}, {"password": []}, {}]);
    let refusal = json!({
        "description": "`detail` says what to change. 429 and 503 come with `Retry-After`",
        "content": {problem::MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    let mut paths = document["paths"].take();
    for (path, item) in paths.as_object_mut().into_iter().flatten() {
        for (_, operation) in item.as_object_mut().into_iter().flatten() {
            operation["responses"]["4XX"] = refusal.clone();
            operation["responses"]["503"] = refusal.clone();
            if let Some(body) = operation.get_mut("requestBody") {
                // Bytes, unlike JSON, may be empty.
                body["required"] = body["content"]
                    .get("application/octet-stream")
                    .is_none()
                    .into();
            }
        }
        // OpenAPI has no spelling for a parameter that takes the rest of the path.
        document["paths"][path.replace("{*", "{")] = item.take();
    }
    drop_signed_formats(&mut document);
    document
}

/// Unsigned numbers are described as `int32` or `int64`, which would halve their range.
fn drop_signed_formats(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_signed_formats),
        Value::Object(members) => {
            if members.get("minimum").and_then(Value::as_f64) >= Some(0.0) {
                members.remove("format");
            }
            members.values_mut().for_each(drop_signed_formats);
        }
        _ => {}
    }
}

async fn no_such_path(uri: Uri) -> Problem {
    let path = uri.path();
    Problem::not_found(format!(
        "there is no {path}; /v1/openapi.json lists the paths"
    ))
}

async fn no_such_method(method: Method, uri: Uri) -> Problem {
    let detail = format!("{} takes no {method}; see the Allow header", uri.path());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
