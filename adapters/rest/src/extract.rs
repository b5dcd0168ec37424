//! The extractors that handlers use in the place of axum's. They limit a body's size and pauses,
//! and refuse with a [`Problem`].

use std::{future::poll_fn, mem, sync::Arc, task::Poll};

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::StreamExt;
use pith_plugin::{Buffers, Limit, Purpose};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{Api, Problem, Result};

const JSON_BYTES: usize = 1 << 20;

/// A JSON object of up to 1 MiB, whatever its `Content-Type`; or a JSON answer.
pub struct Json<T>(pub T);

/// A body of up to `limits.packet_bytes`.
pub struct Payload(pub Bytes);

pub struct Query<T>(pub T);

pub struct Path<T>(pub T);

impl<T: DeserializeOwned> Json<T> {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body = pith_model::without_bom(body);
        // Serde would also fill a struct from an array.
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(Problem::invalid("the body must be a JSON object, in UTF-8"));
        }
        let wrong = |error: &dyn ToString| {
            Problem::invalid(format!("the body is wrong: {}", error.to_string()))
        };
        let mut reader = serde_json::Deserializer::from_slice(body);
        let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| wrong(&error))?;
        reader.end().map_err(|error| wrong(&error))?;
        Ok(Self(value))
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        let too_long = || format!("this body may have up to {JSON_BYTES} bytes");
        Self::parse(&read_body(api, request.into_body(), JSON_BYTES, too_long).await?)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl FromRequest<Arc<Api>> for Payload {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        let most = api.context.limits().packet_bytes;
        let too_long = || Limit::PacketBytes.refuse(most).detail + "; send a shorter body";
        let body = read_body(api, request.into_body(), most as usize, too_long).await?;
        Ok(Self(body))
    }
}

/// Reads a body of up to `most` bytes, which counts against the budget until it is dropped. A body
/// that finds no room, or is so slow that the budget sheds it, is refused with 429.
pub async fn read_body(
    api: &Api,
    body: Body,
    most: usize,
    too_long: impl FnOnce() -> String,
) -> Result<Bytes> {
    let (budget, pause) = (api.context.budget(), api.context.limits().stall_timeout());
    let stalled = |_| {
        Limit::StallTimeout.count(1);
        let detail = format!("nothing more of the body came for {pause:?}");
        Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
    };
    let (mut memory, buffers) = (budget.charge(Purpose::Input, 0), Buffers::new(budget));
    let (mut chunks, mut whole, mut moved) = (body.into_data_stream(), Vec::new(), 0);
    loop {
        let next =
            poll_fn(
                |cx| match buffers.poll_shed(cx, memory.bytes(), mem::take(&mut moved)) {
                    Poll::Ready(refusal) => Poll::Ready(Err(refusal)),
                    Poll::Pending => chunks.poll_next_unpin(cx).map(Ok),
                },
            );
        let Some(chunk) = timeout(pause, next).await.map_err(stalled)?? else {
            return Ok(memory.attach(whole));
        };
        let chunk = chunk.map_err(|why| Problem::invalid(format!("the body broke off: {why}")))?;
        let length = whole.len() + chunk.len();
        if length > most {
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_long()));
        }
        if length > whole.capacity() {
            memory.try_resize((2 * whole.len()).clamp(length, most))?;
            whole.reserve_exact(memory.bytes() - whole.len());
        }
        whole.extend_from_slice(&chunk);
        moved = chunk.len();
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = keep_wildcards(parts.uri.query().unwrap_or_default());
        let uri = Uri::try_from(format!("/?{query}")).map_err(Problem::invalid)?;
        match axum::extract::Query::try_from_uri(&uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(rejection) => Err(Problem::invalid(rejection.body_text())),
        }
    }
}

/// In a query `+` stands for a space, but whoever types `topic=rooms/+/climate` means the wildcard.
fn keep_wildcards(query: &str) -> String {
    let level = |it| if it == "+" { "%2B" } else { it };
    let pair = |pair| match str::strip_prefix(pair, "topic=") {
        Some(filter) => format!(
            "topic={}",
            Vec::from_iter(filter.split('/').map(level)).join("/")
        ),
        None => pair.to_owned(),
    };
    query.split('&').map(pair).collect::<Vec<_>>().join("&")
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(path) => Ok(Self(path.0)),
            Err(rejection) => Err(Problem::invalid(rejection.body_text())),
        }
    }
}
