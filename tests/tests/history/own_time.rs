//! A reading's own time: what a topic retains, and `by=reading`.

use pith_tests::prelude::*;

use crate::{find, get};

const SET: &str = r#"
name = "log"
[[message]]
id = 1
name = "level"
direction = "up"
retain = true
encoding = "packed"
fields = [{ name = "at", type = "time" }, { name = "n", type = "u16" }]

[[message]]
id = 2
name = "event"
direction = "up"
retain = true
encoding = "packed"
fields = [{ name = "at", type = "time", age = true }, { name = "n", type = "u16" }]

[[message]]
id = 3
name = "alarm"
direction = "down"
fields = [{ name = "at", type = "time" }]
"#;
const LEVEL: u16 = 1;
const EVENT: u16 = 2;
/// 2020-09-13T12:26:40Z
const PAST_S: u32 = 1_600_000_000;

fn builder() -> GatewayBuilder {
    Gateway::builder().only_set("log.toml", SET)
}

/// Publishes each time or age with its number.
fn upload(gateway: &Gateway, id: u16, readings: &[(u32, u16)]) {
    let mut device = Device::connect(Transport::Tcp, gateway.compact(), 7);
    for (ticks, n) in readings {
        let payload = [&ticks.to_be_bytes()[..], &n.to_be_bytes()].concat();
        device.publish(id, 1, "", &payload);
    }
}

fn retained(gateway: &Gateway, message: &str) -> Value {
    let mut reader = subscriber(gateway, &format!("nodes/7/{message}"));
    reader.message().json()
}

#[test]
fn a_backlog_leaves_the_fresh_reading_retained() {
    let mut gateway = builder().start();
    let mut live = subscriber(&gateway, "nodes/7/level");
    upload(
        &gateway,
        LEVEL,
        &[(PAST_S, 1), (PAST_S - 60, 2), (PAST_S - 30, 3)],
    );
    assert_eq!(live.messages(3).len(), 3);
    assert_eq!(retained(&gateway, "level")["n"], 1);
    gateway.restart();
    upload(&gateway, LEVEL, &[(PAST_S - 1, 4)]);
    assert_eq!(retained(&gateway, "level")["n"], 1);
    upload(&gateway, LEVEL, &[(PAST_S, 5)]);
    assert_eq!(retained(&gateway, "level")["n"], 5);
    // A time in the future counts as its receipt, so it does not outlast what follows.
    upload(
        &gateway,
        LEVEL,
        &[(u32::MAX, 6), (u32::MAX - 1, 7), (PAST_S, 8)],
    );
    assert_eq!(retained(&gateway, "level")["n"], 7);

    let mut operator = gateway.client("operator");
    for at in ["2021-01-01T00:00:00Z", "2020-01-01T00:00:00Z"] {
        operator.publish(sure("nodes/7/alarm", json!({"at": at}).to_string()).retain());
        assert_eq!(retained(&gateway, "alarm")["at"], at);
    }
}

#[test]
fn a_cluster_retains_the_newest_whichever_gateway_has_it() {
    let nats = Nats::start(1);
    let [a, b] = [(); 2].map(|()| builder().cluster(&nats).start());
    // The two uploads race, so that a gateway may not yet know of the other's newer reading.
    let topics = Vec::from_iter((1..=50).map(|node| format!("nodes/{node}/level")));
    thread::scope(|scope| {
        for (gateway, n) in [(&a, 2), (&b, 1)] {
            let json = json!({"at": format!("202{n}-01-01T00:00:00Z"), "n": n}).to_string();
            let mut client = gateway.client(&format!("writer{n}"));
            let readings = Vec::from_iter(topics.iter().map(|topic| sure(topic, &json).retain()));
            scope.spawn(move || client.publish_all(1, readings));
        }
    });
    let has_newest = |gateway: &Gateway| {
        let kept = subscriber(gateway, "nodes/+/level").messages(topics.len());
        kept.iter().all(|it| it.json()["n"] == 2)
    };
    eventually("both retain the newest", || {
        has_newest(&a) && has_newest(&b)
    });
    let late = builder().cluster(&nats).start();
    eventually("the store has the newest", || has_newest(&late));
}

#[test]
fn an_age_shows_one_time_whenever_it_is_read() {
    let clock = WallClock::default();
    let mut gateway = builder().clock(&clock).start();
    let mut live = subscriber(&gateway, "$as/full/nodes/7/event");
    upload(&gateway, EVENT, &[(90, 1), (3600, 2)]);
    let full = live.message().json();
    let second = |time: &Value| {
        let time: Timestamp = time.as_str().unwrap().parse().unwrap();
        time.as_second()
    };
    assert_eq!(
        second(&full["received"]) - second(&full["fields"]["at"]),
        90
    );

    clock.set_ahead(YEAR_S);
    gateway.restart();
    assert_eq!(retained(&gateway, "event"), full["fields"]);
    let filter = format!("at = '{}'", full["fields"]["at"].as_str().unwrap());
    let found = find(&gateway, &[("where", &filter)]);
    assert_eq!(found.len(), 1);
    assert_eq!(found[0]["payload"], full["fields"]);

    // What came while the clock was ahead does not outlast the readings after its step back.
    upload(&gateway, EVENT, &[(90, 3)]);
    clock.set_ahead(0);
    upload(&gateway, EVENT, &[(5, 4), (3600, 5)]);
    assert_eq!(retained(&gateway, "event")["n"], 4);
}

#[test]
fn by_reading_gives_what_sorting_a_scan_gives() {
    let gateway = builder().start();
    let mut random = Rng::with_seed(10);
    let text = |second: u32| Timestamp::from_second(second.into()).unwrap().to_string();
    // Mostly in order, with equal times and a backlog now and then.
    let mut readings = Vec::from_iter((0..3000).map(|n| {
        let late = if random.u8(..200) == 0 {
            random.u32(..2000)
        } else {
            0
        };
        (PAST_S + n / 2 - late, n)
    }));
    let publish = |(at, n): &(u32, u32)| {
        sure(
            "nodes/7/level",
            json!({"at": text(*at), "n": n}).to_string(),
        )
    };
    gateway
        .client("writer")
        .publish_all(500, readings.iter().map(publish));
    readings.sort();
    for (from, to, limit) in [(0, u32::MAX, "170"), (PAST_S + 700, PAST_S + 730, "7")] {
        let (start, end) = (text(from), text(to));
        let query = [
            ("by", "reading"),
            ("from", &start),
            ("to", &end),
            ("limit", limit),
        ];
        let found = find(&gateway, &query);
        let expected = readings.iter().filter(|(at, _)| (from..to).contains(at));
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it["payload"]["n"].as_u64().unwrap())),
            Vec::from_iter(expected.map(|&(_, n)| u64::from(n)))
        );
    }
    assert!(find(&gateway, &[("to", "2021-01-01")]).is_empty());
    let export = get(&gateway, "/v1/messages.jsonl", &[("by", "reading")]).body;
    assert_eq!(export.lines().count(), readings.len());
    assert_mentions(export.lines().next().unwrap(), &[&text(readings[0].0)]);
    for wrong in [
        [("by", "time"), ("cursor", "")],
        [("by", "reading"), ("cursor", "5")],
    ] {
        assert_eq!(get(&gateway, "/v1/messages", &wrong).status, 400);
    }
}
