//! The short, batch and sealed forms, against `adapters/vectors.json`.

use pith_wire::batch::{self, Column, MAX_EXPANDED, Readings};
use pith_wire::{
    Binding, Body, Datagram, Envelope, Error, Frame, Key, Keys, Kind, Publish, QoS, Spelling,
    StreamBuffer,
};
use serde_json::Value;

const COLUMNS: [Column; 4] = [Column::Unsigned, Column::Signed, Column::F32, Column::F64];

fn vectors(section: &str) -> Vec<Value> {
    let list = all()[section].as_array().unwrap().clone();
    assert!(!list.is_empty());
    list
}

pub fn all() -> Value {
    serde_json::from_str(include_str!("../../../vectors.json")).unwrap()
}

pub fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

pub fn number(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

/// Checks all that a vector says of a frame but its number.
pub fn assert_says(frame: Frame, vector: &Value) {
    let packet = frame.packet().unwrap();
    let (qos, id) = match frame.kind() {
        Kind::Publish { message, qos } => (qos as u16, message),
        Kind::Control(control) => (3, control as u16),
        Kind::Extension(id) => (3, id),
    };
    let (topic, body) = match packet.body {
        Body::Publish(publish) | Body::Batch(publish) => (publish.topic, publish.payload),
        _ => ("", frame.body()),
    };
    assert!(vector["qos"] == qos && vector["id"] == id, "{vector}");
    assert!(vector["node"] == packet.node && vector["topic"] == topic);
    assert_eq!(vector["batch"], matches!(packet.body, Body::Batch(_)));
    let salt = if vector["name"] == "CONNACK" && vector["envelope"] == "echo" {
        5
    } else {
        0
    };
    let expected = bytes(&vector["body"]);
    assert_eq!(body, &expected[..expected.len() - salt], "{vector}");
}

pub fn spelled(frame: Frame, spelling: Spelling) -> Vec<u8> {
    let packet = frame.packet().unwrap();
    let mut out = vec![0; packet.len_as(&spelling).unwrap()];
    assert!(packet.emit_as(&spelling, &mut out[1..]).is_err());
    assert_eq!(packet.emit_as(&spelling, &mut out), Ok(out.len()));
    out
}

/// Every way to cut a frame, flip one of its bits, or add a byte.
fn damaged(frame: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let cuts = (0..frame.len()).map(|len| frame[..len].to_vec());
    let flips = (0..8 * frame.len()).map(|bit| {
        let mut bytes = frame.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    cuts.chain(flips).chain([[frame, &[0]].concat()])
}

#[test]
fn short_frames_read_and_write_as_the_vectors_do() {
    for vector in vectors("short") {
        let (bare, prefixed) = (bytes(&vector["frame"]), bytes(&vector["prefixed"]));
        let frame = Frame::parse(&bare).unwrap();
        assert_eq!(Frame::parse(&prefixed), Ok(frame));
        assert_says(frame, &vector);
        let seq = number(&vector["seq"]) as u16;
        let mask = if frame.has_brief_seq() { 0xFF } else { 0xFFFF };
        assert_eq!(frame.seq(), seq & mask);
        assert_eq!(spelled(frame.with_seq(seq), Spelling::Short), bare);
        if vector["batch"] == false {
            let plain = bytes(&vector["plain"]);
            assert_eq!(spelled(frame.with_seq(seq), Spelling::Plain), plain);
            let plain = Frame::parse(&plain).unwrap();
            assert!(plain.content().eq(frame.with_seq(seq).content()));
        }
        for bytes in damaged(&bare) {
            assert!(
                Frame::parse(&bytes)
                    .and_then(|frame| frame.packet())
                    .is_err()
            );
        }
    }
    for vector in vectors("bad_frames") {
        let bytes = bytes(&vector["frame"]);
        let read = Frame::parse(&bytes).and_then(|frame| frame.packet());
        assert!(read.is_err(), "{vector}");
    }
}

#[test]
fn prefixed_frames_share_a_datagram_or_a_stream_split_anywhere() {
    let vectors = vectors("short");
    let frames: Vec<_> = vectors.iter().map(|it| bytes(&it["frame"])).collect();
    let all: Vec<_> = (vectors.iter().flat_map(|it| bytes(&it["prefixed"]))).collect();
    let found = Datagram::new(&all).map(|frame| frame.unwrap().as_bytes());
    assert!(found.eq(&frames));

    let (mut buffer, mut found) = (StreamBuffer::new([0; 64]), Vec::new());
    for &byte in &all {
        buffer.space()[0] = byte;
        buffer.filled(1);
        found.extend((buffer.next_frame().unwrap()).map(|frame| frame.as_bytes().to_vec()));
    }
    assert_eq!(found, frames);

    // Waiting for the rest would stall the stream for ever.
    for (start, len) in [(&[0xFF, 63][..], 2), (&[0xFF, 2, 0x81, 7], 4)] {
        buffer.clear();
        buffer.space()[..len].copy_from_slice(start);
        buffer.filled(len);
        assert!(buffer.next_frame().is_err());
    }
}

pub fn sealing(vector: &Value) -> (Key, Key, Option<Binding>) {
    let master = bytes(&all()["master_key"]).try_into().unwrap();
    let keys = Keys::derive(&master, number(&vector["node"]) as u16);
    let binding = (vector.get("salt"))
        .map(|salt| Binding::new(number(&vector["counter"]), bytes(salt).try_into().unwrap()));
    match vector["direction"] == "up" {
        true => (keys.up, keys.down, binding),
        false => (keys.down, keys.up, binding),
    }
}

#[test]
fn sealed_frames_read_and_write_as_the_vectors_do() {
    for vector in vectors("sealed") {
        let ((key, opposite, binding), sealed) = (sealing(&vector), bytes(&vector["frame"]));
        let closed = Frame::parse(&sealed).unwrap();
        assert_eq!(closed.packet(), Err(Error::Sealed));
        assert!(closed.open(&opposite, binding, &mut [0; 64]).is_err());

        let mut scratch = [0; 64];
        let (frame, envelope) = closed.open(&key, binding, &mut scratch).unwrap();
        assert_says(frame, &vector);
        assert_eq!(vector["seq"], frame.seq());
        let (class, count, expected) = match envelope {
            Envelope::Counted(counter) => ("counted", counter, "counter"),
            Envelope::Echo(counter) => ("echo", counter, "counter"),
            Envelope::Accept(binding) => ("echo", binding.counter(), "counter"),
            Envelope::Session(_, number) => ("session", number, "number"),
            Envelope::Salted(counter, _) => ("salted", counter, "counter"),
        };
        assert!(vector["envelope"] == class && vector[expected] == count);
        assert_eq!(spelled(frame, Spelling::Sealed(key, envelope)), sealed);
    }
}

#[test]
fn a_sealed_frame_that_is_cut_or_altered_does_not_open() {
    for vector in vectors("sealed") {
        let (key, _, binding) = sealing(&vector);
        for bytes in damaged(&bytes(&vector["frame"])) {
            let mut scratch = [0; 64];
            let opened = Frame::parse(&bytes).and_then(|it| it.open(&key, binding, &mut scratch));
            assert!(opened.is_err(), "{vector}: {bytes:02x?}");
        }
    }
}

fn expand(topic: &str, payload: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    let publish = Publish {
        message: 1,
        qos: QoS::AtMostOnce,
        topic,
        payload,
    };
    Ok(Readings::decode(&publish)?
        .iter()
        .map(<[u8]>::to_vec)
        .collect())
}

fn pack(layout: &[Column], readings: &[Vec<u8>]) -> Result<Vec<u8>, Error> {
    let mut out = vec![0; 2 * MAX_EXPANDED];
    let len = batch::encode(layout, readings.iter().map(Vec::as_slice), &mut out)?;
    out.truncate(len);
    Ok(out)
}

#[test]
fn batches_read_and_write_as_the_vectors_do() {
    for vector in vectors("batches") {
        let list = |key: &str| vector[key].as_array().unwrap().iter();
        let layout: Vec<_> = (list("layout").map(|it| COLUMNS[number(it) as usize])).collect();
        let readings: Vec<_> = list("readings").map(bytes).collect();
        let batch = bytes(&vector["batch"]);
        assert_eq!(pack(&layout, &readings).unwrap(), batch, "{vector}");
        assert_eq!(expand("", &batch).unwrap(), readings, "{vector}");
        assert!((0..batch.len()).all(|len| expand("", &batch[..len]).is_err()));
    }
    for vector in vectors("bad_batches") {
        assert!(expand("", &bytes(&vector["batch"])).is_err(), "{vector}");
    }
}

#[test]
fn any_payloads_survive_a_batch_of_any_layout() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let layout: Vec<_> = (0..rng.usize(..8))
            .map(|_| COLUMNS[rng.usize(..4)])
            .collect();
        let (shortest, mask) = (rng.usize(..40), rng.choice([0x81, 0x7F, 0xFF]).unwrap());
        let readings: Vec<Vec<u8>> = (0..rng.usize(1..12))
            .map(|_| {
                (0..shortest + rng.usize(..3))
                    .map(|_| rng.u8(..) & mask)
                    .collect()
            })
            .collect();
        let mut batch = pack(&layout, &readings).unwrap();
        assert_eq!(expand("", &batch).unwrap(), readings);

        let at = rng.usize(..batch.len());
        batch[at] = rng.u8(..);
        let expanded = expand("", &batch).unwrap_or_default();
        assert!(expanded.concat().len() <= MAX_EXPANDED);
    }
}

#[test]
fn a_batch_expands_to_its_limit_and_no_further() {
    let readings = vec![vec![7; 128]; 250];
    let batch = pack(&[], &readings).unwrap();
    assert!(batch.len() < 400);
    assert_eq!(expand("", &batch).unwrap().concat().len(), MAX_EXPANDED);
    assert!(expand("t", &batch).is_err());
    assert!(pack(&[], &vec![vec![7; 128]; 251]).is_err());
    assert!(pack(&[], &vec![vec![]; 256]).is_err());
}
