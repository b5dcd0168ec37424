//! A gateway's end on the bench: frames go in, and what comes out is kept as text.

use std::collections::BTreeMap;

use pith_link::gateway::{
    Fault, Gateway, Host, Login, Peer, Progress, Request, SpentKey, SpentValue, StoredKey,
    StoredValue, Uplink,
};
use pith_link::{Link, Millis, Timing};
use pith_wire::{Body, Code, Connect, Datagram, Packet, Publish, QoS};

pub const NODE: u16 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum At {
    Udp(u8),
    Tcp(u8),
}

impl Peer for At {
    fn link(&self) -> Link {
        if matches!(self, Self::Udp(_)) {
            Link::UDP
        } else {
            Link::TCP
        }
    }
}

pub fn frame_of(node: u16, seq: u16, body: Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    Packet { seq, node, body }.append_to(&mut bytes).unwrap();
    bytes
}

pub fn frame(seq: u16, body: Body) -> Vec<u8> {
    frame_of(NODE, seq, body)
}

pub fn message(qos: u8, payload: &[u8]) -> Publish<'_> {
    Publish {
        message: 1,
        qos: QoS::new(qos).unwrap(),
        topic: "",
        payload,
    }
}

pub fn publish(seq: u16, qos: u8, payload: &str) -> Vec<u8> {
    frame(seq, Body::Publish(message(qos, payload.as_bytes())))
}

/// Such as `PubAck 5` or `PubAck 5 0x97`.
pub fn describe(bytes: &[u8]) -> Vec<String> {
    let text = |packet: Packet| {
        let debug = format!("{:?}", packet.body);
        let name = debug.split(['(', ' ']).next().unwrap();
        match packet.body {
            Body::PubAck(code)
            | Body::PubRec(code)
            | Body::Disconnect(code)
            | Body::ConnAck { code, .. }
                if code.is_failure() =>
            {
                format!("{name} {} {:#x}", packet.seq, code.0)
            }
            _ => format!("{name} {}", packet.seq),
        }
    };
    Datagram::new(bytes)
        .map(|frame| text(frame.unwrap().packet().unwrap()))
        .collect()
}

/// Refuses the payload `quota` with 0x97, and `bad` with 0x99. Every random number is 1000.
#[derive(Default)]
pub struct Recorder {
    pub needs_login: bool,
    pub is_stalled: bool,
    pub key: Option<[u8; 16]>,
    /// As written, whether or not the write is to succeed.
    pub spent: Vec<(SpentKey, SpentValue)>,
    pub sent: Vec<(At, Vec<u8>)>,
    pub closed: Vec<At>,
    pub admitted: Vec<String>,
    pub faults: Vec<(Fault, Option<Vec<u8>>)>,
    pub logins: usize,
    pub requests: usize,
    pub ended: usize,
}

impl Host<At> for Recorder {
    fn random(&mut self) -> u32 {
        1000
    }

    fn send(&mut self, peer: At, bytes: &[u8]) {
        self.sent.push((peer, bytes.to_vec()));
    }

    fn is_writable(&mut self, _: At) -> bool {
        !self.is_stalled
    }

    fn close(&mut self, peer: At) {
        self.closed.push(peer);
    }

    fn key(&mut self, _: u16) -> Option<[u8; 16]> {
        self.key
    }

    fn store_spent(&mut self, key: SpentKey, value: SpentValue) {
        self.spent.push((key, value));
    }

    fn allows_anonymous(&mut self, _: u16) -> bool {
        !self.needs_login
    }

    fn admit(&mut self, _: At, uplink: Uplink) -> Code {
        if let Some(readings) = uplink.readings {
            let texts = readings.iter().map(|it| String::from_utf8_lossy(it).into());
            self.admitted.extend(texts);
            return Code::SUCCESS;
        }
        match uplink.publish.payload {
            b"quota" => return Code::QUOTA,
            b"bad" => return Code::PAYLOAD_INVALID,
            payload => self.admitted.push(String::from_utf8_lossy(payload).into()),
        }
        Code::SUCCESS
    }

