//! One device and the gateway, joined by two channels, in virtual time.

use std::collections::BTreeMap;
use std::num::NonZero;

use fastrand::Rng;
use pith_link::device::{Config, Device, Event, Long, OUTCOMES, Sealing, Storage, Terms};
use pith_link::gateway::{Gateway, Login, Peer, StoredKey, StoredValue};
use pith_link::{Millis, Record, SendError, Timing, buffer_len};
use pith_wire::{Connect, Form, Keys, QoS};

use super::channel::{Channel, Conditions};
use super::ends::{Address, Broker, Command, Flash, Message};

pub const NODE: u16 = 7;
const MASTER: [u8; 16] = [9; 16];
/// No scenario takes this long, unless it hangs.
const PATIENCE_MS: Millis = 6 * 3_600_000;

type Unit = Device<'static, Vec<u8>, Vec<Record>, Flash>;

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub form: Form,
    pub conditions: Conditions,
    pub max_frame: usize,
    /// `None` if it does not announce long messages.
    pub largest_body: Option<usize>,
    pub rate_bps: Option<NonZero<u32>>,
    pub patience_ms: Option<u32>,
    pub sleeps: bool,
}

impl Setup {
    pub fn new(form: Form, conditions: Conditions) -> Self {
        Self {
            form,
            conditions,
            max_frame: 1200,
            largest_body: Some(256 << 10),
            rate_bps: None,
            patience_ms: None,
            sleeps: false,
        }
    }

    fn boot(self, flash: Flash, clean_start: bool) -> Unit {
        let config = Config {
            session: Some(Connect {
                clean_start,
                sleeps: self.sleeps,
                keep_alive_s: if self.sleeps { 0 } else { 30 },
                ..Connect::default()
            }),
            subscriptions: &[(OUTCOMES, QoS::AtLeastOnce)],
            short: self.form == Form::Short,
            ..Config::new(NODE, Address(0, self.max_frame).link())
        };
        let storage = Storage {
            outbox: vec![0; 2048],
            answers: vec![0; 4096],
            records: vec![Record::EMPTY; 2048],
        };
        let sealing = Sealing {
            keys: Keys::derive(&MASTER, NODE),
            counter: flash.counter,
            scratch: vec![0; 1200],
        };
        let device = match self.form {
            Form::Sealed => Device::sealed(config, storage, flash, sealing),
            _ => Device::new(config, storage, flash),
        };
        let Some(largest) = self.largest_body else {
            return device.unwrap();
        };
        let long = Long {
            buffer: vec![0; buffer_len(largest)],
            rate_bps: self.rate_bps,
            patience_ms: self.patience_ms,
        };
        device.unwrap().with_long_messages(long).unwrap()
    }
}

/// What the device's application has been told.
#[derive(Default)]
pub struct Told {
    pub messages: Vec<Message>,
    /// All else of note, as its `Debug` text without the number, and when.
    pub events: Vec<(Millis, String)>,
    pub sent_bytes: usize,
    /// How many messages had come at each `MaySleep`.
    pub bedtimes: Vec<usize>,
}

impl Told {
    pub fn words(&self) -> Vec<&str> {
        self.events.iter().map(|(_, word)| word.as_str()).collect()
    }

    fn take(&mut self, now: Millis, event: Event) {
        let word = match event {
            Event::Message { publish, .. } => {
                return (self.messages).push(Message::new(publish.topic, publish.payload));
            }
            Event::Progress { bytes, .. } => return self.sent_bytes = bytes,
            Event::MaySleep => return self.bedtimes.push(self.messages.len()),
            Event::Published { code, .. } => format!("Published {:#x}", code.0),
            Event::Outcome { outcome, .. } => format!("{outcome:?}"),
            Event::Cancelled { .. } => "Cancelled".into(),
            Event::BadFrame(error) => panic!("{error}"),
            _ => return,
        };
        self.events.push((now, word));
    }
}

pub struct World {
    pub now: Millis,
    pub device: Unit,
    pub told: Told,
    pub broker: Broker,
    pub up: Channel,
    pub down: Channel,
    pub address: Address,
    pub rng: Rng,
    /// Its radio is off, and its timers stand still.
    pub is_off: bool,
    setup: Setup,
    gateway: Gateway<Address>,
    store: BTreeMap<StoredKey, StoredValue>,
}

