use pith_device::{Event, FETCHES, Outcome, QoS, Terms};

use super::rig::*;
use crate::support::*;

fn opaque<'a>(topic: &'a str, payload: &'a [u8]) -> pith_device::Publish<'a> {
    pith_device::Publish {
        message: 0,
        qos: QoS::AtLeastOnce,
        topic,
        payload,
    }
}

#[test]
fn a_notice_stands_for_a_large_message_which_is_pulled_twice() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&["$notify/100/maps/#"]));
    let (body, mut client) = (noise(3000), gateway.client("writer"));
    client.publish(Publish::new("$deadline/600/maps/north", &body).qos(1));
    client.publish(Publish::new("maps/small", "whole").qos(1));
    assert_eq!(rig.next_message().payload, b"whole");
    let Event::Notice(notice) = rig.next_event() else {
        panic!("no notice")
    };
    assert_eq!((notice.topic, notice.size), ("maps/north", 3000));
    assert!(matches!(notice.validity_s, Some(570..=600)), "{notice:?}");
    assert!(rig.bytes_down < 200, "{}", rig.bytes_down);

    rig.loss = (0.1, 0.1);
    for _ in 0..2 {
        rig.device
            .pull(rig.now(), notice.id.unwrap(), QoS::AtLeastOnce)
            .unwrap();
        assert!(rig.next_message() == opaque("maps/north", &body));
    }
    rig.device
        .pull(rig.now(), 99_999, QoS::AtLeastOnce)
        .unwrap();
    assert_eq!(rig.next_event(), Event::Gone { id: 99_999 });
}

#[test]
fn an_announced_body_stays_at_the_device_until_it_is_pulled() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&[FETCHES]));
    let (body, mut client) = (noise(3000), gateway.client("reader"));
    client.subscribe("$notify/0/#", 1);
    let mut pull = |rig: &mut Rig, topic: &str, bytes: u32| {
        let terms = Terms::Announce {
            bytes,
            seconds: 600,
        };
        let seq = rig
            .device
            .publish_encoded(rig.now(), opaque(topic, b"slot 3"), terms)
            .unwrap();
        assert_eq!(
            rig.next_event(),
            Event::Outcome {
                seq,
                outcome: Outcome::Delivered
            }
        );
        let notice = client.message().json();
        assert_eq!(notice["size"], bytes);
        let mut puller = gateway.client("puller");
        puller.subscribe(notice["pull"].as_str().unwrap(), 1);
        let Event::Fetch {
            id,
            topic: asked,
            tag,
        } = rig.next_event()
        else {
            panic!("no fetch")
        };
        assert_eq!((asked, tag), (topic, &b"slot 3"[..]));
        (Terms::Body { id }, puller)
    };

    let (terms, mut puller) = pull(&mut rig, "photos/north", 3000);
    rig.device
        .publish_encoded(rig.now(), opaque("photos/north", &body), terms)
        .unwrap();
    rig.settle();
    assert!(puller.message().payload == body);

    rig.events.clear();
    let (terms, mut puller) = pull(&mut rig, "rooms/7/climate", 14);
    rig.device
        .publish_with(rig.now(), &CLIMATE, QoS::AtLeastOnce, terms)
        .unwrap();
    rig.settle();
    assert_eq!(puller.message().json()["co2"], 721.3);
}
