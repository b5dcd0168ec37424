//! Packets that end an accepted connection: one row each, with the clause that it breaks.

use pith_tests::mqtt::frame;

use crate::peer::*;

pub const MALFORMED: &[u8] = &[0x81];
pub const PROTOCOL: &[u8] = &[0x82];
/// The specification forbids the packet, without saying which kind of error it is.
pub const EITHER: &[u8] = &[0x81, 0x82];
const BAD_TOPIC: &[u8] = &[0x81, 0x82, 0x90];
const BAD_FILTER: &[u8] = &[0x81, 0x82, 0x8F];
const BAD_ALIAS: &[u8] = &[0x94];

/// What is wrong, the clause, the first byte, the body, and the reason codes that fit.
type Row5 = (&'static str, &'static str, u8, &'static [u8], &'static [u8]);

#[rustfmt::skip]
const MQTT_5: &[Row5] = &[
    ("packet type 0", "2.1.2", 0x00, b"", EITHER),
    ("CONNACK from a client", "2.1.2", 0x20, b"\0\0\0", EITHER),
    ("SUBACK from a client", "2.1.2", 0x90, b"\0\x01\0\0", EITHER),
    ("UNSUBACK from a client", "2.1.2", 0xB0, b"\0\x01\0\0", EITHER),
    ("PINGRESP from a client", "2.1.2", 0xD0, b"", EITHER),

    ("PUBLISH at QoS 3", "3.3.1-4", 0x36, b"\0\x01t\0\x01\0", MALFORMED),
    ("DUP at QoS 0", "3.3.1-2", 0x38, b"\0\x01t\0", EITHER),
    ("PUBLISH with id 0", "2.2.1-3", 0x32, b"\0\x01t\0\0\0", EITHER),
    ("PUBLISH without a body", "3.3.2-1", 0x30, b"", MALFORMED),
    ("PUBLISH without its id", "2.2.1", 0x32, b"\0\x01t", MALFORMED),
    ("PUBLISH without a property length", "2.2.2-1", 0x30, b"\0\x01t", MALFORMED),
    ("topic longer than its packet", "1.5.4", 0x30, b"\0\x09t\0", MALFORMED),
    ("topic not UTF-8", "1.5.4-1", 0x30, b"\0\x01\xFF\0", MALFORMED),
    ("topic with a surrogate", "1.5.4-1", 0x30, b"\0\x03\xED\xA0\x80\0", MALFORMED),
    ("topic with an overlong character", "1.5.4-1", 0x30, b"\0\x02\xC0\xAF\0", MALFORMED),
    ("topic with NUL", "1.5.4-2", 0x30, b"\0\x03a\0b\0", MALFORMED),
    ("topic with +", "3.3.2-2", 0x30, b"\0\x03a/+\0", BAD_TOPIC),
    ("topic with #", "3.3.2-2", 0x32, b"\0\x02a#\0\x01\0", BAD_TOPIC),
    ("empty topic without an alias", "3.3.2.1", 0x30, b"\0\0\0", PROTOCOL),
    ("topic alias 0", "3.3.2-8", 0x30, b"\0\x01t\x03\x23\0\0", BAD_ALIAS),
    ("topic alias never defined", "3.3.4", 0x30, b"\0\0\x03\x23\0\x01", PROTOCOL),
    ("two topic aliases", "3.3.2.3.4", 0x30, b"\0\x01t\x06\x23\0\x01\x23\0\x01", PROTOCOL),
    ("subscription id in PUBLISH", "3.3.4-6", 0x30, b"\0\x01t\x02\x0B\x01", PROTOCOL),
    ("response topic with a wildcard", "3.3.2-14", 0x30, b"\0\x01t\x04\x08\0\x01#", BAD_TOPIC),
    ("response topic not UTF-8", "3.3.2-13", 0x30, b"\0\x01t\x04\x08\0\x01\xFF", MALFORMED),
    ("empty response topic", "4.7.3-1", 0x30, b"\0\x01t\x03\x08\0\0", BAD_TOPIC),
    ("content type not UTF-8", "3.3.2-19", 0x30, b"\0\x01t\x04\x03\0\x01\xFF", MALFORMED),
    ("content type with NUL", "1.5.4-2", 0x30, b"\0\x01t\x04\x03\0\x01\0", MALFORMED),
    ("two content types", "3.3.2.3.9", 0x30, b"\0\x01t\x06\x03\0\0\x03\0\0", PROTOCOL),
    ("two correlation data", "3.3.2.3.6", 0x30, b"\0\x01t\x06\x09\0\0\x09\0\0", PROTOCOL),
    ("payload format 2", "3.3.2.3.2", 0x30, b"\0\x01t\x02\x01\x02", EITHER),
    ("user property not UTF-8", "1.5.7-1", 0x30, b"\0\x01t\x06\x26\0\0\0\x01\xFF", MALFORMED),
    ("user property with NUL", "1.5.7-1", 0x30, b"\0\x01t\x06\x26\0\x01\0\0\0", MALFORMED),
    ("user property without a value", "1.5.7", 0x30, b"\0\x01t\x04\x26\0\x01k", MALFORMED),
    ("unknown property", "2.2.2.2", 0x30, b"\0\x01t\x02\x7F\0", MALFORMED),
    ("property of another packet", "2.2.2.2", 0x30, b"\0\x01t\x05\x11\0\0\0\x01", MALFORMED),
    ("properties longer than their packet", "2.2.2.1", 0x30, b"\0\x01t\x09\x01\0", MALFORMED),
    ("property cut short", "2.2.2.2", 0x30, b"\0\x01t\x02\x02\0\0\0\x01", MALFORMED),
    ("property length not in its shortest form", "1.5.5-1", 0x30, b"\0\x01t\x80\0", MALFORMED),

    ("PUBACK with flags", "2.1.3-1", 0x42, b"\0\x01", MALFORMED),
    ("PUBREC with flags", "2.1.3-1", 0x51, b"\0\x01", MALFORMED),
    ("PUBREL without its flags", "3.6.1-1", 0x60, b"\0\x01", MALFORMED),
    ("PUBREL with DUP", "3.6.1-1", 0x6A, b"\0\x01", MALFORMED),
    ("PUBCOMP with flags", "2.1.3-1", 0x78, b"\0\x01", MALFORMED),
    ("PUBACK cut short", "3.4.2", 0x40, b"\0", MALFORMED),
    ("PUBACK with id 0", "2.2.1-5", 0x40, b"\0\0", EITHER),
    ("PUBACK with an unknown reason", "3.4.2-1", 0x40, b"\0\x01\x01", EITHER),
    ("PUBREC with an unknown reason", "3.5.2-1", 0x50, b"\0\x01\x92", EITHER),
    ("PUBREL with an unknown reason", "3.6.2-1", 0x62, b"\0\x01\x80", EITHER),
    ("PUBCOMP with an unknown reason", "3.7.2-1", 0x70, b"\0\x01\x10", EITHER),
    ("PUBACK with trailing bytes", "3.4.3", 0x40, b"\0\x01\0\0x", MALFORMED),

    ("SUBSCRIBE without its flags", "3.8.1-1", 0x80, b"\0\x01\0\0\x01t\0", MALFORMED),
    ("SUBSCRIBE with id 0", "2.2.1-3", 0x82, b"\0\0\0\0\x01t\0", EITHER),
    ("SUBSCRIBE without a filter", "3.8.3-2", 0x82, b"\0\x01\0", PROTOCOL),
    ("filter without options", "3.8.3", 0x82, b"\0\x01\0\0\x01t", MALFORMED),
    ("filter at QoS 3", "3.8.3.1", 0x82, b"\0\x01\0\0\x01t\x03", PROTOCOL),
    ("retain handling 3", "3.8.3.1", 0x82, b"\0\x01\0\0\x01t\x30", PROTOCOL),
    ("reserved option bits", "3.8.3-5", 0x82, b"\0\x01\0\0\x01t\x40", MALFORMED),
    ("filter not UTF-8", "3.8.3-1", 0x82, b"\0\x01\0\0\x01\xFF\0", MALFORMED),
    ("filter with NUL", "4.7.3-2", 0x82, b"\0\x01\0\0\x01\0\0", MALFORMED),
    ("empty filter", "4.7.3-1", 0x82, b"\0\x01\0\0\0\0", BAD_FILTER),
    ("# before the last level", "4.7.1-1", 0x82, b"\0\x01\0\0\x03#/a\0", BAD_FILTER),
    ("# inside a level", "4.7.1-1", 0x82, b"\0\x01\0\0\x02a#\0", BAD_FILTER),
    ("+ inside a level", "4.7.1-2", 0x82, b"\0\x01\0\0\x02a+\0", BAD_FILTER),
    ("subscription id 0", "3.8.2.1.2", 0x82, b"\0\x01\x02\x0B\0\0\x01t\0", PROTOCOL),
    ("two subscription ids", "3.8.2.1.2", 0x82, b"\0\x01\x04\x0B\x01\x0B\x02\0\x01t\0", PROTOCOL),
    ("no-local on a shared subscription", "3.8.3-4", 0x82, b"\0\x01\0\0\x0A$share/g/t\x04", PROTOCOL),
    ("empty share name", "4.8.2-1", 0x82, b"\0\x01\0\0\x09$share//t\0", BAD_FILTER),
    ("share name that is a wildcard", "4.8.2-2", 0x82, b"\0\x01\0\0\x0A$share/+/t\0", BAD_FILTER),
    ("shared filter with a misplaced #", "4.7.1-1", 0x82, b"\0\x01\0\0\x0B$share/g/a#\0", BAD_FILTER),
    ("empty shared filter", "4.8.2-2", 0x82, b"\0\x01\0\0\x09$share/g/\0", BAD_FILTER),
    ("share name without a filter", "4.8.2-2", 0x82, b"\0\x01\0\0\x08$share/g\0", BAD_FILTER),

    ("UNSUBSCRIBE without its flags", "3.10.1-1", 0xA0, b"\0\x01\0\0\x01t", MALFORMED),
    ("UNSUBSCRIBE with id 0", "2.2.1-3", 0xA2, b"\0\0\0\0\x01t", EITHER),
    ("UNSUBSCRIBE without a filter", "3.10.3-2", 0xA2, b"\0\x01\0", PROTOCOL),
    ("UNSUBSCRIBE not UTF-8", "3.10.3-1", 0xA2, b"\0\x01\0\0\x01\xFF", MALFORMED),
    ("UNSUBSCRIBE with NUL", "4.7.3-2", 0xA2, b"\0\x01\0\0\x01\0", MALFORMED),

    ("PINGREQ with flags", "2.1.3-1", 0xC1, b"", MALFORMED),
    ("PINGREQ with a body", "3.12.3", 0xC0, b"x", MALFORMED),
    ("DISCONNECT with flags", "3.14.1-1", 0xE1, b"", MALFORMED),
    ("DISCONNECT with an unknown reason", "3.14.2-1", 0xE0, b"\x01", EITHER),
    ("DISCONNECT with trailing bytes", "3.14.3", 0xE0, b"\0\0x", MALFORMED),
    ("AUTH with flags", "3.15.1-1", 0xF1, b"", MALFORMED),
    ("AUTH without a method in CONNECT", "4.12.0-7", 0xF0, b"\x19\x04\x15\0\x01m", PROTOCOL),
];

