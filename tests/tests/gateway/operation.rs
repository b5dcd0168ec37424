//! Starting, watching and stopping the gateway.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn a_reject_names_the_node_the_field_the_value_and_the_rule() {
    let gateway = Gateway::start("");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let frame = Frame::publish(7, 1, THERMOSTAT, 0, "", &[1, 1, 0xBC, 0x05]);
    sensor(&gateway, 7).send(&frame);
    let report = rejects.message().json();
    assert_eq!(report["reason"], "schema");
    assert_eq!(report["node"], 7);
    assert_eq!(report["message"], "thermostat");
    assert_eq!(report["frame"], hex::encode(frame.to_bytes()));
    assert_mentions(report["detail"].as_str().unwrap(), &["target", "35", "30"]);
    gateway.assert_metric("pith_messages_published_total", &[], 0);
    gateway.assert_metric("pith_messages_delivered_total", &[], 0);
}

#[test]
fn a_password_never_appears_in_a_reject_or_the_log() {
    let gateway = Gateway::builder().args(&["--log-level", "debug"]).start();
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut connect = Frame::connect(7, 1, true, 0);
    // A byte too many makes the frame malformed, and a damaged copy fails its CRC.
    connect.body = b"\x01\x01\x00\x00\x03ann\x07hunter2!".to_vec();
    let mut damaged = connect.to_bytes();
    damaged[3] ^= 1;
    for bytes in [connect.to_bytes(), damaged] {
        sensor(&gateway, 7).send_bytes(&bytes);
        let seen = format!("{} {:?}", rejects.message().text(), gateway.log());
        assert!(
            !seen.contains("hunter2") && !seen.contains(&hex::encode("hunter2")),
            "{seen}"
        );
    }
}

#[test]
fn a_nodes_state_counts_frames_gaps_duplicates_and_rejects() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Tcp, 7);
    for (seq, id) in [(2, CLIMATE), (2, CLIMATE), (4, CLIMATE), (5, 999)] {
        device.complete(&Frame::publish(7, seq, id, 1, "", &climate(500)));
    }
    let state = node_state(&gateway, 7, |state| state["rejects"] == 1);
    assert_eq!(state["online"], true, "{state}");
    assert_eq!(state["frames"], 5, "{state}");
    assert_eq!(state["gaps"], 1, "{state}");
    assert_eq!(state["duplicates"], 1, "{state}");
    state["last_seen"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();

    drop(device);
    node_state(&gateway, 7, |state| state["online"] == false);
    let kept = subscriber(&gateway, "$SYS/pith/nodes/+").message();
    assert!(kept.retain && kept.json()["online"] == false, "{kept:?}");
    assert_eq!(subscriber(&gateway, "#").drain(), []);
}

#[test]
fn it_runs_without_schemas() {
    let gateway = Gateway::builder().schemas(&[]).start();
    assert_eq!(http::get(gateway.http(), "/healthz").status, 200);
    let mut client = subscriber(&gateway, "#");
    client.publish(sure("rooms/7/climate", "anything"));
    assert_eq!(client.message().text(), "anything");
}

#[test]
fn a_port_in_use_is_named_with_the_option_that_moves_it() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp_address, udp_address) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    for (flag, taken) in [
        ("--mqtt", tcp_address),
        ("--http", tcp_address),
        ("--compact", tcp_address),
        ("--compact", udp_address),
    ] {
        let taken = taken.to_string();
        let ports = ANY_PORTS.replace(&format!("{flag} 127.0.0.1:0"), &format!("{flag} {taken}"));
        let dir = TempDir::new().unwrap();
        let mut serve = Background::start(pith().current_dir(&dir).arg("serve").words(&ports));
        assert_eq!(serve.process.wait().code(), Some(1));
        assert_mentions(&serve.process.lines().join("\n"), &[&taken, "in use", flag]);
    }
}

