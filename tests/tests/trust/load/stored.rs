//! What the gateway has promised to keep, when memory is short: backlogs, retained messages and
//! sessions.

use super::memory::{budget, with_budget};
use super::{MIB, Trial, sized};
use crate::support::*;

const MEMORY_HITS: [(&str, &str); 1] = [("limit", "memory_bytes")];

#[test]
fn sessions_that_return_to_a_large_message_share_it() {
    let (count, bytes) = sized((30, 3 * MIB), (200, 15 * MIB));
    let trial = Trial::start("");
    let names = Vec::from_iter((0..count).map(|n| format!("away-{n}")));
    for name in &names {
        leave_session(&trial.gateway, anonymous(name), "large", 1);
    }
    // Half of the message is properties, which each subscriber's packet has too.
    let text = "x".repeat(MIB / 32);
    let property = || Property::User(("name".into(), text.clone()));
    let message = (0..bytes / 2 / text.len())
        .fold(sure("large", noise(bytes / 2)), |it, _| it.with(property()));
    trial.gateway.client("").publish(message.clone());
    let resume = |name: &String| resume(&trial.gateway, anonymous(name));
    for mut client in Vec::from_iter(names.iter().map(resume)) {
        let got = client.message();
        assert!(got.payload == message.payload && got.properties == message.properties);
    }
    (trial.finish().stayed_under(sized(60, 256) * MIB)).gave_back();
}

#[test]
fn acknowledged_messages_that_are_shed_come_later_and_in_order() {
    let (count, messages) = sized((6, 200), (200, 500));
    let trial = with_budget(budget(), "");
    let one_at_a_time = anonymous("").with(Property::ReceiveMaximum(1));
    let subscribe = |n| (trial.gateway.connect(&one_at_a_time)).subscribed(&format!("slow/{n}"), 1);
    let subscribers = Vec::from_iter((0..count).map(subscribe));
    let mut publisher = trial.gateway.client("");
    for n in 0..count {
        publish_numbers(
            &mut publisher,
            &format!("slow/{n}"),
            1,
            0..messages,
            16 << 10,
        );
    }
    assert!(trial.gateway.metric("pith_limit_hits_total", &MEMORY_HITS) > 0);
    for mut subscriber in subscribers {
        let got = numbers(&subscriber.messages(messages as usize));
        assert!(got.into_iter().eq(0..messages));
    }
    trial.gateway.assert_metric(DROPPED, &[], 0);
    trial.finish().kept_to_budget(budget()).gave_back();
}

/// Retains messages until one is refused, and says how many were not.
fn fill_retained(gateway: &Gateway, payload: &[u8]) -> usize {
    let mut client = gateway.client("");
    let mut retain = |n| client.try_publish(sure(&format!("kept/{n}"), payload).retain());
    let (count, code) = (0..)
        .map(|n| (n, retain(n)))
        .find(|it| it.1 >= 0x80)
        .unwrap();
    assert_eq!(code, QUOTA);
    count
}

#[test]
fn retained_messages_are_refused_before_they_shut_others_out() {
    let (trial, payload) = (with_budget(budget(), ""), noise(sized(MIB / 4, MIB)));
    let count = fill_retained(&trial.gateway, &payload);
    assert!(count * payload.len() > budget() / 5);
    let mut other = subscriber(&trial.gateway, "kept/+");
    assert_eq!(other.messages(count).len(), count);
    other.publish(sure("kept/0", &payload).retain());
    other.publish(sure("small", "fits").retain());
    trial.finish().kept_to_budget(budget());
}

#[test]
fn a_lower_budget_loses_no_retained_message() {
    let config = |budget: usize| format!("limits.memory_bytes = {}", budget * MIB);
    let mut gateway = Gateway::start(&config(64));
    let count = fill_retained(&gateway, &noise(MIB / 2));
    assert!(count * MIB / 2 > 16 * MIB / 2);
    gateway.write("pith.toml", config(16));
    gateway.restart();
    let mut client = subscriber(&gateway, "kept/+");
    assert_eq!(client.messages(count).len(), count);
    assert_eq!(
        client.try_publish(sure("more", noise(MIB / 2)).retain()),
        QUOTA
    );
}

#[test]
fn sessions_with_large_wills_are_refused_before_small_ones() {
    let trial = with_budget(budget(), "");
    let will = Publish::new("will", noise(60_000)).with(Property::WillDelay(3600));
    let leave = |n: &usize| {
        let connect = lasting(&format!("away-{n}")).will(will.clone());
        connack_code(trial.gateway.mqtt(), &connect)
    };
    let refused = (0..).map(|n| leave(&n)).find(|&code| code != 0);
    assert_eq!(refused, Some(QUOTA));
    resume(&trial.gateway, anonymous("away-0"));
    trial.gateway.client("new");
    trial.finish().kept_to_budget(budget());
}
