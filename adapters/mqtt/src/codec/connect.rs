//! Reads CONNECT, which decides the version that all later packets are read in.

use pith_plugin::properties::{self as id, Properties, Reader};

use super::{Version, Violation, checks::read_properties, code};

/// Mosquitto sets it in the protocol level when it connects as a bridge.
const BRIDGE: u8 = 0x80;

const RESERVED: u8 = 1 << 0;
const CLEAN_START: u8 = 1 << 1;
const WILL: u8 = 1 << 2;
const WILL_QOS: u8 = 0b11 << 3;
const WILL_RETAIN: u8 = 1 << 5;
const PASSWORD: u8 = 1 << 6;
const USER_NAME: u8 = 1 << 7;

const CONNECT_PROPERTIES: &[u8] = &[
    id::SESSION_EXPIRY,
    id::RECEIVE_MAXIMUM,
    id::MAXIMUM_PACKET_SIZE,
    id::TOPIC_ALIAS_MAXIMUM,
    id::REQUEST_RESPONSE_INFO,
    id::REQUEST_PROBLEM_INFO,
    id::AUTH_METHOD,
    id::AUTH_DATA,
];
const WILL_PROPERTIES: &[u8] = &[
    id::WILL_DELAY,
    id::PAYLOAD_FORMAT,
    id::MESSAGE_EXPIRY,
    id::CONTENT_TYPE,
    id::RESPONSE_TOPIC,
    id::CORRELATION_DATA,
];

/// Has no `Debug`, so that the password cannot reach a log.
pub struct Connect<'a> {
    pub is_bridge: bool,
    pub clean_start: bool,
    pub keep_alive_s: u16,
    pub properties: Properties<'a>,
    pub client: &'a str,
    pub will: Option<LastWill<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

pub struct LastWill<'a> {
    pub qos: u8,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub topic: &'a str,
    pub payload: &'a [u8],
}

impl<'a> Connect<'a> {
    /// Reads only as far as the version, which decides how any refusal is worded.
    pub fn version(body: &[u8]) -> Result<Version, Violation> {
        protocol(&mut Reader(body)).map(|(version, _)| version)
    }

    pub fn parse(body: &'a [u8]) -> Result<Self, Violation> {
        let mut reader = Reader(body);
        let (version, is_bridge) = protocol(&mut reader)?;
        let mut flags = reader.u8()?;
        if version == Version::V31 {
            // MQTT 3.1 has no rule against flags that it does not use.
            flags &= match flags & WILL {
                0 => !(RESERVED | WILL_QOS | WILL_RETAIN),
                _ => !RESERVED,
            };
        }
        let has = |flag: u8| flags & flag != 0;
        Violation::malformed("the reserved connect flag is set").unless(!has(RESERVED))?;
        Violation::malformed("the will's QoS is 3").unless(flags & WILL_QOS != WILL_QOS)?;
        Violation::malformed("a will's flags are set without a will")
            .unless(has(WILL) || !has(WILL_QOS | WILL_RETAIN))?;
        Violation::malformed("there is a password without a user name")
            .unless(version == Version::V5 || has(USER_NAME) || !has(PASSWORD))?;
        let keep_alive_s = reader.u16()?;
        let properties = read_properties(&mut reader, version, CONNECT_PROPERTIES)?;
        Violation::protocol("there is authentication data without a method")
            .unless(properties.has(id::AUTH_METHOD) || !properties.has(id::AUTH_DATA))?;
        let client = reader.text()?;
        let will = has(WILL).then(|| {
            Ok::<_, Violation>(LastWill {
                qos: (flags & WILL_QOS) >> WILL_QOS.trailing_zeros(),
                retain: has(WILL_RETAIN),
                properties: read_properties(&mut reader, version, WILL_PROPERTIES)?,
                topic: reader.text()?,
                payload: reader.binary()?,
            })
        });
        let will = will.transpose()?;
        // MQTT 3.1 lets the packet end before a name or a password that its flags announce.
        let follows = |flag: u8, reader: &Reader<'_>| {
            has(flag) && !(version == Version::V31 && reader.is_empty())
        };
        let user = follows(USER_NAME, &reader)
            .then(|| reader.text())
            .transpose()?;
        let password = follows(PASSWORD, &reader)
            .then(|| reader.binary())
            .transpose()?;
        reader.finish()?;
        Ok(Self {
            is_bridge,
            clean_start: has(CLEAN_START),
            keep_alive_s,
            properties,
            client,
            will,
            user,
            password,
        })
    }
}

fn protocol(reader: &mut Reader<'_>) -> Result<(Version, bool), Violation> {
    let (name, level) = (reader.binary()?, reader.u8()?);
    let version = match (name, level & !BRIDGE) {
        (b"MQIsdp", 3) => Version::V31,
        (b"MQTT", 4) => Version::V311,
        (b"MQTT", 5) if level == 5 => Version::V5,
        (b"MQIsdp" | b"MQTT", _) => {
            return Err(Violation::new(
                code::UNSUPPORTED_VERSION,
                "the protocol level is not 3.1, 3.1.1 or 5",
            ));
        }
        _ => return Err(Violation::malformed("the protocol name is not MQTT")),
    };
    Ok((version, level & BRIDGE != 0))
}
