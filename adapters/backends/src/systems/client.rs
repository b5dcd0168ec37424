//! Posts a downlink to a back end's HTTP API.
//!
//! The operator names the URL, so unlike a callback's it needs no list of allowed destinations.

use std::{error::Error, iter, path::Path, time::Duration};

use pith_access::tls::{Trust, client_config};
use reqwest::{RequestBuilder, StatusCode, redirect};
use url::{Host, Url};

use crate::{queue::PUSH_TIME, secret::Secret};

/// Of an answer, only this much is read.
const ANSWER_BYTES: usize = 16 << 10;
/// A server may close an idle connection just as we use it, which would look like a lost answer.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);

pub struct Client {
    http: reqwest::Client,
    pub url: Url,
    /// The key or password that requests show.
    pub secret: Secret,
}

/// The error does not quote the URL, which may hold a password.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("`url` is no URL: {error}"))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("`url` must start with https:// or http://".into()),
    }
}

impl Client {
    pub fn new(url: &str, ca: Option<&Path>, secret: Secret) -> Result<Self, String> {
        let url = parse_url(url)?;
        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let trust = match url.scheme() {
            "https" => ca.map_or(Trust::System, Trust::File),
            _ => Trust::Nobody,
        };
        if url.scheme() == "http" && !is_local {
            let host = url.host_str();
            tracing::warn!(
                host,
                "a back end's `url` is not https, so its login goes in the clear"
            );
        }
        let tls = client_config(trust, None, &[]).map_err(|error| error.to_string())?;
        // A redirect could lead the secret to another host.
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("pith/", env!("CARGO_PKG_VERSION")))
            .timeout(PUSH_TIME)
            .pool_idle_timeout(IDLE_CONNECTION);
        let http = builder.build().map_err(explain)?;
        Ok(Self { http, url, secret })
    }

    /// Gives the status of the answer, and the start of its body.
    pub async fn post(
        &self,
        url: Url,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<(StatusCode, String), String> {
        let mut response = finish(self.http.post(url)).send().await.map_err(explain)?;
        let mut body = Vec::new();
        while body.len() < ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(explain)?
        {
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), String::from_utf8_lossy(&body).into()))
    }

    /// A part of an answer, as it may be shown in a log or a report.
    pub fn quote(&self, text: &str) -> String {
        let text = self.secret.hide_in(text);
        text.chars().take(300).collect()
    }
}

/// The innermost cause is the one that says what happened.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
