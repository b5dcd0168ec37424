//! Seeded message types, and readings that fit them.

use fastrand::Rng;
use pith_model::{
    Enforce, Enumeration, Field, Float, Integer, Kind, MessageType, Reading, Resolution, Scale,
    Shape, Template, Value,
};

const TEXTS: [&str; 6] = [
    "",
    "a",
    "温度 \"a\"",
    "\\\n\t\u{0}\u{7f}",
    "'''\r",
    "😀 */ #",
];

pub fn message(rng: &mut Rng) -> MessageType {
    let mut since = 1;
    let fields: Vec<_> = (0..rng.usize(..24))
        .map(|index| {
            since += u32::from(rng.u8(..10) == 0);
            Field {
                description: pick(rng, TEXTS).into(),
                unit: pick(rng, TEXTS).into(),
                device_class: ["", "water"][index % 2].into(),
                shape: pick(
                    rng,
                    [
                        Shape::Single,
                        Shape::Single,
                        Shape::Fixed(3),
                        Shape::Bounded(4),
                    ],
                ),
                optional: rng.bool(),
                since,
                ..Field::new(format!("f{index}"), kind(rng))
            }
        })
        .collect();
    let topic = Template::parse(
        pick(rng, [Template::DEFAULT, "a \"b\"/{node}", "/北//{message}"]),
        "m",
    )
    .unwrap();
    let mut message = MessageType::new(rng.u16(1..=16_383), "m", topic, fields);
    message.description = pick(rng, TEXTS).into();
    message.retain = rng.bool();
    message.extensible = rng.bool();
    message.enforce = pick(rng, [Enforce::Strict, Enforce::Warn]);
    message
}

fn kind(rng: &mut Rng) -> Kind {
    match rng.u8(..9) {
        0 => Kind::Bool,
        1 => Kind::String {
            max_len: pick(rng, [None, Some(16)]),
        },
        2 => Kind::Bytes {
            max_len: pick(rng, [None, Some(16)]),
        },
        3 => Kind::Time(pick(
            rng,
            [Resolution::Seconds, Resolution::Millis, Resolution::Micros],
        )),
        4 => {
            let values = vec![
                ("a.b c".into(), 300),
                ("7".into(), 1),
                ("far".into(), pick(rng, [2, u64::MAX])),
            ];
            Kind::Enum(Enumeration::new(values, rng.bool()))
        }
        5 => Kind::Float(Float {
            bits: pick(rng, [32, 64]),
            min: pick(rng, [None, Some(f32::MIN.into())]),
            max: None,
        }),
        _ => {
            let mut integer = Integer::new(rng.bool(), pick(rng, [8, 16, 32, 64]));
            integer.scale = Scale::parse(pick(
                rng,
                [
                    "",
                    "0.01",
                    "0.25",
                    "1",
                    "3e17",
                    "0.000030517578125",
                    "7e-30",
                ],
            ));
            integer.json_string = integer.bits == 64 && rng.bool();
            if rng.bool() {
                integer.min = rng.i128(integer.min..=integer.max);
                integer.max = rng.i128(integer.min..=integer.max);
            }
            Kind::Integer(integer)
        }
    }
}

/// Its floats are finite, since JSON cannot carry the others.
pub fn reading(rng: &mut Rng, message: &MessageType) -> Reading {
    let mut reading = Reading::default();
    let mut builder = message.builder(&mut reading);
    let groups = message
        .groups()
        .iter()
        .take(rng.usize(1..=message.groups().len() + 1));
    for index in groups.flat_map(|group| group.fields.clone()) {
        let field = &message.fields[index];
        let count = match field.shape {
            _ if field.optional && rng.bool() => continue,
            Shape::Single => {
                builder.set(index, value(rng, &field.kind)).unwrap();
                continue;
            }
            Shape::Fixed(count) => count,
            Shape::Bounded(most) => rng.usize(..=most),
        };
        builder
            .set_array(index, (0..count).map(|_| value(rng, &field.kind)))
            .unwrap();
    }
    builder.finish().unwrap();
    reading
}

fn value(rng: &mut Rng, kind: &Kind) -> Value<'static> {
    let mut within = |min: i128, max: i128| {
        let candidates = [
            min,
            max,
            rng.i128(min..=max),
            rng.i128(-200..200).clamp(min, max),
        ];
        pick(rng, candidates)
    };
    match kind {
        Kind::Integer(integer) if integer.signed => {
            Value::Signed(within(integer.min, integer.max) as i64)
        }
        Kind::Integer(integer) => Value::Unsigned(within(integer.min, integer.max) as u64),
        Kind::Time(resolution) => Value::Unsigned(within(0, resolution.max_ticks().into()) as u64),
        Kind::Enum(enumeration) if enumeration.open => {
            Value::Unsigned(within(0, u64::MAX.into()) as u64)
        }
        Kind::Enum(enumeration) => Value::Unsigned(rng.choice(enumeration.values()).unwrap().1),
        Kind::Float(float) => {
            let single = Some(f32::from_bits(rng.u32(..)))
                .filter(|value| value.is_finite())
                .unwrap_or(-0.0);
            let double = f64::from(single) * rng.f64();
            if float.bits == 32 {
                Value::F32(single)
            } else {
                Value::F64(double)
            }
        }
        Kind::Object(_) => unreachable!("`kind` makes no objects"),
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::String { .. } => Value::String(pick(rng, TEXTS)),
        Kind::Bytes { .. } => Value::Bytes(&b"\x00\xff\x10\xfb\x80"[..rng.usize(..=5)]),
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}
