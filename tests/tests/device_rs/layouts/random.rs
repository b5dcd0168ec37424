//! Seeded message sets with every key that shapes a payload, and readings that fit them.

use pith_model::{Field, Kind, Record, Shape, Value};
use pith_tests::prelude::*;

/// Three in four of its messages are packed, and the others are plain ones with objects.
pub fn set(rng: &mut Rng, messages: u16) -> String {
    let mut text = String::from("name = 'random'\n");
    for id in 1..=messages {
        let is_packed = id % 4 != 0;
        text += &format!("[[message]]\nid = {id}\nname = 'm{id}'\n");
        if is_packed {
            text += "encoding = 'packed'\n";
            text += pick(rng, &["", "bit_order = 'lsb'\n"]);
            text += pick(rng, &["", "endian = 'little'\n", "endian = 'big'\n"]);
        }
        let mut members = Vec::new();
        for since in 1..=rng.u32(1..=3) {
            members.extend(list(rng, is_packed, 0, since));
        }
        text += &format!("fields = [\n  {},\n]\n", members.join(",\n  "));
    }
    text
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// The entries of one version of a message, or of an object.
fn list(rng: &mut Rng, is_packed: bool, depth: u8, since: u32) -> Vec<String> {
    let version = match depth {
        0 => format!(", since = {since}"),
        _ => String::new(),
    };
    let mut members = Vec::new();
    for index in 0..rng.usize(1..=5) {
        let keys = field(rng, is_packed, depth);
        members.push(format!("name = 'v{since}f{index}', {keys}"));
    }
    for _ in 0..if is_packed { rng.u8(..3) } else { 0 } {
        let bits = pick(rng, &[1, 3, 8, 16, 64]);
        let filler = match rng.bool() {
            true => format!("skip = {}", pick(rng, &[1, 5, 8, 70])),
            false => format!("const = {}, bits = {bits}", rng.u64(..) >> (64 - bits)),
        };
        members.insert(rng.usize(..=members.len()), filler);
    }
    Vec::from_iter((members.iter()).map(|keys| format!("{{ {keys}{version} }}")))
}

fn field(rng: &mut Rng, is_packed: bool, depth: u8) -> String {
    let if_packed = |keys: String| if is_packed { keys } else { String::new() };
    // `absent` is a value that the field's bits can hold.
    let (keys, absent) = match rng.u8(..if depth < 2 { 14 } else { 12 }) {
        0 => (
            "type = 'bool'".to_owned() + &if_packed(pick(rng, &["", ", bits = 8"]).into()),
            None,
        ),
        1 => {
            let bits = if_packed(pick(rng, &["", ", bits = 5", ", bits = 16"]).into());
            let values = "values = { a = 0, b = 1, c = 5 }";
            let keys = format!("type = 'enum', open = {}, {values}{bits}", rng.bool());
            (keys, Some(7))
        }
        2 => {
            let bits = if_packed(pick(rng, &["", ", bits = 12", ", bits = 48"]).into());
            let (unit, age) = (pick(rng, &["s", "ms", "us"]), rng.bool());
            let keys = format!("type = 'time', resolution = '{unit}', age = {age}{bits}");
            (keys, Some(0xfff))
        }
        3 => {
            let name = pick(rng, &["f32", "f64"]);
            let bounds = pick(rng, &["", ", min = -1e9"]);
            (format!("type = '{name}'{bounds}"), Some(1))
        }
        4 => {
            let (name, most) = (pick(rng, &["string", "bytes"]), rng.u8(2..10));
            (format!("type = '{name}', max_len = {most}"), None)
        }
        5 => {
            let flags = "flags = { low = 1, pair = 6, high = 8 }, json = 'names'";
            let bits = if_packed(", bits = 5".into());
            (format!("type = 'u8', {flags}{bits}"), Some(16))
        }
        6..12 => integer(rng, is_packed),
        _ => {
            let fields = list(rng, is_packed, depth + 1, 1).join(", ");
            let endian = if_packed(pick(rng, &["", ", endian = 'little'"]).into());
            (format!("fields = [{fields}]{endian}"), None)
        }
    };
    let shape = pick(rng, &["", "", "", "", ", count = 2", ", max_count = 2"]);
    let presence = match (rng.u8(..4), absent) {
        (0, Some(absent)) if is_packed && shape.is_empty() => format!(", absent = {absent}"),
        (1, _) => ", optional = true".into(),
        _ => String::new(),
    };
    keys + shape + &presence
}

fn integer(rng: &mut Rng, is_packed: bool) -> (String, Option<i128>) {
    let (is_signed, width) = (rng.bool(), pick(rng, &[8, 16, 32, 64]));
    let mut keys = format!("type = '{}{width}'", if is_signed { 'i' } else { 'u' });
    let odd = rng.u32(1..=width);
    let bits = match is_packed {
        true => pick(rng, &[None, None, Some(odd), Some(odd.next_multiple_of(8))]),
        false => None,
    };
    keys.extend(bits.map(|bits| format!(", bits = {bits}")));
    let held = bits.unwrap_or(width);
    let least = if is_signed { -(1i128 << (held - 1)) } else { 0 };
    let most = least + (1 << held) - 1;
    // In hundredths. The libraries keep wider scaled values in other types than floats.
    let (mut step, mut offset) = (100, 0);
    let real = |hundredths: i128| format!("{hundredths}e-2");
    if width < 64 && rng.bool() {
        step = pick(rng, &[1, 25, 100, 300]);
        keys += &format!(", scale = {}", real(step));
    }
    if width < 64 && is_packed && rng.u8(..3) == 0 {
        offset = pick(rng, &[-4000, -27315, 50, 200_000]);
        keys += &format!(", offset = {}", real(offset));
    }
    if rng.bool() || held == 1 {
        return (keys, Some(pick(rng, &[least, most])).filter(|_| held > 1));
    }
    let inner = rng.i128(least..most);
    let min = pick(rng, &[least, inner]);
    let inner = rng.i128(min + 1..=most);
    let max = pick(rng, &[most, inner]);
    let [min, max] = [min, max].map(|wire| real(wire * step + offset));
    (format!("{keys}, min = {min}, max = {max}"), Some(0))
}

/// The JSON of a reading with the first few of its versions, or of an object.
pub fn json(rng: &mut Rng, record: &Record) -> String {
    let groups = record.groups();
    let end = groups[rng.usize(..groups.len())].fields.end;
    let members = record.fields[..end].iter().map(|field| {
        let count = match field.shape {
            Shape::Bounded(most) => rng.usize(..=most),
            shape => shape.most(),
        };
        let values = Vec::from_iter((0..count).map(|_| value(rng, field))).join(",");
        let value = match field.shape {
            _ if field.optional && rng.u8(..3) == 0 => "null".into(),
            Shape::Single => values,
            _ => format!("[{values}]"),
        };
        format!("\"{}\":{value}", field.name)
    });
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn value(rng: &mut Rng, field: &Field) -> String {
    let held = field.packing.map_or(u64::MAX, |packing| packing.mask());
    let value = match &field.kind {
        Kind::Object(record) => return json(rng, record),
        Kind::Time(_) if field.age => return rng.u16(..0xfff).to_string(),
        Kind::Time(resolution) => Value::Unsigned(rng.u64(..=resolution.max_ticks().min(held))),
        Kind::Integer(integer) => {
            let inner = rng.i128(integer.min..=integer.max);
            match pick(rng, &[integer.min, integer.max, inner, inner]) {
                wire if integer.signed => Value::Signed(wire as i64),
                wire => Value::Unsigned(wire as u64),
            }
        }
        Kind::Float(float) if float.bits == 32 => Value::F32((rng.f32() - 0.5) * 1e6),
        Kind::Float(_) => Value::F64((rng.f64() - 0.5) * 1e6),
        Kind::Bool => Value::Bool(rng.bool()),
        Kind::Enum(enumeration) if enumeration.open => Value::Unsigned(rng.u64(..=held)),
        Kind::Enum(enumeration) => Value::Unsigned(rng.choice(enumeration.values()).unwrap().1),
        Kind::String { .. } => Value::String(pick(rng, &["", "a", "é"])),
        Kind::Bytes { .. } => Value::Bytes(&[0xff, 0][..rng.usize(..=2)]),
    };
    if field.is_absent_value(value) {
        return "null".into();
    }
    let mut json = Vec::new();
    field.kind.write_json(value, &mut json);
    String::from_utf8(json).unwrap()
}
