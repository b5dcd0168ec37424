//! The protocol's device end, joined to typed messages and a send function.

use core::marker::PhantomData;

use pith_link::device::{self as link, Config, Event, Long, Platform, Sealing, Storage, Terms};
use pith_link::{Millis, Record, SendError};
use pith_wire::{Publish, QoS, StreamBuffer, batch};

use crate::transport::{SerialReader, send_serial};
use crate::{Batch, Error, Message, MessageSet, Transport};

/// The settings of a device that acknowledges every message. A generated crate has its own
/// `Settings`, with which a device refuses what that crate's messages cannot decode.
pub type Settings<'a> = SettingsFor<'a, ()>;

/// The settings of a device that reads the messages of the set `M`.
#[derive(Debug)]
pub struct SettingsFor<'a, M> {
    messages: PhantomData<M>,
    transport: Transport,
    /// The session, its subscriptions, short frames, the times, and the link's size limit.
    pub protocol: Config<'a>,
    /// The keys and the counter of a device that speaks sealed frames.
    pub sealing: Option<Sealing<&'a mut [u8]>>,
    /// Lets a device with a session send and take messages in fragments.
    pub long: Option<Long<&'a mut [u8]>>,
}

impl<M: MessageSet> SettingsFor<'_, M> {
    /// A device that publishes plain frames without a session.
    pub fn new(node: u16, transport: Transport) -> Self {
        Self {
            messages: PhantomData,
            transport,
            protocol: Config {
                can_read: M::can_read,
                ..Config::new(node, transport.link())
            },
            sealing: None,
            long: None,
        }
    }
}

/// All the buffers of a [`Device`].
///
/// - `FRAME`: the largest frame in either direction, as the link carries it. There are four.
/// - `OUTBOX`: for frames until they are sent and answered, each with 6 bytes more.
/// - `RECORDS`: the QoS 1 and 2 messages that may arrive within a duplicate window.
#[derive(Debug)]
pub struct Memory<const FRAME: usize, const OUTBOX: usize, const RECORDS: usize> {
    frames: [[u8; FRAME]; 4],
    outbox: [u8; OUTBOX],
    records: [Record; RECORDS],
}

impl<const FRAME: usize, const OUTBOX: usize, const RECORDS: usize> Memory<FRAME, OUTBOX, RECORDS> {
    pub const EMPTY: Self = Self {
        frames: [[0; FRAME]; 4],
        outbox: [0; OUTBOX],
        records: [Record::EMPTY; RECORDS],
    };
}

enum Input<'a> {
    Datagram,
    Stream(StreamBuffer<&'a mut [u8]>),
    Serial(SerialReader<'a>),
}

/// One device. Every method sends at once what has become ready to send.
pub struct Device<'a, P, S> {
    link: link::Device<'a, &'a mut [u8], &'a mut [Record], P>,
    send: S,
    input: Input<'a>,
    /// One transmission.
    frames: &'a mut [u8],
    /// A payload until it is queued, or a frame as a serial line carries it.
    scratch: &'a mut [u8],
    is_down: bool,
}

impl<'a, P: Platform, S: FnMut(&[u8])> Device<'a, P, S> {
    /// `send` is given one datagram, or the next bytes of a stream or a serial line. What it
    /// fails to send counts as lost. Nothing is sent before the first call that has the time.
    pub fn new<const FRAME: usize, const OUTBOX: usize, const RECORDS: usize>(
        settings: SettingsFor<'a, impl MessageSet>,
        memory: &'a mut Memory<FRAME, OUTBOX, RECORDS>,
        platform: P,
        send: S,
    ) -> Result<Self, SendError> {
        const { assert!(FRAME >= 32, "FRAME is at least 32") }
        let [answers, input, frames, scratch] = &mut memory.frames;
        let storage = Storage {
            outbox: &mut memory.outbox[..],
            answers: &mut answers[..],
            records: &mut memory.records[..],
        };
        let (mut config, room) = (settings.protocol, settings.transport.room_in(FRAME));
        config.link.max_frame = config.link.max_frame.min(room);
        let mut link = match settings.sealing {
            Some(sealing) => link::Device::sealed(config, storage, platform, sealing),
            None => link::Device::new(config, storage, platform),
        }?;
        if let Some(long) = settings.long {
            link = link.with_long_messages(long)?;
        }
        let input = match settings.transport {
            Transport::Datagram => Input::Datagram,
            Transport::Stream => Input::Stream(StreamBuffer::new(input)),
            Transport::Serial => Input::Serial(SerialReader::new(input)),
        };
        Ok(Self {
            link,
            send,
            input,
            frames: &mut frames[..room],
            scratch,
            is_down: false,
        })
    }

