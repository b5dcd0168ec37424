//! A room's sensor: a reading each second, and commands to its thermostat.
//!
//! `cargo run -p pith-device --example room -- 127.0.0.1:7883`

// In your own program this is the generated crate, `pith_messages`.
#[allow(dead_code)]
#[rustfmt::skip]
mod messages;

use std::net::UdpSocket;
use std::time::{Duration, Instant, UNIX_EPOCH};

use messages::{RoomClimate, Thermostat};
use pith_device::{
    Connect, Device, Event, Memory, Message, QoS, Sampler, Seed, Settings, Transport,
};

const NODE: u16 = 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(
        std::env::args()
            .nth(1)
            .ok_or("name the gateway, as HOST:PORT")?,
    )?;

    let commands = Thermostat::filter::<32>(NODE).ok_or("the filter is too long")?;
    let subscriptions = [(commands.as_str(), QoS::AtLeastOnce)];
    let mut settings = Settings::new(NODE, Transport::Datagram);
    settings.protocol.short = true;
    // The generated crate's `Settings` does this by itself, for all of its messages.
    settings.protocol.can_read = |it| it.message == Thermostat::ID && Thermostat::fits(it.payload);
    settings.protocol.subscriptions = &subscriptions;
    settings.protocol.session = Some(Connect {
        keep_alive_s: 30,
        ..Connect::default()
    });

    let mut memory = Memory::<128, 512, 16>::EMPTY;
    let seed = Seed(UNIX_EPOCH.elapsed()?.subsec_nanos());
    let mut device = Device::new(settings, &mut memory, seed, |bytes| {
        drop(socket.send(bytes))
    })?;

    let started = Instant::now();
    let now = || started.elapsed().as_millis() as u64;
    let mut sampler = Sampler::new(now(), 1000);
    let mut datagram = [0; 1200];
    loop {
        if sampler.is_due(now()) {
            let reading = RoomClimate {
                time: UNIX_EPOCH.elapsed()?.as_secs(),
                temperature: 23.18,
                humidity: 27.27,
                light: 426.0,
                co2: 721.3,
                occupied: true,
            };
            if let Err(error) = device.publish(now(), &reading, QoS::AtLeastOnce) {
                eprintln!("a reading is dropped: {error}");
            }
        }
        device.poll(now(), report);
        let wake_at = device.wake_at().unwrap_or(u64::MAX).min(sampler.next_at());
        let wait_ms = wake_at.saturating_sub(now()).max(1);
        socket.set_read_timeout(Some(Duration::from_millis(wait_ms)))?;
        if let Ok(len) = socket.recv(&mut datagram) {
            device.receive(now(), &datagram[..len], report)?;
        }
    }
}

fn report(event: Event) {
    match event {
        Event::Message { publish, .. } => {
            if let Some(Ok(command)) = Thermostat::from_publish(&publish) {
                println!("{command:?}");
            }
        }
        event => eprintln!("{event:?}"),
    }
}
