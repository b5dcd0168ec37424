//! The protocol's reference frames.

use pith_wire::{Body, Code, Connect, Frame, Packet, QoS, Subscriptions};
use serde_json::Value;

fn vectors(group: &str) -> Vec<(Value, Vec<u8>)> {
    let all: Value = serde_json::from_str(include_str!("../../../wire-vectors.json")).unwrap();
    let bytes = |vector: &Value| hex::decode(vector["hex"].as_str().unwrap()).unwrap();
    let vectors = all[group].as_array().unwrap().iter();
    vectors.map(|it| (it.clone(), bytes(it))).collect()
}

fn emitted(packet: Packet) -> Vec<u8> {
    let mut bytes = vec![0; packet.body.frame_len()];
    packet.emit(&mut bytes).unwrap();
    bytes
}

#[test]
fn publishes() {
    let vectors = vectors("publish");
    for (vector, bytes) in vectors {
        let packet = Frame::parse(&bytes).unwrap().packet().unwrap();
        let Body::Publish(publish) = packet.body else {
            panic!("{packet:?}")
        };
        assert_eq!(vector["seq"], packet.seq);
        assert_eq!(vector["node"], packet.node);
        assert_eq!(vector["qos"], publish.qos as u8);
        assert!(publish.topic.is_empty() || vector["topic"] == publish.topic);
        assert_eq!(emitted(packet), bytes);
    }
}

#[test]
fn control_frames() {
    let vectors = vectors("control");
    let connect = Connect {
        clean_start: true,
        keep_alive_s: 300,
        client_id: "room-7",
        user: "ann",
        password: "pw",
        ..Connect::default()
    };
    let expected = [
        (1, Body::Connect(connect)),
        (
            1,
            Body::ConnAck {
                code: Code::SUCCESS,
                session_present: false,
                long_messages: false,
            },
        ),
        (
            1,
            Body::ConnAck {
                code: Code::BAD_LOGIN,
                session_present: false,
                long_messages: false,
            },
        ),
        (
            2,
            Body::Subscribe(Subscriptions::new(&[(
                "rooms/7/thermostat",
                QoS::AtLeastOnce,
            )])),
        ),
        (2, Body::SubAck(&[1])),
        (3, Body::PubAck(Code::SUCCESS)),
        (4, Body::PubRec(Code::SUCCESS)),
        (4, Body::PubRel(Code::SUCCESS)),
        (4, Body::PubComp(Code::SUCCESS)),
        (5, Body::Ping),
        (5, Body::Pong),
        (6, Body::Disconnect(Code::SUCCESS)),
    ];
    assert_eq!(vectors.len(), expected.len());
    for ((_, bytes), (seq, body)) in vectors.iter().zip(expected) {
        let packet = Packet { seq, node: 7, body };
        assert_eq!(Frame::parse(bytes).unwrap().packet(), Ok(packet));
        assert_eq!(&emitted(packet), bytes);
    }
}

#[test]
fn only_a_bad_length_or_crc_is_refused_at_this_level() {
    let vectors = vectors("rejected");
    for (vector, bytes) in vectors {
        let found = Frame::parse(&bytes).and_then(|frame| frame.packet()).err();
        let expected = vector["reason"]
            .as_str()
            .filter(|reason| ["length", "crc"].contains(reason));
        assert_eq!(found.map(|error| error.reason()), expected, "{vector}");
    }
}
