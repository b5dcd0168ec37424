//! Reads a payload, which repeats a channel byte, a type byte and a value.
//!
//! No length is sent, so nothing after an unknown type can be trusted, and such a payload is
//! refused whole. A channel has each type once, which also bounds the work for one payload.

use pith_plugin::{Decoder, Fields};
use serde_json::Value;

use crate::{
    CayenneLpp,
    types::{self, Layout, Number},
};

impl Decoder for CayenneLpp {
    fn decode(&self, payload: &[u8]) -> Result<Fields, String> {
        if payload.is_empty() {
            return Err("it is empty".into());
        }
        let (mut fields, mut rest) = (Fields::default(), payload);
        while !rest.is_empty() {
            let at = payload.len() - rest.len();
            read_field(&mut rest, &mut fields).map_err(|why| format!("at byte {at}, {why}"))?;
        }
        Ok(fields)
    }
}

fn read_field(rest: &mut &[u8], fields: &mut Fields) -> Result<(), String> {
    let Some(&[channel, code]) = rest.split_off(..2) else {
        return Err("a channel has no type after it".into());
    };
    let (kind, layout) = types::find(code)
        .ok_or_else(|| format!("channel {channel} has the unknown type {code}"))?;
    let (name, wanted, left) = (format!("{kind}_{channel}"), layout.bytes(), rest.len());
    let short = || format!("`{name}` needs {wanted} bytes, and the payload has {left} more");
    let mut bytes = rest.split_off(..wanted).ok_or_else(short)?;
    let is_new = match layout {
        Layout::Single(number) => fields.insert(&name, read(number, &mut bytes), number.unit),
        Layout::Triple(parts) => {
            for (part, number) in parts.iter().filter(|(_, number)| !number.unit.is_empty()) {
                fields
                    .units
                    .insert(format!("{name}.{part}"), number.unit.into());
            }
            let values = parts.map(|(part, number)| (part, read(number, &mut bytes)));
            fields.insert(&name, Value::from_iter(values), "")
        }
    };
    is_new
        .then_some(())
        .ok_or_else(|| format!("`{name}` comes twice; give each value a channel of its own"))
}

/// Takes a number off `bytes`, which must hold it.
fn read(number: Number, bytes: &mut &[u8]) -> Value {
    let own = bytes.split_off(..number.bytes).unwrap_or_default();
    let is_negative = number.is_signed && own.first() >= Some(&0x80);
    let steps = (own.iter()).fold(-i64::from(is_negative), |high, &low| {
        high << 8 | i64::from(low)
    });
    match number.steps {
        1 => steps.into(),
        // Dividing gives the nearest double to the decimal, which multiplying by 0.1 does not.
        per_unit => (steps as f64 / f64::from(per_unit)).into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decode(payload: &str) -> Result<Value, String> {
        let fields = CayenneLpp.decode(&hex::decode(payload.replace(' ', "")).unwrap())?;
        Ok(fields.values.into())
    }

    #[test]
    fn each_layout_gives_its_values() {
        for (payload, expected) in [
            (
                "0367 0110 0567 ffd7",
                json!({"temperature_3": 27.2, "temperature_5": -4.1}),
            ),
            (
                "0000 ff ff01 01",
                json!({"digital_in_0": 255, "digital_out_255": 1}),
            ),
            (
                "0102 8000 0103 7fff",
                json!({"analog_in_1": -327.68, "analog_out_1": 327.67}),
            ),
            (
                "0165 ffff 0166 01",
                json!({"illuminance_1": 65535, "presence_1": 1}),
            ),
            (
                "0168 c7 0173 2797",
                json!({"humidity_1": 99.5, "pressure_1": 1013.5}),
            ),
            (
                "0671 04d2 fb2e 0000",
                json!({"acceleration_6": {"x": 1.234, "y": -1.234, "z": 0.0}}),
            ),
            (
                "0686 0001 ffff 0064",
                json!({"rotation_6": {"x": 0.01, "y": -0.01, "z": 1.0}}),
            ),
            (
                "0188 06765f f2960a 0003e8",
                json!({"position_1": {"latitude": 42.3519, "longitude": -87.9094, "altitude": 10.0}}),
            ),
            (
                "0283 ffffffff 0279 fff6",
                json!({"energy_2": 4_294_967.295, "altitude_2": -10}),
            ),
            (
                "0287 ff8000",
                json!({"colour_2": {"r": 255, "g": 128, "b": 0}}),
            ),
        ] {
            assert_eq!(decode(payload), Ok(expected));
        }
    }

    #[test]
    fn a_payload_that_does_not_decode_is_explained() {
        for (payload, cause) in [
            ("", "it is empty"),
            ("0367 0110 05", "at byte 4, a channel has no type after it"),
            (
                "0367 0110 0509 00",
                "at byte 4, channel 5 has the unknown type 9",
            ),
            (
                "0367 01",
                "at byte 0, `temperature_3` needs 2 bytes, and the payload has 1 more",
            ),
            ("0168 01 0168 02", "at byte 3, `humidity_1` comes twice"),
        ] {
            let error = decode(payload).unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }

    #[test]
    fn a_payload_decodes_only_when_it_is_cut_between_values() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut payload, mut ends) = (Vec::new(), Vec::new());
        for (code, (_, layout)) in (0..=255).filter_map(|code| Some((code, types::find(code)?))) {
            payload.extend([random.u8(..), code]);
            payload.extend((0..layout.bytes()).map(|_| random.u8(..)));
            ends.push(payload.len());
        }
        for length in 0..=payload.len() {
            let count = CayenneLpp
                .decode(&payload[..length])
                .map(|it| it.values.len());
            assert_eq!(
                count.ok(),
                ends.binary_search(&length).ok().map(|at| at + 1)
            );
        }
    }
}
