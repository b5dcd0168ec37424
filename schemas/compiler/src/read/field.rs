//! The fields of a message.

use std::collections::HashMap;

use pith_model::{
    Decimal, Enumeration, Field, Float, Integer, Kind, MAX_COUNT, MAX_FIELDS, MAX_LEN, Resolution,
    Rounding, Scale, Shape,
};

use super::claim;
use super::table::{Entry, Table, nearest};

const KEYS: &[&str] = &[
    "name",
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
];
const TYPES: &[&str] = &[
    "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64", "bool", "enum", "time",
    "string", "bytes",
];
const UNSIGNED: &[&str] = TYPES.split_at(4).0;
const INTEGERS: &[&str] = TYPES.split_at(8).0;
const NUMBERS: &[&str] = TYPES.split_at(10).0;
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
    ("json", &["u64", "i64"]),
    ("mavlink_bits", &["enum", "time"]),
];
const STATE_CLASSES: [&str; 5] = [
    "measurement",
    "measurement_angle",
    "total",
    "total_increasing",
    "none",
];
const MAX_VALUE_NAME_BYTES: usize = 255;

/// The fields that could be read; the others have been reported.
pub(super) fn read_all(entry: Entry<'_>, for_mavlink: bool) -> Vec<Field> {
    let tables = entry.tables("fields = [{ name = \"level\", type = \"u8\" }]");
    if let Some(extra) = tables.get(MAX_FIELDS) {
        extra.report(
            format!(
                "the message has {} fields, above the limit of {MAX_FIELDS}",
                tables.len()
            ),
            "split the message, or gather like fields into an array",
        );
    }
    let mut names = HashMap::new();
    let mut version = 1;
    let read_one = |table| {
        let field = read(table, &mut names, &mut version)?;
        if for_mavlink && field.mavlink_size().is_none() {
            table.report(
                format!("field `{}` has no fixed size, which a message with `mavlink` needs", field.name),
                "give an enum or time mavlink_bits, and a single string or bytes max_len; remove optional and max_count",
            );
        }
        Some(field)
    };
    tables.iter().filter_map(read_one).collect()
}

fn read<'a>(
    table: &Table<'a>,
    names: &mut HashMap<&'a str, String>,
    version: &mut u32,
) -> Option<Field> {
    table.refuse_unknown("a field", KEYS);
    let name = table
        .require("name", "the field", "\"temperature\"")
        .and_then(|entry| {
            let name = entry.name()?;
            claim(
                names,
                name,
                entry,
                "the field",
                "give each field of a message its own name",
            );
            Some(name)
        });
    let owner = name.map_or("the field".into(), |name| format!("field `{name}`"));
    let kind = table
        .require("type", &owner, "\"u16\"")
        .and_then(|entry| read_kind(table, entry, &owner));
    let shape = read_shape(table, &owner);
    let since = read_since(table, &owner, version);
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
        since: since?,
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

fn read_since(table: &Table<'_>, owner: &str, version: &mut u32) -> Option<u32> {
    let entry = table.get("since");
    let since = entry.map_or(Some(1), |entry| entry.whole(1..=u32::MAX))?;
    if since < *version {
        let problem =
            format!("{owner} has `since` {since}, but follows a field with `since` {version}");
        let help = format!(
            "write since = {version}, or move the field up; `since` never falls along the list"
        );
        match entry {
            Some(entry) => entry.report(problem, help),
            None => table.report(problem, help),
        }
    }
    *version = since.max(*version);
    Some(since)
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

fn read_kind(table: &Table<'_>, entry: Entry<'_>, owner: &str) -> Option<Kind> {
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
        _ => Kind::Integer(read_integer(
            table,
            Integer::new(name.starts_with('i'), name[1..].parse().ok()?),
        )?),
    })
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

fn read_integer(table: &Table<'_>, mut integer: Integer) -> Option<Integer> {
    if integer.bits == 64 {
        integer.json_string = table
            .get("json")
            .and_then(|entry| entry.choice(&[("string", ())]))
            .is_some();
    }
    if let Some(entry) = table.get("flags").filter(|_| !integer.signed) {
        integer.flags = read_names(entry, integer.max as u64);
        if table.get("scale").is_some() {
            entry.report(
                "a field with `flags` cannot have a `scale`",
                "remove one of them",
            );
        }
    }
    let scale = table.get("scale").map(read_scale);
    let [min, max] = read_bounds(table);
    if let Some(scale) = scale {
        integer.scale = Some(scale?);
    }
    let (least, most) = integer.type_range();
    let step = integer.step();
    // Bounds move inward to the nearest step, which admits exactly the same values.
    let wire = |bound: &Option<(Entry<'_>, String)>, rounding| {
        let (entry, text) = bound.as_ref()?;
        let wire = Decimal::parse(text)?.steps(step, rounding);
        if (least..=most).contains(&wire) {
            return Some(wire);
        }
        entry.refuse(
            &format!(
                "but this {} holds only {} to {}",
                integer.name(),
                step.text(least),
                step.text(most)
            ),
            "write a bound inside that range, or use a wider or signed type, or a larger scale",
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
