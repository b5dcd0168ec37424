//! `delivered` means that the addressee has acknowledged the message.

use crate::support::*;

const HEAT: &str = r#"{"mode":"heat"}"#;

/// A client that sends messages with `$confirm`, and reads their outcomes.
struct Operator(Client);

impl Operator {
    fn at(gateway: &Gateway) -> Self {
        Self(subscriber(gateway, "$outcome/#"))
    }

    fn send(&mut self, seconds: u32, topic: &str, payload: &str) -> &mut Self {
        let topic = format!("$confirm/tag/{seconds}/{topic}");
        self.0.publish(sure(&topic, payload));
        self
    }

    #[track_caller]
    fn outcome(&mut self) -> String {
        self.0.message().text().into()
    }
}

fn node_7(gateway: &Gateway, filter: &str, qos: u8) -> Device {
    gateway.device(Transport::Tcp, 7).subscribed(filter, qos)
}

#[test]
fn no_observer_stands_in_for_the_device_of_a_command() {
    let gateway = Gateway::start("home_assistant.discovery = true");
    let mut operator = Operator::at(&gateway);
    let mut dashboards = ["rooms/#", COMMAND].map(|filter| subscriber(&gateway, filter));
    let mut neighbour = gateway.device(Transport::Tcp, 9).subscribed("rooms/#", 1);
    operator.send(600, COMMAND, HEAT);
    for dashboard in &mut dashboards {
        assert_eq!(dashboard.message().topic, COMMAND);
    }
    neighbour.message();
    assert_eq!(operator.outcome(), "failed");

    // Nor do observers that never answer hold up the device's outcome.
    let mut device = node_7(&gateway, COMMAND, 1);
    operator.send(600, COMMAND, HEAT);
    device.message();
    assert_eq!(operator.outcome(), "delivered");
}

#[test]
fn a_command_that_only_a_dashboard_acknowledges_expires() {
    let gateway = Gateway::start("");
    let (mut operator, mut dashboard) = (Operator::at(&gateway), subscriber(&gateway, "rooms/#"));
    let _silent = node_7(&gateway, COMMAND, 1);
    operator.send(1, COMMAND, HEAT);
    dashboard.message();
    assert_eq!(operator.outcome(), "expired");
}

#[test]
fn a_device_that_speaks_mqtt_is_known_by_its_client_id() {
    let gateway = Gateway::start("");
    let (mut operator, mut device) = (Operator::at(&gateway), gateway.client("7"));
    device.subscribe(COMMAND, 1);
    operator.send(600, COMMAND, HEAT);
    device.message();
    assert_eq!(operator.outcome(), "delivered");
}

#[test]
fn a_command_that_the_devices_filter_passes_over_has_failed() {
    let gateway = Gateway::start("");
    let (mut operator, _dashboard) = (Operator::at(&gateway), subscriber(&gateway, "#"));
    let _device = node_7(&gateway, "$where/target > 20/rooms/7/thermostat", 1);
    assert_eq!(operator.send(600, COMMAND, HEAT).outcome(), "failed");
}

#[test]
fn what_nobody_can_acknowledge_is_forwarded() {
    let gateway = Gateway::start("");
    let mut operator = Operator::at(&gateway);
    let _device = node_7(&gateway, COMMAND, 0);
    assert_eq!(operator.send(600, COMMAND, HEAT).outcome(), "forwarded");

    let _listener = gateway.client("").subscribed("valve", 0);
    assert_eq!(operator.send(600, "valve", "open").outcome(), "forwarded");

    // A publisher at QoS 0 gets the same answer as any other.
    let mut valve = subscriber(&gateway, "valve");
    (operator.0).publish(Publish::new("$confirm/tag/600/valve", "shut"));
    assert_eq!(valve.message().qos, 1);
    assert_eq!(operator.outcome(), "delivered");
}

#[test]
fn a_notice_is_not_a_delivery_and_its_pull_is() {
    let gateway = Gateway::start("");
    let (mut operator, mut reader) = (Operator::at(&gateway), subscriber(&gateway, "$notify/0/a"));
    operator.send(1, "a", "unread");
    reader.message();
    assert_eq!(operator.outcome(), "expired");
    operator.send(600, "a", "read");
    let notice = reader.message().json();
    reader.subscribe(notice["pull"].as_str().unwrap(), 1);
    assert_eq!(reader.message().text(), "read");
    assert_eq!(operator.outcome(), "delivered");
}

