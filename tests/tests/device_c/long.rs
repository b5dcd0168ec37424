//! Long messages: their vectors, and each end's rules against a scripted gateway.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::forms;
use crate::forms::number;

pub fn sender(setup: Setup) -> Agent {
    let mut device = Agent::new(setup);
    device.all(&["connect 0 1", "sender 0"]);
    // A clean start, with long messages, that only publishes.
    assert_eq!(device.accept(2), 1 | 2 | 16);
    device
}

pub fn receiver(setup: Setup) -> Agent {
    let mut device = Agent::new(setup);
    device.all(&["connect 30000 1", "listen 4", "receiver 300000"]);
    assert_eq!(device.accept(2), 3);
    device
}

fn section(name: &str) -> &'static [Value] {
    rows(&VECTORS["weak_links"], name)
}

pub fn named(form: &str, name: &str) -> &'static Value {
    section(form).iter().find(|v| v["name"] == name).unwrap()
}

fn body() -> Vec<u8> {
    unhex(&VECTORS["weak_links"]["body"])
}

fn head(seq: u16, fragment_size: u32) -> Frame {
    let vector = section("heads")
        .iter()
        .find(|v| v["fragment_size"] == fragment_size);
    Frame::publish(
        NODE,
        seq,
        0,
        1,
        "$long/t",
        &unhex(&vector.unwrap()["payload"]),
    )
}

fn fragment(tag: u64, index: usize, size: usize) -> Frame {
    let data = body().chunks(size).nth(index).unwrap().to_vec();
    extension(
        9,
        FRAGMENT,
        &[varint(tag), varint(index as u64), data].concat(),
    )
}

fn nak(seq: u16, body: &[u8]) -> Frame {
    extension(seq, NAK, body)
}

fn fill(device: &mut Agent) {
    assert_eq!(device.hear(&[2, 0, 1].map(|i| fragment(0, i, 512))), []);
}

/// Polls for that long, and returns the tag and index of each fragment sent.
fn fragments(device: &mut Agent, ms: u32) -> Vec<[u8; 2]> {
    let sent = (0..ms / 10).flat_map(|_| device.step(10));
    sent.inspect(|frame| assert_eq!(frame.id, FRAGMENT))
        .map(|f| [f.body[0], f.body[1]])
        .collect()
}

#[test]
fn a_sender_matches_the_vectors() {
    let plain = |name| unhex(&named("short", name)["plain"]);
    let mut device = sender(Setup {
        first_seq: 8,
        ..UDP
    });
    assert_eq!(device.try_long(1, "photos/north", &body()), OK);
    device.poll(0);
    assert_eq!(device.take_sent(), [plain("a head")]);
    device.poll(80);
    device.hear(&[nak(9, &[0, 0, 0])]);
    assert_eq!(fragments(&mut device, 20), [[1, 0], [2, 1]]);
    device.poll(10);
    assert_eq!(device.take_sent(), [plain("the last FRAGMENT")]);
    device.receive(&plain("NAK"));
    assert_eq!(fragments(&mut device, 100), [[4, 1]]);
    device.must("cancel");
    device.poll(0);
    assert_eq!(device.take_sent(), [plain("CANCEL")]);
    assert_eq!(device.codes(Published), [(9, 0x80)]);
    assert!(device.is_idle());
}

#[test]
fn naks_match_their_vectors() {
    for vector in section("naks") {
        let (size, tag) = (number(vector, "fragment_size"), number(vector, "tag"));
        let held: Vec<usize> = serde_json::from_value(vector["held"].clone()).unwrap();
        let mut device = receiver(UDP);
        let mut answers = device.hear(&[head(9, size)]);
        for index in held {
            answers = device.hear(&[fragment(tag.into(), index, size as usize)]);
        }
        assert_eq!(answers, [nak(9, &unhex(&vector["body"]))], "{vector}");
    }
}

#[test]
fn sealed_frames_match_their_vectors() {
    let mut device = forms::in_session();
    device.publish(0, 0);
    for _ in 0..2 {
        device.must("frame 51 0 0 -");
    }
    device.take_sent();
    for (name, seq) in [
        ("FRAGMENT", 9),
        ("the device's NAK", 9),
        ("CANCEL", 9),
        ("LEFT", 70_001),
    ] {
        let vector = named("sealed", name);
        assert_eq!(
            forms::write(&mut device, vector, seq),
            unhex(&vector["frame"]),
            "{name}"
        );
    }
}

