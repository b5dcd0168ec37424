//! MQTT 5 properties: checked once, then read in place.

use std::borrow::Cow;

use super::{Version, Violation, reader::Reader};

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0b;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const AUTH_METHOD: u8 = 0x15;
pub const AUTH_DATA: u8 = 0x16;
pub const REQUEST_PROBLEM_INFO: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const REQUEST_RESPONSE_INFO: u8 = 0x19;
pub const SERVER_REFERENCE: u8 = 0x1c;
pub const REASON_STRING: u8 = 0x1f;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const USER: u8 = 0x26;
pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;

/// Those that travel with a message, unchanged and in their order.
const FORWARDED: [u8; 5] = [
    PAYLOAD_FORMAT,
    CONTENT_TYPE,
    RESPONSE_TOPIC,
    CORRELATION_DATA,
    USER,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary,
    Pair(&'a str, &'a str),
}

struct Property<'a> {
    id: u8,
    value: Value<'a>,
    raw: &'a [u8],
}

impl<'a> Property<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Violation> {
        let start = reader.0;
        let id = reader.u8()?;
        let value = match id {
            PAYLOAD_FORMAT | REQUEST_PROBLEM_INFO | REQUEST_RESPONSE_INFO => {
                Value::Number(reader.u8()?.into())
            }
            RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS => {
                Value::Number(reader.u16()?.into())
            }
            MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => {
                Value::Number(reader.u32()?)
            }
            SUBSCRIPTION_ID => Value::Number(reader.variable()?),
            CONTENT_TYPE | RESPONSE_TOPIC | AUTH_METHOD | SERVER_REFERENCE | REASON_STRING => {
                Value::Text(reader.text()?)
            }
            CORRELATION_DATA | AUTH_DATA => reader.binary().map(|_| Value::Binary)?,
            USER => Value::Pair(reader.text()?, reader.text()?),
            _ => return Err(FOREIGN),
        };
        Ok(Self {
            id,
            value,
            raw: &start[..start.len() - reader.0.len()],
        })
    }

    fn is_in_range(&self) -> bool {
        match (self.id, self.value) {
            (
                PAYLOAD_FORMAT | REQUEST_PROBLEM_INFO | REQUEST_RESPONSE_INFO,
                Value::Number(flag),
            ) => flag <= 1,
            (RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_ID, Value::Number(number)) => {
                number != 0
            }
            (RESPONSE_TOPIC, Value::Text(topic)) => {
                !topic.is_empty() && !topic.contains(['+', '#'])
            }
            _ => true,
        }
    }
}

const FOREIGN: Violation = Violation::malformed("a property does not belong in this packet");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Reads a packet's properties, of which it may have user properties and `allowed`.
    pub(super) fn read(
        reader: &mut Reader<'a>,
        version: Version,
        allowed: &[u8],
    ) -> Result<Self, Violation> {
        if version != Version::V5 {
            return Ok(Self::default());
        }
        let length = reader.variable()?;
        let bytes = reader.take(length as usize)?;
        let (mut rest, mut seen) = (Reader(bytes), 0u64);
        while !rest.is_empty() {
            let property = Property::read(&mut rest)?;
            if property.id != USER {
                FOREIGN.unless(allowed.contains(&property.id))?;
                Violation::protocol("a property appears twice")
                    .unless(seen & (1 << property.id) == 0)?;
                Violation::protocol("a property has a value that it may not")
                    .unless(property.is_in_range())?;
                seen |= 1 << property.id;
            }
        }
        Ok(Self(bytes))
    }

    /// Properties that were checked when their message was admitted.
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let mut rest = Reader(self.0);
        std::iter::from_fn(move || Property::read(&mut rest).ok())
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn has(self, id: u8) -> bool {
        self.iter().any(|property| property.id == id)
    }

    pub fn number(self, id: u8) -> Option<u32> {
        self.iter().find_map(|property| match property.value {
            Value::Number(number) if property.id == id => Some(number),
            _ => None,
        })
    }

    /// The values of the user properties with this name.
    pub fn user(self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.iter()
            .filter_map(move |property| match property.value {
                Value::Pair(name, value) if name == wanted => Some(value),
                _ => None,
            })
    }

    /// False if the payload is declared to be UTF-8, and is not.
    pub fn fit(self, payload: &[u8]) -> bool {
        self.number(PAYLOAD_FORMAT) != Some(1) || str::from_utf8(payload).is_ok()
    }

    pub fn forwarded(self) -> Cow<'a, [u8]> {
        self.only(|id| FORWARDED.contains(&id))
    }

    pub fn only(self, keep: impl Fn(u8) -> bool) -> Cow<'a, [u8]> {
        if self.iter().all(|property| keep(property.id)) {
            return Cow::Borrowed(self.0);
        }
        self.iter()
            .filter(|property| keep(property.id))
            .flat_map(|property| property.raw)
            .copied()
            .collect()
    }
}
