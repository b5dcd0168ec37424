//! Across tiers, an outcome tells what became of a message at its addressee.

use crate::support::*;

fn confirm(operator: &mut Client, seconds: u32, topic: &str) {
    let topic = format!("$confirm/tag/{seconds}/{topic}");
    operator.publish(sure(&topic, r#"{"mode":"heat"}"#));
}

#[test]
fn a_command_is_delivered_only_once_the_device_at_another_gateway_has_it() {
    let top = Gateway::start(&tier("top", &[], ""));
    let middle = Gateway::start(&tier("middle", &[top.address("tier")], ""));
    let leaf = Gateway::start(&tier("leaf", &[middle.address("tier")], ""));
    let mut operator = reader_at(top.mqtt(), "$outcome/#");
    let mut dashboard = reader_at(middle.mqtt(), "rooms/#");
    wait_for_filters(&top, 1, 1);
    confirm(&mut operator, 600, COMMAND);
    assert_eq!(dashboard.message().topic, COMMAND);
    assert_eq!(operator.message().text(), "failed");

    let mut device = leaf.device(Transport::Tcp, 7).subscribed(COMMAND, 1);
    wait_for_filters(&top, 2, 1);
    confirm(&mut operator, 600, COMMAND);
    device.message();
    assert_eq!(operator.message().text(), "delivered");

    confirm(&mut operator, 600, COMMAND);
    let refusal = device.recv().answer(Control::PubAck, &[0x99]);
    device.send(&refusal);
    assert_eq!(operator.message().text(), "failed");

    confirm(&mut operator, 1, COMMAND);
    assert_eq!(operator.message().text(), "expired");
}

#[test]
fn a_reading_is_delivered_once_its_subscriber_at_another_gateway_has_it() {
    let top = Gateway::start(&tier("top", &[], ""));
    let leaf = Gateway::start(&tier("leaf", &[top.address("tier")], ""));
    let mut reader = reader_at(top.mqtt(), "meters/#");
    let mut device = leaf.device(Transport::Tcp, 7).subscribed("$outcome/#", 1);
    wait_for_filters(&leaf, 1, 1);
    device.publish(0, 1, "$confirm/1/600/meters/7", br#"{"litres":1}"#);
    assert_eq!(reader.message().topic, "meters/7");
    assert_eq!(
        device.message().content(),
        ("$outcome/1", &b"delivered"[..])
    );
}