impl World {
    /// With the device connected and subscribed.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut rng = Rng::with_seed(seed);
        let flash = Flash {
            rng: rng.fork(),
            ..Flash::default()
        };
        let mut world = Self {
            now: 0,
            device: setup.boot(flash, true),
            told: Told::default(),
            broker: Broker {
                rng: rng.fork(),
                key: (setup.form == Form::Sealed).then_some(MASTER),
                ..Broker::default()
            },
            up: Channel::new(setup.conditions, rng.fork()),
            down: Channel::new(setup.conditions, rng.fork()),
            address: Address(0, setup.max_frame),
            rng,
            is_off: false,
            setup,
            gateway: Gateway::new(Timing::default()),
            store: BTreeMap::new(),
        };
        world.settle();
        world
    }

    pub fn message(&mut self, size: usize) -> Message {
        let mut payload = vec![0; size];
        self.rng.fill(&mut payload);
        let topic = "a".into();
        Message { topic, payload }
    }

    /// Lets time pass for as long as the device is busy.
    pub fn publish(&mut self, message: &Message, qos: QoS, terms: Terms) -> u16 {
        loop {
            match self.device.publish_with(self.now, message.at(qos), terms) {
                Err(SendError::Busy) => self.step(Millis::MAX),
                queued => return queued.unwrap(),
            }
        }
    }

    pub fn command(&mut self, message: &Message, qos: QoS, expires: Option<Millis>) {
        self.broker.mailbox.push_back(Command {
            message: message.clone(),
            qos,
            expires,
            seq: None,
        });
    }

    pub fn set_loss(&mut self, up_percent: u8, down_percent: u8) {
        self.up.conditions.loss_percent = up_percent;
        self.down.conditions.loss_percent = down_percent;
    }

    pub fn bytes(&self) -> usize {
        self.up.bytes() + self.down.bytes()
    }

    pub fn reboot(&mut self) {
        let flash = self.device.platform().clone();
        let stored = flash.publishes.clone();
        self.device = self.setup.boot(flash, !stored.is_empty());
        for (seq, record, _) in stored {
            assert_eq!(self.device.resume(&record), Ok(seq));
        }
    }

    /// It has stored what it admitted, but its answers have not left.
    pub fn restart_gateway(&mut self) {
        let loss_percent = std::mem::replace(&mut self.down.conditions.loss_percent, 100);
        self.send();
        self.down.conditions.loss_percent = loss_percent;
        self.gateway = Gateway::new(Timing::default());
        for (key, value) in &self.store {
            assert!(self.gateway.restore(key, value));
        }
        for (key, value) in &self.broker.spent {
            assert!(self.gateway.restore(key, value));
        }
    }

    /// Runs until nothing is left to do at either end.
    pub fn settle(&mut self) {
        self.until(|it| {
            it.device.is_connected() && it.device.is_idle() && it.broker.mailbox.is_empty()
        });
    }

    pub fn until(&mut self, is_over: impl Fn(&Self) -> bool) {
        let end = self.now + PATIENCE_MS;
        while !is_over(self) {
            assert!(self.now < end, "it hangs, with {:?}", self.setup);
            self.step(end);
        }
    }

    pub fn wait(&mut self, ms: Millis) {
        let end = self.now + ms;
        while self.now < end {
            self.step(end);
        }
    }

    /// Sends what waits, and goes to the next arrival or timer.
    fn step(&mut self, latest: Millis) {
        self.send();
        let device_timer = self.device.poll_timeout().filter(|_| !self.is_off);
        let timers = [device_timer, self.gateway.poll_timeout()];
        let arrivals = [self.up.next_arrival(), self.down.next_arrival()];
        let next = timers.into_iter().chain(arrivals).flatten().min();
        let now = next.unwrap_or(latest).clamp(self.now, latest);
        self.now = now;
        if let Some(bytes) = self.up.receive(now) {
            (self.gateway).handle_datagram(now, self.address, &bytes, &mut self.broker);
        }
        self.gateway.handle_timeout(now, &mut self.broker);
        let arrived = self.down.receive(now);
        if !self.is_off {
            if let Some(bytes) = arrived {
                (self.device).handle_datagram(now, &bytes, |event| self.told.take(now, event));
            }
            (self.device).handle_timeout(now, |event| self.told.take(now, event));
        }
    }

    fn send(&mut self) {
        let (now, out) = (self.now, &mut [0; 1200][..self.setup.max_frame]);
        while !self.is_off
            && let Some(len) = self.device.poll_transmit(now, out)
        {
            self.up.send(now, &out[..len]);
        }
        self.serve();
        let Self {
            gateway, broker, ..
        } = self;
        gateway.end_batch(now, broker, |key, value| match value {
            Some(value) => drop(self.store.insert(key, value)),
            None => drop(self.store.remove(&key)),
        });
        gateway.settle(now, true, broker);
        gateway.transmit(now, broker);
        for (to, bytes) in broker.sent.drain(..).filter(|(to, _)| *to == self.address) {
            assert!(bytes.len() <= to.1, "a datagram of {} bytes", bytes.len());
            self.down.send(now, &bytes);
        }
    }

    fn serve(&mut self) {
        let (now, gateway, broker) = (self.now, &mut self.gateway, &mut self.broker);
        while broker.logs_in || broker.subscribes.is_some() {
            if std::mem::take(&mut broker.logs_in) {
                let login = Login {
                    session_present: broker.logins.len() > 1,
                    anonymous: self.setup.form != Form::Sealed,
                };
                broker.given = 0;
                gateway.finish_login(now, NODE, Ok(login), broker);
            }
            if let Some(filters) = broker.subscribes.take() {
                gateway.finish_request(now, NODE, vec![1; filters], broker);
            }
        }
        while let Some(next) = broker.mailbox.get_mut(broker.given) {
            match gateway.deliver_until(
                now,
                NODE,
                next.message.at(next.qos),
                next.seq,
                next.expires,
            ) {
                Ok(seq) => (next.seq, broker.given) = (Some(seq), broker.given + 1),
                Err(SendError::Frame(_)) => drop(broker.mailbox.remove(broker.given)),
                Err(_) => break,
            }
        }
    }
}
