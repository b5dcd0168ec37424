//! One socket: frame by frame, or an exchange at a time.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use super::{Control, Frame, text};
use crate::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

impl Transport {
    pub const ALL: [Self; 2] = [Self::Udp, Self::Tcp];

    /// The gateway's address as `pith pub` takes it.
    pub fn url(self, gateway: SocketAddr) -> String {
        match self {
            Self::Udp => format!("udp://{gateway}"),
            Self::Tcp => format!("tcp://{gateway}"),
        }
    }
}

enum Socket {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

/// It never repeats a frame, since loopback loses none.
pub struct Device {
    /// The node that exchanges speak for. Change it to carry several on one socket.
    pub node: u16,
    socket: Socket,
    buffer: Vec<u8>,
    last_seq: u16,
    /// Deliveries that arrived while an exchange waited for its answer.
    set_aside: VecDeque<Frame>,
    /// Deliveries above QoS 0 so far. On a busy machine the gateway repeats some.
    delivered: Vec<Frame>,
}

/// Frame by frame.
impl Device {
    /// Opens a socket, and sends nothing.
    #[track_caller]
    pub fn open(transport: Transport, gateway: SocketAddr, node: u16) -> Self {
        let socket = match transport {
            Transport::Udp => {
                let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
                socket.connect(gateway).unwrap();
                Socket::Udp(socket)
            }
            Transport::Tcp => {
                let stream = TcpStream::connect(gateway).expect("the gateway accepts");
                stream.set_nodelay(true).unwrap();
                Socket::Tcp(stream)
            }
        };
        Self {
            node,
            socket,
            buffer: Vec::new(),
            last_seq: 0,
            set_aside: VecDeque::new(),
            delivered: Vec::new(),
        }
    }

    pub fn next_seq(&mut self) -> u16 {
        self.last_seq = self.last_seq.wrapping_add(1);
        self.last_seq
    }

    /// One datagram, or one write.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let sent = match &mut self.socket {
            Socket::Udp(socket) => socket.send(bytes).map(drop),
            Socket::Tcp(stream) => stream.write_all(bytes),
        };
        sent.expect("the socket is open");
    }

    #[track_caller]
    pub fn send(&mut self, frame: &Frame) {
        self.send_bytes(&frame.to_bytes());
    }

    /// The next frame, whatever it is.
    #[track_caller]
    pub fn recv(&mut self) -> Frame {
        match self.read(PATIENCE) {
            Ok(frame) => frame,
            Err(kind) => panic!("no frame arrived: {kind}"),
        }
    }

    /// The next frame, unless there is none for as long as `quiet`.
    #[track_caller]
    pub fn recv_within(&mut self, quiet: Duration) -> Option<Frame> {
        self.read(quiet).ok()
    }

    /// Expects the gateway to close the connection, and gives the frames that came first.
    #[track_caller]
    pub fn expect_close(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        loop {
            match self.read(PATIENCE) {
                Ok(frame) => frames.push(frame),
                Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return frames,
                Err(kind) => panic!("the connection stays open: {kind}, after {frames:?}"),
            }
        }
    }

    #[track_caller]
    fn read(&mut self, timeout: Duration) -> Result<Frame, ErrorKind> {
        loop {
            if let Some((frame, size)) = Frame::parse(&self.buffer) {
                self.buffer.drain(..size);
                return Ok(frame);
            }
            let mut chunk = vec![0; 1 << 16];
            let read = match &mut self.socket {
                Socket::Udp(socket) => {
                    assert!(self.buffer.is_empty(), "a datagram ended inside a frame");
                    socket.set_read_timeout(Some(timeout)).unwrap();
                    socket.recv(&mut chunk)
                }
                Socket::Tcp(stream) => {
                    stream.set_read_timeout(Some(timeout)).unwrap();
                    stream.read(&mut chunk)
                }
            };
            match read.map_err(|error| error.kind()) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof),
                Ok(length) => self.buffer.extend(&chunk[..length]),
                Err(ErrorKind::Interrupted) => {}
                Err(kind) => return Err(kind),
            }
        }
    }
}

/// An exchange at a time. These answer the gateway's PING and PUBREL on the way.
impl Device {
    /// Opens a socket and a clean session, with a keep-alive that no test outlasts.
    #[track_caller]
    pub fn connect(transport: Transport, gateway: SocketAddr, node: u16) -> Self {
        let mut device = Self::open(transport, gateway, node);
        assert_eq!(device.handshake(true, 3600), [0, 0]);
        device
    }

