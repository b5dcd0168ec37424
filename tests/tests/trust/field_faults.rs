//! Faults of sessions and storage that users have reported against other brokers.

use crate::support::*;

const MESSAGES: u64 = 30_000;
/// Together they far outgrow the session's queue and the sockets' buffers.
const BYTES: usize = 1000;

/// Gives a subscriber that has read nothing, once another has had every message.
fn stall(gateway: &Gateway, qos: u8) -> Client {
    let [mut stalled, mut reader, mut publisher] = [""; 3].map(|id| gateway.client(id));
    stalled.subscribe("stream", qos);
    reader.subscribe("stream", qos);
    for first in (0..MESSAGES).step_by(1000) {
        publish_numbers(&mut publisher, "stream", qos, first..first + 1000, BYTES);
        for expected in first..first + 1000 {
            assert_eq!(number(&reader.message()), expected);
        }
    }
    assert!(gateway.metric("pith_limit_hits_total", &[("limit", "queue_bytes")]) > 0);
    stalled
}

#[test]
fn fault_11_a_stalled_reader_gets_all_at_qos_1_and_holds_nobody_up() {
    let gateway = Gateway::start("");
    let mut stalled = stall(&gateway, 1);
    for expected in 0..MESSAGES {
        assert_eq!(number(&stalled.message()), expected);
    }
    assert_eq!(stalled.drain(), []);
    gateway.assert_metric(DROPPED, &[], 0);
}

#[test]
fn fault_11_a_stalled_reader_has_its_drops_counted_at_qos_0() {
    let gateway = Gateway::start("");
    let received = numbers(&stall(&gateway, 0).drain());
    let dropped = gateway.drops("queue_full");
    assert!(dropped > 0 && received.is_sorted_by(|a, b| a < b));
    assert_eq!(received.len() as u64 + dropped, MESSAGES);
}

#[test]
fn fault_12_a_retained_message_survives_a_kill() {
    let mut gateway = Gateway::start("");
    gateway.client("").publish(sure("door", "open").retain());
    gateway.restart();
    let mut subscriber = gateway.client("").subscribed("door", 1);
    let message = subscriber.message();
    assert_eq!((message.text(), message.retain), ("open", true));
}

#[test]
fn fault_13_a_filtered_session_survives_a_restart_without_subscribing_again() {
    let mut gateway = Gateway::start("");
    let filter = "$where/target > 20/rooms/+/thermostat";
    leave_session(&gateway, anonymous("away"), filter, 1);
    gateway.restart();
    let mut publisher = gateway.client("");
    let command = |target| format!(r#"{{"mode":"heat","target":{target}}}"#);
    for target in [19, 21, 20, 25] {
        publisher.publish(sure("rooms/7/thermostat", command(target)));
    }
    let received = resume(&gateway, anonymous("away")).drain();
    assert_eq!(texts(&received), [command(21), command(25)]);
    assert_eq!(received[0].topic, filter.replace('+', "7"));
}

fn use_reply_topics(client: &mut Client, range: Range<u64>) {
    for first in range.step_by(100) {
        let names: Vec<_> = (first..first + 100).map(|n| format!("reply/{n}")).collect();
        let filters: Vec<_> = names.iter().map(|name| (&**name, 0)).collect();
        assert_eq!(client.subscribe_with(&filters, &[]), [0; 100]);
        for name in &names {
            client.send(Publish::new(name, "done"));
        }
        for name in &names {
            assert_eq!(client.message().topic, *name);
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        assert_eq!(client.unsubscribe(&names), [0; 100]);
    }
}

#[test]
fn fault_14_reply_topics_leave_nothing_behind() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("");
    // The engine's buffer, a few MiB, is full after this.
    client.subscribe("warm", 0);
    publish_numbers(&mut client, "warm", 0, 0..4000, 1000);
    assert_eq!(client.drain().len(), 4000);
    client.unsubscribe(&["warm"]);
    use_reply_topics(&mut client, 0..20_000);
    let before = resident_bytes(gateway.pid());
    use_reply_topics(&mut client, 20_000..40_000);
    let grown = resident_bytes(gateway.pid()).saturating_sub(before);
    assert!(grown < 20_000 * 100, "grew by {grown} bytes");
    for gauge in ["pith_subscriptions", "pith_subscription_rows"] {
        assert_eq!(gateway.metrics().get(gauge, &[]), Some(0.0));
    }
}
