//! Logging in and out. The store holds a token's digest, which is also its id.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use pith_access::Identity;
use pith_clock::{steady_ms, to_wall};
use pith_plugin::StoreError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    Api, Caller, Json, Page, Paging, Path, Peer, Problem, Query, Result, Routes, Time,
    channel::Private,
    load::Standing,
    page::within,
    secret,
    table::{Edit, owned},
    time,
};

/// For each user. One more login ends the token that would have expired first.
const MOST_TOKENS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// In hex. It knows the password that it was made with, so a new one ends the token.
    identity: String,
    created_ms: u64,
    expires_ms: u64,
}

impl Record {
    fn holder(&self, api: &Api) -> Option<Identity> {
        let identity = Identity::from_bytes(&hex::decode(&self.identity).ok()?)?;
        let holds = steady_ms() < self.expires_ms && api.context.policy().still_admits(&identity);
        holds.then_some(identity)
    }

    fn show(&self, id: &str) -> Token {
        Token {
            id: id.to_owned(),
            created: Time(self.created_ms),
            expires: Time::of_steady(self.expires_ms),
            token: None,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    name: String,
    #[schema(format = Password)]
    password: String,
    /// At most `rest.token_lifetime_s`, which is the default.
    #[schema(minimum = 1)]
    lifetime_s: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Token {
    id: String,
    created: Time,
    expires: Time,
    /// What follows `Authorization: Bearer`. It is shown only at login.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(log_in, list_tokens))
        .routes(routes!(revoke_token))
}

/// Whose a token is, and its id.
pub fn holder(api: &Api, token: &str) -> Result<(Identity, String)> {
    let find = || {
        let name = String::from_utf8(BASE64.decode(token.split_once('.')?.0).ok()?).ok()?;
        let id = secret::digest(&[token.as_bytes()]);
        Some((api.tokens.get(&owned(&name, &id))?.holder(api)?, id))
    };
    find().ok_or_else(|| {
        Problem::unauthorized(
            "the token is wrong, expired or revoked; get a new one from POST /v1/tokens",
        )
    })
}

pub fn still_holds(api: &Api, name: &str, id: &str) -> bool {
    let token = api.tokens.get(&owned(name, id));
    token.is_some_and(|token| token.holder(api).is_some())
}

pub async fn sweep(api: &Api) -> Result<(), StoreError> {
    api.tokens.sweep(|_, it| it.holder(api).is_none()).await
}

/// Log in
#[utoipa::path(post, path = "/v1/tokens", tag = "accounts", security(()),
    responses((status = 201, description = "The token", body = Token)))]
async fn log_in(
    State(api): State<Arc<Api>>,
    _: Private,
    peer: Peer,
    Json(login): Json<Login>,
) -> Result<(StatusCode, Json<Token>)> {
    let config = &api.setup().config;
    let longest = config.token_lifetime_s.get();
    let lifetime_s = login.lifetime_s.unwrap_or(longest);
    let lifetime_s = within("lifetime_s", lifetime_s, 1..=longest)?;
    let identity = (api.login(&login.name, login.password.as_bytes(), peer)).await?;
    let Some(name) = identity.user.as_deref() else {
        return Err(Problem::unauthorized(
            "there is no such user; this gateway can be used without a login",
        ));
    };
    let _place = (api.requests).enter(Standing::of(&api, &identity), config.requests)?;
    let random = secret::random::<32>()?;
    let token = format!("{}.{}", BASE64.encode(name), BASE64.encode(random));
    let (id, now_ms) = (secret::digest(&[token.as_bytes()]), steady_ms());
    let record = Record {
        identity: hex::encode(identity.to_bytes()),
        created_ms: to_wall(now_ms),
        expires_ms: time::after(now_ms, lifetime_s),
    };
    let answer = Token {
        token: Some(token),
        ..record.show(&id)
    };
    (api.tokens.write(&owned(name, &id), None, Some(record))).await?;
    drop_surplus(&api, name, &id).await;
    Ok((StatusCode::CREATED, Json(answer)))
}

async fn drop_surplus(api: &Api, name: &str, newest: &str) {
    let mut edit = Edit::default();
    api.tokens.of(name, "", |tokens| {
        let mut others: Vec<_> = tokens.filter(|&(id, _)| id != newest).collect();
        others.sort_by_key(|(_, token)| std::cmp::Reverse(token.expires_ms));
        for (id, token) in others.iter().skip(MOST_TOKENS - 1) {
            edit.set(&api.tokens, &owned(name, id), Some(token), None);
        }
    });
    // If another login got there first, the next one finishes the job.
    let _ = edit.commit(&api.context).await;
}

/// List your tokens
#[utoipa::path(get, path = "/v1/tokens", tag = "accounts", params(Paging),
    responses((status = 200, description = "Those that hold", body = Page<Token>)))]
async fn list_tokens(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>> {
    let show = |id: &str, token: &Record| token.holder(&api).map(|_| token.show(id));
    api.tokens.page(caller.name(), &paging, show).map(Json)
}

/// Log out, or revoke another of your tokens
#[utoipa::path(delete, path = "/v1/tokens/{id}", tag = "accounts",
    params(("id" = String, Path, description = "A token's id, or `current` for the one in use")),
    responses((status = 204, description = "It no longer holds")))]
async fn revoke_token(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let current = caller.token.as_ref().filter(|_| id == "current");
    let key = owned(caller.name(), current.unwrap_or(&id));
    let unknown = || Problem::not_found("you have no such token; GET /v1/tokens lists them");
    let token = api.tokens.get(&key).ok_or_else(unknown)?;
    api.tokens.write(&key, Some(&token), None).await?;
    Ok(StatusCode::NO_CONTENT)
}
