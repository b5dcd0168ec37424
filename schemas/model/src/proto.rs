//! The Protobuf form. A field's number is its place in the message, from 1.

use pith_wire::varint::zigzag;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::{Field, Item, Kind, MessageType, Reading, Record, Value};

/// The Protobuf type of a value. The writer here and the `.proto` generator both follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtoType {
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Float,
    Double,
    Bool,
    Enum,
    String,
    Bytes,
    Message,
}

impl ProtoType {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Integer(integer) => match (integer.signed, integer.bits) {
                _ if integer.is_scaled() => Self::Double,
                (false, 64) => Self::Uint64,
                (false, _) => Self::Uint32,
                (true, 64) => Self::Sint64,
                (true, _) => Self::Sint32,
            },
            Kind::Float(float) if float.bits == 32 => Self::Float,
            Kind::Float(_) => Self::Double,
            Kind::Bool => Self::Bool,
            // A Protobuf enum has 31 bits, and a reader would cut any larger number short.
            Kind::Enum(enumeration) => match enumeration.values().last() {
                Some(&(_, most)) if !enumeration.open && i32::try_from(most).is_ok() => Self::Enum,
                _ => Self::Uint64,
            },
            // Not `google.protobuf.Timestamp`: some packages of protoc lack the file to import.
            Kind::Time(_) => Self::Uint64,
            Kind::String { .. } => Self::String,
            Kind::Bytes { .. } => Self::Bytes,
            Kind::Object(_) => Self::Message,
        }
    }

    fn wire_type(self) -> WireType {
        match self {
            Self::Float => WireType::ThirtyTwoBit,
            Self::Double => WireType::SixtyFourBit,
            Self::String | Self::Bytes | Self::Message => WireType::LengthDelimited,
            _ => WireType::Varint,
        }
    }
}

impl MessageType {
    /// Appends a reading of this message as Protobuf. Absent fields are left out, and zeros kept.
    pub fn write_proto(&self, reading: &Reading, out: &mut Vec<u8>) {
        write_object(self, reading.root(), out);
    }
}

fn write_object(record: &Record, object: Item<'_>, out: &mut Vec<u8>) {
    for ((index, field), tag) in record.fields.iter().enumerate().zip(1..) {
        let item = object.member(index);
        match item.shown(field) {
            Value::Null => {}
            // A repeated field cannot be absent, so a message of one field wraps it.
            Value::Array(_) if record.may_be_absent(index) => {
                encode_key(tag, WireType::LengthDelimited, out);
                delimited(out, |out| write_repeated(1, field, item, out));
            }
            Value::Array(_) => write_repeated(tag, field, item, out),
            _ => {
                encode_key(tag, ProtoType::of(&field.kind).wire_type(), out);
                write_value(field, item, out);
            }
        }
    }
}

fn write_repeated(tag: u32, field: &Field, array: Item<'_>, out: &mut Vec<u8>) {
    let items = array.elements();
    if ProtoType::of(&field.kind).wire_type() == WireType::LengthDelimited {
        for item in items {
            encode_key(tag, WireType::LengthDelimited, out);
            write_value(field, item, out);
        }
    } else if items.len() > 0 {
        encode_key(tag, WireType::LengthDelimited, out);
        delimited(out, |out| items.for_each(|it| write_value(field, it, out)));
    }
}

fn write_value(field: &Field, item: Item<'_>, out: &mut Vec<u8>) {
    // An element cannot be left out, so an `invalid` one keeps its wire value.
    let value = match item.shown(field) {
        Value::Null => item.value(),
        value => value,
    };
    match (value, &field.kind) {
        (Value::Unsigned(wire), Kind::Integer(integer)) if integer.is_scaled() => {
            out.extend(integer.to_f64(wire.into()).to_le_bytes())
        }
        (Value::Signed(wire), Kind::Integer(integer)) if integer.is_scaled() => {
            out.extend(integer.to_f64(wire.into()).to_le_bytes())
        }
        (Value::Unsigned(number), _) => encode_varint(number, out),
        (Value::Signed(number), _) => encode_varint(zigzag(number), out),
        (Value::Bool(value), _) => encode_varint(value.into(), out),
        (Value::F32(value), _) => out.extend(value.to_le_bytes()),
        (Value::F64(value), _) => out.extend(value.to_le_bytes()),
        (Value::String(text), _) => write_run(text.as_bytes(), out),
        (Value::Bytes(bytes), _) => write_run(bytes, out),
        (Value::Object, Kind::Object(record)) => {
            delimited(out, |out| write_object(record, item, out))
        }
        (Value::Null | Value::Array(_) | Value::Object, _) => {}
    }
}

fn write_run(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Puts the length of what `write` appends in front of it.
fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
}
