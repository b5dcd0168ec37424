//! Admission: what every publish passes, whatever brought it.

mod decode;
mod permission;

pub use pith_plugin::Admitted;
pub use pith_plugin::Publish;
use std::{cell::RefCell, sync::Arc};

use pith_access::Identity;
use pith_filter::topic;
use pith_model::{Catalog, Enforce, MessageType, NodeId, Reading};
use prost::Message as _;

pub(crate) use self::permission::Permission;
use crate::{
    Broker, Envelope, Extras, Limit, Origin, Publisher, RateLimiter, Reason, Refusal, Reject,
    SessionKey,
    envelope::{self, TAG_BYTES},
    extras::Notes,
    message::{Message, ZERO_EXPIRY_MS},
    outcomes::{self, Source, Tracker},
    publisher::{Batch, Now, Sequel},
    retained,
    route::Router,
    table::{Matched, Table},
};

/// Kept for each thread, so that an idle publisher holds none of it.
#[derive(Default)]
struct Scratch {
    topic: String,
    compact: Vec<u8>,
    extras: Vec<u8>,
    reading: Reading,
    matched: Matched,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

impl Publisher {
    /// Checks a publish and adds it to the batch. A refusal is counted and reported here.
    #[inline]
    pub fn admit(
        &mut self,
        who: &Identity,
        rate_limiter: &mut RateLimiter,
        publish: &Publish<'_>,
    ) -> Result<Admitted, Refusal> {
        if self.broker.wills.has_any() {
            self.admit_earlier_wills(who, publish);
        }
        self.admit_one(who, rate_limiter, publish)
    }

    pub(crate) fn admit_one(
        &mut self,
        who: &Identity,
        rate_limiter: &mut RateLimiter,
        publish: &Publish<'_>,
    ) -> Result<Admitted, Refusal> {
        let (table, now) = (self.broker.table.read(), self.batch.now());
        Admission::run(&self.broker, &table, who, publish, now, |admission| {
            admission.within_limits(rate_limiter)?;
            admission.admit(&mut self.batch, Pass::Only)
        })
    }

    /// Adds all the readings of one frame, which share a topic, or none of them. They use up the
    /// publish rate of one message.
    #[inline]
    pub fn admit_all<'a>(
        &mut self,
        who: &Identity,
        rate_limiter: &mut RateLimiter,
        readings: impl Iterator<Item = Publish<'a>> + Clone,
    ) -> Result<(), Refusal> {
        let count = readings.clone().count();
        if count <= 1 {
            return (readings.into_iter())
                .try_for_each(|only| self.admit(who, rate_limiter, &only).map(drop));
        }
        // Under one lock, so that no reload comes between the trial and the admission.
        let (table, now) = (self.broker.table.read(), self.batch.now());
        for (number, reading) in (1..).zip(readings.clone()) {
            Admission::run(&self.broker, &table, who, &reading, now, |admission| {
                let unused = &mut RateLimiter::default();
                admission.within_limits(if number == 1 { rate_limiter } else { unused })?;
                let tried = admission.admit(&mut self.batch, Pass::Trial);
                tried.map_err(|Refusal { reason, detail }| {
                    let place = format!("in reading {number} of a batch of {count}");
                    match reason {
                        Reason::Schema => Refusal::new(reason, format!("{place}, {detail}")),
                        _ => Refusal { reason, detail },
                    }
                })
            })?;
        }
        for reading in readings {
            Admission::run(&self.broker, &table, who, &reading, now, |admission| {
                admission.admit(&mut self.batch, Pass::AfterTrial)
            })?;
        }
        Ok(())
    }
}

/// How a publish goes through admission.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Only,
    /// It is checked, and nothing changes.
    Trial,
    /// It has passed a trial. No limit is looked at again, since others may have reached one
    /// meanwhile and the batch must stay whole.
    AfterTrial,
}

struct Admission<'a> {
    broker: &'a Arc<Broker>,
    table: &'a Table,
    who: &'a Identity,
    publish: &'a Publish<'a>,
    now: Now,
}

impl<'a> Admission<'a> {
    /// Takes any envelope off a publish, gives it to `decide`, and reports a refusal.
    #[inline]
    fn run(
        broker: &Arc<Broker>,
        table: &Table,
        who: &Identity,
        publish: &Publish<'_>,
        now: Now,
        decide: impl FnOnce(&Admission<'_>) -> Result<Admitted, Refusal>,
    ) -> Result<Admitted, Refusal> {
        let opened = (publish.topic.starts_with('$')).then(|| envelope::open(publish));
        let publish = match &opened {
            Some(Ok(Some(opened))) => opened,
            _ => publish,
        };
        let admission = Admission {
            broker,
            table,
            publish,
            now,
            who,
        };
        let admitted = match &opened {
            Some(Err(refusal)) => Err(refusal.clone()),
            _ => decide(&admission),
        };
        admitted.inspect_err(|refusal| admission.report(refusal))
    }

    fn catalog(&self) -> &'a Catalog {
        &self.table.rules.catalog
    }

