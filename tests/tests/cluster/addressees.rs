//! Outcomes when the publisher, the device and the observers are at different gateways.

use std::process::Stdio;

use pith_tests::compact::{Device, Transport};
use pith_tests::mqtt::{Client, Publish};
use pith_tests::{Background, Gateway, schema_sets};

use crate::pair::*;

const COMMAND: &str = "rooms/7/thermostat";

fn confirm(operator: &mut Client) {
    let topic = format!("$confirm/tag/600/{COMMAND}");
    operator.publish(Publish::new(&topic, r#"{"mode":"heat"}"#).qos(1));
}

fn as_node_7(gateway: &Gateway, words: &str) -> Background {
    let (mut command, url) = (gateway.command(), format!("udp://{}", gateway.compact()));
    command.args(words.split(' ')).stdin(Stdio::null());
    command.args(["--node", "7", "--to", &url, "--schemas"]);
    Background::start(command.arg(schema_sets()))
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

    let mut device = Device::connect(Transport::Tcp, b.compact(), 7);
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
