//! A device and a gateway with long messages. The input loses, repeats, changes and forges their
//! frames. While it has forged none, what arrives must be whole, and at QoS 2 must arrive once.

mod ends;

use std::collections::VecDeque;

use pith_link::device::{Config, Device, FETCHES, Long, OUTCOMES, Sealing, Storage, Terms};
use pith_link::gateway::{Gateway, Login};
use pith_link::{Link, Millis, Record, Timing, buffer_len};
use pith_wire::{Binding, Body, Class, Connect, Datagram, Envelope, Frame, Keys};
use pith_wire::{Publish, QoS, Spelling};

use self::ends::{Address, Broker, Flash, MASTER, body};
use crate::frames::mended;

const NODE: u16 = 7;
const UP: usize = 0;
const DOWN: usize = 1;
const SUBSCRIPTIONS: [(&str, QoS); 3] = [
    ("a", QoS::ExactlyOnce),
    (OUTCOMES, QoS::AtLeastOnce),
    (FETCHES, QoS::AtLeastOnce),
];

/// Two bytes of settings, then steps: an action, a number, a length and that many bytes.
pub fn check(input: &[u8]) {
    let Some((&settings, mut steps)) = input.split_first_chunk() else {
        return;
    };
    let mut world = World::new(settings);
    world.turn();
    while let Some((&[action, number, len], rest)) = steps.split_first_chunk() {
        let bytes;
        (bytes, steps) = rest.split_at(rest.len().min(len.into()));
        world.step(action, number, bytes);
        world.turn();
    }
}

struct World {
    now: Millis,
    address: Address,
    device: Device<'static, Vec<u8>, Vec<Record>, Flash>,
    gateway: Gateway<Address>,
    broker: Broker,
    received: ends::Arrivals,
    /// What is on its way, in each direction.
    air: [VecDeque<Vec<u8>>; 2],
    keys: Option<Keys>,
    binding: Option<Binding>,
    messages: u16,
}

impl World {
    fn new([flags, size]: [u8; 2]) -> Self {
        let address = Address(64 + 4 * usize::from(size));
        let config = Config {
            session: Some(Connect {
                keep_alive_s: 60,
                sleeps: flags & 4 != 0,
                ..Connect::default()
            }),
            subscriptions: &SUBSCRIPTIONS,
            short: flags & 1 != 0,
            ..Config::new(NODE, Link::UDP.limited_to(address.0))
        };
        let storage = Storage {
            outbox: vec![0; 2000],
            answers: vec![0; 200],
            records: vec![Record::default(); 16],
        };
        let keys = (flags & 2 != 0).then(|| Keys::derive(&MASTER, NODE));
        let device = match keys {
            None => Device::new(config, storage, Flash::default()),
            Some(keys) => {
                let sealing = Sealing {
                    keys,
                    counter: 0,
                    scratch: vec![0; 1200],
                };
                Device::sealed(config, storage, Flash::default(), sealing)
            }
        };
        let long = Long {
            buffer: vec![0; buffer_len(3000)],
            rate_bps: None,
            patience_ms: (flags & 8 != 0).then_some(20_000),
        };
        Self {
            now: 0,
            address,
            device: device.unwrap().with_long_messages(long).unwrap(),
            gateway: Gateway::new(Timing::default()),
            broker: Broker {
                is_sealed: keys.is_some(),
                ..Broker::default()
            },
            received: ends::Arrivals::default(),
            air: Default::default(),
            keys,
            binding: None,
            messages: 0,
        }
    }

    fn step(&mut self, action: u8, number: u8, bytes: &[u8]) {
        let way = usize::from(action & 1);
        match action >> 1 & 7 {
            0 => self.forge(way, bytes.to_vec()),
            1 => self.forge(way, self.spelled(way, number, bytes)),
            2 => {
                for _ in 0..=number & 15 {
                    self.carry(UP);
                    self.turn();
                    self.carry(DOWN);
                    self.now += 20;
                    self.turn();
                }
            }
            3 => self.send(way, action >> 4, number),
            4 => drop(self.air[way].pop_front()),
            5 => {
                // A copy comes now, and the frame itself behind the others.
                if let Some(frame) = self.air[way].pop_front() {
                    self.arrive(way, &frame);
                    self.air[way].push_back(frame);
                }
            }
            6 => {
                if let Some(mut frame) = self.air[way].pop_front() {
                    let tail = frame.iter_mut().skip(number.into());
                    tail.zip(bytes).for_each(|(byte, mask)| *byte ^= mask);
                    self.forge(way, mended(&frame));
                }
            }
            _ if way == UP => self.now += Millis::from(number) * 100,
            _ => self.device.wake(self.now),
        }
    }

