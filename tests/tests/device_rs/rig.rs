//! The device, its flash, and its end of a link to the real gateway, which may lose frames.

use pith_device::{
    Code, Connect, Device, Event, Kept, Long, Memory, Message, Notice, Outcome, Platform, Publish,
    QoS, Settings, Terms, Transport, buffer_len,
};

use crate::ports::*;
use crate::support::*;

pub const LARGEST_BODY: usize = 40_000;

/// What outlasts a reboot.
#[derive(Default)]
pub struct Flash {
    draws: u32,
    counter: u32,
    /// Number, record and body.
    pub publishes: Vec<(u16, Vec<u8>, Vec<u8>)>,
    pub history: Vec<(u64, Publish<'static>)>,
    stored_before_boot: usize,
    pub is_broken: bool,
    pub failures: usize,
}

impl Platform for Flash {
    fn random(&mut self) -> u32 {
        self.draws += 1;
        match self.draws {
            // So the numbers of the first boot soon wrap.
            1 => 65_530,
            draws => Rng::with_seed(draws.into()).u32(..),
        }
    }

    fn store_counter(&mut self, counter: u32) -> bool {
        self.counter = counter;
        true
    }

    fn store_publish(&mut self, seq: u16, record: &[u8], body: Option<&[u8]>) -> bool {
        if !self.is_broken {
            self.publishes
                .push((seq, record.into(), body.unwrap_or_default().into()));
        }
        !self.is_broken
    }

    fn read_body(&mut self, seq: u16, offset: usize, out: &mut [u8]) -> bool {
        let (_, _, body) = self.publishes.iter().find(|it| it.0 == seq).unwrap();
        out.copy_from_slice(&body[offset..][..out.len()]);
        true
    }

    fn forget_publish(&mut self, seq: u16) -> bool {
        self.publishes.retain(|it| it.0 != seq);
        true
    }

    fn store_message(&mut self, id: u64, publish: Publish) -> Kept {
        if self.history[..self.stored_before_boot]
            .iter()
            .any(|it| it.0 == id)
        {
            return Kept::Before;
        }
        if self.is_broken {
            self.failures += 1;
            return Kept::Failed;
        }
        self.history.push((id, kept(publish)));
        Kept::New
    }
}

/// How a device is set up at each boot.
#[derive(Clone, Copy)]
pub struct Firmware {
    pub node: u16,
    pub transport: Transport,
    pub filters: &'static [&'static str],
    pub key: Option<&'static str>,
    pub short: bool,
    pub sleeps: bool,
    /// `None` for a device with little memory, which takes no long messages.
    pub largest_body: Option<usize>,
    pub frame_limit: usize,
    pub patience_ms: Option<u32>,
}

impl Firmware {
    pub fn new(filters: &'static [&'static str]) -> Self {
        Self {
            node: 7,
            transport: Transport::Datagram,
            filters,
            key: None,
            short: false,
            sleeps: false,
            largest_body: Some(LARGEST_BODY),
            frame_limit: 1200,
            patience_ms: None,
        }
    }

    pub fn sealed_if(self, is_sealed: bool, gateway: &Gateway) -> Self {
        gateway.allow_all_topics();
        let key = is_sealed.then(|| add_device(gateway, "7"));
        Self { key, ..self }
    }

    fn boot(self, mut flash: Flash, sent: &Sent) -> Device<'static, Flash, Sender> {
        let mut settings = Settings::new(self.node, self.transport);
        settings.protocol.session = Some(Connect {
            sleeps: self.sleeps,
            ..Connect::default()
        });
        let filters = self.filters.iter().map(|&it| (it, QoS::ExactlyOnce));
        settings.protocol.subscriptions = filters.collect::<Vec<_>>().leak();
        settings.protocol.short = self.short;
        settings.protocol.link = settings.protocol.link.limited_to(self.frame_limit);
        settings.protocol.timing.first_retry_ms = 50;
        settings.protocol.timing.max_retry_ms = 200;
        settings.sealing = self
            .key
            .and_then(|key| sealing(key, self.node, flash.counter));
        settings.long = self.largest_body.map(|largest| Long {
            buffer: vec![0; buffer_len(largest)].leak(),
            rate_bps: None,
            patience_ms: self.patience_ms,
        });
        flash.stored_before_boot = flash.history.len();
        let stored = flash.publishes.clone();
        let (small, large) = (
            Memory::<128, 1024, 32>::EMPTY,
            Memory::<576, 1024, 256>::EMPTY,
        );
        let device = match self.largest_body {
            None => Device::new(settings, Box::leak(small.into()), flash, sent.sender()),
            Some(_) => Device::new(settings, Box::leak(large.into()), flash, sent.sender()),
        };
        let mut device = device.unwrap();
        for (seq, record, _) in stored {
            assert_eq!(device.resume(&record), Ok(seq));
        }
        device
    }
}

pub struct Rig {
    pub device: Device<'static, Flash, Sender>,
    /// The shares of transmissions that are lost to the gateway, and from it.
    pub loss: (f32, f32),
    pub bytes_up: usize,
    pub bytes_down: usize,
    /// How much of its long message the gateway holds.
    pub progress: usize,
    pub subacks: usize,
    pub messages: Vec<Publish<'static>>,
    /// All but the messages, the progress and the session's comings and goings.
    pub events: Vec<Event<'static>>,
    firmware: Firmware,
    sent: Sent,
    port: File,
    started: Instant,
    rng: Rng,
}

