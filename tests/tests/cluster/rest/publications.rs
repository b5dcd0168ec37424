use pith_tests::prelude::*;

use super::pair;

#[test]
fn a_login_and_what_it_does_hold_at_the_other_gateway() {
    let nats = Nats::start(1);
    let first = with_users("", &["ann --admin", "bob"])
        .cluster(&nats)
        .start();
    let second = Gateway::builder().cluster(&nats).start();
    let at_both = |name| {
        let caller = Caller::log_in(&first, name);
        let address = second.http();
        [caller.clone(), Caller { address, ..caller }]
    };
    let (ann, bob) = (at_both("ann"), at_both("bob"));
    ann[1]
        .put("/v1/registration", json!({"open": true}))
        .json(200);
    assert_eq!(bob[0].read("/v1/registration")["open"], true);

    let subscriptions = [(); 10].map(|()| bob[0].subscribe(json!({"topic": "a"})));
    let mut client = user(&second, "bob").subscribed("a", 1);
    let path = ann[0].issue(json!({"topic": "a", "payload": 1}));
    client.message();
    // Each is read at both, and counts once.
    for (turn, subscription) in subscriptions.iter().enumerate() {
        for bob in [&bob[turn % 2], &bob[1 - turn % 2]] {
            let batch = bob.read(&format!("{subscription}/messages"));
            assert_eq!(payloads(list(&batch["messages"])), json!([1]));
        }
    }
    let feedback = format!("{path}/feedback");
    bob[0].put(&feedback, json!({"rating": 1})).json(200);
    bob[1].put(&feedback, json!({"rating": 4})).json(200);
    for ann in &ann {
        let shown = || ann.read(&path);
        assert_eq!(shown()["feedback"], json!({"count": 1, "mean": 4.0}));
        eventually("the deliveries are summed", || shown()["deliveries"] == 11);
        eventually("they earn a rank", || ann.read("/v1/account")["rank"] == 1);
    }

    bob[1].delete("/v1/tokens/current").json(204);
    bob[0].get("/v1/account").refused(401, "revoked");
}

#[test]
fn a_publication_that_is_sent_to_both_gateways_at_once_is_made_once() {
    let nats = Nats::start(1);
    let (_gateways, callers) = pair(&nats, "rest.publications = 3");
    let all = callers[0].subscribe(json!({"topic": "#"}));
    for (topic, key) in [("by-content", ""), ("by-key", "k1")] {
        let post = |turn: usize| {
            let caller = callers[turn % 2].with("Idempotency-Key", key);
            caller.post("/v1/publications", json!({"topic": topic, "payload": 1}))
        };
        let mut statuses = thread::scope(|scope| {
            let posts = [0, 1, 2, 3, 4, 5].map(|turn| scope.spawn(move || post(turn).status));
            posts.map(|post| post.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 200, 200, 200, 200, 201]);
    }
    assert_eq!(
        each(&callers[1].drain(&all), "topic"),
        json!(["by-content", "by-key"])
    );

    let made = callers[1].items("/v1/publications");
    let keyed = format!("/v1/publications/{}", string(&made[1]["id"]));
    callers[0].delete(&keyed).json(200);
    let retry = callers[1].with("Idempotency-Key", "k1");
    let answer = retry.post("/v1/publications", json!({"topic": "by-key", "payload": 1}));
    assert_eq!(answer.json(200)["state"], "cancelled");

    callers[0].issue(json!({"topic": "third", "payload": 1}));
    let fourth = callers[1].post("/v1/publications", json!({"topic": "fourth", "payload": 1}));
    fourth.refused(409, "rest.publications");
}

#[test]
fn what_is_replaced_or_cancelled_at_one_gateway_is_withdrawn_at_the_others() {
    let nats = Nats::start(1);
    let (gateways, [one, other]) = pair(&nats, "");
    let mut client = gateways[1].client("live");
    client.subscribe("$where/km > 5/roads/+", 1);
    let kept = one.issue(json!({"topic": "roads/a", "payload": {"km": 6}, "retain": true}));
    assert_eq!(client.message().text(), r#"{"km":6}"#);
    other.patch(&kept, json!({"payload": {"km": 7}})).json(200);
    assert_eq!(client.message().text(), r#"{"km":7}"#);
    assert_eq!(one.read(&kept)["payload"], json!({"km": 7}));

    let wrong = other.issue(json!({"topic": "roads/b", "payload": {"km": 8}, "retain": true}));
    assert_eq!(client.message().text(), r#"{"km":8}"#);
    one.delete(&wrong).json(200);
    assert_eq!(client.message().text(), "");
    assert_eq!(client.drain(), []);

    let late = Gateway::builder().cluster(&nats).start();
    for gateway in gateways.iter().chain([&late]) {
        let mut client = gateway.client("new").subscribed("roads/+", 1);
        let retained = client.drain();
        assert_eq!(
            Vec::from_iter(retained.iter().map(Publish::text)),
            [r#"{"km":7}"#]
        );
        let caller = Caller::anonymous(gateway);
        let stored = caller.subscribe(json!({"topic": "roads/+", "start": "stored"}));
        assert_eq!(payloads(&caller.drain(&stored)), json!([{"km": 7}, null]));
    }
}

#[test]
fn a_search_goes_on_at_any_gateway_and_finds_what_was_just_acknowledged() {
    let nats = Nats::start(1);
    let (gateways, callers) = pair(&nats, "");
    for number in 0..12 {
        let weather = ["rain", "snow"][number % 2];
        callers[number % 2].publish(
            &format!("towns/{}", number % 3),
            format!("{weather} {number}"),
        );
    }
    let find = |query: &str| {
        let (mut found, mut cursor) = (Vec::new(), String::new());
        for caller in callers.iter().cycle() {
            let path = format!("/v1/messages?{query}&limit=2&cursor={cursor}");
            let page = caller.read(&path);
            found.extend_from_slice(list(&page["messages"]));
            let Some(next) = page["next"].as_str() else {
                break;
            };
            cursor = next.to_owned();
        }
        payloads(&found)
    };
    assert_eq!(
        find("topic=towns/1"),
        json!(["snow 1", "rain 4", "snow 7", "rain 10"])
    );
    callers[1].publish("towns/0", "more snow");
    assert_eq!(
        find("topic=towns/0&keywords=snow&from=2020-01-01"),
        json!(["snow 3", "snow 9", "more snow"])
    );
    for gateway in &gateways {
        assert!(fs::exists(gateway.dir().join("data/search.sqlite")).unwrap());
    }
}
