//! What stands behind each end: a broker for one node, and a device's flash.

use std::collections::VecDeque;

use fastrand::Rng;
use pith_link::device::{Kept, Platform};
use pith_link::gateway::{Fault, Host, Peer, Progress, Request, SpentKey, SpentValue, Uplink};
use pith_link::{Link, Millis};
use pith_wire::{Code, Connect, Publish, QoS};

/// A UDP port, and the link's size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub u16, pub usize);

impl Peer for Address {
    fn link(&self) -> Link {
        Link::UDP.limited_to(self.1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn new(topic: &str, payload: &[u8]) -> Self {
        let (topic, payload) = (topic.into(), payload.into());
        Self { topic, payload }
    }

    pub fn at(&self, qos: QoS) -> Publish<'_> {
        Publish {
            message: 0,
            qos,
            topic: &self.topic,
            payload: &self.payload,
        }
    }
}

pub struct Command {
    pub message: Message,
    pub qos: QoS,
    pub expires: Option<Millis>,
    /// Its number, once it has been sent.
    pub seq: Option<u16>,
}

#[derive(Default)]
pub struct Broker {
    pub rng: Rng,
    pub key: Option<[u8; 16]>,
    pub sent: Vec<(Address, Vec<u8>)>,
    pub spent: Vec<(SpentKey, SpentValue)>,
    pub admitted: Vec<Message>,
    /// What the last LEFT said.
    pub left_s: Option<u32>,
    pub logins: Vec<bool>,
    pub logs_in: bool,
    pub subscribes: Option<usize>,
    pub mailbox: VecDeque<Command>,
    /// How many of those the present session has been given.
    pub given: usize,
    pub progress: Vec<Progress>,
}

impl Host<Address> for Broker {
    fn random(&mut self) -> u32 {
        self.rng.u32(..)
    }

    fn send(&mut self, peer: Address, bytes: &[u8]) {
        self.sent.push((peer, bytes.to_vec()));
    }

    fn is_writable(&mut self, _: Address) -> bool {
        true
    }

    fn close(&mut self, _: Address) {}

    fn key(&mut self, _: u16) -> Option<[u8; 16]> {
        self.key
    }

    fn store_spent(&mut self, key: SpentKey, value: SpentValue) {
        self.spent.retain(|old| old.0 != key);
        self.spent.push((key, value));
    }

    fn allows_anonymous(&mut self, _: u16) -> bool {
        true
    }

    fn admit(&mut self, _: Address, uplink: Uplink) -> Code {
        let publish = uplink.publish;
        assert!(uplink.readings.is_none(), "no batches are sent here");
        self.left_s = uplink.left_s.or(self.left_s);
        if publish.topic.ends_with("forbidden") {
            return Code::NOT_AUTHORIZED;
        }
        (self.admitted).push(Message::new(publish.topic, publish.payload));
        Code::SUCCESS
    }

    fn has_deliveries(&mut self, _: u16) -> bool {
        self.given < self.mailbox.len()
    }

    fn login(&mut self, _: u16, _: Address, connect: Connect) {
        self.logins.push(connect.clean_start);
        self.logs_in = true;
    }

    fn request(&mut self, _: u16, request: Request) {
        if let Request::Subscribe(filters) = request {
            self.subscribes = Some(filters.iter().count());
        }
    }

    fn progress(&mut self, _: u16, seq: u16, progress: Progress) {
        self.progress.push(progress);
        if let Some(at) = self.mailbox.iter().position(|it| it.seq == Some(seq)) {
            self.mailbox.remove(at);
            self.given -= 1;
        }
    }

    fn wants_deliveries(&mut self, _: u16) {}

    fn session_ended(&mut self, _: u16) {}

    fn dropped(&mut self, _: usize) {}

    fn reject(&mut self, _: Option<u16>, _: Fault, _: Option<&[u8]>) {}
}

/// Outlives a boot. It keeps no sequence number, which is the harder case.
#[derive(Clone, Default)]
pub struct Flash {
    pub rng: Rng,
    pub counter: u32,
    /// Number, record and body.
    pub publishes: VecDeque<(u16, Vec<u8>, Vec<u8>)>,
    pub message_ids: Vec<u64>,
    pub is_full: bool,
}

impl Platform for Flash {
    fn random(&mut self) -> u32 {
        self.rng.u32(..)
    }

    fn store_counter(&mut self, counter: u32) -> bool {
        self.counter = counter;
        true
    }

    fn store_publish(&mut self, seq: u16, record: &[u8], body: Option<&[u8]>) -> bool {
        if !self.is_full {
            let body = body.unwrap_or_default();
            self.publishes.push_back((seq, record.into(), body.into()));
        }
        !self.is_full
    }

    fn read_body(&mut self, seq: u16, offset: usize, out: &mut [u8]) -> bool {
        let (.., body) = self.publishes.iter().find(|it| it.0 == seq).unwrap();
        out.copy_from_slice(&body[offset..][..out.len()]);
        true
    }

    fn forget_publish(&mut self, seq: u16) -> bool {
        if !self.is_full {
            let at = self.publishes.iter().position(|it| it.0 == seq);
            self.publishes.remove(at.unwrap());
        }
        !self.is_full
    }

    fn store_message(&mut self, id: u64, _: Publish) -> Kept {
        if self.is_full {
            Kept::Failed
        } else if self.message_ids.contains(&id) {
            Kept::Before
        } else {
            self.message_ids.push(id);
            Kept::New
        }
    }
}
