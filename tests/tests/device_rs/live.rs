//! A device and the real gateway, in every form and at every QoS, over every link.

use pith_device::{Batch, Code, Error, Event, Message, QoS, SendError, Transport};

use crate::messages::*;
use crate::ports::*;
use crate::rig::*;
use crate::support::*;

const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    Short,
    Sealed,
}

fn small(transport: Transport, filter: &str) -> Firmware {
    Firmware {
        transport,
        largest_body: None,
        frame_limit: 128,
        ..Firmware::new(vec![&*filter.to_owned().leak()].leak())
    }
}

#[track_caller]
fn next_command(rig: &mut Rig) -> (QoS, Thermostat) {
    let publish = rig.next_message();
    (
        publish.qos,
        Thermostat::from_publish(&publish).unwrap().unwrap(),
    )
}

fn exchange(gateway: &Gateway, transport: Transport, port: impl Fn() -> File) {
    for (node, form) in (7..).zip([Form::Plain, Form::Short, Form::Sealed]) {
        let filter = Thermostat::filter::<32>(node).unwrap();
        let firmware = Firmware {
            node,
            short: form == Form::Short,
            key: (form == Form::Sealed).then(|| add_device(gateway, &node.to_string())),
            ..small(transport, &filter)
        };
        let mut client = gateway.client("reader").subscribed("rooms/+/climate", 2);
        let mut rig = Rig::over(port(), firmware);
        for qos in LEVELS {
            let seq = rig.publish(&CLIMATE, qos);
            rig.settle();
            if qos != QoS::AtMostOnce {
                rig.expect_published(seq, Code::SUCCESS);
            }
            assert_eq!(rig.events, []);
            let message = client.message();
            assert_eq!(message.topic, format!("rooms/{node}/climate"));
            assert_eq!(message.qos, qos as u8);
            let expected = r#"{"time":"2015-02-04T17:51:00Z","temperature":23.18,"humidity":27.27,"light":426,"co2":721.3,"occupied":true}"#;
            assert_eq!(message.text(), expected, "{form:?}");

            client
                .publish(Publish::new(&filter, r#"{"mode":"cool","target":18.3}"#).qos(qos as u8));
            let command = Thermostat {
                mode: ThermostatMode::Cool,
                target: Some(18.3),
            };
            assert_eq!(next_command(&mut rig), (qos, command));

            if form != Form::Plain {
                let sent = send_batch(&mut rig, qos);
                let arrived: Vec<_> = sent
                    .iter()
                    .map(|_| client.message().json()["co2"].take())
                    .collect();
                assert_eq!(json!(arrived), json!(sent));
            }
        }
        assert!(client.drain().is_empty() && rig.messages.is_empty());
    }
}

/// Sends readings that need several frames of the device's size, and returns their CO2.
fn send_batch(rig: &mut Rig, qos: QoS) -> Vec<u32> {
    let mut rng = Rng::with_seed(qos as u64);
    let values: Vec<_> = (0..100).map(|_| rng.u32(..100_000)).collect();
    let mut batch = Batch::<100, 2000>::new(60_000);
    for &co2 in &values {
        let co2 = co2.into();
        batch
            .push(rig.now(), &RoomClimate { co2, ..CLIMATE })
            .unwrap();
    }
    let mut frames = 0;
    rig.run_until(|rig| {
        if !batch.is_empty() {
            match rig.device.publish_batch(rig.now(), &mut batch, qos) {
                Err(Error::Send(SendError::Busy)) => {}
                queued => frames += queued.map(|_| 1).unwrap(),
            }
        }
        batch.is_empty() && rig.device.is_idle()
    });
    // At QoS 0 the device is idle before the rig has passed its last frame on.
    rig.settle();
    assert!((2..=5).contains(&frames), "{frames}");
    let is_accepted = |it| matches!(it, Event::Published { code, .. } if code == Code::SUCCESS);
    assert!(rig.events.drain(..).all(is_accepted));
    values
}

#[test]
fn over_udp_and_tcp() {
    for transport in [Transport::Datagram, Transport::Stream] {
        let gateway = Gateway::start("");
        exchange(&gateway, transport, || dial(&gateway, transport));
    }
}

#[test]
fn over_a_serial_line() {
    let (end, _other, path) = cable();
    let gateway = Gateway::start(&format!(
        "[[compact.serial]]\npath = '{path}'\nbaud = 57600\n"
    ));
    exchange(&gateway, Transport::Serial, || end.try_clone().unwrap());
}

#[test]
fn a_device_outlasts_a_gateway_that_is_killed() {
    let mut gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, small(Transport::Stream, COMMAND));
    gateway.kill();
    rig.device.link_lost(rig.now());
    let seq = rig.publish(&CLIMATE, QoS::ExactlyOnce);

    gateway.restart();
    let mut client = gateway.client("reader").subscribed("rooms/7/climate", 2);
    rig.redial(&gateway);
    rig.device.link_opened(rig.now());
    rig.run_until(|rig| rig.subacks == 2 && rig.device.is_idle());
    rig.expect_published(seq, Code::SUCCESS);
    assert_eq!((rig.events.len(), client.drain().len()), (0, 1));
    client.publish(sure(COMMAND, r#"{"mode":"off"}"#));
    assert_eq!(next_command(&mut rig).1.mode, ThermostatMode::Off);
}

#[test]
fn the_gateway_fills_in_the_name_that_a_device_subscribes_with() {
    let set = fs::read_to_string(schema_sets().join("building.toml")).unwrap();
    let builder = Gateway::builder().file("named.toml", set.replace("{node}", "{name}"));
    let gateway = builder.schemas(&["named.toml"]).start();
    let firmware = Firmware {
        key: Some(add_device(&gateway, "7 --name hall")),
        ..small(Transport::Datagram, "rooms/{name}/thermostat")
    };
    let mut rig = Rig::new(&gateway, firmware);
    let mut client = gateway.client("writer");
    for (room, mode) in [("attic", "cool"), ("hall", "heat")] {
        let topic = format!("rooms/{room}/thermostat");
        client.publish(Publish::new(&topic, json!({ "mode": mode }).to_string()).qos(1));
    }
    assert_eq!(next_command(&mut rig).1.mode, ThermostatMode::Heat);
}
