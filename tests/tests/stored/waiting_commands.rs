//! Publishing as a node leaves the commands that wait for that node alone.

use crate::support::*;

/// Leaves a command for node 7 before each way of publishing, and collects it afterwards.
fn publish_in_every_way(gateway: &Gateway, login: &str) {
    let as_node_7 = |words: &str| {
        let words = format!("{words} --node 7{login}");
        run(&mut as_device(gateway, &udp(gateway), &words), 0, &[])
    };
    let mailbox = || as_node_7("sub --mailbox rooms/7/thermostat");
    assert_eq!(mailbox(), [""; 0]);
    for options in [
        "--qos 0",
        "--qos 1",
        "--qos 2 --short",
        "--store out.db",
        "--deadline 60",
        "--deadline 60 --confirm",
        "--deadline 60 --confirm --store out.db",
    ] {
        let mut reader = subscriber(gateway, "meters/7");
        let reading = std::thread::spawn(move || {
            assert_eq!(reader.message().json()["litres"], 1);
            reader.ping();
        });
        send(gateway, "rooms/7/thermostat", r#"{"mode":"cool"}"#);
        as_node_7(&format!(
            r#"pub --message meter --json {{"litres":1}} {options}"#
        ));
        reading.join().unwrap();
        let lines = mailbox();
        let is_kept = matches!(&lines[..], [line] if line.contains("cool"));
        assert!(is_kept, "after {options}: {lines:?}");
    }
}

#[test]
fn pith_pub_erases_no_command() {
    publish_in_every_way(&Gateway::start(""), "");
}

#[test]
fn pith_pub_with_a_key_erases_no_command() {
    let gateway = Gateway::start("auth.anonymous = true");
    let added = gateway.run("device add 7 --data data");
    gateway.reload().unwrap();
    let key = stdout(&added);
    publish_in_every_way(&gateway, &format!(" --key {}", key.trim()));
}
