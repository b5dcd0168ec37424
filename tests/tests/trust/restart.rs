//! What outlives `kill -9`, one kind of state at a time.

use pith_tests::mqtt::options;

use crate::support::*;

#[test]
fn retained_messages_come_back_as_they_were_last_left() {
    let mut gateway = Gateway::start("");
    let mut publisher = gateway.client("");
    let note = Property::user("from", "the lab");
    publisher.publish(Publish::new("a/quiet", "qos 0").retain());
    for (topic, payload) in [("a/cleared", "x"), ("a/cleared", ""), ("a/twice", "old")] {
        publisher.publish(sure(topic, payload).retain());
    }
    publisher.publish(sure("a/twice", "new").retain().with(note.clone()));
    publisher.publish(sure("rooms/7/thermostat", HEAT_JSON).retain());
    gateway.restart();

    let mut subscriber = gateway.client("").subscribed("a/#", 1);
    subscriber.subscribe("$where/target = 21.5/rooms/#", 1);
    let received = subscriber.drain();
    assert_eq!(texts(&received), ["qos 0", "new", HEAT_JSON]);
    assert_eq!(received[1].properties, [note]);
    gateway.assert_metric("pith_retained_messages", &[], 3);
}

#[test]
fn subscriptions_keep_their_filters_formats_and_options() {
    let mut gateway = Gateway::start("view.high.where = 'n > 5'");
    let mut client = gateway.connect(&anonymous("c").persistent());
    client.subscribe("$view/high/view", 1);
    client.subscribe("$share/g/shared", 2);
    client.subscribe("$as/full/rooms/#", 1);
    client.subscribe("own", 1 | options::NO_LOCAL);
    client.subscribe("gone", 1);
    client.unsubscribe(&["gone"]);
    let properties = [
        Property::user("where", "n > 5"),
        Property::SubscriptionId(9),
    ];
    client.subscribe_with(&[("property", 1)], &properties);
    client.publish(sure("own", "{}"));
    gateway.restart();

    let mut publisher = gateway.client("");
    for topic in ["view", "property", "shared", "gone"] {
        publisher.publish(sure(topic, r#"{"n":1}"#));
        publisher.publish(sure(topic, r#"{"n":6}"#));
    }
    publisher.publish(sure("rooms/7/thermostat", HEAT_JSON));
    gateway.restart();

    let received = resume(&gateway, anonymous("c")).drain();
    let full = "$as/full/rooms/7/thermostat";
    let expected = ["$view/high/view", "property", "shared", "shared", full];
    assert_eq!(topics(&received), expected);
    assert_eq!(received[1].properties, [Property::SubscriptionId(9)]);
    assert_eq!(received[4].json()["fields"]["target"], 21.5);
}

#[test]
fn a_cleared_or_expired_session_stays_gone() {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("cleared"), "t", 1);
    gateway.client("cleared").disconnect();
    let brief = anonymous("brief").with(Property::SessionExpiry(1));
    let _brief = gateway.connect(&brief).subscribed("t", 1);
    gateway.restart();
    gateway.wait_for_metric("pith_sessions", &[], 0);
    gateway.assert_metric("pith_subscription_rows", &[], 0);
}

#[test]
fn deliveries_in_flight_go_on_from_the_step_that_they_had_reached() {
    let mut gateway = Gateway::start("");
    let mut client = gateway.connect(&anonymous("c").persistent());
    client.subscribe("t", 2);
    let mut publisher = gateway.client("");
    for (text, qos) in [("received", 2), ("at least once", 1), ("unanswered", 2)] {
        publisher.publish(Publish::new("t", text).qos(qos));
    }
    let [received, once, unanswered] = [(); 3].map(|()| client.recv_publish());
    client.send(Packet::PubRec(Ack::new(received.id)));
    assert_eq!(client.recv(), Packet::PubRel(Ack::new(received.id)));
    gateway.restart();

    let mut client = resume(&gateway, anonymous("c"));
    assert_eq!(client.recv(), Packet::PubRel(Ack::new(received.id)));
    assert_eq!(client.message(), once.dup());
    assert_eq!(client.message(), unanswered.dup());
    assert_eq!(client.drain(), []);
}

#[test]
fn a_clean_stop_repeats_nothing() {
    let mut gateway = Gateway::start("");
    let mut client = gateway.connect(&anonymous("c").persistent());
    client.subscribe("t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..50, 1);
    assert_eq!(client.drain().len(), 50);
    gateway.restart_cleanly();
    assert_eq!(resume(&gateway, anonymous("c")).drain(), []);
}

#[test]
fn a_device_finds_its_session_and_its_commands() {
    for transport in Transport::ALL {
        let mut gateway = Gateway::start("");
        let mut device = gateway.device(transport, 7);
        device.subscribe("$where/mode = 'heat'/rooms/7/thermostat", 2);
        gateway.restart();
        let mut publisher = gateway.client("");
        for command in [r#"{"mode":"off"}"#, HEAT_JSON] {
            publisher.publish(Publish::new("rooms/7/thermostat", command).qos(2));
        }
        gateway.restart();
        let mut device = Device::open(transport, gateway.compact(), 7);
        assert_eq!(device.handshake(false, 3600), [0, 1]);
        let command = device.message();
        assert_eq!((command.qos, command.content()), (2, ("", HEAT)));
    }
}

#[test]
fn a_will_is_published_once_for_a_connection_that_the_kill_cut() {
    let mut gateway = Gateway::start("");
    let will = |id: &str| anonymous(id).will(sure("wills", id));
    gateway.connect(&will("polite").persistent()).disconnect();
    let _cut = gateway.connect(&will("cut"));
    let delayed = anonymous("back").will(sure("wills", "back").with(Property::WillDelay(3600)));
    let _back = gateway.connect(&delayed.persistent());
    leave_session(&gateway, anonymous("watcher"), "wills", 1);
    gateway.restart();
    gateway.wait_for_metric("pith_sessions", &[], 3);
    gateway.restart();
    gateway.wait_for_metric("pith_sessions", &[], 3);
    resume(&gateway, anonymous("back")).disconnect();
    assert_eq!(
        texts(&resume(&gateway, anonymous("watcher")).drain()),
        ["cut"]
    );
}

#[test]
fn a_publish_repeated_after_the_kill_is_still_a_duplicate() {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("watcher"), "t", 2);
    for _ in 0..2 {
        let connect = Connect::new(Version::V311, "publisher").persistent();
        let mut client = gateway.connect(&connect);
        client.send(Publish::new("t", "mqtt").qos(2).id(5).dup());
        assert_eq!(client.recv(), Packet::PubRec(Ack::new(5)));
        for (node, transport) in (1..).zip(Transport::ALL) {
            let mut device = Device::open(transport, gateway.compact(), node);
            for (qos, answer) in [(1, Control::PubAck), (2, Control::PubRec)] {
                let text = format!("{transport:?} {qos}");
                let frame = Frame::publish(node, qos.into(), OPAQUE, qos, "t", text.as_bytes());
                assert!(device.ask(&frame, answer).is_empty());
            }
        }
        gateway.restart();
    }
    let received = resume(&gateway, anonymous("watcher")).drain();
    assert_eq!(
        texts(&received),
        ["mqtt", "Udp 1", "Udp 2", "Tcp 1", "Tcp 2"]
    );
}

#[test]
fn a_restart_does_not_count_earlier_messages_against_a_backlog() {
    let mut gateway = Gateway::start("limits.backlog_messages = 10");
    leave_session(&gateway, anonymous("late"), "quiet", 1);
    let mut early = gateway.connect(&anonymous("early").persistent());
    early.subscribe("busy", 1);
    let mut publisher = gateway.client("");
    publish_numbers(&mut publisher, "busy", 1, 0..100, 1);
    assert_eq!(early.drain().len(), 100);
    early.disconnect();
    // One session joins a row that has a past; the other has had its row's last batch.
    leave_session(&gateway, anonymous("late"), "busy", 1);
    let mut reader = resume(&gateway, anonymous("early")).subscribed("batch", 1);
    publish_numbers(&mut publisher, "batch", 1, 0..100, 1);
    (0..100).for_each(|_| drop(reader.message()));
    reader.disconnect();
    publish_numbers(&mut publisher, "busy", 1, 100..110, 1);
    gateway.restart_cleanly();

    for id in ["late", "early"] {
        let received = numbers(&resume(&gateway, anonymous(id)).drain());
        assert_eq!(received, Vec::from_iter(100..110), "{id}");
    }
    gateway.assert_metric(DROPPED, &[], 0);
}