    fn within_limits(&self, rate_limiter: &mut RateLimiter) -> Result<(), Refusal> {
        self.within_size()?;
        let rate = self.broker.limits().publish_rate;
        if !rate_limiter.take(rate, self.now.steady_ms) {
            return Err(Limit::PublishRate.refuse(rate));
        }
        if self.publish.qos > 0 && !self.broker.store.is_writable() {
            return Err(Refusal::new(
                Reason::Store,
                match self.table.seats {
                    None => "the store cannot be written; is the disk full?",
                    Some(_) => "the cluster cannot be written; has NATS a quorum?",
                },
            ));
        }
        Ok(())
    }

    /// This comes before the passing limits, so that a publisher is not told to try again in vain.
    fn within_size(&self) -> Result<(), Refusal> {
        let Publish {
            topic,
            payload,
            properties,
            extras,
            ..
        } = self.publish;
        if let Some(most) = self.broker.limits().payload_bytes
            && payload.len() > most as usize
        {
            let detail = format!("the payload is larger than `limits.payload_bytes` = {most}");
            return Err(Refusal::new(Reason::TooLarge, detail));
        }
        let Some(most) = self.broker.cluster_message_bytes() else {
            return Ok(());
        };
        // A retained message is stored under its topic too.
        let bytes = 2 * topic.len()
            + payload.len()
            + properties.len()
            + self.who.client.len()
            + extras.map_or(0, Extras::encoded_len);
        if bytes <= most {
            return Ok(());
        }
        let detail = format!(
            "the NATS server's `max_payload` leaves a message {most} bytes, and this has {bytes}"
        );
        Err(Refusal::new(Reason::TooLarge, detail))
    }

    #[inline]
    fn admit(&self, batch: &mut Batch, pass: Pass) -> Result<Admitted, Refusal> {
        SCRATCH.with_borrow_mut(|scratch| self.admit_with(batch, pass, scratch))
    }

    fn admit_with(
        &self,
        batch: &mut Batch,
        pass: Pass,
        scratch: &mut Scratch,
    ) -> Result<Admitted, Refusal> {
        let publish = self.publish;
        let framed = self.framed_message()?;
        let (topic, owner) = self.resolve_topic(framed, &mut scratch.topic)?;
        let topic_node = owner.and_then(|(_, node)| node);
        let permission = Permission {
            policy: &self.table.rules.policy,
            who: self.who,
            publish,
            topic,
            owner,
            framed,
        };
        permission.check()?;
        let decoder = (self.table.rules.topics.decoder(topic)).filter(|_| framed.is_none());
        let by_plugin = match decoder {
            Some(decoder) => decode::decode(decoder, publish)?,
            None => None,
        };
        let mut message = as_sent(publish, topic, topic_node, self.now);
        if let Some((json, _)) = &by_plugin {
            message.payload = json.as_bytes();
        }
        let mut notes = self.note_envelope(&mut message, pass)?;
        if let (Some(_), Some((kind, node))) = (notes.tracker, owner)
            && !matches!(publish.envelope, Envelope::Relayed { ticket, .. } if ticket.is_reading)
        {
            notes.device = outcomes::commanded_device(self.catalog(), (kind, node), self.who);
        }
        let kind = match (framed, owner) {
            _ if notes.announced_bytes.is_some() => None,
            (Some(kind), _) => {
                let extra = kind
                    .decode(publish.payload, &mut scratch.reading)
                    .map_err(misfit)?;
                if extra > 0 && pass != Pass::Trial {
                    self.broker.meters.extra_bytes.increment(extra as u64);
                }
                message.retain |= kind.retain;
                Some(kind)
            }
            (None, Some((kind, _)))
                if self.read_json(kind, message.payload, &mut scratch.reading)? =>
            {
                scratch.compact.clear();
                kind.encode(&scratch.reading, &mut scratch.compact);
                message.payload = &scratch.compact;
                Some(kind)
            }
            (None, _) => None,
        };
        message.schema =
            kind.and_then(|kind| self.table.rules.schemas.use_current(kind.id, self.broker));
        let decoded = kind.map(|kind| (&**kind, &scratch.reading));
        // A schema on the topic has the last word on the fields.
        let decoded_by = (by_plugin.as_ref().map(|(_, by)| by)).filter(|_| kind.is_none());
        if publish.extras.is_some() || publish.envelope != Envelope::None || decoded_by.is_some() {
            scratch.extras = publish
                .extras
                .map(Extras::encode_to_vec)
                .unwrap_or_default();
            scratch.extras.extend(notes.encode_to_vec());
            (scratch.extras).extend(decoded_by.iter().flat_map(|by| by.encode_to_vec()));
            message.extras = &scratch.extras;
        }
        if pass == Pass::Trial {
            return self.try_retaining(&message).map(|()| Admitted {
                has_subscribers: false,
            });
        }
        let limits = (pass == Pass::Only).then(|| self.broker.limits());
        let mut router = Router {
            broker: self.broker,
            table: self.table,
            batch,
            matched: &mut scratch.matched,
        };
        match publish.envelope {
            Envelope::None | Envelope::Confirm { .. } | Envelope::Relayed { .. } => {
                router.publish(&mut message, decoded, limits)?
            }
            Envelope::Retract => router.retract(&mut message, decoded),
            Envelope::Announce { .. } => router.announce(&mut message),
            Envelope::Body { .. } => router.store(&mut message),
        }
        if let Some(announced_at) = notes.body_of {
            batch.follow_with(|index| Sequel::Body {
                index,
                announced_at,
            });
        }
        if let Some(id) = notes.tracker {
            batch.track(self.tracker(id, &message, &scratch.matched));
        }
        batch.published += 1;
        Ok(Admitted {
            // In a cluster, nobody knows yet.
            has_subscribers: !scratch.matched.rows.is_empty() || self.table.seats.is_some(),
        })
    }