    /// Sends CONNECT, and gives the body of the CONNACK.
    #[track_caller]
    pub fn handshake(&mut self, clean: bool, keep_alive_s: u64) -> Vec<u8> {
        let connect = Frame::connect(self.node, self.next_seq(), clean, keep_alive_s);
        self.ask(&connect, Control::ConnAck)
    }

    /// Subscribes, and gives the code in the SUBACK.
    #[track_caller]
    pub fn try_subscribe(&mut self, filter: &str, qos: u8) -> u8 {
        let body = [text(filter), vec![qos]].concat();
        self.request(Control::Subscribe, &body, Control::SubAck)[0]
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, qos: u8) {
        assert_eq!(
            self.try_subscribe(filter, qos),
            qos,
            "subscribing to {filter}"
        );
    }

    #[track_caller]
    pub fn subscribed(mut self, filter: &str, qos: u8) -> Self {
        self.subscribe(filter, qos);
        self
    }

    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> u8 {
        self.request(Control::Unsubscribe, &text(filter), Control::UnsubAck)[0]
    }

    #[track_caller]
    pub fn ping(&mut self) {
        assert!(self.request(Control::Ping, &[], Control::Pong).is_empty());
    }

    /// Publishes to the end of the exchange, and gives the code of the PUBACK or PUBREC.
    #[track_caller]
    pub fn try_publish(&mut self, id: u16, qos: u8, topic: &str, payload: &[u8]) -> u8 {
        let frame = Frame::publish(self.node, self.next_seq(), id, qos, topic, payload);
        self.complete(&frame)
    }

    #[track_caller]
    pub fn publish(&mut self, id: u16, qos: u8, topic: &str, payload: &[u8]) {
        assert_eq!(self.try_publish(id, qos, topic, payload), 0, "refused");
    }

    /// As [`Device::try_publish`], for a ready frame.
    #[track_caller]
    pub fn complete(&mut self, publish: &Frame) -> u8 {
        let body = match publish.qos {
            0 => {
                self.send(publish);
                return 0;
            }
            1 => self.ask(publish, Control::PubAck),
            _ => self.ask(publish, Control::PubRec),
        };
        if publish.qos == 2 && body.is_empty() {
            self.ask(&publish.answer(Control::PubRel, &[]), Control::PubComp);
        }
        body.first().copied().unwrap_or(0)
    }

    /// Sends a frame, and gives the body of its answer.
    #[track_caller]
    pub fn ask(&mut self, frame: &Frame, answer: Control) -> Vec<u8> {
        self.send(frame);
        loop {
            match self.step() {
                Some(other) if other.is_publish() => self.set_aside.push_back(other),
                Some(other) if other == frame.answer(answer, &other.body) => return other.body,
                Some(other) => assert!(other.is(Control::PubRec), "{other:?} after {frame:?}"),
                None => {}
            }
        }
    }

    /// The next delivery, acknowledged.
    #[track_caller]
    pub fn message(&mut self) -> Frame {
        loop {
            match self.set_aside.pop_front().or_else(|| self.step()) {
                Some(frame) if frame.is_publish() => return frame,
                Some(other) => assert!(other.is(Control::PubRec), "unexpected {other:?}"),
                None => {}
            }
        }
    }

    #[track_caller]
    fn request(&mut self, control: Control, body: &[u8], answer: Control) -> Vec<u8> {
        let frame = Frame::control(self.node, self.next_seq(), control, body);
        self.ask(&frame, answer)
    }

    /// Reads one frame, answers it if it asks for that, and gives it unless that is all it needs.
    #[track_caller]
    fn step(&mut self) -> Option<Frame> {
        let frame = self.recv();
        let answer = match frame.qos {
            1 => Control::PubAck,
            2 => Control::PubRec,
            _ if frame.is(Control::Ping) => Control::Pong,
            _ if frame.is(Control::PubRel) => Control::PubComp,
            _ => return Some(frame),
        };
        self.send(&frame.answer(answer, &[]));
        if !frame.is_publish() || self.delivered.contains(&frame) {
            return None;
        }
        self.delivered.push(frame.clone());
        Some(frame)
    }
}
