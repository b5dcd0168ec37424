//! How long a cluster's log keeps its messages, and who may change that.

use pith_tests::prelude::*;

use crate::clocks::pass_time;

const DAY_S: u64 = 24 * 3600;

fn join(nats: &Nats, config: &str) -> Gateway {
    Gateway::builder().config(config).cluster(nats).start()
}

fn log_stream(nats: &Nats) -> Value {
    let info = nats.servers[0].request("$JS.API.STREAM.INFO.PITH_LOG", "");
    info.expect("the log's stream exists")
}

/// The age and the size that hold once a gateway with this configuration has joined.
fn limits_after(nats: &Nats, config: &str) -> Value {
    let mut gateway = join(nats, config);
    let age = gateway.wait_for_log("joined the cluster")["max_age_s"].take();
    assert!(gateway.terminate().success());
    json!([age, log_stream(nats)["config"]["max_bytes"]])
}

#[test]
fn only_a_key_that_is_set_changes_the_limits_of_the_log() {
    let nats = Nats::start(1);
    let (week, quarter, large) = (7 * DAY_S, 90 * DAY_S, 50u64 << 30);
    assert_eq!(limits_after(&nats, ""), json!([week, 10u64 << 30]));
    let both = format!("[store]\nmax_age_s = {quarter}\nmax_bytes = {large}");
    assert_eq!(limits_after(&nats, &both), json!([quarter, large]));
    assert_eq!(limits_after(&nats, ""), json!([quarter, large]));
    let size = format!("store.max_bytes = {}", large + 1);
    assert_eq!(limits_after(&nats, &size), json!([quarter, large + 1]));
    // The default's own value counts, once it is written down.
    let age = format!("store.max_age_s = {week}");
    assert_eq!(limits_after(&nats, &age), json!([week, large + 1]));
}

#[test]
fn an_age_in_the_streams_configuration_is_taken_over_from_the_servers() {
    let nats = Nats::start(1);
    let first_release = json!({
        "name": "PITH_LOG", "subjects": ["pith.log.>"], "max_bytes": 1 << 30,
        "max_age": 90 * DAY_S * 1_000_000_000, "duplicate_window": 60_000_000_000_u64,
    });
    nats.servers[0].request("$JS.API.STREAM.CREATE.PITH_LOG", &first_release.to_string());
    for _ in 0..2 {
        assert_eq!(limits_after(&nats, ""), json!([90 * DAY_S, 1 << 30]));
        assert_eq!(log_stream(&nats)["config"]["max_age"], 0);
    }
}

#[test]
fn messages_go_by_the_steady_clock_at_the_age_that_the_cluster_has() {
    let (nats, clock) = (Nats::start(1), WallClock::default());
    let mut first = join(&nats, &format!("store.max_age_s = {}", 90 * DAY_S));
    leave_session(&first, anonymous("away"), "t", 1);
    first.client("").publish(sure("t", "old"));
    assert!(first.terminate().success());

    // A gateway notes the log's end as it starts, if a sixteenth of the age has passed.
    let start_after = |days: u64| {
        let before = pass_time(&nats, days * DAY_S);
        let gateway = Gateway::builder().clock(&clock).cluster(&nats).start();
        eventually("the gateway has looked at the log's age", || {
            crate::clocks::setting(&nats, "retention") != before
        });
        gateway
    };
    let mut second = start_after(10);
    second.client("").publish(sure("t", "new"));
    assert!(second.terminate().success());
    clock.set_ahead(1000 * DAY_S as i64);
    assert!(start_after(30).terminate().success());
    assert_eq!(log_stream(&nats)["state"]["messages"], 2);

    let last = start_after(61);
    assert_eq!(log_stream(&nats)["state"]["messages"], 1);
    let mut away = last.connect(&lasting("away"));
    assert_eq!(texts(&away.drain()), ["new"]);
}
