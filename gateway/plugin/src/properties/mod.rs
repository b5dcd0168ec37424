//! Reads and writes MQTT 5 properties. A message keeps its properties as they are on the wire,
//! whichever adapter brought it, so the broker and every adapter use this codec.

mod fields;

use std::borrow::Cow;

use bytes::BufMut;
use pith_model::{Mavlink, MessageType};

pub use self::fields::{Malformed, Reader, put_variable, variable_integer};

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

/// The properties that travel with a message, unchanged and in their order.
const FORWARDED: [u8; 5] = [
    PAYLOAD_FORMAT,
    CONTENT_TYPE,
    RESPONSE_TOPIC,
    CORRELATION_DATA,
    USER,
];

/// The fault of a property that a client may not send, or not in this packet.
pub const FOREIGN: Malformed = Malformed("a property does not belong in this packet");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

pub struct Property<'a> {
    pub id: u8,
    pub value: Value<'a>,
    raw: &'a [u8],
}

impl<'a> Property<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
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
            CORRELATION_DATA | AUTH_DATA => Value::Binary(reader.binary()?),
            USER => Value::Pair(reader.text()?, reader.text()?),
            _ => return Err(FOREIGN),
        };
        Ok(Self {
            id,
            value,
            raw: &start[..start.len() - reader.0.len()],
        })
    }
}

/// Properties that are read in place. They were checked when they arrived, so reading them just
/// ends at a fault.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Property<'a>> {
        let mut rest = Reader(self.0);
        std::iter::from_fn(move || (!rest.is_empty()).then(|| Property::read(&mut rest).ok())?)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn has(self, id: u8) -> bool {
        self.iter().any(|property| property.id == id)
    }

    #[inline]
    pub fn number(self, id: u8) -> Option<u32> {
        self.iter().find_map(|property| match property.value {
            Value::Number(number) if property.id == id => Some(number),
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

/// Builds the properties of a packet or a message.
#[derive(Debug, Default)]
pub struct PropertyList(pub Vec<u8>);

impl PropertyList {
    #[inline]
    pub fn u16(&mut self, id: u8, value: u16) {
        self.0.push(id);
        self.0.put_u16(value);
    }

    pub fn u32(&mut self, id: u8, value: u32) {
        self.0.push(id);
        self.0.put_u32(value);
    }

    pub fn variable(&mut self, id: u8, value: u32) {
        self.0.push(id);
        put_variable(&mut self.0, value as usize);
    }

    /// Like all that follow, this cuts its value at the 65,535 bytes that MQTT can carry.
    pub fn binary(&mut self, id: u8, bytes: &[u8]) {
        self.0.push(id);
        put_binary(&mut self.0, bytes);
    }

    pub fn text(&mut self, id: u8, text: &str) {
        self.binary(id, clipped(text).as_bytes());
    }
}

fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    out.put_u16(length);
    out.extend_from_slice(&bytes[..length.into()]);
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(u16::MAX.into())]
}

/// Each user property's name and value, in order.
#[inline]
pub fn user_properties(properties: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    (Properties(properties).iter()).filter_map(|property| match property.value {
        Value::Pair(name, value) => Some((name, value)),
        _ => None,
    })
}

/// Appends a user property without control characters, for which MQTT clients disconnect.
pub fn write_user_property(name: &str, value: &str, properties: &mut Vec<u8>) {
    properties.push(USER);
    for text in [name, value] {
        let text = clipped(text).replace(char::is_control, "");
        put_binary(properties, text.as_bytes());
    }
}

/// The MAVLink component that sent a reading, which its properties name.
#[inline]
pub fn component(kind: &MessageType, properties: &[u8]) -> Option<u8> {
    kind.mavlink?;
    let (_, id) = user_properties(properties).find(|&(name, _)| name == Mavlink::COMPONENT)?;
    id.parse().ok()
}
