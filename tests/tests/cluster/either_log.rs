//! Promises that a single gateway and a cluster keep by different means, tested on both.

use pith_tests::prelude::*;

#[test]
fn a_burst_of_retained_messages_stops_at_the_limit() {
    let nats = Nats::start(1);
    let limited = || Gateway::builder().config("[limits]\nretained_messages = 10");
    for gateway in [limited().start(), limited().cluster(&nats).start()] {
        let mut publisher = gateway.client("publisher");
        for id in 1..=100 {
            publisher.send(sure(&format!("door/{id}"), "open").retain().id(id));
        }
        let is_refused = |packet| matches!(packet, Packet::PubAck(ack) if ack.code == QUOTA);
        let refused = (0..100).filter(|_| is_refused(publisher.recv())).count();
        assert_eq!(refused, 90);
        assert_eq!(subscriber(&gateway, "door/+").drain().len(), 10);
        // Clearing a topic makes room at once.
        publisher.publish(sure("door/1", "").retain());
        publisher.publish(sure("door/100", "open").retain());
        gateway.wait_for_metric("pith_retained_messages", &[], 10);
    }
}

#[test]
fn the_age_in_a_notice_ignores_steps_of_the_wall_clock() {
    let nats = Nats::start(1);
    for builder in [Gateway::builder(), Gateway::builder().cluster(&nats)] {
        let clock = WallClock::default();
        let gateway = builder.clock(&clock).start();
        leave_session(&gateway, anonymous("reader"), "$notify/0/files/#", 1);
        let mut writer = gateway.client("writer");
        for (topic, years) in [("files/a", 1), ("files/b", 2)] {
            writer.publish(sure(topic, "text").retain());
            clock.set_ahead(years * YEAR_S);
        }
        let mut notices = gateway.connect(&lasting("reader")).drain();
        notices.extend(subscriber(&gateway, "$notify/0/files/#").drain());
        let ages = Vec::from_iter(
            notices
                .iter()
                .map(|it| it.json()["age_s"].as_u64().unwrap()),
        );
        assert!(
            ages.len() == 4 && ages.iter().all(|&age| age < 60),
            "{ages:?}"
        );
    }
}
