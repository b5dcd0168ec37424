//! Reads the fields that several packets have, and checks MQTT's rules for their values.

use pith_plugin::properties::{self as id, FOREIGN, Properties, Property, Reader, Value};

use super::{Version, Violation};

#[inline]
pub fn packet_id(reader: &mut Reader<'_>) -> Result<u16, Violation> {
    let id = reader.u16()?;
    Violation::protocol("the packet identifier is 0").unless(id != 0)?;
    Ok(id)
}

/// Reads a packet's properties, which may be user properties and those in `allowed`.
pub fn read_properties<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    allowed: &[u8],
) -> Result<Properties<'a>, Violation> {
    if version != Version::V5 {
        return Ok(Properties::default());
    }
    let length = reader.variable()?;
    let bytes = reader.take(length as usize)?;
    let (mut rest, mut seen) = (Reader(bytes), 0u64);
    while !rest.is_empty() {
        let property = Property::read(&mut rest)?;
        if property.id != id::USER {
            Violation::from(FOREIGN).unless(allowed.contains(&property.id))?;
            Violation::protocol("a property appears twice")
                .unless(seen & (1 << property.id) == 0)?;
            Violation::protocol("a property has a value that it may not")
                .unless(is_in_range(&property))?;
            seen |= 1 << property.id;
        }
    }
    Ok(Properties(bytes))
}

fn is_in_range(property: &Property<'_>) -> bool {
    match property.value {
        Value::Number(number) => match property.id {
            id::PAYLOAD_FORMAT | id::REQUEST_PROBLEM_INFO | id::REQUEST_RESPONSE_INFO => {
                number <= 1
            }
            id::RECEIVE_MAXIMUM | id::MAXIMUM_PACKET_SIZE | id::SUBSCRIPTION_ID => number != 0,
            _ => true,
        },
        Value::Text(topic) if property.id == id::RESPONSE_TOPIC => {
            !topic.is_empty() && !topic.contains(['+', '#'])
        }
        _ => true,
    }
}
