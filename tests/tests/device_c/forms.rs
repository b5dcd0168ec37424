//! Short, batched and sealed frames: the project's vectors, and the rules around them.

use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::damage::alterations;

pub fn number(vector: &Value, key: &str) -> u32 {
    vector[key].as_u64().unwrap() as u32
}

/// The frame's kind, flags and body, as the library holds them.
fn parts(vector: &Value) -> (u16, u8, Vec<u8>) {
    let kind = number(vector, "id") * 4 + number(vector, "qos");
    let topic = vector["topic"].as_str().unwrap();
    let flags = u8::from(!topic.is_empty()) | u8::from(vector["batch"] == true) << 1;
    let topic = if topic.is_empty() {
        Vec::new()
    } else {
        text(topic)
    };
    (kind as u16, flags, [topic, unhex(&vector["body"])].concat())
}

pub fn write(device: &mut Agent, vector: &Value, seq: u32) -> Vec<u8> {
    let (kind, flags, body) = parts(vector);
    device.must(&format!("frame {kind} {flags} {seq} {}", word(body)));
    device.take_sent().concat()
}

fn short(setup: Setup) -> Agent {
    let mut device = Agent::new(setup);
    device.must("short");
    device
}

pub fn sealed(node: u16, counter: u32) -> Agent {
    let mut device = Agent::new(Setup { node, ..UDP });
    device.must(&format!(
        "sealed {} {counter}",
        word(unhex(&VECTORS["master_key"]))
    ));
    device
}

pub fn frame(name: &str) -> Vec<u8> {
    let vector = rows(&VECTORS, "sealed").iter().find(|v| v["name"] == name);
    unhex(&vector.unwrap()["frame"])
}

/// In the session of the vectors.
pub fn in_session() -> Agent {
    let mut device = sealed(NODE, 70_000);
    device.must("connect 30 1");
    device.must("listen 4");
    device.poll(0);
    assert_eq!(device.take_sent(), [frame("CONNECT")]);
    device.receive(&frame("CONNACK"));
    assert_eq!(device.kinds(), [Connected]);
    device
}

#[test]
fn short_frames_match_their_vectors() {
    for vector in rows(&VECTORS, "short") {
        for (setup, key) in [(UDP, "frame"), (TCP, "prefixed")] {
            let node = number(vector, "node") as u16;
            let (mut device, expected) = (short(Setup { node, ..setup }), unhex(&vector[key]));
            assert_eq!(
                write(&mut device, vector, number(vector, "seq")),
                expected,
                "{vector}"
            );
            let (kind, _, body) = parts(vector);
            if vector["batch"] == true
                || ["CONNECT", "SUBSCRIBE"]
                    .map(Value::from)
                    .contains(&vector["name"])
            {
                continue;
            }
            device.must("spy");
            assert!(device.receive(&expected));
            let read = device.frames.remove(0);
            assert_eq!(
                (read.0, read.1 as u8, read.2),
                (kind, number(vector, "seq") as u8, body)
            );
        }
    }
}

#[test]
fn bad_and_altered_short_frames_are_dropped() {
    let mut device = short(UDP);
    device.must("spy");
    let bad = rows(&VECTORS, "bad_frames")
        .iter()
        .map(|v| unhex(&v["frame"]));
    for frame in bad.chain(alterations(&unhex(&VECTORS["short"][0]["frame"]))) {
        device.receive(&frame);
        assert_eq!(device.frames, [], "{frame:02x?}");
    }
}

#[test]
fn all_but_the_last_frame_of_a_datagram_have_a_prefix_and_the_limit_is_exact() {
    let mut device = short(Setup {
        transmit: 43,
        ..UDP
    });
    (1..=4).for_each(|n| device.publish(0, n));
    device.poll(0);
    let sent = device.take_sent();
    assert_eq!(sent.iter().map(Vec::len).collect::<Vec<_>>(), [43, 13]);
    assert_eq!([&sent[0][..3], &sent[0][15..18]], [[0xFF, 13, 0x81]; 2]);
    device.must("spy");
    device.receive(&sent[0]);
    assert_eq!(device.frames, [1, 2, 3].map(|n| (4, n, reading(n.into()))));
}

