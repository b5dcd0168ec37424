//! The clients and devices that most tests start with.

use std::process::{Command, Stdio};

use crate::compact::{Device, Transport};
use crate::mqtt::{Client, Connect, Endpoint, Version};
use crate::{Gateway, schema_sets};

/// An MQTT 5 CONNECT for a clean session, without a user.
pub fn anonymous(client: &str) -> Connect {
    Connect::new(Version::V5, client)
}

/// As [`anonymous`], for a session that outlasts its connections.
pub fn lasting(client: &str) -> Connect {
    anonymous(client).persistent()
}

/// A client under an assigned id, with one subscription at QoS 1.
#[track_caller]
pub fn subscriber(gateway: &Gateway, filter: &str) -> Client {
    gateway.client("").subscribed(filter, 1)
}

#[track_caller]
pub fn connack_code(endpoint: impl Into<Endpoint>, connect: &Connect) -> u8 {
    let answer = Client::open(endpoint, connect.version).handshake(connect);
    answer.expect("a CONNACK").code
}

/// Leaves a persistent session with one subscription.
#[track_caller]
pub fn leave_session(gateway: &Gateway, connect: Connect, filter: &str, qos: u8) {
    let client = gateway.connect(&connect.persistent());
    client.subscribed(filter, qos).disconnect();
}

/// Returns to a persistent session, which must still be there.
#[track_caller]
pub fn resume(gateway: &Gateway, connect: Connect) -> Client {
    let client = gateway.connect(&connect.persistent());
    assert!(client.connack().session_present, "the session is gone");
    client
}

/// A device that publishes over UDP without a session.
pub fn sensor(gateway: &Gateway, node: u16) -> Device {
    Device::open(Transport::Udp, gateway.compact(), node)
}

/// The gateway's UDP address, as `--to` takes it.
pub fn udp(gateway: &Gateway) -> String {
    Transport::Udp.url(gateway.compact())
}

/// `pith pub` or `pith sub`, as `line` says, toward `url` and with the tests' message sets.
pub fn as_device(gateway: &Gateway, url: &str, line: &str) -> Command {
    let mut command = gateway.pith(line);
    command.args(["--to", url, "--schemas"]).arg(schema_sets());
    command.stdin(Stdio::null());
    command
}
