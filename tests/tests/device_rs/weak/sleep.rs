use pith_device::{Event, QoS};

use super::rig::*;
use crate::support::*;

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
        let firmware = Firmware {
            sleeps: true,
            ..Firmware::new(&["do", "$latest/set"])
        };
        let mut rig = Rig::new(&gateway, firmware.sealed_if(is_sealed, &gateway));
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
        rig.device
            .publish(rig.now(), &CLIMATE, QoS::AtLeastOnce)
            .unwrap();
        assert_eq!(mail(&mut rig), ["after a restart"]);
    }
}
