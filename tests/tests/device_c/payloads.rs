//! The C codec against the gateway's, on random payloads of every message.

use pith_model::{Catalog, Kind, MessageType, Reading, Shape};
use pith_tests::prelude::*;

use crate::agent::{Agent, OK, UDP, word};
use crate::build::{ALL_SETS, here, link};

/// Mostly a value that fits, often at an edge, and now and then one just beyond.
fn value(rng: &mut Rng, kind: &Kind, strays: bool) -> Vec<u8> {
    let beyond = i128::from(strays && rng.u8(..8) == 0);
    let mut between =
        |min: i128, max: i128| [min - beyond, max + beyond, rng.i128(min..=max)][rng.usize(..3)];
    match kind {
        Kind::Integer(integer) if integer.signed => {
            zigzag(between(integer.min, integer.max) as i64)
        }
        Kind::Integer(integer) => varint(between(integer.min, integer.max) as u64),
        Kind::Object(_) => unreachable!("these sets have no objects"),
        Kind::Bool => vec![between(0, 1) as u8],
        Kind::Time(resolution) => varint(between(0, resolution.max_ticks().into()) as u64),
        Kind::Enum(enumeration) => {
            let listed = rng.choice(enumeration.values()).map_or(0, |value| value.1);
            varint(listed.wrapping_add(beyond as u64))
        }
        Kind::Float(float) => {
            let near = [0.0, 1.5, 2.5, f64::INFINITY, f64::NAN][rng.usize(..5)];
            let near = if rng.bool() { near } else { -near };
            let nudge = rng.i32(-1..=1);
            match float.bits {
                32 => (near as f32)
                    .to_bits()
                    .wrapping_add_signed(nudge)
                    .to_be_bytes()
                    .into(),
                _ => near
                    .to_bits()
                    .wrapping_add_signed(nudge.into())
                    .to_be_bytes()
                    .into(),
            }
        }
        Kind::String { max_len } | Kind::Bytes { max_len } => {
            let len = between(0, max_len.unwrap_or(9) as i128).max(0) as usize;
            [varint(len as u64), vec![b'a'; len]].concat()
        }
    }
}

pub fn payload(rng: &mut Rng, message: &MessageType, strays: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for group in message.groups().iter().take(rng.usize(1..=3)) {
        let (bitmap, mut bit) = (out.len(), 0);
        out.resize(bitmap + group.optional.div_ceil(8), 0);
        for field in &message.fields[group.fields.clone()] {
            if field.optional {
                let present = rng.u8(..3) == 0;
                out[bitmap + bit / 8] |= u8::from(present) << (bit % 8);
                bit += 1;
                if !present {
                    continue;
                }
            }
            let mut count = field.shape.most();
            if let Shape::Bounded(most) = field.shape {
                count = rng.usize(..=most + usize::from(strays));
                out.extend(varint(count as u64));
            }
            (0..count).for_each(|_| out.extend(value(rng, &field.kind, strays)));
        }
    }
    out
}

/// Returns whether the payload was taken.
#[track_caller]
fn compare(device: &mut Agent, message: &MessageType, payload: &[u8]) -> bool {
    let (mut reading, mut expected) = (Reading::default(), Vec::new());
    let fits = message.decode_known(payload, &mut reading).is_ok();
    let command = format!("recode {} {}", message.id, word(payload));
    assert_eq!(device.call(&command) == OK, fits, "{command}");
    if fits {
        message.encode(&reading, &mut expected);
        assert_eq!(device.take_sent(), [expected], "{command}");
    }
    fits
}

pub fn catalog() -> Catalog {
    pith_compiler::load(&ALL_SETS).unwrap()
}

#[test]
fn every_message_reads_and_writes_as_the_gateway_does() {
    let (mut device, mut rng, catalog) = (Agent::new(UDP), Rng::with_seed(3), catalog());
    assert!(catalog.messages().len() > 300);
    let mut refused = 0;
    for message in catalog.messages() {
        let mut taken = 0;
        for round in 0..if message.mavlink.is_some() { 12 } else { 1500 } {
            let mut payload = payload(&mut rng, message, round % 3 == 1);
            if round % 3 == 2 && !payload.is_empty() {
                let at = rng.usize(..payload.len());
                match rng.u8(..3) {
                    0 => payload.truncate(at),
                    1 => payload.insert(at, 0x80),
                    _ => payload[at] = rng.u8(..),
                }
            }
            match compare(&mut device, message, &payload) {
                true => taken += 1,
                false => refused += 1,
            }
        }
        assert!(taken > 0, "{}", message.name);
    }
    assert!(refused > 1000);
}

#[test]
fn texts_are_utf_8_to_the_letter() {
    let (mut device, catalog) = (Agent::new(UDP), catalog());
    let edges = catalog.by_name("edges").unwrap();
    for first in [
        0x7F, 0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF, 0xF0, 0xF1, 0xF4, 0xF5,
    ] {
        for second in [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0] {
            for len in 1..=4 {
                let text = &[first, second, 0x80, 0xBF][..len];
                let payload = [&[0, 0, 0, 1, len as u8], text].concat();
                assert_eq!(
                    compare(&mut device, edges, &payload),
                    str::from_utf8(text).is_ok()
                );
            }
        }
    }
}

#[test]
fn structs_hold_what_their_names_say() {
    let printed = succeed(&mut Command::new(link("typed", &[here("c/typed.c")], &[])));
    let (lines, catalog) = (printed.lines().collect::<Vec<_>>(), catalog());
    let json = |name: &str, payload: &str| {
        let (message, mut reading) = (catalog.by_name(name).unwrap(), Reading::default());
        let mut json = Vec::new();
        message
            .decode(&hex::decode(payload).unwrap(), &mut reading)
            .unwrap();
        message.write_json(&reading, &mut json);
        String::from_utf8(json).unwrap()
    };
    assert_eq!(
        json("sample", lines[0]),
        concat!(
            r#"{"count":18446744073709551615,"offset":-9223372036854775808,"serial":"5","#,
            r#""ratio":0.1,"precise":-2.5,"label":"déjà","blob":"AP8=","state":"busy","#,
            r#""axes":[-1,0,32767],"cells":[3.7],"at":"1970-01-01T00:00:01.001Z"}"#
        )
    );
    assert_eq!(
        json("meter", lines[1]),
        r#"{"litres":300,"pressure":null,"battery":200,"leak":true}"#
    );
    assert_eq!(
        json("struct", lines[2]),
        concat!(
            r#"{"int":1,"class":2,"null":3,"NULL":4,"errno":5,"has_level":6,"level":7,"#,
            r#""list_count":8,"list":[9],"id":"a-b"}"#
        )
    );
    assert_eq!(lines[3], "a\"b\\n??/7/*/é1");
}
