//! What either end of a bridge refuses is kept and counted, and blocks nothing else.

use crate::scripted::Scripted;
use crate::support::*;

const OUT: &str = "{ filter = 't/#', direction = 'out', qos = 2 }";
const IN: &str = "{ filter = 't/#', direction = 'in', qos = 2 }";
const NEW: &str = "protocol = '5'";
const OLD: &str = "protocol = '3.1.1'";

fn large(topic: &str, qos: u8) -> Publish {
    Publish::new(topic, [b'x'; 5000]).qos(qos)
}

/// Moves the line to a broker that takes everything, and gives a subscriber there.
fn mend(line: &Line) -> (Mosquitto, Client) {
    let far = Mosquitto::start("max_queued_messages 0");
    let reader = reader_at(far.address, "t/#");
    line.cut();
    line.join(far.address);
    (far, reader)
}

#[test]
fn a_message_that_is_too_large_is_set_aside_until_the_limit_is_raised() {
    for (limit, protocol, qos) in [
        ("message_size_limit 1000", NEW, 1),
        ("message_size_limit 1000", NEW, 2),
        ("max_packet_size 1000", NEW, 1),
        ("max_packet_size 1000", OLD, 1),
        ("max_packet_size 1000", OLD, 2),
    ] {
        let far = Mosquitto::start(limit);
        let line = Line::to(far.address);
        let near = Gateway::start(&bridge("far", line.address, protocol, OUT));
        let (mut writer, mut reader) = (near.client("writer"), reader_at(far.address, "t/#"));
        writer.publish(large("t/state", qos).retain());
        writer.publish(large("t/photo", qos).retain());
        writer.publish(Publish::new("t/state", "7").qos(qos).retain());
        count(&mut writer, "t/n", qos, 0..30);
        let expected = Vec::from_iter([7].into_iter().chain(0..30));
        assert_eq!(numbers(&reader.messages(31)), expected, "{limit}");
        wait_for_set_aside(&near, 2);
        near.assert_metric("pith_link_skipped_total", &[], 2);

        let (far, mut reader) = mend(&line);
        wait_for_set_aside(&near, 0);
        // At QoS 1, the outage may repeat a small message.
        let got = reader.drain().into_iter();
        assert_eq!(got.filter(|it| it.payload.len() == 5000).count(), 2);
        // The older state must not take the place of the newer one.
        let retained = reader_at(far.address, "t/#").drain();
        assert_eq!(
            Vec::from_iter(retained.iter().map(|it| &it.topic)),
            ["t/photo"]
        );
    }
}

#[test]
fn what_an_acl_refuses_crosses_once_it_is_mended() {
    for (qos, is_killed) in [(1, false), (2, true)] {
        let (far, _acl) = mosquitto_with_acl("topic readwrite t/open");
        let line = Line::to(far.address);
        let mut near = Gateway::start(&bridge("far", line.address, "", OUT));
        let (mut writer, mut reader) = (near.client("writer"), reader_at(far.address, "t/open"));
        count(&mut writer, "t/closed", qos, 0..500);
        count(&mut writer, "t/open", qos, 0..1);
        assert_eq!(reader.message().text(), "0");
        wait_for_set_aside(&near, 500);
        near.assert_metric("pith_link_skipped_total", &[], 500);
        near.assert_metric(DROPPED, &[], 0);
        if is_killed {
            near.restart();
            wait_for_links(&near, "bridge", 1);
        }

        line.cut();
        wait_for_links(&near, "bridge", 0);
        count(&mut near.client("writer"), "t/closed", qos, 500..501);
        let (_far, mut reader) = mend(&line);
        let got = std::iter::repeat_with(|| reader.message()).filter(|it| it.topic == "t/closed");
        assert_eq!(
            numbers(&Vec::from_iter(got.take(501))),
            Vec::from_iter(0..501)
        );
        wait_for_set_aside(&near, 0);
    }
}

#[test]
fn the_oldest_that_are_set_aside_make_room_and_are_counted() {
    let (far, _acl) = mosquitto_with_acl("topic readwrite t/open");
    let line = Line::to(far.address);
    let near = Gateway::start(&bridge("far", line.address, "backlog_messages = 5", OUT));
    for number in 0..8 {
        count(
            &mut near.client("writer"),
            "t/closed",
            1,
            number..number + 1,
        );
        near.wait_for_metric("pith_link_skipped_total", &[], number + 1);
    }
    near.wait_for_metric("pith_link_shed_total", &[], 3);
    let (_far, mut reader) = mend(&line);
    assert_eq!(numbers(&reader.messages(5)), [3, 4, 5, 6, 7]);
}

#[test]
fn a_quota_holds_up_only_its_message_which_is_tried_again_on_the_same_connection() {
    let far = Scripted::new(Version::V5);
    let near = Gateway::start(&bridge("far", far.address, "", OUT));
    let mut peer = far.welcome(false, &[]);
    count(&mut near.client("writer"), "t/n", 1, 0..2);
    for (text, code) in [("0", 0x97), ("1", 0), ("0", 0)] {
        let Packet::Publish(publish) = peer.recv() else {
            panic!("a PUBLISH is due");
        };
        assert_eq!(publish.text(), text);
        peer.send(Packet::PubAck(Ack::new(publish.id).code(code)));
    }
    wait_for_set_aside(&near, 0);
}

