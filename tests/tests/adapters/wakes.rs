//! Devices that wake: `pith pub --wake` on each transport, and the Rust library through posts.

use pith_device::{Board, Code, Keys, QoS, Uplink, WakeState, Waker};

use crate::support::*;

const COOL_JSON: &str = r#"{"mode":"cool","target":null}"#;
const NO_COMMAND: [&str; 0] = [];

/// A gateway, and the option with which node 7 seals its frames.
fn keyed() -> (Gateway, String) {
    let gateway = Gateway::start("auth.anonymous = true");
    let key = register(&gateway, "add 7");
    (gateway, format!("--key {key}"))
}

fn waking(gateway: &Gateway, url: &str, options: &str) -> Command {
    as_device(gateway, url, &format!("pub --wake --node 7 {options}"))
}

/// Wakes with a reading, and gives the commands that were printed.
#[track_caller]
fn wake(gateway: &Gateway, url: &str, options: &str, litres: u64) -> Vec<String> {
    let reading = format!(r#"{options} --message meter --json {{"litres":{litres}}}"#);
    let printed = succeed(&mut waking(gateway, url, &reading));
    let json = |line: &str| line.strip_prefix(COMMAND).unwrap_or(line).trim().into();
    printed.lines().map(json).collect()
}

fn queue(gateway: &Gateway, json: &str) {
    gateway.client("").publish(sure(COMMAND, json));
}

/// A client that has sent a command, and will be told its outcome.
fn confirming(gateway: &Gateway, seconds: u32, qos: u8) -> Client {
    let mut client = subscriber(gateway, "$outcome/#");
    let topic = format!("$confirm/a/{seconds}/{COMMAND}");
    client.publish(Publish::new(&topic, HEAT_JSON).qos(qos));
    client
}

fn litres(client: &mut Client) -> Vec<u64> {
    let read = |message: &Publish| message.json()["litres"].as_u64().unwrap();
    client.drain().iter().map(read).collect()
}

#[test]
fn a_wake_sends_its_reading_and_takes_what_waits_on_every_transport() {
    for (gateway, key) in [keyed(), (Gateway::start(""), String::new())] {
        let mut reader = subscriber(&gateway, "meters/7");
        for transport in Transport::ALL {
            let url = transport.url(gateway.compact());
            assert_eq!(wake(&gateway, &url, &key, 1), NO_COMMAND);
            let mut sender = confirming(&gateway, 600, 2);
            queue(&gateway, COOL_JSON);
            assert_eq!(wake(&gateway, &url, &key, 2), [HEAT_JSON, COOL_JSON]);
            assert_eq!(sender.message().payload, b"delivered");
            assert_eq!(wake(&gateway, &url, &key, 3), NO_COMMAND);
            let mut sender = confirming(&gateway, 600, 1);
            assert_eq!(
                wake(&gateway, &url, &format!("{key} --qos 0"), 4),
                [HEAT_JSON]
            );
            assert_eq!(sender.message().payload, b"delivered");
            assert_eq!(litres(&mut reader), [1, 2, 3, 4]);
        }
        gateway.assert_metric("pith_rejects_total", &[], 0);
    }
}

#[test]
fn a_command_waits_through_crashes_and_is_taken_once_though_its_receipt_is_lost() {
    let (mut gateway, key) = keyed();
    wake(&gateway, &udp(&gateway), &key, 1);
    queue(&gateway, HEAT_JSON);
    gateway.restart();

    let relay = Relay::to(gateway.compact());
    relay.up.lose_one_in(100);
    assert_eq!(wake(&gateway, &relay.url, &key, 2), [HEAT_JSON]);
    gateway.restart();

    // The wake that carries the receipt is lost too, so the gateway repeats the command.
    let relay = Relay::to(gateway.compact());
    relay.up.cut(true);
    let lost = &mut waking(&gateway, &relay.url, &format!("{key} --timeout 0.1"));
    assert_fails(lost, 1, "gave up");
    queue(&gateway, COOL_JSON);
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 3), [COOL_JSON]);
}

#[test]
fn a_replayed_wake_publishes_nothing_and_draws_no_command() {
    let (mut gateway, key) = keyed();
    leave_session(&gateway, anonymous("reader"), "meters/7", 1);
    let relay = Relay::to(gateway.compact());
    wake(&gateway, &relay.url, &key, 1);
    queue(&gateway, HEAT_JSON);
    wake(&gateway, &relay.url, &key, 2);
    eventually("the receipt has left", || relay.up.datagrams().len() >= 3);
    queue(&gateway, COOL_JSON);
    for _ in 0..2 {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        for recorded in relay.up.datagrams() {
            socket.send_to(&recorded, gateway.compact()).unwrap();
            if recorded[0] == 0xFE {
                let mut answer = [0; 64];
                socket.recv(&mut answer).unwrap();
                assert_eq!(answer[0], 0xF3, "a PUBACK, which encrypts nothing");
            }
        }
        gateway.restart();
    }
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 3), [COOL_JSON]);
    assert_eq!(
        litres(&mut resume(&gateway, anonymous("reader"))),
        [1, 2, 3]
    );
}

