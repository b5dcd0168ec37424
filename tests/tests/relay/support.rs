use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::process::Stdio;

use pith_tests::mqtt::{Ack, Client, Connect, Packet, Property, Publish, Version};
use pith_tests::{Gateway, Mosquitto};
use tempfile::NamedTempFile;

pub const PRIORITIES: &str = "
[[priority]]
topic = 'alarms/#'
level = 3
[[priority]]
topic = 'debug/#'
level = 0
";

pub fn client(address: SocketAddr, id: &str) -> Client {
    Client::connect(address, &Connect::new(Version::V5, id))
}

pub fn subscriber(address: SocketAddr, filter: &str) -> Client {
    let mut client = client(address, &format!("reader-{}", fastrand::u32(..)));
    client.subscribe(filter, 2);
    client
}

/// A `[[bridge]]` with further `keys`, and with `topics` as inline tables.
pub fn bridge(name: &str, address: SocketAddr, keys: &str, topics: &str) -> String {
    format!("[[bridge]]\nname = '{name}'\naddress = '{address}'\n{keys}\ntopic = [{topics}]\n")
}

#[track_caller]
pub fn wait_for_links(gateway: &Gateway, kind: &str, up: u64) {
    gateway.wait_for_metric("pith_link_up", &[("kind", kind)], up);
}

/// Publishes each number as a message.
#[track_caller]
pub fn count(client: &mut Client, topic: &str, qos: u8, numbers: Range<u32>) {
    publish_all(
        client,
        numbers.map(|number| Publish::new(topic, number.to_string()).qos(qos)),
    );
}

/// Several at a time, so that they share a sync. All are acknowledged when it returns.
#[track_caller]
pub fn publish_all(client: &mut Client, messages: impl Iterator<Item = Publish>) {
    for some in Vec::from_iter(messages).chunks(20) {
        let mut unanswered = 0;
        for message in some {
            unanswered += usize::from(message.qos > 0);
            let id = if message.qos > 0 { client.next_id() } else { 0 };
            client.send(message.clone().id(id));
        }
        while unanswered > 0 {
            match client.recv() {
                Packet::PubRec(answer) if answer.code < 0x80 => {
                    client.send(Packet::PubRel(Ack::new(answer.id)))
                }
                Packet::PubAck(answer) | Packet::PubComp(answer) if answer.code < 0x80 => {
                    unanswered -= 1
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

#[track_caller]
pub fn numbers(messages: &[Publish]) -> Vec<u32> {
    messages
        .iter()
        .map(|message| message.text().trim().parse().unwrap())
        .collect()
}

#[track_caller]
pub fn take(client: &mut Client, count: usize) -> Vec<Publish> {
    (0..count).map(|_| client.message()).collect()
}

pub fn user_property<'a>(message: &'a Publish, wanted: &str) -> Vec<&'a str> {
    let value = |property: &'a Property| match property {
        Property::User((name, value)) if name == wanted => Some(&**value),
        _ => None,
    };
    message.properties.iter().filter_map(value).collect()
}

/// One reading of `rooms/+/climate`.
pub fn climate(room: u16, co2: u32) -> Publish {
    let json = format!(
        r#"{{"time":"2015-02-04T17:51:00Z","temperature":23.18,"humidity":27.27,"light":426,"co2":{co2},"occupied":true}}"#
    );
    Publish::new(&format!("rooms/{room}/climate"), json).qos(1)
}

/// Gives the gateway a user whose password is `secret`.
pub fn add_user(builder: &pith_tests::GatewayBuilder, name: &str) {
    let mut command = builder.command();
    command.args(["user", "add", name, "--data", "data", "--password-stdin"]);
    let mut process = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    process
        .stdin
        .take()
        .unwrap()
        .write_all(b"secret\n")
        .unwrap();
    assert!(process.wait().unwrap().success());
}

/// The configuration of a gateway that children may join, and that joins each of `parents`.
pub fn tier(name: &str, parents: &[SocketAddr], parent_keys: &str) -> String {
    let parent = |address| format!("[[tier.parent]]\naddress = '{address}'\n{parent_keys}\n");
    let parents: String = parents.iter().map(parent).collect();
    format!("name = '{name}'\n[tier]\nlisten = '127.0.0.1:0'\n{parents}")
}

/// Waits until a gateway holds this many filters of other gateways and of its own clients.
#[track_caller]
pub fn wait_for_filters(gateway: &Gateway, remote: u64, local: u64) {
    const LANES: u64 = 4;
    gateway.wait_for_metric("pith_subscriptions", &[], remote * LANES + local);
}

#[track_caller]
pub fn wait_for_set_aside(gateway: &Gateway, messages: u64) {
    gateway.wait_for_metric("pith_link_set_aside", &[], messages);
}

/// The file must outlive the broker.
pub fn mosquitto_with_acl(acl: &str) -> (Mosquitto, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{acl}\n")).unwrap();
    let config = format!("acl_file {}", file.path().display());
    (Mosquitto::start(&config), file)
}
