//! Content filters in subscriptions. The language itself is tested in `pith-filter`.

use crate::support::*;

/// Rooms 1, 2 and 3 report 500, 1000 and 1500 ppm.
fn three_readings(gateway: &Gateway) {
    for node in 1..=3 {
        let mut device = sensor(gateway, node);
        device.publish(CLIMATE, 1, "", &climate(500 * u64::from(node)));
    }
}

#[test]
fn messages_come_under_the_prefix_as_the_client_spelled_it() {
    let gateway = Gateway::start("");
    let cases: [(&str, &[u16]); 9] = [
        ("co2 > 1000", &[3]),
        ("co2>=1000 AND occupied", &[2, 3]),
        ("co2%20%3C%201e%2B3", &[1]),
        ("not (co2 between 600 and 1400)", &[1, 3]),
        ("$node in (1, 2) && temperature = 21.5", &[1, 2]),
        ("$topic contains '%2F2%2F'", &[2]),
        (
            "$message = \"room_climate\" and light is not null",
            &[1, 2, 3],
        ),
        ("time > '2023-11-14T22:13:19Z' and co2 <> 1000", &[1, 3]),
        ("!occupied", &[]),
    ];
    let mut clients = cases.map(|(expression, _)| {
        subscriber(&gateway, &format!("$where/{expression}/rooms/+/climate"))
    });
    three_readings(&gateway);
    for (client, (expression, rooms)) in clients.iter_mut().zip(cases) {
        let topic = |room| format!("$where/{expression}/rooms/{room}/climate");
        assert_eq!(
            topics(&client.drain()),
            rooms.iter().map(topic).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_user_property_filters_and_keeps_the_topics() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("reader");
    let filter = [Property::user(
        "where",
        "co2 > 1000 or $topic = 'rooms/1/climate'",
    )];
    assert_eq!(
        client.subscribe_with(&[("rooms/+/climate", 1)], &filter),
        [1]
    );
    three_readings(&gateway);
    assert_eq!(
        topics(&client.drain()),
        ["rooms/1/climate", "rooms/3/climate"]
    );
    assert_eq!(client.unsubscribe(&["rooms/+/climate"]), [0]);
    gateway.wait_for_metric("pith_subscription_rows", &[], 0);
}

#[test]
fn a_view_gives_its_expression_and_format() {
    let gateway = Gateway::start("[view.stuffy]\nwhere = 'co2 > 1000'\nformat = 'full'");
    let mut client = subscriber(&gateway, "$view/stuffy/rooms/+/climate");
    three_readings(&gateway);
    let messages = client.drain();
    assert_eq!(topics(&messages), ["$view/stuffy/rooms/3/climate"]);
    assert_eq!(messages[0].json()["fields"]["co2"], 1500);
    assert_eq!(client.subscribe_with(&[("$view/airy/#", 0)], &[]), [0x8F]);
}

#[test]
fn plain_json_is_filtered_and_other_bytes_never_match() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "$where/not (pump.bar[1] <= 2)/plant/#");
    let wanted = r#"{ "pump": { "bar": [0, 2.5] } }"#;
    for payload in [
        r#"{"pump":{"bar":[9,2]}}"#,
        r#"{"pump":{"bar":[0,"high"]}}"#,
        "{}",
        "{",
        "",
        wanted,
    ] {
        client.publish(sure("plant/1", payload));
    }
    assert_eq!(texts(&client.drain()), [wanted]);
}

#[test]
fn identical_filters_share_one_row() {
    let gateway = Gateway::start("");
    let filters = [
        "co2 > 1000",
        "co2 > 1000",
        "co2>1000",
        "co2%20>%201000",
        "co2 > 400",
    ];
    let mut clients = filters.map(|f| subscriber(&gateway, &format!("$where/{f}/rooms/+/climate")));
    gateway.wait_for_metric("pith_subscriptions", &[], 5);
    gateway.wait_for_metric("pith_subscription_rows", &[], 2);
    sensor(&gateway, 3).publish(CLIMATE, 1, "", &climate(1500));
    for (client, filter) in clients.iter_mut().zip(filters) {
        assert_eq!(
            client.message().topic,
            format!("$where/{filter}/rooms/3/climate")
        );
    }

    let [first, second, third, mut last, wide] = clients;
    [first, second, third, wide]
        .into_iter()
        .for_each(Client::disconnect);
    gateway.wait_for_metric("pith_subscription_rows", &[], 1);
    sensor(&gateway, 4).publish(CLIMATE, 1, "", &climate(1600));
    assert_eq!(last.message().text(), climate_json(1600));
    last.disconnect();
    gateway.wait_for_metric("pith_subscription_rows", &[], 0);
}

