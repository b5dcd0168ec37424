use pith_device::{Error, Message, QoS, SendError, Terms};
use pith_tests::prelude::*;

use crate::messages::{Meter, Thermostat};
use crate::rig::*;

fn meter(litres: u32) -> Meter {
    Meter {
        litres,
        pressure: None,
        battery: None,
        leak: None,
    }
}

#[test]
fn a_publisher_that_reboots_loses_and_doubles_nothing() {
    for is_sealed in [false, true] {
        let gateway = Gateway::start("");
        let mut rig = Rig::new(&gateway, Firmware::new(&[]).sealed_if(is_sealed, &gateway));
        let mut client = gateway.client("reader");
        client.subscribe("meters/7", 2);
        // The first reaches the gateway, but the device never learns that.
        rig.loss = (0.0, 1.0);
        for litres in 0..5 {
            rig.publish(&meter(litres), QoS::ExactlyOnce);
        }
        rig.run_until(|_| true);
        assert_eq!(client.message().json()["litres"], 0);

        rig.reboot(&gateway);
        rig.loss = (0.3, 0.3);
        // The new boot's numbers are beyond the window of the old ones, until those are answered.
        rig.run_until(
            |rig| match rig.device.publish(rig.now(), &meter(5), QoS::ExactlyOnce) {
                Err(Error::Send(SendError::Busy)) => false,
                queued => queued.map(|_| true).unwrap(),
            },
        );
        rig.settle();
        let rest: Vec<_> = client
            .drain()
            .iter()
            .map(|it| it.json()["litres"].take())
            .collect();
        assert_eq!(rest, [1, 2, 3, 4, 5]);
        assert_eq!(
            (rig.events.len(), rig.device.platform().publishes.len()),
            (6, 0)
        );

        rig.device.platform().is_broken = true;
        let refused = rig.device.publish(rig.now(), &meter(6), QoS::AtLeastOnce);
        assert_eq!(refused, Err(Error::Send(SendError::Store)));
        assert!(rig.device.is_idle());
    }
}

#[test]
fn a_transfer_goes_on_after_a_reboot_from_where_it_was() {
    for is_sealed in [false, true] {
        let gateway = Gateway::start("");
        let mut rig = Rig::new(&gateway, Firmware::new(&[]).sealed_if(is_sealed, &gateway));
        let (body, mut client) = (noise(100_000), gateway.client("reader"));
        client.subscribe("photo", 2);
        rig.send("photo", &body, Terms::None);
        rig.run_until(|rig| rig.progress >= 50_000);

        rig.reboot(&gateway);
        rig.bytes_up = 0;
        assert_eq!(rig.device.platform().publishes.len(), 1);
        rig.settle();
        assert!(rig.bytes_up < 75_000, "{}", rig.bytes_up);
        assert!(matches!(&client.drain()[..], [only] if only.payload == body));
    }
}

#[test]
fn a_subscriber_stores_each_command_once_and_before_it_hears_of_it() {
    for is_sealed in [false, true] {
        let gateway = Gateway::start("");
        let firmware = Firmware::new(&["rooms/7/thermostat"]).sealed_if(is_sealed, &gateway);
        let (mut rig, mut client) = (Rig::new(&gateway, firmware), gateway.client("writer"));
        let mut command = |target: u8| {
            let json = format!(r#"{{"mode":"heat","target":{target}}}"#);
            client.publish(Publish::new("rooms/7/thermostat", json).qos(2));
        };
        rig.device.platform().is_broken = true;
        command(20);
        rig.run_until(|rig| rig.device.platform().failures > 0);
        assert_eq!(rig.messages, []);

        // It is stored at the next try, but the gateway never learns that.
        rig.device.platform().is_broken = false;
        rig.loss = (1.0, 0.0);
        rig.run_until(|rig| rig.messages.len() == 1);
        rig.reboot(&gateway);
        rig.loss = (0.0, 0.0);
        command(21);
        rig.run_until(|rig| rig.messages.len() == 2);

        let history = &rig.device.platform().history;
        let target = |it| {
            Thermostat::from_publish(it)
                .unwrap()
                .unwrap()
                .target
                .unwrap()
        };
        assert_eq!(
            history.iter().map(|it| target(&it.1)).collect::<Vec<_>>(),
            [20.0, 21.0]
        );
        assert_eq!(
            rig.messages.iter().map(target).collect::<Vec<_>>(),
            [20.0, 21.0]
        );
    }
}
