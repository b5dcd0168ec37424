//! Messages that cross from one gateway to another.

use pith_tests::prelude::*;

use crate::pair::pair;

const RECEIVED: &str = "pith_cluster_received_total";

#[test]
fn a_burst_over_topics_and_qos_levels_reaches_both_gateways_in_order() {
    let (_nats, a, b) = pair();
    let subscribers = [&a, &b].map(|gateway| subscriber(gateway, "room/+"));
    let mut publisher = a.client("publisher");
    let sent = |n: u16| Publish::new(&format!("room/{}", n / 7 % 3), n.to_string());
    for n in 1..=300 {
        publisher.send(sent(n).qos(u8::from(n % 5 > 0)).id(n));
    }
    for mut subscriber in subscribers {
        let messages: Vec<_> = (1..=300).map(|_| subscriber.message()).collect();
        // MQTT promises the order within each QoS.
        for qos in [0, 1] {
            let got = messages.iter().filter(|it| it.qos == qos);
            let got: Vec<_> = got.map(|it| Publish::new(&it.topic, it.text())).collect();
            let expected = (1..=300).filter(|n| u8::from(n % 5 > 0) == qos).map(sent);
            assert_eq!(got, expected.collect::<Vec<_>>());
        }
    }
}

#[test]
fn properties_cross_with_their_message() {
    let (_nats, a, b) = pair();
    let mut subscriber = subscriber(&b, "ask");
    let sent = Publish::new("ask", [0, 255, 13, 10])
        .with(Property::ContentType("x/y".into()))
        .with(Property::ResponseTopic("answer".into()))
        .with(Property::CorrelationData(vec![1, 2]))
        .with(Property::user("line", "one\r\ntwo"));
    a.client("publisher").publish(sent.clone().qos(1));
    let mut got = subscriber.message();
    got.properties.sort();
    assert_eq!(
        (got.payload, got.properties),
        (sent.payload, sent.properties)
    );
}

#[test]
fn a_retained_message_is_set_replaced_and_cleared_for_all() {
    let (nats, a, b) = pair();
    let mut clients = [&a, &b].map(|gateway| gateway.client(""));
    let retain = |text| sure("door", text).retain();
    for (at, text) in [(0, "open"), (1, "shut"), (0, ""), (1, "ajar")] {
        clients[at].publish(retain(text));
        let kept = subscriber([&b, &a][at], "door").drain();
        assert!(kept.iter().all(|message| message.retain), "{kept:?}");
        assert_eq!(texts(&kept).concat(), text);
    }
    let late = Gateway::builder().cluster(&nats).start();
    assert_eq!(texts(&subscriber(&late, "door").drain()), ["ajar"]);
}

#[test]
fn a_share_group_spans_the_gateways() {
    let (_nats, a, b) = pair();
    let mut members = [&a, &b].map(|gateway| subscriber(gateway, "$share/crew/jobs"));
    let mut publishers = [&a, &b].map(|gateway| gateway.client(""));
    for job in 0..40 {
        publishers[job / 20].publish(sure("jobs", format!("{job:02}")));
    }
    let shares = members.each_mut().map(Client::drain);
    for share in &shares {
        let jobs = texts(share);
        let from_both = jobs.iter().any(|&job| job < "20") && jobs.iter().any(|&job| job >= "20");
        assert!(from_both, "{jobs:?}");
    }
    let all = shares.concat();
    let mut jobs = texts(&all);
    jobs.sort_unstable();
    assert_eq!(jobs, Vec::from_iter((0..40).map(|job| format!("{job:02}"))));

    let [mut stays, mut leaves] = members;
    leaves.unsubscribe(&["$share/crew/jobs"]);
    for publisher in &mut publishers {
        (0..4).for_each(|_| publisher.publish(sure("jobs", "more")));
    }
    assert_eq!((stays.drain().len(), leaves.drain().len()), (8, 0));
}

#[test]
fn readings_cross_in_their_compact_form_and_are_filtered_where_they_arrive() {
    let (nats, a, b) = pair();
    let mut stuffy = subscriber(&b, "$where/co2 > 1000/rooms/+/climate");
    for (node, co2) in [(1, 500), (2, 1500), (3, 1000)] {
        let time_and_air = [varint(1_700_000_000), zigzag(2150), varint(4025)];
        let reading = [time_and_air.concat(), varint(3000), varint(co2 * 10)];
        let reading = [reading.concat(), vec![1]].concat();
        Device::open(Transport::Tcp, a.compact(), node).publish(CLIMATE, 1, "", &reading);
    }
    let [message] = &stuffy.drain()[..] else {
        panic!("one room is stuffy");
    };
    assert_eq!(message.topic, "$where/co2 > 1000/rooms/2/climate");
    assert_eq!(message.json()["co2"], 1500);

    let last = r#"{"last_by_subj": "pith.log.rooms.2.climate.%"}"#;
    let stored = nats.servers[0].request("$JS.API.STREAM.MSG.GET.PITH_LOG", last);
    let stored = stored.expect("an answer")["message"]["data"].take();
    let bytes = stored.as_str().expect("the reading is there").len() / 4 * 3;
    assert!(bytes < message.payload.len(), "{bytes} bytes");
}

#[test]
fn a_publisher_learns_the_outcome_of_a_delivery_at_another_gateway() {
    let (_nats, a, b) = pair();
    let mut publisher = subscriber(&a, "$outcome/#");
    let mut outcome = |topic: &str, meanwhile: &mut dyn FnMut()| {
        publisher.publish(sure(topic, "open"));
        meanwhile();
        let outcome = publisher.message();
        format!("{} {}", outcome.topic, outcome.text())
    };
    let mut valve = subscriber(&b, "valve");
    assert_eq!(
        outcome("$confirm/one/600/valve", &mut || drop(valve.message())),
        "$outcome/one delivered"
    );
    assert_eq!(
        outcome("$confirm/two/2/valve", &mut || ()),
        "$outcome/two expired"
    );
    assert_eq!(
        outcome("$confirm/three/600/nobody", &mut || ()),
        "$outcome/three failed"
    );
}

