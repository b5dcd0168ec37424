//! SendQueue a message from another gateway into a publish here. `arrivals` calls it for each
//! message.
//!
//! A reading stays compact if both gateways have the same definition of it. Otherwise it goes
//! through JSON, so that gateways with different schemas still understand each other.

use std::sync::Arc;

use foldhash::HashMap;
use pith_model::Reading;
use pith_plugin::{
    Envelope, Extras, Publish, Publisher, RateLimiter, Reason, Refusal, Reject,
    properties::{Properties, Property, Reader},
    write_user_property,
};
use pith_relay::aside::{self, Cause, Record};

use crate::{
    frame::{Definition, Message, Way},
    shared::Shared,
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
    shared: &'a Shared,
    pub publisher: Publisher,
    /// For each definition that has come, whether this gateway has the very same one.
    is_ours: HashMap<Arc<Definition>, bool>,
    reading: Reading,
}

impl<'a> Admission<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            publisher: shared.site.context.publisher(),
            is_ours: HashMap::default(),
            reading: Reading::default(),
        }
    }

    pub fn admit(&mut self, way: &Way, message: &Message) -> Result<(), Refused> {
        let (context, identity) = (&self.shared.site.context, &self.shared.identity);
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
            let detail = "topics under `$` do not cross tiers";
            return Err(refuse(Reason::Topic, detail.into()));
        }
        let (mut message_id, mut payload, mut json) = (0, &message.payload, Vec::new());
        if let Some(definition) = &message.definition {
            let kind = &definition.kind;
            let is_ours = self.is_ours.entry(definition.clone()).or_insert_with(|| {
                (context.catalog().by_id(kind.id))
                    .is_some_and(|own| own.without_direction() == **kind)
            });
            if *is_ours {
                message_id = kind.id;
            } else {
                // As JSON it meets this gateway's own schema, if there is one, by field name.
                kind.decode_at(payload, message.received_ms, &mut self.reading)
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
        // Subscribers get the properties unchecked, so only well-formed ones are copied.
        let mut properties = well_formed(&message.rare.properties);
        write_user_property(PATH, &extras.path.join("/"), &mut properties);
        let origin = aside::origin(message.rare.node, &identity.client);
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
        let admit = || (self.publisher).admit(identity, &mut RateLimiter::default(), &publish);
        let cause = match (!message.is_denied).then(admit) {
            None => Cause::Topic,
            Some(Ok(_)) => return Ok(()),
            Some(Err(refusal)) if refusal.reason == Reason::Store => return Err(Refused::Store),
            Some(Err(refusal)) => Cause::of(refusal.reason).ok_or(Refused::ForGood)?,
        };
        let mut kept = Vec::new();
        match message.definition.as_ref().filter(|_| message_id != 0) {
            None => kept.clone_from(payload),
            Some(definition) => {
                let decoded =
                    definition
                        .kind
                        .decode_at(payload, message.received_ms, &mut self.reading);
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

/// The properties that travel with a message, or none if any of them is malformed.
fn well_formed(sent: &[u8]) -> Vec<u8> {
    let mut rest = Reader(sent);
    while !rest.is_empty() {
        if Property::read(&mut rest).is_err() {
            return Vec::new();
        }
    }
    Properties(sent).forwarded().into()
}
