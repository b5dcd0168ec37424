//! Notices, pulls, announcements, deadlines and mailboxes, as MQTT clients and raw frames reach them.

use pith_tests::prelude::*;

const READING: &str = r#"{"time":"2026-01-01T00:00:00Z","temperature":21.5,"humidity":40,"light":0,"co2":400,"occupied":false}"#;

/// The message that a pull brings, or the code that refuses it.
fn pull(client: &mut Client, filter: &str) -> Result<Publish, u8> {
    match client.subscribe_with(&[(filter, 1)], &[])[0] {
        1 => Ok(client.message()),
        code => Err(code),
    }
}

fn pull_of(notice: &Publish) -> String {
    notice.json()["pull"].as_str().unwrap().to_owned()
}

#[test]
fn a_large_message_comes_as_a_notice_and_is_pulled_again_and_again() {
    let mut gateway = Gateway::start("");
    let (mut reader, mut writer) = (gateway.client("reader"), gateway.client("writer"));
    reader.subscribe("$notify/10/files/#", 1);
    writer.publish(sure("files/small", "0123456789"));
    writer.publish(sure("files/large", "0123456789a").with(Property::MessageExpiry(600)));
    let small = reader.message();
    assert_eq!(
        (&*small.topic, small.text()),
        ("$notify/10/files/small", "0123456789")
    );
    let notice = reader.message();
    let facts = notice.json();
    assert_has(&facts, json!({"topic": "files/large", "size": 11}));
    assert!(facts["age_s"].as_u64().unwrap() + facts["validity_s"].as_u64().unwrap() >= 599);
    for _ in 0..2 {
        let body = pull(&mut reader, &pull_of(&notice)).unwrap();
        assert_eq!(
            (&body.topic, body.text()),
            (&pull_of(&notice), "0123456789a")
        );
    }
    gateway.restart();
    assert_eq!(
        pull(&mut gateway.client("later"), &pull_of(&notice))
            .unwrap()
            .text(),
        "0123456789a"
    );
    gateway.assert_metric("pith_subscriptions", &[], 0);
}

#[test]
fn a_notice_at_qos_0_can_be_pulled_in_the_format_subscribed_to() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("c");
    client.subscribe("$notify/0/$as/full/$where/co2 < 500/rooms/+/climate", 0);
    client.publish(Publish::new("rooms/7/climate", READING));
    let notice = client.message();
    let body = pull(&mut client, &pull_of(&notice)).unwrap();
    assert_eq!(body.json()["fields"]["temperature"], json!(21.5));
    assert_eq!(notice.json()["size"], json!(body.payload.len()));
}

#[test]
fn a_pull_is_refused_once_expired_and_is_no_way_round_a_rule() {
    let gateway = Gateway::start(
        r##"
        [[auth.rule]]
        who = "*"
        deny = ["subscribe"]
        topic = "secret/#"
        [[auth.rule]]
        who = "*"
        allow = ["publish", "subscribe"]
        topic = "#"
        "##,
    );
    let mut client = gateway.client("c");
    for topic in ["open", "secret/plan", "$deadline/0/brief"] {
        client.publish(sure(topic, "x"));
    }
    assert_eq!(
        pull(&mut client, "$pull/1/#").unwrap().topic,
        "$pull/1/open"
    );
    assert_eq!(pull(&mut client, "$pull/1/other"), Err(0x8f));
    assert_eq!(pull(&mut client, "$pull/2/#"), Err(0x8f));
    assert_eq!(pull(&mut client, "$pull/2/secret/plan"), Err(0x87));
    for id in ["0", "4", "18446744073709551615", "x"] {
        assert_eq!(
            pull(&mut client, &format!("$pull/{id}/#")),
            Err(0x8f),
            "{id}"
        );
    }
    eventually("it has expired", || {
        pull(&mut client, "$pull/3/#") == Err(0x8f)
    });
}

#[test]
fn an_announced_body_is_fetched_once_from_its_publisher_alone() {
    let gateway = Gateway::start("");
    let [mut camera, mut first, mut second, mut plain] =
        ["camera", "first", "second", "plain"].map(|id| gateway.client(id));
    first.subscribe("$notify/100000/photos/#", 1);
    plain.subscribe("#", 1);
    for client in [&mut camera, &mut plain] {
        client.subscribe("$fetch/#", 1);
    }
    camera.publish(sure("$announce/5/600/photos/1", "slot-3"));
    let notice = first.message();
    assert_eq!(notice.json()["size"], json!(5));
    let body_topic = format!("$body/{}/photos/1", notice.json()["id"]);
    assert_eq!(camera.try_publish(sure(&body_topic, "early")), 0x90);

    first.subscribe(&pull_of(&notice), 1);
    let request = camera.message();
    assert_eq!(
        (request.topic.replace("$fetch", "$body"), request.text()),
        (body_topic.clone(), "slot-3")
    );
    assert_eq!(plain.try_publish(sure(&body_topic, "forged")), 0x90);
    camera.publish(sure(&body_topic, "pixel"));
    assert_eq!(first.message().text(), "pixel");
    assert_eq!(
        pull(&mut second, &pull_of(&notice)).unwrap().text(),
        "pixel"
    );
    assert_eq!(plain.drain(), []);
    assert_eq!(camera.drain(), []);
}