#[test]
fn an_outcome_tells_what_the_other_broker_did() {
    let (closed, _acl) = mosquitto_with_acl("topic readwrite t/open");
    let lower = Mosquitto::start("max_qos 1");
    let lowest = Mosquitto::start("max_qos 0");
    for (far, protocol, outcome) in [
        (&lower, NEW, "delivered"),
        (&lower, OLD, "delivered"),
        (&lowest, NEW, "delivered"),
        (&closed, NEW, "failed"),
    ] {
        let near = Gateway::start(&bridge("far", far.address, protocol, OUT));
        let mut reader = client(far.address, "reader").subscribed("t/valve", 0);
        let mut writer = reader_at(near.mqtt(), "$outcome/#");
        let command = Publish::new("$confirm/one/60/t/valve", "open").qos(2);
        writer.publish(command);
        assert_eq!(writer.message().text(), outcome, "{protocol}");
        if outcome == "delivered" {
            assert_eq!(reader.message().text(), "open");
        }
        // A command that has failed must not arrive later.
        near.assert_metric("pith_link_set_aside", &[], 0);
    }
}

fn limited(retained: u32, bridge: &str) -> String {
    format!("{bridge}[limits]\nretained_messages = {retained}")
}

/// A cluster counts retained messages by its mirror, so there a burst can pass the limit.
#[needs(embedded_store)]
#[test]
fn what_a_limit_here_refuses_comes_once_it_is_raised() {
    for (protocol, qos, topics) in [(NEW, 1, 10), (OLD, 1, 10), (NEW, 2, 10), (NEW, 1, 200)] {
        let far = Mosquitto::start("max_queued_messages 0");
        let retained = |n: u32| {
            Publish::new(&format!("t/{n}"), n.to_string())
                .qos(qos)
                .retain()
        };
        client(far.address, "writer").publish_all(20, (0..topics).map(retained));
        let bridge = bridge("far", far.address, protocol, IN);
        let mut near = Gateway::start(&limited(3, &bridge));
        near.wait_for_metric("pith_link_skipped_total", &[], (topics - 3).into());
        if topics > 10 {
            let mut reader = reader_at(near.mqtt(), "t/live");
            count(&mut client(far.address, "writer"), "t/live", 1, 0..30);
            assert_eq!(numbers(&reader.messages(30)), Vec::from_iter(0..30));
        }
        near.write("pith.toml", limited(1000, &bridge));
        near.restart();
        near.wait_for_metric("pith_retained_messages", &[], topics.into());
        wait_for_set_aside(&near, 0);
    }
}

/// A cluster counts retained messages by its mirror, so there a burst can pass the limit.
#[needs(embedded_store)]
#[test]
fn a_refused_message_is_acknowledged_only_once_it_is_set_aside() {
    let far = Scripted::new(Version::V5);
    let near = Gateway::start(&limited(1, &bridge("far", far.address, "", IN)));
    let mut peer = far.welcome(false, &[]);
    let request = peer.subscribe();
    peer.answer(&request, 1);
    let retained = |topic, text: &str, id| sure(topic, text).retain().id(id);
    peer.send(retained("t/a", "1", 1));
    peer.send(retained("t/b", "old", 2));
    assert_eq!(peer.recv(), Packet::PubAck(Ack::new(1)));
    near.wait_for_metric("pith_link_skipped_total", &[], 1);
    // Its answer would come before that of the release.
    peer.send(Packet::PubRel(Ack::new(9)));
    assert_eq!(peer.recv(), Packet::PubComp(Ack::new(9)));

    let mut reader = reader_at(near.mqtt(), "t/b");
    peer.send(retained("t/a", "", 3));
    peer.send(retained("t/b", "new", 4));
    for id in 2..=4 {
        assert_eq!(peer.recv(), Packet::PubAck(Ack::new(id)));
    }
    let mut got = [(); 2].map(|()| reader.message().payload);
    got.sort();
    assert_eq!(got, [b"new", b"old"]);
    assert_eq!(reader_at(near.mqtt(), "t/b").message().text(), "new");
}

#[test]
fn a_message_above_the_packet_limit_here_waits_for_a_higher_one() {
    for protocol in [NEW, OLD] {
        let far = Mosquitto::start("");
        let bridge = bridge("far", far.address, protocol, IN);
        let mut near = Gateway::start(&format!("{bridge}[limits]\npacket_bytes = 1000"));
        wait_for_links(&near, "bridge", 1);
        let lasting = lasting("reader");
        let mut reader = near.connect(&lasting).subscribed("t/#", 1);
        let mut writer = client(far.address, "writer");
        writer.publish(large("t/photo", 2));
        count(&mut writer, "t/n", 2, 0..1);
        assert_eq!(reader.message().text(), "0");
        reader.disconnect();
        near.write("pith.toml", bridge);
        near.restart();
        near.connect(&lasting).messages_until("t/photo");
    }
}

#[test]
fn another_gateway_of_the_cluster_sends_what_a_renamed_bridge_set_aside() {
    let (nats, (far, _acl)) = (Nats::start(1), mosquitto_with_acl("topic readwrite t/open"));
    let line = Line::to(far.address);
    let member = |name| {
        let config = bridge(name, line.address, "", OUT);
        Gateway::builder().config(&config).cluster(&nats).start()
    };
    let (mut first, second) = (member("far"), member("shore"));
    count(&mut second.client("writer"), "t/closed", 2, 0..20);
    wait_for_set_aside(&first, 20);
    assert!(first.terminate().success());
    wait_for_set_aside(&second, 20);
    let (_far, mut reader) = mend(&line);
    assert_eq!(numbers(&reader.messages(20)), Vec::from_iter(0..20));
}
