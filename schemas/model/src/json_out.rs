//! The canonical JSON form. Nothing here allocates, or goes through `fmt`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::{Field, Integer, Kind, MessageType, Reading, Value};

impl MessageType {
    /// Appends a reading of this message as one flat object, in field order.
    pub fn write_json(&self, reading: &Reading, out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (field, key)) in self.fields.iter().zip(&self.keys).enumerate() {
            out.extend_from_slice(key);
            match reading.get(index) {
                Value::Array(_) => write_array(field, reading.elements(index), out),
                value => field.kind.write_json(field.shown(value), out),
            }
        }
        out.push(b'}');
    }

    /// Appends an object that gives the unit of each field that has one.
    pub fn write_units(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (place, field) in self
            .fields
            .iter()
            .filter(|field| !field.unit.is_empty())
            .enumerate()
        {
            if place > 0 {
                out.push(b',');
            }
            write_json_string(&field.name, out);
            out.push(b':');
            write_json_string(&field.unit, out);
        }
        out.push(b'}');
    }
}

impl Kind {
    /// Appends a single value of this kind.
    #[inline(always)]
    pub fn write_json(&self, value: Value<'_>, out: &mut Vec<u8>) {
        match (value, self) {
            (Value::Unsigned(wire), Self::Integer(integer)) => write_integer(integer, wire, out),
            (Value::Signed(wire), Self::Integer(integer)) => write_integer(integer, wire, out),
            (Value::Unsigned(ticks), Self::Time(resolution)) => resolution.write(ticks, out),
            (Value::Unsigned(number), Self::Enum(enumeration)) => match enumeration.name_of(number)
            {
                Some(name) => write_json_string(name, out),
                None => write_digits(number, out),
            },
            (Value::Bool(true), _) => out.extend_from_slice(b"true"),
            (Value::Bool(false), _) => out.extend_from_slice(b"false"),
            (Value::F32(value), _) if value.is_finite() => write_float(value, out),
            (Value::F64(value), _) if value.is_finite() => write_float(value, out),
            (Value::String(text), _) => write_json_string(text, out),
            (Value::Bytes(bytes), _) => write_base64(bytes, out),
            _ => out.extend_from_slice(b"null"),
        }
    }
}

/// Appends `text` as a JSON string, with its quotes.
pub fn write_json_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
}

fn write_array<'a>(field: &Field, elements: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (place, value) in elements.enumerate() {
        if place > 0 {
            out.push(b',');
        }
        field.kind.write_json(field.shown(value), out);
    }
    out.push(b']');
}

#[inline]
fn write_integer(integer: &Integer, wire: impl itoa::Integer + Into<i128>, out: &mut Vec<u8>) {
    if integer.json_string {
        out.push(b'"');
    }
    match integer.scale {
        Some(scale) => scale.write(wire.into(), out),
        None => write_digits(wire, out),
    }
    if integer.json_string {
        out.push(b'"');
    }
}

#[inline]
fn write_digits(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_float(value: impl zmij::Float, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(value).as_bytes();
    out.extend_from_slice(text.strip_suffix(b".0").unwrap_or(text));
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD
        .encode_slice(bytes, &mut out[start..])
        .expect("the room was just made");
    out.push(b'"');
}
