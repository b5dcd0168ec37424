//! The HTTP listener, which plugins add their routes to, and `/metrics`, `/healthz` and `/readyz`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::{
    Request,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use metrics_exporter_prometheus::PrometheusHandle;
use miette::{IntoDiagnostic, Result};
use pith_plugin::{
    Accept, Accepted, Channel, ConnectionLimit, Context, Listeners, Port, Reason, Refusal, Reject,
};

use crate::{
    backend::{Backend, NATS_IS_AWAY},
    config,
    plugins::report,
};

/// Also how long an idle connection is kept, and how long a TLS handshake may take.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// A client that takes nothing of its answer for this long loses its connection.
const STALL_MS: u32 = 120_000;
const ACCEPT: Accept = Accept {
    limit: ConnectionLimit::Own(1024),
    handshake_timeout: HEADER_TIMEOUT,
    tune: |socket| _ = rustix::net::sockopt::set_tcp_user_timeout(socket, STALL_MS),
};

/// There is no backend while the gateway waits for its cluster.
pub fn probes(metrics: PrometheusHandle, backend: Option<Arc<dyn Backend>>) -> Router {
    let store = backend.as_ref().map(|backend| backend.store());
    let readiness = async move || match backend.map_or(Some(NATS_IS_AWAY), |it| it.why_not_ready())
    {
        None => (StatusCode::OK, "ready\n"),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    };
    let exposition = async move || {
        let is_writable = store.is_some_and(|store| store.is_writable());
        metrics::gauge!("pith_store_writable").set(u8::from(is_writable));
        (
            [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            metrics.render(),
        )
    };
    Router::new()
        .route("/metrics", get(exposition))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
}

pub struct Web {
    port: Port,
    /// That of a connection without a client certificate.
    channel: Channel,
}

impl Web {
    pub fn bind(config: &config::Http, listeners: &mut Listeners) -> Result<Self> {
        let (tls, setting) = (config.tls.as_ref(), "--http or `http.listen`");
        let port = (listeners.bind_unannounced(config.listen, tls, setting)).map_err(report)?;
        let mut channel = Channel::Private;
        if !config.takes_logins() {
            tracing::warn!("{}", Channel::WHY_NO_LOGIN);
            channel = Channel::Cleartext;
        }
        Ok(Self { port, channel })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The future accepts until it is dropped. There is no context before the broker runs.
    pub fn serve(
        &self,
        routes: Router,
        context: Option<Context>,
    ) -> Result<impl Future<Output = ()> + Send + use<>> {
        let listener = (self.port.listen(context.clone(), ACCEPT)).into_diagnostic()?;
        let channel = self.channel.clone();
        Ok(listener.serve(move |accepted| answer(accepted, channel, routes, context)))
    }
}

async fn answer(accepted: Accepted, channel: Channel, routes: Router, context: Option<Context>) {
    let (peer, _slot) = (accepted.peer, accepted.slot);
    let channel = (accepted.certificate_name).map_or(channel, |it| Channel::Certified(it.into()));
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(channel.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        // A connection made while the gateway starts must not keep the routes of that time.
        .keep_alive(context.is_some())
        .header_read_timeout(HEADER_TIMEOUT);
    let served = http.serve_connection(TokioIo::new(accepted.stream), service);
    if let (Err(error), Some(context)) = (served.await, context)
        && error.is_parse()
    {
        let detail = format!("what {peer} sent to the HTTP port is not HTTP: {error}");
        context.reject(&Refusal::new(Reason::Malformed, detail), Reject::default());
    }
}