    fn send(&mut self, way: usize, options: u8, size: u8) {
        self.messages += 1;
        let publish = Publish {
            message: 0,
            qos: QoS::new((options & 3).min(2)).unwrap(),
            topic: "a",
            payload: &body(self.messages, 4 + 16 * usize::from(size)),
        };
        let (now, seconds) = (self.now, 10);
        let terms = match options >> 2 {
            0 | 1 => Terms::None,
            2 => Terms::Deadline { seconds },
            _ => Terms::Confirm { seconds },
        };
        let expires = (terms != Terms::None).then_some(now + 10_000);
        // A refusal is as good an outcome as any.
        let _ = match way {
            UP => self.device.publish_with(now, publish, terms),
            _ => (self.gateway).deliver_until(now, NODE, publish, None, expires),
        };
    }

    /// A sound frame, sealed with the right key where the link has one.
    fn spelled(&self, way: usize, count: u8, bytes: &[u8]) -> Vec<u8> {
        let clear = mended(bytes);
        let packet = Frame::parse(&clear).and_then(|frame| frame.packet());
        let (Some(keys), Ok(packet)) = (self.keys, packet) else {
            return clear;
        };
        let (key, count) = ([keys.up, keys.down][way], count.into());
        let envelope = match (key.class_of(packet.body.kind()), self.binding) {
            (Class::Counted, _) => Envelope::Counted(count),
            (Class::Echo, _) if matches!(packet.body, Body::ConnAck { code, .. } if !code.is_failure()) => {
                Envelope::Accept(Binding::new(count, [0; 5]))
            }
            (Class::Echo, _) => Envelope::Echo(count),
            (Class::Session, Some(binding)) => Envelope::Session(binding, count),
            (Class::Salted, _) => Envelope::Salted(count, [0; 4]),
            (Class::Session, None) => return clear,
        };
        let mut out = [0; 300];
        let len = packet.emit_as(&Spelling::Sealed(key, envelope), &mut out);
        out[..len.unwrap_or(0)].to_vec()
    }

    fn forge(&mut self, way: usize, bytes: Vec<u8>) {
        self.received.may_be_forged = true;
        self.broker.admitted.may_be_forged = true;
        self.arrive(way, &bytes);
    }

    fn carry(&mut self, way: usize) {
        for frame in std::mem::take(&mut self.air[way]) {
            self.arrive(way, &frame);
        }
    }

    fn arrive(&mut self, way: usize, bytes: &[u8]) {
        if way == UP {
            (self.gateway).handle_datagram(self.now, self.address, bytes, &mut self.broker);
            return;
        }
        if let (Some(keys), Some(Ok(frame))) = (self.keys, Datagram::new(bytes).next())
            && let Ok((_, Envelope::Accept(binding))) = frame.open(&keys.down, None, &mut [])
        {
            self.binding = Some(binding);
        }
        (self.device).handle_datagram(self.now, bytes, |event| self.received.hear(event));
    }

    /// Both ends do what is due.
    fn turn(&mut self) {
        let (now, gateway, broker) = (self.now, &mut self.gateway, &mut self.broker);
        (self.device).handle_timeout(now, |event| self.received.hear(event));
        let out = &mut [0; 1200][..self.address.0];
        while let Some(len) = self.device.poll_transmit(now, out) {
            self.air[UP].push_back(out[..len].to_vec());
        }
        gateway.handle_timeout(now, broker);
        while let Some((node, filters)) = broker.asked.pop() {
            let login = Login {
                session_present: false,
                anonymous: !broker.is_sealed,
            };
            match filters {
                None => gateway.finish_login(now, node, Ok(login), broker),
                Some(count) => gateway.finish_request(now, node, vec![2; count], broker),
            }
        }
        gateway.end_batch(now, broker, |_, _| {});
        gateway.settle(now, true, broker);
        gateway.transmit(now, broker);
        self.air[DOWN].extend(broker.sent.drain(..));
    }
}
