//! One field: its type, its shape and the rules on its values.

use std::collections::HashMap;

use pith_model::{
    Decimal, Enumeration, Field, Float, Integer, Kind, MAX_COUNT, MAX_LEN, Offset, Resolution,
    Rounding, Scale, Shape,
};

use super::table::{Entry, Table, claim, nearest};

const KEYS: &[&str] = &[
    "name",
    "alias",
    "type",
    "description",
    "unit",
    "device_class",
    "state_class",
    "scale",
    "min",
    "max",
    "values",
    "open",
    "flags",
    "max_len",
    "count",
    "max_count",
    "resolution",
    "optional",
    "since",
    "json",
    "mavlink_bits",
    "invalid",
    "fields",
    "age",
    "bits",
    "offset",
    "absent",
    "endian",
];
const TYPES: &[&str] = &[
    "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64", "bool", "enum", "time",
    "string", "bytes", "object",
];
const UNSIGNED: &[&str] = TYPES.split_at(4).0;
const INTEGERS: &[&str] = TYPES.split_at(8).0;
const NUMBERS: &[&str] = TYPES.split_at(10).0;
const SCALARS: &[&str] = TYPES.split_at(13).0;
const ORDERED: &[&str] = &[
    "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64", "bool", "enum", "time",
    "object",
];
const COUNTED: &[&str] = &[
    "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "bool", "enum", "time",
];
/// The keys that only some types take.
const TYPED_KEYS: &[(&str, &[&str])] = &[
    ("state_class", NUMBERS),
    ("scale", INTEGERS),
    ("min", NUMBERS),
    ("max", NUMBERS),
    ("values", &["enum"]),
    ("open", &["enum"]),
    ("flags", UNSIGNED),
    ("max_len", &["string", "bytes"]),
    ("resolution", &["time"]),
    ("mavlink_bits", &["enum", "time"]),
    ("fields", &["object"]),
    ("age", &["time"]),
    ("bits", COUNTED),
    ("offset", INTEGERS),
    ("absent", SCALARS),
    ("endian", ORDERED),
];
const STATE_CLASSES: [&str; 5] = [
    "measurement",
    "measurement_angle",
    "total",
    "total_increasing",
    "none",
];
const MAX_VALUE_NAME_BYTES: usize = 255;

/// The caller reads `since`, an object's own fields, and the keys of a packed message.
pub(super) fn read(
    table: &Table<'_>,
    name: Option<&str>,
    owner: &str,
    is_packed: bool,
) -> Option<Field> {
    table.refuse_unknown("a field", KEYS);
    let kind = read_type(table, owner).and_then(|name| read_kind(table, name, owner, is_packed));
    let shape = read_shape(table, owner);
    let age = table.flag("age") && matches!(kind, Some(Kind::Time(_)));
    let (description, unit, optional) = (
        table.text("description"),
        table.text("unit"),
        table.flag("optional"),
    );
    // Any name passes, since each release of Home Assistant adds device classes.
    let device_class = table.get("device_class").and_then(Entry::name);
    let state_class = table
        .get("state_class")
        .and_then(|entry| entry.choice(&STATE_CLASSES.map(|class| (class, class))));
    let mavlink_bits = match table.get("mavlink_bits") {
        Some(entry) => Some(read_width(entry)?),
        None => None,
    };
    let invalid = (table.get("invalid").zip(kind.as_ref()))
        .and_then(|(entry, kind)| read_invalid(entry, kind));
    Some(Field {
        description,
        mavlink_bits,
        invalid,
        unit,
        device_class: device_class.unwrap_or_default().into(),
        state_class: state_class.unwrap_or_default().into(),
        shape,
        optional,
        age,
        ..Field::new(name?, kind?)
    })
}

/// The value must be one that the field admits, since a payload carries it like any other.
fn read_invalid(entry: Entry<'_>, kind: &Kind) -> Option<i128> {
    /// Every whole number up to this one is exact in an `f32`.
    const EXACT: f64 = 16_777_216.0;
    match kind {
        Kind::Integer(integer) => entry.whole(integer.min..=integer.max),
        Kind::Time(resolution) => entry.whole(0..=resolution.max_ticks().into()),
        Kind::Float(float) => {
            let least = float.min.map_or(-EXACT, |min| min.max(-EXACT).ceil());
            let most = float.max.map_or(EXACT, |max| max.min(EXACT).floor());
            entry.whole(least as i128..=most as i128)
        }
        Kind::Enum(enumeration) => match entry.whole(0..=u64::MAX)? {
            number if enumeration.open || enumeration.name_of(number).is_some() => {
                Some(number.into())
            }
            _ => entry.refuse("which is not among the values", "add it to `values`"),
        },
        _ => entry.refuse("but only a number, an enum or a time has one", "remove it"),
    }
}

