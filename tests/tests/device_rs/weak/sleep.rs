use pith_device::{Event, QoS};

use crate::rig::*;
use crate::support::*;

fn sleeper(filters: &'static [&'static str]) -> Firmware {
    Firmware {
        sleeps: true,
        ..Firmware::new(filters)
    }
}

/// The commands that came before the device was told that it may sleep.
#[track_caller]
fn mail(rig: &mut Rig) -> Vec<&'static str> {
    while rig.next_event() != Event::MaySleep {}
    assert_eq!(rig.device.wake_at(), None);
    rig.messages
        .drain(..)
        .map(|it| str::from_utf8(it.payload).unwrap())
        .collect()
}

#[test]
fn commands_wait_until_the_device_speaks_and_come_before_it_may_sleep() {
    for is_sealed in [false, true] {
        let mut gateway = Gateway::start("");
        let firmware = sleeper(&["do", "$latest/set"]).sealed_if(is_sealed, &gateway);
        let mut rig = Rig::new(&gateway, firmware);
        let post = |gateway: &Gateway, topic, commands: &[&str]| {
            let mut client = gateway.client("writer");
            for command in commands {
                client.publish(Publish::new(topic, command).qos(1));
            }
        };
        assert!(mail(&mut rig).is_empty());
        // Lets the answers to any repeated PINGs pass.
        rig.run_for(100);
        post(&gateway, "do", &["a", "b", "c"]);
        post(&gateway, "set", &["old", "new"]);
        rig.run_for(200);
        assert_eq!(rig.messages, []);

        rig.loss = (0.2, 0.2);
        rig.device.wake(rig.now());
        assert_eq!(mail(&mut rig), ["a", "b", "c", "new"]);

        rig.loss = (0.0, 0.0);
        post(&gateway, "do", &["after a reboot"]);
        rig.reboot(&gateway);
        assert_eq!(mail(&mut rig), ["after a reboot"]);

        post(&gateway, "do", &["after a restart"]);
        gateway.terminate();
        gateway.restart();
        rig.redial(&gateway);
        rig.publish(&CLIMATE, QoS::AtLeastOnce);
        assert_eq!(mail(&mut rig), ["after a restart"]);
    }
}

#[test]
fn a_sleeper_gets_only_the_latest_and_the_valid_from_a_new_address_or_a_new_gateway() {
    for is_sealed in [false, true] {
        let (mut gateway, long) = (Gateway::start(""), "long".repeat(750));
        let firmware = sleeper(&["$latest/valve/#"]).sealed_if(is_sealed, &gateway);
        let mut rig = Rig::new(&gateway, firmware);
        assert!(mail(&mut rig).is_empty());
        for restarts in [false, true] {
            // Lets the answers to any repeated PINGs pass.
            rig.run_for(100);
            let mut client = gateway.client("c");
            client.publish(sure("$deadline/1/valve/0", "stale"));
            for setting in ["1", "2", "3"] {
                client.publish(Publish::new("valve/1", setting).qos(2));
            }
            client.publish(sure("valve/2", &long));
            if restarts {
                gateway.restart();
            }
            // The stale command's deadline passes while the device sleeps.
            sleep(Duration::from_millis(1_100));
            rig.redial(&gateway);
            rig.device.wake(rig.now());
            assert_eq!(mail(&mut rig), ["3", &long]);
        }
    }
}

#[test]
fn the_pong_waits_for_a_backlog_that_is_in_the_log() {
    // Each round has a device of its own, because two sessions' numbers can crowd the same slots
    // of its duplicate records, and it then takes nothing more until they expire.
    for restarts in [false, true] {
        let mut gateway = Gateway::start("[limits]\nqueue_bytes = 20000");
        let mut rig = Rig::new(&gateway, sleeper(&["valve/#"]));
        assert!(mail(&mut rig).is_empty());
        let mut client = gateway.client("c");
        (0..100).for_each(|n| publish_numbers(&mut client, "valve/1", 1, n..n + 1, 400));
        if restarts {
            gateway.restart_cleanly();
        }
        rig.device.wake(rig.now());
        let numbers = mail(&mut rig).into_iter().map(|it| it.trim().parse());
        assert_eq!(Vec::from_iter(numbers), Vec::from_iter((0..100u8).map(Ok)));
    }
}
