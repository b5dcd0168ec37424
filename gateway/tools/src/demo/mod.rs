//! The simulated rooms of `pith demo`. Each is a real device on the gateway's UDP port, and so is
//! the `tracker`.

mod tracker;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use miette::{IntoDiagnostic, miette};
use pith_access::commands::print;
use pith_model::{Catalog, MessageType, Reading};
use pith_wire::{Publish, QoS};
use serde_json::{Value, json};

use crate::device::{Address, Client, Notice, Settings};
pub use tracker::run_tracker;

const PERIOD: Duration = Duration::from_secs(1);
/// How soon a device notices that it should stop.
const ATTENTION: Duration = Duration::from_millis(100);
const UNHEATED_CELSIUS: f64 = 20.0;

/// Runs rooms 1 to 3 until `stop` is set, and prints the commands that they get. `catalog` must
/// hold the `building` set.
pub fn run_devices(
    gateway: SocketAddr,
    catalog: &Catalog,
    stop: &AtomicBool,
) -> miette::Result<()> {
    let message = |name| {
        catalog
            .by_name(name)
            .ok_or_else(|| miette!("the demo needs {name}"))
    };
    let (climate, thermostat) = (message("room_climate")?, message("thermostat")?);
    let gateway = &Address::Udp(gateway.to_string());
    // Room 1 is in a meeting, and about to be stuffy.
    let rooms = [
        Room::new(1, 960.0, true),
        Room::new(2, 600.0, true),
        Room::new(3, 750.0, false),
    ];
    thread::scope(|scope| {
        let threads =
            rooms.map(|room| scope.spawn(move || room.run(gateway, climate, thermostat, stop)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| miette!("a room failed"))?)
    })
}

struct Room {
    node: u16,
    temperature: f64,
    /// The temperature that the room drifts toward.
    goal: f64,
    co2: f64,
    occupied: bool,
    random: fastrand::Rng,
}

impl Room {
    fn new(node: u16, co2: f64, occupied: bool) -> Self {
        Self {
            node,
            temperature: UNHEATED_CELSIUS + f64::from(node) / 2.0,
            goal: UNHEATED_CELSIUS,
            co2,
            occupied,
            random: fastrand::Rng::with_seed(node.into()),
        }
    }

    fn run(
        mut self,
        gateway: &Address,
        climate: &MessageType,
        thermostat: &MessageType,
        stop: &AtomicBool,
    ) -> miette::Result<()> {
        let mut topic = String::new();
        thermostat.topic.write(self.node, &mut topic);
        let subscriptions = [(topic.as_str(), QoS::AtLeastOnce)];
        let mut client = Client::connect(Settings {
            short: false,
            sealing: None,
            frames_alone: false,
            keeps_session: false,
            sleeps: false,
            first_seq: None,
            gateway,
            node: self.node,
            user: "",
            password: "",
            subscriptions: &subscriptions,
            timeout: Duration::from_secs(10),
        })?;
        let (mut reading, mut bytes) = (Reading::default(), Vec::new());
        let mut due = Instant::now();
        while !stop.load(Ordering::Relaxed) {
            if due <= Instant::now() {
                due = Instant::now() + PERIOD;
                climate
                    .parse_json(self.step().to_string().as_bytes(), &mut reading)
                    .into_diagnostic()?;
                bytes.clear();
                climate.encode(&reading, &mut bytes);
                client.publish(Publish {
                    message: climate.id,
                    qos: QoS::AtLeastOnce,
                    topic: "",
                    payload: &bytes,
                })?;
            }
            client.poll(ATTENTION)?;
            while let Some(notice) = client.next_notice() {
                if let Notice::Message { id, payload } = notice
                    && id == thermostat.id
                {
                    thermostat
                        .decode_known(&payload, &mut reading)
                        .into_diagnostic()?;
                    bytes.clear();
                    thermostat.write_json(&reading, &mut bytes);
                    let command = String::from_utf8_lossy(&bytes);
                    print(format_args!("room {} was told {command}\n", self.node))?;
                    self.obey(&serde_json::from_str(&command).into_diagnostic()?);
                }
            }
        }
        Ok(())
    }

    /// Moves on by one reading. People stay until the air is bad, and come back once it is fresh.
    fn step(&mut self) -> Value {
        self.co2 += if self.occupied { 25.0 } else { -20.0 } + self.noise(5.0);
        self.occupied = self.co2 < if self.occupied { 1150.0 } else { 550.0 };
        self.temperature += (self.goal - self.temperature) / 10.0 + self.noise(0.05);
        json!({
            "time": Timestamp::now().to_string(),
            "temperature": self.temperature,
            "humidity": 30.0 + self.co2 / 100.0 + self.noise(0.3),
            "light": if self.occupied { 450.0 } else { 20.0 } + self.noise(10.0),
            "co2": self.co2,
            "occupied": self.occupied,
        })
    }

    fn obey(&mut self, command: &Value) {
        let target = command["target"].as_f64();
        self.goal = match command["mode"].as_str() {
            Some("heat") => target.unwrap_or(23.0).max(UNHEATED_CELSIUS),
            Some("cool") => target.unwrap_or(18.0).min(UNHEATED_CELSIUS),
            _ => UNHEATED_CELSIUS,
        };
    }

    fn noise(&mut self, most: f64) -> f64 {
        (self.random.f64() * 2.0 - 1.0) * most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meeting_turns_stuffy_at_once_and_again_and_again() {
        let mut room = Room::new(1, 960.0, true);
        let stuffy: Vec<_> = (0..300)
            .map(|_| room.step()["co2"].as_f64().unwrap() > 1000.0)
            .collect();
        assert!(stuffy[2]);
        assert!(stuffy.windows(2).filter(|pair| !pair[0] && pair[1]).count() >= 4);
    }

    #[test]
    fn a_room_follows_its_thermostat() {
        let mut room = Room::new(1, 600.0, true);
        for (command, expected) in [
            (json!({"mode": "heat", "target": 28}), 28.0),
            (json!({"mode": "cool", "target": 12}), 12.0),
            (json!({"mode": "off", "target": null}), UNHEATED_CELSIUS),
        ] {
            room.obey(&command);
            let readings: Vec<_> = (0..60).map(|_| room.step()).collect();
            assert!((readings[59]["temperature"].as_f64().unwrap() - expected).abs() < 0.5);
        }
    }
}
