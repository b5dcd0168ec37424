//! A reading in each of the formats that a subscriber can ask for.

use pith_filter::Format;
use pith_model::{Catalog, MessageType, NodeId, Reading, write_json_string, write_time_ms};
use pith_wire::{Body, Packet, Publish, QoS};

use crate::{Dropped, Origin, broker::Rules, component, message::Message};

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
        Format::Full => write_full(message, kind, reading, out),
        Format::Proto => kind.write_proto(reading, out),
        Format::Frame => return write_frame(catalog, message, kind, out),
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
    let kind = rules
        .schemas
        .decode(message, reading)
        .ok_or(Dropped::Store)?;
    out.clear();
    let fits = write(format, &rules.catalog, message, kind, reading, out);
    fits.then_some(&**out).ok_or(Dropped::TooLarge)
}

fn write_full(message: &Message<'_>, kind: &MessageType, reading: &Reading, out: &mut Vec<u8>) {
    let seq = match message.origin {
        Origin::Device { seq, .. } => Some(seq),
        _ => None,
    };
    out.extend_from_slice(b"{\"message\":");
    write_json_string(&kind.name, out);
    out.extend_from_slice(b",\"node\":");
    write_number(message.node.map(|id| id.node), out);
    if let Some(network) = message.other_network() {
        out.extend_from_slice(b",\"network\":");
        write_number(Some(network), out);
    }
    if let Some(component) = component(kind, message.properties) {
        out.extend_from_slice(b",\"component\":");
        write_number(Some(component.into()), out);
    }
    out.extend_from_slice(b",\"seq\":");
    write_number(seq, out);
    out.extend_from_slice(b",\"received\":");
    write_time_ms(message.received_ms, out);
    out.extend_from_slice(b",\"fields\":");
    kind.write_json(reading, out);
    out.extend_from_slice(b",\"units\":");
    kind.write_units(out);
    out.push(b'}');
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
    kind: &MessageType,
    out: &mut Vec<u8>,
) -> bool {
    let (network, node, seq) = match message.origin {
        Origin::Device { network, node, seq } => (network, node, seq),
        _ => (0, 0, 0),
    };
    // A frame has no place for the network, so outside the default one its topic must tell.
    let implied =
        network == 0 && node != 0 && catalog.is_own_topic(kind, NodeId::from(node), message.topic);
    let publish = Publish {
        message: kind.id,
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