fn read_width(entry: Entry<'_>) -> Option<u8> {
    match entry.whole(8..=64)? {
        bits @ (8 | 16 | 32 | 64) => Some(bits),
        _ => entry.refuse("which is not a width", "write 8, 16, 32 or 64"),
    }
}

fn read_shape(table: &Table<'_>, owner: &str) -> Shape {
    let [count, max_count] = ["count", "max_count"].map(|key| table.get(key));
    if let (Some(_), Some(entry)) = (count, max_count) {
        entry.report(
            format!("{owner} has both `count` and `max_count`"),
            "keep count for an array of fixed length, or max_count for a bounded one",
        );
    }
    let [count, max_count] = [count, max_count].map(|entry| entry?.whole(1..=MAX_COUNT));
    count
        .map(Shape::Fixed)
        .or(max_count.map(Shape::Bounded))
        .unwrap_or(Shape::Single)
}

/// A field with `fields` need not say that it is an object.
fn read_type<'a>(table: &Table<'a>, owner: &str) -> Option<&'a str> {
    if table.get("type").is_none() && table.get("fields").is_some() {
        return Some("object");
    }
    let entry = table.require("type", owner, "\"u16\"")?;
    let name = entry.string()?;
    if !TYPES.contains(&name) {
        let guess = nearest(name, TYPES).map(|nearest| format!("did you mean \"{nearest}\"? "));
        let help = format!(
            "{}the types are {}",
            guess.unwrap_or_default(),
            TYPES.join(", ")
        );
        return entry.refuse("which is not a type", help);
    }
    Some(name)
}

