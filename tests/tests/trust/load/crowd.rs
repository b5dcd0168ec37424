//! Many connections that one thread drives without blocking. They never insist on an answer,
//! because the gateway may slow, refuse or close any of them.

use std::io::ErrorKind::WouldBlock;
use std::net::TcpListener;

use crate::support::*;

/// A gateway that has taken no byte for this long is taken to have stopped reading.
const QUIET: Duration = Duration::from_secs(1);

pub struct Crowd(Vec<TcpStream>);

impl Crowd {
    /// Opens the connections, and sends nothing.
    pub fn open(address: SocketAddr, count: usize) -> Self {
        let connect = |_| {
            let socket = TcpStream::connect(address).expect("the system accepts");
            socket.set_nonblocking(true).unwrap();
            socket
        };
        Self((0..count).map(connect).collect())
    }

    /// Takes the next connection that the gateway makes.
    #[track_caller]
    pub fn accept(listener: &TcpListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let mut accepted = None;
        // A bridge waits up to half a minute between its attempts.
        holds_within(3 * PATIENCE, || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (socket, _) = accepted.expect("the gateway connects");
        socket.set_nonblocking(true).unwrap();
        Self(vec![socket])
    }

    /// Opens MQTT connections with clean sessions.
    pub fn of_clients(address: SocketAddr, count: usize) -> Self {
        let crowd = Self::open(address, count);
        crowd.send_packet(&anonymous(""));
        crowd
    }

    pub fn send_packet(&self, packet: impl Into<Packet>) {
        self.send(&packet.into().to_bytes(Version::V5));
    }

    /// Sends the same bytes on each connection, as far as the gateway takes them.
    pub fn send(&self, bytes: &[u8]) {
        let mut unsent = Vec::from_iter(self.0.iter().map(|socket| (socket, bytes)));
        let mut progress = Instant::now();
        while !unsent.is_empty() && progress.elapsed() < QUIET {
            unsent.retain_mut(|(socket, rest)| match socket.write(rest) {
                Ok(count) => {
                    (*rest, progress) = (&rest[count..], Instant::now());
                    !rest.is_empty()
                }
                Err(error) => error.kind() == WouldBlock,
            });
            sleep(Duration::from_millis(1));
        }
    }

    /// Discards what has arrived, and counts the connections that the gateway has not closed.
    pub fn still_open(&self) -> usize {
        let mut discarded = vec![0; 1 << 16];
        let is_open = |mut socket: &TcpStream| loop {
            match socket.read(&mut discarded) {
                Ok(1..) => {}
                ended => return ended.is_err_and(|error| error.kind() == WouldBlock),
            }
        };
        self.0.iter().map(is_open).filter(|&open| open).count()
    }

    #[track_caller]
    pub fn expect_all_closed(&self) {
        holds_within(6 * PATIENCE, || self.still_open() == 0);
        assert_eq!(self.still_open(), 0, "connections stay open");
    }
}
