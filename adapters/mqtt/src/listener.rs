//! Accepts connections, and takes each through its transport's handshakes.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use pith_access::tls;
use pith_plugin::{ConnectionSlot, Context, Reason, Refusal, Reject};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Options,
    connection::Connection,
    handshake::{self, Peer},
    stream::{Stream, Transport},
    websocket::WebSocket,
};

/// How many connections over the limit may wait to be told so; any more are just closed.
const REFUSALS_AT_ONCE: usize = 256;
/// The pause after `accept` fails, as it does while no file descriptor is free.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Listener {
    pub context: Context,
    pub options: Options,
    pub websocket: bool,
    /// A reload replaces it for the connections that come after.
    pub tls: Option<watch::Receiver<Arc<ServerConfig>>>,
}

impl Listener {
    /// Accepts until dropped. Connections live on until the broker disconnects them.
    pub async fn serve(self, socket: TcpListener) {
        let listener = Arc::new(self);
        let refusals = Arc::new(Semaphore::new(REFUSALS_AT_ONCE));
        loop {
            let (socket, address) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    let refusal = Refusal::new(
                        Reason::Limit,
                        format!("cannot accept a connection: {error}"),
                    );
                    listener.context.reject(&refusal, Reject::default());
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            let slot = listener.context.connection("mqtt");
            let Ok(waiting) = slot
                .is_err()
                .then(|| refusals.clone().try_acquire_owned())
                .transpose()
            else {
                continue;
            };
            // Boxed, so that a connection does not keep the room that its handshakes needed.
            let handshakes = Box::pin(listener.clone().connect(socket, address, slot));
            tokio::spawn(async move {
                let connection = handshakes.await;
                drop(waiting);
                if let Some(connection) = connection {
                    connection.run().await;
                }
            });
        }
    }

    async fn connect(
        self: Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
        slot: Result<ConnectionSlot, Refusal>,
    ) -> Option<Box<Connection>> {
        let deadline = Instant::now() + self.options.connect_timeout;
        let mut peer = Peer {
            address,
            certificate_name: None,
            foreign_origin: None,
            deadline,
        };
        let opened = timeout_at(deadline, self.open(socket, &mut peer))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        match opened {
            Ok(transport) => {
                handshake::accept(
                    &self.context,
                    &self.options,
                    Stream::new(transport),
                    peer,
                    slot,
                )
                .await
            }
            // A port check opens and closes without a word.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            Err(error) => {
                let detail = format!("the handshake with {address} failed: {error}");
                self.context
                    .reject(&Refusal::new(Reason::Malformed, detail), Reject::default());
                None
            }
        }
    }

    async fn open(&self, socket: TcpStream, peer: &mut Peer) -> io::Result<Box<dyn Transport>> {
        socket.set_nodelay(true)?;
        let transport: Box<dyn Transport> = match &self.tls {
            None => Box::new(socket),
            Some(config) => {
                let acceptor = TlsAcceptor::from(config.borrow().clone());
                let secured = Box::pin(acceptor.accept(socket)).await?;
                peer.certificate_name = tls::certificate_name(secured.get_ref().1);
                Box::new(secured)
            }
        };
        if !self.websocket {
            return Ok(transport);
        }
        let packet_bytes = self.context.limits().packet_bytes;
        let hosts = self.options.hosts.borrow().clone();
        let mut websocket = Box::pin(WebSocket::accept(transport, packet_bytes, &hosts)).await?;
        peer.foreign_origin = websocket.foreign_origin.take();
        Ok(Box::new(websocket))
    }
}
