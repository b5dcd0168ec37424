//! MQTT clients that make the gateway hold much, and a fleet that it must serve in little.

use super::{Crowd, MIB, Trial, sized};
use crate::support::*;

/// The default of `limits.memory_bytes`, or less for a quick trial.
pub fn budget() -> usize {
    sized(32 * MIB, 1024 * MIB)
}

pub fn with_budget(budget: usize, config: &str) -> Trial {
    Trial::start(&format!("limits.memory_bytes = {budget}\n{config}"))
}

#[test]
fn a_large_message_to_many_subscribers_is_held_once() {
    let (count, bytes) = sized((40, 3 * MIB), (200, 15 * MIB));
    let trial = Trial::start("");
    let subscribers = Vec::from_iter((0..count).map(|_| subscriber(&trial.gateway, "large")));
    let payload = noise(bytes);
    trial.gateway.client("").publish(sure("large", &payload));
    for mut subscriber in subscribers {
        assert!(subscriber.message().payload == payload);
    }
    (trial.finish().stayed_under(sized(48, 256) * MIB)).gave_back();
}

#[test]
fn subscribers_that_stop_reading_keep_to_the_budget() {
    let (count, messages) = sized((16, 160), (200, 256));
    let trial = with_budget(budget(), "");
    let subscribe = |n| (trial.gateway.client("")).subscribed(&format!("deaf/{n}"), 0);
    let subscribers = Vec::from_iter((0..count).map(subscribe));
    // Each has messages of its own, so that holding a payload once does not help.
    let (mut publisher, payload) = (trial.gateway.client(""), noise(64 << 10));
    for n in (0..count).cycle().take(count * messages) {
        publisher.publish(Publish::new(&format!("deaf/{n}"), &payload));
    }
    publisher.ping();
    drop(subscribers);
    trial.finish().kept_to_budget(budget()).gave_back();
}

/// A PUBLISH of nearly `bytes`, without its last byte.
pub fn unfinished_publish(bytes: usize) -> Vec<u8> {
    let mut packet = Packet::from(Publish::new("t", noise(bytes - 16))).to_bytes(Version::V5);
    packet.pop();
    packet
}

#[test]
fn unfinished_packets_keep_to_the_budget_and_end_their_connections() {
    let (count, bytes, stall_s) = sized((60, 2 * MIB, 1), (100, 16 * MIB, 10));
    let trial = with_budget(budget(), &format!("limits.stall_timeout_s = {stall_s}"));
    let crowd = Crowd::of_clients(trial.gateway.mqtt(), count);
    crowd.send(&unfinished_publish(bytes));
    crowd.expect_all_closed();
    assert!(trial.gateway.metric("pith_limit_hits_total", &[]) >= count as u64);
    trial.finish().kept_to_budget(budget()).gave_back();
}

#[test]
fn offline_sessions_hold_no_payload() {
    let (count, bytes) = sized((60, 2 * MIB), (100, 3 * MIB));
    let trial = Trial::start("");
    let (mut publisher, payload) = (trial.gateway.client(""), noise(bytes));
    for name in (0..count).map(|n| format!("away-{n}")) {
        let mut client = trial.gateway.connect(&lasting(&name)).subscribed(&name, 1);
        publisher.publish(sure(&name, &payload));
        client.recv_publish();
        client.vanish();
    }
    let repeat = resume(&trial.gateway, anonymous("away-0")).message();
    assert!(repeat.dup && repeat.payload == payload);
    (trial.finish().stayed_under(count * bytes * 2 / 3)).gave_back();
}

#[test]
fn a_small_budget_serves_a_thousand_devices() {
    let (count, rounds, budget) = sized((200, 1, 16 * MIB), (1000, 5, 64 * MIB));
    let trial = with_budget(budget, "");
    let gateway = &trial.gateway;
    let mut application = subscriber(gateway, "rooms/+/thermostat");
    let connect = |node: u16| {
        let transport = Transport::ALL[usize::from(node % 2)];
        (gateway.device(transport, node)).subscribed(&format!("orders/{node}"), 1)
    };
    let mut devices = Vec::from_iter((1..=count).map(connect));
    for _ in 0..rounds {
        for device in &mut devices {
            let node = device.node;
            device.publish(THERMOSTAT, 1, "", HEAT);
            let reading = application.message();
            assert_eq!(reading.topic, format!("rooms/{node}/thermostat"));
            application.publish(sure(&format!("orders/{node}"), "rest"));
            assert_eq!(device.message().content().1, b"rest");
        }
    }
    gateway.assert_metric("pith_limit_hits_total", &[], 0);
    gateway.assert_metric(DROPPED, &[], 0);
    trial.finish().kept_to_budget(budget);
}
