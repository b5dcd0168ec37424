//! Gateways in tiers: what travels, by which way, and what survives.

use crate::support::*;

fn path(message: &Publish) -> String {
    user_property(message, "pith-path").concat()
}

/// A parent and its child, and the line between them.
fn pair(parent_keys: &str, more: &str) -> (Gateway, Gateway, Line) {
    let top = Gateway::start(&tier("top", &[], ""));
    let line = Line::to(top.address("tier"));
    let leaf = Gateway::start(&(tier("leaf", &[line.address], parent_keys) + more));
    (top, leaf, line)
}

#[test]
fn three_tiers_with_two_parents_lose_and_double_nothing() {
    const BURST: u64 = 150;
    let mut top = Gateway::start(&tier("top", &[], ""));
    let upper = [(); 2].map(|()| Line::to(top.address("tier")));
    let mut east = Gateway::start(&tier("east", &[upper[0].address], ""));
    let west = Gateway::start(&tier("west", &[upper[1].address], ""));
    let lower = [&east, &west].map(|middle| Line::to(middle.address("tier")));
    let mut leaf = Gateway::start(&tier("leaf", &[lower[0].address, lower[1].address], ""));
    let lasting = lasting("reader");
    for (gateway, filter) in [(&top, "up"), (&leaf, "down")] {
        let reader = gateway.connect(&lasting).subscribed(filter, 1);
        reader.disconnect();
    }
    for gateway in [&top, &leaf] {
        wait_for_filters(gateway, 1, 1);
        gateway.wait_for_metric("pith_link_up", &[("kind", "gateway")], 3);
    }
    let mut sent = 0;
    let mut burst = |top: &Gateway, leaf: &Gateway| {
        count(&mut leaf.client("writer"), "up", 1, sent..sent + BURST);
        count(&mut top.client("writer"), "down", 2, sent..sent + BURST);
        sent += BURST;
    };
    burst(&top, &leaf);
    for gateway in [&top, &leaf] {
        gateway.wait_for_metric("pith_messages_published_total", &[], 2 * BURST);
    }

    // East dies for good with batches in hand that it has taken from below.
    upper[0].stall(true);
    let before = lower[0].bytes_there();
    burst(&top, &leaf);
    eventually("east has batches", || lower[0].bytes_there() > before + 500);
    lower[0].cut();
    east.kill();
    upper[0].cut();
    upper[0].stall(false);

    // With no way left, messages wait; their source is killed meanwhile, and in mid-stream.
    upper[1].cut();
    burst(&top, &leaf);
    leaf.restart();
    burst(&top, &leaf);
    upper[1].slow_to(1500);
    upper[1].join(top.address("tier"));
    wait_for_links(&top, "child", 1);
    eventually("some are stored", || {
        top.metric("pith_messages_published_total", &[]) > 5 * BURST
    });
    leaf.restart();
    upper[1].cut();
    top.restart();
    upper[1].slow_to(0);
    upper[1].join(top.address("tier"));
    burst(&top, &leaf);

    for (gateway, ways) in [
        (&top, ["leaf/east/top", "leaf/west/top"]),
        (&leaf, ["top/east/leaf", "top/west/leaf"]),
    ] {
        let got = gateway.connect(&lasting).messages(sent as usize);
        assert_eq!(numbers(&got), Vec::from_iter(0..sent));
        assert_eq!(
            [&got[BURST as usize - 1], &got[got.len() - 1]].map(path),
            ways
        );
    }
}

#[test]
fn a_link_carries_only_what_is_wanted_and_only_once() {
    let (top, middle, _upper) = pair("", "");
    let line = Line::to(middle.address("tier"));
    let edge = Gateway::start(&tier("edge", &[line.address], "heartbeat_s = 600"));
    let stuffy = "$where/co2 > 1000/rooms/+/climate";
    let mut readers = [&top, &middle].map(|gateway| reader_at(gateway.mqtt(), stuffy));
    wait_for_filters(&edge, 2, 0);
    let mut writer = edge.client("writer");
    let mut cost = |message: Publish, readers: &mut [Client]| {
        let before = line.bytes_there();
        writer.publish_all(20, (0..100).map(|_| climate(7, 900)));
        writer.publish(sure("unwanted", [0; 5000]));
        writer.publish(message.clone());
        readers
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.message().payload, message.payload));
        line.bytes_there() - before
    };
    // The first brings its definition.
    cost(climate(7, 1001), &mut readers);
    let bytes = cost(climate(7, 1002), &mut readers);
    assert!(bytes < 100, "{bytes}");

    readers
        .iter_mut()
        .for_each(|reader| reader.subscribe("big", 1));
    wait_for_filters(&edge, 4, 0);
    let bytes = cost(sure("big", [1; 20_000]), &mut readers);
    assert!(bytes < 20_200, "{bytes}");

    drop(readers);
    wait_for_filters(&edge, 0, 0);
}