#[test]
fn a_sealed_fragment_that_was_overtaken_fills_the_buffer_but_gets_no_nak() {
    for (ahead, is_taken) in [(255, true), (256, false)] {
        let mut device = forms::in_session();
        device.must("receiver 2000");
        let key = word(unhex(&VECTORS["keys"][0]["down"]));
        let hear = |device: &mut Agent, start: &str, number: u64, frame: Frame| {
            let (nonce, count) = (
                format!("000111709a0b1c2d3e{number:08x}"),
                word(varint(number)),
            );
            device.must(&format!(
                "encrypt {key} {nonce} {start}07{count}0009 {}",
                word(frame.body)
            ));
            let sealed = device.take_sent().pop().unwrap();
            device.receive(&sealed);
        };
        hear(&mut device, "d00100", 1, head(9, 512));
        hear(&mut device, "f00011", 5 + ahead, fragment(0, 0, 512));
        hear(&mut device, "f00011", 6 + ahead, fragment(0, 1, 512));
        device.receive(&unhex(&named("sealed", "FRAGMENT to a device")["frame"]));
        assert_eq!(device.sent.len(), 0);
        hear(&mut device, "d00100", 7 + ahead, head(9, 512));
        assert_eq!(device.kinds() == [LongMessage], is_taken);
    }
}

#[test]
fn a_whole_body_is_handed_over_once() {
    let mut device = receiver(UDP);
    device.hear(&[head(9, 512)]);
    fill(&mut device);
    fill(&mut device);
    for _ in 0..2 {
        assert_eq!(device.hear(&[head(9, 512)]), [control(9, PubAck, &[])]);
    }
    let event = device.events.remove(0);
    assert_eq!(
        (event.kind, event.topic, event.payload),
        (LongMessage, b"t".to_vec(), body())
    );
    assert_eq!(device.hear(&[fragment(1, 0, 512)]), []);
    assert_eq!(device.kinds(), []);
}

#[test]
fn a_head_that_cannot_be_taken_is_refused_with_its_reason() {
    let refusal = |code| [control(9, PubAck, &[code])];
    let mut device = receiver(UDP);
    for vector in section("bad_heads") {
        let head = Frame::publish(NODE, 9, 0, 1, "$long/t", &unhex(&vector["payload"]));
        assert_eq!(device.hear(&[head]), refusal(0x99), "{vector}");
    }
    assert_eq!(
        device.hear(&[Frame {
            qos: 0,
            ..head(9, 512)
        }]),
        []
    );
    assert_eq!(device.kinds(), [BadFrame]);
    device.must("storage 0");
    assert_eq!(device.hear(&[head(9, 512)]), refusal(0x97));
    for (setup, part) in [
        (UDP, "receiver 1299"),
        (UDP, "sender 0"),
        (
            Setup {
                receive: 523,
                ..TCP
            },
            "receiver 1300",
        ),
    ] {
        let mut device = Agent::new(setup);
        device.all(&["connect 1000 1", "listen 4", part]);
        device.accept(2);
        assert_eq!(device.hear(&[head(9, 512)]), refusal(0x95), "{part}");
    }
}

#[test]
fn a_wrong_body_is_asked_for_once_more_and_then_refused() {
    let mut device = receiver(UDP);
    let mut wrong = fragment(0, 1, 512);
    wrong.body[100] ^= 1;
    device.hear(&[head(9, 512)]);
    for answer in [nak(9, &[0, 0, 0]), control(9, PubAck, &[0x99])] {
        device.hear(std::slice::from_ref(&wrong));
        fill(&mut device);
        assert_eq!(device.hear(&[head(9, 512)]), [answer]);
    }
    assert_eq!(device.kinds(), []);
}

#[test]
fn a_buffer_outlasts_late_heads_and_failed_writes_but_not_a_cancel_or_15_minutes() {
    let mut device = receiver(UDP);
    let (empty, begun) = ([nak(9, &[0, 0, 0])], [nak(9, &[0, 1, 1])]);
    device.hear(&[head(9, 512), fragment(0, 0, 512)]);
    assert_eq!(device.hear(&[head(8, 512)]), []);
    device.must("storage 0");
    assert_eq!(device.hear(&[fragment(1, 1, 512)]), []);
    assert_eq!(device.hear(&[head(9, 512)]), [control(9, PubAck, &[0x97])]);
    device.must("storage 1");
    device.poll(899_999);
    assert_eq!(device.hear(&[head(9, 512)]), begun);
    device.poll(900_000);
    assert_eq!(device.hear(&[head(9, 512), fragment(0, 0, 512)]), empty);
    assert_eq!(
        device.hear(&[extension(9, CANCEL, &[]), head(9, 512)]),
        empty
    );
}