    fn login(&mut self, _: u16, _: At, _: Connect) {
        self.logins += 1;
    }

    fn request(&mut self, _: u16, _: Request) {
        self.requests += 1;
    }

    fn progress(&mut self, _: u16, _: u16, _: Progress) {}

    fn wants_deliveries(&mut self, _: u16) {}

    fn session_ended(&mut self, _: u16) {
        self.ended += 1;
    }

    fn dropped(&mut self, _: usize) {}

    fn reject(&mut self, _: Option<u16>, fault: Fault, bytes: Option<&[u8]>) {
        self.faults.push((fault, bytes.map(<[u8]>::to_vec)));
    }
}

pub struct Bench {
    pub now: Millis,
    pub gateway: Gateway<At>,
    pub host: Recorder,
    pub store: BTreeMap<StoredKey, StoredValue>,
}

impl Bench {
    pub fn new() -> Self {
        Self {
            now: 0,
            gateway: Gateway::new(Timing::default()),
            host: Recorder::default(),
            store: BTreeMap::new(),
        }
    }

    pub fn feed(&mut self, from: At, mut bytes: &[u8]) {
        match from {
            At::Udp(_) => self
                .gateway
                .handle_datagram(self.now, from, bytes, &mut self.host),
            At::Tcp(_) => self
                .gateway
                .handle_stream(self.now, from, &mut bytes, &mut self.host),
        };
    }

    pub fn end_batch(&mut self) {
        self.gateway
            .end_batch(self.now, &mut self.host, |key, value| {
                match value {
                    Some(value) => self.store.insert(key, value),
                    None => self.store.remove(&key),
                };
            });
    }

    /// Ends the oldest batch, and gives all that was sent.
    pub fn settle(&mut self, stored: bool) -> Vec<String> {
        self.gateway.settle(self.now, stored, &mut self.host);
        self.gateway.transmit(self.now, &mut self.host);
        self.host
            .sent
            .drain(..)
            .flat_map(|(_, bytes)| describe(&bytes))
            .collect()
    }

    pub fn round(&mut self) -> Vec<String> {
        self.end_batch();
        self.settle(true)
    }

    pub fn ask(&mut self, from: At, bytes: &[u8]) -> Vec<String> {
        self.feed(from, bytes);
        self.round()
    }

    /// Lets time pass, and gives all that was sent meanwhile.
    pub fn wait(&mut self, ms: Millis) -> Vec<String> {
        let (end, mut sent) = (self.now + ms, Vec::new());
        while let Some(due) = self.gateway.poll_timeout().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            self.gateway.handle_timeout(self.now, &mut self.host);
            sent.extend(self.round());
        }
        self.now = end;
        sent
    }

    pub fn grant(&mut self, node: u16) -> Vec<String> {
        let login = Login {
            session_present: false,
            anonymous: !self.host.needs_login,
        };
        self.gateway
            .finish_login(self.now, node, Ok(login), &mut self.host);
        self.round()
    }

    /// Opens a session with frame number 1.
    pub fn connect(&mut self, from: At, keep_alive_s: u32) {
        self.feed(from, &connect(1, keep_alive_s));
        assert_eq!(self.grant(NODE), ["ConnAck 1"]);
    }

    pub fn restart(&mut self) {
        self.gateway = Gateway::new(Timing::default());
        for (key, value) in &self.store {
            assert!(self.gateway.restore(key, value));
        }
        for (key, value) in BTreeMap::from_iter(self.host.spent.iter().copied()) {
            assert!(self.gateway.restore(&key, &value));
        }
    }
}

pub fn connect(seq: u16, keep_alive_s: u32) -> Vec<u8> {
    frame(
        seq,
        Body::Connect(Connect {
            clean_start: true,
            keep_alive_s,
            ..Connect::default()
        }),
    )
}

pub const NOTHING: [&str; 0] = [];
