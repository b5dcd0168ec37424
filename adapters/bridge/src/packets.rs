//! Reads and writes both versions of MQTT with rumqttc, and shows all packets as those of MQTT 5.
//!
//! rumqttc's event loop is not used, because it numbers packets itself and answers PUBREC at once,
//! and a bridge must wait for the disk before either.

use std::io;

use bytes::{Bytes, BytesMut};
use pith_plugin::properties::{Properties, Reader, put_variable};
use rumqttc::{
    mqttbytes::{self as v3, v4},
    v5::mqttbytes::{self, QoS, v5::*},
};

use crate::config::Protocol;

/// Set in the protocol level of MQTT 3.1.1, this asks the broker not to send our messages back.
const BRIDGE_BIT: u8 = 0x80;

pub fn qos(level: u8) -> QoS {
    mqttbytes::qos(level).unwrap_or(QoS::ExactlyOnce)
}

/// Converts properties as the gateway keeps them, which is as on the wire without their length.
pub fn read_properties(stored: &[u8]) -> PublishProperties {
    let mut bytes = Vec::new();
    put_variable(&mut bytes, stored.len());
    bytes.extend(stored);
    let read = PublishProperties::read(&mut Bytes::from(bytes));
    read.ok().flatten().unwrap_or_default()
}

/// The opposite of [`read_properties`], for the properties that travel with a message.
pub fn write_properties(properties: PublishProperties) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    let written = properties.write(&mut bytes);
    let mut rest = Reader(&bytes);
    match (written, rest.variable()) {
        (Ok(()), Ok(_length)) => Properties(rest.0).forwarded().into(),
        _ => Vec::new(),
    }
}

#[derive(Clone, Copy)]
pub struct Codec {
    pub protocol: Protocol,
    pub can_echo: bool,
}

impl Codec {
    /// `None` until a whole packet has come.
    pub fn read(self, input: &mut BytesMut, max_bytes: u32) -> io::Result<Option<Packet>> {
        match self.protocol {
            Protocol::V5 => match Packet::read(input, Some(max_bytes)) {
                Err(mqttbytes::Error::InsufficientBytes(_)) => Ok(None),
                outcome => outcome.map(Some).map_err(io::Error::other),
            },
            Protocol::V3 => match v4::Packet::read(input, max_bytes as usize) {
                Err(v3::Error::InsufficientBytes(_)) => Ok(None),
                outcome => upgrade(outcome.map_err(io::Error::other)?).map(Some),
            },
        }
    }

    pub fn write(self, packet: Packet, output: &mut BytesMut) -> io::Result<()> {
        // rumqttc patches a CONNECT at offsets from the start of its buffer, so that must be empty.
        let mut bytes = BytesMut::new();
        if self.protocol == Protocol::V5 {
            packet.write(&mut bytes, None).map_err(io::Error::other)?;
        } else {
            let is_connect = matches!(packet, Packet::Connect(..));
            downgrade(packet)?
                .write(&mut bytes, usize::MAX)
                .map_err(io::Error::other)?;
            let name = is_connect.then(|| bytes.windows(4).position(|word| word == b"MQTT"));
            if let Some(name) = name.flatten().filter(|_| self.can_echo) {
                bytes[name + 4] |= BRIDGE_BIT;
            }
        }
        output.extend_from_slice(&bytes);
        Ok(())
    }
}

pub fn unexpected() -> io::Error {
    io::Error::other("a packet came out of turn; is this an MQTT broker?")
}

fn upgrade(packet: v4::Packet) -> io::Result<Packet> {
    Ok(match packet {
        v4::Packet::ConnAck(v4::ConnAck {
            code: v4::ConnectReturnCode::Success,
            session_present,
        }) => Packet::ConnAck(ConnAck {
            session_present,
            code: ConnectReturnCode::Success,
            properties: None,
        }),
        v4::Packet::ConnAck(refusal) => return Err(refused(refusal.code)),
        v4::Packet::Publish(publish) => Packet::Publish(Publish {
            dup: publish.dup,
            qos: qos(publish.qos as u8),
            retain: publish.retain,
            topic: publish.topic.into(),
            pkid: publish.pkid,
            payload: publish.payload,
            properties: None,
        }),
        v4::Packet::PubAck(answer) => Packet::PubAck(PubAck::new(answer.pkid, None)),
        v4::Packet::PubRec(answer) => Packet::PubRec(PubRec::new(answer.pkid, None)),
        v4::Packet::PubRel(answer) => Packet::PubRel(PubRel::new(answer.pkid, None)),
        v4::Packet::PubComp(answer) => Packet::PubComp(PubComp::new(answer.pkid, None)),
        v4::Packet::SubAck(answer) => {
            let code = |code| match code {
                v4::SubscribeReasonCode::Success(granted) => {
                    SubscribeReasonCode::Success(qos(granted as u8))
                }
                v4::SubscribeReasonCode::Failure => SubscribeReasonCode::Failure,
            };
            let return_codes = answer.return_codes.into_iter().map(code).collect();
            Packet::SubAck(SubAck {
                pkid: answer.pkid,
                return_codes,
                properties: None,
            })
        }
        v4::Packet::UnsubAck(answer) => Packet::UnsubAck(UnsubAck {
            pkid: answer.pkid,
            reasons: Vec::new(),
            properties: None,
        }),
        v4::Packet::PingResp => Packet::PingResp(PingResp),
        _ => return Err(unexpected()),
    })
}

pub fn refused(code: impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("the broker refused the connection: {code:?}"))
}

fn downgrade(packet: Packet) -> io::Result<v4::Packet> {
    let old = |qos: QoS| v3::qos(qos as u8).unwrap_or(v3::QoS::ExactlyOnce);
    Ok(match packet {
        Packet::Connect(connect, _, login) => v4::Packet::Connect(v4::Connect {
            keep_alive: connect.keep_alive,
            clean_session: connect.clean_start,
            login: login.map(|login| v4::Login::new(login.username, login.password)),
            ..v4::Connect::new(connect.client_id)
        }),
        Packet::Publish(publish) => v4::Packet::Publish(v4::Publish {
            dup: publish.dup,
            qos: old(publish.qos),
            retain: publish.retain,
            topic: String::from_utf8_lossy(&publish.topic).into(),
            pkid: publish.pkid,
            payload: publish.payload,
        }),
        Packet::PubAck(answer) => v4::Packet::PubAck(v4::PubAck::new(answer.pkid)),
        Packet::PubRec(answer) => v4::Packet::PubRec(v4::PubRec::new(answer.pkid)),
        Packet::PubRel(answer) => v4::Packet::PubRel(v4::PubRel::new(answer.pkid)),
        Packet::PubComp(answer) => v4::Packet::PubComp(v4::PubComp::new(answer.pkid)),
        Packet::Subscribe(Subscribe { pkid, filters, .. }) => {
            let filter = |filter: Filter| v4::SubscribeFilter::new(filter.path, old(filter.qos));
            v4::Packet::Subscribe(v4::Subscribe {
                pkid,
                filters: filters.into_iter().map(filter).collect(),
            })
        }
        Packet::Unsubscribe(Unsubscribe { pkid, filters, .. }) => {
            v4::Packet::Unsubscribe(v4::Unsubscribe {
                pkid,
                topics: filters,
            })
        }
        Packet::PingReq(_) => v4::Packet::PingReq,
        _ => return Err(unexpected()),
    })
}
