//! The one way in which the gateway takes TCP connections: binding, the limits on connections and
//! descriptors, and the TLS handshake with its deadline. MQTT, compact frames, HTTP and the tiers
//! all use it.

use std::{io, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use pith_access::tls::{certificate_name, explain_handshake};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{
    ConnectionSlot, Context, Purpose, Reason, Refusal, Reject, Shortage, descriptors::Descriptor,
};

/// Room for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;
/// The pause after `accept` fails, as it does while no file descriptor is free.
const RETRY: Duration = Duration::from_millis(100);
/// How many connections over the limit may wait to be told so. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 256;
/// The most that TLS takes to send, beyond what the socket has taken. It is one full record.
const TLS_UNSENT_BYTES: usize = 16 << 10;
/// What TLS adds to a connection's charge: its keys and state, and a record on its way.
const TLS_BYTES: usize = 24 << 10;

/// A reload replaces the certificate, for the connections that come after it.
type Tls = Option<watch::Receiver<Arc<ServerConfig>>>;

/// A TCP port that the gateway holds. [`Listeners::bind`](crate::Listeners::bind) gives it.
pub struct Port {
    socket: Socket,
    address: SocketAddr,
    tls: Tls,
}

enum Socket {
    Listening(Arc<TcpListener>),
    /// Bound, so that the system does not lend the port out, but refusing connections.
    Reserved {
        _bound: TcpSocket,
    },
}

fn bound(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

impl Port {
    /// From now on, connections wait in the system's backlog.
    pub fn bind(address: SocketAddr, tls: Tls) -> io::Result<Self> {
        let socket = bound(address)?.listen(BACKLOG)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket: Socket::Listening(socket.into()),
            tls,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Keeps the port, but refuses connections until [`Self::listen`]. A gateway that stands by
    /// does so, and a load balancer then finds the one that serves.
    pub fn refuse(self) -> io::Result<Self> {
        drop(self.socket);
        let socket = Socket::Reserved {
            _bound: bound(self.address)?,
        };
        Ok(Self { socket, ..self })
    }

    /// Failed handshakes are reported to `context`, if there is one.
    pub fn listen(&self, context: Option<Context>, accept: Accept) -> io::Result<Listener> {
        let socket = match &self.socket {
            Socket::Listening(socket) => socket.clone(),
            Socket::Reserved { .. } => bound(self.address)?.listen(BACKLOG)?.into(),
        };
        let places = match accept.limit {
            ConnectionLimit::Explain(_) => REFUSALS_AT_ONCE,
            ConnectionLimit::Close(_) | ConnectionLimit::Own => 0,
        };
        Ok(Listener {
            socket,
            tls: self.tls.clone(),
            places: Arc::new(Semaphore::new(places)),
            context,
            accept,
        })
    }
}

/// How a [`Listener`] takes connections.
#[derive(Clone, Copy)]
pub struct Accept {
    pub limit: ConnectionLimit,
    /// For TLS, and for the protocol's own handshake if it keeps [`Accepted::deadline`].
    pub handshake_timeout: Duration,
    /// Sets socket options besides `TCP_NODELAY`, which every connection has.
    pub tune: fn(&TcpStream),
}

/// What bounds a listener's connections. The text is the protocol's label in `pith_connections`.
#[derive(Clone, Copy)]
pub enum ConnectionLimit {
    /// `limits.connections`, the budget and the descriptors. A connection beyond them is closed at
    /// once, and reported.
    Close(&'static str),
    /// The same, but a connection beyond it comes with a refusal for the protocol to send and report.
    Explain(&'static str),
    /// Nothing is refused. The caller of [`Listener::arrival`] bounds the connections itself.
    Own,
}

/// A connection's bytes, in the clear or under TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// A connection that has passed its TLS handshake, if the listener has one.
pub struct Accepted {
    pub stream: Box<dyn Transport>,
    pub peer: SocketAddr,
    /// The common name in the client's certificate.
    pub certificate_name: Option<String>,
    /// When [`Accept::handshake_timeout`] runs out.
    pub deadline: Instant,
    /// The connection counts against the limit until this is dropped.
    pub slot: ConnectionSlot,
    /// Only under [`ConnectionLimit::Explain`]: why the connection must be turned away.
    pub refusal: Option<Refusal>,
}

/// Gives `None` if the handshake has failed, which has then been reported. It is boxed so that a
/// connection's task does not keep the room that the handshake needed.
pub type Handshake = Pin<Box<dyn Future<Output = Option<Accepted>> + Send>>;

/// A connection that has just been accepted.
pub struct Arrival {
    pub handshake: Handshake,
    /// Its descriptor is one of those that are kept back from clients, so it must not stay.
    pub is_kept_back: bool,
}

pub struct Listener {
    socket: Arc<TcpListener>,
    tls: Tls,
    context: Option<Context>,
    accept: Accept,
    places: Arc<Semaphore>,
}

impl Listener {
    /// Accepts until it is dropped, and gives each connection a task that outlives the listener.
    pub async fn serve<F>(self, handle: impl FnOnce(Accepted) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        loop {
            let (handshake, handle) = (self.accept().await, handle.clone());
            tokio::spawn(async move {
                if let Some(accepted) = handshake.await {
                    handle(accepted).await;
                }
            });
        }
    }

    /// The next connection, for a plugin that spawns the tasks itself. Await the handshake in the
    /// connection's task, so that a slow client holds up nobody else. Cancel-safe.
    pub async fn accept(&self) -> Handshake {
        self.arrival().await.handshake
    }

    /// Like [`Self::accept`], for a listener under [`ConnectionLimit::Own`].
    pub async fn arrival(&self) -> Arrival {
        loop {
            match self.socket.accept().await {
                Ok((socket, peer)) => {
                    let descriptor = Descriptor::of(&socket);
                    if let Some((slot, refusal)) = self.admit(descriptor) {
                        return Arrival {
                            handshake: self.handshake(socket, peer, slot, refusal),
                            is_kept_back: descriptor != Descriptor::ForClients,
                        };
                    }
                }
                Err(error) => {
                    let detail = format!("cannot accept a connection: {error}");
                    report(&self.context, &Refusal::new(Reason::Limit, detail));
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// `None` if the connection is to be closed without a word.
    fn admit(&self, descriptor: Descriptor) -> Option<(ConnectionSlot, Option<Refusal>)> {
        let Some(context) = &self.context else {
            return Some((Box::new(()), None));
        };
        let tls_bytes = self.tls.as_ref().map_or(0, |_| TLS_BYTES);
        let (budget, purpose) = (context.budget(), Purpose::Connections);
        let slot = match self.accept.limit {
            ConnectionLimit::Own => Ok(Box::new(budget.charge(purpose, tls_bytes)) as _),
            _ if descriptor != Descriptor::ForClients => Err(Shortage::OpenFiles.refuse()),
            ConnectionLimit::Close(protocol) | ConnectionLimit::Explain(protocol) => {
                let memory = budget.try_reserve(purpose, tls_bytes);
                memory.and_then(|memory| Ok(Box::new((context.connection(protocol)?, memory)) as _))
            }
        };
        let refusal = match slot {
            Ok(slot) => return Some((slot, None)),
            Err(refusal) => refusal,
        };
        match self.places.clone().try_acquire_owned() {
            Ok(place) if descriptor != Descriptor::KeptBack => {
                Some((Box::new(place), Some(refusal)))
            }
            _ => {
                context.reject(&refusal, Reject::default());
                None
            }
        }
    }

    fn handshake(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        slot: ConnectionSlot,
        refusal: Option<Refusal>,
    ) -> Handshake {
        // This fails only on a connection that is gone, which its first read tells.
        socket.set_nodelay(true).ok();
        (self.accept.tune)(&socket);
        let deadline = Instant::now() + self.accept.handshake_timeout;
        let accepted = move |stream, certificate_name| Accepted {
            stream,
            peer,
            certificate_name,
            deadline,
            slot,
            refusal,
        };
        let Some(tls) = &self.tls else {
            return Box::pin(std::future::ready(Some(accepted(Box::new(socket), None))));
        };
        let (acceptor, context) = (
            TlsAcceptor::from(tls.borrow().clone()),
            self.context.clone(),
        );
        Box::pin(async move {
            let securing =
                acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(TLS_UNSENT_BYTES)));
            let secured = timeout_at(deadline, securing).await;
            match secured.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => {
                    let name = certificate_name(stream.get_ref().1);
                    return Some(accepted(Box::new(stream), name));
                }
                // A port check opens and closes without a word.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    let why = explain_handshake(&error);
                    let detail = format!("the TLS handshake with {peer} failed: {why}");
                    report(&context, &Refusal::new(Reason::Malformed, detail));
                }
            }
            None
        })
    }
}

fn report(context: &Option<Context>, refusal: &Refusal) {
    if let Some(context) = context {
        context.reject(refusal, Reject::default());
    }
}
