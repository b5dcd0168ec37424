//! `pith-link`'s device on a socket, which can lose datagrams.

use std::collections::{HashMap, VecDeque};

use pith_link::device::{Config, Device, Event, Long, Platform, Sealing, Storage, Terms};
use pith_link::{Link, Millis, Record, buffer_len};
use pith_tests::prelude::*;
use pith_wire::long::MAX_BODY;
use pith_wire::{Connect, Keys, Publish, QoS, StreamBuffer};

const TICK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Bodies(HashMap<u16, Vec<u8>>);

impl Platform for Bodies {
    fn random(&mut self) -> u32 {
        fastrand::u32(..)
    }

    fn store_counter(&mut self, _: u32) -> bool {
        true
    }

    fn store_publish(&mut self, seq: u16, _: &[u8], body: Option<&[u8]>) -> bool {
        self.0.extend(body.map(|body| (seq, body.to_vec())));
        true
    }

    fn read_body(&mut self, seq: u16, offset: usize, out: &mut [u8]) -> bool {
        out.copy_from_slice(&self.0[&seq][offset..][..out.len()]);
        true
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Told {
    Message(String, Vec<u8>),
    Notice {
        topic: String,
        id: u64,
        size: u64,
    },
    Fetch(u64, String, Vec<u8>),
    /// `Delivered`, `Published 0x0` and the like.
    Word(String),
}

pub fn word(text: &str) -> Told {
    Told::Word(text.into())
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub node: u16,
    pub transport: Transport,
    pub key: Option<[u8; 16]>,
    pub sleeps: bool,
    pub subscriptions: &'static [(&'static str, QoS)],
}

impl Setup {
    pub fn subscribing(subscriptions: &'static [(&'static str, QoS)]) -> Self {
        Self {
            node: 7,
            transport: Transport::Udp,
            key: None,
            sleeps: false,
            subscriptions,
        }
    }
}

enum Socket {
    Udp(UdpSocket),
    Tcp(TcpStream, StreamBuffer<Vec<u8>>),
}

pub struct Unit {
    pub device: Device<'static, Vec<u8>, Vec<Record>, Bodies>,
    pub up_loss_percent: u8,
    pub down_loss_percent: u8,
    /// How much of its long message the gateway holds.
    pub sent_bytes: usize,
    pub told: VecDeque<Told>,
    socket: Socket,
    started: Instant,
    rng: Rng,
}

impl Unit {
    pub fn connect(gateway: &Gateway, setup: Setup) -> Self {
        let (link, socket) = match setup.transport {
            Transport::Udp => (Link::UDP, udp(gateway.compact())),
            Transport::Tcp => (Link::TCP, tcp(gateway.compact())),
        };
        let config = Config {
            session: Some(Connect {
                sleeps: setup.sleeps,
                ..Connect::default()
            }),
            subscriptions: setup.subscriptions,
            ..Config::new(setup.node, link)
        };
        let storage = Storage {
            outbox: vec![0; 1 << 16],
            answers: vec![0; 1 << 12],
            records: vec![Record::EMPTY; 1024],
        };
        let device = match setup.key {
            None => Device::new(config, storage, Bodies::default()),
            Some(key) => {
                let (keys, scratch) = (Keys::derive(&key, setup.node), vec![0; 1 << 15]);
                Device::sealed(
                    config,
                    storage,
                    Bodies::default(),
                    Sealing {
                        keys,
                        counter: 0,
                        scratch,
                    },
                )
            }
        };
        let long = Long {
            buffer: vec![0; buffer_len(MAX_BODY)],
            rate_bps: None,
            patience_ms: None,
        };
        let mut unit = Self {
            device: device.unwrap().with_long_messages(long).unwrap(),
            up_loss_percent: 0,
            down_loss_percent: 0,
            sent_bytes: 0,
            told: VecDeque::new(),
            socket,
            started: Instant::now(),
            rng: Rng::with_seed(1),
        };
        unit.until(|it| it.device.is_connected() && it.device.is_idle());
        unit
    }

