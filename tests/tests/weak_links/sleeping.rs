use pith_tests::prelude::*;
use pith_wire::QoS;

use crate::unit::{Setup, Told, Unit, new_key, word};

const SLEEPS: u8 = 4;

/// Pings, answers what comes, and gives the commands that came before the PONG.
fn commands_before_the_pong(device: &mut Device) -> Vec<String> {
    let ping = Frame::control(7, device.next_seq(), Control::Ping, &[]);
    device.send(&ping);
    let mut commands = Vec::new();
    loop {
        let frame = device.recv();
        if frame.is(Control::Pong) {
            commands.dedup();
            return commands;
        } else if frame.is(Control::Ping) {
            device.send(&frame.answer(Control::Pong, &[]));
        } else {
            commands.push(String::from_utf8_lossy(frame.content().1).into_owned());
            device.send(&frame.answer(Control::PubAck, &[]));
        }
    }
}

#[test]
fn field_fault_17_three_commands_for_a_sleeping_device_come_before_its_pong() {
    for transport in [Transport::Udp, Transport::Tcp] {
        let gateway = Gateway::start("");
        let mut device = Device::open(transport, gateway.compact(), 7);
        let connect = Frame::control(
            7,
            device.next_seq(),
            Control::Connect,
            &[1, SLEEPS, 0, 0, 0, 0],
        );
        assert_eq!(device.ask(&connect, Control::ConnAck), [0, 0]);
        device.subscribe("valve/#", 1);
        assert!(commands_before_the_pong(&mut device).is_empty());

        let mut client = gateway.client("c");
        for command in ["open", "wait", "shut"] {
            client.publish(Publish::new("valve/1", command).qos(1));
        }
        assert_eq!(device.recv_within(Duration::from_millis(700)), None);
        assert_eq!(
            commands_before_the_pong(&mut device),
            ["open", "wait", "shut"]
        );
    }
}

#[test]
fn a_sleeper_gets_only_the_latest_and_the_valid_from_a_new_address_or_a_new_gateway() {
    for is_sealed in [false, true] {
        let mut gateway = Gateway::start("");
        let setup = Setup {
            key: is_sealed.then(|| new_key(&gateway)),
            sleeps: true,
            ..Setup::subscribing(&[("$latest/valve/#", QoS::ExactlyOnce)])
        };
        let mut unit = Unit::connect(&gateway, setup);
        assert_eq!(unit.next(), word("MaySleep"));
        for restarts in [false, true] {
            let mut client = gateway.client("c");
            client.publish(Publish::new("$deadline/1/valve/0", "stale").qos(1));
            for setting in ["1", "2", "3"] {
                client.publish(Publish::new("valve/1", setting).qos(2));
            }
            client.publish(Publish::new("valve/2", noise(3000)).qos(1));
            if restarts {
                gateway.kill();
                gateway.restart();
            }
            // The stale command's deadline passes while the device sleeps.
            sleep(Duration::from_millis(1_100));
            unit.change_address(&gateway);
            unit.device.wake(unit.now());
            assert_eq!(unit.next(), Told::Message("valve/1".into(), b"3".into()));
            assert!(unit.next() == Told::Message("valve/2".into(), noise(3000)));
            assert_eq!(unit.next(), word("MaySleep"));
        }
    }
}

#[test]
fn the_pong_waits_for_a_backlog_that_is_in_the_log() {
    let mut gateway = Gateway::start("[limits]\nqueue_bytes = 20000");
    let setup = Setup {
        sleeps: true,
        ..Setup::subscribing(&[("valve/#", QoS::AtLeastOnce)])
    };
    let mut unit = Unit::connect(&gateway, setup);
    assert_eq!(unit.next(), word("MaySleep"));
    for restarts in [false, true] {
        let mut client = gateway.client("c");
        let command = |number: usize| format!("{number:400}").into_bytes();
        (0..100).for_each(|number| client.publish(Publish::new("valve/1", command(number)).qos(1)));
        if restarts {
            gateway.terminate();
            gateway.restart();
        }
        unit.device.wake(unit.now());
        for number in 0..100 {
            assert_eq!(
                unit.next(),
                Told::Message("valve/1".into(), command(number))
            );
        }
        assert_eq!(unit.next(), word("MaySleep"));
    }
}
