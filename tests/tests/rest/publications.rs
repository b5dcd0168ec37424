//! Publications, seen over HTTP, MQTT and the compact protocol.

use pith_tests::prelude::*;

fn event(message: &Publish) -> (&str, &str) {
    let event = message
        .properties
        .iter()
        .find_map(|property| match property {
            Property::User((name, value)) if name == "event" => Some(value),
            _ => None,
        });
    (event.expect("an event"), message.text())
}

fn events(messages: &[Value]) -> Value {
    messages
        .iter()
        .map(|it| json!([it["publication"]["event"], it["payload"]]))
        .collect()
}

#[test]
fn visibility_holds_on_every_protocol_live_retained_and_stored() {
    let mut gateway =
        with_users("", &["ann --tier 1", "bob --tier 1", "cat --tier 3", "dan"]).start();
    let views = [
        ("ann", vec!["named", "own", "public", "tier"]),
        ("bob", vec!["named", "public"]),
        ("cat", vec!["public", "tier"]),
        ("dan", vec!["public"]),
    ];
    let mut readers: Vec<_> = (1..)
        .zip(&views)
        .map(|(node, (name, _))| {
            let mut device = device_of(&gateway, Transport::Tcp, node, name);
            device.subscribe("news/#", 1);
            (user(&gateway, name).subscribed("news/#", 1), device)
        })
        .collect();
    let ann = Caller::user(&gateway, "ann");
    let paths = [
        ("named", json!({"users": ["bob"]})),
        ("own", json!({"users": []})),
        ("public", json!({})),
        ("tier", json!({"lowest_tier": 3})),
    ]
    .map(|(name, visibility)| {
        let topic = format!("news/{name}");
        (
            name,
            ann.issue(
                json!({"topic": topic, "payload": name, "visibility": visibility, "retain": true}),
            ),
        )
    });
    ann.publish("news/end", "end");
    for ((client, device), (_, visible)) in readers.iter_mut().zip(&views) {
        for name in visible.iter().chain(&["end"]) {
            assert_eq!(client.message().text(), *name);
            assert_eq!(device.message().content().1, name.as_bytes());
        }
    }

    gateway.restart();
    for (name, visible) in &views {
        let mut retained = user(&gateway, name).subscribed("news/#", 1).drain();
        retained.sort_by(|a, b| a.topic.cmp(&b.topic));
        assert_eq!(&texts(&retained), visible);
        let caller = Caller::user(&gateway, name);
        let stored = caller.subscribe(json!({"topic": "news/#", "start": "stored"}));
        assert_eq!(
            payloads(&caller.drain(&stored)),
            json!([visible, &["end"][..]].concat())
        );
        for (name, path) in &paths {
            assert_eq!(
                caller.get(path).status,
                if visible.contains(name) { 200 } else { 404 }
            );
        }
    }
    let (bob, named) = (Caller::user(&gateway, "bob"), &paths[0].1);
    assert_eq!(bob.read(named).get("visibility"), None);
    bob.patch(named, json!({"payload": 1}))
        .refused(403, "only its publisher");
    for (visibility, advice) in [
        (json!({"lowest_tier": 5}), "1 to 4"),
        (json!([null, null]), "visibility"),
    ] {
        ann.patch(named, json!({"visibility": visibility}))
            .refused(400, advice);
    }
    bob.delete(named).refused(403, "only its publisher");
}

#[test]
fn subscribers_hear_of_updates_and_cancellations() {
    let gateway = with_users("", &["ann", "bob", "cat"]).start();
    let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| Caller::user(&gateway, name));
    let mut client = user(&gateway, "bob").subscribed("roads", 1);
    let filtered = json!({"topic": "roads", "where": "km > 5", "keywords": ["ice"]});
    let (heard, unheard) = (bob.subscribe(filtered.clone()), cat.subscribe(filtered));

    let (first, second) = (
        json!({"km": 7, "why": "ice"}),
        json!({"km": 8, "why": "ice"}),
    );
    let path =
        ann.issue(json!({"topic": "roads", "payload": first, "visibility": {"users": ["bob"]}}));
    assert_eq!(event(&client.message()), ("created", &*first.to_string()));
    assert_eq!(events(&bob.drain(&heard)), json!([["created", first]]));

    for _ in 0..2 {
        assert_eq!(
            ann.patch(&path, json!({"payload": second})).json(200)["version"],
            2
        );
    }
    assert_eq!(event(&client.message()), ("updated", &*second.to_string()));
    assert_eq!(events(&bob.drain(&heard)), json!([["updated", second]]));
    assert_eq!(bob.read(&path)["payload"], second);

    for _ in 0..2 {
        assert_eq!(ann.delete(&path).json(200)["state"], "cancelled");
    }
    assert_eq!(event(&client.message()), ("cancelled", ""));
    assert_eq!(client.drain(), []);
    assert_eq!(events(&bob.drain(&heard)), json!([["cancelled", null]]));
    assert_eq!(payloads(&cat.drain(&unheard)), json!([]));
    bob.get(&path).refused(404, "no such publication");
    ann.patch(&path, json!({"payload": 3}))
        .refused(409, "cancelled");
}