#[test]
fn batches_match_their_vectors() {
    let mut device = Agent::new(UDP);
    for vector in rows(&VECTORS, "batches") {
        let layout: Vec<u8> = serde_json::from_value(vector["layout"].clone()).unwrap();
        let readings: Vec<_> = rows(vector, "readings")
            .iter()
            .map(|r| word(unhex(r)))
            .collect();
        device.must(&format!(
            "columns {} {} {}",
            word(layout),
            readings.len(),
            readings.join(" ")
        ));
        assert_eq!(
            device.take_sent(),
            [unhex(&vector["batch"])],
            "{}",
            vector["name"]
        );
    }
}

#[test]
fn a_batch_leaves_when_full_or_old_and_takes_a_number_for_each_reading() {
    let mut device = short(Setup {
        first_seq: 9,
        ..TCP
    });
    device.must("batch 1 1 4 300 256");
    for reading in rows(&VECTORS["batches"][0], "readings") {
        device.poll(1);
        assert_eq!(device.sent.len(), 0);
        device.must(&format!("add {} {}", device.now, word(unhex(reading))));
    }
    device.poll(0);
    let vector = rows(&VECTORS, "short").iter().find(|v| v["batch"] == true);
    assert_eq!(device.take_sent(), [unhex(&vector.unwrap()["prefixed"])]);
    assert_eq!(device.try_add(5), OK);
    assert_eq!(device.poll(299), 1);
    device.poll(1);
    assert_eq!(device.take_sent()[0][2..6], [0x91, 7, 0, 13]);
}

#[test]
fn a_batch_never_outgrows_the_link() {
    let mut device = short(Setup {
        transmit: 51,
        ..UDP
    });
    device.must("batch 1 0 255 1000 4096");
    (0..200).for_each(|n| assert_eq!(device.try_add(n * n), OK));
    device.must("flush");
    device.poll(0);
    assert!(device.sent.iter().all(|datagram| datagram.len() <= 51));
    let readings = |datagram: &Vec<u8>| {
        if datagram[0] == 0x80 {
            usize::from(datagram[6])
        } else {
            1
        }
    };
    assert_eq!(device.sent.iter().map(readings).sum::<usize>(), 200);
    assert!(device.sent.len() < 25);
}

#[test]
fn counted_and_echoed_frames_match_their_vectors() {
    for vector in rows(&VECTORS, "sealed") {
        if vector["direction"] == "up" && vector["envelope"] != "session" {
            let counter = number(vector, "counter");
            let mut device = sealed(number(vector, "node") as u16, counter + 1);
            assert_eq!(
                write(&mut device, vector, counter),
                unhex(&vector["frame"]),
                "{vector}"
            );
        }
    }
}

#[test]
fn a_sealed_session_matches_its_vectors_and_takes_no_replay() {
    let mut device = in_session();
    device.publish(1, 0);
    device.must(&format!("subscribe {} 1", word("rooms/7/thermostat")));
    device.poll(0);
    assert!(device.take_sent()[0].ends_with(&frame("SUBSCRIBE")));
    for name in ["PUBACK for a quota", "PUBACK", "SUBACK", "a command"] {
        device.receive(&frame(name));
    }
    assert_eq!(device.events[3].payload, [1, 1, 0xA4, 3]);
    assert_eq!(device.kinds(), [Deferred, Published, Subscribed, Message]);
    assert_eq!(device.take_sent(), [frame("its PUBACK")]);
    for name in [
        "CONNACK",
        "a command",
        "SUBACK",
        "CONNACK for a spent counter",
    ] {
        device.receive(&frame(name));
    }
    assert_eq!((device.kinds(), device.sent.len()), (vec![], 0));
    device.receive(&frame("the command again"));
    assert_eq!(device.kinds(), []);
    assert_ne!(device.take_sent()[0], frame("its PUBACK"));
    device.receive(&frame("DISCONNECT"));
    assert_eq!(device.kinds(), [Disconnected]);
}

