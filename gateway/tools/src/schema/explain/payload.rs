//! The parts of a message's payload.

use pith_model::{Field, Integer, Item, Kind, MessageType, Part, Reading, Value};

use super::{Walk, counted};

impl Walk<'_> {
    /// Gives the payload's JSON, unless it is refused.
    pub(super) fn payload(&mut self, message: &MessageType) -> Option<String> {
        let (mut reading, payload) = (Reading::default(), self.rest);
        // The objects that the part at hand lies in, each with its dot.
        let mut outer = Vec::new();
        let decoded = message.decode_parts(payload, &mut reading, |part, bits| {
            // In a packed payload, a byte is listed with the part that its first bit belongs to.
            let bytes = &payload[bits.start.div_ceil(8)..bits.end.div_ceil(8)];
            let (name, mut meaning) = match part {
                Part::Enter(field, element) => return outer.push(name_of(field, element) + "."),
                Part::Leave => return drop(outer.pop()),
                _ if bits.is_empty() => return,
                Part::Bitmap(fields) => ("presence".into(), describe_bitmap(fields, bytes)),
                Part::Presence(field, is_present) => (field.name.clone(), state(is_present).into()),
                Part::Count(field, count) => (field.name.clone(), counted(count, "element")),
                Part::Value(field, element, item) => {
                    (name_of(field, element), describe(field, item))
                }
                Part::Filler(filler) => match filler.constant {
                    Some(constant) => ("const".into(), format!("{constant} ({constant:#x})")),
                    None => ("skip".into(), "ignored".into()),
                },
                Part::Padding => ("padding".into(), "zeros".into()),
            };
            if message.packed.is_some() {
                meaning += &match bits.len() {
                    1 => format!(", bit {}", bits.start),
                    _ => format!(", bits {} to {}", bits.start, bits.end - 1),
                };
            }
            self.take(bytes.len(), outer.concat() + &name, meaning);
        });
        if let Err(misfit) = decoded {
            if let Some(field) = misfit.field {
                let name = &message.fields[field].name;
                self.remainder(name, "from the field that does not fit to the end");
            }
            self.refuse("schema", misfit.detail);
            return None;
        }
        self.remainder("extension", "of a newer version of the message");
        Some(written(|out| message.write_json(&reading, out)))
    }
}

fn name_of(field: &Field, element: Option<usize>) -> String {
    match element {
        Some(element) => format!("{}[{element}]", field.name),
        None => field.name.clone(),
    }
}

fn state(is_present: bool) -> &'static str {
    if is_present { "present" } else { "absent" }
}

fn describe_bitmap(fields: &[Field], bytes: &[u8]) -> String {
    let optional = fields.iter().filter(|field| field.optional).enumerate();
    let states = optional.map(|(bit, field)| {
        let state = state(bytes[bit / 8] >> (bit % 8) & 1 == 1);
        format!("{} {state}", field.name)
    });
    states.collect::<Vec<_>>().join(", ")
}

fn describe(field: &Field, item: Item<'_>) -> String {
    let value = item.value();
    match (value, &field.kind) {
        (Value::Null, _) => return state(false).into(),
        (Value::Unsigned(age), Kind::Time(resolution)) if field.age => {
            return format!("{age} {} before its receipt", resolution.name());
        }
        _ => {}
    }
    let words = [
        written(|out| field.kind.write_json(value, out)),
        field.unit.clone(),
        on_the_wire(field, value).unwrap_or_default(),
    ];
    Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
}

/// How an integer's real value comes from the number on the wire, unless they are the same.
fn arithmetic(field: &Field, integer: &Integer, wire: i128) -> Option<String> {
    let from_min = field.packing.is_some_and(|packing| packing.from_min);
    let origin = if from_min { integer.min } else { 0 };
    let scale = (integer.scale).map_or(String::new(), |scale| format!(" × {scale}"));
    let offset = match integer.text(origin) {
        zero if zero == "0" => String::new(),
        text => (text.strip_prefix('-')).map_or(format!(" + {text}"), |size| format!(" − {size}")),
    };
    (!scale.is_empty() || !offset.is_empty()).then(|| format!("{}{scale}{offset}", wire - origin))
}

/// What the bytes hold, where the JSON shows something else.
fn on_the_wire(field: &Field, value: Value<'_>) -> Option<String> {
    let held = match (&field.kind, value) {
        (Kind::Integer(integer), Value::Signed(wire)) => arithmetic(field, integer, wire.into())?,
        (Kind::Integer(integer), Value::Unsigned(wire)) if integer.flags.is_empty() => {
            arithmetic(field, integer, wire.into())?
        }
        (Kind::Integer(integer), Value::Unsigned(wire)) if integer.json_names => {
            format!("{wire:#x}")
        }
        (Kind::Integer(integer), Value::Unsigned(wire)) => {
            (integer.flags_in(wire).map(String::from)).reduce(|all, name| all + " | " + &name)?
        }
        (Kind::Enum(enumeration), Value::Unsigned(number)) => match enumeration.name_of(number) {
            Some(_) => number.to_string(),
            None => "not listed".into(),
        },
        (Kind::Time(resolution), Value::Unsigned(ticks)) => {
            format!("{ticks} {} since 1970", resolution.name())
        }
        (_, Value::F32(value)) if !value.is_finite() => value.to_string(),
        (_, Value::F64(value)) if !value.is_finite() => value.to_string(),
        (_, Value::String(text)) => counted(text.len(), "byte"),
        (_, Value::Bytes(bytes)) => counted(bytes.len(), "byte"),
        _ => return None,
    };
    Some(format!("({held})"))
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).expect("JSON is UTF-8")
}