#[test]
fn a_cancellation_passes_the_filters_that_its_reading_passed() {
    let gateway = with_users("", &["ann", "bob", "cat"]).start();
    let mut heating =
        user(&gateway, "bob").subscribed("$where/mode = 'heat'/rooms/+/thermostat", 1);
    let mut cooling =
        user(&gateway, "cat").subscribed("$where/mode = 'cool'/rooms/+/thermostat", 1);
    let ann = Caller::user(&gateway, "ann");
    let path = ann.issue(json!({"topic": "rooms/7/thermostat", "payload": {"mode": "heat"}}));
    assert_eq!(event(&heating.message()).0, "created");
    ann.delete(&path).json(200);
    assert_eq!(event(&heating.message()), ("cancelled", ""));
    assert_eq!(cooling.drain(), []);
}

#[test]
fn what_was_replaced_or_cancelled_stays_so_after_a_crash() {
    let mut gateway = with_users("", &["ann", "bob"]).start();
    let ann = Caller::user(&gateway, "ann");
    let mut away = gateway.connect(&login("bob", "bob").persistent());
    away.subscribe("#", 1);
    away.disconnect();
    let updated = ann.issue(json!({"topic": "a", "payload": "old", "retain": true}));
    ann.patch(&updated, json!({"payload": "new"})).json(200);
    let hidden = ann.issue(json!({"topic": "b", "payload": "oops", "retain": true}));
    ann.patch(&hidden, json!({"visibility": {"users": []}}))
        .json(200);
    ann.delete(&ann.issue(json!({"topic": "c", "payload": "wrong", "retain": true})))
        .json(200);
    let command = json!({"topic": "rooms/7/thermostat", "payload": {"mode": "heat", "target": 30}});
    ann.delete(&ann.issue(command)).json(200);

    gateway.restart();
    let bob = Caller::user(&gateway, "bob");
    let stored = bob.drain(&bob.subscribe(json!({"topic": "#", "start": "stored"})));
    assert_eq!(
        events(&stored),
        json!([["updated", "new"], ["cancelled", null], ["cancelled", null]])
    );
    let mut back = gateway.connect(&login("bob", "bob").persistent());
    let heard = back.drain();
    assert_eq!(
        heard.iter().map(event).collect::<Vec<_>>(),
        [("updated", "new"), ("cancelled", ""), ("cancelled", "")]
    );
    back.subscribe("+", 1);
    assert_eq!(
        back.drain().iter().map(Publish::text).collect::<Vec<_>>(),
        ["new"]
    );
    assert_eq!(ann.read(&hidden)["payload"], "oops");
    let states = each(&ann.items("/v1/publications"), "state");
    assert_eq!(
        states,
        json!(["active", "active", "cancelled", "cancelled"])
    );
}

