//! What stands behind each end, and checks what arrives there.

use std::collections::{HashMap, HashSet};

use pith_link::Link;
use pith_link::device::{Event, Platform};
use pith_link::gateway::{Fault, Host, Peer, Progress, Request, SpentKey, SpentValue, Uplink};
use pith_wire::{Code, Connect, Publish, QoS};

pub const MASTER: [u8; 16] = *b"fuzzing key only";

/// A message's number and length, over and over.
pub fn body(number: u16, len: usize) -> Vec<u8> {
    let unit = [number.to_be_bytes(), (len as u16).to_be_bytes()].concat();
    let mixed = |at: usize| unit[at % 4] ^ (at / 4 % 251) as u8;
    (0..len).map(mixed).collect()
}

#[derive(Default)]
pub struct Arrivals {
    pub may_be_forged: bool,
    exactly_once: HashSet<u16>,
}

impl Arrivals {
    pub fn hear(&mut self, event: Event) {
        if let Event::Message { publish, .. } = event {
            self.take(publish);
        }
    }

    fn take(&mut self, publish: Publish) {
        if self.may_be_forged {
            return;
        }
        let number = u16::from_be_bytes(*publish.payload.first_chunk().unwrap());
        assert!(publish.payload == body(number, publish.payload.len()));
        if publish.qos == QoS::ExactlyOnce {
            assert!(self.exactly_once.insert(number), "{number} came twice");
        }
    }
}

/// The size of the largest datagram.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub usize);

impl Peer for Address {
    fn link(&self) -> Link {
        Link::UDP.limited_to(self.0)
    }
}

#[derive(Default)]
pub struct Broker {
    pub is_sealed: bool,
    pub sent: Vec<Vec<u8>>,
    pub admitted: Arrivals,
    /// Nodes that wait for a login, or for the codes of this many filters.
    pub asked: Vec<(u16, Option<usize>)>,
    pub draws: u32,
}

impl Host<Address> for Broker {
    fn random(&mut self) -> u32 {
        self.draws += 1000;
        self.draws
    }

    fn send(&mut self, peer: Address, bytes: &[u8]) {
        assert!(self.admitted.may_be_forged || bytes.len() <= peer.0);
        self.sent.push(bytes.to_vec());
    }

    fn key(&mut self, _: u16) -> Option<[u8; 16]> {
        self.is_sealed.then_some(MASTER)
    }

    fn admit(&mut self, _: Address, uplink: Uplink) -> Code {
        if uplink.readings.is_none() {
            self.admitted.take(uplink.publish);
        }
        Code::SUCCESS
    }

    fn max_body_bytes(&mut self) -> usize {
        1 << 16
    }

    fn login(&mut self, node: u16, _: Address, _: Connect) {
        self.asked.push((node, None));
    }

    fn request(&mut self, node: u16, request: Request) {
        let filters = match request {
            Request::Subscribe(filters) => filters.iter().count(),
            Request::Unsubscribe(filters) => filters.iter().count(),
        };
        self.asked.push((node, Some(filters)));
    }

    fn is_writable(&mut self, _: Address) -> bool {
        true
    }

    fn allows_anonymous(&mut self, _: u16) -> bool {
        true
    }

    fn close(&mut self, _: Address) {}
    fn store_spent(&mut self, _: SpentKey, _: SpentValue) {}
    fn progress(&mut self, _: u16, _: u16, _: Progress) {}
    fn wants_deliveries(&mut self, _: u16) {}
    fn session_ended(&mut self, _: u16) {}
    fn dropped(&mut self, _: usize) {}
    fn reject(&mut self, _: Option<u16>, _: Fault, _: Option<&[u8]>) {}
}

/// The bodies of the long messages that are under way.
#[derive(Default)]
pub struct Flash(HashMap<u16, Vec<u8>>);

impl Platform for Flash {
    fn random(&mut self) -> u32 {
        9
    }

    fn store_counter(&mut self, _: u32) -> bool {
        true
    }

    fn store_publish(&mut self, seq: u16, _: &[u8], body: Option<&[u8]>) -> bool {
        self.0.insert(seq, body.unwrap_or_default().to_vec());
        true
    }

    fn read_body(&mut self, seq: u16, offset: usize, out: &mut [u8]) -> bool {
        out.copy_from_slice(&self.0[&seq][offset..][..out.len()]);
        true
    }

    fn forget_publish(&mut self, seq: u16) -> bool {
        self.0.remove(&seq);
        true
    }
}
