//! `protoc` reads what `write_proto` writes, with the generated `.proto`.

use std::fs;
use std::process::Command;

use pith_compiler::generate::proto::generate;
use pith_model::{Catalog, MessageType, Reading, Template};

use crate::{random, set_with, shipped_sets};

/// protoc's text form of `payload`, on one line.
fn protoc_decode(catalog: &Catalog, name: &str, payload: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for file in generate(catalog) {
        fs::write(folder.path().join(file.path), file.text).unwrap();
    }
    fs::write(folder.path().join("payload"), payload).unwrap();
    let output = Command::new("protoc")
        .args([&format!("--decode=pith.{name}"), "pith.proto"])
        .current_dir(&folder)
        .stdin(fs::File::open(folder.path().join("payload")).unwrap())
        .output()
        .expect("install protoc, from the package protobuf-compiler");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn via_proto(catalog: &Catalog, message: &str, proto_name: &str, json: &str) -> String {
    let (message, mut reading, mut payload) = (
        catalog.by_name(message).unwrap(),
        Reading::default(),
        Vec::new(),
    );
    message.parse_json(json.as_bytes(), &mut reading).unwrap();
    message.write_proto(&reading, &mut payload);
    protoc_decode(catalog, proto_name, &payload)
}

#[test]
fn every_type_has_its_real_value() {
    let json = r#"{"count":18446744073709551615,"offset":-9223372036854775808,"serial":"9007199254740993",
        "ratio":0.1,"precise":null,"label":"a","blob":"AP8=","state":4294967297,"axes":[-1,0,32767],
        "cells":[3.7,4.201],"at":"2026-01-02T03:04:05.060Z"}"#;
    assert_eq!(
        via_proto(&shipped_sets(), "sample", "Sample", json),
        "count: 18446744073709551615 offset: -9223372036854775808 serial: 9007199254740993 ratio: 0.1 precise: nan \
         label: \"a\" blob: \"\\000\\377\" state: 4294967297 axes: -1 axes: 0 axes: 32767 cells: 3.7 cells: 4.201 \
         at: 1767323045060"
    );
    assert_eq!(
        via_proto(
            &shipped_sets(),
            "thermostat",
            "Thermostat",
            r#"{"mode":"heat","target":21.5}"#
        ),
        "mode: MODE_HEAT target: 21.5"
    );
}

#[test]
fn absent_differs_from_zero_and_from_empty() {
    let fields = "{ name = 'o', type = 'u8', optional = true }, { name = 'a', type = 'string', max_count = 2, optional = true },
        { name = 'later', type = 'bool', since = 2 }";
    let catalog = pith_compiler::load_str("set", &set_with(fields)).unwrap();
    assert_eq!(via_proto(&catalog, "m", "M", "{}"), "");
    assert_eq!(
        via_proto(&catalog, "m", "M", r#"{"o":0,"a":[],"later":false}"#),
        "o: 0 a { } later: false"
    );
    let long = "x".repeat(200);
    assert_eq!(
        via_proto(&catalog, "m", "M", &format!(r#"{{"a":["","{long}"]}}"#)),
        format!("a {{ values: \"\" values: \"{long}\" }}")
    );
}

#[test]
fn keywords_and_colliding_names_compile() {
    let mut text = set_with(
        r#"{ name = "message", type = "enum", values = { option = 1, OPTION = 2, "温" = 3, "o-ption" = 4, unspecified = 5 } },
        { name = "Message", type = "time", description = "a\n} */ \\" },
        { name = "MESSAGE_OPTION", type = "u8", optional = true },
        { name = "foo_bar", type = "u8" }, { name = "fooBar", type = "u8" }, { name = "foo_bar_2", type = "u8" },
        { name = "_", type = "u8", optional = true }, { name = "__", type = "u8", count = 1, optional = true },
        { name = "google", type = "u8", optional = true }, { name = "pith", type = "u8", optional = true },
        { name = "_1", type = "enum", values = { 1 = 1 }, optional = true },
        { name = "a", type = "enum", values = { b_c = 0 }, optional = true },
        { name = "a_b", type = "enum", values = { c = 0 }, optional = true },"#,
    );
    for (name, id) in [
        "M",
        "m_",
        "enum",
        "string",
        "google",
        "_",
        "_1",
        "Timestamp",
    ]
    .into_iter()
    .zip(2..)
    {
        text += &format!("[[message]]\nid = {id}\nname = '{name}'\nfields = []\n");
    }
    let catalog = pith_compiler::load_str("set", &text).unwrap();
    let json =
        r#"{"message":"温","Message":"1970-01-01T00:00:09Z","foo_bar":1,"fooBar":2,"foo_bar_2":3}"#;
    assert_eq!(
        via_proto(&catalog, "m", "M", json),
        "message: MESSAGE_VALUE_3 Message_2: 9 foo_bar: 1 fooBar_2: 2 foo_bar_2_2: 3"
    );
}

#[test]
fn random_readings_leave_protoc_no_unknown_field() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..25 {
        let fields = random::message(&mut rng).fields.clone();
        let message = MessageType::new(1, "m", Template::parse("m", "m").unwrap(), fields);
        let (mut payload, mut catalog) = (Vec::new(), Catalog::default());
        message.write_proto(&random::reading(&mut rng, &message), &mut payload);
        catalog.insert(message).unwrap();
        let text = protoc_decode(&catalog, "M", &payload);
        // protoc shows a field that the .proto does not describe by its number.
        assert!(
            !text.split(' ').any(|word| word
                .strip_suffix(':')
                .is_some_and(|key| key.parse::<u32>().is_ok())),
            "{text}"
        );
    }
}

#[test]
fn objects_are_nested_messages_and_packed_values_are_real() {
    let fields = "{ const = 1, bits = 3 }, { name = 't', type = 'u8', offset = -40 },
        { name = 'cells', max_count = 2, optional = true, fields = [
          { name = 'kind', type = 'enum', values = { gsm = 0, lte = 1 } },
          { name = 'at', fields = [{ name = 'lat', type = 'i8', min = -90, max = 90 }] }] }";
    let catalog = pith_compiler::load_str("set", &crate::packed::packed_set("", fields)).unwrap();
    let json = r#"{"t":-5,"cells":[{"kind":"lte","at":{"lat":-7}}]}"#;
    assert_eq!(
        via_proto(&catalog, "m", "M", json),
        "t: -5 cells { values { kind: KIND_LTE at { lat: -7 } } }"
    );
}
