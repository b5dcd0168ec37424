//! Imported sets and this crate, against pymavlink.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use pith_compiler::import::import_mavlink;
use pith_mavlink::{Dialect, Packet};
use pith_model::{Catalog, Field, Kind, Reading};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

static DEFINITIONS: LazyLock<PathBuf> =
    LazyLock::new(|| reference(&["definitions"])[0].as_str().unwrap().into());
static ARDUPILOT: LazyLock<Catalog> = LazyLock::new(|| import("ardupilotmega.xml"));

fn reference(arguments: &[&str]) -> Vec<Value> {
    let output = Command::new(Path::new(REPOSITORY).join(".venv/bin/python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference.py"))
        .args(arguments)
        .output()
        .expect("`make test` installs Python's packages in .venv");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn import(file: &str) -> Catalog {
    let text =
        import_mavlink(&DEFINITIONS.join(file), 1000).unwrap_or_else(|errors| panic!("{errors}"));
    pith_compiler::load_str(file, &text).unwrap()
}

/// Compares what a subscriber gets, after a trip as a compact payload. Returns that one's size.
fn compare(packet: &Packet<'_>, expected: &Value) -> usize {
    let (message, mut reading) = (packet.message(), Reading::default());
    assert_eq!(hex::encode(packet.bytes), expected["packet"]);
    assert_eq!(message.name, expected["name"]);
    assert_eq!(
        packet.node(),
        if expected["system"] == 0 {
            json!(256)
        } else {
            expected["system"].clone()
        }
    );

    let (mut payload, mut json) = (Vec::new(), Vec::new());
    assert_eq!(packet.read(&mut reading), Ok(0));
    message.encode(&reading, &mut payload);
    message.decode(&payload, &mut reading).unwrap();
    message.write_json(&reading, &mut json);
    let ours: HashMap<&str, &RawValue> = serde_json::from_slice(&json).unwrap();
    let theirs = expected["fields"].as_object().unwrap();
    assert_eq!(ours.len(), theirs.len());
    for field in &message.fields {
        let (ours, theirs) = (ours[&*field.name].get(), &theirs[&field.name]);
        assert!(
            agree(field, ours, theirs),
            "{}.{}: {ours} against {theirs}",
            message.name,
            field.name
        );
    }
    payload.len()
}

fn agree(field: &Field, ours: &str, theirs: &Value) -> bool {
    match (&field.kind, theirs) {
        (_, Value::Array(theirs)) => {
            let ours: Vec<&RawValue> = serde_json::from_str(ours).unwrap();
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(theirs)
                    .all(|(ours, theirs)| agree(field, ours.get(), theirs))
        }
        // pymavlink gives an array of one element as that element.
        _ if field.is_array() && ours.starts_with('[') => {
            agree(field, ours.trim_matches(['[', ']']), theirs)
        }
        (Kind::Float(float), Value::Object(_)) => match float.bits {
            32 => theirs["bits"] == hex::encode(ours.parse::<f32>().unwrap().to_be_bytes()),
            _ => theirs["bits"] == hex::encode(ours.parse::<f64>().unwrap().to_be_bytes()),
        },
        (kind, _) => {
            let theirs = theirs
                .get(if matches!(kind, Kind::Enum(_)) {
                    "name"
                } else {
                    "number"
                })
                .unwrap_or(theirs);
            serde_json::from_str::<Value>(ours).unwrap() == *theirs
        }
    }
}

#[pith_needs::needs(shared_data)]
#[test]
fn every_recorded_field_equals_pymavlink() {
    let path = format!("{REPOSITORY}/../shared/data/ardupilot.tlog");
    let log = std::fs::read(&path).expect(&path);
    let (dialect, expected) = (Dialect::new(&ARDUPILOT), reference(&["log", &path]));
    let records: Vec<_> = dialect.records(&log).collect();
    assert_eq!((records.len(), expected.len()), (1426, 1426));
    let mut bytes = 0;
    for (record, expected) in records.iter().zip(&expected) {
        assert!((record.time_us as f64 / 1e6 - expected["time"].as_f64().unwrap()).abs() < 1e-5);
        bytes += compare(record.packet.as_ref().unwrap(), expected);
    }
    let mean = bytes as f64 / 1426.0;
    println!("mean compact payload: {mean:.2} B");
    assert!(mean <= 19.5, "{mean}");
}

#[test]
fn every_message_of_the_dialect_equals_pymavlink_in_every_form() {
    let (dialect, expected) = (Dialect::new(&ARDUPILOT), reference(&["random"]));
    let datagram: Vec<u8> = expected
        .iter()
        .flat_map(|each| hex::decode(each["packet"].as_str().unwrap()).unwrap())
        .collect();
    let packets: Vec<_> = dialect.packets(&datagram).map(Result::unwrap).collect();
    assert_eq!(packets.len(), expected.len());
    for (packet, expected) in packets.iter().zip(&expected) {
        compare(packet, expected);
    }
    assert_eq!(
        packets.iter().filter(|packet| packet.header.signed).count(),
        ARDUPILOT.messages().len()
    );
    assert!(
        packets
            .iter()
            .filter(|packet| packet.header.version == 1)
            .count()
            > 100
    );
}

#[test]
fn common_keeps_names_units_enums_and_masks() {
    let catalog = import("common.xml");
    let heartbeat = catalog.by_id(1000).unwrap();
    assert_eq!(heartbeat.topic.to_string(), "nodes/{node}/HEARTBEAT");
    let (Kind::Enum(vehicle), Kind::Integer(mode)) =
        (&heartbeat.fields[0].kind, &heartbeat.fields[2].kind)
    else {
        panic!("{heartbeat:?}");
    };
    assert_eq!(vehicle.name_of(2), Some("MAV_TYPE_QUADROTOR"));
    assert!(
        mode.flags
            .contains(&("MAV_MODE_FLAG_SAFETY_ARMED".into(), 128))
    );
    assert_eq!(catalog.by_name("ATTITUDE").unwrap().fields[1].unit, "rad");
    assert!(catalog.by_name("AHRS2").is_none() && ARDUPILOT.by_name("AHRS2").is_some());
}
