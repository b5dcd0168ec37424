//! Sessions and wills that move between gateways.

use pith_tests::prelude::*;

use crate::pair::pair;

const TAKEN_OVER: u8 = 0x8E;

fn will(text: &str) -> Publish {
    sure("wills", text)
}

#[test]
fn a_client_that_comes_to_another_gateway_closes_its_old_connection_and_keeps_its_session() {
    let (_nats, a, b) = pair();
    let mut publisher = a.client("publisher");
    let mut old = a.connect(&lasting("rover")).subscribed("orders", 1);
    for (turn, gateway) in [&b, &a, &b].into_iter().enumerate() {
        let mut new = resume(gateway, anonymous("rover"));
        assert_eq!(old.expect_close(), Some(TAKEN_OVER));
        publisher.publish(sure("orders", turn.to_string()));
        assert_eq!(new.message().text(), turn.to_string());
        new.ping();
        old = new;
    }

    let mut clean = a.client("rover");
    assert!(!clean.connack().session_present);
    assert_eq!(old.expect_close(), Some(TAKEN_OVER));
    publisher.publish(sure("orders", "unheard"));
    assert_eq!(clean.drain(), []);
}

#[test]
fn a_backlog_follows_its_session_from_a_gateway_that_runs_or_has_stopped() {
    let (_nats, mut a, b) = pair();
    let mut publisher = b.client("publisher");
    for stops in [false, true] {
        leave_session(&a, anonymous("sleeper"), "mail", 2);
        publisher.publish(sure("mail", "1"));
        if stops {
            assert!(a.terminate().success());
        }
        publisher.publish(Publish::new("mail", "2").qos(2));
        let mut sleeper = resume(&b, anonymous("sleeper"));
        assert_eq!(texts(&sleeper.drain()), ["1", "2"]);
        sleeper.disconnect();
    }
}

#[test]
fn qos_2_exchanges_go_on_at_another_gateway_where_they_stopped() {
    let (_nats, a, b) = pair();
    let mut reader = a.connect(&lasting("reader")).subscribed("bills", 2);
    let mut writer = a.connect(&lasting("writer"));
    let bill = |id: u16| Publish::new("bills", id.to_string()).qos(2).id(id);
    for id in [1, 2] {
        writer.send(bill(id));
        assert_eq!(writer.recv(), Packet::PubRec(Ack::new(id)));
    }
    let [first, second] = [(); 2].map(|()| reader.recv_publish());
    reader.send(Packet::PubRec(Ack::new(first.id)));
    assert_eq!(reader.recv(), Packet::PubRel(Ack::new(first.id)));

    // As if the second PUBREC had been lost.
    let mut writer = resume(&b, anonymous("writer"));
    writer.send(bill(2).dup());
    assert_eq!(writer.recv(), Packet::PubRec(Ack::new(2)));
    for id in [1, 2] {
        writer.send(Packet::PubRel(Ack::new(id)));
        assert_eq!(writer.recv(), Packet::PubComp(Ack::new(id)));
    }

    let mut reader = resume(&b, anonymous("reader"));
    assert_eq!(reader.recv(), Packet::PubRel(Ack::new(first.id)));
    reader.send(Packet::PubComp(Ack::new(first.id)));
    assert_eq!(reader.message(), second.dup());
    assert_eq!(reader.drain_after(&mut writer), []);
}

#[test]
fn a_will_crosses_unless_its_client_is_back_in_time_at_any_gateway() {
    let (_nats, a, b) = pair();
    let mut heir = subscriber(&b, "wills");
    let patient = will("early").with(Property::WillDelay(3));
    a.connect(&lasting("returns").will(patient)).vanish();
    let _back = resume(&b, anonymous("returns"));
    let later = will("gone").with(Property::WillDelay(4));
    a.connect(&lasting("leaves").will(later)).vanish();
    assert_eq!(heir.message().text(), "gone");
    assert_eq!(heir.drain(), []);
}

#[test]
fn the_wills_of_a_killed_gateways_clients_are_published_once() {
    let (_nats, mut a, b) = pair();
    let mut heir = subscriber(&b, "wills");
    let _clients = [
        Connect::new(Version::V311, "clean").will(will("clean")),
        lasting("lasting").will(will("lasting")),
    ]
    .map(|connect| a.connect(&connect));
    a.kill();
    let wills = [(); 2].map(|()| heir.message());
    let mut wills = texts(&wills);
    wills.sort_unstable();
    assert_eq!(wills, ["clean", "lasting"]);
    a.restart();
    assert_eq!(heir.drain_after(&mut a.client("")), []);
}
