//! TCP, in the clear or under TLS.

use std::future::pending;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use pith_plugin::{Accept, ConnectionLimit, Context, Listener, Port};
use socket2::SockRef;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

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
const ACCEPT: Accept = Accept {
    limit: ConnectionLimit::Close("compact"),
    handshake_timeout: FIRST_BYTES_WITHIN,
    // TCP's probes find the dead connections of devices that have no keep-alive of their own.
    tune: |socket| _ = SockRef::from(socket).set_keepalive(true),
};

pub struct Tcp {
    listener: Listener,
    options: ConnectionOptions,
}

impl Tcp {
    pub fn new(port: &Port, max_frame: FrameLimit, context: &Context) -> io::Result<Self> {
        let options = ConnectionOptions {
            frames: frames_received(if port.has_tls() { "tls" } else { "tcp" }),
            from: Ipv4Addr::UNSPECIFIED.into(),
            max_frame,
            wrap: None,
            room: DELIVERIES_WAIT_AT,
        };
        let listener = port.listen(Some(context.clone()), ACCEPT)?;
        Ok(Self { listener, options })
    }
}

impl Transport for Tcp {
    async fn serve(self, ingress: Ingress) {
        let mut connections = JoinSet::new();
        loop {
            let handshake = tokio::select! {
                handshake = self.listener.accept() => handshake,
                Some(_) = connections.join_next() => continue,
                () = ingress.stopped() => break,
            };
            let (ingress, mut options) = (ingress.clone(), self.options.clone());
            connections.spawn(async move {
                if let Some(accepted) = handshake.await {
                    options.from = accepted.peer.ip();
                    let certified = accepted.certificate_name.as_deref();
                    carry(accepted.stream, ingress.open(options), certified).await;
                }
            });
        }
        drop(self);
        while connections.join_next().await.is_some() {}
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