    fn try_retaining(&self, message: &Message<'_>) -> Result<(), Refusal> {
        let Some(record) = message
            .retain
            .then(|| retained::record_of(message))
            .flatten()
        else {
            return Ok(());
        };
        let retained = self.broker.retained.lock();
        retained.check_room(&message.topic.into(), record.len(), self.broker.limits())
    }

    /// Checks what the envelope asks for, and says what the message must carry for it.
    #[inline]
    fn note_envelope(&self, message: &mut Message<'_>, pass: Pass) -> Result<Notes, Refusal> {
        let wrong = |detail: &str| Err(Refusal::new(Reason::Topic, detail));
        let mut notes = Notes::default();
        match self.publish.envelope {
            Envelope::None => {}
            Envelope::Retract => notes.is_retraction = self.table.seats.is_some(),
            Envelope::Body { id } => {
                let (offset, expires_ms) =
                    self.broker
                        .announcements
                        .expect_body(id, message.origin, message.topic)?;
                (notes.body_of, message.expires_ms) = (Some(offset), Some(expires_ms));
            }
            // Its source has acknowledged it, so it must not be refused for want of a tracker.
            Envelope::Relayed { .. } => {
                let has_room = self.broker.outcomes.check_room().is_ok();
                notes.tracker = has_room.then(|| fastrand::u64(..));
            }
            _ if message.expires_ms.is_none() => {
                return wrong("a confirmation or an announcement needs a deadline");
            }
            _ if SessionKey::of(message.origin).is_none() => {
                return wrong("node 0 cannot be answered");
            }
            Envelope::Confirm { tag }
                if tag.len() > TAG_BYTES
                    || tag.contains('/')
                    || topic::check_name(tag).is_err() =>
            {
                return wrong("a tag is one topic level of 1 to 64 bytes");
            }
            Envelope::Confirm { .. } => {
                if pass != Pass::AfterTrial {
                    self.broker.outcomes.check_room()?;
                }
                notes.tracker = Some(fastrand::u64(..));
            }
            Envelope::Announce { .. } if message.payload.len() > TAG_BYTES => {
                return wrong("an announcement's payload is its tag, of at most 64 bytes");
            }
            Envelope::Announce { bytes } => notes.announced_bytes = Some(bytes),
        }
        Ok(notes)
    }

    fn tracker(&self, id: u64, message: &Message<'_>, matched: &Matched) -> Tracker {
        let (tag, source) = match self.publish.envelope {
            Envelope::Confirm { tag } => (tag, None),
            Envelope::Relayed { source, ticket } => {
                let gateway = source.to_owned();
                ("", Some(Source { gateway, ticket }))
            }
            _ => ("", None),
        };
        Tracker {
            id,
            publisher: SessionKey::of(message.origin)
                .map(|key| key.to_stored())
                .unwrap_or_default(),
            tag: tag.to_owned(),
            topic: message.topic.to_owned(),
            deadline_ms: message.expires_ms.unwrap_or(self.now.steady_ms),
            awaited: Vec::new(),
            source,
            takers: Some((self.broker).takers(&self.table.rules, &matched.rows, message)),
            gateway: self.broker.cluster().map(|cluster| cluster.id()),
        }
    }

