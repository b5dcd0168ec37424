use pith_device::{Event, OUTCOMES, Outcome, QoS, Terms};

use super::rig::*;
use crate::support::*;

fn report(rig: &mut Rig, terms: Terms) -> u16 {
    let seq = rig
        .device
        .publish_with(rig.now(), &CLIMATE, QoS::ExactlyOnce, terms)
        .unwrap();
    rig.run_until(|_| true);
    seq
}

#[track_caller]
fn expect_only(rig: &mut Rig, seq: u16, outcome: Outcome) {
    rig.settle();
    assert_eq!(
        std::mem::take(&mut rig.events),
        [Event::Outcome { seq, outcome }]
    );
}

#[test]
fn the_application_is_told_once_what_became_of_a_message() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(
        &gateway,
        Firmware::new(&[OUTCOMES]).sealed_if(true, &gateway),
    );
    rig.loss = (0.2, 0.2);
    let seq = report(&mut rig, Terms::Deadline { seconds: 60 });
    expect_only(&mut rig, seq, Outcome::Delivered);
    let seq = report(&mut rig, Terms::Confirm { seconds: 60 });
    expect_only(&mut rig, seq, Outcome::Failed);

    let mut client = gateway.client("reader");
    client.subscribe("rooms/7/climate", 1);
    let seq = report(&mut rig, Terms::Confirm { seconds: 60 });
    rig.run_until(|rig| rig.device.platform().publishes.is_empty());
    assert_eq!(rig.events, []);
    assert_eq!(client.message().json()["co2"], 721.3);
    expect_only(&mut rig, seq, Outcome::Delivered);

    // The subscriber does not acknowledge this one. The gateway's own word is not passed on too.
    rig.loss = (0.0, 0.0);
    let seq = report(&mut rig, Terms::Confirm { seconds: 1 });
    expect_only(&mut rig, seq, Outcome::Expired);
    gateway.wait_for_metric("pith_outcomes_total", &[("outcome", "expired")], 1);
    rig.run_for(100);
    assert_eq!((rig.events, rig.messages), (vec![], vec![]));
}

#[test]
fn a_deadline_outlasts_a_reboot_and_what_has_expired_is_never_sent() {
    let gateway = Gateway::start("");
    let (mut rig, mut client) = (
        Rig::new(&gateway, Firmware::new(&[])),
        gateway.client("reader"),
    );
    client.subscribe("rooms/7/climate", 2);
    rig.loss = (1.0, 1.0);
    let [soon, late] = [1, 60].map(|seconds| report(&mut rig, Terms::Deadline { seconds }));
    // The device is off while the first deadline passes.
    sleep(Duration::from_secs(1));
    rig.reboot(&gateway);
    rig.loss = (0.0, 0.0);
    assert_eq!(
        rig.next_event(),
        Event::Outcome {
            seq: soon,
            outcome: Outcome::Expired
        }
    );
    expect_only(&mut rig, late, Outcome::Delivered);
    assert_eq!(client.drain().len(), 1);
    assert!(rig.device.platform().publishes.is_empty());
}
