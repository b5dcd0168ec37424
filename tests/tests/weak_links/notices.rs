use pith_link::device::{FETCHES, Terms};
use pith_tests::prelude::*;
use pith_wire::QoS;

use crate::unit::{Setup, Told, Unit, word};

const NOTIFY: &[(&str, QoS)] = &[("$notify/100/photos/#", QoS::AtLeastOnce)];

fn notice(unit: &mut Unit, expected_size: u64) -> u64 {
    let Told::Notice { topic, id, size } = unit.next() else {
        panic!("no notice");
    };
    assert_eq!((&*topic, size), ("photos/north", expected_size));
    id
}

fn pull(unit: &mut Unit, id: u64) {
    unit.device.pull(unit.now(), id, QoS::AtLeastOnce).unwrap();
    unit.until(|it| !it.device.awaits_answer());
}

#[test]
fn a_device_pulls_a_long_message_again_and_again_while_it_is_valid() {
    let gateway = Gateway::start("");
    let (mut unit, mut client) = (
        Unit::connect(&gateway, Setup::subscribing(NOTIFY)),
        gateway.client("c"),
    );
    client.publish(Publish::new("photos/north", "small").qos(1));
    assert_eq!(
        unit.next(),
        Told::Message("photos/north".into(), b"small".into())
    );
    client.publish(Publish::new("photos/north", noise(48_213)).qos(1));
    let id = notice(&mut unit, 48_213);
    for _ in 0..2 {
        pull(&mut unit, id);
        assert!(unit.next() == Told::Message("photos/north".into(), noise(48_213)));
    }

    client.publish(Publish::new("$deadline/2/photos/north", noise(200)).qos(1));
    let id = notice(&mut unit, 200);
    unit.run_for(2_100);
    pull(&mut unit, id);
    assert_eq!(unit.next(), word(&format!("Gone {{ id: {id} }}")));
}

#[test]
fn an_announced_body_leaves_its_device_only_when_another_pulls_it() {
    let gateway = Gateway::start("");
    let mut camera = Unit::connect(&gateway, Setup::subscribing(&[(FETCHES, QoS::AtLeastOnce)]));
    let mut viewer = Unit::connect(
        &gateway,
        Setup {
            node: 8,
            ..Setup::subscribing(NOTIFY)
        },
    );
    camera.publish(
        "photos/north",
        b"slot 3",
        Terms::Announce {
            bytes: 20_000,
            seconds: 600,
        },
    );
    assert_eq!(camera.next(), word("Delivered"));
    let id = notice(&mut viewer, 20_000);
    camera.run_for(200);
    assert_eq!(camera.told, []);

    pull(&mut viewer, id);
    assert_eq!(
        camera.next(),
        Told::Fetch(id, "photos/north".into(), b"slot 3".into())
    );
    camera.publish("photos/north", &noise(20_000), Terms::Body { id });
    assert_eq!(camera.next(), word("Published 0x0"));
    assert!(viewer.next() == Told::Message("photos/north".into(), noise(20_000)));
}