#[test]
fn the_shortest_live_way_is_taken() {
    let (top, middle, _upper) = pair("", "");
    let direct = Line::to(top.address("tier"));
    let edge = Gateway::start(&tier("edge", &[middle.address("tier"), direct.address], ""));
    let mut reader = reader_at(top.mqtt(), "t");
    wait_for_filters(&edge, 1, 0);
    let mut writer = edge.client("writer");
    let mut wait_for_path = |expected: &str| {
        eventually(expected, || {
            count(&mut writer, "t", 1, 0..1);
            path(&reader.message()) == expected
        });
    };
    wait_for_path("edge/top");
    direct.cut();
    wait_for_path("edge/leaf/top");
    direct.join(top.address("tier"));
    wait_for_path("edge/top");
}

#[test]
fn an_alarm_overtakes_a_backlog_that_goes_in_columns() {
    const READINGS: u32 = 2000;
    let (top, leaf, line) = pair("max_bytes_per_s = 4000", PRIORITIES);
    let mut reader = reader_at(top.mqtt(), "#");
    wait_for_filters(&leaf, 1, 0);
    line.cut();
    let mut writer = leaf.client("writer");
    writer.publish_all(20, (0..READINGS).map(|minute| climate(7, 400 + minute)));
    let (before, start) = (line.bytes_there(), Instant::now());
    line.join(top.address("tier"));
    let mut got = vec![reader.message()];
    writer.publish(sure("alarms/gas", "now"));
    got.extend(reader.messages_until("alarms/gas"));
    assert!(
        got.len() < READINGS as usize * 3 / 4,
        "the alarm came after {}",
        got.len()
    );
    got.extend(reader.messages(READINGS as usize - got.len()));
    assert!(
        got.iter()
            .zip(400..)
            .all(|(message, co2)| message.json()["co2"] == co2)
    );
    let bytes = line.bytes_there() - before;
    println!("{bytes} bytes there and {} back", line.bytes_back());
    assert!(bytes < 6 * u64::from(READINGS), "{bytes}");
    assert!(bytes as f64 <= 4000.0 * (start.elapsed().as_secs_f64() + 0.05));
    assert_eq!(line.connections(), 2);
}

#[test]
fn a_missed_heartbeat_is_reported_and_three_end_the_link() {
    let (top, leaf, line) = pair("heartbeat_s = 1", "");
    wait_for_links(&leaf, "parent", 1);
    line.stall(true);
    for (gateway, peer) in [(&top, "leaf"), (&leaf, "top")] {
        assert_eq!(gateway.wait_for_log("heartbeat missed")["name"], peer);
    }
    leaf.assert_metric("pith_link_heartbeats_missed_total", &[], 1);
    assert_eq!(
        leaf.wait_for_log("link down")["error"],
        "three heartbeats were missed"
    );
    let links = http::get(leaf.http(), "/v1/links").body;
    assert_mentions(&links, &["three heartbeats were missed"]);
    wait_for_links(&leaf, "parent", 0);
    line.stall(false);
    wait_for_links(&leaf, "parent", 1);
}

#[test]
fn a_retained_message_comes_once_for_overlapping_filters() {
    let (top, leaf, _line) = pair("", "");
    let mut writer = leaf.client("writer");
    writer.publish(sure("t/state", "1").retain());
    let mut first = reader_at(top.mqtt(), "t/#");
    assert_eq!(first.message().text(), "1");
    let mut second = reader_at(top.mqtt(), "t/+");
    assert!(second.message().retain);
    wait_for_filters(&leaf, 2, 0);
    count(&mut writer, "t/n", 0, 2..3);
    assert_eq!(
        [&mut first, &mut second].map(|reader| reader.message().payload),
        [b"2", b"2"]
    );
}