    pub fn now(&self) -> Millis {
        self.started.elapsed().as_millis() as Millis
    }

    pub fn change_address(&mut self, gateway: &Gateway) {
        self.socket = udp(gateway.compact());
    }

    pub fn publish(&mut self, topic: &str, payload: &[u8], terms: Terms) {
        let publish = Publish {
            message: 0,
            qos: QoS::ExactlyOnce,
            topic,
            payload,
        };
        self.device
            .publish_with(self.now(), publish, terms)
            .unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Told {
        self.until(|it| !it.told.is_empty());
        self.transmit();
        self.told.pop_front().unwrap()
    }

    pub fn run_for(&mut self, ms: Millis) {
        let end = self.now() + ms;
        self.until(|it| it.now() >= end);
    }

    #[track_caller]
    pub fn until(&mut self, is_over: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_over(self) {
            assert!(started.elapsed() < 3 * PATIENCE, "it does not happen");
            self.transmit();
            self.receive();
        }
    }

    fn transmit(&mut self) {
        let (now, out) = (self.now(), &mut [0; 1 << 15]);
        while let Some(len) = self.device.poll_transmit(now, out) {
            match &mut self.socket {
                Socket::Udp(_) if self.rng.u8(..100) < self.up_loss_percent => {}
                // It fails while the gateway is down, which is loss too.
                Socket::Udp(socket) => drop(socket.send(&out[..len])),
                Socket::Tcp(stream, _) => stream.write_all(&out[..len]).unwrap(),
            }
        }
    }

    fn receive(&mut self) {
        let now = self.now();
        let mut take = |event: Event| {
            self.told.push_back(match event {
                Event::Message { publish, .. } => {
                    Told::Message(publish.topic.into(), publish.payload.into())
                }
                Event::Notice(it) => Told::Notice {
                    topic: it.topic.into(),
                    id: it.id.unwrap(),
                    size: it.size,
                },
                Event::Fetch { id, topic, tag } => Told::Fetch(id, topic.into(), tag.into()),
                Event::Published { code, .. } => word(&format!("Published {:#x}", code.0)),
                Event::Outcome { outcome, .. } => word(&format!("{outcome:?}")),
                Event::Gone { .. } | Event::MaySleep | Event::Cancelled { .. } => {
                    word(&format!("{event:?}"))
                }
                Event::Progress { bytes, .. } => return self.sent_bytes = bytes,
                _ => return,
            });
        };
        match &mut self.socket {
            Socket::Udp(socket) => {
                let datagram = &mut [0; 2048];
                if let Ok(len) = socket.recv(datagram)
                    && self.rng.u8(..100) >= self.down_loss_percent
                {
                    self.device
                        .handle_datagram(now, &datagram[..len], &mut take);
                }
            }
            Socket::Tcp(stream, buffer) => {
                let len = stream.read(buffer.space()).unwrap_or(0);
                buffer.filled(len);
                while let Some(frame) = buffer.next_frame().unwrap() {
                    self.device.handle_frame(now, frame, &mut take);
                }
            }
        }
        self.device.handle_timeout(now, take);
    }
}

fn udp(gateway: SocketAddr) -> Socket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(gateway).unwrap();
    socket.set_read_timeout(Some(TICK)).unwrap();
    Socket::Udp(socket)
}

fn tcp(gateway: SocketAddr) -> Socket {
    let stream = TcpStream::connect(gateway).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(TICK)).unwrap();
    Socket::Tcp(stream, StreamBuffer::new(vec![0; 1 << 16]))
}

/// Gives node 7 a key, and every topic.
pub fn new_key(gateway: &Gateway) -> [u8; 16] {
    gateway.allow_all_topics();
    let key = hex::decode(register(gateway, "add 7")).unwrap();
    key.try_into().unwrap()
}
