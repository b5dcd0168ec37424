//! `udp://HOST:PORT`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use super::interface::{Arrival, READ_BYTES, Transport, unless_idle};

pub(super) struct Udp {
    socket: UdpSocket,
    buffer: Vec<u8>,
}

impl Udp {
    pub fn open(peer: SocketAddr) -> io::Result<Self> {
        let socket = match peer {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(peer)?;
        let buffer = vec![0; READ_BYTES];
        Ok(Self { socket, buffer })
    }
}

impl Transport for Udp {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.send(bytes).map(drop)
    }

    fn receive(&mut self, wait: Duration, take: &mut dyn FnMut(Arrival)) -> io::Result<()> {
        self.socket.set_nonblocking(wait.is_zero())?;
        self.socket
            .set_read_timeout(Some(wait).filter(|wait| !wait.is_zero()))?;
        let read = self.socket.recv(&mut self.buffer);
        self.socket.set_nonblocking(false)?;
        if let Some(length) = unless_idle(read)? {
            take(Arrival::Datagram(&self.buffer[..length]));
        }
        Ok(())
    }
}