#[test]
fn a_wrong_filter_fails_alone_and_says_why() {
    let gateway = Gateway::start("");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut client = gateway.client("reader");
    let deep = format!("$where/{}co2 > 1{}/#", "(".repeat(500), ")".repeat(500));
    for (filter, cause) in [
        ("$where/co2 >/rooms/+/climate", "value"),
        ("$where/c02 > 1000/rooms/+/climate", "co2"),
        ("$where/co2 = 'high'/rooms/7/climate", "co2"),
        ("$as/yaml/rooms/#", "yaml"),
        (&deep, "deep"),
    ] {
        assert_eq!(
            client.subscribe_with(&[(filter, 1), ("fine", 1)], &[]),
            [0x8F, 1],
            "{filter}"
        );
        let report = rejects.message().json();
        assert_eq!(report["reason"], "filter");
        assert_mentions(string(&report["detail"]), &[cause]);
    }

    let broken = "$where/co2 >/rooms/+/climate";
    let mut old = gateway.connect(&Connect::new(Version::V311, "old"));
    assert_eq!(old.subscribe_with(&[(broken, 1)], &[]), [0x80]);
    let mut device = gateway.device(Transport::Udp, 7);
    assert_eq!(device.try_subscribe(broken, 1), 0x8F);
    gateway.wait_for_rejects("filter", 7);
}

#[test]
fn a_wider_subscription_with_an_unknown_field_gets_a_warning() {
    let gateway = Gateway::start("");
    let _client = subscriber(&gateway, "$where/temprature > 20/rooms/#");
    gateway.wait_for_log_where(|line| {
        let is_warning = line["level"].as_str().unwrap().eq_ignore_ascii_case("warn");
        is_warning && line.to_string().contains("temperature")
    });
}

#[test]
fn nobody_may_publish_under_a_prefix() {
    let gateway = Gateway::start("[view.all]\nwhere = 'level > 0'");
    let mut device = sensor(&gateway, 7);
    for topic in [
        "$where/level > 0/a",
        "$as/json/a",
        "$view/all/a",
        "$SYS/pith/rejects",
    ] {
        let code = gateway.client("forger").try_publish(sure(topic, "{}"));
        assert!([0x87, 0x90].contains(&code), "{topic}: {code:#x}");
        assert_eq!(device.try_publish(OPAQUE, 1, topic, b"{}"), code, "{topic}");
    }
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn loose_json_comes_unchanged_and_what_cannot_be_read_is_counted_once() {
    let gateway = Gateway::start("");
    let mut reports = subscriber(&gateway, "$SYS/pith/rejects");
    let mut alarm = subscriber(&gateway, "$where/temp > 20 or $value > 20/shed");
    let _other = subscriber(&gateway, "$where/hum > 20/#");
    let mut firmware = gateway.client("firmware");
    let mut publish = |topic, payload: &[u8]| firmware.publish(Publish::new(topic, payload).qos(1));
    for payload in [
        &b"{\"temp\":21.5,\"hum\":nan,}\0"[..],
        b"{\"temp\":\"21.5\",\"unit\":\"\xb0C\"}",
        b"21.5\n",
    ] {
        publish("shed", payload);
        assert_eq!(alarm.message().payload, payload);
    }

    // A large payload is filtered apart from the others, and a share group's by its publisher.
    let short = b"{\"temp\":21.5,\"\xb0hu";
    let large = [&short[..], &vec![b'm'; 300 << 10]].concat();
    publish("shed", short);
    let report = reports.message().json();
    assert_eq!(
        (&report["reason"], &report["topic"]),
        (&json!("unreadable"), &json!("shed"))
    );
    let detail = report["detail"].as_str().unwrap();
    assert!(
        detail.ends_with(r#"17 bytes: {"temp":21.5,"\xb0hu"#),
        "{detail}"
    );
    publish("shed", &large);
    let _member = subscriber(&gateway, "$share/g/$where/temp > 20/shed");
    publish("shed", short);
    publish("shed", b"22");
    assert_eq!(alarm.message().text(), "22");
    gateway.assert_metric("pith_payloads_unreadable_total", &[], 3);
}
