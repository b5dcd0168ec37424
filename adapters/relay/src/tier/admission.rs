//! Turns a message from another gateway into a publish here.

use std::sync::Arc;

use foldhash::HashMap;
use pith_model::Reading;
use pith_plugin::{
    Envelope, Extras, Origin, Publish, Publisher, RateLimiter, Reason, Refusal, Reject,
    write_user_property,
};

use super::{
    Hub,
    frame::{Definition, Message, Way},
};
use crate::{
    aside::{Cause, Record},
    bridge::packets::{read_properties, write_properties},
};

/// The user property that shows subscribers the gateways that a message has passed.
const PATH: &str = "pith-path";

/// Why a message was not admitted. The refusal has been reported.
pub enum Refused {
    Store,
    ForGood,
    /// A higher limit, another schema or another rule would let it in.
    ForNow(Box<Record>, Cause),
}

pub struct Admission<'a> {
    hub: &'a Hub,
    pub publisher: Publisher,
    /// Whether this gateway has the very same definition.
    is_ours: HashMap<Arc<Definition>, bool>,
    reading: Reading,
}

impl<'a> Admission<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        Self {
            hub,
            publisher: hub.context.publisher(),
            is_ours: HashMap::default(),
            reading: Reading::default(),
        }
    }

    pub fn admit(&mut self, way: &Way, message: &Message) -> Result<(), Refused> {
        let Hub {
            context, identity, ..
        } = self.hub;
        let refuse = |reason, detail: String| {
            let about = Reject {
                client: Some(&way[0]),
                topic: Some(&message.topic),
                ..Reject::default()
            };
            context.reject(&Refusal::new(reason, detail), about);
            Refused::ForGood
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
                context
                    .catalog()
                    .by_id(kind.id)
                    .is_some_and(|own| own.without_direction() == **kind)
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
        let cause = match message.is_denied {
            true => Cause::Topic,
            false => {
                match (self.publisher).admit(identity, &mut RateLimiter::default(), &publish) {
                    Ok(_) => return Ok(()),
                    Err(refusal) if refusal.reason == Reason::Store => return Err(Refused::Store),
                    Err(refusal) => Cause::of(refusal.reason).ok_or(Refused::ForGood)?,
                }
            }
        };
        let mut kept = Vec::new();
        match message.definition.as_ref().filter(|_| message_id != 0) {
            None => kept.clone_from(payload),
            Some(definition) => {
                let decoded = definition.kind.decode(payload, &mut self.reading);
                decoded.map_err(|_| Refused::ForGood)?;
                definition.kind.write_json(&self.reading, &mut kept);
            }
        }
        let record = Record {
            topic: message.topic.to_string(),
            payload: kept.into(),
            qos: message.qos.into(),
            expires_ms: Record::deadline(message.rare.expiry_s),
            received_ms: message.received_ms,
            node: message.rare.node,
            child: (way.iter().nth_back(1).filter(|_| message.is_denied)).map(ToString::to_string),
            properties,
            extras: Some(extras),
            ..Record::default()
        };
        Err(Refused::ForNow(record.into(), cause))
    }
}