#[test]
fn a_head_waits_for_earlier_publishes_and_holds_up_later_ones_above_qos_0() {
    let numbers = |frames: Vec<Frame>| frames.iter().map(|f| f.seq).collect::<Vec<_>>();
    for setup in [UDP, TCP] {
        let mut device = sender(setup);
        device.publish(1, 0);
        assert_eq!(device.try_long(2, "t", &body()), OK);
        assert_eq!(device.call("long 0 1 74"), BUSY);
        device.publish(1, 1);
        device.publish(0, 2);
        assert_eq!(numbers(device.step(0)), [2, 5]);
        device.hear(&[control(2, PubAck, &[])]);
        assert_eq!(numbers(device.step(0)), [3]);
        assert_eq!(numbers(device.step(10_000)), [3]);
        device.hear(&[control(3, PubRec, &[])]);
        let sent = device.step(0);
        assert_eq!(sent[0], control(3, PubRel, &[]));
        assert_eq!(numbers(sent), [3, 4]);
    }
}

#[test]
fn a_sender_gives_up_without_progress_agreement_or_its_body() {
    let mut device = sender(UDP);
    device.try_long(1, "t", &body());
    let mut heads = 0;
    while !device.is_idle() {
        if device.step(300).iter().any(Frame::is_publish) {
            heads += 1;
            device.hear(&[nak(2, &[0, 0, 0])]);
        }
    }
    assert_eq!((heads, device.codes(Published)), (21, vec![(2, 0x80)]));

    device.try_long(1, "t", &body());
    device.step(0);
    device.must("storage 0");
    device.hear(&[nak(3, &[0, 0, 0])]);
    assert_eq!(device.step(0), [extension(3, CANCEL, &[])]);
    assert_eq!(device.try_long(1, "t", &body()), STORAGE);
    assert_eq!(device.try_long(0, "t", &body()), MISUSE);
    assert_eq!(device.try_long(1, "t", &[]), MISUSE);

    let mut device = Agent::new(UDP);
    device.all(&["connect 0 1", "sender 0"]);
    device.accept(0);
    device.try_long(1, "t", &body());
    assert_eq!(
        (device.step(0), device.codes(Published)),
        (vec![], vec![(2, 0x95)])
    );
}

#[test]
fn random_naks_fragments_and_heads_leave_both_ends_working() {
    let mut rng = Rng::with_seed(6);
    let mut device = Agent::new(Setup {
        transmit: 40,
        ..UDP
    });
    device.all(&["connect 30000 1", "sender 0", "listen 4", "receiver 2000"]);
    device.accept(2);
    device.try_long(1, "t", &noise(9000));
    let mut tag = 0;
    for _ in 0..4000 {
        let likely = [
            0,
            1,
            2,
            40,
            162,
            163,
            408,
            409,
            410,
            tag,
            tag,
            u32::MAX.into(),
            u64::MAX,
        ];
        let numbers = (0..rng.usize(1..4)).flat_map(|_| varint(rng.choice(likely).unwrap()));
        let mut noise: Vec<_> = numbers.collect();
        noise.extend((0..rng.choice([0, 0, 4, 8, 11, 12, 40]).unwrap()).map(|_| rng.u8(..)));
        let frame = match rng.u8(..20) {
            0 => head(9, 8),
            1 => Frame::publish(NODE, 9, 0, rng.u8(..3), "$long/", &noise),
            2..10 => extension(9, FRAGMENT, &noise),
            _ => nak(2, &noise),
        };
        device.hear(&[frame]);
        tag += device
            .step(rng.u32(..100))
            .iter()
            .filter(|f| f.id == FRAGMENT)
            .count() as u64;
    }
    assert!(tag > 100 && device.kinds().contains(&BadFrame));
    device.hear(&[control(2, PubAck, &[]), head(9, 512)]);
    fill(&mut device);
    device.hear(&[head(9, 512)]);
    assert_eq!(device.events.pop().unwrap().payload, body());
    assert!(device.is_idle());
}
