//! A subscription that is in use expires only if its owner gave it a lifetime.

use pith_tests::prelude::*;

use crate::callbacks::{NO_RETRY, OK, allowing};

const BRIEF: &str = "[rest.tiers]\nsubscription_lifetime_s = [3, 3, 3, 3]";

#[test]
fn only_the_unused_and_those_with_a_lifetime_expire() {
    let (quiet, failing) = (Receiver::start(), Receiver::start());
    let config = format!("{NO_RETRY}\n{BRIEF}");
    let mut gateway = Gateway::start(&allowing(&["127.0.0.1"], &[&quiet, &failing], &config));
    let caller = Caller::anonymous(&gateway);
    let called = caller.subscribe(json!({"topic": "n", "callback": quiet.url()}));
    let retried = caller.subscribe(json!({"topic": "m", "callback": failing.url()}));
    let [polled, followed] = [(); 2].map(|()| caller.subscribe(json!({"topic": "n"})));
    let mut events = Events::open(&caller, &followed);
    let given = caller.subscribe(json!({"topic": "n", "lifetime_s": 3}));
    let unused = caller.subscribe(json!({"topic": "m"}));
    caller.publish("m", "0");
    failing.call().answer("500 Broken");

    let poll = |path: &str| caller.get(&format!("{path}/messages")).status;
    eventually("two of them expire", || {
        assert_eq!(poll(&polled), 200);
        poll(&given) == 404 && caller.get(&unused).status == 404
    });
    gateway.wait_for_log("a subscription has expired");
    gateway.wait_for_drops("session_ended", 1);
    caller.publish("n", "1");
    assert_eq!(quiet.call().answer(OK), json!([1]));
    events.expect_numbers(1..2);
    assert_eq!(payloads(&caller.drain(&polled)), json!([1]));

    gateway.restart();
    for path in [&called, &retried, &polled, &followed] {
        caller.patch(path, json!({})).json(200);
    }
    assert_eq!(failing.call().answer(OK), json!([0]));
}
