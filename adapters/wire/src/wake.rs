//! The frames of a wake: a reading up and a command down, with no session.
//!
//! WAKE and COMMAND share a control type. [`Frame::packet`](crate::Frame::packet) reads it as a
//! WAKE, and a device calls [`Frame::command`](crate::Frame::command) instead.

use crate::fields::{Reader, fault};
use crate::header::{BATCH, TOPIC};
use crate::{Code, Error, MAX_MESSAGE_ID, QoS, varint};

/// The control type of WAKE and COMMAND.
pub const WAKE: u16 = 14;
pub const RECEIPT: u16 = 21;
/// The code of a PUBACK that accepts a WAKE, when a new WAKE might bring a command.
pub const ASK_AGAIN: Code = Code(0x01);

const HAS_RECEIPT: u64 = 2;

/// What a device sends when it wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake<'a> {
    /// The message id; 0 for opaque bytes, or for no reading.
    pub message: u16,
    /// Whether a PUBACK is wanted, which is QoS 1.
    pub is_confirmed: bool,
    /// Empty for the message's own topic.
    pub topic: &'a str,
    /// The payload is a [batch](crate::batch).
    pub is_batch: bool,
    pub payload: &'a [u8],
    pub receipt: Option<Receipt>,
}

/// A device's word, in a WAKE, on the last command that it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The WAKE's counter less the command's number.
    pub age: u32,
    pub is_refused: bool,
}

/// The answer to a WAKE that brings a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// The WAKE's counter less the command's number.
    pub age: u32,
    /// Another command waits.
    pub has_more: bool,
    pub message: u16,
    /// Empty for the message's own topic.
    pub topic: &'a str,
    pub payload: &'a [u8],
}

impl<'a> Wake<'a> {
    /// A WAKE that only asks for a command. Its payload is padding.
    pub const EMPTY: Self = Self {
        message: 0,
        is_confirmed: true,
        topic: "",
        is_batch: false,
        payload: &[],
        receipt: None,
    };

    pub fn is_empty(&self) -> bool {
        self.message == 0 && self.flags() == 0
    }

    pub fn qos(&self) -> QoS {
        match self.is_confirmed {
            true => QoS::AtLeastOnce,
            false => QoS::AtMostOnce,
        }
    }

    pub(crate) fn flags(&self) -> u8 {
        topic_flag(self.topic) | (BATCH * u8::from(self.is_batch))
    }

    pub(crate) fn parse(flags: u8, body: &'a [u8]) -> Result<Self, Error> {
        let (topic, mut reader) = split_topic(flags, TOPIC | BATCH, body)?;
        let kind = reader.varint("message id")?;
        let receipt = match kind & HAS_RECEIPT {
            0 => None,
            _ => Some(age_and_flag(&mut reader, "receipt")?),
        };
        Ok(Self {
            message: message_id(kind >> 2)?,
            is_confirmed: kind & 1 != 0,
            topic,
            is_batch: flags & BATCH != 0,
            payload: reader.0,
            receipt: receipt.map(|(age, is_refused)| Receipt { age, is_refused }),
        })
    }

    pub(crate) fn write(&self, put: &mut impl FnMut(&[u8])) {
        put_topic(self.topic, put);
        let flags = HAS_RECEIPT * u64::from(self.receipt.is_some()) + u64::from(self.is_confirmed);
        put(varint::encode(u64::from(self.message) << 2 | flags).as_ref());
        if let Some(receipt) = self.receipt {
            put_age_and_flag(receipt.age, receipt.is_refused, put);
        }
        put(self.payload);
    }
}

impl<'a> Command<'a> {
    pub(crate) fn flags(&self) -> u8 {
        topic_flag(self.topic)
    }

    pub(crate) fn parse(flags: u8, body: &'a [u8]) -> Result<Self, Error> {
        let (topic, mut reader) = split_topic(flags, TOPIC, body)?;
        let (age, has_more) = age_and_flag(&mut reader, "command's number")?;
        Ok(Self {
            age,
            has_more,
            message: message_id(reader.varint("message id")?)?,
            topic,
            payload: reader.0,
        })
    }

    pub(crate) fn write(&self, put: &mut impl FnMut(&[u8])) {
        put_topic(self.topic, put);
        put_age_and_flag(self.age, self.has_more, put);
        put(varint::encode(self.message.into()).as_ref());
        put(self.payload);
    }
}

/// The body of a RECEIPT.
pub fn receipt_body(is_refused: bool) -> &'static [u8] {
    match is_refused {
        true => &[Code::PAYLOAD_INVALID.0],
        false => &[],
    }
}

/// Whether the body of a RECEIPT refuses its command.
pub fn is_refusal(body: &[u8]) -> Result<bool, Error> {
    match *body {
        [] => Ok(false),
        [code] => Ok(Code(code).is_failure()),
        [_, ref rest @ ..] => Err(Error::Trailing(rest.len())),
    }
}

fn topic_flag(topic: &str) -> u8 {
    TOPIC * u8::from(!topic.is_empty())
}

fn split_topic(flags: u8, known: u8, body: &[u8]) -> Result<(&str, Reader<'_>), Error> {
    let mut reader = Reader(body);
    match flags {
        _ if flags & !known != 0 => Err(Error::Flags(flags)),
        _ if flags & TOPIC == 0 => Ok(("", reader)),
        _ => Ok((reader.text("topic")?, reader)),
    }
}

fn put_topic(topic: &str, put: &mut impl FnMut(&[u8])) {
    if !topic.is_empty() {
        put(varint::encode(topic.len() as u64).as_ref());
        put(topic.as_bytes());
    }
}

fn message_id(id: u64) -> Result<u16, Error> {
    let id = u16::try_from(id).ok().filter(|&id| id <= MAX_MESSAGE_ID);
    id.ok_or(fault("message id", "is above 16383"))
}

fn age_and_flag(reader: &mut Reader, field: &'static str) -> Result<(u32, bool), Error> {
    let both = reader.varint(field)?;
    let age = u32::try_from(both >> 1).map_err(|_| fault(field, "overflows 32 bits"))?;
    Ok((age, both & 1 != 0))
}

fn put_age_and_flag(age: u32, flag: bool, put: &mut impl FnMut(&[u8])) {
    put(varint::encode(u64::from(age) << 1 | u64::from(flag)).as_ref());
}