#[test]
fn gateways_whose_schemas_differ_still_agree() {
    let (top, leaf, _line) = pair("", "");
    let bare = Gateway::builder()
        .schemas(&[])
        .config(&tier("bare", &[top.address("tier")], ""))
        .start();
    let other_set = "name = 'other'\n[[message]]\nid = 1\nname = 'pump'\nfields = [{ name = 'on', type = 'bool' }]";
    let other = Gateway::builder().only_set("other.toml", other_set);
    let other = other
        .config(&tier("other", &[top.address("tier")], ""))
        .start();
    let mut readers = [&bare, &other]
        .map(|it| reader_at(it.mqtt(), "$where/co2 > 1000 or valve = 1/rooms/+/climate"));
    wait_for_filters(&leaf, 2, 0);
    leaf.client("writer")
        .publish_all(20, [climate(7, 900), climate(7, 1100)]);
    for reader in &mut readers {
        assert_eq!(reader.message().payload, climate(7, 1100).payload);
    }
}

#[test]
fn a_backlog_keeps_its_values_when_its_schema_changes() {
    let set = |scale| {
        format!(
            "name = 's'\n[[message]]\nid = 1\nname = 'm'\ntopic = 'm'\nfields = [{{ name = 'v', type = 'u32', scale = {scale} }}]"
        )
    };
    let top = Gateway::builder().only_set("s.toml", set(0.1));
    let top = top.config(&tier("top", &[], "")).start();
    let line = Line::to(top.address("tier"));
    let leaf = Gateway::start(&tier("leaf", &[line.address], ""));
    let mut reader = reader_at(leaf.mqtt(), "m");
    wait_for_filters(&top, 1, 0);
    line.cut();
    wait_for_links(&top, "child", 0);
    top.client("writer").publish(sure("m", r#"{"v":2.5}"#));
    top.write("s.toml", set(0.01));
    top.must("reload --data data --accept-breaking");
    line.join(top.address("tier"));
    assert_eq!(reader.message().text(), r#"{"v":2.5}"#);
}

#[test]
fn a_backlog_is_bounded_and_a_lost_gateway_is_forgotten() {
    let top = Gateway::start(&(tier("top", &[], "") + "backlog_messages = 10\nforget_after_s = 2"));
    let line = Line::to(top.address("tier"));
    let leaf = Gateway::start(&tier("leaf", &[line.address], ""));
    let _reader = reader_at(leaf.mqtt(), "t");
    wait_for_filters(&top, 1, 0);
    let mut writer = top.client("writer");
    line.cut();
    wait_for_links(&top, "child", 0);
    count(&mut writer, "t", 1, 0..20);
    top.wait_for_metric("pith_link_shed_total", &[("kind", "gateway")], 10);
    top.wait_for_drops("session_ended", 10);
    wait_for_filters(&top, 0, 0);
    line.join(top.address("tier"));
    wait_for_filters(&top, 1, 0);
}

#[test]
fn a_bridge_at_the_top_draws_from_the_tiers() {
    let cloud = Mosquitto::start("");
    let out = bridge(
        "cloud",
        cloud.address,
        "",
        "{ filter = 't/#', direction = 'both' }",
    );
    let top = Gateway::start(&(tier("top", &[], "") + &out));
    let leaf = Gateway::start(&tier("leaf", &[top.address("tier")], ""));
    let (mut above, mut below) = (
        reader_at(cloud.address, "t/up"),
        reader_at(leaf.mqtt(), "t/down"),
    );
    wait_for_filters(&leaf, 1, 1);
    wait_for_filters(&top, 2, 0);
    wait_for_links(&top, "bridge", 1);
    count(&mut leaf.client("writer"), "t/up", 1, 0..3);
    count(&mut client(cloud.address, "writer"), "t/down", 1, 0..3);
    for reader in [&mut above, &mut below] {
        assert_eq!(numbers(&reader.messages(3)), [0, 1, 2]);
    }
}
