//! What a connection's transport protects and proves. It decides whether a login may use it.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{Extensions, request::Parts},
};
use pith_plugin::{Reason, Refusal, Reject};

use crate::{Api, Problem, Result};

/// The server puts this among each request's extensions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Channel {
    /// The listener is beyond loopback, and has neither TLS nor a proxy before it.
    Cleartext,
    Private,
    /// The client has shown a certificate with this common name.
    Certified(Arc<str>),
}

impl Channel {
    pub const WHY_NO_LOGIN: &str = "the HTTP listener takes no login, because it is beyond \
        loopback and passwords and tokens would cross the network in the clear; set `tls` under \
        [http], or `behind_proxy = true` if only a proxy with TLS or a tunnel reaches it";

    pub(crate) fn of(extensions: &Extensions) -> &Self {
        extensions.get().unwrap_or(&Self::Cleartext)
    }
}

/// Refuses a login that came in the clear, and tells the operator of it.
pub(crate) fn check_private(api: &Api, extensions: &Extensions) -> Result<()> {
    if *Channel::of(extensions) != Channel::Cleartext {
        return Ok(());
    }
    let refusal = Refusal::new(Reason::Auth, Channel::WHY_NO_LOGIN);
    api.context.reject(&refusal, Reject::default());
    Err(refusal.into())
}

/// A handler that takes a password in its body takes this first.
pub(crate) struct Private;

impl FromRequestParts<Arc<Api>> for Private {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        check_private(api, &parts.extensions).map(|()| Self)
    }
}
