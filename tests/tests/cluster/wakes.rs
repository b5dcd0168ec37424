//! A sealed device that wakes at one gateway after another.

use pith_tests::prelude::*;

const COOL_JSON: &str = r#"{"mode":"cool","target":null}"#;

/// Gives the commands that were printed. The device keeps its state with `home`.
fn wake(home: &Gateway, url: &str, key: &str) -> Vec<String> {
    let line = format!("pub --wake --node 7 --key {key} --timeout 60 --message room_climate");
    let printed = succeed(as_device(home, url, &line).args(["--json", READING]));
    let json = |line: &str| line.split_once(' ').unwrap().1.into();
    printed.lines().map(json).collect()
}

#[test]
fn a_command_follows_a_waking_device_and_is_taken_once() {
    let nats = Nats::start(1);
    let open = || Gateway::builder().config("auth.anonymous = true");
    let [mut a, b] = [(); 2].map(|()| open().cluster(&nats).start());
    let key = a.must("device add 7 --data data");
    eventually("both gateways have the key", || {
        let has_key = |it: &Gateway| http::get(it.http(), "/v1/devices").body.contains("keyed");
        has_key(&a) && has_key(&b)
    });
    let mut reader = subscriber(&b, "rooms/7/climate");
    assert_eq!(wake(&b, &udp(&a), &key), [""; 0]);

    // The receipt is lost, and rides on the next wake to the other gateway.
    b.client("").publish(sure(COMMAND, HEAT_JSON));
    let relay = Relay::to(a.compact());
    relay.up.lose_one_in(100);
    assert_eq!(wake(&b, &relay.url, &key), [HEAT_JSON]);
    a.client("").publish(sure(COMMAND, COOL_JSON));
    assert_eq!(wake(&b, &udp(&b), &key), [COOL_JSON]);

    // A replay at the other gateway draws a PUBACK, and not the command that waits.
    b.client("").publish(sure(COMMAND, HEAT_JSON));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
        .send_to(&relay.up.datagrams()[0], b.compact())
        .unwrap();
    let mut answer = [0; 64];
    socket.recv(&mut answer).unwrap();
    assert_eq!(answer[0], 0xF3);

    assert_eq!(wake(&b, &udp(&a), &key), [HEAT_JSON]);
    b.client("").publish(sure(COMMAND, COOL_JSON));
    a.terminate();
    assert_eq!(wake(&b, &udp(&b), &key), [COOL_JSON]);
    assert_eq!(reader.drain().len(), 5);
}
