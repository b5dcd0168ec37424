//! A broker whose every answer a test chooses, for faults that Mosquitto does not have.

use std::io::ErrorKind;
use std::net::TcpListener;

use pith_tests::mqtt::ConnAck;
use pith_tests::prelude::*;

const SUBSCRIBE: u8 = 0x82;
const PINGREQ: u8 = 0xC0;

pub struct Scripted {
    pub address: SocketAddr,
    listener: TcpListener,
    version: Version,
}

impl Scripted {
    pub fn new(version: Version) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self {
            address: listener.local_addr().unwrap(),
            listener,
            version,
        }
    }

    #[track_caller]
    pub fn socket(&self) -> TcpStream {
        let mut accepted = None;
        eventually("the bridge connects", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let (socket, _) = accepted.unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// Reads a CONNECT, and leaves it unanswered.
    #[track_caller]
    pub fn hear(&self) -> Peer {
        let mut peer = Peer {
            socket: self.socket(),
            version: self.version,
        };
        assert_eq!(peer.frame().0, 0x10);
        peer
    }

    #[track_caller]
    pub fn welcome(&self, session_present: bool, properties: &[Property]) -> Peer {
        let mut peer = self.hear();
        peer.send(Packet::ConnAck(ConnAck {
            session_present,
            code: 0,
            properties: properties.into(),
        }));
        peer
    }
}

/// One connection from a bridge. Dropping it hangs up.
pub struct Peer {
    socket: TcpStream,
    version: Version,
}

#[derive(Debug)]
pub struct Subscribe {
    pub id: u16,
    pub filter: String,
    pub qos: u8,
}

impl Peer {
    pub fn send(&mut self, packet: impl Into<Packet>) {
        let bytes = packet.into().to_bytes(self.version);
        self.socket.write_all(&bytes).unwrap();
    }

    /// The next packet, which must be a PUBLISH or an answer to one.
    #[track_caller]
    pub fn recv(&mut self) -> Packet {
        let (first, body) = self.frame();
        let bytes = pith_tests::mqtt::frame(first, &body);
        Packet::parse(&bytes, self.version).unwrap().0
    }

    /// The next packet, which must be a SUBSCRIBE of one filter without properties.
    #[track_caller]
    pub fn subscribe(&mut self) -> Subscribe {
        let (first, body) = self.frame();
        assert_eq!(first, SUBSCRIBE);
        let filter_at = if self.version == Version::V5 { 5 } else { 4 };
        Subscribe {
            id: u16::from_be_bytes([body[0], body[1]]),
            filter: String::from_utf8(body[filter_at..body.len() - 1].into()).unwrap(),
            qos: body[body.len() - 1] & 3,
        }
    }

    pub fn answer(&mut self, request: &Subscribe, code: u8) {
        self.send(Packet::SubAck {
            id: request.id,
            properties: Vec::new(),
            codes: vec![code],
        });
    }

    /// The next packet's first byte and body. Pings are answered on the way.
    #[track_caller]
    fn frame(&mut self) -> (u8, Vec<u8>) {
        loop {
            let (first, mut length) = (self.byte(), 0);
            for shift in [0, 7, 14, 21] {
                let byte = self.byte();
                length |= usize::from(byte & 0x7F) << shift;
                if byte < 0x80 {
                    break;
                }
            }
            let mut body = vec![0; length];
            self.socket.read_exact(&mut body).unwrap();
            if first != PINGREQ {
                return (first, body);
            }
            self.send(Packet::PingResp);
        }
    }

    #[track_caller]
    fn byte(&mut self) -> u8 {
        let mut byte = [0];
        match self.socket.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("nothing arrived"),
            outcome => outcome.unwrap(),
        }
        byte[0]
    }
}
