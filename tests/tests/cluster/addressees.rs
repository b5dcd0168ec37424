//! Outcomes when the publisher, the device and the observers are at different gateways.

use pith_tests::prelude::*;

use crate::pair::*;

fn confirm(operator: &mut Client) {
    let topic = format!("$confirm/tag/600/{COMMAND}");
    operator.publish(sure(&topic, r#"{"mode":"heat"}"#));
}

fn as_node_7(gateway: &Gateway, words: &str) -> Background {
    Background::start(as_device(gateway, &udp(gateway), words).words("--node 7"))
}

#[test]
fn only_the_device_decides_the_outcome_of_its_command() {
    let (_nats, a, b) = pair();
    let mut operator = subscriber(&a, "$outcome/#");
    let mut dashboards = [&a, &b].map(|gateway| subscriber(gateway, "rooms/#"));
    confirm(&mut operator);
    for dashboard in &mut dashboards {
        dashboard.message();
    }
    assert_eq!(operator.message().text(), "failed");

    let mut device = b.device(Transport::Tcp, 7);
    for (qos, outcome) in [(1, "delivered"), (0, "forwarded")] {
        device.subscribe(COMMAND, qos);
        confirm(&mut operator);
        device.message();
        assert_eq!(operator.message().text(), outcome);
    }
}

#[test]
fn a_waiting_command_is_superseded_by_a_newer_one_and_outlasts_a_publish() {
    let (_nats, a, b) = pair();
    let mailbox = || as_node_7(&b, "sub --mailbox --latest rooms/7/thermostat").finish();
    mailbox();
    let mut operator = subscriber(&a, "$outcome/#");
    confirm(&mut operator);
    confirm(&mut operator);
    assert_eq!(operator.message().text(), "superseded");

    let mut reader = subscriber(&b, "meters/7");
    let words = r#"pub --message meter --json {"litres":1} --confirm --deadline 600"#;
    let sender = as_node_7(&a, words);
    reader.message();
    assert_eq!(sender.finish(), ["1 delivered meters/7"]);
    assert_eq!(mailbox().len(), 1);
    assert_eq!(operator.message().text(), "delivered");
}
