//! A session that subscribes again while it has a backlog.

use crate::support::*;

const BACKLOG: u64 = 1500;

/// Its window is small, so that most of the backlog is still in the log when it subscribes.
fn away() -> Connect {
    anonymous("away").with(Property::ReceiveMaximum(5))
}

fn returned_to_a_backlog() -> (Gateway, Client) {
    let gateway = Gateway::start("");
    leave_session(&gateway, away(), "t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..BACKLOG, 1000);
    let client = resume(&gateway, away());
    (gateway, client)
}

#[test]
fn falling_to_qos_0_keeps_the_backlog() {
    let (gateway, mut client) = returned_to_a_backlog();
    client.subscribe("t", 0);
    client.subscribe("t", 0);
    assert_eq!(numbers(&client.drain()), Vec::from_iter(0..BACKLOG));
    gateway.client("").publish(sure("t", "new"));
    assert_eq!(client.message().qos, 0);
}

#[test]
fn the_backlog_from_before_qos_0_outlives_a_crash() {
    let (mut gateway, mut client) = returned_to_a_backlog();
    leave_session(&gateway, anonymous("other"), "t", 1);
    client.subscribe("t", 0);
    client.vanish();
    publish_numbers(&mut gateway.client(""), "t", 1, BACKLOG..BACKLOG + 200, 1);
    gateway.restart();
    let received = resume(&gateway, anonymous("away")).drain();
    assert_eq!(numbers(&received), Vec::from_iter(0..BACKLOG));
}

#[test]
fn what_another_expression_takes_from_the_backlog_is_counted() {
    let (gateway, mut client) = returned_to_a_backlog();
    let expression = Property::user("where", "a > 0");
    assert_eq!(client.subscribe_with(&[("t", 1)], &[expression]), [1]);
    let lost = BACKLOG - client.drain().len() as u64;
    assert!(lost > 0);
    gateway.wait_for_drops("unsubscribed", lost);
}
