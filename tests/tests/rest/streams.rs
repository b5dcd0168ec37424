//! Subscriptions, read as Server-Sent Events.

use pith_tests::prelude::*;

#[test]
fn a_stream_resumes_after_the_last_event_that_was_read_even_across_a_crash() {
    let mut gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    publish_numbers(&mut gateway.client("source"), "n", 1, 0..10, 0);
    let subscription = caller.subscribe(json!({"topic": "n", "start": "stored"}));
    let mut events = Events::open(&caller, &subscription);
    events.expect_numbers(0..10);
    publish_numbers(&mut gateway.client("source"), "n", 1, 10..30, 0);
    events.expect_numbers(10..15);

    gateway.restart();
    publish_numbers(&mut gateway.client("source"), "n", 1, 30..40, 0);
    let mut events = Events::open(
        &caller.with("Last-Event-ID", &events.last_id),
        &subscription,
    );
    events.expect_numbers(15..40);
    caller.publish("n", "{\r\n\n\"a\": \"\\n\\nevent: end\"\n}");
    assert_eq!(events.event().1["payload"], json!({"a": "\n\nevent: end"}));
}

#[test]
fn a_stream_follows_a_change_and_ends_with_its_subscription_or_its_token() {
    let gateway = with_users("", &["ann"]).start();
    let ann = Caller::user(&gateway, "ann");
    let subscription = ann.subscribe(json!({"topic": "a"}));
    let token = Caller::log_in(&gateway, "ann");
    let mut events = Events::open(&token, &subscription);
    ann.patch(&subscription, json!({"topic": "b"})).json(200);
    ann.publish("a", "0");
    ann.publish("b", "1");
    events.expect_numbers(1..2);
    token.delete("/v1/tokens/current").json(204);
    ann.publish("b", "2");
    events.expect_end(401);

    let mut events = Events::open(&ann, &subscription);
    events.expect_numbers(2..3);
    ann.patch(&subscription, json!({"paused": true})).json(200);
    events.expect_end(409);
    ann.patch(&subscription, json!({"paused": false})).json(200);
    let events = Events::open(&ann, &subscription);
    ann.delete(&subscription).json(204);
    events.expect_end(404);
}
