//! The HTTP listener, `/metrics`, `/healthz` and `/readyz`.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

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
use miette::Result;
use pith_access::tls::certificate_name;
use pith_broker::{Broker, Reason, Refusal, Reject};
use pith_rest::{Channel, Peer};
use pith_store::Store;
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    config,
    listeners::{self, Certificate},
};

/// Further connections wait in the system's backlog.
const CONNECTIONS: usize = 1024;
/// Also how long an idle connection is kept, and how long a TLS handshake may take.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// A client that takes nothing of its answer for this long loses its connection.
const STALL_MS: u32 = 120_000;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Without a store, the gateway is still waiting for its cluster.
pub fn routes(metrics: PrometheusHandle, store: Option<Arc<dyn Store>>) -> Router {
    let scraped = store.clone();
    let readiness = async move || match store.as_deref().map(|store| (store, store.cluster())) {
        Some((_, Some(cluster))) if cluster.is_ready() => (StatusCode::OK, "ready\n"),
        Some((store, None)) if store.is_writable() => (StatusCode::OK, "ready\n"),
        Some((_, None)) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the store cannot be written\n",
        ),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "NATS is out of reach, or has no quorum\n",
        ),
    };
    let exposition = async move || {
        let is_writable = scraped.as_ref().is_some_and(|store| store.is_writable());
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

#[derive(Clone)]
pub struct Listener {
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
    /// A reload replaces it for the connections that come after.
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    takes_logins: bool,
}

impl Listener {
    pub fn bind(config: &config::Http) -> Result<(Self, Option<Certificate>)> {
        let load = |tls| Certificate::load(config.listen, tls);
        let certificate = config.tls.as_ref().map(load).transpose()?;
        let bound = listeners::bind(config.listen, "--http or `http.listen`")?;
        if !config.takes_logins() {
            tracing::warn!("{}", Channel::WHY_NO_LOGIN);
        }
        let listener = Self {
            address: bound.address,
            socket: Arc::new(bound.socket),
            tls: certificate.as_ref().map(|it| it.current.subscribe()),
            takes_logins: config.takes_logins(),
        };
        Ok((listener, certificate))
    }

    /// Accepts until dropped. There is no broker while the gateway waits for its cluster.
    pub async fn serve(self, routes: Router, broker: Option<Arc<Broker>>) {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, peer)) = self.socket.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            // Or an event would wait for the acknowledgement of the one before.
            let _ = stream.set_nodelay(true);
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_MS);
            let connection = Connection {
                peer,
                routes: routes.clone(),
                broker: broker.clone(),
            };
            let tls = self.tls.as_ref().map(|tls| tls.borrow().clone());
            let takes_logins = self.takes_logins;
            tokio::spawn(async move {
                match tls {
                    Some(tls) => connection.serve_tls(stream, tls.into()).await,
                    None if takes_logins => connection.serve(stream, Channel::Private).await,
                    None => connection.serve(stream, Channel::Cleartext).await,
                }
                drop(place);
            });
        }
    }
}

struct Connection {
    peer: SocketAddr,
    routes: Router,
    broker: Option<Arc<Broker>>,
}

impl Connection {
    async fn serve_tls(self, stream: TcpStream, acceptor: TlsAcceptor) {
        let handshake = timeout(HEADER_TIMEOUT, acceptor.accept(stream)).await;
        match handshake.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                let name = certificate_name(stream.get_ref().1);
                let channel = name.map_or(Channel::Private, |it| Channel::Certified(it.into()));
                self.serve(stream, channel).await;
            }
            // A port check opens and closes without a word.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => {
                self.reject(format!(
                    "the TLS handshake with {} failed: {error}",
                    self.peer
                ));
            }
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin, channel: Channel) {
        let (peer, routes) = (
            Peer(self.peer),
            TowerToHyperService::new(self.routes.clone()),
        );
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(channel.clone());
            routes.call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            // A connection made while the gateway starts must not keep the routes of that time.
            .keep_alive(self.broker.is_some())
            .header_read_timeout(HEADER_TIMEOUT);
        if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await
            && error.is_parse()
        {
            let peer = self.peer;
            self.reject(format!(
                "what {peer} sent to the HTTP port is not HTTP: {error}"
            ));
        }
    }

    fn reject(&self, detail: String) {
        if let Some(broker) = &self.broker {
            broker.reject(&Refusal::new(Reason::Malformed, detail), Reject::default());
        }
    }
}
