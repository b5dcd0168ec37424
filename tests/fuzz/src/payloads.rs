//! Payloads as compact bytes, JSON and cells. The Rust device library must agree with the model.

use pith_device::Message;
use pith_model::{MessageType, Reading};

use crate::inputs::CATALOG;

#[allow(warnings)]
mod generated {
    include!(env!("FUZZ_MESSAGES"));
}

/// The first byte picks the message.
pub fn check(input: &[u8]) {
    let Some((&pick, payload)) = input.split_first() else {
        return;
    };
    let mut messages = CATALOG.messages().cycle();
    let message = messages.nth(pick.into()).unwrap();
    exercise(message, payload);

    let taken_by_device = match &*message.name {
        "room_climate" => generated::RoomClimate::decode(payload).is_ok(),
        "thermostat" => generated::Thermostat::decode(payload).is_ok(),
        "sample" => generated::Sample::decode(payload).is_ok(),
        "meter" => generated::Meter::decode(payload).is_ok(),
        "edges" => generated::Edges::decode(payload).is_ok(),
        _ => return,
    };
    let taken = message.decode_known(payload, &mut Reading::default());
    assert_eq!(taken_by_device, taken.is_ok(), "{taken:?}");
}

/// Whatever is read, in whichever form, can be written in each and read again.
pub fn exercise(message: &MessageType, payload: &[u8]) {
    let mut reading = Reading::default();
    if message.decode(payload, &mut reading).is_ok() {
        is_written_back(message, &reading);
    }
    if message.parse_json(payload, &mut reading).is_ok() {
        is_written_back(message, &reading);
    }
    if let Ok(text) = str::from_utf8(payload) {
        let mut builder = message.builder(&mut reading);
        let mut cells = (0..message.fields.len()).zip(text.split(','));
        if cells.all(|(field, cell)| builder.set_text(field, cell).is_ok())
            && builder.finish().is_ok()
        {
            is_written_back(message, &reading);
        }
    }
}

fn is_written_back(message: &MessageType, reading: &Reading) {
    let json_of = |reading: &Reading| {
        let mut json = Vec::new();
        message.write_json(reading, &mut json);
        String::from_utf8(json).unwrap()
    };
    let (json, mut payload, mut again) = (json_of(reading), Vec::new(), Reading::default());
    serde_json::from_str::<serde::de::IgnoredAny>(&json).unwrap();
    message.write_proto(reading, &mut Vec::new());

    message.encode(reading, &mut payload);
    message.decode(&payload, &mut again).unwrap();
    assert_eq!(json_of(&again), json);

    match message.parse_json(json.as_bytes(), &mut again) {
        Ok(()) => assert_eq!(json_of(&again), json),
        // A float that is not finite is written as null, which a required field does not take.
        Err(misfit) => assert!(json.contains("null"), "{json}: {misfit}"),
    }
}