fn read_kind(table: &Table<'_>, name: &str, owner: &str, is_packed: bool) -> Option<Kind> {
    let json = read_json(table, name, owner);
    for (key, types) in TYPED_KEYS
        .iter()
        .filter(|(_, types)| !types.contains(&name))
    {
        if let Some(entry) = table.get(key) {
            entry.report(
                format!("`{key}` does not apply to {owner}, whose type is {name}"),
                format!(
                    "remove it, or use a type that takes it: {}",
                    types.join(", ")
                ),
            );
        }
    }
    let max_len = || table.get("max_len")?.whole(1..=MAX_LEN);
    Some(match name {
        "object" => {
            table.require("fields", owner, "[{ name = \"level\", type = \"u8\" }]")?;
            Kind::Object(Box::default())
        }
        "bool" => Kind::Bool,
        "string" => Kind::String { max_len: max_len() },
        "bytes" => Kind::Bytes { max_len: max_len() },
        "enum" => {
            let open = table.flag("open");
            let values = table.require("values", owner, "{ off = 0, on = 1 }")?;
            Kind::Enum(Enumeration::new(read_names(values, u64::MAX), open))
        }
        "time" => {
            let choices = [Resolution::Seconds, Resolution::Millis, Resolution::Micros]
                .map(|each| (each.name(), each));
            Kind::Time(
                table
                    .get("resolution")
                    .and_then(|entry| entry.choice(&choices))
                    .unwrap_or(Resolution::Seconds),
            )
        }
        "f32" => Kind::Float(read_float(table, 32)),
        "f64" => Kind::Float(read_float(table, 64)),
        _ => {
            let mut integer = Integer::new(name.starts_with('i'), name[1..].parse().ok()?);
            integer.json_string = json == Some(Json::String);
            integer.json_names = json == Some(Json::Names);
            Kind::Integer(read_integer(table, integer, is_packed)?)
        }
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Json {
    String,
    Names,
}

fn read_json(table: &Table<'_>, name: &str, owner: &str) -> Option<Json> {
    let entry = table.get("json")?;
    match entry.choice(&[("string", Json::String), ("names", Json::Names)])? {
        Json::String if !["u64", "i64"].contains(&name) => entry.report(
            format!("`json` does not apply to {owner}, whose type is {name}"),
            "remove it, or use a type that takes it: u64, i64",
        ),
        Json::Names if table.get("flags").is_none() => entry.report(
            format!("`json` is \"names\", but {owner} has no `flags`"),
            "remove it, or name the bits, as in flags = { low = 1, high = 2 }",
        ),
        json => return Some(json),
    }
    None
}

/// An enum's values, or a bit field's flags, by rising number.
fn read_names(entry: Entry<'_>, most: u64) -> Vec<(String, u64)> {
    let example = format!("{} = {{ low = 1, high = 2 }}", entry.key);
    let Some(entries) = entry.table(&example).map(|table| table.entries()) else {
        return Vec::new();
    };
    if entries.is_empty() {
        entry.report(
            format!("`{}` is empty", entry.key),
            format!("list at least one name, as in {example}"),
        );
    }
    let mut numbers = HashMap::new();
    let mut names = Vec::new();
    for entry in entries {
        let name = entry.key;
        if name.is_empty() || name.len() > MAX_VALUE_NAME_BYTES || name.contains(char::is_control) {
            entry.report(
                format!(
                    "\"{:.40}\" cannot name a value",
                    name.escape_debug().to_string()
                ),
                format!("use 1 to {MAX_VALUE_NAME_BYTES} bytes, without control characters"),
            );
        } else if let Some(number) = entry.whole(0..=most) {
            claim(
                &mut numbers,
                number,
                entry,
                &format!("`{name}`"),
                "give each name its own number",
            );
            names.push((name.into(), number));
        }
    }
    names.sort_by_key(|&(_, number)| number);
    names
}

fn read_integer(table: &Table<'_>, mut integer: Integer, is_packed: bool) -> Option<Integer> {
    let [bits, offset] = ["bits", "offset"].map(|key| table.get(key).filter(|_| is_packed));
    if let Some(entry) = bits {
        integer.held_bits = match entry.whole(1..=64)? {
            bits if bits <= integer.bits => bits,
            _ => entry.refuse(
                &format!("more than a {} has", integer.name()),
                "use a wider type",
            )?,
        };
        (integer.min, integer.max) = integer.held_range();
    }
    if let Some(entry) = table.get("flags").filter(|_| !integer.signed) {
        integer.flags = read_names(entry, integer.max as u64);
        if table.get("scale").is_some() || offset.is_some() {
            let other = if offset.is_some() {
                "an `offset`"
            } else {
                "a `scale`"
            };
            entry.report(
                format!("a field with `flags` cannot have {other}"),
                "remove one of them",
            );
        }
    }
    let scale = table.get("scale").map(read_scale);
    let [min, max] = read_bounds(table);
    if let Some(scale) = scale {
        integer.scale = Some(scale?);
    }
    if let Some(entry) = offset {
        integer.offset = Some(read_offset(entry, integer.step())?).filter(|it| it.units != 0);
    }
    let (least, most) = integer.held_range();
    // Bounds move inward to the nearest step, which admits exactly the same values.
    let wire = |bound: &Option<(Entry<'_>, String)>, rounding| {
        let (entry, text) = bound.as_ref()?;
        let wire = integer.wire_of(&Decimal::parse(text)?, rounding);
        if (least..=most).contains(&wire) {
            return Some(wire);
        }
        let (holder, remedy) = match bits {
            Some(_) => (format!("its {} bits hold", integer.held_bits), "more bits"),
            None => (
                format!("this {} holds", integer.name()),
                "a wider or signed type",
            ),
        };
        entry.refuse(
            &format!(
                "but {holder} only {} to {}",
                integer.text(least),
                integer.text(most)
            ),
            format!("write a bound inside that range, or use {remedy}, or a larger scale"),
        )
    };
    let range = (
        wire(&min, Rounding::Ceiling).unwrap_or(least),
        wire(&max, Rounding::Floor).unwrap_or(most),
    );
    (integer.min, integer.max) = range;
    if integer.min > integer.max {
        refuse_empty_range(min, max);
    }
    Some(integer)
}

fn read_offset(entry: Entry<'_>, scale: Scale) -> Option<Offset> {
    Offset::parse(&entry.number()?, scale).or_else(|| {
        entry.refuse(
            "which is not a usable offset",
            "written with as many decimal places, it and the scale may each have 18 digits",
        )
    })
}

fn read_scale(entry: Entry<'_>) -> Option<Scale> {
    Scale::parse(&entry.number()?).or_else(|| {
        entry.refuse(
            "which is not a usable scale",
            format!(
                "write a number above 0, such as 0.01, with at most 18 digits and {} decimal places",
                Scale::MAX_DECIMALS
            ),
        )
    })
}

fn read_float(table: &Table<'_>, bits: u8) -> Float {
    let mut float = Float {
        bits,
        min: None,
        max: None,
    };
    let [min, max] = read_bounds(table);
    [float.min, float.max] = [&min, &max].map(|bound| {
        let (entry, text) = bound.as_ref()?;
        let value = float.parse(text).filter(|value| value.is_finite());
        value.or_else(|| {
            entry.refuse(
                &format!("which is too large for an f{bits}"),
                "write a smaller bound, or none",
            )
        })
    });
    if float.min.zip(float.max).is_some_and(|(min, max)| min > max) {
        refuse_empty_range(min, max);
    }
    float
}

type Bound<'a> = Option<(Entry<'a>, String)>;

fn read_bounds<'a>(table: &Table<'a>) -> [Bound<'a>; 2] {
    ["min", "max"].map(|key| {
        table
            .get(key)
            .and_then(|entry| Some((entry, entry.number()?)))
    })
}

fn refuse_empty_range(min: Bound<'_>, max: Bound<'_>) {
    if let (Some((entry, min)), Some((_, max))) = (min, max) {
        entry.report(
            format!("no value lies from `min` {min} up to `max` {max}"),
            "lower min, or raise max",
        );
    }
}
