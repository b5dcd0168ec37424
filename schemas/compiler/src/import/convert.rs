//! A MAVLink message as a message type. Values stay as MAVLink has them: nothing is scaled.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crc::{CRC_16_MCRF4XX, Crc};
use pith_model::{Enumeration, Field, Float, Integer, Kind, Mavlink, MessageType, Shape, Template};

use super::xml;

pub(super) fn message(
    message: &xml::Message,
    id: u16,
    enums: &HashMap<String, xml::Enum>,
) -> MessageType {
    // Dialects append extensions one by one, so each is a version of its own.
    let mut since = 1;
    let fields = message.fields.iter().map(|definition| {
        since += u32::from(definition.extension);
        Field {
            since,
            ..field(definition, enums)
        }
    });
    let topic = Template::parse(Template::DEFAULT, &message.name)
        .expect("a valid name fits the default topic");
    let mut converted = MessageType::new(id, &message.name, topic, Vec::from_iter(fields));
    converted.description = message.description.clone();
    converted.mavlink = Some(Mavlink {
        id: message.id,
        crc_extra: crc_extra(message),
    });
    converted
}

fn field(definition: &xml::Field, enums: &HashMap<String, xml::Enum>) -> Field {
    let xml::Field { bits, count, .. } = *definition;
    let enumeration = (definition.enum_name.as_ref()).and_then(|name| enums.get(name));
    let kind = match definition.type_name {
        "char" => Kind::String {
            max_len: Some(count.unwrap_or(1).into()),
        },
        "float" | "double" => Kind::Float(Float {
            bits,
            min: None,
            max: None,
        }),
        name if name.starts_with("int") => Kind::Integer(Integer::new(true, bits)),
        _ => unsigned(definition, enumeration),
    };
    Field {
        description: definition.description.clone(),
        unit: definition.unit.clone(),
        shape: match count {
            Some(count) if definition.type_name != "char" => Shape::Fixed(count.into()),
            _ => Shape::Single,
        },
        mavlink_bits: matches!(kind, Kind::Enum(_)).then_some(bits),
        invalid: invalid(definition, &kind, enumeration),
        ..Field::new(&definition.name, kind)
    }
}

/// The wire value that the `invalid` attribute names. NaN needs none, since it is null anyway.
fn invalid(definition: &xml::Field, kind: &Kind, enumeration: Option<&xml::Enum>) -> Option<i128> {
    let text = definition.invalid.as_deref()?.trim();
    // `[x]` speaks of every element. `[x:]` and `[x,y]` speak of some, and give no number below.
    let text = text.trim_start_matches('[').trim_end_matches(']');
    let named = || {
        let mut entries = enumeration?.entries.iter();
        entries.find_map(|(&number, name)| (name == text).then_some(number.into()))
    };
    let number = whole_number(text)
        .or_else(|| c_limit(text))
        .or_else(named)?;
    let span = 1_i128 << definition.bits;
    // A sender's C casts the constant to the field's type, so that -1 becomes 255 in a byte.
    let cast = |least: i128| {
        (-span / 2..span)
            .contains(&number)
            .then(|| (number - least).rem_euclid(span) + least)
    };
    match kind {
        Kind::Integer(integer) => cast(integer.min),
        Kind::Enum(_) => cast(0),
        // A quaternion is invalid only if all of it is zero; one zero in it is a reading.
        Kind::Float(_) if number == 0 && definition.count.is_some() => None,
        Kind::Float(_) => (number.abs() <= 1 << f32::MANTISSA_DIGITS).then_some(number),
        _ => None,
    }
}

fn whole_number(text: &str) -> Option<i128> {
    let text = text.strip_suffix(".0").unwrap_or(text);
    match text.strip_prefix('-') {
        Some(digits) => xml::parse_number(digits).map(|number| -i128::from(number)),
        None => xml::parse_number(text).map(i128::from),
    }
}

/// A constant of C's `stdint.h`, such as `UINT16_MAX`.
fn c_limit(text: &str) -> Option<i128> {
    let (name, end) = text.split_once('_')?;
    let (sign, bits) = name.split_once("INT")?;
    let bits = bits
        .parse()
        .ok()
        .filter(|it| [8, 16, 32, 64].contains(it))?;
    let (least, most) = Integer::new(sign.is_empty(), bits).type_range();
    match (sign, end) {
        ("" | "U", "MIN") => Some(least),
        ("" | "U", "MAX") => Some(most),
        _ => None,
    }
}

/// Enums are open, because vehicles send numbers that their dialect does not list.
fn unsigned(definition: &xml::Field, enumeration: Option<&xml::Enum>) -> Kind {
    let mut integer = Integer::new(false, definition.bits);
    let Some(enumeration) = enumeration else {
        return Kind::Integer(integer);
    };
    let mut seen = HashSet::new();
    let names: Vec<_> = (enumeration.entries.range(..=integer.max as u64))
        .filter(|&(_, name)| seen.insert(name))
        .map(|(&number, name)| (name.clone(), number))
        .collect();
    if enumeration.bitmask || definition.bitmask || names.is_empty() {
        integer.flags = names;
        return Kind::Integer(integer);
    }
    Kind::Enum(Enumeration::new(names, true))
}

/// A checksum of the name and of the fields before the extensions, in wire order.
fn crc_extra(message: &xml::Message) -> u8 {
    const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MCRF4XX);
    let mut fields: Vec<_> = message
        .fields
        .iter()
        .filter(|field| !field.extension)
        .collect();
    fields.sort_by_key(|field| Reverse(field.bits));
    let mut signature = format!("{} ", message.name).into_bytes();
    for field in fields {
        signature.extend(format!("{} {} ", field.type_name, field.name).bytes());
        signature.extend(field.count);
    }
    let [high, low] = CRC.checksum(&signature).to_be_bytes();
    high ^ low
}
