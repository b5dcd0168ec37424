//! One connection: packet by packet, or an exchange at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Ack, ConnAck, Connect, Endpoint, Packet, Property, Publish, Transport, Version};

/// The start of the topics that [`Client::drain`] uses.
const MARKER: &str = "marker/";
const READ_BYTES: usize = 16 * 1024;

/// It sends nothing unasked: no pings, and no acknowledgements but in [`Client::message`].
pub struct Client {
    version: Version,
    stream: Box<dyn Transport>,
    buffer: Vec<u8>,
    parsed: usize,
    /// What arrived while an exchange waited for its answer.
    set_aside: VecDeque<Packet>,
    connack: Option<ConnAck>,
    last_id: u16,
}

/// Packet by packet.
impl Client {
    /// A client on an open stream, which has sent nothing yet.
    pub fn over(stream: Box<dyn Transport>, version: Version) -> Self {
        Self {
            version,
            stream,
            buffer: Vec::new(),
            parsed: 0,
            set_aside: VecDeque::new(),
            connack: None,
            last_id: 0,
        }
    }

    /// Opens the connection, and sends nothing.
    #[track_caller]
    pub fn open(endpoint: impl Into<Endpoint>, version: Version) -> Self {
        Self::over(endpoint.into().open().expect("the server accepts"), version)
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }

    pub fn try_send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)?;
        self.stream.flush()
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.try_send_bytes(bytes).expect("the connection is open");
    }

    pub fn try_send(&mut self, packet: impl Into<Packet>) -> io::Result<()> {
        self.try_send_bytes(&packet.into().to_bytes(self.version))
    }

    #[track_caller]
    pub fn send(&mut self, packet: impl Into<Packet>) {
        self.try_send(packet).expect("the connection is open");
    }

    /// The next packet, or `None` once the connection has ended. Silence is a panic.
    #[track_caller]
    pub fn try_recv(&mut self) -> Option<Packet> {
        match self.set_aside.pop_front() {
            None => self.read(),
            packet => packet,
        }
    }

    #[track_caller]
    pub fn recv(&mut self) -> Packet {
        self.try_recv().expect("the connection stays open")
    }

    /// The next packet, which must be a PUBLISH. It is not acknowledged.
    #[track_caller]
    pub fn recv_publish(&mut self) -> Publish {
        match self.recv() {
            Packet::Publish(publish) => publish,
            other => panic!("expected PUBLISH, got {other:?}"),
        }
    }

    /// Expects the server to end the connection, and gives the code of its DISCONNECT, if any.
    #[track_caller]
    pub fn expect_close(&mut self) -> Option<u8> {
        match self.try_recv()? {
            Packet::Disconnect { code, .. } => {
                assert_eq!(self.try_recv(), None, "nothing follows DISCONNECT");
                Some(code)
            }
            other => panic!("expected the connection to end, got {other:?}"),
        }
    }

    /// A packet identifier that this client has not used lately.
    pub fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }

    #[track_caller]
    fn read(&mut self) -> Option<Packet> {
        loop {
            if let Some((packet, size)) = Packet::parse(&self.buffer[self.parsed..], self.version) {
                self.parsed += size;
                return Some(packet);
            }
            self.buffer.drain(..self.parsed);
            self.parsed = 0;
            let mut chunk = [0; READ_BYTES];
            match self.stream.read(&mut chunk).map_err(|error| error.kind()) {
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => panic!("nothing arrived"),
                Err(ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => return None,
                Ok(length) => self.buffer.extend(&chunk[..length]),
            }
        }
    }

    /// Reads on to the packet that `fits`, and keeps the others for later.
    #[track_caller]
    fn answer<T>(&mut self, fits: impl Fn(&Packet) -> Option<T>) -> T {
        loop {
            let Some(packet) = self.read() else {
                panic!("the connection ended, after {:?}", self.set_aside.back());
            };
            match fits(&packet) {
                Some(found) => return found,
                None => self.set_aside.push_back(packet),
            }
        }
    }
}

