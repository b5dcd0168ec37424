//! TCP, in the clear or under TLS.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pith_access::tls::certificate_name;
use pith_plugin::{Reason, Refusal, Reject};
use socket2::SockRef;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::{Ingress, Transport, frames_received};
use crate::{Closed, Connection, ConnectionOptions, FrameLimit, reframe};

/// Reads grow between these sizes while they come back full.
const MIN_READ: usize = 512;
const MAX_READ: usize = 128 * 1024;
const DELIVERIES_WAIT_AT: usize = 64 * 1024;
/// A connection that has brought nothing by then is closed, and so is an unfinished handshake.
const FIRST_BYTES_WITHIN: Duration = Duration::from_secs(60);
/// How long a closing connection may take over its last bytes.
const LINGER: Duration = Duration::from_secs(2);
/// The pause after `accept` fails, as it does while no file descriptor is free.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Tcp {
    listener: TcpListener,
    options: ConnectionOptions,
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
}

impl Tcp {
    /// A reload replaces `tls` for the connections that come after.
    pub fn new(
        listener: TcpListener,
        max_frame: FrameLimit,
        tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    ) -> Self {
        let options = ConnectionOptions {
            frames: frames_received(if tls.is_some() { "tls" } else { "tcp" }),
            from: Ipv4Addr::UNSPECIFIED.into(),
            max_frame,
            wrap: None,
            room: DELIVERIES_WAIT_AT,
        };
        Self {
            listener,
            options,
            tls,
        }
    }

    fn admit(
        &self,
        socket: TcpStream,
        from: SocketAddr,
        ingress: &Ingress,
        tasks: &mut JoinSet<()>,
    ) {
        let slot = match ingress.context().connection("compact") {
            Ok(slot) => slot,
            Err(refusal) => return ingress.context().reject(&refusal, Reject::default()),
        };
        // Probes find the dead ones that have no keep-alive of their own. These fail only on a
        // connection that is gone, which its first read tells.
        SockRef::from(&socket).set_keepalive(true).ok();
        socket.set_nodelay(true).ok();
        let options = ConnectionOptions {
            from: from.ip(),
            ..self.options.clone()
        };
        let ingress = ingress.clone();
        match self.tls.as_ref().map(|config| config.borrow().clone()) {
            None => tasks.spawn(async move {
                carry(socket, ingress.open(options), None).await;
                drop(slot);
            }),
            Some(config) => tasks.spawn(async move {
                Box::pin(carry_secured(socket, config.into(), options, &ingress)).await;
                drop(slot);
            }),
        };
    }
}

impl Transport for Tcp {
    async fn serve(self, ingress: Ingress) {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                () = ingress.stopped() => break,
            };
            match accepted {
                Ok((socket, from)) => self.admit(socket, from, &ingress, &mut connections),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a compact connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
        drop(self);
        while connections.join_next().await.is_some() {}
    }
}

async fn carry_secured(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    options: ConnectionOptions,
    ingress: &Ingress,
) {
    let handshake = timeout(FIRST_BYTES_WITHIN, acceptor.accept(socket)).await;
    match handshake.unwrap_or_else(|late| Err(late.into())) {
        Ok(secured) => {
            let name = certificate_name(secured.get_ref().1);
            carry(secured, ingress.open(options), name.as_deref()).await;
        }
        // A port check opens and closes without a word.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        Err(error) => {
            let detail = format!("the TLS handshake with {} failed: {error}", options.from);
            let refusal = Refusal::new(Reason::Malformed, detail);
            ingress.context().reject(&refusal, Reject::default());
        }
    }
}

/// `certified` is the name in the client's certificate.
async fn carry(
    socket: impl AsyncRead + AsyncWrite,
    connection: Connection,
    certified: Option<&str>,
) {
    let (mut reader, mut writer) = io::split(socket);
    let reading = async {
        if let Ok(unfinished) = read(&mut reader, &connection, certified).await {
            connection.end(unfinished);
        }
        pending().await
    };
    let writing = async {
        // The reader meets the same fault, once it has handed over all that did arrive.
        while let Ok(bytes) = connection.output().await {
            writer.write_all(&bytes).await.ok();
            writer.flush().await.ok();
        }
        writer.shutdown().await.ok();
    };
    let stuck = async {
        connection.closed().await;
        sleep(LINGER).await;
    };
    tokio::select! {
        () = writing => {}
        () = reading => {}
        () = stuck => return,
    }
    // Closing over unread input resets the connection, which may cost the peer its last answer.
    timeout(LINGER, io::copy(&mut reader, &mut io::sink()))
        .await
        .ok();
}

/// Returns what is left at the end of the input.
async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    connection: &Connection,
    certified: Option<&str>,
) -> Result<Vec<u8>, Closed> {
    let mut bytes = Vec::new();
    let mut size = MIN_READ;
    let (mut silence, mut has_spoken) = (pin!(sleep(FIRST_BYTES_WITHIN)), false);
    loop {
        bytes.reserve(size);
        let room = bytes.capacity() - bytes.len();
        let count = tokio::select! {
            read = socket.read_buf(&mut bytes) => read.unwrap_or(0),
            () = &mut silence, if !has_spoken => 0,
        };
        if count == 0 {
            return Ok(bytes);
        }
        has_spoken = true;
        match certified {
            None => bytes = connection.pass_stream(bytes).await?,
            Some(name) => {
                let mut whole = Vec::new();
                reframe::certify(&mut bytes, name, &mut whole);
                connection.pass_stream(whole).await?;
            }
        }
        size = if count == room {
            (4 * size).min(MAX_READ)
        } else {
            count.clamp(MIN_READ, MAX_READ)
        };
        bytes.shrink_to(2 * (bytes.len() + size));
    }
}