#[test]
fn a_sealed_device_takes_nothing_altered_unsealed_or_from_an_earlier_boot() {
    let mut device = in_session();
    device.must("spy");
    let unsealed = rows(&VECTORS, "short")
        .iter()
        .flat_map(|v| [v.get("plain"), v.get("frame")]);
    let altered = ["a command", "DISCONNECT"].map(|name| alterations(&frame(name)));
    for frame in unsealed.flatten().map(unhex).chain(altered.concat()) {
        device.receive(&frame);
    }
    assert_eq!((device.frames.len(), device.sent.len()), (0, 0));

    let mut rebooted = sealed(NODE, device.stored[0]);
    rebooted.must("connect 30 1");
    rebooted.must("spy");
    rebooted.poll(0);
    for name in ["CONNACK", "a command", "DISCONNECT"] {
        rebooted.receive(&frame(name));
    }
    assert_eq!(rebooted.frames, []);
}

#[test]
fn a_spent_connect_is_sent_again_under_a_new_counter() {
    let mut device = sealed(NODE, 5);
    device.must("connect 30 1");
    device.poll(0);
    device.poll(700);
    device.receive(&frame("CONNACK for a spent counter"));
    device.poll(1400);
    assert_eq!(device.sent[0], device.sent[1]);
    assert_eq!(
        device.sent.iter().map(|frame| frame[2]).collect::<Vec<_>>(),
        [5, 5, 6]
    );
}

#[test]
fn a_spent_subscribe_is_sent_again_under_a_new_counter() {
    let mut device = in_session();
    device.must(&format!("subscribe {} 1", word("rooms/7/thermostat")));
    device.poll(0);
    // A SUBACK with 0x91 for counter 70,001, as the session's first envelope.
    let key = word(unhex(&VECTORS["keys"][0]["down"]));
    device.must(&format!(
        "encrypt {key} 000111709a0b1c2d3e00000001 f807011171 91"
    ));
    let refusal = device.take_sent().remove(1);
    device.receive(&refusal);
    device.poll(0);
    assert_eq!(device.take_sent(), [frame("SUBSCRIBE")]);
    assert_eq!(device.kinds(), []);
}

#[test]
fn no_counter_is_used_before_a_higher_one_is_stored_or_after_the_last() {
    let mut device = sealed(NODE, 0);
    device.must("storage 0");
    device.publish(1, 0);
    device.poll(0);
    assert_eq!((device.kinds(), device.sent.len()), (vec![SealFailed], 0));
    device.must("storage 1");
    device.poll(700);
    assert_eq!((device.stored.clone(), device.sent.len()), (vec![256], 1));

    let mut device = sealed(NODE, u32::MAX - 1);
    for n in 0..3 {
        device.publish(0, n);
        device.poll(0);
    }
    assert_eq!(
        (device.stored.clone(), device.sent.len()),
        (vec![u32::MAX], 1)
    );
    assert_eq!(device.kinds(), [SealFailed, SealFailed]);
}

#[test]
fn a_disconnect_for_a_frame_older_than_the_session_is_checked_by_one_ping() {
    let mut device = sealed(NODE, 69_999);
    device.must("connect 0 1");
    device.publish(1, 0);
    device.poll(0);
    device.receive(&frame("CONNACK"));
    device.poll(0);
    let key = word(unhex(&VECTORS["keys"][0]["down"]));
    device.must(&format!(
        "encrypt {key} 0001116f000d87000000000000 fd07efa20487 -"
    ));
    let disconnect = device.take_sent().pop().unwrap();
    (0..3).for_each(|_| assert!(device.receive(&disconnect)));
    let [ping] = device.take_sent().try_into().unwrap();
    assert_eq!(
        (ping[0], device.kinds()),
        (frame("PING")[0], vec![Connected])
    );
}