/// An exchange at a time.
impl Client {
    /// Connects, and expects to be accepted.
    #[track_caller]
    pub fn connect(endpoint: impl Into<Endpoint>, connect: &Connect) -> Self {
        let mut client = Self::open(endpoint, connect.version);
        let answer = client.handshake(connect).expect("a CONNACK");
        assert_eq!(answer.code, 0, "refused: {answer:?}");
        client
    }

    /// Sends CONNECT. Gives the CONNACK, or `None` if the connection ends without one.
    #[track_caller]
    pub fn handshake(&mut self, connect: &Connect) -> Option<ConnAck> {
        self.try_send(connect).ok()?;
        match self.try_recv()? {
            Packet::ConnAck(answer) => self.connack = Some(answer),
            other => panic!("expected CONNACK, got {other:?}"),
        }
        self.connack.clone()
    }

    #[track_caller]
    pub fn connack(&self) -> &ConnAck {
        self.connack.as_ref().expect("the client has connected")
    }

    /// Subscribes, and expects the QoS in `options` to be granted.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) {
        let codes = self.subscribe_with(&[(filter, options)], &[]);
        assert_eq!(codes, [options & 3], "subscribing to {filter}");
    }

    /// As [`Client::subscribe`], for a client that has just connected.
    #[track_caller]
    pub fn subscribed(mut self, filter: &str, options: u8) -> Self {
        self.subscribe(filter, options);
        self
    }

    /// Sends one SUBSCRIBE, and gives the codes of its SUBACK.
    #[track_caller]
    pub fn subscribe_with(&mut self, filters: &[(&str, u8)], properties: &[Property]) -> Vec<u8> {
        let sent = self.next_id();
        self.send(Packet::Subscribe {
            id: sent,
            properties: properties.to_vec(),
            filters: filters.iter().map(|&(f, o)| (f.into(), o)).collect(),
        });
        self.answer(|packet| match packet {
            Packet::SubAck { id, codes, .. } if *id == sent => Some(codes.clone()),
            _ => None,
        })
    }

    /// Sends one UNSUBSCRIBE, and gives the codes of its UNSUBACK: none before MQTT 5.
    #[track_caller]
    pub fn unsubscribe(&mut self, filters: &[&str]) -> Vec<u8> {
        let sent = self.next_id();
        self.send(Packet::Unsubscribe {
            id: sent,
            filters: filters.iter().map(|&filter| filter.into()).collect(),
        });
        self.answer(|packet| match packet {
            Packet::UnsubAck { id, codes, .. } if *id == sent => Some(codes.clone()),
            _ => None,
        })
    }

    /// Publishes to the end of the exchange, and expects no refusal.
    #[track_caller]
    pub fn publish(&mut self, publish: Publish) {
        let code = self.try_publish(publish);
        assert!(code < 0x80, "the publish was refused with {code:#04x}");
    }

    /// Publishes to the end of the exchange, and gives the code of the PUBACK or PUBREC.
    #[track_caller]
    pub fn try_publish(&mut self, publish: Publish) -> u8 {
        let (qos, id) = (publish.qos, self.next_id());
        self.send(publish.id(id));
        if qos == 0 {
            return 0;
        }
        let code = self.answer(|packet| match (qos, packet) {
            (1, Packet::PubAck(ack)) | (2, Packet::PubRec(ack)) if ack.id == id => Some(ack.code),
            _ => None,
        });
        if qos == 2 && code < 0x80 {
            self.send(Packet::PubRel(Ack::new(id)));
            self.answer(|packet| (*packet == Packet::PubComp(Ack::new(id))).then_some(()));
        }
        code
    }

    /// Publishes `at_once` messages to a write, so that they share a sync, and expects no refusal.
    #[track_caller]
    pub fn publish_all(&mut self, at_once: usize, messages: impl IntoIterator<Item = Publish>) {
        for some in Vec::from_iter(messages).chunks(at_once) {
            let mut write = Vec::new();
            for message in some {
                let packet = Packet::from(message.clone().id(self.next_id()));
                write.extend(packet.to_bytes(self.version));
            }
            self.send_bytes(&write);
            let mut unanswered = some.iter().filter(|message| message.qos > 0).count();
            while unanswered > 0 {
                match self.recv() {
                    Packet::PubRec(ack) if ack.code < 0x80 => {
                        self.send(Packet::PubRel(Ack::new(ack.id)));
                    }
                    Packet::PubAck(ack) | Packet::PubComp(ack) if ack.code < 0x80 => {
                        unanswered -= 1;
                    }
                    other => panic!("{other:?}"),
                }
            }
        }
    }

    /// The next `count` messages, acknowledged.
    #[track_caller]
    pub fn messages(&mut self, count: usize) -> Vec<Publish> {
        (0..count).map(|_| self.message()).collect()
    }

    /// The next message, acknowledged to the end of its exchange. Markers are passed over.
    #[track_caller]
    pub fn message(&mut self) -> Publish {
        loop {
            let publish = self.recv_publish();
            self.acknowledge(&publish);
            if !publish.topic.starts_with(MARKER) {
                return publish;
            }
        }
    }

    #[track_caller]
    pub fn acknowledge(&mut self, publish: &Publish) {
        let ack = Ack::new(publish.id);
        if publish.qos == 1 {
            self.send(Packet::PubAck(ack));
        } else if publish.qos == 2 {
            self.send(Packet::PubRec(ack.clone()));
            self.answer(|packet| (*packet == Packet::PubRel(ack.clone())).then_some(()));
            self.send(Packet::PubComp(ack));
        }
    }

    /// The messages that come before one on `topic`, all acknowledged.
    #[track_caller]
    pub fn messages_until(&mut self, topic: &str) -> Vec<Publish> {
        let mut messages = Vec::new();
        loop {
            let publish = self.recv_publish();
            self.acknowledge(&publish);
            if publish.topic == topic {
                return messages;
            }
            if !publish.topic.starts_with(MARKER) {
                messages.push(publish);
            }
        }
    }

    /// All that the server has accepted for this client so far: what arrives before a marker,
    /// which the client sends itself at QoS 1 on a topic under `marker/`.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Publish> {
        let topic = self.subscribe_to_marker();
        self.publish(Publish::new(&topic, "").qos(1));
        self.collect_to_marker(&topic)
    }

    /// As [`Client::drain`], with the marker sent behind all that `publisher` has sent.
    #[track_caller]
    pub fn drain_after(&mut self, publisher: &mut Client) -> Vec<Publish> {
        let topic = self.subscribe_to_marker();
        publisher.publish(Publish::new(&topic, "").qos(1));
        self.collect_to_marker(&topic)
    }

    #[track_caller]
    fn subscribe_to_marker(&mut self) -> String {
        static MARKERS: AtomicU64 = AtomicU64::new(0);
        let topic = format!("{MARKER}{}", MARKERS.fetch_add(1, Ordering::Relaxed));
        self.subscribe(&topic, 1);
        topic
    }

    #[track_caller]
    fn collect_to_marker(&mut self, topic: &str) -> Vec<Publish> {
        let messages = self.messages_until(topic);
        self.unsubscribe(&[topic]);
        messages
    }

    /// Pings, and expects the answer to be the very next packet.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Packet::PingReq);
        assert_eq!(self.recv(), Packet::PingResp);
    }

    /// Sends DISCONNECT, and waits until the server has closed its side.
    #[track_caller]
    pub fn disconnect(self) {
        self.disconnect_with(0, &[]);
    }

    #[track_caller]
    pub fn disconnect_with(mut self, code: u8, properties: &[Property]) {
        let properties = properties.to_vec();
        self.send(Packet::Disconnect { code, properties });
        while self.read().is_some() {}
    }

    /// Ends the connection without DISCONNECT, and waits until the server has noticed.
    #[track_caller]
    pub fn vanish(mut self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
        while self.read().is_some() {}
    }
}
