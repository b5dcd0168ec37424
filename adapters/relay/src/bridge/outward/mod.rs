//! From the lanes to the other broker, highest priority first.
//!
//! `lane` offers new messages and `retry` those that were set aside. `answers` ends each flight,
//! and sets aside what the other broker refuses.

mod answers;
mod lane;
mod retry;

use std::{io, mem, time::Duration};

use foldhash::HashMap;
use rumqttc::v5::mqttbytes::v5::{ConnAckProperties, Packet, PingReq, PubRel, Publish};
use tokio::time::Instant;

pub use self::retry::Refusals;
use self::{answers::Refused, lane::Lane};
use super::{
    Setup,
    config::Protocol,
    packets, rules,
    suspects::{Qos2, Sent},
};
use crate::{
    aside::{Cause, Queue, Record},
    lanes::Lanes,
    window::Window,
    wire::Wire,
};

const MAX_FLIGHTS: u16 = 1024;
/// MQTT 3.1.1 cannot say its limit; this is Mosquitto's, past which it drops at QoS 2.
const MAX_FLIGHTS_V3: u16 = 20;
const SLOWEST_BYTES_PER_S: u32 = 1200;
const MAX_GRACE_BYTES: usize = 256 << 10;
/// How long a message may stay unanswered once the broker has answered a later ping.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

/// A message on its way out.
struct Outgoing {
    record: Record,
    retain: bool,
    /// Its publisher waits for the outcome.
    is_tracked: bool,
    /// Its number among those that are set aside, if it is one of them.
    aside: Option<u64>,
}

struct Flight {
    bytes: usize,
    sent: Instant,
    /// As sent, which may be below the message's own.
    qos: u8,
    /// `None` once only its PUBCOMP is awaited.
    message: Option<Outgoing>,
    aside: Option<u64>,
}

struct Ping {
    /// QoS 0 has no answer, so the ping stands in for one, for these bytes and flights.
    bytes: usize,
    flights: Vec<u16>,
    sent: Instant,
}

/// What became of a message that was offered.
enum Offered {
    Sent {
        qos: u8,
    },
    Later,
    /// The broker is known to refuse it.
    Refused(Box<Outgoing>, Cause),
    /// It is not for this broker, for the reason given.
    Skipped(&'static str),
}

pub struct Outward<'a> {
    setup: &'a Setup,
    lanes: &'a Lanes,
    refusals: &'a mut Refusals,
    window: Window,
    flights: HashMap<u16, Flight>,
    bytes_in_flight: usize,
    unpinged_bytes: usize,
    unpinged_flights: Vec<u16>,
    ping: Option<Ping>,
    /// A ping was answered, so the broker has taken all that opened the connection.
    was_ponged: bool,
    /// The flight that nothing may join, so that it alone is to blame if the connection ends.
    alone: Option<u16>,
    /// The oldest flight that a ping has overtaken: its number, when it left, and when it was.
    overtaken: Option<(u16, Instant, Instant)>,
    /// For each topic, the flight with its newest retained message.
    newest_retained: HashMap<String, u16>,
    /// They stay in their lanes until they are stored as set aside.
    refused: Vec<Refused>,
    /// The lanes and the messages that have ended a connection take turns.
    is_lanes_turn: bool,
    /// Chosen, and to be sent once that is stored.
    packets: Vec<Packet>,
    /// How many more bytes may be chosen now.
    room: usize,
    max_flights: usize,
    max_packet_bytes: usize,
    max_qos: u8,
    may_retain: bool,
}