    /// Queues a record that [`Platform::store_publish`] was given before a boot, and returns its
    /// number. Give all of them, oldest first, before any other call.
    pub fn resume(&mut self, record: &[u8]) -> Result<u16, Error> {
        Ok(self.link.resume(record)?)
    }

    /// Publishes on the message's own topic. Above QoS 0, [`Event::Published`] follows with the
    /// number that this returns.
    pub fn publish<'m>(
        &mut self,
        now: Millis,
        message: &impl Message<'m>,
        qos: QoS,
    ) -> Result<u16, Error> {
        self.publish_with(now, message, qos, Terms::None)
    }

    /// The same with a deadline, which ends in one [`Event::Outcome`], or as a fetched body.
    pub fn publish_with<'m>(
        &mut self,
        now: Millis,
        message: &impl Message<'m>,
        qos: QoS,
        terms: Terms,
    ) -> Result<u16, Error> {
        let publish = message.to_publish(self.scratch, qos)?;
        let queued = self.link.publish_with(now, publish, terms);
        self.sent(now, queued)
    }

    pub fn publish_on<'m>(
        &mut self,
        now: Millis,
        topic: &str,
        message: &impl Message<'m>,
        qos: QoS,
    ) -> Result<u16, Error> {
        let publish = message.to_publish(self.scratch, qos)?;
        let queued = self.link.publish(now, Publish { topic, ..publish });
        self.sent(now, queued)
    }

    /// Publishes opaque bytes, as an MQTT client would.
    pub fn publish_bytes(
        &mut self,
        now: Millis,
        topic: &str,
        payload: &[u8],
        qos: QoS,
    ) -> Result<u16, Error> {
        let publish = Publish {
            message: 0,
            qos,
            topic,
            payload,
        };
        self.publish_encoded(now, publish, Terms::None)
    }

    /// Publishes from the caller's buffer, on any topic and terms: opaque bytes with message id 0,
    /// or what [`Message::to_publish`] gives, which may be larger than a frame.
    pub fn publish_encoded(
        &mut self,
        now: Millis,
        publish: Publish,
        terms: Terms,
    ) -> Result<u16, Error> {
        let queued = self.link.publish_with(now, publish, terms);
        self.sent(now, queued)
    }

    /// Publishes the oldest readings in one frame, and takes them out of the batch. Those that
    /// the frame has no room for stay. The device must be short or sealed.
    pub fn publish_batch<const READINGS: usize, const BYTES: usize>(
        &mut self,
        now: Millis,
        batch: &mut Batch<READINGS, BYTES>,
        qos: QoS,
    ) -> Result<u16, Error> {
        let mut count = batch.len();
        loop {
            match self.queue_readings(now, batch, count, qos) {
                Err(SendError::Frame(pith_wire::Error::TooLong { .. })) if count > 1 => {
                    count -= count.div_ceil(8);
                }
                queued => return self.sent(now, queued).inspect(|_| batch.discard(count)),
            }
        }
    }

    /// Says that the device takes commands, though the list in the settings has no filter for
    /// them. Before the first poll, this spares the CONNECT that a later `subscribe` would need.
    pub fn listen(&mut self) {
        self.link.listen();
    }

    /// Subscribes beyond the list in the settings. Repeat it after each [`Event::Connected`].
    pub fn subscribe(&mut self, now: Millis, filters: &[(&str, QoS)]) -> Result<u16, Error> {
        let queued = self.link.subscribe(now, filters);
        self.sent(now, queued)
    }

    pub fn unsubscribe(&mut self, now: Millis, filters: &[&str]) -> Result<u16, Error> {
        let queued = self.link.unsubscribe(now, filters);
        self.sent(now, queued)
    }

    /// Asks for the message that a [`Notice`](crate::Notice) named. It comes as any other, or an
    /// [`Event::Gone`] does.
    pub fn pull(&mut self, now: Millis, id: u64, qos: QoS) -> Result<u16, Error> {
        let queued = self.link.pull(now, id, qos);
        self.sent(now, queued)
    }

    /// Has a device that sleeps ask for its commands, as any publish does too.
    /// [`Event::MaySleep`] follows them.
    pub fn wake(&mut self, now: Millis) {
        self.link.wake(now);
        self.transmit(now);
    }

    /// Takes in one datagram, or any piece of a stream or a serial line. Only a stream gives
    /// an error: it is then out of step, so close it and call [`link_lost`](Self::link_lost).
    pub fn receive(
        &mut self,
        now: Millis,
        mut bytes: &[u8],
        mut on_event: impl FnMut(Event),
    ) -> Result<(), pith_wire::Error> {
        while !bytes.is_empty() {
            let taken = match &mut self.input {
                Input::Datagram => {
                    self.link.handle_datagram(now, bytes, &mut on_event);
                    bytes.len()
                }
                Input::Stream(stream) => {
                    // An answer waits in more bytes than the shortest message takes, so a
                    // whole buffer of those could not be answered in one go.
                    let space = stream.space();
                    let len = bytes.len().min(space.len().div_ceil(2));
                    space[..len].copy_from_slice(&bytes[..len]);
                    stream.filled(len);
                    while let Some(frame) = stream.next_frame()? {
                        self.link.handle_frame(now, frame, &mut on_event);
                    }
                    len
                }
                Input::Serial(line) => {
                    let end = bytes.iter().position(|&byte| byte == 0);
                    let len = end.map_or(bytes.len(), |end| end + 1);
                    for &byte in &bytes[..len] {
                        match line.push(byte) {
                            Some(Ok(frame)) => self.link.handle_frame(now, frame, &mut on_event),
                            Some(Err(error)) => on_event(Event::BadFrame(error)),
                            None => {}
                        }
                    }
                    len
                }
            };
            bytes = &bytes[taken..];
            self.transmit(now);
        }
        Ok(())
    }

    /// Connects, repeats, pings and keeps deadlines, the last while the link is lost too.
    /// An early call does no harm.
    pub fn poll(&mut self, now: Millis, on_event: impl FnMut(Event)) {
        self.link.handle_timeout(now, on_event);
        self.transmit(now);
    }

    /// When to [`poll`](Self::poll) again. Any other call may change it.
    pub fn wake_at(&self) -> Option<Millis> {
        self.link.poll_timeout()
    }

    /// Notes that the stream closed or could not be opened, and says when to open another.
    /// Until [`link_opened`](Self::link_opened), messages wait in the outbox.
    pub fn link_lost(&mut self, now: Millis) -> Millis {
        match &mut self.input {
            Input::Datagram => {}
            Input::Stream(stream) => stream.clear(),
            Input::Serial(line) => line.clear(),
        }
        self.is_down = true;
        self.link.link_lost(now)
    }

    /// Connects again, and repeats what is unanswered.
    pub fn link_opened(&mut self, now: Millis) {
        self.is_down = false;
        self.transmit(now);
    }

    /// Ends the session for good. Wait for [`is_idle`](Self::is_idle) first.
    pub fn disconnect(&mut self, now: Millis) {
        self.link.disconnect();
        self.transmit(now);
    }

    /// Whether all that was queued has been sent and, where that is due, answered, and no
    /// outcome is owed.
    pub fn is_idle(&self) -> bool {
        self.link.is_idle()
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_connected()
    }

    /// The application's storage, as it was given.
    pub fn platform(&mut self) -> &mut P {
        self.link.platform()
    }

    fn queue_readings<const READINGS: usize, const BYTES: usize>(
        &mut self,
        now: Millis,
        batch: &Batch<READINGS, BYTES>,
        count: usize,
        qos: QoS,
    ) -> Result<u16, SendError> {
        let publish = |payload| Publish {
            message: batch.message,
            qos,
            topic: "",
            payload,
        };
        if let (1, Some(payload)) = (count, batch.payloads().next()) {
            return self.link.publish(now, publish(payload));
        }
        let len = batch::encode(batch.layout, batch.payloads().take(count), self.scratch);
        let payload = &self.scratch[..len.map_err(SendError::Frame)?];
        self.link.publish_batch(now, publish(payload))
    }

    fn sent(&mut self, now: Millis, queued: Result<u16, SendError>) -> Result<u16, Error> {
        self.transmit(now);
        Ok(queued?)
    }

    fn transmit(&mut self, now: Millis) {
        while !self.is_down
            && let Some(len) = self.link.poll_transmit(now, self.frames)
        {
            match self.input {
                Input::Serial(_) => send_serial(&self.frames[..len], self.scratch, &mut self.send),
                _ => (self.send)(&self.frames[..len]),
            }
        }
    }
}
