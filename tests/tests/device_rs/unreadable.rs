//! A device refuses a command that it cannot read, and takes none while it only publishes.

use pith_device::{Connect, Device, Event, Memory, Message, QoS, Seed, Settings, Transport};
use pith_tests::prelude::*;

use crate::messages::{Thermostat, ThermostatMode};

const COMMANDS: &str = "rooms/7/thermostat";

/// Runs a device until it is idle and has had an event whose debug form starts with `last`. It
/// cannot read the mode `cool`. If `listens`, it subscribes once it is first connected.
fn boot(gateway: &Gateway, seed: u32, listens: bool, last: &str) -> Vec<String> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(gateway.compact()).unwrap();
    (socket.set_read_timeout(Some(Duration::from_millis(20)))).unwrap();
    let mut settings = Settings::new(7, Transport::Datagram);
    settings.protocol.session = Some(Connect {
        clean_start: !listens,
        keep_alive_s: 60,
        ..Connect::default()
    });
    settings.protocol.can_read =
        |it| Thermostat::decode(it.payload).is_ok_and(|it| it.mode != ThermostatMode::Cool);
    let mut memory = Memory::<128, 512, 16>::EMPTY;
    let send = |bytes: &[u8]| drop(socket.send(bytes));
    let mut device = Device::new(settings, &mut memory, Seed(seed), send).unwrap();
    let (started, mut events) = (Instant::now(), Vec::<String>::new());
    let mut has_asked = false;
    while !(device.is_idle() && events.iter().any(|it| it.starts_with(last))) {
        assert!(started.elapsed() < PATIENCE, "{events:?}");
        let (now, mut datagram) = (started.elapsed().as_millis() as u64, [0; 128]);
        let mut note = |event: Event| events.push(format!("{event:?}"));
        device.poll(now, &mut note);
        if let Ok(len) = socket.recv(&mut datagram) {
            device.receive(now, &datagram[..len], &mut note).unwrap();
        }
        if device.is_connected() && !std::mem::replace(&mut has_asked, true) {
            let asked = match listens {
                true => device.subscribe(now, &[(COMMANDS, QoS::ExactlyOnce)]),
                false => device.publish_bytes(now, "notes/7", b"hello", QoS::AtLeastOnce),
            };
            asked.unwrap();
        }
    }
    device.disconnect(0);
    events
}

fn command(operator: &mut Client, mode: &str) {
    let (topic, json) = (
        format!("$confirm/{mode}/600/{COMMANDS}"),
        format!(r#"{{"mode":"{mode}"}}"#),
    );
    operator.publish(Publish::new(&topic, json).qos(1));
}

#[test]
fn waiting_commands_outlast_a_publisher_and_an_unreadable_one_fails() {
    let gateway = Gateway::start("");
    let mut operator = gateway.client("operator");
    operator.subscribe("$outcome/#", 1);
    boot(&gateway, 1000, true, "Subscribed");
    command(&mut operator, "cool");
    command(&mut operator, "heat");

    let events = boot(&gateway, 2000, false, "Published");
    assert_eq!(events.len(), 2, "{events:?}");
    let events = boot(&gateway, 3000, true, "Message");
    assert!(events.iter().any(|it| it.starts_with("Unreadable")));
    let mut outcomes = [(); 2]
        .map(|()| operator.message())
        .map(|it| format!("{} {}", it.topic, it.text()));
    outcomes.sort();
    assert_eq!(
        outcomes,
        ["$outcome/cool failed", "$outcome/heat delivered"]
    );
}
