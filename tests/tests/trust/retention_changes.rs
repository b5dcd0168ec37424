//! The log when its limit is lowered, when history is searched, and when the wall clock steps.

use crate::support::*;

fn found(gateway: &Gateway, query: &str) -> Vec<Value> {
    let response = http::get(gateway.http(), &format!("/v1/messages.jsonl?{query}"));
    assert_eq!(response.status, 200, "{response:?}");
    let lines = response.body.lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[needs(embedded_store)]
#[test]
fn a_lowered_limit_keeps_the_newest_messages() {
    let mut gateway = Gateway::start("");
    leave_session(&gateway, anonymous("away"), "t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..4000, 1000);
    let half = gateway.metric("pith_store_bytes", &[]) / 2;
    assert!(gateway.terminate().success());
    gateway.write("pith.toml", format!("store.max_bytes = {half}"));
    gateway.restart();
    publish_numbers(&mut gateway.client(""), "t", 1, 4000..4001, 1000);
    eventually("the log is within its limit", || {
        gateway.metric("pith_store_bytes", &[]) <= half
    });

    let mut client = resume(&gateway, anonymous("away"));
    let first = number(&client.message());
    assert!((2000..2300).contains(&first), "{first}");
    assert_eq!(numbers(&client.drain()), Vec::from_iter(first + 1..=4000));
}

#[test]
fn the_limit_bounds_the_log_with_the_index_of_history_and_all_is_still_found() {
    const LIMIT: u64 = 2_500_000;
    let gateway = Gateway::start(&format!("store.max_bytes = {LIMIT}"));
    let (mut publisher, mut random) = (gateway.client(""), Rng::with_seed(4));
    let index_bytes = || {
        fs::metadata(gateway.dir().join("data/search.sqlite"))
            .unwrap()
            .len()
    };
    for round in 0..6 {
        for number in 0..100 {
            let words =
                String::from_iter((0..700).map(|_| format!("w{:x} ", random.u32(..1 << 20))));
            let rare = if number % 10 == 0 { "Café" } else { "" };
            publisher.publish(sure(
                &format!("t/{}", number % 2),
                format!("{words} all {rare}"),
            ));
        }
        assert!(!found(&gateway, "keywords=cafe&limit=1").is_empty());
        assert!(
            index_bytes() <= LIMIT / 8,
            "{} in round {round}",
            index_bytes()
        );
    }
    // The search may take room from the log until both have settled.
    eventually("a search finds what a scan finds", || {
        let all = found(&gateway, "");
        let count = |key: &str, part| {
            all.iter()
                .filter(|it| it[key].as_str().unwrap().contains(part))
                .count()
        };
        let stored: usize = all
            .iter()
            .map(|it| it["payload"].as_str().unwrap().len())
            .sum();
        assert!(stored as u64 > LIMIT / 2);
        found(&gateway, "keywords=cafe").len() == count("payload", "Café")
            && found(&gateway, "require=ALL&from=2020-01-01").len() == all.len()
            && found(&gateway, "topic=t/1").len() == count("topic", "t/1")
            && (always_clustered() || stored as u64 + index_bytes() <= LIMIT)
    });
}

#[test]
fn steps_of_the_clock_trim_nothing_and_hide_nothing_from_a_search_by_time() {
    let clock = WallClock::default();
    clock.set_to_1970();
    let mut gateway = Gateway::builder().clock(&clock).start();
    leave_session(&gateway, anonymous("away"), "t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..10, 1);
    for (round, ahead_s) in (1..).zip([0, 20 * YEAR_S, -YEAR_S]) {
        clock.set_ahead(ahead_s);
        publish_numbers(
            &mut gateway.client(""),
            "t",
            1,
            round * 10..round * 10 + 10,
            1,
        );
        // A start applies retention before it is ready.
        gateway.restart();
    }
    let now = jiff::Timestamp::now();
    let day = jiff::SignedDuration::from_hours(24);
    for (query, first) in [
        ("to=1971-01-01".to_owned(), 0),
        (format!("from={}&to={}", now - day, now + day), 10),
        (format!("from={}", now + day), 20),
        (format!("from=1971-01-01&to={}", now - day), 30),
    ] {
        let payloads = found(&gateway, &query)
            .into_iter()
            .map(|it| it["payload"].as_u64());
        assert!(payloads.eq((first..first + 10).map(Some)), "{query}");
    }
    let received = resume(&gateway, anonymous("away")).drain();
    assert_eq!(numbers(&received), Vec::from_iter(0..40));
}

#[test]
fn age_still_trims_after_the_clock_has_stepped_back() {
    let clock = WallClock::default();
    let builder = Gateway::builder().config("store.max_age_s = 2");
    let gateway = builder.clock(&clock).start();
    gateway.client("").publish(sure("t", "old"));
    clock.set_ahead(-YEAR_S);
    eventually("it is trimmed", || found(&gateway, "").is_empty());
}
