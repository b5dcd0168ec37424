use pith_device::{Code, Event, FETCHES, Message, Notice, Outcome, QoS, Terms};

use crate::messages::RoomClimate;
use crate::rig::*;
use crate::support::*;

#[track_caller]
fn next_notice(rig: &mut Rig) -> Notice<'static> {
    match rig.next_event() {
        Event::Notice(notice) => notice,
        other => panic!("{other:?} is no notice"),
    }
}

#[test]
fn a_notice_stands_for_a_large_message_which_is_pulled_while_it_is_valid() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&["$notify/100/maps/#"]));
    let (body, mut client) = (noise(3000), gateway.client("writer"));
    client.publish(Publish::new("$deadline/600/maps/north", &body).qos(1));
    client.publish(Publish::new("maps/small", "whole").qos(1));
    assert_eq!(rig.next_message().payload, b"whole");
    let notice = next_notice(&mut rig);
    assert_eq!((notice.topic, notice.size), ("maps/north", 3000));
    assert!(matches!(notice.validity_s, Some(570..=600)), "{notice:?}");
    assert!(rig.bytes_down < 200, "{}", rig.bytes_down);

    rig.loss = (0.1, 0.1);
    for _ in 0..2 {
        rig.pull(notice.id.unwrap());
        let pulled = rig.next_message();
        assert!((pulled.topic, pulled.qos) == ("maps/north", QoS::AtLeastOnce));
        assert!(pulled.payload == body);
    }

    rig.loss = (0.0, 0.0);
    client.publish(sure("$deadline/2/maps/north", noise(200)));
    let brief = next_notice(&mut rig).id.unwrap();
    rig.run_for(2_100);
    for id in [brief, 99_999] {
        rig.pull(id);
        assert_eq!(rig.next_event(), Event::Gone { id });
    }
}

#[test]
fn an_announced_body_leaves_its_device_only_when_another_pulls_it() {
    let gateway = Gateway::start("");
    let mut camera = Rig::new(&gateway, Firmware::new(&[FETCHES]));
    let mut firmware = Firmware::new(&["$notify/0/#"]);
    firmware.node = 8;
    let mut viewer = Rig::new(&gateway, firmware);
    let (mut bodies, tag) = (Vec::new(), &b"slot 3"[..]);
    for (topic, bytes) in [("photos/north", 20_000), ("rooms/7/climate", 14)] {
        let seconds = 600;
        let seq = camera.send(topic, tag, Terms::Announce { bytes, seconds });
        camera.expect_outcome(seq, Outcome::Delivered);
        let notice = next_notice(&mut viewer);
        assert_eq!((notice.topic, notice.size), (topic, bytes.into()));
        camera.run_for(200);
        assert_eq!(camera.events, []);

        let id = notice.id.unwrap();
        viewer.pull(id);
        assert_eq!(camera.next_event(), Event::Fetch { id, topic, tag });
        bodies.push(Terms::Body { id });
    }

    let seq = camera.send("photos/north", &noise(20_000), bodies[0]);
    camera.expect_published(seq, Code::SUCCESS);
    assert!(viewer.next_message().payload == noise(20_000));
    let queued = (camera.device).publish_with(camera.now(), &CLIMATE, QoS::AtLeastOnce, bodies[1]);
    camera.expect_published(queued.unwrap(), Code::SUCCESS);
    let reading = RoomClimate::from_publish(&viewer.next_message());
    assert_eq!(reading, Some(Ok(CLIMATE)));
}