impl<'a> Outward<'a> {
    pub fn new(
        setup: &'a Setup,
        lanes: &'a Lanes,
        refusals: &'a mut Refusals,
        limits: Option<&ConnAckProperties>,
    ) -> Self {
        let most = match setup.codec.protocol {
            Protocol::V3 => MAX_FLIGHTS_V3,
            Protocol::V5 => MAX_FLIGHTS,
        };
        let release = |id| Packet::PubRel(PubRel::new(id, None));
        Self {
            packets: refusals.start_connection().map(release).collect(),
            setup,
            lanes,
            refusals,
            window: Window::default(),
            flights: HashMap::default(),
            bytes_in_flight: 0,
            unpinged_bytes: 0,
            unpinged_flights: Vec::new(),
            ping: None,
            was_ponged: false,
            alone: None,
            overtaken: None,
            newest_retained: HashMap::default(),
            refused: Vec::new(),
            is_lanes_turn: true,
            room: 0,
            max_flights: limits
                .and_then(|it| it.receive_max)
                .map_or(most, |max| max.clamp(1, most))
                .into(),
            max_packet_bytes: limits.and_then(|it| it.max_packet_size).unwrap_or(u32::MAX) as usize,
            max_qos: limits.and_then(|it| it.max_qos).unwrap_or(2),
            may_retain: limits.and_then(|it| it.retain_available) != Some(0),
        }
    }

    /// Puts on the wire as much as the window and the rate cap allow. Returns whether more may be
    /// ready at once, because messages left their lanes without a packet.
    pub async fn send(&mut self, wire: &mut Wire) -> io::Result<bool> {
        self.room = wire.room();
        self.refusals.schedule();
        self.retry_disconnecting().await?;
        let lanes = self.lanes;
        for (number, session) in lanes.sessions.iter().enumerate().rev() {
            while self.retry(Queue::Lane(number)).await? {}
            session.drain(&mut Lane::new(self, number));
        }
        if self.unpinged_bytes * 2 >= self.window.bytes() || !self.unpinged_flights.is_empty() {
            self.ping();
        }
        let has_more = !self.refused.is_empty();
        self.settle().await?;
        if !self.packets.is_empty() {
            let checkpoints: Vec<_> = lanes.sessions.iter().map(|it| it.checkpoint()).collect();
            for checkpoint in checkpoints {
                checkpoint.await.map_err(io::Error::other)?;
            }
        }
        for packet in self.packets.drain(..) {
            self.setup.codec.write(packet, &mut wire.output)?;
        }
        Ok(has_more)
    }

    /// Does nothing while an earlier one is unanswered.
    pub fn ping(&mut self) {
        if self.ping.is_none() {
            self.ping = Some(Ping {
                bytes: mem::take(&mut self.unpinged_bytes),
                flights: mem::take(&mut self.unpinged_flights),
                sent: Instant::now(),
            });
            self.packets.push(Packet::PingReq(PingReq));
        }
    }

    /// Fails if the broker has left a ping or a message unanswered for too long. Any `progress` on
    /// the wire counts, as the answer to a ping may be stuck behind a long message.
    pub fn check_answers(&self, progress: Instant, keep_alive: Duration) -> io::Result<()> {
        // What is in flight may lie this long in the system's buffers on the slowest link.
        let grace = Duration::from_secs(self.bytes_in_flight.min(MAX_GRACE_BYTES) as u64)
            / SLOWEST_BYTES_PER_S;
        let is_late = |ping: &Ping| ping.sent.max(progress).elapsed() > keep_alive + grace;
        if self.ping.as_ref().is_some_and(is_late) {
            return Err(io::Error::other("the broker did not answer a ping"));
        }
        match self.overtaken_at() {
            Some(at) if at.elapsed() > ANSWER_PATIENCE => {
                Err(io::Error::other("the broker did not answer a message"))
            }
            _ => Ok(()),
        }
    }

    fn overtaken_at(&self) -> Option<Instant> {
        let (id, sent, at) = self.overtaken?;
        (self.flights.get(&id)?.sent == sent).then_some(at)
    }

    /// Once one lane must wait, so must those below it.
    fn has_room(&mut self) -> bool {
        if self.flights.len() >= self.max_flights
            || self.bytes_in_flight >= self.window.bytes()
            || self.alone.is_some()
        {
            self.room = 0;
        }
        self.room > 0
    }

