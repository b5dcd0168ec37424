//! `pith schema size`

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args, value_parser};
use miette::{IntoDiagnostic, WrapErr, miette};
use pith_access::commands::print;
use pith_model::{Field, Kind, MessageType, Reading, Record, Shape, Value};
use pith_wire::{Body, Envelope, Keys, MAX_FRAME, Packet, Publish, QoS, Spelling, batch};

/// Takes three bytes, as all do from 16,384 to 2,097,151.
const COUNTER: u32 = 100_000;
/// In the year 2027.
const TIME_S: u64 = 1_800_000_000;
const AGE_S: u64 = 60;
const TEXT: &str = "12345678";
const MADE_UP: &str = "\
Each reading is made up: every field is present, integers lie a quarter up their range or at
10,000 steps if that is less, and strings and open arrays hold up to 8. A batch is of equal
readings, so its figure is the least possible; `pith pub --batch` measures real ones.
";

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("sets").required(true).multiple(true))]
pub struct SizeArgs {
    /// A message set, or a folder of them
    #[arg(value_name = "PATH", group = "sets")]
    paths: Vec<PathBuf>,
    /// The same, as the other commands spell it
    #[arg(long, value_name = "PATH", group = "sets")]
    schemas: Vec<PathBuf>,
    /// The device; from 128 on, some forms take a byte more
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    node: u16,
    /// The readings in a batch
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u8).range(2..))]
    batch: u8,
    /// Only this message
    #[arg(long, value_name = "NAME")]
    message: Option<String>,
    /// A reading of it, in place of a made-up one
    #[arg(long, value_name = "TEXT", requires = "message")]
    json: Option<String>,
}

impl SizeArgs {
    pub fn run(self) -> miette::Result<ExitCode> {
        let catalog = pith_compiler::load(&[&self.paths[..], &self.schemas].concat())?;
        let messages: Vec<_> = match &self.message {
            Some(name) => {
                vec![
                    (catalog.by_name(name))
                        .ok_or_else(|| miette!("there is no message {name:?}"))?,
                ]
            }
            None => catalog.messages().collect(),
        };
        let names = messages.iter().map(|message| message.name.len());
        let width = names.fold("message".len(), usize::max);
        let mut table = String::new();
        let mut row = |name: &str, cells: [String; 6]| {
            let cells = cells.map(|cell| format!("{cell:>10}")).concat();
            writeln!(table, "{name:width$}{cells}").into_diagnostic()
        };
        let batch = format!("batch {}", self.batch);
        row(
            "message",
            ["JSON", "payload", "plain", "short", "sealed", &batch].map(String::from),
        )?;
        let mut reading = Reading::default();
        for message in messages {
            match &self.json {
                Some(json) => message.parse_json(json.as_bytes(), &mut reading),
                None => message.parse_json(made_up(message).as_bytes(), &mut reading),
            }
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot make a reading of {}", message.name))?;
            row(&message.name, self.sizes(message, &reading))?;
        }
        table += "\nBytes for a reading at QoS 0, above UDP; JSON is without its topic and MQTT header.\n";
        if self.json.is_none() {
            table += MADE_UP;
        }
        print(table)?;
        Ok(ExitCode::SUCCESS)
    }

    /// A dash stands for what no frame can hold.
    fn sizes(&self, message: &MessageType, reading: &Reading) -> [String; 6] {
        let (mut json, mut payload) = (Vec::new(), Vec::new());
        message.write_json(reading, &mut json);
        message.encode(reading, &mut payload);
        let publish = Publish {
            message: message.id,
            qos: QoS::AtMostOnce,
            topic: "",
            payload: &payload,
        };
        let len = |body, spelling| {
            let packet = Packet {
                seq: 0,
                node: self.node,
                body,
            };
            packet
                .len_as(&spelling)
                .ok()
                .filter(|&len| len <= MAX_FRAME)
        };
        let single = |spelling| len(Body::Publish(publish), spelling).map(|len| len.to_string());
        let sealed = Spelling::Sealed(
            Keys::derive(&[0; 16], self.node).up,
            Envelope::Counted(COUNTER),
        );
        let mut packed = vec![0; MAX_FRAME];
        let readings = std::iter::repeat_n(&payload[..], self.batch.into());
        let batch = (batch::encode(&message.batch_layout(), readings, &mut packed).ok())
            .and_then(|end| {
                len(
                    Body::Batch(Publish {
                        payload: &packed[..end],
                        ..publish
                    }),
                    Spelling::Short,
                )
            })
            .map(|len| format!("{:.1}", len as f64 / f64::from(self.batch)));
        [
            Some(json.len().to_string()),
            Some(payload.len().to_string()),
            single(Spelling::Plain),
            single(Spelling::Short),
            single(sealed),
            batch,
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}

/// The JSON of a reading, or of an object in one.
fn made_up(record: &Record) -> String {
    let member = |field: &Field| {
        let value = match (field.object(), held(field, typical(field))) {
            (Some(inner), _) => made_up(inner),
            (None, Value::Unsigned(ticks)) if field.age => ticks.to_string(),
            (None, value) => {
                let mut json = Vec::new();
                field.kind.write_json(value, &mut json);
                String::from_utf8_lossy(&json).into()
            }
        };
        let array = |count| format!("[{}]", vec![&*value; count].join(","));
        let json = match field.shape {
            Shape::Single => value,
            Shape::Fixed(count) => array(count),
            Shape::Bounded(most) => array(most.min(TEXT.len())),
        };
        format!("\"{}\":{json}", field.name)
    };
    format!(
        "{{{}}}",
        Vec::from_iter(record.fields.iter().map(member)).join(",")
    )
}

/// Null in the place of a value that would be read as absent.
fn held(field: &Field, value: Value<'static>) -> Value<'static> {
    match field.is_absent_value(value) {
        true => Value::Null,
        false => value,
    }
}

fn typical(field: &Field) -> Value<'static> {
    let text = |max_len: &Option<usize>| &TEXT[..max_len.unwrap_or(usize::MAX).min(TEXT.len())];
    match &field.kind {
        Kind::Integer(integer) => {
            let least = 0.clamp(integer.min, integer.max);
            let value = least + ((integer.max - least) / 4).min(10_000);
            match integer.signed {
                true => Value::Signed(value as i64),
                false => Value::Unsigned(value as u64),
            }
        }
        Kind::Float(float) => {
            let value = 12.375_f64.max(float.min.unwrap_or(f64::MIN));
            match (float.bits, value.min(float.max.unwrap_or(f64::MAX))) {
                (32, value) => Value::F32(value as f32),
                (_, value) => Value::F64(value),
            }
        }
        Kind::Bool => Value::Bool(true),
        Kind::Enum(enumeration) => {
            Value::Unsigned(enumeration.values().first().map_or(0, |it| it.1))
        }
        Kind::Time(resolution) => {
            let seconds = if field.age { AGE_S } else { TIME_S };
            let most = field.packing.map_or(u64::MAX, |packing| packing.mask());
            Value::Unsigned((seconds * resolution.per_second()).min(most))
        }
        Kind::Object(_) => Value::Object,
        Kind::String { max_len } => Value::String(text(max_len)),
        Kind::Bytes { max_len } => Value::Bytes(text(max_len).as_bytes()),
    }
}
