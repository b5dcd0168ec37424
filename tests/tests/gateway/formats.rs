//! The four formats of a message.

use crate::support::*;

const FORMATS: [&str; 4] = ["json", "full", "proto", "frame"];

#[test]
fn one_reading_comes_as_json_with_its_details_and_as_a_frame() {
    let gateway = Gateway::start("");
    let [mut json, mut full, mut frame] = ["json", "full/$where/co2 > 1", "frame"]
        .map(|format| subscriber(&gateway, &format!("$as/{format}/rooms/+/climate")));
    let sent = Frame::publish(7, 41, CLIMATE, 1, "", &climate(700));
    sensor(&gateway, 7).complete(&sent);

    let message = json.message();
    assert_eq!(message.topic, "$as/json/rooms/7/climate");
    assert_eq!(message.text(), climate_json(700));
    assert_eq!(frame.message().payload, sent.to_bytes());

    let message = full.message();
    assert_eq!(message.topic, "$as/full/$where/co2 > 1/rooms/7/climate");
    let received = message.json()["received"].as_str().unwrap().to_owned();
    let age = jiff::Timestamp::now().duration_since(received.parse().unwrap());
    assert!((0..60).contains(&age.as_secs()), "{received}");
    let expected = json!({
        "message": "room_climate",
        "node": 7,
        "seq": 41,
        "received": received,
        "fields": serde_json::from_str::<Value>(&climate_json(700)).unwrap(),
        "units": {"temperature": "°C", "humidity": "%", "light": "lx", "co2": "ppm"},
    });
    assert_eq!(message.json(), expected);
}

#[test]
fn python_reads_protobuf_by_the_generated_definition() {
    let gateway = Gateway::start("");
    let mut generate = gateway.command();
    generate.words("schema generate --lang proto --out proto --schemas");
    succeed(generate.arg(schema_sets()));

    // Protobuf's JSON quotes 64-bit integers, and leaves out what is absent.
    let room = json!({
        "time": "1700000000", "temperature": 21.5, "humidity": 40.25,
        "light": 300.0, "co2": 700.0, "occupied": true,
    });
    let every_type = json!({
        "count": "18446744073709551615", "offset": "-5", "serial": "18446744073709551615",
        "ratio": 0.5, "precise": -2.5, "label": "北 hall", "blob": "ACE=", "state": "300",
        "axes": [-1, 1, 2], "cells": [0.007], "at": "1500",
    });
    let mut client = subscriber(&gateway, "$as/proto/#");
    let mut device = sensor(&gateway, 7);
    for (id, name, payload, expected) in [
        (CLIMATE, "RoomClimate", climate(700), room),
        (
            THERMOSTAT,
            "Thermostat",
            HEAT.to_vec(),
            json!({"mode": "MODE_HEAT", "target": 21.5}),
        ),
        (
            METER,
            "Meter",
            vec![1, 3, 0],
            json!({"litres": 3, "pressure": 0}),
        ),
        (
            SAMPLE,
            "Sample",
            sample(u64::MAX, 0.5, -2.5, 300),
            every_type,
        ),
    ] {
        device.publish(id, 1, "", &payload);
        let mut read = script("read_protobuf.py");
        read.arg(gateway.dir().join("proto")).arg(name);
        let printed = succeed(read.arg(hex::encode(client.message().payload)));
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), expected);
    }
}

#[test]
fn a_payload_without_a_schema_is_the_same_in_every_format() {
    let gateway = Gateway::start("");
    let mut clients = FORMATS.map(|format| subscriber(&gateway, &format!("$as/{format}/plain")));
    gateway
        .client("sender")
        .publish(sure("plain", b"\x00\xff{"));
    for client in &mut clients {
        assert_eq!(client.message().payload, b"\x00\xff{");
    }
}

#[test]
fn a_retained_message_comes_in_the_format_asked_for() {
    let gateway = Gateway::start("");
    let command = sure("rooms/7/thermostat", HEAT_JSON).retain();
    gateway.client("operator").publish(command);
    let payload = subscriber(&gateway, "$as/frame/rooms/#").message().payload;
    let (frame, _) = Frame::parse(&payload).unwrap();
    assert_eq!((frame.id, frame.content().1), (THERMOSTAT, HEAT));
    let full = subscriber(&gateway, "$as/full/rooms/#").message().json();
    assert_eq!(full["fields"], json!({"mode": "heat", "target": 21.5}));
}
