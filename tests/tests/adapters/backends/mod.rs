//! The back ends, against the stand-ins of the harness.

mod chirpstack;
mod devices;
mod frames;
mod rockblock;
mod things_stack;

use pith_tests::backends::*;

use crate::support::*;

const BARE: &str = "set = 'tracker'";

/// A gateway whose back end has heard `cow-12`, and a client that takes its own outcomes.
fn heard_by_things_stack() -> (ThingsStack, Gateway, Client) {
    let stack = ThingsStack::start();
    let gateway = tracker_gateway(&stack.config(BARE)).start();
    ThingsStack::post(&gateway, &ThingsStack::uplink(1, &FIX));
    let client = gateway.connect(&lasting("app")).subscribed("$outcome/#", 1);
    (stack, gateway, client)
}

/// Publishes a `note` of so many bytes on the air, and asks for its outcome under that number.
fn confirm_note(client: &mut Client, device: &str, bytes: usize) {
    let text = "x".repeat(bytes - 1 - usize::from(bytes > 128));
    let topic = format!("$confirm/{bytes}/600/trackers/{device}/note");
    client.publish(sure(&topic, json!({"text": text}).to_string()));
}

/// The `detail` of the next reject, which must have this reason.
#[track_caller]
fn reject(reports: &mut Client, reason: &str) -> String {
    let report = reports.message().json();
    assert_eq!(report["reason"], reason, "{report}");
    string(&report["detail"]).into()
}

#[track_caller]
fn assert_keeps_secrets(gateway: &Gateway) {
    let log = gateway.process().lines().concat();
    assert!(!log.contains("5ecret") && !log.contains("k3y"), "{log}");
}

#[test]
fn a_table_that_cannot_work_is_refused_with_the_cause() {
    let table = |keys: &str| format!("[[backend]]\nname = 'a'\n{}\n", keys.replace("; ", "\n"));
    let chirpstack = table("kind = 'chirpstack'; user = 'cs'");
    for (config, cause) in [
        (table("kind = 'things-stack'"), "give it a `secret`"),
        (table("kind = 'rockblock'; secret = ''"), "not empty"),
        (table("kind = 'rockblock'; secret_file = 'gone'"), "gone"),
        (
            table("kind = 'rockblock'; secret = 's'; secret_file = 'f'"),
            "not both",
        ),
        (
            table("kind = 'rockblock'; secret = 's'; api_key = 'k'"),
            "no use for `api_key`",
        ),
        (
            table("kind = 'things-stack'; secret = 's'; api_key = 'k'"),
            "both `url` and",
        ),
        (
            table("kind = 'rockblock'; secret = 's'; set = 'trakcer'"),
            "trakcer",
        ),
        (table("kind = 'chirpstack'"), "`user` or `bridge`"),
        (chirpstack.clone() + "port = 224", "from 1 to 223"),
        (chirpstack.clone() + "event_topic = 'a/{{dev}}'", "{{dev}}"),
        (chirpstack.repeat(2), "two back ends"),
        (
            chirpstack.replace("'a'", "'b'") + &chirpstack,
            "told from those of b",
        ),
    ] {
        let log = tracker_gateway(&config).refusal();
        assert_says(&log, cause);
    }
    let plugins = succeed(pith().arg("plugins"));
    for kind in ["things-stack", "chirpstack", "rockblock"] {
        assert!(
            plugins.lines().any(|line| line.starts_with(kind)),
            "{plugins}"
        );
    }
}
