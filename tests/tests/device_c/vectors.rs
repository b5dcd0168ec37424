//! The vectors of the plain frame.

use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};

#[test]
fn each_publish_is_read_and_written_again_byte_for_byte() {
    for vector in plain_vectors("publish") {
        let expected = unhex(&vector["hex"]);
        let (frame, _) = Frame::parse(&expected).unwrap();
        let setup = Setup {
            node: frame.node,
            first_seq: frame.seq,
            ..UDP
        };
        let mut reader = Agent::listening(setup, 1);
        reader.receive(&expected);
        let event = reader.events.remove(0);
        assert_eq!(
            (event.kind, vector["seq"].as_u64()),
            (Message, Some(event.seq.into()))
        );

        let mut writer = Agent::new(setup);
        let (topic, payload) = (word(event.topic), word(event.payload));
        writer.must(&format!(
            "publish {} {} {topic} {payload}",
            event.message, vector["qos"]
        ));
        writer.poll(0);
        assert_eq!(writer.sent, [expected], "{}", vector["name"]);
    }
}

#[test]
fn a_session_is_the_control_vectors_in_their_order() {
    let frames: Vec<_> = plain_vectors("control")
        .iter()
        .map(|v| unhex(&v["hex"]))
        .collect();
    let [
        connect,
        accepted,
        refused,
        subscribe,
        suback,
        puback,
        pubrec,
        pubrel,
        pubcomp,
        ping,
        pong,
        disconnect,
    ] = frames.try_into().unwrap();
    let mut device = Agent::new(UDP);
    let exchange = |device: &mut Agent, after_ms, answer: &[u8]| {
        device.poll(after_ms);
        device.receive(answer);
        device.take_sent().concat()
    };
    device.must(&format!(
        "connect 300 1 {} {} {}",
        word("room-7"),
        word("ann"),
        word("pw")
    ));
    device.must("listen 1");
    assert_eq!(
        exchange(&mut device, 0, &[refused, accepted].concat()),
        connect
    );
    device.must(&format!("subscribe {} 1", word("rooms/7/thermostat")));
    assert_eq!(exchange(&mut device, 0, &suback), subscribe);
    device.publish(1, 0);
    device.publish(2, 0);
    exchange(&mut device, 0, &[puback, pubrec].concat());
    assert_eq!(exchange(&mut device, 0, &pubcomp), pubrel);
    assert_eq!(exchange(&mut device, 300_000, &pong), ping);
    assert!(device.is_idle());
    device.must("disconnect");
    assert_eq!(exchange(&mut device, 0, &[]), disconnect);
    assert_eq!(
        device.kinds(),
        [Refused, Connected, Subscribed, Published, Published]
    );
}

#[test]
fn a_device_rejects_what_the_gateway_does_but_for_newer_groups() {
    let mut device = Agent::listening(UDP, 16);
    for vector in plain_vectors("rejected") {
        device.receive(&unhex(&vector["hex"]));
        let event = device.events.remove(0);
        let is_damaged = vector["reason"] == "crc" || vector["reason"] == "length";
        assert_eq!(event.kind, if is_damaged { BadFrame } else { Message });
        if vector["reason"] == "schema" {
            let status = device.call(&format!("recode {} {}", event.message, word(event.payload)));
            assert_eq!(
                status == OK,
                vector["name"] == "a byte left over",
                "{vector}"
            );
        }
    }
}