#[test]
fn a_notice_is_pulled_at_any_gateway() {
    let (_nats, a, b) = pair();
    let mut viewer = subscriber(&b, "$notify/100/photos/#");
    a.client("camera").publish(sure("photos/north", [7; 5000]));
    let notice = viewer.message().json();
    assert_eq!(notice["size"], 5000);
    for gateway in [&a, &b] {
        let mut puller = subscriber(gateway, notice["pull"].as_str().unwrap());
        assert_eq!(puller.message().payload, [7; 5000]);
    }
}

#[test]
fn an_announced_body_is_fetched_from_another_gateway() {
    let (_nats, a, b) = pair();
    let mut camera = subscriber(&a, "$fetch/#");
    let mut viewer = subscriber(&b, "$notify/100/photos/#");
    camera.publish(sure("$announce/5000/600/photos/north", "slot 3"));
    let notice = viewer.message().json();
    viewer.subscribe(notice["pull"].as_str().unwrap(), 1);
    let request = camera.message();
    assert_eq!(request.text(), "slot 3");
    let topic = request.topic.replace("$fetch", "$body");
    camera.publish(sure(&topic, [7; 5000]));
    assert_eq!(viewer.message().payload, [7; 5000]);
}

/// Many differ only in what a careless mapping would lose.
fn odd_topics() -> Vec<String> {
    let short = [
        "a.b",
        "a/b",
        "a%2Eb",
        "a%2eb",
        "a b",
        "a\tb",
        "a\r\nb",
        "a_b",
        "*",
        ">",
        "a/*",
        "a/>",
        "a/%",
        "%",
        "%%",
        "%25",
        ".",
        "..",
        "/",
        "//",
        "/a",
        "a/",
        "a//b",
        "a",
        "A",
        " ",
        "a/ ",
        "a/$b",
        "é",
        "e\u{301}",
        "北/🌡",
        "a\u{a0}b",
        "a\u{2028}b",
        "\"{}\\",
        "_INBOX/a",
    ];
    let long = [
        "x".repeat(32_768),
        "x".repeat(32_767) + "y",
        ".".repeat(32_768),
        "北".repeat(10_000),
        "/".repeat(255),
        "a/".repeat(255) + "a",
        "a/".repeat(255) + "b",
        ("y".repeat(120) + "/").repeat(255),
    ];
    short.map(String::from).into_iter().chain(long).collect()
}

#[test]
fn any_topic_crosses_unchanged_to_those_who_name_it_and_is_retained() {
    let (_nats, a, b) = pair();
    let (topics, mut publisher) = (odd_topics(), a.client("publisher"));
    // One at a time, so that the gateway follows this subject and no wider one.
    for (index, topic) in topics.iter().enumerate() {
        let mut named = subscriber(&b, topic);
        publisher.publish(sure(topic, index.to_string()).retain());
        let message = named.message();
        assert_eq!(message.text(), index.to_string());
        assert!(message.topic == *topic, "topic {index} changed");
        named.disconnect();
    }
    let mut kept = subscriber(&b, "#").drain();
    kept.sort_by_key(|message| message.text().parse::<usize>().unwrap());
    assert!(kept.iter().map(|message| &message.topic).eq(&topics));
}

#[test]
fn wildcards_mean_what_mqtt_says_and_those_of_nats_mean_nothing() {
    let topics = ["a", "a/", "a/b", "a/*", "a/>", "a/b/c", "a.b", "/", "/b"];
    let cases: [(&str, &[&str]); 7] = [
        ("a/#", &["a", "a/", "a/b", "a/*", "a/>", "a/b/c"]),
        ("a/+", &["a/", "a/b", "a/*", "a/>"]),
        ("a/*", &["a/*"]),
        ("a/>", &["a/>"]),
        ("+", &["a", "a.b"]),
        ("+/b", &["a/b", "/b"]),
        ("/#", &["/", "/b"]),
    ];
    let (_nats, a, b) = pair();
    let mut publisher = a.client("publisher");
    for (filter, expected) in cases {
        let mut subscriber = subscriber(&b, filter);
        for topic in topics {
            publisher.publish(sure(topic, topic));
        }
        assert_eq!(texts(&subscriber.drain()), expected, "{filter}");
        subscriber.disconnect();
    }
}

#[test]
fn a_gateway_takes_only_the_subjects_that_its_subscribers_need() {
    let (_nats, a, b) = pair();
    let mut north = subscriber(&b, "site/north/#");
    let mut publisher = a.client("publisher");
    (0..100).for_each(|_| publisher.publish(sure("site/south/1", "unwanted")));
    publisher.publish(sure("site/north/1", "wanted"));
    assert_eq!(north.message().text(), "wanted");
    assert_eq!([&a, &b].map(|it| it.metric(RECEIVED, &[])), [0, 1]);

    // What it did not need then is not owed to a later subscriber.
    let mut south = subscriber(&b, "site/south/#");
    publisher.publish(sure("site/south/1", "now wanted"));
    assert_eq!(south.message().text(), "now wanted");
}

#[test]
fn the_largest_packet_crosses() {
    let (_nats, a, b) = pair();
    let mut subscriber = subscriber(&b, "image");
    let payload = vec![7; (16 << 20) - 64];
    a.client("camera").publish(sure("image", &payload));
    assert!(subscriber.message().payload == payload);
}
