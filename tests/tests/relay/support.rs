pub use pith_tests::prelude::*;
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
    Client::connect(address, &anonymous(id))
}

pub fn reader_at(address: SocketAddr, filter: &str) -> Client {
    client(address, &format!("reader-{}", fastrand::u32(..))).subscribed(filter, 2)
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
pub fn count(client: &mut Client, topic: &str, qos: u8, numbers: Range<u64>) {
    client.publish_all(
        20,
        numbers.map(|number| Publish::new(topic, number.to_string()).qos(qos)),
    );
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
    sure(&format!("rooms/{room}/climate"), json)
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
    fs::write(&file, format!("{acl}\n")).unwrap();
    let config = format!("acl_file {}", file.path().display());
    (Mosquitto::start(&config), file)
}
