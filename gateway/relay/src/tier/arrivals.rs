//! Admits what other gateways have sent here, in one write with the marks that make it single.

use std::sync::Arc;

use foldhash::HashMap;
use pith_broker::{
    Allowance, Envelope, Extras, Origin, Publish, Publisher, Reason, Refusal, Reject, Verdict,
    write_user_property,
};
use pith_model::Reading;

use super::{
    Hub,
    core::Round,
    frame::{Definition, Message, Way},
    saved::{self, DIGEST},
};
use crate::bridge::packets::{read_properties, write_properties};

/// The user property that shows subscribers the gateways that a message has passed.
const PATH: &str = "pith-path";

pub struct Arrivals {
    pub hub: Arc<Hub>,
    pub retained: HashMap<u64, u64>,
}

impl Arrivals {
    pub async fn run(mut self) {
        let wake = self.hub.router.lock().host.wake_store.clone();
        loop {
            let round = self.hub.router.lock().begin_round();
            match round {
                None => wake.notified().await,
                Some(round) => {
                    let is_stored = self.store(&round).await;
                    self.hub.router.lock().finish_round(round, is_stored);
                }
            }
        }
    }

    async fn store(&mut self, round: &Round) -> bool {
        let mut admission = Admission {
            hub: &self.hub,
            publisher: self.hub.broker.publisher(),
            is_ours: HashMap::default(),
            reading: Reading::default(),
        };
        let mut retained = HashMap::default();
        for (way, message) in &round.messages {
            // A source sends its retained messages again for each new filter that covers them.
            let kept = message
                .retain
                .then(|| (DIGEST.checksum(message.topic.as_bytes()), digest(message)));
            let last = |topic| {
                retained
                    .get(&topic)
                    .copied()
                    .unwrap_or(self.retained.get(&topic).copied())
            };
            if message.offset.is_none()
                && kept.is_some_and(|(topic, digest)| digest.is_some() && last(topic) == digest)
            {
                continue;
            }
            match admission.admit(way, message) {
                Err(Reason::Store) => return false,
                Err(_) => {
                    if let Some(ticket) = message.rare.ticket {
                        (self.hub.router.lock()).return_verdict(&way[0], ticket, Verdict::Failed);
                    }
                }
                Ok(()) => retained.extend(kept),
            }
        }
        let mut publisher = admission.publisher;
        (round.marks.iter()).for_each(|(flow, mark)| publisher.record(saved::mark(flow, mark)));
        (retained.iter())
            .for_each(|(&topic, &digest)| publisher.record_behind(saved::retained(topic, digest)));
        if publisher.flush().await.await.is_err() {
            return false;
        }
        for (topic, digest) in retained {
            match digest {
                Some(digest) => self.retained.insert(topic, digest),
                None => self.retained.remove(&topic),
            };
        }
        metrics::counter!("pith_tier_copies_total").increment(round.copies);
        true
    }
}

/// `None` for a message that clears its topic.
fn digest(message: &Message) -> Option<u64> {
    (!message.payload.is_empty()).then(|| DIGEST.checksum(&message.payload) ^ message.received_ms)
}

struct Admission<'a> {
    hub: &'a Hub,
    publisher: Publisher,
    /// Whether this gateway has the very same definition.
    is_ours: HashMap<Arc<Definition>, bool>,
    reading: Reading,
}

impl Admission<'_> {
    /// A refusal has been reported when it returns.
    fn admit(&mut self, way: &Way, message: &Message) -> Result<(), Reason> {
        let Hub {
            broker, identity, ..
        } = self.hub;
        let refuse = |reason, detail: String| {
            let about = Reject {
                client: Some(&way[0]),
                topic: Some(&message.topic),
                ..Reject::default()
            };
            broker.reject(&Refusal::new(reason, detail), about);
            reason
        };
        if message.topic.starts_with('$') {
            return Err(refuse(
                Reason::Topic,
                "topics under `$` do not cross tiers".into(),
            ));
        }
        let (mut message_id, mut payload, mut json) = (0, &message.payload, Vec::new());
        if let Some(definition) = &message.definition {
            let kind = &definition.kind;
            let is_ours = || {
                broker
                    .catalog()
                    .by_id(kind.id)
                    .is_some_and(|own| own == kind)
            };
            if *self
                .is_ours
                .entry(definition.clone())
                .or_insert_with(is_ours)
            {
                message_id = kind.id;
            } else {
                // As JSON it meets this gateway's own schema, if there is one, by field name.
                kind.decode(payload, &mut self.reading)
                    .map_err(|misfit| refuse(Reason::Schema, misfit.to_string()))?;
                kind.write_json(&self.reading, &mut json);
                payload = &json;
            }
        }
        let extras = Extras {
            path: way.iter().map(ToString::to_string).collect(),
            visibility: message.rare.visibility.clone(),
            ..Extras::default()
        };
        let mut properties = match &message.rare.properties[..] {
            [] => Vec::new(),
            // Read and written again, as subscribers get them unchecked.
            sent => write_properties(read_properties(sent)),
        };
        write_user_property(PATH, &extras.path.join("/"), &mut properties);
        let origin = match message.rare.node {
            Some(id) => Origin::Device {
                network: (id >> 16) as u16,
                node: id as u16,
                seq: 0,
            },
            None => Origin::Client(&identity.client),
        };
        let publish = Publish {
            message_id,
            qos: message.qos,
            retain: message.retain,
            expiry_s: message.rare.expiry_s,
            properties: &properties,
            envelope: (message.rare.ticket).map_or(Envelope::None, |ticket| Envelope::Relayed {
                source: &way[0],
                ticket,
            }),
            extras: Some(&extras),
            received_ms: Some(message.received_ms),
            ..Publish::new(origin, &message.topic, payload)
        };
        let admitted = self
            .publisher
            .admit(identity, &mut Allowance::default(), &publish);
        admitted.map(drop).map_err(|refusal| refusal.reason)
    }
}
