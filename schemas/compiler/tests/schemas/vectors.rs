//! The payloads of the wire vectors.

use pith_model::Reading;
use pith_wire::{Body, Frame};
use serde_json::Value;

use crate::{json_of, payload_of, repository, shipped_sets};

fn vectors(kind: &str) -> Vec<Value> {
    let text = std::fs::read(repository().join("adapters/wire-vectors.json")).unwrap();
    let all: Value = serde_json::from_slice(&text).unwrap();
    all[kind].as_array().unwrap().clone()
}

fn id_and_payload(vector: &Value) -> (u16, Vec<u8>) {
    let bytes = hex::decode(vector["hex"].as_str().unwrap()).unwrap();
    match Frame::parse(&bytes).unwrap().packet().unwrap().body {
        Body::Publish(publish) => (publish.message, publish.payload.into()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn publishes_give_their_json_and_back() {
    let vectors = vectors("publish");
    let (catalog, mut reading) = (shipped_sets(), Reading::default());
    assert!(vectors.len() >= 8);
    for vector in &vectors {
        let (id, payload) = id_and_payload(vector);
        let (message, json) = (catalog.by_id(id).unwrap(), vector["json"].as_str().unwrap());
        assert_eq!(message.decode(&payload, &mut reading), Ok(0));
        assert_eq!(json_of(message, &reading), json);
        assert_eq!(payload_of(message, &reading), payload);

        message.parse_json(json.as_bytes(), &mut reading).unwrap();
        // JSON shows infinity as null, which reads back as NaN.
        let expected = hex::encode(&payload).replace("7ff0000000000000", "7ff8000000000000");
        assert_eq!(
            hex::encode(payload_of(message, &reading)),
            expected,
            "{}",
            vector["name"]
        );
    }
}

#[test]
fn misfits_name_the_field_the_value_and_the_rule() {
    let vectors = vectors("rejected");
    let catalog = shipped_sets();
    let details: Vec<_> = vectors
        .iter()
        .filter(|vector| vector["reason"] == "schema")
        .map(id_and_payload)
        .map(|(id, payload)| {
            catalog
                .by_id(id)
                .unwrap()
                .decode(&payload, &mut Reading::default())
                .unwrap_err()
                .detail
        })
        .collect();
    assert_eq!(
        details,
        [
            "temperature is 85.01, above its max of 85",
            "occupied is 2, but a bool is 0 or 1",
            "occupied is cut short: the payload may end only after a whole group of fields",
            "the payload has 1 byte left over after the last field, and room_climate is not extensible",
            "mode is 7, which is not among its values: off, heat, cool",
            "the presence bitmap before mode ends in 0x02, but its spare bits, from bit 1 up, must be 0",
            "litres is invalid: a varint ends in a needless zero byte",
            "litres is 4294967296, above 4294967295, the most that its type u32 holds",
        ]
    );
}

#[test]
fn a_warm_reading_allocates_nothing() {
    let json = br#"{"count":1,"offset":-2,"serial":"3","ratio":0.1,"precise":-2.5,"label":"north","blob":"AP8Q",
        "state":"busy","axes":[-1,0,7],"cells":[3.7,4.201],"at":"2026-01-02T03:04:05.060Z"}"#;
    let catalog = shipped_sets();
    let message = catalog.by_name("sample").unwrap();
    let (mut reading, mut payload, mut out) = (Reading::default(), Vec::new(), Vec::new());
    let mut every_way = || {
        payload.clear();
        out.clear();
        message.parse_json(json, &mut reading).unwrap();
        message.encode(&reading, &mut payload);
        message.decode(&payload, &mut reading).unwrap();
        message.write_json(&reading, &mut out);
        message.write_proto(&reading, &mut out);
        assert!(catalog.owner_of("nodes/7/sample").is_some());
    };
    assert!(allocation_counter::measure(&mut every_way).count_total > 0);
    assert_eq!(allocation_counter::measure(&mut every_way).count_total, 0);
}
