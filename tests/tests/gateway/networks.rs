//! Networks: listeners whose devices have node numbers of their own.

use crate::support::*;

const SECOND: &str = r#"
[compact]
posted_networks = [3]
[[compact.listener]]
listen = "127.0.0.1:0"
network = 2
udp = true
"#;

const SITES: &str = r#"
name = "sites"
[[message]]
id = 900
name = "level"
topic = "sites/{network}/tanks/{name}"
fields = [{ name = "litres", type = "u8" }]
"#;
const LEVEL: u16 = 900;

fn gateway(more: &str) -> Gateway {
    let shipped = schema_sets();
    (Gateway::builder().file("sites.toml", SITES))
        .config(&format!("{SECOND}{more}"))
        .schemas(&["sites.toml", shipped.to_str().unwrap()])
        .start()
}

fn second(gateway: &Gateway) -> SocketAddr {
    gateway.address("compact-udp")
}

fn post(gateway: &Gateway, network: u16, frame: &Frame) -> u16 {
    let path = format!("/v1/frames?encoding=hex&network={network}");
    let body = hex::encode(frame.to_bytes());
    http::request(gateway.http(), "POST", &path, &[], body.as_bytes()).status
}

#[test]
fn one_frame_is_a_reading_of_its_own_in_each_network_and_a_duplicate_after_a_kill() {
    let mut gateway = gateway("");
    let frame = Frame::publish(7, 1, THERMOSTAT, 1, "", HEAT);
    let send_to_all = |gateway: &Gateway| {
        for address in [gateway.compact(), second(gateway)] {
            assert_eq!(Device::open(Transport::Udp, address, 7).complete(&frame), 0);
        }
        assert_eq!(post(gateway, 3, &frame), 200);
    };
    let mut reader = subscriber(&gateway, "$as/full/rooms/+/thermostat");
    let mut chosen = subscriber(&gateway, "$where/$network = 2 and $node = 7/rooms/#");
    send_to_all(&gateway);
    for (level, network) in [("7", Value::Null), ("2:7", json!(2)), ("3:7", json!(3))] {
        let message = reader.message();
        assert_eq!(message.topic, format!("$as/full/rooms/{level}/thermostat"));
        let full = message.json();
        assert_eq!((&full["node"], &full["network"]), (&json!(7), &network));
    }
    assert!(chosen.message().topic.ends_with("/rooms/2:7/thermostat"));
    assert!(chosen.drain().is_empty());
    assert_eq!(post(&gateway, 4, &frame), 400);

    gateway.restart();
    send_to_all(&gateway);
    gateway.assert_metric("pith_messages_published_total", &[], 0);
    let state = subscriber(&gateway, "$SYS/pith/nodes/2:7").message().json();
    assert_eq!(state["duplicates"], 1);
    eventually("all three are listed", || {
        let page = Caller::anonymous(&gateway).read("/v1/devices");
        let column = |key| each(list(&page["items"]), key);
        column("network") == json!([null, 2, 3]) && column("node") == json!([7, 7, 7])
    });
}

#[test]
fn the_same_firmware_gets_only_its_own_commands_in_each_network() {
    let gateway = gateway("");
    register(&gateway, "add 2:7 --name north --no-key");
    let mut devices = [gateway.compact(), second(&gateway)].map(|address| {
        let mut device = Device::connect(Transport::Tcp, address, 7);
        device.subscribe("rooms/7/thermostat", 1);
        device.subscribe("sites/{network}/tanks/{name}", 1);
        device
    });
    let mut writer = gateway.client("writer");
    for (topic, payload) in [
        ("rooms/2:7/thermostat", HEAT_JSON),
        ("sites/0/tanks/7", r#"{"litres":1}"#),
        ("sites/2/tanks/north", r#"{"litres":2}"#),
    ] {
        writer.publish(sure(topic, payload));
    }
    assert_eq!(devices[0].message().content(), ("", &[1][..]));
    assert_eq!(devices[1].message().content(), ("", HEAT));
    assert_eq!(devices[1].message().content(), ("", &[2][..]));

    // What a client's topic says of the network is stored with the message.
    let path = "/v1/messages?topic=%23&where=%24network%3D2";
    let page: Value = serde_json::from_str(&http::get(gateway.http(), path).body).unwrap();
    let found = page["messages"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(found.map(|it| json!([it["topic"], it["network"], it["node"]]))),
        json!([
            ["rooms/2:7/thermostat", 2, 7],
            ["sites/2/tanks/north", 2, 7]
        ])
    );
}

#[test]
fn rules_tell_networks_apart() {
    let gateway = gateway(
        r##"
        [auth]
        anonymous = true
        rule = [
            { who = "*", allow = ["publish"], topic = "sites/{network}/tanks/{node}" },
            { who = "*", allow = ["publish"], topic = "own/{node}" },
            { who = "*", network = 2, allow = ["publish"], topic = "second" },
        ]"##,
    );
    let mut devices =
        [gateway.compact(), second(&gateway)].map(|at| Device::open(Transport::Udp, at, 7));
    for (id, topic, codes) in [
        (LEVEL, "", [0, 0]),
        (LEVEL, "sites/2/tanks/7", [0x87, 0]),
        (OPAQUE, "own/7", [0, 0x87]),
        (OPAQUE, "own/2:7", [0x87, 0]),
        (OPAQUE, "second", [0x87, 0]),
    ] {
        let given = (devices.each_mut()).map(|device| device.try_publish(id, 1, topic, &[1]));
        assert_eq!(given, codes, "{topic}");
    }
}

#[test]
fn a_user_or_a_key_holds_in_one_network_only() {
    let gateway = gateway("[auth]\nanonymous = true");
    let user = "user add hub --data data --certificate --node 2:10-19";
    succeed(gateway.command().words(user));
    let [first, other] = [gateway.compact(), second(&gateway)];
    assert_eq!(
        Device::open(Transport::Udp, first, 12).handshake(true, 0)[0],
        0
    );
    assert_eq!(
        Device::open(Transport::Udp, other, 12).handshake(true, 0)[0],
        0x87
    );

    gateway.write("fleet.csv", "network,node\n,7\n2,7\n");
    let keys = gateway.must("device --data data import fleet.csv");
    assert_eq!(
        gateway.must("device --data data list"),
        "7\tsealed\t\n2:7\tsealed\t\n"
    );
    let key = keys.lines().nth(2).unwrap().split(',').nth(2).unwrap();
    let sealed = sealed(&Frame::publish(7, 0, LEVEL, 0, "", &[5]), key);
    let mut reader = subscriber(&gateway, "sites/#");
    for address in [first, other] {
        Device::open(Transport::Udp, address, 7).send_bytes(&sealed);
    }
    assert_eq!(reader.message().topic, "sites/2/tanks/7");
    // One was the CONNECT above.
    gateway.wait_for_rejects("auth", 2);
    gateway.assert_metric("pith_messages_published_total", &[], 1);

    gateway.write("again.csv", format!("node,network,key\n7,3,{key}\n"));
    let again = gateway.run("device --data data import again.csv");
    assert_mentions(&stderr(&again), &["2:7 and 3:7", "same key"]);
}

#[test]
fn a_session_is_answered_on_the_port_that_it_uses() {
    let gateway = Gateway::start("[[compact.listener]]\nlisten = '127.0.0.1:0'\nudp = true");
    let mut device = Device::connect(Transport::Udp, second(&gateway), 7);
    device.subscribe("news", 0);
    sensor(&gateway, 8).publish(OPAQUE, 1, "news", b"x");
    assert_eq!(device.message().content(), ("news", &b"x"[..]));
    device.ping();
}