#[test]
fn the_same_content_is_stored_once_but_repeated_readings_are_not_duplicates() {
    let mut gateway = with_users("", &["ann", "bob"]).start();
    let (ann, bob) = (Caller::user(&gateway, "ann"), Caller::user(&gateway, "bob"));
    let all = bob.subscribe(json!({"topic": "#"}));
    let body = json!({"topic": "a", "payload": "x"});
    let answers: Vec<_> = thread::scope(|scope| {
        let posts = [(); 8].map(|()| scope.spawn(|| ann.post("/v1/publications", body.clone())));
        posts.map(|post| post.join().unwrap()).into()
    });
    assert_eq!(answers.iter().filter(|it| it.status == 201).count(), 1);
    assert_eq!(answers.iter().filter(|it| it.status == 200).count(), 7);

    gateway.restart();
    let id = &ann.post("/v1/publications", body.clone()).json(200)["id"];
    let private = json!({"topic": "a", "payload": "x", "visibility": {"users": []}});
    ann.post("/v1/publications", private)
        .refused(409, string(id));
    bob.issue(body);
    ann.issue(json!({"topic": "b", "payload": "x"}));
    let command = |payload| format!(r#"{{"topic": "rooms/7/thermostat", "payload": {payload}}}"#);
    ann.send(
        "POST",
        "/v1/publications",
        command(r#"{"mode":"heat","target":21.5}"#),
    )
    .json(201);
    ann.send(
        "POST",
        "/v1/publications",
        command(r#"{"target":21.50,"mode":"heat"}"#),
    )
    .json(200);
    let mut device = device_of(&gateway, Transport::Tcp, 7, "ann");
    for _ in 0..2 {
        device.publish(0, 1, "c", b"x");
        ann.publish("d", "x");
    }
    let topics = json!(["a", "a", "b", "rooms/7/thermostat", "c", "d", "c", "d"]);
    assert_eq!(each(&bob.drain(&all), "topic"), topics);
}

#[test]
fn an_idempotency_key_makes_a_retry_safe_whatever_happened_since() {
    let mut gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let (keyed, body) = (
        caller.with("Idempotency-Key", "k1"),
        json!({"topic": "a", "payload": 1}),
    );
    let path = keyed.issue(body.clone());
    caller.delete(&path).json(200);
    gateway.restart();
    assert_eq!(
        keyed.post("/v1/publications", body.clone()).json(200)["state"],
        "cancelled"
    );
    let other = json!({"topic": "a", "payload": 2});
    keyed
        .post("/v1/publications", other)
        .refused(409, "use a new key");
    gateway.assert_metric("pith_messages_published_total", &[], 0);
    assert_ne!(caller.with("Idempotency-Key", "k2").issue(body), path);
}

#[test]
fn a_payload_comes_back_as_it_was_given() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let deep = format!("\"{}{}\"", "[".repeat(500), "]".repeat(500));
    for (payload, encoding) in [
        ("[18446744073709551617,0.10]", "json"),
        ("null", "json"),
        (r#""quoted""#, "json"),
        (r#""two\nlines <b>""#, "text"),
        (&deep, "text"),
        (r#""AP8=""#, "base64"),
    ] {
        let given = format!(r#""payload":{payload},"encoding":"{encoding}""#);
        let made = caller.send(
            "POST",
            "/v1/publications",
            format!(r#"{{"topic":"a",{given}}}"#),
        );
        let read = caller.get(&format!(
            "/v1/publications/{}",
            string(&made.json(201)["id"])
        ));
        assert!(read.body.contains(&given), "{}", read.body);
    }
}

#[test]
fn a_publication_ends_with_its_lifetime() {
    let gateway = Gateway::start("rest.publications = 2");
    let caller = Caller::anonymous(&gateway);
    let subscription = caller.subscribe(json!({"topic": "a"}));
    let body = json!({"topic": "a", "payload": 1, "lifetime_s": 1, "retain": true});
    let path = caller.issue(body.clone());
    eventually("it expires", || caller.read(&path)["state"] == "expired");
    eventually("it is not retained", || {
        gateway.metric("pith_retained_messages", &[]) == 0
    });
    assert_eq!(payloads(&caller.drain(&subscription)), json!([]));
    assert_eq!(gateway.drops("expired"), 1);
    assert_ne!(caller.issue(body), path);
    let third = json!({"topic": "b", "payload": 1});
    caller
        .post("/v1/publications", third)
        .refused(409, "rest.publications");
}

#[test]
fn deliveries_and_feedback_reach_the_publisher_and_raise_its_rank() {
    let mut gateway = with_users("", &["ann", "bob", "cat"]).start();
    let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| Caller::user(&gateway, name));
    let two_days = json!({"topic": "b", "payload": 1, "lifetime_s": 172_800});
    ann.post("/v1/publications", two_days.clone())
        .refused(400, "1 to 86400");
    let mut client = user(&gateway, "bob").subscribed("a", 1);
    let mut device = device_of(&gateway, Transport::Tcp, 7, "bob");
    device.subscribe("a", 1);
    let subscriptions = [(); 8].map(|()| cat.subscribe(json!({"topic": "a"})));
    let path = ann.issue(json!({"topic": "a", "payload": 1}));
    let _ = (client.message(), device.message());
    for subscription in subscriptions.iter().chain(&subscriptions) {
        cat.read(&format!("{subscription}/messages"));
    }
    let feedback = format!("{path}/feedback");
    bob.put(&feedback, json!({"rating": 1})).json(200);
    bob.put(
        &feedback,
        json!({"rating": 4, "comment": "useful after all"}),
    )
    .json(200);
    cat.put(&feedback, json!({"rating": 5})).json(200);
    ann.put(&feedback, json!({"rating": 5}))
        .refused(403, "others'");
    bob.get(&feedback).refused(403, "only its publisher");

    gateway.restart_cleanly();
    let shown = ann.read(&path);
    assert_eq!(shown["deliveries"], 10);
    assert_eq!(shown["feedback"], json!({"count": 2, "mean": 4.5}));
    assert_eq!(
        each(&ann.items(&feedback), "comment"),
        json!(["useful after all", ""])
    );
    assert_eq!(ann.read("/v1/account")["rank"], 1);
    ann.issue(two_days);
}

#[test]
fn reading_your_own_publications_earns_no_rank() {
    let gateway = with_users("", &["ann"]).start();
    let ann = Caller::user(&gateway, "ann");
    let subscriptions = [(); 10].map(|()| ann.subscribe(json!({"topic": "a"})));
    let path = ann.issue(json!({"topic": "a", "payload": 1}));
    for subscription in &subscriptions {
        ann.drain(subscription);
    }
    eventually("they are counted", || ann.read(&path)["deliveries"] == 10);
    assert_eq!(ann.read("/v1/account")["rank"], 0);
}

#[test]
fn an_idempotency_key_is_refused_where_it_would_do_nothing() {
    let gateway = Gateway::start("");
    let keyed = Caller::anonymous(&gateway).with("Idempotency-Key", "k1");
    keyed
        .send("POST", "/v1/topics/a", "x")
        .refused(400, "/v1/publications");
}
