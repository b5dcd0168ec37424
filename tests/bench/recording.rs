//! The office recording as frames, and as the JSON that they must become.
//!
//! It shares no code with the gateway's codec, so that the check means something.

use std::fs;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use pith_tests::compact::{Frame, varint, zigzag};
use pith_tests::shared;

use crate::load::{Load, Script};

pub const TOPIC: &str = "rooms/7/climate";
const NODE: u16 = 7;
const ROOM_CLIMATE: u16 = 1;

pub struct Recording {
    pub frames: Vec<Vec<u8>>,
    pub json: Vec<Vec<u8>>,
}

impl Recording {
    /// One publisher of the frames, to one subscriber.
    pub fn as_frames(&self) -> Load {
        Load {
            scripts: vec![Script::compact(TOPIC, &self.frames, self.json.clone())],
            subscribers: 1,
            qos: 0,
        }
    }

    pub fn as_json(&self) -> Load {
        Load {
            scripts: vec![Script::mqtt(TOPIC, 0, self.json.clone())],
            subscribers: 1,
            qos: 0,
        }
    }
}

/// `None` where the recording is absent.
pub fn read() -> Option<Recording> {
    let path = shared("data/occupancy-training.csv");
    let skip = |error: &_| println!("  skipped: {}: {error}", path.display());
    let text = fs::read_to_string(&path).inspect_err(skip).ok()?;
    let (frames, json) = (0..).zip(text.lines().skip(1)).map(reading).unzip();
    Some(Recording { frames, json })
}

fn reading((seq, row): (u16, &str)) -> (Vec<u8>, Vec<u8>) {
    let cells: Vec<_> = row.split(',').collect();
    let [_, date, temperature, humidity, light, co2, _, occupied] = cells[..] else {
        panic!("not a row of the recording: {row}");
    };
    let date: DateTime = date.trim_matches('"').parse().unwrap();
    let time = TimeZone::UTC.to_timestamp(date).unwrap();
    let [temperature, humidity, light, co2] =
        [(temperature, 2), (humidity, 2), (light, 1), (co2, 1)].map(scaled);
    let occupied = occupied == "1";
    let payload = [
        varint(time.as_second() as u64),
        zigzag(temperature.0 as i64),
        varint(humidity.0),
        varint(light.0),
        varint(co2.0),
        vec![occupied.into()],
    ];
    let json = format!(
        r#"{{"time":"{time}","temperature":{},"humidity":{},"light":{},"co2":{},"occupied":{occupied}}}"#,
        temperature.1, humidity.1, light.1, co2.1
    );
    let frame = Frame::publish(NODE, seq, ROOM_CLIMATE, 0, "", &payload.concat());
    (frame.to_bytes(), json.into())
}

/// The steps on the wire, and the value that they stand for.
fn scaled((cell, decimals): (&str, i32)) -> (u64, f64) {
    let factor = 10f64.powi(decimals);
    let steps = (cell.parse::<f64>().unwrap() * factor).round();
    (steps as u64, steps / factor)
}
