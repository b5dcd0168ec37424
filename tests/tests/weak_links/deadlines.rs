use pith_link::device::{OUTCOMES, Terms};
use pith_tests::prelude::*;
use pith_wire::QoS;

use crate::unit::{Setup, Told, Unit, new_key, word};

#[test]
fn a_device_learns_whether_the_subscribers_got_it() {
    let gateway = Gateway::start("");
    let mut unit = Unit::connect(
        &gateway,
        Setup::subscribing(&[(OUTCOMES, QoS::AtLeastOnce)]),
    );
    let mut present = gateway.client("present");
    present.subscribe("present", 0);
    let mut absent = gateway.connect(&Connect::new(Version::V5, "absent").persistent());
    absent.subscribe("absent", 1);
    absent.disconnect();
    for (topic, size, terms, told) in [
        ("present", 5, Terms::Confirm { seconds: 60 }, "Forwarded"),
        ("present", 5000, Terms::Confirm { seconds: 60 }, "Forwarded"),
        ("nobody", 5, Terms::Confirm { seconds: 60 }, "Failed"),
        ("absent", 5, Terms::Confirm { seconds: 1 }, "Expired"),
        ("absent", 5, Terms::Deadline { seconds: 60 }, "Delivered"),
        ("wild/#", 5, Terms::Deadline { seconds: 60 }, "Failed"),
    ] {
        unit.publish(topic, &noise(size), terms);
        assert_eq!(unit.next(), word(told), "{topic}");
    }
    gateway.wait_for_metric("pith_outcomes_total", &[("outcome", "expired")], 1);
    unit.run_for(300);
    assert_eq!(unit.told, []);
}

#[test]
fn the_time_that_repeats_took_is_off_the_expiry() {
    let gateway = Gateway::start("");
    let key = Some(new_key(&gateway));
    let mut unit = Unit::connect(
        &gateway,
        Setup {
            key,
            ..Setup::subscribing(&[])
        },
    );
    let mut client = gateway.client("c");
    client.subscribe("up", 1);
    unit.up_loss_percent = 100;
    unit.publish("up", b"stale", Terms::Deadline { seconds: 1 });
    unit.publish("up", b"late", Terms::Deadline { seconds: 100 });
    unit.run_for(3_000);
    unit.up_loss_percent = 0;
    assert_eq!(
        [unit.next(), unit.next()],
        [word("Expired"), word("Delivered")]
    );
    let message = client.message();
    assert_eq!(message.text(), "late");
    let is_reduced = |it: &Property| matches!(it, Property::MessageExpiry(80..=97));
    assert!(message.properties.iter().any(is_reduced), "{message:?}");
}

#[test]
fn a_delivery_that_expires_unanswered_is_dropped_and_its_publisher_told() {
    let gateway = Gateway::start("");
    let mut unit = Unit::connect(&gateway, Setup::subscribing(&[("down", QoS::ExactlyOnce)]));
    let mut client = gateway.client("c");
    client.subscribe("$outcome/#", 1);
    client.publish(Publish::new("$confirm/t/1/down", "stale").qos(2));
    assert_eq!(client.message().text(), "expired");
    gateway.wait_for_drops("expired", 1);
    // Whatever was sent meanwhile lies at the old address.
    unit.change_address(&gateway);
    client.publish(Publish::new("down", "fresh").qos(2));
    unit.publish("up", b"", Terms::None);
    let told = [unit.next(), unit.next()];
    assert!(
        told.contains(&Told::Message("down".into(), b"fresh".into())),
        "{told:?}"
    );
    assert!(told.contains(&word("Published 0x0")), "{told:?}");
}