#[test]
fn a_retained_command_reaches_the_first_wake_and_no_other() {
    let (mut gateway, key) = keyed();
    gateway
        .client("")
        .publish(sure(COMMAND, HEAT_JSON).retain());
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 1), [HEAT_JSON]);
    gateway.restart();
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 2), NO_COMMAND);
}

#[test]
fn a_device_is_not_sent_its_own_readings_of_a_message_without_a_direction() {
    let set = r#"
        name = "both"
        [[message]]
        id = 1
        name = "level"
        topic = "levels/{node}"
        fields = [{ name = "n", type = "u8" }]
    "#;
    let gateway = Gateway::builder().only_set("both.toml", set).start();
    gateway.write("device.toml", set);
    let line = format!(
        "pub --wake --node 7 --schemas device.toml --to {}",
        udp(&gateway)
    );
    let wake = || {
        succeed(
            gateway
                .pith(&line)
                .words(r#"--message level --json {"n":1}"#),
        )
    };
    assert_eq!([wake(), wake()], ["", ""]);
    gateway.client("").publish(sure("levels/7", r#"{"n":2}"#));
    assert_eq!(wake(), "levels/7 {\"n\":2}\n");
}

#[test]
fn a_new_key_starts_the_numbers_of_commands_again() {
    let (gateway, key) = keyed();
    (0..3).for_each(|litres| drop(wake(&gateway, &udp(&gateway), &key, litres)));
    queue(&gateway, HEAT_JSON);
    let deaf = Relay::to(gateway.compact());
    deaf.down.cut(true);
    assert_fails(
        &mut waking(&gateway, &deaf.url, &format!("{key} --timeout 0.1")),
        1,
        "gave up",
    );
    eventually("the command has been sent", || deaf.down.bytes() > 0);
    queue(&gateway, COOL_JSON);
    let key = format!("--key {}", register(&gateway, "rotate 7"));
    assert_eq!(
        wake(&gateway, &udp(&gateway), &key, 3),
        [HEAT_JSON, COOL_JSON]
    );
}

#[test]
fn a_lost_answer_costs_a_repeat_and_not_the_command() {
    let (gateway, key) = keyed();
    let relay = Relay::to(gateway.compact());
    wake(&gateway, &relay.url, &key, 1);
    let mut reader = subscriber(&gateway, "meters/7");
    queue(&gateway, HEAT_JSON);
    relay.down.lose_one_in(100);
    assert_eq!(wake(&gateway, &relay.url, &key, 2), [HEAT_JSON]);
    assert_eq!(litres(&mut reader), [2]);
}

#[test]
fn a_command_that_expires_or_cannot_be_read_holds_up_no_other() {
    let (gateway, key) = keyed();
    wake(&gateway, &udp(&gateway), &key, 1);
    assert_eq!(confirming(&gateway, 1, 1).message().payload, b"expired");
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 2), NO_COMMAND);

    let mut sender = confirming(&gateway, 600, 1);
    let without_schemas = format!("pub --wake --node 7 {key} --to {}", udp(&gateway));
    let output = output_of(&mut gateway.pith(&without_schemas));
    assert_says(&stderr(&output), "refused a command: message 2 arrived");
    assert_eq!(sender.message().payload, b"failed");
    queue(&gateway, COOL_JSON);
    assert_eq!(wake(&gateway, &udp(&gateway), &key, 3), [COOL_JSON]);
}

#[test]
fn a_command_that_the_link_cannot_carry_fails_with_the_reason() {
    let builder = pith_tests::backends::tracker_gateway("compact.max_frame_bytes = 32");
    let gateway = builder.start();
    let wake = format!(
        "pub --wake --node 7 --schemas tracker.toml --to {}",
        udp(&gateway)
    );
    gateway.must(&wake);
    let mut sender = subscriber(&gateway, "$outcome/#");
    let note = json!({"text": "x".repeat(40)}).to_string();
    sender.publish(sure("$confirm/a/600/trackers/7/note", note));
    assert_eq!(gateway.must(&wake), "");
    assert_eq!(sender.message().payload, b"failed");
    let detail = "a command of 41 bytes is too large for the device's link";
    gateway.wait_for_log_where(|line| line["detail"] == detail);
}

#[test]
fn a_refused_reading_is_reported_and_the_device_still_takes_its_command() {
    let (gateway, key) = keyed();
    wake(&gateway, &udp(&gateway), &key, 1);
    queue(&gateway, HEAT_JSON);
    let output = waking(&gateway, &udp(&gateway), &key)
        .words(r#"--message meter --json {"litres":1} --topic rooms/7/climate"#)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert_says(&stderr(&output), "the gateway refused it");
    assert_eq!(stdout(&output), format!("{COMMAND} {HEAT_JSON}\n"));
}

#[test]
fn an_unsealed_wake_needs_the_right_to_publish() {
    let (sealed_only, _) = keyed();
    for gateway in [with_users("", USERS).start(), sealed_only] {
        let anonymous = &mut waking(&gateway, &udp(&gateway), "");
        assert_fails(anonymous, 3, "not authorized");
        assert_eq!(gateway.rejects("auth"), 1);
    }
}

#[test]
fn an_unsealed_wake_draws_at_most_three_times_its_size_and_keeps_the_devices_own_filters() {
    let gateway = Gateway::start("");
    for filter in ["c", "$latest/rooms/7/thermostat"] {
        let mailbox = format!("sub --mailbox --node 7 {filter}");
        succeed(&mut as_device(&gateway, &udp(&gateway), &mailbox));
    }
    command(&mut gateway.client(""), 400);
    queue(&gateway, HEAT_JSON);
    queue(&gateway, COOL_JSON);
    let relay = Relay::to(gateway.compact());
    let printed = wake(&gateway, &relay.url, "", 1);
    assert_eq!(
        printed,
        [format!("c {}", "x".repeat(388)), COOL_JSON.into()]
    );
    let sizes = |way: &Way| Vec::from_iter(way.datagrams().iter().map(Vec::len));
    let (up, down) = (sizes(&relay.up), sizes(&relay.down));
    assert!(
        up.iter().zip(&down).all(|(up, down)| *down <= 3 * up),
        "{up:?} {down:?}"
    );
}

#[test]
fn boots_make_no_gaps_with_or_without_a_session() {
    let (gateway, key) = keyed();
    let mut watcher = subscriber(&gateway, "$SYS/pith/nodes/7");
    for mode in ["--wake", "--qos 1"].repeat(3) {
        let line = format!(r#"pub {mode} {key} --node 7 --message meter --json {{"litres":1}}"#);
        succeed(&mut as_device(&gateway, &udp(&gateway), &line));
    }
    // Each run with a session has a CONNECT, a publish and a DISCONNECT.
    let statuses = std::iter::repeat_with(|| watcher.message().json());
    let last = statuses
        .into_iter()
        .find(|it| it["frames"].as_u64() >= Some(12));
    assert_eq!(last.unwrap()["gaps"], 0);
}

/// A device behind a back end, which posts each uplink and has one downlink for it.
struct Posted {
    caller: Caller,
    max_bytes: usize,
    state: WakeState,
    answer: Vec<u8>,
    posts: usize,
}

impl Posted {
    fn wake(&mut self, keys: Option<Keys>) -> Vec<Vec<u8>> {
        let (mut waker, mut commands) = (Waker::<(), 64>::new(7, keys), Vec::new());
        waker.config.one_uplink = true;
        let reading = pith_device::Publish {
            message: METER,
            qos: QoS::AtLeastOnce,
            topic: "",
            payload: &[0, 1],
        };
        self.posts = 0;
        let report = waker.wake_with(self, Uplink::Reading(reading), |command| {
            commands.push(command.payload.to_vec());
            true
        });
        assert_eq!((report.unwrap().code, self.posts), (Some(Code::SUCCESS), 1));
        commands
    }
}

impl Board for Posted {
    fn load(&mut self) -> Option<WakeState> {
        Some(self.state)
    }

    fn store(&mut self, state: WakeState) -> bool {
        self.state = state;
        true
    }

    fn send(&mut self, frame: &[u8]) {
        let path = format!("/v1/frames?encoding=hex&max_bytes={}", self.max_bytes);
        let response = self.caller.send("POST", &path, hex::encode(frame));
        assert_eq!(response.status, 200, "{response:?}");
        (self.answer, self.posts) = (hex::decode(response.body).unwrap(), self.posts + 1);
    }

    fn receive(&mut self, buffer: &mut [u8], _: u32) -> Option<usize> {
        let answer = std::mem::take(&mut self.answer);
        buffer[..answer.len()].copy_from_slice(&answer);
        Some(answer.len()).filter(|&len| len > 0)
    }
}

#[test]
fn a_posted_device_takes_its_command_with_one_uplink_for_each_wake() {
    for is_sealed in [true, false] {
        let users: &[&str] = if is_sealed { &["ann"] } else { USERS };
        let mut gateway = with_users("", &[users, &["boss --admin"]].concat()).start();
        let keys = is_sealed.then(|| {
            let master = hex::decode(register(&gateway, "add 7")).unwrap();
            Keys::derive(&master.try_into().unwrap(), 7)
        });
        let mut device = Posted {
            caller: Caller::user(&gateway, "ann"),
            max_bytes: 51,
            state: WakeState::default(),
            answer: Vec::new(),
            posts: 0,
        };
        assert!(device.wake(keys).is_empty());
        user(&gateway, "boss").publish(sure(COMMAND, HEAT_JSON));
        gateway.restart();
        device.caller = Caller::user(&gateway, "ann");

        device.max_bytes = if is_sealed { 13 } else { 8 };
        assert!(device.wake(keys).is_empty());
        gateway.assert_metric("pith_posts_without_room_total", &[], 1);
        device.max_bytes = 51;
        assert_eq!(device.wake(keys), [HEAT]);
        user(&gateway, "boss").publish(sure(COMMAND, COOL_JSON));
        assert_eq!(device.wake(keys), [[0, 2]]);
        assert!(device.wake(keys).is_empty());
    }
}
