//! The demo's tracker, which sleeps between its fixes and has no session.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, miette};
use pith_access::commands::print;
use pith_model::{Catalog, Reading};
use pith_wire::{Publish, QoS};
use serde_json::{Value, json};

use super::ATTENTION;
use crate::device::{Address, Waker};

const NODE: u16 = 4;
/// The demo runs fast: this stands for one of the tracker's minutes.
const MINUTE: Duration = Duration::from_secs(1);
const FIRST_INTERVAL_MINUTES: u32 = 3;

/// Runs the tracker until `stop` is set, and prints the commands that it gets. `catalog` must hold
/// the `tracker` set.
pub fn run_tracker(
    gateway: SocketAddr,
    catalog: &Catalog,
    stop: &AtomicBool,
) -> miette::Result<()> {
    let message = |name| (catalog.by_name(name)).ok_or_else(|| miette!("the demo needs {name}"));
    let (fix, interval) = (message("fix")?, message("interval")?);
    let gateway = Address::Udp(gateway.to_string());
    let mut waker = Waker::new(&gateway, NODE, None, Duration::from_secs(10));
    let (mut reading, mut minutes) = (Reading::default(), FIRST_INTERVAL_MINUTES);
    for step in 0.. {
        let (json, mut payload, mut told) = (position(step).to_string(), Vec::new(), Vec::new());
        (fix.parse_json(json.as_bytes(), &mut reading)).into_diagnostic()?;
        fix.encode(&reading, &mut payload);
        let publish = Publish {
            message: fix.id,
            qos: QoS::AtLeastOnce,
            topic: "",
            payload: &payload,
        };
        waker.wake(Some(publish), |command| {
            let is_known = command.message == interval.id
                && interval.decode_known(command.payload, &mut reading).is_ok();
            if is_known {
                let mut json = Vec::new();
                interval.write_json(&reading, &mut json);
                told.push(json);
            }
            is_known
        })?;
        for command in told {
            let text = String::from_utf8_lossy(&command);
            print(format_args!("tracker {NODE} woke, and was told {text}\n"))?;
            let command: Value = serde_json::from_str(&text).into_diagnostic()?;
            minutes = (command["minutes"].as_u64()).map_or(minutes, |it| it.max(1) as u32);
        }
        let wakes_at = Instant::now() + MINUTE * minutes;
        while Instant::now() < wakes_at {
            if stop.load(Ordering::Relaxed) {
                return Ok(());
            }
            thread::sleep(ATTENTION);
        }
    }
    Ok(())
}

/// The tracker drives round the former airfield of Tempelhof.
fn position(step: u32) -> Value {
    let (north, east) = (f64::from(step) / 10.0).sin_cos();
    json!({
        "lat": 52.473 + 0.006 * north,
        "lon": 13.403 + 0.012 * east,
        "altitude": 48,
        "speed": 18,
        "battery": 100 - step / 50 % 100,
        "moving": true,
    })
}