#[test]
fn a_wrong_schema_is_refused_with_each_error_at_its_line() {
    let set = "name = 'broken'\n[[message]]\nid = 0\nname = 'm'\n\
               fields = [{ name = 'x', type = 'u17' }]\ncolour = 'red'\n";
    let text = Gateway::builder().only_set("set.toml", set).refusal();
    assert_mentions(
        &text,
        &["set.toml:3", "set.toml:5", "u17", "set.toml:6", "colour"],
    );
    assert_mentions(
        &Gateway::builder().schemas(&["nowhere"]).refusal(),
        &["nowhere"],
    );
}

#[test]
fn a_wrong_configuration_is_refused_with_what_to_change() {
    for (config, parts) in [
        ("[mqtt]\nlisen = '127.0.0.1:1'", &["lisen", "listen"][..]),
        ("[mqtt]\noverlap = 'twice'", &["twice", "once"]),
        ("[limits]\nconnections = 'many'", &["connections"]),
        ("[mqtt\n", &["pith.toml", "line 1"]),
        ("[view.stuffy]\nwhere = 'co2 >'", &["stuffy"]),
    ] {
        assert_mentions(&Gateway::builder().config(config).refusal(), parts);
    }
    let text = Gateway::builder()
        .env("PITH_MQTT__OVERLAP", "twice")
        .refusal();
    assert_mentions(&text, &["PITH_", "mqtt.overlap", "twice"]);
    let text = Gateway::builder()
        .env("PITH_MQT__OVERLAP", "once")
        .refusal();
    assert_mentions(&text, &["PITH_", "`mqt`"]);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let gateway = Gateway::builder()
        .config("[view.v]\nwhere = 'level = 1'\n[log]\nformat = 'plain'")
        .env("PITH_VIEW__V__WHERE", "level = 2")
        .env("PITH_MQTT__LISTEN", "127.0.0.1:1")
        .start();
    assert_ne!(gateway.mqtt().port(), 1);
    let mut client = subscriber(&gateway, "$view/v/tank");
    for payload in [r#"{"level":1}"#, r#"{"level":2}"#] {
        client.publish(sure("tank", payload));
    }
    assert_eq!(texts(&client.drain()), [r#"{"level":2}"#]);
}

#[test]
fn sigterm_tells_the_clients_and_exits_with_success() {
    let mut gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let mut old = gateway.connect(&Connect::new(Version::V311, "old"));
    let mut device = gateway.device(Transport::Tcp, 7);
    assert!(gateway.terminate().success());
    assert_eq!(client.expect_close(), Some(0x8B));
    assert_eq!(old.expect_close(), None);
    device.expect_close();
    gateway.restart();
    gateway.client("again").ping();
}

#[test]
fn the_demo_needs_nothing_and_soon_shows_a_stuffy_room() {
    let dir = TempDir::new().unwrap();
    let mut demo = Background::start(pith().current_dir(&dir).arg("demo").words(ANY_PORTS));
    let co2 = |line: &String| {
        let (_, json) = line.strip_prefix("$where/")?.split_once("/climate ")?;
        let reading: Value = serde_json::from_str(json).unwrap();
        reading["co2"].as_f64()
    };
    eventually("a reading is printed", || {
        demo.lines().iter().any(|line| co2(line).is_some())
    });
    assert!(demo.lines().iter().filter_map(co2).all(|co2| co2 > 1000.0));

    // The command that it suggests must work as printed.
    let lines = demo.lines();
    let suggestion = lines
        .iter()
        .find(|line| line.contains("mosquitto_pub"))
        .unwrap();
    succeed(Command::new("sh").args(["-c", suggestion]));
    eventually("a room obeys", || {
        demo.lines().iter().any(|line| line.contains("was told"))
    });
    let suggested = |part| lines.iter().find(|line| line.contains(part)).unwrap();
    let one_fix = format!("{} -C 1 -W 20", suggested("trackers/+/fix"));
    let fix = succeed(Command::new("sh").args(["-c", &one_fix]));
    assert_mentions(&fix, &["trackers/4/fix", r#""moving":true"#]);
    succeed(Command::new("sh").args(["-c", suggested("trackers/4/interval")]));
    eventually("the tracker obeys", || {
        (demo.lines().iter()).any(|line| line.contains(r#"was told {"minutes":1}"#))
    });
    assert!(demo.process.terminate().success());
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
