//! A step of the wall clock ends nothing and prolongs nothing.

use pith_tests::prelude::*;

use crate::callbacks::{OK, allowing};

const YEAR_S: i64 = 365 * 86_400;

#[test]
fn a_board_that_boots_in_1970_and_finds_the_time_keeps_what_it_had() {
    let clock = WallClock::default();
    clock.set_to_1970();
    let mut gateway = with_users("", &["ann --tier 1"]).clock(&clock).start();
    let ann = Caller::log_in(&gateway, "ann");
    let subscription = ann.subscribe(json!({"topic": "n", "lifetime_s": 600}));
    let keyed = ann.with("Idempotency-Key", "1");
    let content = json!({"topic": "n", "payload": 0, "lifetime_s": 600});
    let publication = keyed.issue(content.clone());
    ann.patch(&publication, json!({"payload": 1})).json(200);

    clock.set_ahead(0);
    for _ in 0..2 {
        keyed.post("/v1/publications", content.clone()).json(200);
        assert_eq!(ann.read(&publication)["state"], "active");
        let batch = (ann.get(&format!("{subscription}/messages"))).json(200);
        assert_eq!(payloads(list(&batch["messages"])), json!([1]));
        let shown = ann.read(&subscription);
        let expires: Timestamp = string(&shown["expires"]).parse().unwrap();
        assert!(expires > Timestamp::now(), "{shown}");
        gateway.restart();
    }
}

#[test]
fn a_step_back_neither_delays_a_retry_nor_prolongs_a_token() {
    let (clock, receiver) = (WallClock::default(), Receiver::start());
    let config = allowing(&["127.0.0.1"], &[&receiver], "retry_ms = 200");
    let gateway = with_users(&config, &["ann"]).clock(&clock).start();
    let ann = Caller::user(&gateway, "ann");
    let first = ann.subscribe(json!({"topic": "n", "callback": receiver.url()}));
    let login = json!({"name": "ann", "password": password("ann"), "lifetime_s": 1});
    let holder = Caller::holding(&gateway, &ann.post("/v1/tokens", login).json(201));
    ann.publish("n", "0");
    receiver.call().answer("500 Broken");

    clock.set_ahead(-YEAR_S);
    assert_eq!(receiver.call().answer(OK), json!([0]));
    eventually("the token expires", || holder.get(&first).status == 401);
    ann.subscribe(json!({"topic": "m"}));
    let listed = ann.items("/v1/subscriptions");
    assert_eq!(each(&listed, "topic"), json!(["n", "m"]), "oldest first");
}
