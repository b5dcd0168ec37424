//! Who may send MAVLink.

use crate::mavlink::{ARDUPILOT, CONFIG, send};
use crate::mavlink_streams::pack;
use crate::support::*;

const SIGNED: &str = "signing_key_file = 'key'";

fn builder(keys: &str) -> GatewayBuilder {
    let builder = Gateway::builder().config(&format!("{CONFIG}{keys}"));
    let builder = builder.file("key", "ab".repeat(32) + "\n");
    (builder.file("mavlink.toml", &*ARDUPILOT)).schemas(&["mavlink.toml"])
}

fn signed(key: &str, component: u8, timestamp: u64) -> Value {
    json!({
        "name": "ATTITUDE", "component": component, "fields": {"time_boot_ms": timestamp},
        "key": key.repeat(32), "timestamp": timestamp,
    })
}

#[test]
fn an_anonymous_listener_opens_nothing_else() {
    let gateway = builder("anonymous = true").users(USERS).start();
    let mut root = user(&gateway, "root").subscribed("nodes/#", 0);
    send(&gateway, &pack([json!({"name": "ATTITUDE"})])[0]);
    assert_eq!(root.message().topic, "nodes/1/ATTITUDE");
    let mut stranger = Client::open(gateway.mqtt(), Version::V5);
    let answer = stranger.handshake(&anonymous("stranger"));
    assert_eq!(answer.unwrap().code, 0x87);
    assert_eq!(http::get(gateway.http(), "/v1/links").status, 401);
}

#[test]
fn only_fresh_packets_with_the_right_signature_are_taken_across_a_restart() {
    const NOW: u64 = 100_000_000;
    let mut gateway = builder(SIGNED).users(USERS).start();
    let [first, second, third, unsigned, forged, stale_link] = pack([
        signed("ab", 1, NOW),
        signed("ab", 154, NOW - 1),
        signed("ab", 1, NOW + 1),
        json!({"name": "ATTITUDE"}),
        signed("cd", 1, NOW * 2),
        signed("ab", 100, NOW / 2),
    ]);
    let assert_next = |gateway: &Gateway, refused: &[&[u8]], taken: &[u8], time: u64| {
        let mut root = user(gateway, "root").subscribed("nodes/#", 0);
        let before = gateway.rejects("auth");
        send(gateway, &[&refused.concat(), taken].concat());
        assert_eq!(root.message().json()["time_boot_ms"], time);
        let after = gateway.rejects("auth");
        assert_eq!(after - before, refused.len() as u64);
    };
    assert_next(&gateway, &[&unsigned, &forged], &first, NOW);
    assert_next(&gateway, &[&first, &stale_link], &second, NOW - 1);
    gateway.restart_cleanly();
    assert_next(&gateway, &[&first, &second], &third, NOW + 1);
}

#[test]
fn another_gateway_of_the_cluster_refuses_a_replay() {
    let nats = Nats::start(1);
    let [mut one, other] = [(); 2].map(|()| builder(SIGNED).cluster(&nats).start());
    let mut reader = subscriber(&other, "nodes/#");
    let [first, second] = pack([1, 2].map(|time| signed("ab", 1, time)));
    send(&one, &first);
    assert_eq!(reader.message().json()["time_boot_ms"], 1);
    assert!(one.terminate().success());
    send(&other, &[first, second].concat());
    assert_eq!(reader.message().json()["time_boot_ms"], 2);
    eventually("the replay is counted", || other.rejects("auth") == 1);
}

#[test]
fn a_wrong_key_file_stops_the_start() {
    let start = builder(SIGNED).file("key", "ab".repeat(16)).try_start();
    assert_says(&start.err().unwrap(), "64 hexadecimal digits");
}