    /// Whether a message would go alone now. If not, nothing else may go until one would.
    fn make_way(&mut self) -> bool {
        if self.unpinged_bytes > 0 || !self.was_ponged {
            self.ping();
        }
        let is_clear = self.flights.is_empty() && self.ping.is_none();
        if !is_clear {
            self.room = 0;
        }
        is_clear
    }

    /// `id` is `None` for a message at QoS 0.
    fn offer(&mut self, id: Option<u16>, message: Outgoing, is_repeat: bool) -> Offered {
        let publish = match self.packet(id, &message, is_repeat) {
            Ok(publish) => publish,
            Err(reason) => return Offered::Skipped(reason),
        };
        let (bytes, qos) = (publish.size(), publish.qos as u8);
        if bytes > self.max_packet_bytes || publish.topic.len() > u16::MAX.into() {
            return Offered::Refused(message.into(), Cause::Content);
        }
        let topic = &message.record.topic;
        if let Some(id) = id {
            let sent = Sent {
                id,
                topic,
                bytes,
                qos,
            };
            let suspects = &self.refusals.suspects;
            if message.aside.is_none() && !is_repeat && suspects.is_hopeless(sent) {
                return Offered::Refused(message.into(), Cause::Disconnect);
            }
            if suspects.must_go_alone(sent) {
                if !self.make_way() {
                    return Offered::Later;
                }
                self.alone = Some(id);
            }
        }
        if message.retain && message.aside.is_none() {
            self.refusals.aside.supersede(topic);
            match id {
                Some(id) => self.newest_retained.insert(topic.clone(), id),
                None => self.newest_retained.remove(topic),
            };
        }
        match id {
            None => self.unpinged_bytes += bytes,
            Some(id) => {
                self.unpinged_flights.extend((qos == 0).then_some(id));
                let flight = Flight {
                    bytes,
                    sent: Instant::now(),
                    qos,
                    aside: message.aside,
                    message: Some(message),
                };
                self.flights.insert(id, flight);
            }
        }
        self.push(Packet::Publish(publish));
        Offered::Sent { qos }
    }

    /// The error is why the message does not cross.
    fn packet(
        &self,
        id: Option<u16>,
        Outgoing { record, retain, .. }: &Outgoing,
        is_repeat: bool,
    ) -> Result<Publish, &'static str> {
        let Setup { rules, codec, .. } = self.setup;
        let (_, topic) = rules::map(&rules.outward, &record.topic).ok_or("no_rule")?;
        let mut properties = packets::read_properties(&record.properties);
        if !rules.mark_outward(&mut properties.user_properties) {
            return Err("loop");
        }
        properties.message_expiry_interval = record.expiry_s();
        let most = match self.refusals.suspects.qos_2 {
            Qos2::Doubted | Qos2::Refused if codec.protocol == Protocol::V3 => 1,
            _ => self.max_qos,
        };
        let qos = (record.qos as u8).min(most);
        Ok(Publish {
            dup: is_repeat && qos > 0,
            qos: packets::qos(qos),
            retain: *retain && self.may_retain,
            topic: topic.into(),
            pkid: id.filter(|_| qos > 0).unwrap_or(0),
            payload: record.payload.clone(),
            properties: (codec.protocol == Protocol::V5).then_some(properties),
        })
    }

    /// Repeats the PUBREL of an earlier connection.
    fn release(&mut self, id: u16, aside: Option<u64>) {
        let packet = Packet::PubRel(PubRel::new(id, None));
        let flight = Flight {
            bytes: packet.size(),
            sent: Instant::now(),
            qos: 2,
            message: None,
            aside,
        };
        self.flights.insert(id, flight);
        self.push(packet);
    }

    fn push(&mut self, packet: Packet) {
        let bytes = packet.size();
        self.bytes_in_flight += bytes;
        self.room = self.room.saturating_sub(bytes);
        self.packets.push(packet);
    }
}
