//! In a cluster, only the gateway that runs the tiers listens for children. The others refuse
//! connections, which is how a load balancer, or a child with several addresses, finds it.

use std::{io, net::SocketAddr, sync::Arc};

use rustls::ServerConfig;
use tokio::{net::TcpSocket, sync::watch};

use super::Listener;
use crate::Error;

const BACKLOG: u32 = 4096;

pub struct Port {
    listening: Option<Listener>,
    address: SocketAddr,
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    /// Bound and not listening, so that the system does not lend the port out.
    _kept: Option<TcpSocket>,
}

impl Port {
    pub fn new(listener: Listener, stands_by: bool) -> Result<Self, Error> {
        let address = listener.socket.local_addr().map_err(wrong)?;
        let tls = listener.tls.clone();
        let listening = Some(listener).filter(|_| !stands_by);
        let kept = stands_by.then(|| bind(address)).transpose();
        Ok(Self {
            listening,
            address,
            tls,
            _kept: kept.map_err(wrong)?,
        })
    }

    pub fn open(&mut self) -> Result<Listener, Error> {
        if let Some(listener) = self.listening.take() {
            return Ok(listener);
        }
        let socket = bind(self.address).and_then(|socket| socket.listen(BACKLOG));
        Ok(Listener {
            socket: socket.map_err(wrong)?,
            tls: self.tls.clone(),
        })
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

fn wrong(error: io::Error) -> Error {
    Error::Config(format!("cannot listen on `tier.listen`: {error}"))
}
