//! Binding the port, and starting and stopping the adapter.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pith_plugin::{Context, StoreError};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::dispatcher::Dispatcher;
use crate::{Config, FrameLimit, Ingress, ListenerConfig, Tcp, Transport, leases, records};

/// Room for the datagrams that come while the dispatcher is busy. The system may grant less.
const UDP_BUFFER_BYTES: usize = 8 << 20;
const BACKLOG: u32 = 4096;
/// With port 0, how many of TCP's free ports are tried for UDP.
const PORT_ATTEMPTS: usize = 32;
/// How long a stop waits for connections to take their last bytes.
const STOP_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot listen for compact frames on {address} ({transport}): {source}; choose another address with {setting}"
    )]
    Bind {
        address: SocketAddr,
        transport: &'static str,
        setting: &'static str,
        source: io::Error,
    },
    #[error(
        "the [[compact.listener]] on {0} has both `tls` and `udp`, but TLS cannot protect datagrams; give UDP a listener of its own"
    )]
    UdpUnderTls(SocketAddr),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a duplicate record in the data directory cannot be read; restore a backup")]
    Unreadable,
}

/// The running adapter. Dropping it stops it too, without waiting.
pub struct Adapter {
    address: SocketAddr,
    stop: watch::Sender<()>,
    /// One for each network.
    dispatchers: JoinSet<()>,
    ingress: Ingress,
    transports: JoinSet<()>,
}

impl Adapter {
    /// The address of both sockets.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For a way in that has no listener of its own. It leads into the default network.
    pub fn ingress(&self) -> Ingress {
        self.ingress.clone()
    }

    /// Runs another way in, for as long as the adapter runs.
    pub fn attach(&mut self, transport: impl Transport) {
        self.transports.spawn(transport.serve(self.ingress.clone()));
    }

    /// The same, into a network that the configuration names.
    pub fn attach_to(&mut self, network: u16, transport: impl Transport) {
        self.transports
            .spawn(transport.serve(self.ingress_of(network)));
    }

    /// Serves a further port over both UDP and TCP, and gives its address.
    pub async fn listen(&mut self, config: &ListenerConfig) -> Result<SocketAddr, StartError> {
        if config.tls.is_some() {
            return Err(StartError::UdpUnderTls(config.listen));
        }
        let bound = bind(config.listen, "`listen` in [[compact.listener]]").await?;
        Ok(self.serve(bound, config.network, config.max_frame_bytes))
    }

    fn serve(&mut self, bound: Bound, network: u16, max_frame: FrameLimit) -> SocketAddr {
        let (listener, socket, address) = bound;
        self.ingress_of(network).hand_over(socket, max_frame);
        self.attach_to(network, Tcp::new(listener, max_frame, None));
        address
    }

    fn ingress_of(&self, network: u16) -> Ingress {
        (self.ingress.of_network(network))
            .expect("each network in the configuration has a dispatcher")
    }

    /// Resolves only if a dispatcher or a transport dies. The process must then exit.
    pub async fn failed(&mut self) {
        tokio::select! {
            Some(_) = self.dispatchers.join_next() => {}
            Some(_) = self.transports.join_next() => {}
        }
    }

    /// Stops reading, answers what was accepted, and ends the sessions.
    pub async fn stop(mut self) {
        drop(self.stop);
        // A panic has been reported where it happened.
        while self.dispatchers.join_next().await.is_some() {}
        let finished = async { while self.transports.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(STOP_WAIT, finished).await;
    }
}

/// Restores the records of the nodes that this gateway leases from the start, and
/// serves UDP and TCP on one port.
pub async fn start(context: Context, config: &Config) -> Result<Adapter, StartError> {
    let bound = bind(config.listen, "--compact or `compact.listen`").await?;
    let all_nodes = (context.coordinator().acquire_range(leases::PREFIX)).map(Arc::new);
    let new =
        |network| Dispatcher::new(&context, network, config.timing(network), all_nodes.clone());
    let mut networks: BTreeMap<_, _> = (config.networks().into_iter())
        .map(|network| (network, new(network)))
        .collect();
    // The records of a network that is not served now stay in the store, for when it is again.
    let restore = |network, name: &[u8], value: &[u8]| {
        (networks.get_mut(&network)).is_none_or(|dispatcher| dispatcher.restore(name, value))
    };
    if all_nodes.is_some() && !records::read_all(context.state(), restore).await? {
        return Err(StartError::Unreadable);
    }
    let (stop, mut dispatchers, mut inboxes) =
        (watch::Sender::new(()), JoinSet::new(), BTreeMap::new());
    for (network, dispatcher) in networks {
        inboxes.insert(network, dispatcher.inbox());
        dispatchers.spawn(dispatcher.run(stop.subscribe()));
    }
    let mut adapter = Adapter {
        address: bound.2,
        stop,
        dispatchers,
        ingress: Ingress::new(context, inboxes, config),
        transports: JoinSet::new(),
    };
    adapter.serve(bound, config.network, config.max_frame_bytes);
    Ok(adapter)
}

type Bound = (TcpListener, UdpSocket, SocketAddr);

async fn bind(wanted: SocketAddr, setting: &'static str) -> Result<Bound, StartError> {
    let failed = |transport| {
        move |source| StartError::Bind {
            address: wanted,
            transport,
            setting,
            source,
        }
    };
    let mut attempts = if wanted.port() == 0 { PORT_ATTEMPTS } else { 1 };
    loop {
        let listener = bind_tcp(wanted).map_err(failed("TCP"))?;
        let address = listener.local_addr().map_err(failed("TCP"))?;
        attempts -= 1;
        match bind_udp(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse && attempts > 0 => {}
            socket => return Ok((listener, socket.map_err(failed("UDP"))?, address)),
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address).await?;
    if let Err(error) = SockRef::from(&socket).set_recv_buffer_size(UDP_BUFFER_BYTES) {
        tracing::warn!(%error, "the UDP receive buffer keeps its default size");
    }
    Ok(socket)
}