    fn framed_message(&self) -> Result<Option<&'a Arc<MessageType>>, Refusal> {
        match self.publish.message_id {
            0 => Ok(None),
            id => self.catalog().by_id(id).map(Some).ok_or_else(|| {
                Refusal::new(
                    Reason::UnknownMessage,
                    format!("no loaded set has a message with id {id}"),
                )
            }),
        }
    }

    /// The topic, and the message that it belongs to with the node that it names.
    fn resolve_topic<'t>(
        &self,
        framed: Option<&'a Arc<MessageType>>,
        filled: &'t mut String,
    ) -> Result<(&'t str, Option<Owner<'a>>), Refusal>
    where
        'a: 't,
    {
        let wrong = |detail: String| Refusal::new(Reason::Topic, detail);
        let topic = self.publish.topic;
        if let (Some(kind), "") = (framed, topic) {
            let node = self
                .publish
                .device()
                .ok_or_else(|| wrong("node 0 must name a topic".into()))?;
            filled.clear();
            self.catalog().write_topic(kind, node, filled);
            return Ok((filled, Some((kind, Some(node)))));
        }
        topic::check_name(topic).map_err(|error| wrong(error.to_string()))?;
        if topic::is_reserved(topic) || envelope::is_kept_for_the_gateway(topic) {
            return Err(wrong(format!(
                "{topic:?} starts with a prefix that nobody may publish under"
            )));
        }
        let owner = self.catalog().owner_of(topic);
        match (framed, owner) {
            (Some(kind), Some((other, _))) if kind.id != other.id => Err(wrong(format!(
                "{topic:?} belongs to {}, not to {}",
                other.name, kind.name
            ))),
            _ => Ok((topic, owner)),
        }
    }

    /// Checks bytes sent on a message's topic. False if they are to pass on unchanged.
    fn read_json(
        &self,
        kind: &MessageType,
        json: &[u8],
        reading: &mut Reading,
    ) -> Result<bool, Refusal> {
        if self.publish.retain && json.is_empty() {
            return Ok(false);
        }
        let fits = kind.parse_json(json, reading).map_err(misfit);
        match kind.enforce {
            Enforce::Strict => fits.map(|()| true),
            Enforce::Warn => {
                if let Err(refusal) = fits {
                    self.report(&refusal);
                }
                Ok(false)
            }
        }
    }

    fn report(&self, refusal: &Refusal) {
        let publish = self.publish;
        let kind = match publish.message_id {
            0 => self.catalog().owner_of(publish.topic).map(|(kind, _)| kind),
            id => self.catalog().by_id(id),
        };
        let mut topic = publish.topic.to_owned();
        if let (Some(kind), Some(node), "") = (kind, publish.device(), publish.topic) {
            self.catalog().write_topic(kind, node, &mut topic);
        }
        let about = Reject {
            node: publish.device(),
            client: Some(&self.who.client),
            message: (kind.map(|kind| &*kind.name))
                .or_else(|| Some(self.table.rules.topics.decoder(&topic)?.name)),
            topic: Some(&topic),
            frame: publish.frame,
        };
        self.broker.reject(refusal, about);
    }
}

type Owner<'a> = (&'a Arc<MessageType>, Option<NodeId>);

fn misfit(misfit: pith_model::Misfit) -> Refusal {
    Refusal::new(Reason::Schema, misfit)
}

fn as_sent<'a>(
    publish: &Publish<'a>,
    topic: &'a str,
    topic_node: Option<NodeId>,
    now: Now,
) -> Message<'a> {
    Message {
        origin: publish.origin,
        node: match publish.origin {
            Origin::Device { .. } => publish.device(),
            _ => topic_node,
        },
        topic,
        schema: None,
        payload: publish.payload,
        qos: publish.qos,
        retain: publish.retain,
        priority: 0,
        received_ms: publish.received_ms.unwrap_or(now.wall_ms),
        expires_ms: publish
            .expiry_s
            .map(|seconds| now.steady_ms + (u64::from(seconds) * 1000).max(ZERO_EXPIRY_MS)),
        properties: publish.properties,
        is_kept: false,
        extras: &[],
    }
}
