//! A wall clock that steps under a running gateway, or between two of its runs.

use crate::support::*;

/// Each is a step: from 1970 to today, a year forward, and a year back.
const STEPS: [(Option<i64>, i64); 3] = [(None, 0), (Some(0), YEAR_S), (Some(0), -YEAR_S)];

fn gateway_at(ahead_s: Option<i64>, config: &str) -> (WallClock, Gateway) {
    let clock = WallClock::default();
    match ahead_s {
        Some(seconds) => clock.set_ahead(seconds),
        None => clock.set_to_1970(),
    }
    let gateway = Gateway::builder().config(config).clock(&clock).start();
    (clock, gateway)
}

#[test]
fn a_step_loses_nothing_and_doubles_nothing() {
    for (before, after) in STEPS {
        let (clock, mut gateway) = gateway_at(before, "");
        let an_hour = || {
            anonymous("away")
                .resume()
                .with(Property::SessionExpiry(3600))
        };
        let away = gateway.connect(&an_hour()).subscribed("t", 2);
        away.disconnect();
        let mut publisher = gateway.client("");
        let expiring = |topic| sure(topic, "expiring").with(Property::MessageExpiry(3600));
        publisher.publish(expiring("t"));
        publisher.publish(expiring("kept").retain());
        let frame = Frame::publish(7, 1, OPAQUE, 2, "t", b"once");
        let send = |gateway: &Gateway| {
            let code = Device::open(Transport::Udp, gateway.compact(), 7).complete(&frame);
            assert_eq!(code, 0);
        };
        send(&gateway);

        clock.set_ahead(after);
        send(&gateway);
        publisher.publish(sure("t", "after"));
        gateway.restart();
        send(&gateway);

        let mut away = gateway.connect(&an_hour());
        let received = away.drain();
        assert_eq!(texts(&received), ["expiring", "once", "after"], "{after}");
        let has_most_of_its_hour = |message: &Publish| {
            (message.properties.iter()).any(|it| matches!(it, Property::MessageExpiry(3500..=3600)))
        };
        assert!(has_most_of_its_hour(&received[0]), "{:?}", received[0]);
        away.subscribe("kept", 0);
        assert!(has_most_of_its_hour(&away.message()));
    }
}

#[test]
fn a_step_does_not_end_the_pause_of_an_every_filter() {
    let (clock, gateway) = gateway_at(Some(0), "");
    let (mut publisher, mut subscriber) = (gateway.client(""), gateway.client(""));
    subscriber.subscribe("$where/every(1h)/t", 1);
    for ahead_s in [0, YEAR_S, -YEAR_S] {
        clock.set_ahead(ahead_s);
        publisher.publish(sure("t", format!(r#"{{"ahead":{ahead_s}}}"#)));
    }
    assert_eq!(texts(&subscriber.drain()), [r#"{"ahead":0}"#]);
}
