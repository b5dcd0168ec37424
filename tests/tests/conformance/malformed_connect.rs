//! CONNECT packets that must be refused: one row each, with the clause that it breaks.

use pith_tests::mqtt::frame;

use crate::malformed::{EITHER, MALFORMED, PROTOCOL};
use crate::peer::*;

const BAD_ID: &[u8] = &[0x81, 0x85];
const BAD_TOPIC: &[u8] = &[0x81, 0x82, 0x90];

/// What is wrong, the clause, the connect flags, all that follows the keep-alive, and the reason
/// codes that fit.
type Row5 = (&'static str, &'static str, u8, &'static [u8], &'static [u8]);

#[rustfmt::skip]
const MQTT_5: &[Row5] = &[
    ("reserved flag", "3.1.2-3", 0x03, b"\0\0\x01c", MALFORMED),
    ("will QoS without a will", "3.1.2-11", 0x0A, b"\0\0\x01c", EITHER),
    ("will retain without a will", "3.1.2-13", 0x22, b"\0\0\x01c", EITHER),
    ("will at QoS 3", "3.1.2-12", 0x1E, b"\0\0\x01c\0\0\x01w\0\0", MALFORMED),
    ("will flag without a will", "3.1.2-9", 0x06, b"\0\0\x01c", MALFORMED),
    ("will without a payload", "3.1.2-9", 0x06, b"\0\0\x01c\0\0\x01w", MALFORMED),
    ("will topic not UTF-8", "3.1.3-11", 0x06, b"\0\0\x01c\0\0\x01\xFF\0\0", MALFORMED),
    ("will topic with NUL", "1.5.4-2", 0x06, b"\0\0\x01c\0\0\x01\0\0\0", MALFORMED),
    ("will topic with a wildcard", "4.7.0-1", 0x06, b"\0\0\x01c\0\0\x01#\0\0", BAD_TOPIC),
    ("empty will topic", "4.7.3-1", 0x06, b"\0\0\x01c\0\0\0\0\0", BAD_TOPIC),
    ("topic alias in a will", "2.2.2.2", 0x06, b"\0\0\x01c\x03\x23\0\x01\0\x01w\0\0", MALFORMED),
    ("two will delays", "3.1.3.2.2", 0x06, b"\0\0\x01c\x0A\x18\0\0\0\0\x18\0\0\0\0\0\x01w\0\0", PROTOCOL),
    ("user flag without a user", "3.1.2-17", 0x82, b"\0\0\x01c", MALFORMED),
    ("user without its flag", "3.1.2-16", 0x02, b"\0\0\x01c\0\x01u", MALFORMED),
    ("user not UTF-8", "3.1.3-12", 0x82, b"\0\0\x01c\0\x01\xFF", MALFORMED),
    ("user with NUL", "1.5.4-2", 0x82, b"\0\0\x01c\0\x01\0", MALFORMED),
    ("password flag without a password", "3.1.2-19", 0xC2, b"\0\0\x01c\0\x01u", MALFORMED),
    ("password without its flag", "3.1.2-18", 0x82, b"\0\0\x01c\0\x01u\0\x01p", MALFORMED),
    ("no client id", "3.1.3-3", 0x02, b"\0", MALFORMED),
    ("client id not UTF-8", "3.1.3-4", 0x02, b"\0\0\x01\xFF", BAD_ID),
    ("client id with NUL", "1.5.4-2", 0x02, b"\0\0\x01\0", BAD_ID),
    ("unknown property", "2.2.2.2", 0x02, b"\x02\x7F\0\0\x01c", MALFORMED),
    ("property of another packet", "2.2.2.2", 0x02, b"\x02\x01\0\0\x01c", MALFORMED),
    ("two session expiries", "3.1.2.11.2", 0x02, b"\x0A\x11\0\0\0\0\x11\0\0\0\0\0\x01c", PROTOCOL),
    ("receive maximum 0", "3.1.2.11.3", 0x02, b"\x03\x21\0\0\0\x01c", PROTOCOL),
    ("maximum packet size 0", "3.1.2.11.4", 0x02, b"\x05\x27\0\0\0\0\0\x01c", PROTOCOL),
    ("request response information 2", "3.1.2.11.6", 0x02, b"\x02\x19\x02\0\x01c", PROTOCOL),
    ("request problem information 2", "3.1.2.11.7", 0x02, b"\x02\x17\x02\0\x01c", PROTOCOL),
    ("authentication data without a method", "3.1.2.11.10", 0x02, b"\x03\x16\0\0\0\x01c", PROTOCOL),
];

