//! The connection's [`Outbox`]: writes deliveries as PUBLISH packets, within the limits that the
//! client stated in its CONNECT.

use foldhash::HashMap;
use pith_plugin::{
    Delivery, Outbox, Taken,
    properties::{self as id, Properties, PropertyList},
};

use crate::{
    TOPIC_ALIASES,
    codec::{
        Ack, Version, code,
        encode::{Encoder, Publish},
        kind,
    },
};

/// The most unanswered deliveries, whatever the client would allow.
const WINDOW: usize = 1000;
/// How much is written at a time.
pub const WRITE_BYTES: usize = 128 << 10;
const ALIASED_TOPIC_BYTES: usize = 1024;

pub struct Outbound {
    encoder: Encoder,
    window: usize,
    alias_limit: usize,
    /// The first topics that are delivered get the aliases, and keep them.
    aliases: HashMap<Box<str>, u16>,
}

impl Outbound {
    pub fn new(encoder: Encoder, connect: Properties<'_>) -> Self {
        let receive_maximum = connect.number(id::RECEIVE_MAXIMUM);
        let alias_maximum = connect.number(id::TOPIC_ALIAS_MAXIMUM);
        Self {
            encoder,
            window: receive_maximum.map_or(WINDOW, |most| WINDOW.min(most as usize)),
            alias_limit: alias_maximum.unwrap_or(0).min(TOPIC_ALIASES.into()) as usize,
            aliases: HashMap::default(),
        }
    }

    pub fn writer<'a>(&'a mut self, output: &'a mut Vec<u8>) -> Writer<'a> {
        Writer {
            outbound: self,
            output,
            properties: PropertyList::default(),
            topic: String::new(),
        }
    }
}

pub struct Writer<'a> {
    outbound: &'a mut Outbound,
    output: &'a mut Vec<u8>,
    properties: PropertyList,
    topic: String,
}

#[derive(Clone, Copy)]
enum Alias {
    Known(u16),
    New(u16),
}

impl Writer<'_> {
    fn alias(&mut self, delivery: &Delivery<'_>) -> Option<Alias> {
        let (aliases, alias_limit) = (&self.outbound.aliases, self.outbound.alias_limit);
        if alias_limit == 0 || delivery.prefix.len() + delivery.topic.len() > ALIASED_TOPIC_BYTES {
            return None;
        }
        self.topic.clear();
        self.topic.extend([delivery.prefix, delivery.topic]);
        match aliases.get(self.topic.as_str()) {
            Some(&alias) => Some(Alias::Known(alias)),
            None => (aliases.len() < alias_limit).then_some(Alias::New(aliases.len() as u16 + 1)),
        }
    }

    fn list_properties(&mut self, delivery: &Delivery<'_>, alias: Option<Alias>) {
        let list = &mut self.properties;
        list.0.clear();
        if let Some(Alias::Known(alias) | Alias::New(alias)) = alias {
            list.u16(id::TOPIC_ALIAS, alias);
        }
        if let Some(seconds) = delivery.expiry_s {
            list.u32(id::MESSAGE_EXPIRY, seconds);
        }
        for &identifier in delivery.identifiers {
            list.variable(id::SUBSCRIPTION_ID, identifier);
        }
        if delivery.is_converted {
            let still_true = |property| !matches!(property, id::PAYLOAD_FORMAT | id::CONTENT_TYPE);
            list.0
                .extend_from_slice(&Properties(delivery.properties).only(still_true));
        } else {
            list.0.extend_from_slice(delivery.properties);
        }
    }

    fn write(&mut self, delivery: &Delivery<'_>, alias: Option<Alias>) -> bool {
        if self.outbound.encoder.version == Version::V5 {
            self.list_properties(delivery, alias);
        }
        let publish = Publish {
            dup: delivery.is_repeat,
            qos: delivery.qos,
            retain: delivery.retain,
            topic: match alias {
                Some(Alias::Known(_)) => ["", ""],
                _ => [delivery.prefix, delivery.topic],
            },
            id: delivery.id,
            properties: &self.properties,
            payload: delivery.payload,
        };
        let is_written = self.outbound.encoder.publish(self.output, &publish);
        if let (true, Some(Alias::New(alias))) = (is_written, alias) {
            (self.outbound.aliases).insert(self.topic.as_str().into(), alias);
        }
        is_written
    }
}

impl Outbox for Writer<'_> {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken {
        if self.output.len() >= WRITE_BYTES
            || delivery.qos > 0 && delivery.unanswered >= self.outbound.window
        {
            return Taken::Later;
        }
        let alias = self.alias(delivery);
        // The three bytes of an alias must not cost the client a message that fits without.
        if self.write(delivery, alias) || alias.is_some() && self.write(delivery, None) {
            Taken::Sent(delivery.id)
        } else {
            Taken::TooLarge
        }
    }

    fn release(&mut self, id: u16) -> bool {
        let (kind, code) = (kind::PUBREL, code::SUCCESS);
        (self.outbound.encoder).ack(self.output, Ack { kind, id, code }, None);
        true
    }
}
