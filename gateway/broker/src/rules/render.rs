//! A reading in each of the formats that a subscriber can ask for.
//!
//! The log renders a live message once for all its subscribers. Sessions and readers of history
//! render a stored one when they need it.

use pith_filter::Format;
use pith_model::{Catalog, MessageType, NodeId, Reading, write_json_string, write_time_ms};
use pith_plugin::{Dropped, Origin, component};
use pith_wire::{Body, Packet, Publish, QoS};
use prost::Message as _;
use prost_types::{Struct, value::Kind};
use serde_json::{Map, Value};

use super::Rules;
use crate::message::{Decoded, Message};

/// False if the reading does not fit the format: a frame has a greatest length.
pub(crate) fn write(
    format: Format,
    catalog: &Catalog,
    message: &Message<'_>,
    kind: &MessageType,
    reading: &Reading,
    out: &mut Vec<u8>,
) -> bool {
    match format {
        Format::Json => kind.write_json(reading, out),
        Format::Full => {
            write_head(
                message,
                &kind.name,
                component(kind, message.properties),
                out,
            );
            kind.write_json(reading, out);
            out.extend_from_slice(b",\"units\":");
            kind.write_units(out);
            out.push(b'}');
        }
        Format::Proto => kind.write_proto(reading, out),
        Format::Frame => return write_frame(catalog, message, Some(kind), out),
    }
    true
}

/// The log and the retained messages hold only the compact payload.
pub(crate) fn stored<'a>(
    format: Format,
    rules: &Rules,
    message: &Message<'_>,
    reading: &mut Reading,
    out: &'a mut Vec<u8>,
) -> Result<&'a [u8], Dropped> {
    out.clear();
    let fits = match message.schema {
        Some(_) => {
            let (kind, reading) = (rules.schemas.decode(message, reading)).ok_or(Dropped::Store)?;
            write(format, &rules.catalog, message, kind, reading, out)
        }
        None => write_decoded(format, &rules.catalog, message, out).ok_or(Dropped::Store)?,
    };
    fits.then_some(&**out).ok_or(Dropped::TooLarge)
}

/// The same formats for the JSON that a plugin's decoder made. It has no definition, so Protobuf
/// is a `google.protobuf.Struct`, and a frame is an opaque one that holds the JSON.
fn write_decoded(
    format: Format,
    catalog: &Catalog,
    message: &Message<'_>,
    out: &mut Vec<u8>,
) -> Option<bool> {
    match format {
        Format::Json => out.extend_from_slice(message.payload),
        Format::Full => {
            let Decoded { name, units } = message.decoded()?;
            write_head(message, &name, None, out);
            out.extend([message.payload, b",\"units\":", units.as_bytes(), b"}"].concat());
        }
        Format::Proto => {
            let fields = serde_json::from_slice(message.payload).ok()?;
            out.extend(struct_of(fields).encode_to_vec());
        }
        Format::Frame => return Some(write_frame(catalog, message, None, out)),
    }
    Some(true)
}

fn struct_of(fields: Map<String, Value>) -> Struct {
    fn convert(value: Value) -> prost_types::Value {
        match value {
            Value::Null => Kind::NullValue(0).into(),
            Value::Bool(flag) => flag.into(),
            Value::Number(number) => number.as_f64().unwrap_or(f64::NAN).into(),
            Value::String(text) => text.into(),
            Value::Array(items) => Vec::from_iter(items.into_iter().map(convert)).into(),
            Value::Object(fields) => Kind::StructValue(struct_of(fields)).into(),
        }
    }
    let fields = fields
        .into_iter()
        .map(|(name, value)| (name, convert(value)));
    Struct {
        fields: fields.collect(),
    }
}

/// Writes `$as/full/` up to its fields.
fn write_head(message: &Message<'_>, name: &str, component: Option<u8>, out: &mut Vec<u8>) {
    let seq = match message.origin {
        Origin::Device { seq, .. } => Some(seq),
        _ => None,
    };
    out.extend_from_slice(b"{\"message\":");
    write_json_string(name, out);
    out.extend_from_slice(b",\"node\":");
    write_number(message.node.map(|id| id.node), out);
    if let Some(network) = message.other_network() {
        out.extend_from_slice(b",\"network\":");
        write_number(Some(network), out);
    }
    if let Some(component) = component {
        out.extend_from_slice(b",\"component\":");
        write_number(Some(component.into()), out);
    }
    out.extend_from_slice(b",\"seq\":");
    write_number(seq, out);
    out.extend_from_slice(b",\"received\":");
    write_time_ms(message.received_ms, out);
    if let Some(radio) = message.radio() {
        out.extend_from_slice(b",\"radio\":");
        out.extend(serde_json::to_vec(&radio).unwrap_or_default());
    }
    out.extend_from_slice(b",\"fields\":");
}

fn write_number(number: Option<u16>, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    out.extend_from_slice(
        number
            .map_or("null", |number| digits.format(number))
            .as_bytes(),
    );
}

fn write_frame(
    catalog: &Catalog,
    message: &Message<'_>,
    kind: Option<&MessageType>,
    out: &mut Vec<u8>,
) -> bool {
    let (network, node, seq) = match message.origin {
        Origin::Device { network, node, seq } => (network, node, seq),
        _ => (0, 0, 0),
    };
    // A frame has no place for the network, so outside the default one its topic must tell.
    let implied = network == 0
        && node != 0
        && kind.is_some_and(|kind| catalog.is_own_topic(kind, NodeId::from(node), message.topic));
    let publish = Publish {
        message: kind.map_or(0, |kind| kind.id),
        qos: QoS::new(message.qos).unwrap_or(QoS::AtMostOnce),
        topic: if implied { "" } else { message.topic },
        payload: message.payload,
    };
    Packet {
        seq,
        node,
        body: Body::Publish(publish),
    }
    .append_to(out)
    .is_ok()
}
