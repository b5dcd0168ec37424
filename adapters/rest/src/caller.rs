//! Who is asking: a user with a token, a password or a certificate, or nobody in particular.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, ORIGIN},
        request::Parts,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use pith_access::{Credentials, Identity};
use pith_plugin::{Reason, Refusal, Reject};

use crate::{
    Api, Channel, Problem, Result, guard,
    load::{Place, Standing},
    tokens,
};

/// The other end of the connection. The server puts it among each request's extensions.
#[derive(Debug, Clone, Copy)]
pub struct Peer(pub SocketAddr);

/// Whoever the policy lets in. It counts against `rest.requests` until it is dropped.
pub struct Caller {
    pub identity: Identity,
    /// The id of the token that it showed.
    pub(crate) token: Option<String>,
    _place: Place,
}

/// A caller who may administer the gateway.
pub struct Admin(pub Caller);

impl Caller {
    /// The user's name. All who do not log in share the empty one.
    pub fn name(&self) -> &str {
        self.identity.user.as_deref().unwrap_or_default()
    }

    /// Counts it against `rest.streams` from now on, before it waits for messages.
    pub fn linger(&mut self, api: &Api) -> Result<()> {
        let standing = Standing::of(api, &self.identity);
        self._place = api.streams.enter(standing, api.setup().config.streams)?;
        Ok(())
    }

    /// Checks, after a wait, that its token or its password still holds.
    pub fn confirm(&self, api: &Api) -> Result<()> {
        let holds = match &self.token {
            Some(id) => tokens::still_holds(api, self.name(), id),
            None => api.context.policy().still_admits(&self.identity),
        };
        let ended = || Problem::unauthorized("the login no longer holds; log in again");
        holds.then_some(()).ok_or_else(ended)
    }
}

/// The client id that rules and reports see for a user of the API.
pub(crate) fn client_id(name: &str) -> String {
    match name {
        "" => "http".to_owned(),
        name => format!("http:{name}"),
    }
}

impl Api {
    /// Checks a password. A refusal is reported as MQTT's are.
    pub(crate) async fn login(&self, name: &str, password: &[u8], peer: Peer) -> Result<Identity> {
        let policy = self.context.policy();
        // An open gateway takes any name, and must not let that pick a client id.
        let client = client_id(if policy.is_open() { "" } else { name });
        let credentials = Credentials {
            client: &client,
            user: Some(name),
            password: Some(password),
            certificate_name: None,
            node: None,
            peer: peer.0.ip(),
        };
        self.check(credentials).await
    }

    async fn login_by_certificate(&self, name: &str, peer: Peer) -> Result<Identity> {
        let credentials = Credentials {
            client: &client_id(name),
            user: None,
            password: None,
            certificate_name: Some(name),
            node: None,
            peer: peer.0.ip(),
        };
        self.check(credentials).await
    }

    async fn check(&self, credentials: Credentials<'_>) -> Result<Identity> {
        let (policy, peer) = (self.context.policy(), credentials.peer);
        policy.login(credentials).await.map_err(|denied| {
            let detail = format!("a login over HTTP from {peer} failed: {denied}");
            (self.context).reject(&Refusal::new(Reason::Auth, detail), Reject::default());
            denied.into()
        })
    }

    /// Programs on other machines may use any name for the gateway: they are not browsers that
    /// change something, nor do they reach what only this machine should.
    pub(crate) fn check_stranger(&self, headers: &HeaderMap, peer: Peer) -> Result<()> {
        if headers.contains_key(ORIGIN) || peer.0.ip().to_canonical().is_loopback() {
            guard::check_host(headers, &self.setup().config)?;
        }
        Ok(())
    }

    async fn identify(
        &self,
        headers: &HeaderMap,
        channel: &Channel,
        peer: Peer,
    ) -> Result<(Identity, Option<String>)> {
        let how = "send `Authorization: Bearer TOKEN` with a token from POST /v1/tokens, or a \
                   user name and password as Basic";
        // The header comes first, so that a proxy with a certificate can pass on its users' logins.
        let Some(header) = headers.get(AUTHORIZATION) else {
            if let Channel::Certified(name) = channel {
                return Ok((self.login_by_certificate(name, peer).await?, None));
            }
            let identity = self.context.policy().anonymous(&client_id(""), None);
            let refuse = || Problem::unauthorized(format!("this gateway needs a login; {how}"));
            return Ok((identity.ok_or_else(refuse)?, None));
        };
        let unreadable = || Problem::unauthorized(format!("the credentials are unreadable; {how}"));
        let text = header.to_str().map_err(|_| unreadable())?;
        let (scheme, value) = text.split_once(' ').ok_or_else(unreadable)?;
        if scheme.eq_ignore_ascii_case("bearer") {
            let (identity, id) = tokens::holder(self, value.trim())?;
            return Ok((identity, Some(id)));
        }
        let pair = BASE64_STANDARD.decode(value.trim()).ok();
        let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"));
        let pair = pair.ok_or_else(unreadable)?;
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let name = parts.next().and_then(|name| str::from_utf8(name).ok());
        let (name, password) = name.zip(parts.next()).ok_or_else(unreadable)?;
        Ok((self.login(name, password, peer).await?, None))
    }
}

impl<S: Sync> FromRequestParts<S> for Peer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let detail = "the server did not say where the request came from";
        let unknown = || Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail);
        parts.extensions.get().copied().ok_or_else(unknown)
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let peer = Peer::from_request_parts(parts, api).await?;
        let channel = Channel::of(&parts.extensions);
        let (identity, token) = api.identify(&parts.headers, channel, peer).await?;
        if identity.user.is_none() {
            api.check_stranger(&parts.headers, peer)?;
        }
        let standing = Standing::of(api, &identity);
        Ok(Self {
            _place: api.requests.enter(standing, api.setup().config.requests)?,
            identity,
            token,
        })
    }
}

impl FromRequestParts<Arc<Api>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, api).await?;
        let may = api.context.policy().may_administer(&caller.identity);
        let advice = "this is for administrators; log in as one (`pith user add NAME --admin`)";
        match (may, &caller.identity.user) {
            (true, Some(_)) => Ok(Self(caller)),
            (true, None) => {
                guard::check_host(&parts.headers, &api.setup().config).map(|()| Self(caller))
            }
            (false, Some(_)) => Err(Problem::forbidden(advice)),
            (false, None) => Err(Problem::unauthorized(advice)),
        }
    }
}
