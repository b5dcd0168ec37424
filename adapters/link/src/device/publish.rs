//! A publish from its queueing to its end: stored first, resumed, answered or given up.

use pith_wire::long::{self, Head};
use pith_wire::{Body, Code, Form, Frame, Kind, Publish, QoS};

use super::topics::{OUTCOMES, Topic};
use super::{Device, Event, Outcome, Platform, Terms};
use crate::codec::Codec;
use crate::extras::Extras;
use crate::numbers::Numbers;
use crate::outbox::{Answered, WINDOW};
use crate::queue::{self, Entry, OVERHEAD, Role, State};
use crate::{Millis, Record, SendError};

/// A stored frame's counter may lie this far back, and leave room for its answer to be known.
const OLDEST_RESUMED: u32 = 0x7000;

impl<B, R, P> Device<'_, B, R, P>
where
    B: AsRef<[u8]> + AsMut<[u8]>,
    R: AsMut<[Record]>,
    P: Platform,
{
    /// [`publish`](Self::publish) with a deadline, as an announcement or as its body.
    pub fn publish_with(
        &mut self,
        now: Millis,
        publish: Publish,
        terms: Terms,
    ) -> Result<u16, SendError> {
        if terms == Terms::None {
            return self.publish(now, publish);
        }
        let confirms = matches!(terms, Terms::Confirm { .. });
        if confirms && !self.config.subscriptions.iter().any(|it| it.0 == OUTCOMES) {
            return Err(SendError::NoOutcomes);
        }
        self.queue_subscriptions(now)?;
        let topic = terms.before(publish.topic, self.outbox.numbers.peek())?;
        let publish = Publish {
            topic: topic.as_str(),
            qos: publish.qos.max(QoS::AtLeastOnce),
            ..publish
        };
        let extras = Extras {
            expires: terms.seconds().map(|it| now + 1000 * Millis::from(it)),
            stated_s: terms.seconds().unwrap_or(0),
            confirms,
            long: None,
        };
        self.queue_publish(now, publish, extras)
    }

    /// Asks for the message that a [`Notice`](super::Notice) named. It comes as any other, or an
    /// [`Event::Gone`] does.
    pub fn pull(&mut self, now: Millis, id: u64, qos: QoS) -> Result<u16, SendError> {
        let filter = Topic::new(format_args!("$pull/{id}/#"))?;
        self.subscribe(now, &[(filter.as_str(), qos)])
    }

    /// Queues a record that [`Platform::store_publish`] was given before a boot, and returns its
    /// number. Give all of them, oldest first, before any other call; the first CONNECT then asks
    /// for no clean start. For deadlines to hold, the clock must have gone on meanwhile.
    pub fn resume(&mut self, record: &[u8]) -> Result<u16, SendError> {
        let (seq, extras, bytes) = queue::read_record(record).ok_or(SendError::ForeignRecord)?;
        let frame = Frame::parse(bytes).map_err(|_| SendError::ForeignRecord)?;
        let Kind::Publish { qos, .. } = frame.kind() else {
            return Err(SendError::ForeignRecord);
        };
        let role = match qos {
            QoS::AtMostOnce => return Err(SendError::ForeignRecord),
            QoS::AtLeastOnce => Role::PubAck,
            QoS::ExactlyOnce => Role::PubRec,
        };
        let next = self.outbox.numbers.counter();
        let is_recent = |counter: u32| counter < next && next - counter <= OLDEST_RESUMED;
        let is_ours = match (self.outbox.codec, frame.form()) {
            (Codec::Plain, Form::Plain) | (Codec::Short, Form::Short) => true,
            (Codec::Sealed(_), Form::Sealed) => frame.claimed_counter().is_some_and(is_recent),
            _ => false,
        };
        if !is_ours
            || frame.node() != self.config.node
            || extras.long.is_some() && self.long.is_none()
        {
            return Err(SendError::ForeignRecord);
        }
        if self.resumed.is_none()
            && let Some(subscribe) = (self.subscribe_seq.take()).and_then(|it| self.outbox.find(it))
        {
            self.outbox.discard(subscribe);
            self.must_subscribe = true;
        }
        if !(self.outbox.queue).has_room(extras.cost() + bytes.len() + watch_cost(extras)) {
            return Err(SendError::Busy);
        }
        // Numbers that start at random could run into this one.
        if frame.form() != Form::Sealed && seq.wrapping_sub(next as u16) <= 2 * WINDOW {
            self.outbox.numbers = Numbers::starting_at(u32::from(seq) + 1);
            self.reserved = 0;
        }
        self.outbox.push_encoded(seq, role, extras, bytes);
        self.watch(seq, extras);
        self.resumed = Some(seq);
        Ok(seq)
    }

    /// Whether sealed frames from before the boot must get through before a CONNECT, whose
    /// counter could leave theirs too old. They need no session, unless they are long.
    pub(super) fn resumes_first(&self) -> bool {
        let (Some(last), Some(_), false) = (self.resumed, self.stored_counter, self.has_connected)
        else {
            return false;
        };
        let next = self.outbox.queue.iter().find(|it| it.role.is_publish());
        next.is_some_and(|next| {
            last.wrapping_sub(next.seq) <= WINDOW && self.outbox.extras(next).long.is_none()
        })
    }

    pub(super) fn queue_publish(
        &mut self,
        now: Millis,
        publish: Publish,
        extras: Extras,
    ) -> Result<u16, SendError> {
        if self.long.is_none() || self.outbox.fits_whole(publish, extras) {
            return self.queue_stored(now, Body::Publish(publish), extras, None);
        }
        let body = publish.payload;
        let shape = self.outbox.shape_of(body).map_err(SendError::Frame)?;
        let topic = Topic::new(format_args!("{}{}", long::TOPIC, publish.topic))?;
        let head = |payload| {
            Body::Publish(Publish {
                qos: publish.qos.max(QoS::AtLeastOnce),
                topic: topic.as_str(),
                payload,
                ..publish
            })
        };
        let extras = Extras {
            long: Some(shape),
            ..extras
        };
        // The digest takes long, and a busy caller tries many times.
        let (draft, payload) = (&mut [0; Head::MAX_LEN], &mut [0; Head::MAX_LEN]);
        let draft = head(Head { shape, digest: 0 }.emit(draft));
        self.outbox.check(now, draft, extras, watch_cost(extras))?;
        let digest = long::digest(body);
        let head = head(Head { shape, digest }.emit(payload));
        self.queue_stored(now, head, extras, Some(body))
    }

    /// Queues a publish or a batch and, above QoS 0, has the platform store it.
    pub(super) fn queue_stored(
        &mut self,
        now: Millis,
        body: Body,
        extras: Extras,
        long_body: Option<&[u8]>,
    ) -> Result<u16, SendError> {
        if extras.expires.is_some() {
            self.outbox.check(now, body, extras, watch_cost(extras))?;
        }
        let entry = self.queue(now, body, extras)?;
        let seq = entry.seq;
        if entry.role.is_publish()
            && !(self.platform).store_publish(seq, self.outbox.queue.record(entry), long_body)
        {
            self.outbox.discard(entry);
            return Err(SendError::Store);
        }
        self.watch(seq, extras);
        Ok(seq)
    }

    pub(super) fn handle_acknowledgement(
        &mut self,
        now: Millis,
        (seq, role, code): (u16, Role, Code),
        on_event: &mut impl FnMut(Event),
    ) {
        let entry = (self.outbox.find(seq)).filter(|it| it.role == role && it.state != State::New);
        let extras = entry.map(|it| self.outbox.extras(it)).unwrap_or_default();
        // If the platform cannot forget the publish, a boot could resume it after its PUBREL and
        // deliver it twice. So this answer is treated as lost.
        if entry.is_some() && code != Code::QUOTA && !self.platform.forget_publish(seq) {
            return;
        }
        match self.settle(now, seq, role, code) {
            Answered::Received | Answered::Finished => match extras.expires {
                None => on_event(Event::Published { seq, code }),
                Some(_) if code.is_failure() => self.conclude(now, seq, Outcome::Failed, on_event),
                Some(_) if extras.confirms => {}
                Some(_) => self.conclude(now, seq, Outcome::Delivered, on_event),
            },
            Answered::Deferred => on_event(Event::Deferred { seq }),
            // The gateway still holds a publish from before a reboot.
            Answered::Unknown if role == Role::PubRec && !code.is_failure() => {
                self.answer(seq, Body::PubRel(Code::SUCCESS));
            }
            Answered::Unknown | Answered::Ignored => {}
        }
    }

    pub(super) fn expire(&mut self, now: Millis, on_event: &mut impl FnMut(Event)) {
        while let Some(entry) = self.outbox.next_expired(now) {
            if entry.role == Role::Outcome {
                self.conclude(now, entry.seq, Outcome::Expired, on_event);
            } else {
                // If it stays stored, it expires again when it is resumed.
                self.platform.forget_publish(entry.seq);
                self.outbox.abandon(now, &self.config.timing, entry);
            }
        }
    }

    /// Gives a long message up.
    pub(super) fn cancel(&mut self, now: Millis, head: Entry, on_event: &mut impl FnMut(Event)) {
        let (seq, extras) = (head.seq, self.outbox.extras(head));
        self.platform.forget_publish(seq);
        self.outbox.abandon(now, &self.config.timing, head);
        match extras.expires {
            Some(_) => self.conclude(now, seq, Outcome::Failed, on_event),
            None => on_event(Event::Cancelled { seq }),
        }
    }

    /// Tells the outcome, unless one has been told.
    pub(super) fn conclude(
        &mut self,
        now: Millis,
        seq: u16,
        outcome: Outcome,
        on_event: &mut impl FnMut(Event),
    ) {
        let is_watch = |entry: &Entry| entry.role == Role::Outcome && entry.seq == seq;
        let watch = self.outbox.queue.iter().find(is_watch);
        if let Some(watch) = watch {
            let is_late = self.outbox.extras(watch).has_expired(now);
            self.outbox.discard(watch);
            let outcome = if is_late { Outcome::Expired } else { outcome };
            on_event(Event::Outcome { seq, outcome });
        }
    }

    /// Queues a marker for a publish with a deadline. The outcome is told only while the marker is
    /// queued, so it is told once.
    fn watch(&mut self, seq: u16, extras: Extras) {
        if extras.expires.is_some() {
            let extras = Extras {
                long: None,
                ..extras
            };
            self.outbox.push_encoded(seq, Role::Outcome, extras, &[]);
        }
    }
}

fn watch_cost(extras: Extras) -> usize {
    extras.expires.map_or(0, |_| OVERHEAD + Extras::LEN)
}
