//! Frames must read back as they were written, and damaged bytes must not panic the decoder.

use std::{io, sync::Arc};

use bytes::BytesMut;
use fastrand::Rng;
use pith_plugin::Name;

use super::{super::frame::*, Decoder, Encoder, format::RESET_BYTES};

const SET: &str =
    "name = 's'\n[[message]]\nid = 1\nname = 'm'\nfields = [{ name = 'x', type = 'u32' }]";

fn way(names: &[&str]) -> Way {
    names.iter().map(|name| Name::new(name).unwrap()).collect()
}

fn batch(messages: Vec<Arc<Message>>) -> Frame {
    Frame::Packet(Packet {
        way: way(&["a", "b"]),
        lane: 1,
        run: 7,
        number: 2,
        body: Body::Batch { store: 0, messages },
    })
}

fn random_frames(seed: u64, count: usize, topic_bytes: usize) -> Vec<Frame> {
    let mut random = Rng::with_seed(seed);
    let definition = Arc::new(Definition::parse(SET).unwrap());
    let mut earlier = vec![Arc::<Message>::default()];
    let mut frames = Vec::new();
    for _ in 0..count {
        let message = |random: &mut Rng| Message {
            offset: random.bool().then(|| random.u64(..) >> random.u32(..64)),
            received_ms: random.u64(..) >> random.u32(..64),
            topic: (random.u32(..2 + topic_bytes as u32).to_string() + &"t".repeat(topic_bytes))
                .into(),
            definition: random.bool().then(|| definition.clone()),
            payload: vec![random.u8(126..130); random.usize(..9)],
            qos: random.u8(..3),
            retain: random.bool(),
            is_denied: false,
            rare: Rare {
                expiry_s: random.bool().then_some(5),
                ..Rare::default()
            },
        };
        frames.push(match random.u8(..5) {
            0 => Frame::Withdraw(Name::new("c").unwrap()),
            1 => {
                let filters = (0..5).map(|_| random.u8(..9).to_string()).collect();
                Frame::Offer(Offer {
                    way: way(&["a", "c"]),
                    interests: Interests {
                        store: 3,
                        version: random.u64(..),
                        filters,
                    }
                    .into(),
                })
            }
            _ => {
                earlier.extend((0..12).map(|_| Arc::new(message(&mut random))));
                let mut messages = earlier[earlier.len() - 12..].to_vec();
                messages.extend((0..3).map(|_| earlier[random.usize(..earlier.len())].clone()));
                batch(messages)
            }
        });
    }
    frames
}

fn encode(frames: &[Frame]) -> BytesMut {
    let (mut encoder, mut bytes) = (Encoder::default(), BytesMut::new());
    frames
        .iter()
        .for_each(|frame| encoder.write(frame, &mut bytes));
    bytes
}

fn decode(bytes: &[u8], piece_bytes: usize) -> io::Result<Vec<Frame>> {
    let (mut decoder, mut input, mut frames) = (Decoder::default(), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        while let Some(frame) = decoder.read(&mut input)? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

#[test]
fn frames_read_back_at_every_split() {
    for seed in 0..20 {
        let frames = random_frames(seed, 30, 0);
        assert_eq!(decode(&encode(&frames), 1).unwrap(), frames);
    }
}

#[test]
fn both_ends_empty_their_tables_together() {
    let frames = random_frames(1, 200, 10_000);
    let bytes = encode(&frames);
    assert!(bytes.len() > 2 * RESET_BYTES);
    assert!(decode(&bytes, 1 << 16).unwrap() == frames);
}

#[test]
fn damage_panics_nothing() {
    let (bytes, mut random) = (encode(&random_frames(2, 8, 0)), Rng::with_seed(2));
    let refused = (0..2000).filter(|_| {
        let mut damaged = bytes.to_vec();
        damaged[random.usize(..bytes.len())] = random.u8(..);
        decode(&damaged, usize::MAX).is_err()
    });
    assert!(refused.count() > 0);
}

/// The example in `adapters/TIERS.md`.
#[test]
fn a_message_crosses_once_and_is_then_pointed_to() {
    let message = Message {
        offset: Some(5),
        received_ms: 9,
        topic: "t".into(),
        payload: b"on".into(),
        qos: 1,
        ..Message::default()
    };
    let frame = batch(vec![message.into()]);
    let first =
        b"\x17\x11\x02\x00\x01a\x00\x01b\x00\x00\x00\x07\x02\x01\x09\x00\x01t\x0a\x12\x02on";
    let second = b"\x0c\x11\x02\x01\x02\x00\x00\x00\x07\x02\x01\x80\x01";
    assert_eq!(
        encode(&[frame.clone(), frame]),
        [&first[..], second].concat()
    );
}
