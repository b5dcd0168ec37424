use pith_device::{Code, OUTCOMES, Outcome, QoS, Terms};

use crate::rig::*;
use crate::support::*;

fn report(rig: &mut Rig, terms: Terms) -> u16 {
    let queued = rig
        .device
        .publish_with(rig.now(), &CLIMATE, QoS::ExactlyOnce, terms);
    rig.run_until(|_| true);
    queued.unwrap()
}

#[track_caller]
fn expect_only(rig: &mut Rig, seq: u16, outcome: Outcome) {
    rig.settle();
    rig.expect_outcome(seq, outcome);
    assert_eq!(rig.events, []);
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
    let mut rig = Rig::new(&gateway, Firmware::new(&[]));
    let mut client = gateway.client("reader").subscribed("rooms/7/climate", 2);
    rig.loss = (1.0, 1.0);
    let [soon, late] = [1, 60].map(|seconds| report(&mut rig, Terms::Deadline { seconds }));
    // The device is off while the first deadline passes.
    sleep(Duration::from_secs(1));
    rig.reboot(&gateway);
    rig.loss = (0.0, 0.0);
    rig.expect_outcome(soon, Outcome::Expired);
    expect_only(&mut rig, late, Outcome::Delivered);
    assert_eq!(client.drain().len(), 1);
    assert!(rig.device.platform().publishes.is_empty());
}

#[test]
fn a_device_learns_whether_the_subscribers_got_it() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&[OUTCOMES]));
    let _present = gateway.client("present").subscribed("present", 0);
    leave_session(&gateway, anonymous("absent"), "absent", 1);
    let confirm = |seconds| Terms::Confirm { seconds };
    let deadline = Terms::Deadline { seconds: 60 };
    for (topic, size, terms, outcome) in [
        ("present", 5, confirm(60), Outcome::Forwarded),
        ("present", 5000, confirm(60), Outcome::Forwarded),
        ("nobody", 5, confirm(60), Outcome::Failed),
        ("absent", 5, confirm(1), Outcome::Expired),
        ("absent", 5, deadline, Outcome::Delivered),
        ("wild/#", 5, deadline, Outcome::Failed),
    ] {
        let seq = rig.send(topic, &noise(size), terms);
        expect_only(&mut rig, seq, outcome);
    }
    gateway.wait_for_metric("pith_outcomes_total", &[("outcome", "expired")], 1);
    rig.run_for(300);
    assert_eq!((rig.events, rig.messages), (vec![], vec![]));
}

#[test]
fn the_time_that_repeats_took_is_off_the_expiry() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&[]).sealed_if(true, &gateway));
    let mut client = subscriber(&gateway, "up");
    rig.loss = (1.0, 0.0);
    let stale = rig.send("up", b"stale", Terms::Deadline { seconds: 1 });
    let late = rig.send("up", b"late", Terms::Deadline { seconds: 100 });
    rig.run_for(3_000);
    rig.loss = (0.0, 0.0);
    rig.expect_outcome(stale, Outcome::Expired);
    rig.expect_outcome(late, Outcome::Delivered);
    let message = client.message();
    assert_eq!(message.text(), "late");
    let is_reduced = |it: &Property| matches!(it, Property::MessageExpiry(80..=97));
    assert!(message.properties.iter().any(is_reduced), "{message:?}");
}

#[test]
fn a_delivery_that_expires_unanswered_is_dropped_and_its_publisher_told() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&["down"]));
    let mut client = subscriber(&gateway, "$outcome/#");
    client.publish(Publish::new("$confirm/t/1/down", "stale").qos(2));
    assert_eq!(client.message().text(), "expired");
    gateway.wait_for_drops("expired", 1);
    // Whatever was sent meanwhile lies at the old address.
    rig.redial(&gateway);
    client.publish(Publish::new("down", "fresh").qos(2));
    let seq = rig.send("up", b"", Terms::None);
    rig.expect_published(seq, Code::SUCCESS);
    assert_eq!(rig.next_message().payload, b"fresh");
}
