//! What `pith schema infer` writes, `pith pub` accepts for the same file, with the same values.
//!
//! Each file is made from values that the test knows, and is spelled at random.

use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use pith_model::Record;
use serde_json::{Map, Value, json};

use super::*;

const FILES: u64 = 100;
const NAMES: [&str; 12] = [
    "level",
    "Level",
    "pm2.5",
    "pm2_5",
    "signal-dbm",
    "Speed (m/s)",
    "Speed (km/h)",
    "3. Light [lx]",
    "Außen",
    "温度",
    "a b",
    "state",
];
const WORDS: [&str; 7] = [
    "roof",
    "Roof",
    "Café Nord",
    "a \"b\", c; d",
    "two\nlines",
    "00412",
    "12E3",
];

#[derive(Clone)]
enum Shape {
    Whole,
    Decimal(i32),
    Bool,
    Time,
    Word,
    Array(Box<Shape>),
    Object(Vec<(&'static str, Shape)>),
}

fn members(random: &mut Rng, depth: u8) -> Vec<(&'static str, Shape)> {
    let mut names = NAMES;
    random.shuffle(&mut names);
    let count = random.usize(1..6);
    (names
        .into_iter()
        .take(count)
        .map(|name| (name, shape(random, depth))))
    .collect()
}

fn shape(random: &mut Rng, depth: u8) -> Shape {
    match random.u8(..if depth > 0 { 8 } else { 5 }) {
        0 => Shape::Whole,
        1 => Shape::Decimal(random.i32(1..10)),
        2 => Shape::Bool,
        3 => Shape::Time,
        4 => Shape::Word,
        5 => Shape::Array(shape(random, 0).into()),
        6 => Shape::Array(Shape::Object(members(random, depth - 1)).into()),
        _ => Shape::Object(members(random, depth - 1)),
    }
}

fn value(random: &mut Rng, shape: &Shape) -> Value {
    match shape {
        // Only 0 and 1 would make a boolean of a table's column.
        Shape::Whole => json!((random.i64(..) >> random.u8(..60)) | 2),
        Shape::Decimal(digits) => {
            // The last digit is not 0, so that no value is whole.
            json!(
                f64::from(random.i32(-9_999..9_999) * 10 + random.i32(1..10)) / 10f64.powi(*digits)
            )
        }
        Shape::Bool => json!(random.bool()),
        Shape::Time => {
            // Days from the 13th on show which part is the month, and no clocks change in January.
            let second = 1_736_856_000 + random.i64(0..15 * 86_400);
            json!(Timestamp::from_second(second).unwrap().to_string())
        }
        Shape::Word => json!(random.choice(WORDS).unwrap()),
        Shape::Array(inner) => (0..random.u8(..4)).map(|_| value(random, inner)).collect(),
        Shape::Object(members) => {
            let mut object = Map::new();
            for (index, (name, shape)) in members.iter().enumerate() {
                let is_null = index > 0 && random.u8(..6) == 0;
                object.insert(
                    (*name).into(),
                    if is_null {
                        Value::Null
                    } else {
                        value(random, shape)
                    },
                );
            }
            object.into()
        }
    }
}

/// What a subscriber got, under the file's own keys.
fn as_written(got: &Value, record: Option<&Record>) -> Value {
    match (got, record) {
        (Value::Array(items), _) => items.iter().map(|it| as_written(it, record)).collect(),
        (Value::Object(object), Some(record)) => (record.fields.iter())
            .map(|field| {
                let key = field.alias.clone().unwrap_or(field.name.clone());
                (key, as_written(&object[&field.name], field.object()))
            })
            .collect(),
        _ => got.clone(),
    }
}

fn assert_round_trip(text: &str, options: &[&str], rows: &[Value]) {
    let sample = Sample::of(text);
    let (inferred, _) = (sample.infer(options)).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let set = print_message(&inferred);
    let sent =
        (sample.send(&inferred, options)).unwrap_or_else(|error| panic!("{error}\n{set}{text}"));
    let read = |json: &String| {
        let got = serde_json::from_str(json).unwrap_or_else(|_| panic!("{json}\n{set}{text}"));
        as_written(&got, Some(&inferred))
    };
    assert_eq!(Vec::from_iter(sent.iter().map(read)), rows, "\n{set}{text}");
}

fn rows(random: &mut Rng, members: &[(&'static str, Shape)]) -> Vec<Value> {
    let shape = Shape::Object(members.into());
    let count = random.choice([1, 1, 2, 2, 3, 3, 6, 50]).unwrap();
    (0..count).map(|_| value(random, &shape)).collect()
}

#[test]
fn for_json() {
    for seed in 0..FILES {
        let random = &mut Rng::with_seed(seed);
        let members = members(random, 2);
        let rows = rows(random, &members);
        let lines: Vec<_> = rows.iter().map(Value::to_string).collect();
        let text = match random.u8(..5) {
            0 => serde_json::to_string_pretty(&rows).unwrap(),
            1 => serde_json::to_string(&rows).unwrap(),
            2 => lines.join("\0\r\n").replace("null", "NaN"),
            3 => lines.join("\n").replace("Z\"", "\""),
            _ => lines.join(",\n\n"),
        };
        assert_round_trip(&text, &[], &rows);
    }
}

#[test]
fn for_csv() {
    let forms = [
        "%Y-%m-%d %H:%M:%S",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S\u{202f}%p",
        "%Y-%m-%dT%H:%M:%S%:z",
    ];
    for seed in 0..FILES {
        let random = &mut Rng::with_seed(seed);
        let mut members = members(random, 0);
        // A column of times shows that the first line is a header, and keeps any row from being empty.
        members.insert(0, ("when", Shape::Time));
        let rows = rows(random, &members);
        let (separator, mark) = random
            .choice([(b',', "."), (b';', ","), (b'\t', "."), (b'|', ",")])
            .unwrap();
        let zone = random
            .choice(["UTC", "Europe/Berlin", "America/St_Johns"])
            .unwrap();
        let (form, blank) = (
            random.choice(forms).unwrap(),
            random.choice(["", "NA", "#DIV/0!"]).unwrap(),
        );
        let has_number = |name| rows.iter().any(|row| !row[name].is_null());
        let cell = |row: &Value, (name, shape): &(&'static str, Shape)| match (&row[*name], shape) {
            (Value::Null, _) if matches!(shape, Shape::Word) || !has_number(*name) => String::new(),
            (Value::Null, _) => blank.into(),
            (Value::String(time), Shape::Time) => {
                let time = time.parse::<Timestamp>().unwrap();
                time.to_zoned_datetime(TimeZone::get(zone).unwrap())
                    .strftime(form)
                    .to_string()
            }
            (Value::String(text), _) => text.clone(),
            (value, _) => value.to_string().replace('.', mark),
        };
        let quotes = [csv::QuoteStyle::Necessary, csv::QuoteStyle::Always][random.usize(..2)];
        let mut writer = csv::WriterBuilder::new();
        let mut writer = writer
            .delimiter(separator)
            .quote_style(quotes)
            .from_writer(Vec::new());
        for (index, row) in rows.iter().enumerate() {
            if index == 0 || random.u8(..20) == 0 {
                writer
                    .write_record(members.iter().map(|(name, _)| name))
                    .unwrap();
            }
            writer
                .write_record(members.iter().map(|it| cell(row, it)))
                .unwrap();
        }
        let table = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let top = random.choice(["", "\u{feff}", "Cellar log\n\n"]).unwrap();
        let end = random.choice(["", "\n\n", "\0\0\0", "Total\n"]).unwrap();
        let text = [top, &table, end]
            .concat()
            .replace('\n', random.choice(["\n", "\r\n"]).unwrap());
        let decimal = if mark == "." { "point" } else { "comma" };
        assert_round_trip(&text, &["--zone", zone, "--decimal", decimal], &rows);
    }
}
