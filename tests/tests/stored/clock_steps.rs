//! A step of the wall clock moves no deadline, in a publisher's store or in the gateway's sessions.

use crate::support::*;

#[track_caller]
fn assert_expires_within_an_hour(message: &Publish) {
    let is_left = |it: &Property| matches!(it, Property::MessageExpiry(3000..=3600));
    assert!(message.properties.iter().any(is_left), "{message:?}");
}

#[test]
fn a_stored_message_keeps_its_deadline_when_its_machine_finds_the_time() {
    let gateway = Gateway::start("");
    let (relay, clock) = (Relay::to(gateway.compact()), WallClock::default());
    let mut reader = subscriber(&gateway, "meters/7");
    let words = r#"pub --node 7 --message meter --json {"litres":1} --store out.db --deadline 3600 --timeout 0.1"#;
    relay.up.cut(true);
    clock.set_to_1970();
    let mut sender =
        Background::start(as_device(&gateway, &relay.url, words).envs(clock.variables()));
    sender.wait_for_log("no link");
    clock.set_ahead(0);
    sender.process.kill();

    clock.set_ahead(YEAR_S);
    relay.up.cut(false);
    let mut again = bare(&gateway, "pub --store out.db");
    run(again.envs(clock.variables()), 0, &["1 delivered"]);
    assert_expires_within_an_hour(&reader.message());
    assert_eq!(reader.drain(), []);
}

#[test]
fn a_session_and_its_tracked_message_outlast_a_step_and_a_restart() {
    for step_s in [YEAR_S, -YEAR_S] {
        let clock = WallClock::default();
        let mut gateway = Gateway::builder().clock(&clock).start();
        let join = |gateway: &Gateway, id| {
            let connect = anonymous(id).resume();
            gateway.connect(&connect.with(Property::SessionExpiry(3600)))
        };
        let mut valve = join(&gateway, "valve");
        valve.subscribe("valve", 1);
        valve.disconnect();
        let mut operator = join(&gateway, "operator");
        operator.subscribe("$outcome/#", 1);
        operator.publish(sure("$confirm/a/3600/valve", "open"));
        clock.set_ahead(step_s);
        gateway.terminate();
        gateway.restart();
        let mut valve = join(&gateway, "valve");
        assert_expires_within_an_hour(&valve.message());
        assert_eq!(join(&gateway, "operator").message().text(), "delivered");
    }
}