#[test]
fn a_publisher_learns_that_its_message_was_delivered_expired_or_failed() {
    let gateway = Gateway::start("");
    let [mut sender, mut other, mut quick] =
        ["sender", "other", "quick"].map(|id| gateway.client(id));
    let mut slow = gateway.connect(&lasting("slow"));
    for client in [&mut sender, &mut other] {
        client.subscribe("$outcome/#", 1);
    }
    quick.subscribe("orders", 2);
    slow.subscribe("orders", 1);
    let outcome = |sender: &mut Client| {
        let message = sender.message();
        format!("{} {}", message.topic, message.text())
    };

    sender.publish(sure("$confirm/a/600/orders", "go"));
    assert_eq!(quick.message().topic, "orders");
    let unanswered = slow.recv_publish();
    assert_eq!(sender.drain(), []);
    slow.acknowledge(&unanswered);
    assert_eq!(outcome(&mut sender), "$outcome/a delivered");

    slow.disconnect();
    sender.publish(sure("$confirm/b/1/orders", "too late"));
    assert_eq!(outcome(&mut sender), "$outcome/b expired");
    assert_eq!(gateway.connect(&lasting("slow")).drain(), []);

    sender.publish(sure("$confirm/c/600/nobody", "hello?"));
    assert_eq!(outcome(&mut sender), "$outcome/c failed");
    assert_eq!(other.drain(), []);
    for name in ["delivered", "expired", "failed"] {
        gateway.assert_metric("pith_outcomes_total", &[("outcome", name)], 1);
    }
}

#[test]
fn an_outcome_is_still_told_after_a_crash() {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("reader"), "orders", 1);
    let mut sender = gateway.connect(&lasting("sender"));
    sender.subscribe("$outcome/#", 1);
    sender.publish(sure("$confirm/a/600/orders", "go"));
    gateway.restart();
    let mut reader = gateway.connect(&lasting("reader"));
    assert_eq!(reader.message().text(), "go");
    assert_eq!(
        gateway.connect(&lasting("sender")).message().text(),
        "delivered"
    );
}

#[test]
fn the_gateways_own_topics_and_wrong_envelopes_are_refused() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("c");
    let topics = [
        "$outcome/a",
        "$fetch/1/a",
        "$notice/a",
        "$pull/1/a",
        "$latest/a",
        "$deadline/soon/a",
        "$confirm/a/b",
        "$deadline/5/$deadline/5/a",
    ];
    for topic in topics {
        assert_eq!(client.try_publish(sure(topic, "x")), 0x90, "{topic}");
    }
    assert_eq!(client.try_publish(sure("$deadline/5/$SYS/x", "x")), 0x87);
    assert_eq!(
        client.try_publish(sure("$deadline/5/rooms/7/climate", "x")),
        0x99
    );
}

#[test]
fn a_mailbox_keeps_only_the_newest_of_each_topic_also_across_a_crash() {
    let mut gateway = Gateway::start("");
    for crash in [false, true] {
        let mut sleeper = gateway.connect(&lasting("sleeper"));
        sleeper.subscribe("$latest/set/#", 1);
        sleeper.disconnect();
        let mut writer = gateway.client("writer");
        for (topic, text) in [
            ("set/a", "a1"),
            ("set/b", "b1"),
            ("set/a", "a2"),
            ("set/a", "a3"),
        ] {
            writer.publish(sure(topic, text));
        }
        writer.drain();
        if crash {
            gateway.restart();
        }
        let mut sleeper = gateway.connect(&lasting("sleeper"));
        assert_eq!(
            [sleeper.message().text(), sleeper.message().text()],
            ["b1", "a3"]
        );
        gateway.wait_for_drops("superseded", 2);
        sleeper.disconnect();
        gateway.terminate();
        gateway.restart();
    }
}

/// Pings, answers what comes, and gives the commands that came before the PONG.
fn commands_before_the_pong(device: &mut Device) -> Vec<String> {
    let ping = Frame::control(7, device.next_seq(), Control::Ping, &[]);
    device.send(&ping);
    let mut commands = Vec::new();
    loop {
        let frame = device.recv();
        if frame.is(Control::Pong) {
            commands.dedup();
            return commands;
        } else if frame.is(Control::Ping) {
            device.send(&frame.answer(Control::Pong, &[]));
        } else {
            commands.push(String::from_utf8_lossy(frame.content().1).into_owned());
            device.send(&frame.answer(Control::PubAck, &[]));
        }
    }
}

#[test]
fn field_fault_17_three_commands_for_a_sleeping_device_come_before_its_pong() {
    const SLEEPS: u8 = 4;
    for transport in Transport::ALL {
        let gateway = Gateway::start("");
        let mut device = Device::open(transport, gateway.compact(), 7);
        let body = [1, SLEEPS, 0, 0, 0, 0];
        let connect = Frame::control(7, device.next_seq(), Control::Connect, &body);
        assert_eq!(device.ask(&connect, Control::ConnAck), [0, 0]);
        device.subscribe("valve/#", 1);
        assert!(commands_before_the_pong(&mut device).is_empty());

        let mut client = gateway.client("c");
        for command in ["open", "wait", "shut"] {
            client.publish(Publish::new("valve/1", command).qos(1));
        }
        assert_eq!(device.recv_within(Duration::from_millis(700)), None);
        assert_eq!(
            commands_before_the_pong(&mut device),
            ["open", "wait", "shut"]
        );
    }
}
