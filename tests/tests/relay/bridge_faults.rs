//! Faults that users have met in other brokers' bridges.

use crate::support::*;

const OUT: &str = "{ filter = '#', direction = 'out' }";
const BOTH: &str = "{ filter = 't/#', direction = 'both' }";

/// Each broker publishes the same payloads on the same topic, so that nothing but their marks
/// tells them apart. A stray copy would come before the messages of a later round.
fn assert_each_gets_each_once(brokers: &[SocketAddr]) {
    let mut readers: Vec<_> = brokers
        .iter()
        .map(|&broker| reader_at(broker, "t/#"))
        .collect();
    for round in 0..10 {
        for &broker in brokers {
            count(&mut client(broker, "writer"), "t/n", 1, round..round + 1);
        }
        for reader in &mut readers {
            assert_eq!(
                numbers(&reader.messages(brokers.len())),
                vec![round; brokers.len()]
            );
        }
    }
}

fn named(name: &str, bridges: &[String]) -> Gateway {
    Gateway::start(&format!("name = '{name}'\n{}", bridges.concat()))
}

#[test]
fn two_brokers_bridged_both_ways_do_not_echo() {
    for protocol in ["protocol = '5'", "protocol = '3.1.1'"] {
        let (mosquitto, pith) = (Mosquitto::start(""), Gateway::start(""));
        for far in [mosquitto.address, pith.mqtt()] {
            let near = Gateway::start(&bridge("far", far, protocol, BOTH));
            wait_for_links(&near, "bridge", 1);
            assert_each_gets_each_once(&[near.mqtt(), far]);
        }
    }
}

#[test]
fn two_gateways_that_each_bridge_to_the_other_do_not_echo() {
    let to_a = Line::new();
    let b = named("b", &[bridge("a", to_a.address, "", OUT)]);
    let a = named("a", &[bridge("b", b.mqtt(), "", OUT)]);
    to_a.join(a.mqtt());
    assert_each_gets_each_once(&[a.mqtt(), b.mqtt()]);
}

/// One way round a message passes every broker; with bridges both ways it crosses just one.
const RINGS: [(&str, &str, &str); 2] = [("", "out", "in"), ("mesh = true", "both", "both")];

fn going(direction: &str) -> String {
    BOTH.replace("both", direction)
}

#[test]
fn three_gateways_in_a_ring_deliver_once() {
    for (keys, forward, _) in RINGS {
        let to_a = Line::new();
        let c = named("c", &[bridge("a", to_a.address, keys, &going(forward))]);
        let b = named("b", &[bridge("c", c.mqtt(), keys, &going(forward))]);
        let a = named("a", &[bridge("b", b.mqtt(), keys, &going(forward))]);
        to_a.join(a.mqtt());
        for gateway in [&a, &b, &c] {
            wait_for_links(gateway, "bridge", 1);
        }
        assert_each_gets_each_once(&[a.mqtt(), b.mqtt(), c.mqtt()]);
    }
}

#[test]
fn a_ring_through_mosquitto_delivers_once() {
    for (keys, forward, backward) in RINGS {
        let m = Mosquitto::start("");
        let b = named("b", &[bridge("m", m.address, keys, &going(forward))]);
        let a = named(
            "a",
            &[
                bridge("b", b.mqtt(), keys, &going(forward)),
                bridge("m", m.address, keys, &going(backward)),
            ],
        );
        wait_for_links(&a, "bridge", 2);
        wait_for_links(&b, "bridge", 1);
        assert_each_gets_each_once(&[a.mqtt(), b.mqtt(), m.address]);
    }
}

#[test]
fn a_full_backlog_sheds_the_least_important_and_then_drains() {
    let (far, line) = (Mosquitto::start(""), Line::new());
    let near =
        Gateway::start(&(bridge("far", line.address, "backlog_messages = 100", OUT) + PRIORITIES));
    let mut writer = near.client("writer");
    count(&mut writer, "alarms/n", 1, 0..10);
    count(&mut writer, "t/n", 1, 100..250);
    count(&mut writer, "debug/n", 1, 1000..1040);
    near.wait_for_metric("pith_link_shed_total", &[("link", "far")], 100);
    near.wait_for_metric("pith_link_backlog", &[("link", "far")], 100);
    assert_eq!(near.drops("backlog"), 100);

    let mut reader = reader_at(far.address, "#");
    line.join(far.address);
    let mut got = numbers(&reader.messages(100));
    // The lanes read the log side by side, so only each one's own order is fixed.
    got.sort_by_key(|&number| number >= 100);
    assert_eq!(got, Vec::from_iter((0..10).chain(160..250)));
    count(&mut writer, "debug/n", 1, 7..8);
    assert_eq!(reader.message().text(), "7");
    near.wait_for_metric("pith_link_backlog", &[], 0);
}

#[test]
fn an_alarm_overtakes_a_backlog_on_a_slow_link() {
    let (far, line) = (Mosquitto::start(""), Line::new());
    let near = Gateway::start(&(bridge("far", line.address, "keep_alive_s = 2", OUT) + PRIORITIES));
    let mut writer = near.client("writer");
    // A reading a minute for a day.
    writer.publish_all(20, (0..1440).map(|minute| climate(7, 400 + minute)));
    let mut reader = reader_at(far.address, "#");
    line.slow_to(6000);
    line.join(far.address);
    let mut got = reader.messages(100);
    let sent_before = line.bytes_there();
    writer.publish(sure("alarms/gas", "now"));
    got.extend(reader.messages_until("alarms/gas"));
    let waited_for = line.bytes_there() - sent_before;
    assert!(
        waited_for < 12_000,
        "the alarm came behind {waited_for} bytes"
    );
    line.slow_to(0);
    got.extend(reader.messages(1440 - got.len()));
    assert!(
        got.iter()
            .zip(400..)
            .all(|(message, co2)| message.json()["co2"] == co2)
    );
    assert_eq!(line.connections(), 1);
}