impl Rig {
    pub fn new(gateway: &Gateway, firmware: Firmware) -> Self {
        Self::over(dial(gateway, firmware.transport), firmware)
    }

    /// Returns once the device has connected and subscribed.
    pub fn over(port: File, firmware: Firmware) -> Self {
        let sent = Sent::default();
        let mut rig = Self {
            device: firmware.boot(Flash::default(), &sent),
            loss: (0.0, 0.0),
            bytes_up: 0,
            bytes_down: 0,
            progress: 0,
            subacks: 0,
            messages: Vec::new(),
            events: Vec::new(),
            firmware,
            sent,
            port,
            started: Instant::now(),
            rng: Rng::with_seed(5),
        };
        rig.settle();
        rig
    }

    /// Keeps only the flash and the clock, and comes back at another address.
    pub fn reboot(&mut self, gateway: &Gateway) {
        self.sent.take();
        self.device = self
            .firmware
            .boot(std::mem::take(self.device.platform()), &self.sent);
        self.redial(gateway);
    }

    pub fn redial(&mut self, gateway: &Gateway) {
        self.port = dial(gateway, self.firmware.transport);
    }

    pub fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Publishes opaque bytes at QoS 2.
    #[track_caller]
    pub fn send(&mut self, topic: &str, payload: &[u8], terms: Terms) -> u16 {
        let publish = Publish {
            message: OPAQUE,
            qos: QoS::ExactlyOnce,
            topic,
            payload,
        };
        let queued = self.device.publish_encoded(self.now(), publish, terms);
        queued.unwrap()
    }

    #[track_caller]
    pub fn publish<'m>(&mut self, message: &impl Message<'m>, qos: QoS) -> u16 {
        self.device.publish(self.now(), message, qos).unwrap()
    }

    #[track_caller]
    pub fn pull(&mut self, id: u64) {
        self.device.pull(self.now(), id, QoS::AtLeastOnce).unwrap();
        self.run_until(|_| true);
    }

    #[track_caller]
    pub fn expect_published(&mut self, seq: u16, code: Code) {
        assert_eq!(self.next_event(), Event::Published { seq, code });
    }

    #[track_caller]
    pub fn expect_outcome(&mut self, seq: u16, outcome: Outcome) {
        assert_eq!(self.next_event(), Event::Outcome { seq, outcome });
    }

    #[track_caller]
    pub fn settle(&mut self) {
        self.run_until(|rig| rig.device.is_connected() && rig.device.is_idle());
    }

    pub fn run_for(&mut self, millis: u64) {
        let end = Instant::now() + Duration::from_millis(millis);
        self.run_until(|_| Instant::now() >= end);
    }

    #[track_caller]
    pub fn next_event(&mut self) -> Event<'static> {
        self.run_until(|rig| !rig.events.is_empty());
        self.events.remove(0)
    }

    #[track_caller]
    pub fn next_message(&mut self) -> Publish<'static> {
        self.run_until(|rig| !rig.messages.is_empty());
        self.messages.remove(0)
    }

    #[track_caller]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + 3 * PATIENCE;
        loop {
            for bytes in self.sent.take() {
                assert!(bytes.len() <= self.firmware.frame_limit);
                self.bytes_up += bytes.len();
                if self.rng.f32() >= self.loss.0 {
                    self.port.write_all(&bytes).unwrap();
                }
            }
            if is_done(self) {
                return;
            }
            assert!(Instant::now() < deadline, "gave up after {:?}", self.events);
            self.step();
        }
    }

    /// Polls only when the device asks, as firmware that saves power would.
    fn step(&mut self) {
        let (arrived, now) = (read_briefly(&mut self.port), self.now());
        let mut note = |event: Event| match event {
            Event::Message { publish, .. } => self.messages.push(kept(publish)),
            Event::Progress { bytes, .. } => self.progress = bytes,
            Event::Subscribed { codes, .. } if codes.iter().all(|&it| it <= 2) => self.subacks += 1,
            Event::Connected { .. } | Event::Disconnected(_) => {}
            event => self.events.push(kept_event(event)),
        };
        if let Some(bytes) = arrived {
            self.bytes_down += bytes.len();
            if self.rng.f32() >= self.loss.1 {
                self.device.receive(now, &bytes, &mut note).unwrap();
            }
        }
        let is_new = !self.device.is_connected() && self.device.wake_at().is_none();
        if is_new || self.device.wake_at().is_some_and(|at| at <= now) {
            self.device.poll(now, note);
        }
    }
}

fn kept(publish: Publish) -> Publish<'static> {
    Publish {
        topic: publish.topic.to_owned().leak(),
        payload: publish.payload.to_vec().leak(),
        ..publish
    }
}

fn kept_event(event: Event) -> Event<'static> {
    match event {
        Event::Notice(notice) => Event::Notice(Notice {
            topic: notice.topic.to_owned().leak(),
            ..notice
        }),
        Event::Fetch { id, topic, tag } => Event::Fetch {
            id,
            topic: topic.to_owned().leak(),
            tag: tag.to_vec().leak(),
        },
        Event::Gone { id } => Event::Gone { id },
        Event::Outcome { seq, outcome } => Event::Outcome { seq, outcome },
        Event::Cancelled { seq } => Event::Cancelled { seq },
        Event::Published { seq, code } => Event::Published { seq, code },
        Event::MaySleep => Event::MaySleep,
        event => panic!("{event:?}"),
    }
}
