//! What a bridge carries, and how it gets in.

use crate::support::*;

const BOTH_WAYS: &str = "{ filter = 't/#', direction = 'both', qos = 2 }";

#[test]
fn topics_are_mapped_and_filtered_both_ways() {
    for protocol in ["5", "3.1.1"] {
        let far = Mosquitto::start("");
        let near = Gateway::start(&bridge(
            "far",
            far.address,
            &format!("protocol = '{protocol}'"),
            "{ filter = 'rooms/#', direction = 'out', remote_prefix = 'site/', where = 'co2 > 1000' },
             { filter = '#', direction = 'in', remote_prefix = 'to/site/', local_prefix = 'orders/', where = \"to = 'a/b'\" }",
        ));
        wait_for_links(&near, "bridge", 1);
        let mut there = reader_at(far.address, "site/#");
        let mut here = reader_at(near.mqtt(), "orders/#");

        here.publish(climate(7, 900));
        here.publish(climate(8, 1200));
        let message = there.message();
        assert_eq!(message.topic, "site/rooms/8/climate");
        assert_eq!(message.payload, climate(8, 1200).payload);

        there.publish(sure("to/site/fan", r#"{"to":"c"}"#));
        there.publish(sure("to/site/fan", r#"{"to":"a/b"}"#));
        let message = here.message();
        assert_eq!(
            (&*message.topic, message.text()),
            ("orders/fan", r#"{"to":"a/b"}"#)
        );
    }
}

#[test]
fn qos_retain_and_properties_cross() {
    let far = Mosquitto::start("");
    client(far.address, "early").publish(sure("t/old", "kept").retain());
    let near = Gateway::start(&format!(
        "name = 'near'\n{}",
        bridge("far", far.address, "", BOTH_WAYS)
    ));
    wait_for_links(&near, "bridge", 1);
    assert_eq!(reader_at(near.mqtt(), "t/old").message().text(), "kept");

    for (from, to, via) in [
        (near.mqtt(), far.address, "near"),
        (far.address, near.mqtt(), "far"),
    ] {
        let topic = format!("t/{via}");
        let (mut writer, mut reader) = (client(from, "writer"), reader_at(to, &topic));
        for qos in 0..3 {
            let reply = Property::ResponseTopic("reply".into());
            let sent = Publish::new(&topic, [0xff, qos]).qos(qos).retain();
            writer.publish(sent.with(reply.clone()).with(Property::MessageExpiry(500)));
            let message = reader.message();
            assert_eq!((message.qos, &message.payload[..]), (qos, &[0xff, qos][..]));
            assert!(message.properties.contains(&reply));
            assert!(
                message
                    .properties
                    .iter()
                    .any(|it| matches!(it, Property::MessageExpiry(400..=500)))
            );
            assert_eq!(user_property(&message, "pith-via"), [via]);
        }
        assert!(reader_at(to, &topic).message().retain);
    }
}

#[test]
fn qos_0_flows_on_past_the_window() {
    let far = Mosquitto::start("");
    let near = Gateway::start(&bridge("far", far.address, "", BOTH_WAYS));
    wait_for_links(&near, "bridge", 1);
    let mut reader = reader_at(far.address, "t/#");
    count(&mut near.client("writer"), "t/n", 0, 0..900);
    assert_eq!(numbers(&reader.messages(900)), Vec::from_iter(0..900));
}

#[test]
fn qos_2_arrives_once_each_way_across_outages_and_kills() {
    const TOTAL: u64 = 200;
    let far = Mosquitto::start("max_queued_messages 0");
    let line = Line::to(far.address);
    let mut near = Gateway::start(&bridge("far", line.address, "", BOTH_WAYS));
    wait_for_links(&near, "bridge", 1);
    let lasting = lasting("reader");
    let here = near.connect(&lasting).subscribed("t/in", 2);
    here.disconnect();
    let mut there = reader_at(far.address, "t/out");

    line.cut();
    count(&mut near.client("writer"), "t/out", 2, 0..TOTAL);
    count(&mut client(far.address, "writer"), "t/in", 2, 0..TOTAL);
    near.restart();
    line.slow_to(10_000);
    line.join(far.address);
    let mut got = Vec::new();
    for round in 0..4 {
        got.extend(there.messages(25));
        if round == 1 {
            line.cut();
            line.join(far.address);
        } else {
            near.restart();
        }
    }
    line.slow_to(0);
    near.client("writer")
        .publish(Publish::new("t/out", TOTAL.to_string()).qos(2));
    got.extend(there.messages(TOTAL as usize + 1 - got.len()));
    assert_eq!(numbers(&got), Vec::from_iter(0..=TOTAL));
    let mut here = near.connect(&lasting);
    assert_eq!(
        numbers(&here.messages(TOTAL as usize)),
        Vec::from_iter(0..TOTAL)
    );
}

#[test]
fn tls_and_login_are_checked() {
    let (authority, stranger) = (Authority::new("ours"), Authority::new("theirs"));
    let (server, own) = (authority.issue("far"), authority.issue("near"));
    let secure = free_address();
    let far = Mosquitto::start(&format!(
        "listener {} 127.0.0.1\ncafile {}\ncertfile {}\nkeyfile {}\nrequire_certificate true",
        secure.port(),
        authority.cert().display(),
        server.cert.display(),
        server.key.display()
    ));
    let trusting = |ca: &Authority| {
        let tls = format!(
            "tls = {{ ca = {:?}, cert = {:?}, key = {:?} }}",
            ca.cert(),
            own.cert,
            own.key
        );
        Gateway::start(&bridge("far", secure, &tls, BOTH_WAYS))
    };
    let error = trusting(&stranger).wait_for_log("link down")["error"].to_string();
    assert_mentions(&error, &["UnknownIssuer"]);
    let mut reader = reader_at(far.address, "t/#");
    let near = trusting(&authority);
    count(&mut near.client("writer"), "t/n", 1, 7..8);
    assert_eq!(reader.message().text(), "7");

    let by_system = Gateway::builder().config(&bridge("far", secure, "tls = {}", BOTH_WAYS));
    let by_system = by_system
        .env("SSL_CERT_FILE", stranger.cert().to_str().unwrap())
        .start();
    let error = by_system.wait_for_log("link down")["error"].to_string();
    assert_mentions(&error, &["UnknownIssuer"]);

    let guarded = Gateway::builder();
    add_user_with(guarded.dir(), "site", "secret");
    let guarded = guarded.start();
    let with = |password: &str| {
        let config = bridge(
            "far",
            guarded.mqtt(),
            "user = 'site'\npassword_file = 'word'",
            BOTH_WAYS,
        );
        Gateway::builder()
            .config(&config)
            .file("word", password)
            .start()
    };
    let error = with("wrong").wait_for_log("link down")["error"].to_string();
    assert_mentions(&error, &["BadUserNamePassword"]);
    wait_for_links(&with("\u{feff}secret\r\n"), "bridge", 1);
}

#[test]
fn the_rate_cap_holds() {
    const CAP: u64 = 20_000;
    let far = Mosquitto::start("");
    let line = Line::new();
    let near = Gateway::start(&bridge(
        "far",
        line.address,
        &format!("max_bytes_per_s = {CAP}"),
        BOTH_WAYS,
    ));
    let (mut writer, mut reader) = (near.client("writer"), reader_at(far.address, "t/#"));
    (0..4).for_each(|_| writer.publish(sure("t/big", [0; 10_000])));
    let start = Instant::now();
    line.join(far.address);
    reader.messages(4);
    let allowed = CAP as f64 * (start.elapsed().as_secs_f64() + 0.05);
    assert!(
        line.bytes_there() as f64 <= allowed,
        "{} of {allowed}",
        line.bytes_there()
    );
}

#[test]
fn a_silent_broker_is_given_up() {
    let far = Mosquitto::start("");
    let line = Line::to(far.address);
    let near = Gateway::start(&bridge("far", line.address, "keep_alive_s = 1", BOTH_WAYS));
    wait_for_links(&near, "bridge", 1);
    line.stall(true);
    assert_eq!(
        near.wait_for_log("link down")["error"],
        "the broker did not answer a ping"
    );
    wait_for_links(&near, "bridge", 0);
    line.stall(false);
    wait_for_links(&near, "bridge", 1);
}

#[test]
fn what_leaves_the_configuration_is_cleared_away() {
    let far = Gateway::start("");
    let topics = format!("{BOTH_WAYS}, {{ filter = 'u/#', direction = 'both' }}");
    let mut near = Gateway::start(&bridge("far", far.mqtt(), "", &topics));
    far.wait_for_metric("pith_subscriptions", &[], 2);
    wait_for_links(&near, "bridge", 1);
    assert!(near.terminate().success());
    near.write("pith.toml", bridge("far", far.mqtt(), "", BOTH_WAYS));
    near.restart();
    far.wait_for_metric("pith_subscriptions", &[], 1);
    near.wait_for_metric("pith_subscriptions", &[], 4);
    near.write("pith.toml", "");
    near.restart();
    near.wait_for_metric("pith_sessions", &[], 0);
}

#[test]
fn a_wrong_bridge_stops_the_start() {
    let line = Line::new();
    let good = bridge("far", line.address, "", BOTH_WAYS);
    for (config, advice) in [
        (good.replace("127.0.0.1", "mqtt://127.0.0.1"), "HOST:PORT"),
        (good.replace("'far'", "'a/b'"), "letters, digits"),
        (good.repeat(2), "is taken"),
        (
            bridge("far", line.address, "tls = { ca = 'none.pem' }", BOTH_WAYS),
            "none.pem",
        ),
        (good.replace("qos = 2", "where = 'x >'"), "t/#"),
    ] {
        let log = Gateway::builder().config(&config).refusal();
        assert_mentions(&log, &[advice]);
    }
}
