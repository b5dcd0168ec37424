//! User properties among a message's MQTT 5 properties, for adapters that are not MQTT.

use bytes::{Buf, BufMut};
use pith_model::{Mavlink, MessageType};

const PAYLOAD_FORMAT: u8 = 0x01;
const USER: u8 = 0x26;

/// Each name and value, in order.
pub fn user_properties(mut properties: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        loop {
            // Besides these two, only strings and binary data travel with a message.
            match properties.try_get_u8().ok()? {
                USER => return Some((text(&mut properties)?, text(&mut properties)?)),
                PAYLOAD_FORMAT => properties.split_off(..1)?,
                _ => chunk(&mut properties)?,
            };
        }
    })
}

/// The MAVLink component that sent a reading, which its properties name.
#[inline]
pub fn component(kind: &MessageType, properties: &[u8]) -> Option<u8> {
    kind.mavlink?;
    let (_, id) = user_properties(properties).find(|&(name, _)| name == Mavlink::COMPONENT)?;
    id.parse().ok()
}

/// What an MQTT string cannot hold is left out.
pub fn write_user_property(name: &str, value: &str, properties: &mut Vec<u8>) {
    properties.push(USER);
    for text in [name, value] {
        let text = text[..text.floor_char_boundary(u16::MAX.into())].replace(char::is_control, "");
        properties.put_u16(text.len() as u16);
        properties.extend_from_slice(text.as_bytes());
    }
}

fn chunk<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..length.into())
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(chunk(rest)?).ok()
}