/// What is wrong, the clause of 3.1.1, the first byte and the body. There are no reason codes.
#[rustfmt::skip]
const MQTT_3: &[(&str, &str, u8, &[u8])] = &[
    ("packet type 0", "2.2.1", 0x00, b""),
    ("packet type 15", "2.2.1", 0xF0, b""),
    ("CONNACK from a client", "2.2.1", 0x20, b"\0\0"),
    ("SUBACK from a client", "2.2.1", 0x90, b"\0\x01\0"),
    ("UNSUBACK from a client", "2.2.1", 0xB0, b"\0\x01"),
    ("PINGRESP from a client", "2.2.1", 0xD0, b""),

    ("PUBLISH at QoS 3", "3.3.1-4", 0x36, b"\0\x01t\0\x01"),
    ("DUP at QoS 0", "3.3.1-2", 0x38, b"\0\x01t"),
    ("PUBLISH with id 0", "2.3.1-1", 0x32, b"\0\x01t\0\0"),
    ("PUBLISH without its id", "2.3.1-1", 0x32, b"\0\x01t"),
    ("PUBLISH without a body", "3.3.2-1", 0x30, b""),
    ("topic longer than its packet", "1.5.3", 0x30, b"\0\x09t"),
    ("topic not UTF-8", "1.5.3-1", 0x30, b"\0\x01\xFF"),
    ("topic with a surrogate", "1.5.3-1", 0x30, b"\0\x03\xED\xA0\x80"),
    ("topic with NUL", "1.5.3-2", 0x30, b"\0\x03a\0b"),
    ("topic with +", "3.3.2-2", 0x30, b"\0\x03a/+"),
    ("topic with #", "3.3.2-2", 0x32, b"\0\x02a#\0\x01"),
    ("empty topic", "4.7.3-1", 0x30, b"\0\0"),

    ("PUBACK with flags", "2.2.2-2", 0x42, b"\0\x01"),
    ("PUBREC with flags", "2.2.2-2", 0x51, b"\0\x01"),
    ("PUBREL without its flags", "3.6.1-1", 0x60, b"\0\x01"),
    ("PUBREL with DUP", "3.6.1-1", 0x6A, b"\0\x01"),
    ("PUBCOMP with flags", "2.2.2-2", 0x78, b"\0\x01"),
    ("PUBACK cut short", "3.4.1", 0x40, b"\0"),
    ("PUBACK with id 0", "2.3.1-6", 0x40, b"\0\0"),
    ("PUBACK with a reason code", "3.4.1", 0x40, b"\0\x01\0"),

    ("SUBSCRIBE without its flags", "3.8.1-1", 0x80, b"\0\x01\0\x01t\0"),
    ("SUBSCRIBE with id 0", "2.3.1-1", 0x82, b"\0\0\0\x01t\0"),
    ("SUBSCRIBE without a filter", "3.8.3-3", 0x82, b"\0\x01"),
    ("filter without a QoS", "3.8.3", 0x82, b"\0\x01\0\x01t"),
    ("filter at QoS 3", "3.8.3-4", 0x82, b"\0\x01\0\x01t\x03"),
    ("reserved option bits", "3.8.3-4", 0x82, b"\0\x01\0\x01t\x04"),
    ("filter not UTF-8", "3.8.3-1", 0x82, b"\0\x01\0\x01\xFF\0"),
    ("filter with NUL", "4.7.3-2", 0x82, b"\0\x01\0\x01\0\0"),
    ("empty filter", "4.7.3-1", 0x82, b"\0\x01\0\0\0"),
    ("# before the last level", "4.7.1-2", 0x82, b"\0\x01\0\x03#/a\0"),
    ("# inside a level", "4.7.1-2", 0x82, b"\0\x01\0\x02a#\0"),
    ("+ inside a level", "4.7.1-3", 0x82, b"\0\x01\0\x02a+\0"),

    ("UNSUBSCRIBE without its flags", "3.10.1-1", 0xA0, b"\0\x01\0\x01t"),
    ("UNSUBSCRIBE with id 0", "2.3.1-1", 0xA2, b"\0\0\0\x01t"),
    ("UNSUBSCRIBE without a filter", "3.10.3-2", 0xA2, b"\0\x01"),
    ("UNSUBSCRIBE not UTF-8", "3.10.3-1", 0xA2, b"\0\x01\0\x01\xFF"),

    ("PINGREQ with flags", "2.2.2-2", 0xC1, b""),
    ("PINGREQ with a body", "3.12.3", 0xC0, b"x"),
];

