//! Short frames and batches.

use crate::support::*;

fn vector(name: &str) -> Vec<u8> {
    let found = rows(&VECTORS, "short").iter().find(|it| it["name"] == name);
    unhex(&found.unwrap()["frame"])
}

fn with_crc(bytes: &[u8]) -> Vec<u8> {
    let crc = bytes.iter().fold(0xFFFF_u16, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte) << 8, |crc, _| {
            crc << 1 ^ (0x1021 * (crc >> 15))
        })
    });
    [bytes, &(!crc).to_be_bytes()].concat()
}

/// The code of the short PUBACK that a frame gets.
fn code_for(gateway: &Gateway, frame: Vec<u8>) -> u8 {
    let mut answer = [0; 16];
    let len = send_each(gateway, [frame]).recv(&mut answer).unwrap();
    assert_eq!(answer[..2], [0xB3, 7]);
    answer[4..len - 2].first().copied().unwrap_or(0)
}

#[test]
fn a_batch_is_published_once_whole_and_numbered_and_not_at_all_if_damaged() {
    let gateway = Gateway::start("");
    let mut subscriber = gateway.client("").subscribed("$as/full/rooms/#", 0);
    let batch = vector("a batch");
    send_each(&gateway, damaged(&batch));
    // With a right CRC: cut, and with a second reading of 3 for `occupied`.
    let body = &batch[..batch.len() - 2];
    assert_eq!(code_for(&gateway, with_crc(&body[..body.len() - 1])), 0x99);
    let mut misfit = body.to_vec();
    misfit[body.len() - 2] = 6;
    assert_eq!(code_for(&gateway, with_crc(&misfit)), 0x99);
    assert_eq!(gateway.rejects("schema"), 1);
    gateway.assert_metric("pith_messages_published_total", &[], 0);

    assert_eq!([(); 2].map(|()| code_for(&gateway, batch.clone())), [0, 0]);
    let got = subscriber.drain();
    let numbers: Vec<_> = got.iter().map(|it| it.json()["seq"].clone()).collect();
    assert_eq!(numbers, [9, 10, 11, 12]);
    assert_eq!(got[3].json()["fields"]["temperature"], 21.1);
}

#[test]
fn batches_count_against_the_publish_rate_and_are_refused_whole() {
    let gateway = Gateway::start("[limits]\npublish_rate = 10");
    let equal_readings = |seq| with_crc(&[0x90, 2, 2, 7, seq, 0, 200, 2, 0, 0, 0, 0, 1, 0]);
    assert_eq!(code_for(&gateway, equal_readings(1)), 0);
    assert_eq!(code_for(&gateway, equal_readings(2)), 0x97);
    gateway.wait_for_metric("pith_messages_published_total", &[], 200);
}

#[test]
fn a_step_back_of_the_clock_refuses_no_batch() {
    let clock = WallClock::default();
    let gateway = Gateway::builder().clock(&clock).start();
    let two_readings = |seq| with_crc(&[0x90, 2, 2, 7, seq, 0, 2, 2, 0, 0, 0, 0, 1, 0]);
    assert_eq!(code_for(&gateway, two_readings(1)), 0);
    clock.set_ahead(-3600);
    assert_eq!(code_for(&gateway, two_readings(2)), 0);
    gateway.assert_metric("pith_messages_published_total", &[], 4);
}

#[test]
fn a_batch_that_meets_a_limit_halfway_publishes_nothing() {
    let set = "name = 'notes'\n[[message]]\nid = 2\nname = 'note'\nretain = true\n\
               fields = [{ name = 'text', type = 'string', max_len = 100 }]";
    let config = "[limits]\nretained_bytes = 100";
    let builder = Gateway::builder().config(config).file("notes.toml", set);
    let mut gateway = builder.schemas(&["notes.toml"]).start();
    let mut watcher = gateway.client("").subscribed("#", 0);
    // Two readings without columns, of which only the first fits the limit.
    let head = [0x90, 2, 2, 7, 1, 0, 2, 0x80];
    let batch = with_crc(&[&head[..], &[3, 1, b'a'], &[92, 90], &[b'b'; 90]].concat());
    assert_eq!(
        [(); 2].map(|()| code_for(&gateway, batch.clone())),
        [0x97; 2]
    );
    assert_eq!(watcher.drain(), []);
    gateway.assert_metric("pith_retained_messages", &[], 0);

    gateway.write("pith.toml", "");
    gateway.restart();
    let mut watcher = gateway.client("").subscribed("#", 0);
    assert_eq!(code_for(&gateway, batch), 0);
    assert_eq!(watcher.drain().len(), 2);
}

#[test]
fn gaps_are_counted_from_the_low_byte_of_a_number() {
    let gateway = Gateway::start("");
    let frames = [250, 251, 3, 2].map(|seq| with_crc(&[0x82, 0xAC, 0x02, seq, 0, 1]));
    send_each(&gateway, frames);
    let mut watcher = gateway.client("").subscribed("$SYS/pith/nodes/300", 0);
    let mut states = std::iter::repeat_with(|| watcher.message().json());
    assert_eq!(
        states.find(|state| state["frames"] == 4).unwrap()["gaps"],
        6
    );
}

#[test]
fn a_batch_that_does_not_fill_leaves_after_its_delay() {
    let gateway = Gateway::start("");
    let mut subscriber = gateway.client("").subscribed("rooms/#", 0);
    let mut command = device(
        &gateway,
        "pub",
        &format!("tcp://{}", gateway.compact()),
        "7",
    );
    command.words("--message room_climate --json - --qos 2");
    command.words("--batch 32 --batch-delay 0.2");
    let mut child = command
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{READING}\n{READING}").unwrap();
    assert!((0..2).all(|_| subscriber.message().text() == READING));
    assert!(child.wait().unwrap().success());
}

#[test]
fn decode_explains_short_frames_and_batches() {
    for name in ["a reading", "a topic", "a batch"] {
        let mut decode = pith();
        decode.args(["decode", &hex::encode(vector(name)), "--schemas"]);
        let text = succeed(decode.arg(schema_sets()));
        assert!(
            text.contains(READING) && !text.contains("not understood"),
            "{text}"
        );
    }
}
