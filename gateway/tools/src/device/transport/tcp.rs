//! `tcp://HOST:PORT`, and the stream that `tls` secures.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use pith_wire::StreamBuffer;

use super::interface::{Arrival, READ_BYTES, Transport, unless_idle};

pub(super) fn connect(peer: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&peer, timeout)?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

/// A connection, in the clear or under TLS.
pub(super) trait Socket: Read + Write + Send {
    fn tcp(&self) -> &TcpStream;
}

impl Socket for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

pub(super) struct Tcp<S> {
    stream: S,
    buffer: StreamBuffer<Vec<u8>>,
}

impl<S> Tcp<S> {
    pub fn over(stream: S) -> Self {
        let buffer = StreamBuffer::new(vec![0; READ_BYTES]);
        Self { stream, buffer }
    }
}

impl<S: Socket> Transport for Tcp<S> {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)?;
        self.stream.flush()
    }

    fn receive(&mut self, wait: Duration, take: &mut dyn FnMut(Arrival)) -> io::Result<()> {
        self.stream.tcp().set_nonblocking(wait.is_zero())?;
        self.stream
            .tcp()
            .set_read_timeout(Some(wait).filter(|wait| !wait.is_zero()))?;
        let read = self.stream.read(self.buffer.space());
        self.stream.tcp().set_nonblocking(false)?;
        match unless_idle(read)? {
            None => return Ok(()),
            Some(0) => return Err(io::Error::other("the connection was closed")),
            Some(length) => self.buffer.filled(length),
        }
        let foreign = |_| io::Error::other("the answer is not in the compact protocol");
        while let Some(frame) = self.buffer.next_frame().map_err(foreign)? {
            take(Arrival::Frame(frame));
        }
        Ok(())
    }
}