/// Sends `bytes` and a ping on a new connection, and gives the first packet that comes back.
fn answer(peer: &Peer, version: Version, bytes: &[u8]) -> Option<Packet> {
    let mut client = peer.client(version, "c");
    client.send_bytes(&[bytes, &Packet::PingReq.to_bytes(version)].concat());
    let answer = client.try_recv();
    if let Some(Packet::Disconnect { .. }) = answer {
        assert_eq!(client.try_recv(), None, "nothing follows DISCONNECT");
    }
    answer
}

#[test]
fn each_bad_mqtt_5_packet_gets_a_disconnect_with_its_reason() {
    let peer = Peer::start();
    let mut bystander = peer.subscriber("#", 0);
    let mut wrong = Vec::new();
    for &(what, clause, first, body, codes) in MQTT_5 {
        match answer(&peer, V5, &frame(first, body)) {
            Some(Packet::Disconnect { code, .. }) if codes.contains(&code) => {}
            got => wrong.push(format!("{what} ({clause}): {got:02x?}, not {codes:02x?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(bystander.drain(), NOTHING);
}

#[test]
fn each_bad_mqtt_3_packet_ends_the_connection() {
    let peer = Peer::start();
    let mut bystander = peer.subscriber("#", 0);
    let mut wrong = Vec::new();
    for &(what, clause, first, body) in MQTT_3 {
        if let Some(got) = answer(&peer, V311, &frame(first, body)) {
            wrong.push(format!("{what} ({clause}): {got:02x?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(bystander.drain(), NOTHING);
}

#[test]
fn a_bad_remaining_length_is_malformed() {
    let peer = Peer::start();
    let (five_bytes, not_shortest) = (b"\x30\x80\x80\x80\x80\x01", b"\xC0\x80\x00");
    assert_eq!(answer(&peer, V311, five_bytes), None);
    for bytes in [&five_bytes[..], not_shortest] {
        let got = answer(&peer, V5, bytes);
        assert!(
            matches!(got, Some(Packet::Disconnect { code: 0x81, .. })),
            "{got:?}"
        );
    }
}

#[test]
fn a_malformed_disconnect_does_not_discard_the_will() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will", 0);
    for bytes in [&b"\xE1\0"[..], b"\xE0\x01\0"] {
        let mut client = peer.connect(&Connect::new(V311, "c").will(Publish::new("will", "x")));
        client.send_bytes(bytes);
        assert_eq!(client.try_recv(), None);
        assert_eq!(watcher.message().text(), "x");
    }
}

#[test]
fn packets_ahead_of_a_malformed_one_still_count() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("t", 0);
        let publish = |text| Packet::from(Publish::new("t", text)).to_bytes(version);
        let mut client = peer.client(version, "c");
        client.send_bytes(&[publish("before"), frame(0, b""), publish("after")].concat());
        client.expect_close();
        assert_eq!(watcher.message().text(), "before");
        assert_eq!(watcher.drain(), NOTHING);
    });
}

#[test]
fn mqtt_3_1_may_set_dup_on_the_requests_it_repeats() {
    let peer = Peer::start();
    let mut client = peer.client(V31, "c");
    client.send_bytes(&frame(0x8A, b"\0\x01\0\x01t\0"));
    assert!(matches!(client.recv(), Packet::SubAck { id: 1, .. }));
    client.send_bytes(&frame(0xAA, b"\0\x02\0\x01t"));
    assert!(matches!(client.recv(), Packet::UnsubAck { id: 2, .. }));
    client.send_bytes(&frame(0x6A, b"\0\x03"));
    assert!(matches!(client.recv(), Packet::PubComp(ack) if ack.id == 3));
}

#[test]
fn mqtt_3_1_may_set_the_flags_that_it_does_not_use() {
    let peer = Peer::start();
    // A will's QoS and retain bits without a will, and the reserved bit.
    for (first, flags) in [(0x10, 0x0A), (0x10, 0x22), (0x10, 0x03), (0x12, 0x02)] {
        let mut client = peer.open(V31);
        let body = [&b"\0\x06MQIsdp\x03"[..], &[flags], b"\0\0\0\x01c"].concat();
        client.send_bytes(&frame(first, &body));
        assert!(matches!(client.recv(), Packet::ConnAck(answer) if answer.code == 0));
    }
    let mut client = peer.client(V31, "d");
    client.send_bytes(&frame(0x80, b"\0\x01\0\x01t\x01"));
    assert!(matches!(client.recv(), Packet::SubAck { id: 1, .. }));
    client.send_bytes(&frame(0x38, b"\0\x01tagain"));
    assert_eq!(client.message().text(), "again");
    peer.client(V31, "e")
        .publish(Publish::new("t", "sure").qos(1));
    let Packet::Publish(delivery) = client.recv() else {
        panic!("the message did not come");
    };
    client.send_bytes(&frame(0x42, &delivery.id.to_be_bytes()));
    client.send_bytes(&frame(0xA0, b"\0\x02\0\x01t"));
    assert!(matches!(client.recv(), Packet::UnsubAck { id: 2, .. }));
    client.send_bytes(&frame(0x60, b"\0\x03"));
    assert!(matches!(client.recv(), Packet::PubComp(ack) if ack.id == 3));
    client.send_bytes(&frame(0xC2, b""));
    assert!(matches!(client.recv(), Packet::PingResp));
}