#[test]
fn an_error_code_from_the_subscriber_is_a_counted_failure() {
    let gateway = Gateway::start("");
    let (mut operator, mut valve) = (Operator::at(&gateway), subscriber(&gateway, "valve"));
    operator.send(600, "valve", "open");
    let id = valve.recv_publish().id;
    valve.send(Packet::PubAck(Ack::new(id).code(0x99)));
    assert_eq!(operator.outcome(), "failed");
    gateway.wait_for_drops("refused", 1);
}

#[test]
fn a_replaced_command_is_superseded_while_its_device_is_away() {
    let mut gateway = Gateway::start("");
    let mailbox = |gateway: &Gateway| {
        let words = "sub --mailbox --latest --node 7 rooms/7/thermostat";
        run(&mut as_device(gateway, &udp(gateway), words), 0, &[])
    };
    mailbox(&gateway);
    let mut operator = Operator(gateway.connect(&lasting("operator")));
    operator.0.subscribe("$outcome/#", 1);
    operator.send(600, COMMAND, r#"{"mode":"off"}"#);
    send(&gateway, COMMAND, r#"{"mode":"cool"}"#);
    assert_eq!(operator.outcome(), "superseded");

    operator.send(600, COMMAND, r#"{"mode":"off"}"#);
    operator.0.disconnect();
    gateway.terminate();
    gateway.restart();
    let mut operator = Operator(gateway.connect(&lasting("operator")));
    assert_eq!(operator.send(600, COMMAND, HEAT).outcome(), "superseded");
    let lines = mailbox(&gateway);
    assert!(
        matches!(&lines[..], [line] if line.contains("heat")),
        "{lines:?}"
    );
    assert_eq!(operator.outcome(), "delivered");
}

#[test]
fn a_device_is_told_superseded_only_if_it_knows_the_word() {
    let gateway = Gateway::start("");
    let mut away = gateway.connect(&lasting("away"));
    away.subscribe("$latest/valve", 1);
    away.disconnect();
    let mut dashboard = gateway.client("").subscribed("valve", 0);

    let mut old = gateway.device(Transport::Tcp, 8);
    old.subscribe("$outcome/#", 1);
    old.publish(0, 1, "$confirm/1/600/valve", b"open");
    dashboard.message();
    gateway.write("body", "shut");
    let words = "pub --node 9 --topic valve --file body --confirm --deadline 600";
    let new = Background::start(&mut as_device(&gateway, &udp(&gateway), words));
    let told = old.message();
    assert_eq!(told.content(), ("$outcome/1", &b"expired"[..]));

    dashboard.message();
    send(&gateway, "valve", "half");
    let lines = new.finish_with(5, &["1 superseded"]);
    assert!(lines[0].starts_with("1 superseded valve"), "{lines:?}");
}

#[test]
fn pith_sub_refuses_a_command_that_its_sets_cannot_read() {
    let gateway = Gateway::start("");
    let set = fs::read_to_string(schema_sets().join("building.toml")).unwrap();
    assert!(set.contains(", cool = 2"));
    gateway.write("earlier.toml", set.replace(", cool = 2", ""));
    let mut operator = Operator::at(&gateway);
    for (node, options) in [(7, "--qos 1"), (8, "--qos 2"), (9, "--store in.db")] {
        let (topic, url) = (format!("rooms/{node}/thermostat"), udp(&gateway));
        let words = format!(
            "sub --node {node} --to {url} --schemas earlier.toml --count 1 {options} {topic}"
        );
        let reader = Background::subscribed(&mut bare(&gateway, &words));
        operator.send(600, &topic, r#"{"mode":"cool"}"#);
        assert_eq!(operator.outcome(), "failed");
        assert_eq!(operator.send(600, &topic, HEAT).outcome(), "delivered");
        let lines = reader.finish_with(0, &["the message was refused"]);
        assert!(
            matches!(&lines[..], [line] if line.contains("heat")),
            "{lines:?}"
        );
    }
}

#[test]
fn pith_sub_does_not_acknowledge_what_comes_after_its_count() {
    let gateway = Gateway::start("");
    let words = "sub --node 7 --count 1 valve";
    let reader = Background::subscribed(&mut as_device(&gateway, &udp(&gateway), words));
    let mut operator = Operator::at(&gateway);
    reader.process.freeze();
    operator.send(600, "valve", "open").send(2, "valve", "shut");
    reader.process.thaw();
    assert_eq!(reader.finish(), ["valve open"]);
    let mut outcomes = [operator.outcome(), operator.outcome()];
    outcomes.sort();
    assert_eq!(outcomes, ["delivered", "expired"]);
}
