//! Sealed frames: replays, damage, keys that change, and commands.

use crate::support::*;

const OFF: &str = r#"{"mode":"off","target":null}"#;

fn keyed() -> (Gateway, String) {
    let gateway = Gateway::start("[auth]\nanonymous = true");
    let key = register(&gateway, "add 7");
    (gateway, key)
}

fn published(gateway: &Gateway) -> u64 {
    gateway.metric("pith_messages_published_total", &[])
}

#[test]
fn a_replay_publishes_nothing_even_after_a_kill_and_a_repeat_is_answered() {
    let (mut gateway, key) = keyed();
    let (relay, mut listener) = (
        Relay::to(gateway.compact()),
        gateway.client("").subscribed("rooms/#", 0),
    );
    for qos in ["2", "1", "0"] {
        succeed(&mut publish_one(
            &gateway,
            &relay.url,
            &["--key", &key, "--qos", qos],
        ));
        assert_eq!(listener.message().text(), READING);
    }
    let (up, down) = (relay.up.datagrams(), relay.down.datagrams());
    send_each(&gateway, up.clone());
    assert!(listener.drain().is_empty());

    gateway.restart();
    let mut listener = gateway.client("").subscribed("rooms/#", 0);
    send_each(&gateway, up.clone());
    let repeat = up.iter().find(|it| it[0] == 0xD1).unwrap();
    let mut answer = [0; 64];
    let len = send_each(&gateway, [repeat.clone()])
        .recv(&mut answer)
        .unwrap();
    assert!(down.iter().any(|first| *first == answer[..len]));
    assert_eq!(published(&gateway), 0);

    succeed(&mut publish_one(&gateway, &udp(&gateway), &["--key", &key]));
    assert_eq!(listener.message().text(), READING);
}

#[test]
fn a_frame_needs_no_session_and_publishes_nothing_if_cut_or_altered() {
    let (gateway, key) = keyed();
    let relay = Relay::to(gateway.compact());
    succeed(&mut publish_one(&gateway, &relay.url, &["--key", &key]));
    let mut sent = relay.up.datagrams().into_iter();
    let frame = sent.find(|it| it[0] == 0xC1).unwrap();

    // To a gateway with the same key, the frame is new.
    let other = Gateway::start("");
    let registry = fs::read(gateway.dir().join("data/devices.toml")).unwrap();
    other.write("data/devices.toml", registry);
    other.reload().unwrap();
    let mut listener = other.client("").subscribed("#", 0);
    send_each(&other, damaged(&frame).chain([frame.clone()]));
    assert_eq!(listener.message().text(), READING);
    assert!(listener.drain().is_empty());
}

#[test]
fn a_node_that_no_frame_has_proved_was_never_seen() {
    let (gateway, _) = keyed();
    let mut watcher = gateway.client("watcher").subscribed("$SYS/pith/nodes/7", 0);
    let options = ["--key", &"0".repeat(32), "--timeout", "0.5"];
    let mut stranger = publish_one(&gateway, &udp(&gateway), &options);
    assert!(!stranger.output().unwrap().status.success());
    let state = watcher.message().json();
    assert!(
        state["last_seen"].is_null() && state["online"] == false,
        "{state}"
    );
}

#[test]
fn only_the_current_key_gets_through() {
    let (gateway, old) = keyed();
    let fails = |options: &[&str], why: &str| {
        let mut command = publish_one(&gateway, &udp(&gateway), options);
        assert_refused(verdict(command.words("--timeout 0.5").fed("")), why);
    };
    fails(&[], "0x87");
    fails(&["--short"], "0x87");
    fails(&["--key", "1234"], "32 hex digits");
    let new = register(&gateway, "rotate 7");
    fails(&["--key", &old], "gave up");
    gateway.write("key", format!("\u{feff}{}\r\n", new.to_uppercase()));
    succeed(&mut publish_one(
        &gateway,
        &udp(&gateway),
        &["--key-file", "key", "--qos", "1"],
    ));
    gateway.write("counter", "soon");
    fails(
        &["--key", &new, "--counter-file", "counter"],
        "does not hold a number",
    );
    register(&gateway, "revoke 7");
    fails(&["--key", &new], "gave up");
    fails(&[], "0x87");
    assert_eq!(published(&gateway), 1);
}

fn listen(gateway: &Gateway, url: &str, options: &[&str]) -> Background {
    Background::subscribed(device(gateway, "sub", url, "7").args(options).arg(COMMAND))
}

/// Sends a command, and expects it to be the only one heard.
fn command(gateway: &Gateway, listener: &Background, json: &str) {
    gateway
        .client("")
        .publish(Publish::new(COMMAND, json).qos(2));
    assert_eq!(listener.wait_for_lines(1), [format!("{COMMAND} {json}")]);
}

#[test]
fn commands_arrive_in_each_form_over_udp_and_tcp() {
    let gateway = Gateway::start("[auth]\nanonymous = true");
    let check = |options: &[&str]| {
        for transport in Transport::ALL {
            let options = [options, &["--qos", "2", "--count", "1"]].concat();
            let listener = listen(&gateway, &transport.url(gateway.compact()), &options);
            command(&gateway, &listener, HEAT_JSON);
            listener.finish();
        }
    };
    check(&["--short"]);
    check(&["--key", &register(&gateway, "add 7")]);
}

#[test]
fn a_recorded_command_is_not_obeyed_after_a_reboot_and_a_new_key_ends_the_session() {
    let (gateway, key) = keyed();
    let relay = Relay::to(gateway.compact());
    let mut first = listen(&gateway, &relay.url, &["--key", &key]);
    command(&gateway, &first, HEAT_JSON);
    let busy = publish_one(&gateway, &udp(&gateway), &["--key", &key]).fed("");
    assert_refused(verdict(busy), "another process");
    first.process.kill();

    let recorded = relay.down.datagrams();
    assert!(recorded.iter().all(|datagram| datagram[0] >= 0xC0));
    let second = listen(&gateway, &relay.url, &["--key", &key]);
    recorded
        .iter()
        .for_each(|datagram| relay.send_down(datagram));
    command(&gateway, &second, OFF);

    register(&gateway, "rotate 7");
    second.wait_for_log("0x87");
}
