//! Takes the other broker's packets off the wire. It handles two kinds itself, on which rumqttc
//! would fail the connection: refusals with unlisted codes, and oversize messages.

use std::io;

use bytes::{Buf, BytesMut};
use pith_plugin::properties::variable_integer;
use rumqttc::v5::mqttbytes::{QoS, v5::Packet};

use crate::{
    config::Protocol,
    packets::{self, Codec},
};

const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const FIRST_FAILURE: u8 = 0x80;

#[expect(clippy::large_enum_variant, reason = "nearly all are packets")]
pub enum Incoming {
    Packet(Packet),
    /// A PUBACK or a PUBREC with a failure code. Brokers send codes that MQTT does not list for
    /// these packets: Mosquitto's for a message over `message_size_limit` is one.
    Refusal {
        id: u16,
        code: u8,
    },
    /// A PUBLISH that is too large to hold in memory. Its bytes are passed over.
    Oversize {
        id: u16,
        qos: QoS,
    },
}

pub struct Reader {
    codec: Codec,
    max_bytes: u32,
    /// What is left of an oversize packet.
    to_skip: usize,
}

impl Reader {
    pub fn new(codec: Codec, max_bytes: u32) -> Self {
        Self {
            codec,
            max_bytes,
            to_skip: 0,
        }
    }

    /// `None` until a whole packet has come.
    pub fn read(&mut self, input: &mut BytesMut) -> io::Result<Option<Incoming>> {
        let skipped = self.to_skip.min(input.len());
        input.advance(skipped);
        self.to_skip -= skipped;
        let Some((&first, rest)) = input.split_first() else {
            return Ok(None);
        };
        if let Ok(Some((length, length_bytes))) = variable_integer(rest) {
            let body = &rest[length_bytes..];
            let whole = input.len() - body.len() + length as usize;
            let found = match (first >> 4, body) {
                (PUBLISH, _) if length > self.max_bytes => match oversize(first, body) {
                    None => return Ok(None),
                    found => found,
                },
                (PUBACK | PUBREC, &[high, low, code @ FIRST_FAILURE..=u8::MAX, ..])
                    if length > 2 && self.codec.protocol == Protocol::V5 =>
                {
                    let id = u16::from_be_bytes([high, low]);
                    Some(Incoming::Refusal { id, code })
                }
                _ => None,
            };
            if found.is_some() {
                self.to_skip = whole;
                return Ok(found);
            }
        }
        let packet = self.codec.read(input, self.max_bytes)?;
        Ok(packet.map(Incoming::Packet))
    }
}

/// `None` until the packet's number has come.
fn oversize(first: u8, mut body: &[u8]) -> Option<Incoming> {
    let topic_bytes = body.try_get_u16().ok()?;
    let id = body.get(topic_bytes.into()..)?.try_get_u16().ok()?;
    let qos = packets::qos(first >> 1 & 3);
    Some(Incoming::Oversize { id, qos })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packet_behind_an_oversize_one_or_a_refusal_is_read() {
        let codec = Codec {
            protocol: Protocol::V5,
            can_echo: false,
        };
        let publish = [&[0x32, 30, 0, 1, b't', 0, 7][..], &[0; 25]].concat();
        let bytes = [&publish[..], &[0x40, 4, 0, 9, 0x95, 0], &[0xD0, 0]].concat();
        for chunk in 1..=bytes.len() {
            let (mut reader, mut input) = (Reader::new(codec, 20), BytesMut::new());
            let mut read = Vec::new();
            for piece in bytes.chunks(chunk) {
                input.extend_from_slice(piece);
                read.extend(std::iter::from_fn(|| reader.read(&mut input).unwrap()));
            }
            assert!(matches!(
                read[..],
                [
                    Incoming::Oversize { id: 7, .. },
                    Incoming::Refusal { id: 9, code: 0x95 },
                    Incoming::Packet(Packet::PingResp(_))
                ]
            ));
        }
    }
}
