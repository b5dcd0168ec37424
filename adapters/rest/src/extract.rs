//! The extractors that handlers use in the place of axum's. They limit a body's size and pauses,
//! and refuse with a [`Problem`].

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::StreamExt;
use pith_plugin::Limit;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Api, Problem, Result};

const JSON_BYTES: usize = 1 << 20;
/// The longest silence within a body.
const BODY_PAUSE: Duration = Duration::from_secs(20);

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

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let too_long = || format!("this body may have up to {JSON_BYTES} bytes");
        Self::parse(&read(request.into_body(), JSON_BYTES, too_long).await?)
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
        let body = read(request.into_body(), most as usize, too_long).await?;
        Ok(Self(body))
    }
}

async fn read(body: Body, most: usize, too_long: impl FnOnce() -> String) -> Result<Bytes> {
    let stalled = |_| {
        let detail = format!("nothing more of the body came for {BODY_PAUSE:?}");
        Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
    };
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) =
        (tokio::time::timeout(BODY_PAUSE, chunks.next()).await).map_err(stalled)?
    {
        let chunk = chunk.map_err(|why| Problem::invalid(format!("the body broke off: {why}")))?;
        if whole.len() + chunk.len() > most {
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_long()));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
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
