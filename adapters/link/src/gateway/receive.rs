//! What the gateway does with a device's frames.

use pith_wire::batch::Readings;
use pith_wire::long::{self, CANCEL, FRAGMENT, NAK};
use pith_wire::{Body, Code, Control, Error, Form, Frame, Kind, Publish, QoS};

use super::batch::Framing;
use super::duplicates::{Duplicates, Id, Sender};
use super::node::Turn;
use super::session::AMPLIFICATION;
use super::{Fault, Host, Peer, Progress, Request};
use crate::Millis;
use crate::outbox::{Answered, WINDOW};
use crate::queue::{Role, State};
use crate::record::{PUBREC_REPEATS, acknowledgement, fingerprint};

/// A stream has no datagram whose end would end a refusal. This is long enough for what was
/// sent behind the refused publish to arrive.
pub(super) const STREAM_REFUSAL_MS: Millis = 500;

/// What a frame's sender may do, judged by where the frame came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Session,
    /// It may publish: it is anonymous, or has sealed the frame.
    Sessionless,
    Stranger,
}

/// A publish or a batch on its way to the host.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub frame: Frame<'a>,
    pub publish: Publish<'a>,
    pub readings: Option<&'a Readings>,
    pub in_session: bool,
    pub left_s: Option<u32>,
}

