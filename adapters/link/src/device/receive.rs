//! What a device does with the gateway's frames.

use pith_wire::long::{self, Signal};
use pith_wire::{Body, Code, Datagram, Frame, Packet, Publish, QoS};

use super::seen::Verdict;
use super::topics::event_of;
use super::{Device, Event, Kept, Phase, Platform, queue_answer};
use crate::outbox::Answered;
use crate::queue::Role;
use crate::record::acknowledgement;
use crate::{Millis, Record};

impl<B, R, P> Device<'_, B, R, P>
where
    B: AsRef<[u8]> + AsMut<[u8]>,
    R: AsMut<[Record]>,
    P: Platform,
{
    /// Takes in one datagram. Frames for other nodes are passed over.
    pub fn handle_datagram(
        &mut self,
        now: Millis,
        datagram: &[u8],
        mut on_event: impl FnMut(Event),
    ) {
        self.refusing = None;
        for frame in Datagram::new(datagram) {
            match frame {
                Ok(frame) => self.handle_frame(now, frame, &mut on_event),
                Err(error) => on_event(Event::BadFrame(error)),
            }
        }
    }

    /// Takes in one frame of a stream, as a [`StreamBuffer`](pith_wire::StreamBuffer) gives it.
    pub fn handle_frame(&mut self, now: Millis, frame: Frame, mut on_event: impl FnMut(Event)) {
        if frame.node() != self.config.node || matches!(self.phase, Phase::Closing | Phase::Closed)
        {
            return;
        }
        let Some(mut sealing) = self.sealing.take() else {
            return self.handle_opened(now, frame, on_event);
        };
        match self.open(now, frame, &sealing.keys, sealing.scratch.as_mut()) {
            Ok(Some(frame)) => self.handle_opened(now, frame, on_event),
            Ok(None) => {}
            Err(error) => on_event(Event::BadFrame(error)),
        }
        self.sealing = Some(sealing);
    }

    fn handle_opened(&mut self, now: Millis, frame: Frame, mut on_event: impl FnMut(Event)) {
        let event = match frame.packet() {
            Ok(packet) => self.handle_packet(now, frame, packet, &mut on_event),
            Err(error) => Some(Event::BadFrame(error)),
        };
        if let Some(event) = event {
            on_event(event);
        }
    }

    /// Gives the event of a frame that has at most one, and leaves the rest to `on_event`.
    fn handle_packet<'f>(
        &mut self,
        now: Millis,
        frame: Frame<'f>,
        packet: Packet<'f>,
        on_event: &mut impl FnMut(Event),
    ) -> Option<Event<'f>> {
        let seq = packet.seq;
        self.last_heard = now;
        if self.phase == Phase::Open {
            self.control_retry.reset();
        }
        match packet.body {
            Body::ConnAck {
                code,
                session_present,
                long_messages,
            } => {
                let event = self.handle_connack(now, seq, code, session_present);
                if matches!(event, Some(Event::Connected { .. })) && !long_messages {
                    self.cancel_all_long(now, on_event);
                }
                event
            }
            Body::Disconnect(code) => self.handle_disconnect(now, code),
            // Messages that come before the first CONNACK belong to the session of an earlier boot.
            Body::Publish(publish) if self.has_connected => {
                match publish.topic.strip_prefix(long::TOPIC) {
                    Some(topic) => {
                        self.handle_head(now, frame, Publish { topic, ..publish }, on_event)
                    }
                    None => drop(self.handle_publish(now, frame, publish, on_event)),
                }
                None
            }
            Body::PubAck(code) => {
                self.handle_acknowledgement(now, (seq, Role::PubAck, code), on_event);
                None
            }
            Body::PubRec(code) => {
                self.handle_acknowledgement(now, (seq, Role::PubRec, code), on_event);
                None
            }
            Body::Extension { id, body } => match Signal::parse(id, body) {
                Ok(signal) => {
                    self.handle_signal(now, seq, signal?, on_event);
                    None
                }
                Err(error) => Some(Event::BadFrame(error)),
            },
            Body::PubComp(code) => {
                self.settle(now, seq, Role::PubComp, code);
                None
            }
            Body::PubRel(_) => {
                self.seen.release(now, seq);
                self.answer(seq, Body::PubComp(Code::SUCCESS));
                None
            }
            Body::SubAck(codes) => {
                let answered = self.settle(now, seq, Role::SubAck, Code::SUCCESS);
                let is_final = answered == Answered::Finished;
                if is_final
                    && self.subscribe_seq == Some(seq)
                    && codes.first() == Some(&Code::COUNTER_SPENT.0)
                {
                    self.must_subscribe = true;
                    return None;
                }
                is_final.then_some(Event::Subscribed { seq, codes })
            }
            Body::UnsubAck(codes) => {
                let answered = self.settle(now, seq, Role::UnsubAck, Code::SUCCESS);
                (answered == Answered::Finished).then_some(Event::Unsubscribed { seq, codes })
            }
            Body::Ping => {
                self.answer(seq, Body::Pong);
                None
            }
            Body::Pong => {
                self.handle_pong(seq, on_event);
                None
            }
            _ => None,
        }
    }

    fn handle_connack(
        &mut self,
        now: Millis,
        seq: u16,
        code: Code,
        session_present: bool,
    ) -> Option<Event<'static>> {
        if !matches!(self.phase, Phase::Connecting { seq: Some(sent) } if sent as u16 == seq) {
            return None;
        }
        if code == Code::COUNTER_SPENT {
            self.phase = Phase::Connecting { seq: None };
            return None;
        }
        if code.is_failure() {
            return Some(Event::Refused(code));
        }
        if self.starts_clean() {
            self.seen.release_older(now, 0);
        }
        self.phase = Phase::Open;
        self.has_connected = true;
        self.is_first_connect = false;
        self.control_retry.reset();
        self.wake(now);
        self.outbox.restart();
        self.must_subscribe |= self
            .subscribe_seq
            .is_some_and(|seq| self.outbox.find(seq).is_none());
        Some(Event::Connected { session_present })
    }

    fn handle_disconnect(&mut self, now: Millis, code: Code) -> Option<Event<'static>> {
        if self.phase != Phase::Open {
            return None;
        }
        if self.is_connected() {
            self.reconnect();
            // Without a pause, two devices with one client id would take the session from each
            // other at full speed.
            self.connect_at = Some(now + self.reconnect_backoff.next_delay(&self.config.timing));
        }
        Some(Event::Disconnected(code))
    }

    /// Hands a delivery to the application and answers it. Returns false if the gateway is told to
    /// try later.
    pub(super) fn handle_publish(
        &mut self,
        now: Millis,
        frame: Frame,
        publish: Publish,
        on_event: &mut impl FnMut(Event),
    ) -> bool {
        let event = event_of(frame, publish);
        let seq = frame.seq();
        // What follows a refused publish must not get ahead of it.
        let ahead = |refused: u16| (1..=crate::outbox::WINDOW).contains(&seq.wrapping_sub(refused));
        let behind_refusal = publish.qos != QoS::AtMostOnce && self.refusing.is_some_and(ahead);
        let verdict = if behind_refusal {
            Verdict::NoRoom
        } else {
            self.seen.check(now, frame, publish.qos, |id| match event {
                Event::Outcome { .. } => Kept::New,
                _ if publish.message != 0 && !(self.config.can_read)(publish) => Kept::Refused,
                _ => self.platform.store_message(id, publish),
            })
        };
        let code = match verdict {
            Verdict::New | Verdict::Copy => Code::SUCCESS,
            Verdict::NoRoom => Code::QUOTA,
            Verdict::Refused => Code::PAYLOAD_INVALID,
        };
        self.acknowledge(frame, publish.qos, code);
        if publish.qos != QoS::AtMostOnce && !behind_refusal {
            match verdict {
                Verdict::NoRoom => self.refusing = Some(seq),
                Verdict::New | Verdict::Refused => self.refusing = None,
                Verdict::Copy => drop(self.refusing.take_if(|refused| *refused == seq)),
            }
        }
        match (verdict, event) {
            (Verdict::New, Event::Outcome { seq, outcome }) => {
                self.conclude(now, seq, outcome, on_event)
            }
            (Verdict::New, event) => on_event(event),
            (Verdict::Refused, _) => on_event(Event::Unreadable(publish)),
            (Verdict::Copy | Verdict::NoRoom, _) => {}
        }
        code != Code::QUOTA
    }

    pub(super) fn acknowledge(&mut self, frame: Frame, qos: QoS, code: Code) {
        if let Some(answer) = acknowledgement(qos, code) {
            self.answer(frame.seq(), answer);
        }
    }

    pub(super) fn settle(&mut self, now: Millis, seq: u16, role: Role, code: Code) -> Answered {
        let answered = (self.outbox).answer(now, &self.config.timing, seq, role, code);
        if answered == Answered::Finished && role != Role::SubAck {
            self.reconnect_backoff.reset();
        }
        answered
    }

    pub(super) fn answer(&mut self, seq: u16, body: Body) {
        queue_answer(&mut self.answers, self.outbox.packet(seq, body));
    }
}
