//! Splits a stream into packets, and reads those that a client sends after CONNECT.

use pith_plugin::properties::{self as id, Properties, Reader, variable_integer};

use super::{
    Version, Violation,
    checks::{packet_id, read_properties},
    code, kind,
};

const DUP: u8 = 0b1000;
const PUBLISH_PROPERTIES: &[u8] = &[
    id::PAYLOAD_FORMAT,
    id::MESSAGE_EXPIRY,
    id::CONTENT_TYPE,
    id::RESPONSE_TOPIC,
    id::CORRELATION_DATA,
    id::TOPIC_ALIAS,
    id::SUBSCRIPTION_ID,
];

/// A whole packet, not yet looked into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Raw<'a> {
    pub kind: u8,
    pub flags: u8,
    pub body: &'a [u8],
}

impl<'a> Raw<'a> {
    /// The length of the packet that `input` starts with, once its header is there.
    pub fn length(input: &[u8]) -> Option<usize> {
        let (length, length_bytes) = variable_integer(input.get(1..)?).ok()??;
        Some(1 + length_bytes + length as usize)
    }

    /// Takes the first packet off `input`, if all of it is there. One longer than `limit` is
    /// refused as soon as its header says so.
    pub fn split(input: &mut &'a [u8], limit: u32) -> Result<Option<Self>, Violation> {
        let Some((&first, rest)) = input.split_first() else {
            return Ok(None);
        };
        let Some((length, length_bytes)) = variable_integer(rest)? else {
            return Ok(None);
        };
        let end = 1 + length_bytes + length as usize;
        Violation::new(code::TOO_LARGE, "the packet is too large").unless(end <= limit as usize)?;
        let packet = input.split_off(..end);
        Ok(packet.map(|packet| Self {
            kind: first >> 4,
            flags: first & 0xf,
            body: &packet[1 + length_bytes..],
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    Ack(Ack),
    Subscribe {
        id: u16,
        properties: Properties<'a>,
        filters: Vec<(&'a str, SubscribeOptions)>,
    },
    Unsubscribe {
        id: u16,
        filters: Vec<&'a str>,
    },
    Ping,
    Disconnect {
        code: u8,
        session_expiry_s: Option<u32>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub qos: u8,
    pub retain: bool,
    /// Empty when an alias stands for it.
    pub topic: &'a str,
    /// 0 at QoS 0.
    pub id: u16,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

/// PUBACK, PUBREC, PUBREL or PUBCOMP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ack {
    pub kind: u8,
    pub id: u16,
    pub code: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SubscribeOptions {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: u8,
}

impl<'a> Packet<'a> {
    pub fn parse(raw: Raw<'a>, version: Version) -> Result<Self, Violation> {
        let mut reader = Reader(raw.body);
        if raw.kind == kind::PUBLISH {
            return publish(raw.flags, reader, version).map(Self::Publish);
        }
        let flags_fit = match raw.kind {
            // MQTT 3.1 has no rule against flags that it does not use, and its clients set them.
            _ if version == Version::V31 => true,
            kind::PUBREL | kind::SUBSCRIBE | kind::UNSUBSCRIBE => raw.flags == 0b10,
            _ => raw.flags == 0,
        };
        Violation::malformed("the reserved flags of the fixed header are wrong")
            .unless(flags_fit)?;
        let packet = match raw.kind {
            kind::PUBACK..=kind::PUBCOMP => Self::Ack(ack(raw.kind, &mut reader, version)?),
            kind::SUBSCRIBE => subscribe(&mut reader, version)?,
            kind::UNSUBSCRIBE => {
                let id = packet_id(&mut reader)?;
                read_properties(&mut reader, version, &[])?;
                Self::Unsubscribe {
                    id,
                    filters: filters(&mut reader, |reader| Ok(reader.text()?))?,
                }
            }
            kind::PINGREQ => Self::Ping,
            kind::DISCONNECT => disconnect(&mut reader, version)?,
            kind::CONNECT => return Err(Violation::protocol("CONNECT came a second time")),
            kind::AUTH if version == Version::V5 => {
                return Err(Violation::protocol("AUTH came without a method"));
            }
            0 | kind::AUTH => return Err(Violation::malformed("the packet type is reserved")),
            _ => return Err(Violation::protocol("only a server sends this packet type")),
        };
        reader.finish()?;
        Ok(packet)
    }
}

fn publish(flags: u8, mut reader: Reader<'_>, version: Version) -> Result<Publish<'_>, Violation> {
    let qos = (flags >> 1) & 0b11;
    Violation::malformed("the QoS is 3").unless(qos < 3)?;
    Violation::malformed("DUP is set at QoS 0")
        .unless(qos > 0 || flags & DUP == 0 || version == Version::V31)?;
    let topic = reader.text()?;
    let id = if qos > 0 { packet_id(&mut reader)? } else { 0 };
    let properties = read_properties(&mut reader, version, PUBLISH_PROPERTIES)?;
    Violation::protocol("a client's PUBLISH has a subscription identifier")
        .unless(properties.is_empty() || !properties.has(id::SUBSCRIPTION_ID))?;
    Ok(Publish {
        qos,
        retain: flags & 1 != 0,
        topic,
        id,
        properties,
        payload: reader.0,
    })
}

/// MQTT 5 may leave out the properties, and then a code of 0 too.
fn code_and_properties<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    codes: &[u8],
    allowed: &[u8],
) -> Result<(u8, Properties<'a>), Violation> {
    let mut found = (code::SUCCESS, Properties::default());
    if version == Version::V5 && !reader.is_empty() {
        found.0 = reader.u8()?;
        Violation::protocol("the reason code does not belong in this packet")
            .unless(codes.contains(&found.0))?;
        if !reader.is_empty() {
            found.1 = read_properties(reader, version, allowed)?;
        }
    }
    Ok(found)
}

fn ack(kind: u8, reader: &mut Reader<'_>, version: Version) -> Result<Ack, Violation> {
    let codes: &[u8] = match kind {
        kind::PUBACK | kind::PUBREC => &[0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99],
        _ => &[0x00, 0x92],
    };
    let id = packet_id(reader)?;
    let (code, _) = code_and_properties(reader, version, codes, &[id::REASON_STRING])?;
    Ok(Ack { kind, id, code })
}

fn disconnect<'a>(reader: &mut Reader<'a>, version: Version) -> Result<Packet<'a>, Violation> {
    let codes = [
        0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99,
    ];
    let allowed = [id::SESSION_EXPIRY, id::REASON_STRING, id::SERVER_REFERENCE];
    let (code, properties) = code_and_properties(reader, version, &codes, &allowed)?;
    Ok(Packet::Disconnect {
        code,
        session_expiry_s: properties.number(id::SESSION_EXPIRY),
    })
}

fn subscribe<'a>(reader: &mut Reader<'a>, version: Version) -> Result<Packet<'a>, Violation> {
    let id = packet_id(reader)?;
    let properties = read_properties(reader, version, &[id::SUBSCRIPTION_ID])?;
    let reserved = if version == Version::V5 {
        0b1100_0000
    } else {
        0b1111_1100
    };
    let filters = filters(reader, |reader| {
        let (filter, bits) = (reader.text()?, reader.u8()?);
        let options = SubscribeOptions {
            qos: bits & 0b11,
            no_local: bits & 0b100 != 0,
            retain_as_published: bits & 0b1000 != 0,
            retain_handling: (bits >> 4) & 0b11,
        };
        Violation::malformed("reserved subscription options are set")
            .unless(bits & reserved == 0)?;
        Violation::protocol("a subscription's QoS is 3").unless(options.qos < 3)?;
        Violation::protocol("a subscription's retain handling is 3")
            .unless(options.retain_handling < 3)?;
        Violation::protocol("a shared subscription is no-local")
            .unless(!options.no_local || !filter.starts_with("$share/"))?;
        Ok((filter, options))
    })?;
    Ok(Packet::Subscribe {
        id,
        properties,
        filters,
    })
}

fn filters<'a, T>(
    reader: &mut Reader<'a>,
    read: impl Fn(&mut Reader<'a>) -> Result<T, Violation>,
) -> Result<Vec<T>, Violation> {
    Violation::protocol("the packet has no topic filter").unless(!reader.is_empty())?;
    let mut filters = Vec::new();
    while !reader.is_empty() {
        Violation::new(code::QUOTA, "the packet has more than 65,535 filters")
            .unless(filters.len() < u16::MAX.into())?;
        filters.push(read(reader)?);
    }
    Ok(filters)
}

#[cfg(test)]
mod tests {
    use super::{super::Connect, *};

    fn stream() -> Vec<u8> {
        let long = [&[0x30, 0xc8, 0x01, 0, 1, b't', 0][..], &[7; 196]].concat();
        let publish = [0x32, 13, 0, 1, b't', 0, 9, 5, 0x02, 0, 0, 0, 60, b'h', b'i'];
        [
            &publish[..],
            &[0xc0, 0],
            &long,
            &[0x82, 9, 0, 1, 2, 0x0b, 5, 0, 1, b'#', 1],
            &[0x40, 2, 0, 3],
        ]
        .concat()
    }

    fn packets(chunks: &[&[u8]]) -> Vec<String> {
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for chunk in chunks {
            buffer.extend_from_slice(chunk);
            let mut rest = &buffer[..];
            while let Some(raw) = Raw::split(&mut rest, 1000).unwrap() {
                found.push(format!("{:?}", Packet::parse(raw, Version::V5).unwrap()));
            }
            buffer = rest.to_vec();
        }
        found
    }

    #[test]
    fn a_stream_gives_the_same_packets_wherever_it_is_split() {
        let stream = stream();
        let whole = packets(&[&stream]);
        assert_eq!(whole.len(), 5);
        for at in 0..stream.len() {
            assert_eq!(packets(&[&stream[..at], &stream[at..]]), whole);
        }
        assert_eq!(packets(&stream.chunks(1).collect::<Vec<_>>()), whole);
    }

    #[test]
    fn a_packet_over_the_limit_is_refused_by_its_header() {
        assert_eq!(Raw::split(&mut &[0x30, 98][..], 100), Ok(None));
        assert_eq!(
            Raw::split(&mut &[0x30, 99][..], 100).unwrap_err().code,
            code::TOO_LARGE
        );
    }

    #[test]
    fn damaged_packets_are_read_or_refused() {
        let connect =
            b"\x10\x1e\0\x04MQTT\x05\xc6\0\x3c\x03\x21\0\x05\0\x01c\0\0\x01t\0\x01p\0\x01u\0\0";
        let mut random = fastrand::Rng::with_seed(5);
        let (mut read, mut refused) = (0, 0);
        for _ in 0..20_000 {
            let mut bytes = [&connect[..], &stream()].concat();
            for _ in 0..3 {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            let mut rest = &bytes[..];
            while let Ok(Some(raw)) = Raw::split(&mut rest, 1000) {
                let version = [Version::V31, Version::V311, Version::V5][random.usize(..3)];
                let is_read =
                    Packet::parse(raw, version).is_ok() || Connect::parse(raw.body).is_ok();
                *(if is_read { &mut read } else { &mut refused }) += 1;
            }
        }
        assert!(
            read > 10_000 && refused > 10_000,
            "{read} read, {refused} refused"
        );
    }
}
