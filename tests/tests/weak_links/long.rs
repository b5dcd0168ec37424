use pith_link::device::Terms;
use pith_tests::prelude::*;
use pith_wire::QoS;
use pith_wire::long::MAX_BODY;

use crate::unit::{Setup, Told, Unit, new_key, word};

const DOWN: &[(&str, QoS)] = &[("down", QoS::ExactlyOnce)];

#[test]
fn a_long_message_goes_both_ways_sealed_or_not_over_lossy_udp_and_tcp() {
    for transport in [Transport::Udp, Transport::Tcp] {
        for is_sealed in [false, true] {
            let gateway = Gateway::start("");
            let key = is_sealed.then(|| new_key(&gateway));
            let mut unit = Unit::connect(
                &gateway,
                Setup {
                    transport,
                    key,
                    ..Setup::subscribing(DOWN)
                },
            );
            (unit.up_loss_percent, unit.down_loss_percent) = (10, 10);
            let (mut client, body) = (gateway.client("c"), noise(100_000));
            client.subscribe("up", 2);
            unit.publish("up", &body, Terms::None);
            assert_eq!(unit.next(), word("Published 0x0"));
            assert!(client.message().payload == body);
            client.publish(Publish::new("down", &body).qos(2));
            assert!(unit.next() == Told::Message("down".into(), body));
            assert!(client.drain().is_empty());
        }
    }
}

#[test]
fn sixteen_mebibytes_go_up_and_come_down() {
    let gateway = Gateway::start("");
    let (mut unit, body) = (
        Unit::connect(&gateway, Setup::subscribing(DOWN)),
        noise(MAX_BODY),
    );
    unit.publish("down", &body, Terms::None);
    assert_eq!(unit.next(), word("Published 0x0"));
    assert!(unit.next() == Told::Message("down".into(), body));
}

#[test]
fn a_gateway_that_is_killed_in_mid_transfer_takes_the_message_once() {
    let mut gateway = Gateway::start("");
    let reader = Connect::new(Version::V5, "reader").persistent();
    gateway.connect(&reader).subscribe("up", 2);
    let (mut unit, body) = (
        Unit::connect(&gateway, Setup::subscribing(&[])),
        noise(300_000),
    );
    unit.publish("up", &body, Terms::None);
    unit.until(|it| it.sent_bytes > 100_000);
    gateway.kill();
    gateway.restart();
    assert_eq!(unit.next(), word("Published 0x0"));
    let mut reader = gateway.connect(&reader);
    assert!(reader.message().payload == body && reader.drain().is_empty());
}

#[test]
fn the_schema_and_the_size_limit_apply_to_the_whole() {
    let gateway = Gateway::start("[limits]\npacket_bytes = 5000");
    let mut unit = Unit::connect(&gateway, Setup::subscribing(&[]));
    for (topic, size, answer) in [
        ("up", 5001, "Published 0x95"),
        ("rooms/7/climate", 2000, "Published 0x99"),
        ("up", 5000, "Published 0x0"),
    ] {
        unit.publish(topic, &noise(size), Terms::None);
        assert_eq!(unit.next(), word(answer));
    }
}

#[test]
fn a_device_that_has_not_announced_them_gets_a_whole_frame() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Udp, 7);
    device.subscribe("down", 1);
    (gateway.client("c")).publish(Publish::new("down", noise(2000)).qos(1));
    assert!(device.message().content() == ("down", &noise(2000)[..]));
}
