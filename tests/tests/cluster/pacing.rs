//! `changed` and `every` pick the same messages in a cluster as on a single gateway.

use pith_tests::prelude::*;

use crate::commands::call;
use crate::pair::pair;

const EXPRESSIONS: [&str; 3] = ["changed(v, 5)", "every(1h)", "v > 9 and changed(v, 3)"];

/// Readings that drift on two topics, so that each verdict depends on the ones before it.
fn publish(gateway: &Gateway, numbers: Range<u64>) {
    let mut writer = gateway.client("");
    for number in numbers {
        let value = number % 40 + Rng::with_seed(number).u64(..3);
        let payload = json!({"n": number, "v": value}).to_string();
        writer.publish(sure(&format!("t/{}", number % 2), payload));
    }
}

fn subscribe(client: &mut Client, expression: &str) {
    let properties = [Property::User(("where".into(), expression.into()))];
    assert_eq!(client.subscribe_with(&[("t/#", 1)], &properties), [1]);
}

/// What a session gets at each step, as it leaves and comes back at one gateway or the other.
fn session_story([a, b]: [&Gateway; 2], expression: &str) -> Vec<Vec<Value>> {
    let connect = |gateway: &Gateway| gateway.connect(&lasting(expression));
    let mut steps = Vec::new();
    let mut collect = |client: &mut Client| {
        steps.push(client.drain().iter().map(Publish::json).collect());
    };
    let mut client = connect(a);
    subscribe(&mut client, expression);
    publish(b, 0..11);
    collect(&mut client);
    // At the same gateway, at the other, at the other with a new subscription, and back again.
    for (round, gateway) in (1..).zip([a, b, b, a]) {
        client.disconnect();
        publish(a, round * 100..round * 100 + 23);
        client = connect(gateway);
        collect(&mut client);
        if round == 3 {
            subscribe(&mut client, expression);
        }
        publish(b, round * 100 + 23..round * 100 + 31);
        collect(&mut client);
    }
    client.unsubscribe(&["t/#"]);
    steps
}

#[test]
fn a_session_gets_the_same_messages_wherever_it_comes_back() {
    let (single, (_nats, a, b)) = (Gateway::start(""), pair());
    for expression in EXPRESSIONS {
        let expected = session_story([&single; 2], expression);
        assert!((4..60).contains(&expected.concat().len()), "{expected:?}");
        assert_eq!(
            session_story([&a, &b], expression),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn a_long_backlog_is_the_same_too_and_outlasts_its_gateway() {
    let (single, (_nats, mut a, b)) = (Gateway::start(""), pair());
    for gateway in [&single, &a] {
        for id in ["stays", "moves"] {
            let mut client = gateway.connect(&lasting(id));
            subscribe(&mut client, "changed(v, 3)");
            client.disconnect();
        }
        publish(gateway, 0..2400);
    }
    let backlog = |gateway: &Gateway, id| {
        let messages = gateway.connect(&lasting(id)).drain();
        Vec::from_iter(messages.iter().map(Publish::json))
    };
    let expected = backlog(&single, "stays");
    assert!((1025..2000).contains(&expected.len()), "{}", expected.len());
    assert!(backlog(&a, "stays") == expected);
    assert!(a.terminate().success());
    assert!(backlog(&b, "moves") == expected);
}

#[test]
fn a_rest_subscription_gets_the_same_messages_from_either_gateway() {
    let story = |gateways: [&Gateway; 2], expression| {
        publish(gateways[0], 90..94);
        let body = json!({"topic": "t/#", "where": expression});
        let made = call(gateways[0], "", "POST /v1/subscriptions", &body, 201);
        let path = format!("/v1/subscriptions/{}", made["id"].as_str().unwrap());
        let (mut cursor, mut payloads) = (String::new(), Vec::new());
        for round in 0..6 {
            let gateway = gateways[round as usize % 2];
            publish(gateway, round * 9..round * 9 + 9);
            let poll = format!("GET {path}/messages?limit=4{cursor}");
            let batch = call(gateway, "", &poll, &Value::Null, 200);
            let messages = batch["messages"].as_array().unwrap().iter();
            payloads.extend(messages.map(|message| message["payload"].clone()));
            cursor = format!("&cursor={}", batch["next"]);
        }
        payloads
    };
    let (single, (_nats, a, b)) = (Gateway::start(""), pair());
    for expression in EXPRESSIONS {
        let expected = story([&single; 2], expression);
        assert!((2..24).contains(&expected.len()), "{expected:?}");
        assert_eq!(story([&a, &b], expression), expected, "{expression}");
    }
}

#[test]
fn every_does_not_go_by_any_gateways_wall_clock() {
    let (nats, clock) = (Nats::start(1), WallClock::default());
    let a = Gateway::builder().cluster(&nats).start();
    let b = Gateway::builder().clock(&clock).cluster(&nats).start();
    let mut away = a.connect(&lasting("away"));
    subscribe(&mut away, "every(1h)");
    away.disconnect();
    let mut live = b.client("");
    subscribe(&mut live, "every(1h)");
    for (hours, gateway) in [(0, &a), (5, &b), (-5, &b), (9, &a)] {
        clock.set_ahead(hours * 3600);
        (gateway.client("")).publish(sure("t", hours.to_string()));
    }
    assert_eq!(texts(&live.drain()), ["0"]);
    let mut away = b.connect(&lasting("away"));
    assert_eq!(texts(&away.drain()), ["0"]);
}