/// What is wrong, the clause of 3.1.1, the connect flags, and the payload.
#[rustfmt::skip]
const MQTT_3: &[(&str, &str, u8, &[u8])] = &[
    ("reserved flag", "3.1.2-3", 0x03, b"\0\x01c"),
    ("will QoS without a will", "3.1.2-13", 0x0A, b"\0\x01c"),
    ("will retain without a will", "3.1.2-15", 0x22, b"\0\x01c"),
    ("will at QoS 3", "3.1.2-14", 0x1E, b"\0\x01c\0\x01w\0\0"),
    ("will flag without a will", "3.1.2-9", 0x06, b"\0\x01c"),
    ("will without its flag", "3.1.2-11", 0x02, b"\0\x01c\0\x01w\0\0"),
    ("will topic not UTF-8", "3.1.3-10", 0x06, b"\0\x01c\0\x01\xFF\0\0"),
    ("will topic with a wildcard", "4.7.1-1", 0x06, b"\0\x01c\0\x01#\0\0"),
    ("empty will topic", "4.7.3-1", 0x06, b"\0\x01c\0\0\0\0"),
    ("user flag without a user", "3.1.2-19", 0x82, b"\0\x01c"),
    ("user without its flag", "3.1.2-18", 0x02, b"\0\x01c\0\x01u"),
    ("user not UTF-8", "3.1.3-11", 0x82, b"\0\x01c\0\x01\xFF"),
    ("password flag without a password", "3.1.2-21", 0xC2, b"\0\x01c\0\x01u"),
    ("password without its flag", "3.1.2-20", 0x82, b"\0\x01c\0\x01u\0\x01p"),
    ("password without a user", "3.1.2-22", 0x42, b"\0\x01c\0\x01p"),
    ("no client id", "3.1.3-3", 0x02, b""),
    ("client id not UTF-8", "3.1.3-4", 0x02, b"\0\x01\xFF"),
    ("client id with NUL", "1.5.3-2", 0x02, b"\0\x01\0"),
];

fn connect(level: u8, flags: u8, rest: &[u8]) -> Vec<u8> {
    frame(
        0x10,
        &[b"\0\x04MQTT", &[level, flags, 0, 60][..], rest].concat(),
    )
}

#[test]
fn each_bad_mqtt_5_connect_gets_a_connack_with_its_reason() {
    let peer = Peer::start();
    let mut wrong = Vec::new();
    for &(what, clause, flags, rest, codes) in MQTT_5 {
        let mut client = peer.open(V5);
        client.send_bytes(&connect(5, flags, rest));
        match client.try_recv() {
            Some(Packet::ConnAck(ack)) if codes.contains(&ack.code) && !ack.session_present => {
                assert_eq!(client.try_recv(), None, "{what}");
            }
            got => wrong.push(format!("{what} ({clause}): {got:02x?}, not {codes:02x?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_bad_mqtt_3_connect_ends_the_connection_without_a_connack() {
    let peer = Peer::start();
    let mut wrong = Vec::new();
    for &(what, clause, flags, payload) in MQTT_3 {
        let mut client = peer.open(V311);
        client.send_bytes(&connect(4, flags, payload));
        if let Some(got) = client.try_recv() {
            wrong.push(format!("{what} ({clause}): {got:02x?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_is_not_an_mqtt_connect_is_not_accepted() {
    let peer = Peer::start();
    let rows = [
        (
            "another protocol name",
            frame(0x10, b"\0\x04mqtt\x04\x02\0\0\0\x01c"),
        ),
        (
            "the old name at level 4",
            frame(0x10, b"\0\x06MQIsdp\x04\x02\0\0\0\x01c"),
        ),
        (
            "flags in the first byte",
            frame(0x11, b"\0\x04MQTT\x04\x02\0\0\0\x01c"),
        ),
        ("an empty body", frame(0x10, b"")),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
    ];
    for (what, bytes) in rows {
        let mut client = peer.open(V311);
        client.send_bytes(&bytes);
        // "Unacceptable protocol version" is the one answer that may come first.
        if let Some(got) = client.try_recv() {
            assert!(
                matches!(&got, Packet::ConnAck(ack) if ack.code == 1),
                "{what}: {got:?}"
            );
            assert_eq!(client.try_recv(), None, "{what}");
        }
    }
}
