//! Input that is cut, altered, oversized or random.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};

fn message(payload: &[u8]) -> Vec<u8> {
    Frame::publish(NODE, 9, 0, 0, "t", payload).to_bytes()
}

fn payloads(device: &mut Agent) -> Vec<Vec<u8>> {
    let messages = device.events.drain(..).filter(|e| e.kind == Message);
    messages.map(|event| event.payload).collect()
}

fn cobs(frame: &[u8]) -> Vec<u8> {
    [cobs::encode_vec(frame), vec![0]].concat()
}

fn on_serial() -> Agent {
    let mut device = Agent::new(SERIAL);
    device.must("connect 0 1");
    device.must("listen 4");
    device.poll(0);
    device.take_sent();
    device.receive(&cobs(&control(1, ConnAck, &[0, 0]).to_bytes()));
    device
}

/// Every cut, every flipped bit, and every byte dropped, zeroed or preceded by a zero.
pub fn alterations(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for (at, &byte) in bytes.iter().enumerate() {
        let with = |middle: &[u8]| [&bytes[..at], middle, &bytes[at + 1..]].concat();
        all.extend((0..8).map(|bit| with(&[byte ^ 1 << bit])));
        all.extend([
            with(&[]),
            with(&[0]),
            with(&[0, byte]),
            bytes[..at].to_vec(),
        ]);
    }
    all.retain(|altered| !altered.starts_with(bytes) && !altered.is_empty());
    all
}

#[test]
fn a_damaged_frame_drops_the_rest_of_its_datagram() {
    let mut device = Agent::listening(UDP, 4);
    for altered in alterations(&message(b"second")) {
        assert!(device.receive(&[message(b"first"), altered, message(b"third")].concat()));
        assert_eq!(device.kinds(), [Message, BadFrame]);
    }
}

#[test]
fn a_stream_is_read_at_every_split_and_given_up_when_out_of_step() {
    let mut device = Agent::listening(Setup { receive: 32, ..TCP }, 4);
    let stream = [message(b"a"), message(&[0; 21]), message(&[1; 20])].concat();
    for at in 0..stream.len() {
        assert!(device.receive(&stream[..at]) && device.receive(&stream[at..]));
        assert_eq!(device.kinds(), [Message, BadFrame, Message]);
    }
    let mut flipped = message(b"a");
    flipped[9] ^= 1;
    for bad in [
        &flipped[..],
        &[0, 9],
        &[0x81],
        &[0xFF, 0],
        &[0xFF, 0x80, 0x80, 2],
    ] {
        assert!(!device.receive(bad), "{bad:?}");
        assert_eq!(device.kinds(), [BadFrame]);
    }
}

#[test]
fn serial_frames_of_every_length_agree_with_another_cobs() {
    let mut device = on_serial();
    for len in 0..530 {
        let payload = vec![1; len];
        device.receive(&cobs(&message(&payload)));
        assert_eq!(payloads(&mut device), std::slice::from_ref(&payload));
        device.must(&format!("publish 0 0 74 {}", word(&payload)));
        device.poll(0);
        let line = device.take_sent().concat();
        assert_eq!(
            line.iter().position(|&byte| byte == 0),
            Some(line.len() - 1)
        );
        let (frame, _) = Frame::parse(&cobs::decode_vec(&line).unwrap()).unwrap();
        assert_eq!(frame.content(), ("t", &payload[..]));
    }
}

/// Also, a frame that is only the payload of a damaged one is never taken for a frame.
#[test]
fn damage_on_a_serial_line_loses_only_the_frames_that_it_touches() {
    let mut device = on_serial();
    let outer = cobs(&message(&[&[0], &message(b"inner")[..], &[0]].concat()));
    let mut damaged = alterations(&outer[..outer.len() - 1]);
    damaged.retain(|altered| altered[1..] != outer[..outer.len() - 1]);
    damaged.extend((1..outer.len()).map(|start| outer[start..].to_vec()));
    damaged.push(vec![1; 5000]);
    for altered in damaged {
        device.receive(&[altered, vec![0], cobs(&message(b"next"))].concat());
        assert_eq!(payloads(&mut device), [b"next"]);
    }
}

#[test]
fn random_frames_with_right_checks_leave_the_device_working() {
    let mut rng = Rng::with_seed(1);
    for setup in [UDP, TCP] {
        let mut device = Agent::listening(
            Setup {
                outbox: 200,
                transmit: 40,
                ..setup
            },
            3,
        );
        let mut latest = 0u16;
        for n in 0..3000 {
            device.try_publish(rng.u8(..3), n);
            let body = (0..rng.usize(..4)).map(|_| [0, 1, 0x97, 0xFF][rng.usize(..4)]);
            let frame = Frame {
                body: body.collect(),
                seq: latest.wrapping_sub(rng.u16(..4)),
                node: NODE,
                id: rng.u16(..16),
                qos: rng.u8(..12).min(3),
            };
            let sent = [device.hear(&[frame]), device.step(rng.u32(..2000))].concat();
            latest = sent.last().map_or(latest, |frame| frame.seq);
        }
        for _ in 0..40 {
            for frame in device.step(10_000) {
                let answer = match frame.qos {
                    1 => frame.answer(PubAck, &[]),
                    2 => frame.answer(PubRec, &[]),
                    _ if frame.is(Connect) => frame.answer(ConnAck, &[0, 0]),
                    _ => frame.answer(PubComp, &[]),
                };
                device.hear(&[answer]);
            }
        }
        assert!(device.is_idle());
    }
}

#[test]
fn noise_is_never_taken_for_a_frame_in_any_form() {
    let mut rng = Rng::with_seed(2);
    for setup in [UDP, TCP, SERIAL] {
        for form in ["spy", "short", &format!("sealed {} 0", word([1; 16]))] {
            let mut device = Agent::new(Setup {
                receive: 32,
                ..setup
            });
            device.must(form);
            if form != "spy" {
                device.must("spy");
            }
            for _ in 0..1000 {
                let likely = [0, 1, 7, 10, 0x80, 0xF3, 0xFF, rng.u8(..)];
                let noise: Vec<_> = (0..rng.usize(..40))
                    .map(|_| likely[rng.usize(..8)])
                    .collect();
                device.receive(&noise);
                device.call("lost");
            }
            assert_eq!(device.frames, []);
            assert!(device.kinds().contains(&BadFrame));
        }
    }
}
