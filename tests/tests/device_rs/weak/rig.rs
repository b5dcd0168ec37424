//! The device, its flash, and its end of a weak link.

use pith_device::{
    Connect, Device, Event, Kept, Long, Memory, Notice, Platform, Publish, QoS, Settings,
    Transport, buffer_len,
};

use crate::ports::*;
use crate::support::*;

pub const LARGEST_BODY: usize = 40_000;

/// What outlasts a reboot.
#[derive(Default)]
pub struct Flash {
    boots: u32,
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
        self.boots += 1;
        Rng::with_seed(self.boots.into()).u32(..)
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

/// How a device is set up at each boot. It is node 7.
#[derive(Clone, Copy)]
pub struct Firmware {
    pub transport: Transport,
    pub filters: &'static [&'static str],
    pub key: Option<&'static str>,
    pub sleeps: bool,
    pub frame_limit: usize,
    pub patience_ms: Option<u32>,
}

impl Firmware {
    pub fn new(filters: &'static [&'static str]) -> Self {
        Self {
            transport: Transport::Datagram,
            filters,
            key: None,
            sleeps: false,
            frame_limit: 1200,
            patience_ms: None,
        }
    }

    pub fn sealed_if(self, is_sealed: bool, gateway: &Gateway) -> Self {
        gateway.allow_all_topics();
        let key = is_sealed.then(|| &*add_device(gateway, "7").leak());
        Self { key, ..self }
    }

    fn boot(self, mut flash: Flash, sent: &Sent) -> Device<'static, Flash, Sender> {
        let mut settings = Settings::new(7, self.transport);
        settings.protocol.session = Some(Connect {
            sleeps: self.sleeps,
            ..Connect::default()
        });
        let filters = self.filters.iter().map(|&it| (it, QoS::ExactlyOnce));
        settings.protocol.subscriptions = filters.collect::<Vec<_>>().leak();
        settings.protocol.link = settings.protocol.link.limited_to(self.frame_limit);
        settings.protocol.timing.first_retry_ms = 50;
        settings.protocol.timing.max_retry_ms = 200;
        settings.sealing = self.key.and_then(|key| sealing(key, 7, flash.counter));
        settings.long = Some(Long {
            buffer: vec![0; buffer_len(LARGEST_BODY)].leak(),
            rate_bps: None,
            patience_ms: self.patience_ms,
        });
        flash.stored_before_boot = flash.history.len();
        let stored = flash.publishes.clone();
        let memory = Box::leak(Box::new(Memory::<576, 1024, 32>::EMPTY));
        let mut device = Device::new(settings, memory, flash, sent.sender()).unwrap();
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
    pub messages: Vec<Publish<'static>>,
    /// All but the messages and the session's comings and goings.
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
        let deadline = Instant::now() + PATIENCE;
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
            event => self.events.extend(kept_event(event)),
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

fn kept_event(event: Event) -> Option<Event<'static>> {
    Some(match event {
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
        Event::Progress { seq, bytes } => Event::Progress { seq, bytes },
        Event::Cancelled { seq } => Event::Cancelled { seq },
        Event::Published { seq, code } => Event::Published { seq, code },
        Event::MaySleep => Event::MaySleep,
        Event::Subscribed { codes, .. } if codes.iter().all(|&code| code <= 2) => return None,
        Event::Connected { .. } | Event::Disconnected(_) => return None,
        event => panic!("{event:?}"),
    })
}
