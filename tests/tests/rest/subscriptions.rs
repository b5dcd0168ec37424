//! Subscriptions, read by polling.

use pith_tests::prelude::*;

#[test]
fn stored_then_live_has_no_gap_and_no_repeat_while_publishing_goes_on() {
    let gateway = Gateway::start("");
    let (caller, mut client) = (Caller::anonymous(&gateway), gateway.client("source"));
    publish_numbers(&mut client, "n", 1, 0..500, 0);
    publish_numbers(&mut client, "other", 1, 0..3000, 0);
    let subscriptions = thread::scope(|scope| {
        scope.spawn(|| {
            (500..1500)
                .step_by(5)
                .for_each(|n| publish_numbers(&mut client, "n", 1, n..n + 5, 0))
        });
        [(); 8].map(|()| caller.subscribe(json!({"topic": "n", "start": "stored"})))
    });
    publish_numbers(&mut client, "n", 1, 1500..1510, 0);
    for subscription in subscriptions {
        assert_eq!(payloads(&caller.drain(&subscription)), counting(0..1510));
    }
}

#[test]
fn a_cursor_gives_the_same_again_and_outlives_a_crash() {
    let mut gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    caller.publish("n", "99");
    let subscription = caller.subscribe(json!({"topic": "n"}));
    let poll = |query: &str| caller.get(&format!("{subscription}/messages?{query}"));
    publish_numbers(&mut gateway.client("source"), "n", 1, 0..5, 0);
    let first = poll("limit=2").json(200);
    assert_eq!(
        (payloads(list(&first["messages"])), &first["more"]),
        (counting(0..2), &json!(true))
    );
    assert_eq!(poll("limit=2&cursor=0").json(200), first);
    poll("cursor=999999999999").refused(400, "beyond the log");

    gateway.restart();
    gateway.client("source").publish(Publish::new("n", "5"));
    let mut rest = json!(null);
    eventually("QoS 0 is logged", || {
        rest = poll(&format!("cursor={}", first["next"])).json(200);
        payloads(list(&rest["messages"])) == counting(2..6)
    });
    poll(&format!("cursor={}", rest["next"])).json(200);
    gateway.restart_cleanly();
    assert_eq!(payloads(&caller.drain(&subscription)), json!([]));
}

#[test]
fn a_poll_waits_for_a_message_that_matches() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let body = json!({"topic": "$as/full/rooms/+/thermostat", "where": "target > 25"});
    let path = format!("{}/messages?wait_s=60", caller.subscribe(body));
    let batch = thread::scope(|scope| {
        let poll = scope.spawn(|| caller.read(&path));
        for target in 10..=26 {
            caller.publish(
                "rooms/7/thermostat",
                json!({"mode": "heat", "target": target}).to_string(),
            );
        }
        poll.join().unwrap()
    });
    let [message] = list(&batch["messages"]) else {
        panic!("{batch}")
    };
    assert_eq!(
        message["payload"]["fields"],
        json!({"mode": "heat", "target": 26})
    );
    assert_has(message, json!({"message": "thermostat", "node": 7}));
}

#[test]
fn keywords_match_values_in_any_case_and_in_chinese() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let subscription = caller.subscribe(json!({"topic": "#", "keywords": ["Flood", "瓦斯"]}));
    for (topic, payload) in [
        ("text", "FLOODING in shaft 2"),
        ("flood", "nothing"),
        ("key", r#"{"flood": false}"#),
        ("chinese", "三号井瓦斯浓度超标"),
        ("escaped", r#"{"notes": ["\u74e6\u65af"]}"#),
    ] {
        caller.publish(topic, payload);
    }
    assert_eq!(
        each(&caller.drain(&subscription), "topic"),
        json!(["text", "chinese", "escaped"])
    );
}

#[test]
fn a_subscription_is_listed_paused_changed_and_cancelled_by_its_owner_alone() {
    let mut gateway = with_users("rest.subscriptions = 3", &["ann", "bob"]).start();
    let (ann, bob) = (Caller::user(&gateway, "ann"), Caller::user(&gateway, "bob"));
    let [path, ..] =
        ["a", "b", "c"].map(|topic| ann.subscribe(json!({"topic": topic, "where": "n > 1"})));
    ann.post("/v1/subscriptions", json!({"topic": "d"}))
        .refused(409, "rest.subscriptions");
    assert_eq!(
        each(&ann.items("/v1/subscriptions"), "topic"),
        json!(["a", "b", "c"])
    );
    assert_eq!(bob.items("/v1/subscriptions").len(), 0);
    let messages = format!("{path}/messages");
    for answer in [
        bob.get(&path),
        bob.get(&messages),
        bob.patch(&path, json!({})),
        bob.delete(&path),
    ] {
        answer.refused(404, "no such subscription");
    }

    ann.patch(&path, json!({"paused": true})).json(200);
    ann.publish("a", r#"{"n": 1}"#);
    ann.publish("a", r#"{"n": 2}"#);
    gateway.restart();
    ann.get(&messages).refused(409, "paused");
    ann.patch(&path, json!({"paused": false})).json(200);
    assert_eq!(payloads(&ann.drain(&path)), json!([{"n": 2}]));

    ann.publish("a", r#"{"n": 3}"#);
    ann.patch(&path, json!({"where": "n >"}))
        .refused(400, "position");
    ann.patch(&path, json!({"topic": "+", "where": null}))
        .json(200);
    ann.publish("b", "0");
    assert_eq!(payloads(&ann.drain(&path)), json!([{"n": 3}, 0]));

    ann.delete(&path).json(204);
    gateway.restart();
    ann.get(&messages).refused(404, "cancelled");
}

#[test]
fn a_subscription_ends_with_its_lifetime_unless_it_is_renewed() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let renewed = caller.subscribe(json!({"topic": "a", "lifetime_s": 3}));
    caller.patch(&renewed, json!({"lifetime_s": 600})).json(200);
    let brief = caller.subscribe(json!({"topic": "b", "lifetime_s": 3}));
    caller
        .get(&format!("{brief}/messages?wait_s=60"))
        .refused(404, "expired");
    gateway.wait_for_metric("pith_subscription_rows", &[], 1);
    caller.read(&renewed);
}

#[test]
fn rules_apply_to_each_message_as_they_are_when_it_is_read() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let subscription = caller.subscribe(json!({"topic": "#"}));
    caller.publish("secret", "1");
    caller.publish("open", "2");
    gateway.reconfigure("auth.rule = [{ who = '*', allow = ['subscribe'], topic = 'open' }]");
    assert_eq!(payloads(&caller.drain(&subscription)), json!([2]));
}