impl<P: Peer, H: Host<P>> Turn<'_, P, H> {
    /// Takes a frame that has just come, or one that was held. Returns false if it is as good
    /// as damaged.
    #[inline]
    pub fn take(&mut self, peer: P, frame: Frame, is_new: bool) -> bool {
        let master = self.host.key(self.id);
        if master.is_some() || frame.form() == Form::Sealed {
            return self.take_guarded(peer, frame, master, is_new);
        }
        if is_new {
            self.node.status.last_seen = self.now;
        }
        if !(is_new && self.note_arrival(peer, frame)) {
            self.process_clear(peer, frame);
        }
        true
    }

    /// Counts a frame, and holds it if it must wait. Returns whether it must.
    #[inline]
    pub fn note_arrival(&mut self, peer: P, frame: Frame) -> bool {
        self.node.status.frames += 1;
        self.mark_changed();
        let must_hold = self.must_hold(peer, frame);
        if must_hold {
            self.hold(peer, frame);
        }
        must_hold
    }

    #[inline]
    fn process_clear(&mut self, peer: P, mut frame: Frame) {
        self.framing = Framing::of_clear(frame);
        if self.lacks_records() && self.clear_needs_records(peer, frame) {
            return self.hold_for_records(peer, frame, None);
        }
        if frame.has_brief_seq() {
            frame = frame.with_seq(self.node.gaps.widen(frame.seq()));
        }
        let body = match frame.packet() {
            Ok(packet) => packet.body,
            Err(error) => return self.handle_malformed(peer, frame, error),
        };
        let standing = match body {
            Body::Extension {
                id: FRAGMENT | NAK | CANCEL,
                ..
            } => self.standing(peer, frame, false),
            Body::Connect(_)
            | Body::ConnAck { .. }
            | Body::SubAck(_)
            | Body::UnsubAck(_)
            | Body::Extension { .. } => Standing::Stranger,
            Body::Publish(_) | Body::Batch(_) | Body::PubRel(_) => self.standing(peer, frame, true),
            _ => self.standing(peer, frame, false),
        };
        self.dispatch(peer, frame, body, standing);
    }

    #[inline]
    pub fn dispatch(&mut self, peer: P, frame: Frame, body: Body, standing: Standing) {
        let seq = frame.seq();
        let offer = |publish, readings| Offer {
            frame,
            publish,
            readings,
            in_session: standing == Standing::Session,
            left_s: None,
        };
        if standing == Standing::Session {
            self.wake();
        }
        match (body, standing) {
            (Body::Publish(publish), Standing::Session | Standing::Sessionless) => {
                let left_s = self.take_left(peer, seq);
                self.handle_publish(
                    peer,
                    Offer {
                        left_s,
                        ..offer(publish, None)
                    },
                );
            }
            (Body::Batch(batch), Standing::Session | Standing::Sessionless) => {
                match Readings::decode(&batch) {
                    Ok(readings) => self.handle_publish(peer, offer(batch, Some(&readings))),
                    Err(error) => {
                        self.reject(Fault::Wire(error), Some(frame.as_bytes()));
                        if let Some(answer) = acknowledgement(batch.qos, Code::PAYLOAD_INVALID) {
                            self.answer(peer, seq, answer);
                        }
                    }
                }
            }
            (Body::Connect(connect), _) => self.handle_connect(peer, frame, connect),
            (Body::ConnAck { .. } | Body::SubAck(_) | Body::UnsubAck(_), _) => {
                self.reject(Fault::Misdirected, Some(frame.as_bytes()));
            }
            (Body::Extension { id, .. }, _) => self.handle_extension(peer, frame, id, standing),
            (Body::PubRel(_), _) => {
                if let Some(duplicates) = self
                    .node
                    .duplicates
                    .as_mut()
                    .filter(|_| standing != Standing::Stranger)
                {
                    duplicates.release(self.now, seq, &mut self.shared.ledger);
                }
                self.answer(peer, seq, Body::PubComp(Code::SUCCESS));
            }
            (Body::Disconnect(_), Standing::Session) => {
                self.count_number(seq);
                self.end_session(None);
            }
            (Body::Disconnect(_), _) => {}
            (_, Standing::Session) => self.handle_in_session(peer, frame, body),
            _ => self.turn_away(peer, frame),
        }
    }

    /// Also moves an anonymous session to where the node now is.
    #[inline]
    fn standing(&mut self, peer: P, frame: Frame, works_without_session: bool) -> Standing {
        if let Some(session) = &self.node.session
            && (session.peer != peer || session.framing.key().is_some())
        {
            if !session.anonymous {
                return Standing::Stranger;
            }
            // A connection stays the session's home while a second one merely publishes.
            let link = peer.link();
            let stays = link.ordered && works_without_session;
            // A device that listens must not slip into a session that brings it no commands.
            if link == session.peer.link() && !stays && !session.publishes_only {
                self.move_session(peer);
            }
        }
        match &mut self.node.session {
            Some(session) if session.peer == peer => {
                session.heard(self.now, frame.as_bytes().len());
                Standing::Session
            }
            _ if works_without_session && self.host.allows_anonymous(self.id) => {
                Standing::Sessionless
            }
            _ => Standing::Stranger,
        }
    }

    pub fn turn_away(&mut self, peer: P, frame: Frame) {
        self.reject(Fault::NoSession, Some(frame.as_bytes()));
        self.ask_to_connect(peer, frame.seq());
    }

    pub fn ask_to_connect(&mut self, peer: P, seq: u16) {
        if self.shared.told.replace(self.id) != Some(self.id) {
            self.answer(peer, seq, Body::Disconnect(Code::NOT_AUTHORIZED));
        }
    }

    pub fn handle_malformed(&mut self, peer: P, frame: Frame, error: Error) {
        if frame.kind() == Kind::Control(Control::Connect) {
            self.reject(Fault::Wire(error), None);
            let code = matches!(error, Error::Version(_)).then_some(Code::UNSUPPORTED_VERSION);
            return self.refuse_connect(peer, frame.seq(), code);
        }
        self.reject(Fault::Wire(error), Some(frame.as_bytes()));
        // In a publish, only the topic can be malformed.
        if let Kind::Publish { qos, .. } = frame.kind()
            && !matches!(error, Error::Flags(_))
            && let Some(answer) = acknowledgement(qos, Code::TOPIC_INVALID)
        {
            self.answer(peer, frame.seq(), answer);
        }
    }

    #[inline]
    pub fn count_number(&mut self, seq: u16) {
        self.node.gaps.align(seq);
        self.node.gaps.note(seq, &mut self.node.status.gaps);
    }

    #[inline]
    fn handle_publish(&mut self, peer: P, offer: Offer) {
        let seq = offer.frame.seq();
        if offer.frame.has_brief_seq() {
            self.node.gaps.note(seq, &mut self.node.status.gaps);
        } else {
            let count = offer.readings.map_or(1, |readings| readings.iter().len());
            (0..count).for_each(|at| self.count_number(seq.wrapping_add(at as u16)));
        }
        self.node.status.online = true;
        match acknowledgement(offer.publish.qos, Code::SUCCESS) {
            Some(answer) => self.handle_reliable(peer, offer, answer),
            None if offer.publish.topic.starts_with(long::TOPIC) => {
                let (field, fault) = ("QoS of a long message", "is 0, and must be 1 or 2");
                self.reject(
                    Fault::Wire(Error::Field { field, fault }),
                    Some(offer.frame.as_bytes()),
                );
            }
            None => self.handle_unreliable(peer, offer),
        }
    }

    #[inline]
    fn handle_unreliable(&mut self, peer: P, offer: Offer) {
        let keyed = self.keyed(peer, offer.frame);
        if self.posted_before(keyed).is_some() {
            self.node.status.duplicates += 1;
        } else if keyed.is_some() && !self.has_room_for_record(peer) {
            self.reject(Fault::TooManyRecords, Some(offer.frame.as_bytes()));
        } else if !self.hand_over(offer).is_failure() {
            self.remember_post(keyed, self.shared.batches.current());
            if let Some(duplicates) = &mut self.node.duplicates {
                duplicates.count_publish(self.now, &mut self.shared.ledger);
            }
        }
    }

    fn has_room_for_record(&mut self, peer: P) -> bool {
        let (duplicates, ledger) = (self.node.duplicates.as_deref(), &self.shared.ledger);
        let is_keyed = self.host.idempotency_key(peer).is_some();
        Duplicates::has_room(duplicates, ledger, is_keyed)
    }

    #[inline]
    fn hand_over(&mut self, offer: Offer) -> Code {
        let Offer {
            frame,
            publish,
            in_session,
            ..
        } = offer;
        let code = match (offer.readings, offer.left_s) {
            (None, None) => self.host.admit(frame, publish, in_session),
            (None, Some(left_s)) => self.host.admit_expiring(frame, publish, in_session, left_s),
            (Some(readings), _) => self.host.admit_all(frame, publish, readings, in_session),
        };
        self.node.status.rejects += u64::from(code.is_failure());
        code
    }

    fn handle_reliable(&mut self, peer: P, offer: Offer, body: Body<'static>) {
        let (now, seq, qos) = (self.now, offer.frame.seq(), offer.publish.qos);
        let is_sealed = offer.frame.form() == Form::Sealed;
        let record = match is_sealed {
            true => Id::sealed(self.id, seq),
            false => Id {
                node: self.id,
                seq,
                fingerprint: fingerprint(offer.frame),
            },
        };
        let original = (self.node.duplicates.as_mut())
            .and_then(|it| it.note_copy(now, record, &mut self.shared.ledger));
        let keyed = self.keyed(peer, offer.frame);
        let posted = self.posted_before(keyed);
        if let Some(batch) = original.or(posted) {
            // The device's own repeat comes in a new post, which the back end may repeat too.
            if posted.is_none() && keyed.is_some() && self.has_room_for_record(peer) {
                self.remember_post(keyed, batch);
            }
            self.node.status.duplicates += 1;
            return self.answer_if_stored(peer, body, record, batch);
        }
        let code = match offer.publish.topic.strip_prefix(long::TOPIC) {
            Some(topic) => self.handle_head(peer, offer, topic),
            None => Some(self.admit(peer, offer)),
        };
        let Some(code) = code else {
            return;
        };
        if let Some(refusal) = acknowledgement(qos, code).filter(|_| code.is_failure()) {
            return self.answer(peer, seq, refusal);
        }
        let batch = self.shared.batches.current();
        self.remember_post(keyed, batch);
        if is_sealed {
            self.spend(Some(batch));
        } else {
            let cost = self.framing.cost(self.id, body);
            let affordable = AMPLIFICATION * offer.frame.as_bytes().len() / cost;
            let reminders = affordable.saturating_sub(1).min(PUBREC_REPEATS.into());
            let sender = Sender {
                peer,
                framing: self.framing,
                reminders: reminders as u8,
            };
            let duplicates = self.node.duplicates.get_or_insert_default();
            duplicates.accept(now, sender, record, qos, batch, &mut self.shared.ledger);
            duplicates.count_publish(now, &mut self.shared.ledger);
            if qos == QoS::ExactlyOnce {
                self.charge(peer, reminders * cost);
            }
        }
        self.answer_if_stored(peer, body, record, batch);
    }

    /// Offers a new QoS 1 or 2 publish to the host, unless it would get ahead of a refused one.
    pub fn admit(&mut self, peer: P, offer: Offer) -> Code {
        let (now, frame, ordered) = (self.now, offer.frame, peer.link().ordered);
        let seq = frame.seq();
        let is_behind = |(refused, until): (u16, Millis)| {
            now < until && (1..=WINDOW).contains(&seq.wrapping_sub(refused))
        };
        let must_wait = match ordered {
            true => is_behind(self.node.refused),
            false => self.shared.refusing,
        };
        if must_wait {
            self.reject(Fault::BehindRefusal, Some(frame.as_bytes()));
            return Code::QUOTA;
        }
        let code = if self.has_room_for_record(peer) {
            self.hand_over(offer)
        } else {
            self.reject(Fault::TooManyRecords, Some(frame.as_bytes()));
            Code::QUOTA
        };
        self.shared.refusing = code == Code::QUOTA;
        self.node.refused = match ordered && code == Code::QUOTA {
            true => (seq, now + STREAM_REFUSAL_MS),
            false => (seq, 0),
        };
        code
    }

    fn handle_in_session(&mut self, peer: P, frame: Frame, body: Body) {
        let seq = frame.seq();
        match body {
            Body::Subscribe(filters) => {
                self.handle_request(peer, frame, Request::Subscribe(filters))
            }
            Body::Unsubscribe(filters) => {
                self.handle_request(peer, frame, Request::Unsubscribe(filters))
            }
            Body::PubAck(code) => self.handle_answer(seq, Role::PubAck, code),
            Body::PubRec(code) => self.handle_answer(seq, Role::PubRec, code),
            Body::PubComp(code) => self.handle_answer(seq, Role::PubComp, code),
            Body::Ping => {
                self.count_number(seq);
                match self.node.session.as_mut().filter(|it| it.sleeps) {
                    Some(session) => session.pong_due = Some(seq),
                    None => self.answer(peer, seq, Body::Pong),
                }
            }
            Body::Pong => {
                if let Some(session) = &mut self.node.session {
                    session.handle_pong(seq);
                }
            }
            _ => {}
        }
    }

    /// An unknown PUBREC gets no PUBREL: its publish may yet be offered again.
    fn handle_answer(&mut self, seq: u16, role: Role, code: Code) {
        let Some(session) = &mut self.node.session else {
            return;
        };
        let went_here = |state| matches!(state, State::Flying | State::Carrying | State::Due);
        if !session.is_proven()
            && session
                .outbox
                .find(seq)
                .is_some_and(|sent| sent.role == role && went_here(sent.state))
        {
            session.prove();
        }
        let progress =
            match session
                .outbox
                .answer(self.now, &self.shared.ledger.timing, seq, role, code)
            {
                Answered::Received => Progress::Received,
                Answered::Finished if role == Role::PubComp => Progress::Completed,
                Answered::Finished if role == Role::PubRec => Progress::Refused(QoS::ExactlyOnce),
                Answered::Finished if code.is_failure() => Progress::Refused(QoS::AtLeastOnce),
                Answered::Finished => Progress::Acknowledged,
                Answered::Unknown | Answered::Ignored | Answered::Deferred => return,
            };
        self.host.progress(self.id, seq, progress);
        self.offer_room();
    }

    pub fn offer_room(&mut self) {
        if self
            .node
            .session
            .as_mut()
            .is_some_and(|session| core::mem::take(&mut session.starved))
        {
            self.host.wants_deliveries(self.id);
        }
    }
}
