//! Clients whose work takes long. Nobody else waits for it, and its results are those of quick work.

use super::{MIB, Trial, sized};
use crate::support::*;

/// Above this size, a payload's filters run apart from everyone else's work.
const LARGE_BYTES: usize = 300 << 10;

/// JSON whose `text` is many `a` and then `end`.
fn text_message(topic: &str, number: u64, bytes: usize, end: &str) -> Publish {
    let text = "a".repeat(bytes) + end;
    sure(topic, format!(r#"{{"n":{number},"text":"{text}"}}"#))
}

fn numbers_in(messages: &[Publish]) -> Vec<u64> {
    let number = |message: &Publish| message.json()["n"].as_u64().unwrap();
    messages.iter().map(number).collect()
}

/// Each of the terms must read a text of `a` to its end.
fn costly_filter(topic: &str, number: usize, terms: usize) -> String {
    let term = |term| format!("text contains 'aaaaaaaa{number}x{term}aaaa'");
    let terms = Vec::from_iter((0..terms).map(term));
    format!("$where/{}/{topic}", terms.join(" or "))
}

/// Subscribes at QoS 1 with one packet.
#[track_caller]
pub fn subscribe_all(client: &mut Client, filters: &[String], properties: &[Property]) -> Vec<u8> {
    let filters = Vec::from_iter(filters.iter().map(|filter| (&**filter, 1)));
    client.subscribe_with(&filters, properties)
}

#[track_caller]
fn holder_of(gateway: &Gateway, filters: impl Iterator<Item = String>) -> Client {
    let (mut client, filters) = (gateway.client(""), Vec::from_iter(filters));
    assert_eq!(
        subscribe_all(&mut client, &filters, &[]),
        vec![1; filters.len()]
    );
    client
}

/// Waits until the gateway is deep in some work, and then has a new client use all its locks.
#[track_caller]
fn serve_a_newcomer(gateway: &Gateway, begin_work: impl FnOnce()) {
    let busy = cpu_time(gateway.pid()) + Duration::from_millis(400);
    begin_work();
    eventually("the work has begun", || cpu_time(gateway.pid()) > busy);
    let mut newcomer = subscriber(gateway, "$where/n > 0/news");
    for number in 0..3 {
        newcomer.publish(text_message("news", number, 0, "").retain());
    }
    assert_eq!(numbers_in(&newcomer.drain()), [1, 2]);
    assert_eq!(newcomer.unsubscribe(&["$where/n > 0/news"]), [0]);
}

fn in_a_cluster(nats: &Nats) -> Gateway {
    Gateway::builder().cluster(nats).start()
}

/// The filters would take minutes, so the newcomer is served only if it does not wait for them.
fn others_go_on_beside_costly_filters(gateway: Gateway, bytes: usize) {
    let trial = Trial::of(gateway);
    let (count, terms) = sized((200, 40), (1000, 40));
    let filters = (0..count).map(|number| costly_filter("large", number, terms));
    let mut holder = holder_of(&trial.gateway, filters.chain(["large".into()]));
    let mut publisher = trial.gateway.client("");
    let message = text_message("large", 0, bytes, "").id(1);
    serve_a_newcomer(&trial.gateway, || publisher.send(message));
    // No message comes before this answer, so the filters are still running.
    holder.ping();
    trial.finish();
}

#[needs(embedded_store)]
#[test]
fn costly_filters_on_a_large_payload_hold_up_nobody_else() {
    others_go_on_beside_costly_filters(Gateway::start(""), sized(4, 8) * MIB);
}

#[test]
fn costly_filters_hold_up_nobody_else_in_a_cluster() {
    let nats = Nats::single("max_payload: 8MB");
    others_go_on_beside_costly_filters(in_a_cluster(&nats), sized(4, 7) * MIB);
}

#[test]
fn a_costly_filter_on_a_retained_message_holds_up_nobody_else() {
    let trial = Trial::start("");
    let (mut publisher, mut holder) =
        (trial.gateway.client(""), subscriber(&trial.gateway, "news"));
    for number in 0..20 {
        let topic = format!("large/{number}");
        publisher.publish(text_message(&topic, number, 900 << 10, "").retain());
    }
    // The newcomer's messages are offered to this session too, under its lock.
    let subscribe = || holder.subscribe(&costly_filter("large/+", 0, 400), 1);
    serve_a_newcomer(&trial.gateway, subscribe);
    holder.ping();
    trial.finish();
}

/// Large and small messages alternate, so verdicts that come late and at once do too.
fn late_verdicts_change_nothing(gateway: &Gateway) {
    const WANTED: &str = "$where/text contains 'z'/t";
    const PACED: &str = "$where/changed(n, 3)/t";
    let [mut filtered, mut paced, mut also_paced] =
        [WANTED, PACED, PACED].map(|it| subscriber(gateway, it));
    let mut both = subscriber(gateway, WANTED).subscribed("plain", 1);
    let mut members = [0, 1].map(|_| subscriber(gateway, &format!("$share/group/{WANTED}")));
    // From the fifth on, the filters of a topic are filed by value.
    let mut filed = holder_of(
        gateway,
        (0..12).map(|n| format!("$where/n = {n} and text contains 'z'/t")),
    );
    leave_session(gateway, anonymous("away"), WANTED, 1);
    leave_session(gateway, anonymous("away-paced"), PACED, 1);

    let mut publisher = gateway.client("");
    let messages = (0..12).flat_map(|n| {
        let (bytes, end) = (
            [LARGE_BYTES, 0][n as usize % 2],
            ["z", "z", ""][n as usize % 3],
        );
        let message = text_message("t", n, bytes, end);
        [message, text_message("plain", 100 + n, 0, "")]
    });
    publisher.publish_all(24, messages);

    let wanted = Vec::from_iter((0..12).filter(|n| n % 3 < 2));
    let mut got = |client: &mut Client| numbers_in(&client.drain_after(&mut publisher));
    assert_eq!(got(&mut filtered), wanted);
    assert_eq!(got(&mut filed), wanted);
    assert_eq!(got(&mut resume(gateway, anonymous("away"))), wanted);
    for client in [
        &mut paced,
        &mut also_paced,
        &mut resume(gateway, anonymous("away-paced")),
    ] {
        assert_eq!(got(client), [0, 3, 6, 9]);
    }
    let in_order = (0..12).flat_map(|n| {
        wanted
            .contains(&n)
            .then_some(n)
            .into_iter()
            .chain([100 + n])
    });
    assert_eq!(got(&mut both), Vec::from_iter(in_order));
    let mut shared = Vec::from_iter(members.iter_mut().flat_map(&mut got));
    shared.sort_unstable();
    assert_eq!(shared, wanted);

    for (number, end) in (0..).zip(["z", "", "z"]) {
        let topic = format!("kept/{number}");
        publisher.publish(text_message(&topic, number, LARGE_BYTES, end).retain());
    }
    let mut late = subscriber(gateway, "$where/text contains 'z'/kept/+");
    assert_eq!(numbers_in(&late.drain()), [0, 2]);
}

#[test]
fn filters_that_run_late_pass_the_same_messages_in_the_same_order() {
    let trial = Trial::start("");
    late_verdicts_change_nothing(&trial.gateway);
    trial.finish();
}

#[test]
fn filters_that_run_late_pass_the_same_messages_in_a_cluster() {
    let nats = Nats::start(1);
    let trial = Trial::of(in_a_cluster(&nats));
    late_verdicts_change_nothing(&trial.gateway);
    trial.finish();
}

#[test]
fn a_cluster_leaves_to_the_log_what_waits_too_long_for_its_filters() {
    let nats = Nats::start(1);
    let builder = Gateway::builder().config("limits.queue_bytes = 100000");
    let trial = Trial::of(builder.cluster(&nats).start());
    let mut holder = subscriber(&trial.gateway, &costly_filter("t", 0, 3));
    let end = |n: u64| ["0x2aaaa", ""][n as usize % 2];
    let mut publisher = trial.gateway.client("");
    publisher.publish_all(
        16,
        (0..16).map(|n| text_message("t", n, LARGE_BYTES, end(n))),
    );
    let got = numbers_in(&holder.drain_after(&mut publisher));
    assert_eq!(got, Vec::from_iter((0..16).step_by(2)));
    trial.finish();
}

#[test]
fn a_large_reading_is_rendered_apart_live_retained_and_from_a_backlog() {
    // A cluster's message must fit the NATS server's default `max_payload`.
    let arrays = if always_clustered() { 4 } else { sized(4, 64) };
    let field = |n| format!(r#"{{ name = "f{n}", type = "u16", count = 50000 }}"#);
    let fields = Vec::from_iter((0..arrays).map(field)).join(",");
    let set = format!(
        "name = \"scans\"\n[[message]]\nid = 100\nname = \"scan\"\ntopic = \"scan\"\nfields = [{fields}]"
    );
    let trial = Trial::of(Gateway::builder().only_set("scan.toml", set).start());
    let gateway = &trial.gateway;
    leave_session(gateway, anonymous("away"), "#", 1);
    let live = subscriber(gateway, "scan").subscribed("after", 1);

    let reading = Value::from_iter((0..arrays).map(|n| (format!("f{n}"), vec![200 + n; 50_000])));
    let mut publisher = gateway.client("");
    publisher.publish(sure("scan", reading.to_string()).retain());
    publisher.publish(sure("after", "it").retain());
    let retained = subscriber(gateway, "scan").subscribed("after", 1);
    for mut client in [live, retained, resume(gateway, anonymous("away"))] {
        let mut messages = client.messages_until("after");
        messages.retain(|message| message.topic != "bystander");
        assert!(messages.len() == 1 && messages[0].json() == reading);
    }
    trial.finish();
}

#[test]
fn many_subscriptions_come_and_go_in_turns() {
    let (sessions, count) = sized((2, 500), (10, 10_000));
    let trial = Trial::start("");
    let filter = |session, n| format!("$where/a{session} = {n} or b in ({n}1, {n}2, {n}3, {n}4)/t");
    let filters = |session| (1..=count).map(move |n| filter(session, n));
    let mut holders =
        Vec::from_iter((0..sessions).map(|it| holder_of(&trial.gateway, filters(it))));
    let first = Vec::from_iter(filters(0));
    let codes = holders[0].unsubscribe(&Vec::from_iter(first.iter().map(String::as_str)));
    assert_eq!(codes, vec![0; count]);
    drop(holders);
    // The bystander's is left.
    trial
        .gateway
        .wait_for_metric("pith_subscription_rows", &[], 1);
    trial.finish();
}

#[test]
fn a_filter_that_passes_nothing_goes_through_retained_messages_backlog_and_history_in_turns() {
    let count = sized(2000, 300_000);
    let trial = Trial::start("");
    let gateway = &trial.gateway;
    let last = format!("n = {}", count - 1);
    let terms = (0..sized(3, 50)).map(|n| format!("text contains 'x{n}'"));
    let condition = Vec::from_iter(terms.chain([last])).join(" or ");
    let filter = format!("$where/{condition}/many/+");
    leave_session(gateway, anonymous("away"), &filter, 1);
    let message = |n| text_message(&format!("many/{n:06}"), n, 20, "").retain();
    gateway.client("").publish_all(500, (0..count).map(message));

    for mut client in [
        subscriber(gateway, &filter),
        resume(gateway, anonymous("away")),
    ] {
        assert_eq!(numbers_in(&client.drain()), [count - 1]);
    }
    let misses = (0..sized(20, 100)).map(|n| format!("many/+/{n}"));
    assert_eq!(holder_of(gateway, misses).drain(), []);
    let query = format!(
        "/v1/messages?topic=many/%2B&where={}",
        condition.replace(' ', "%20")
    );
    let found = Caller::anonymous(gateway).read(&query);
    assert_eq!(found["messages"].as_array().unwrap().len(), 1);
    trial.finish();
}

#[test]
fn a_flood_under_many_filters_takes_turns_and_keeps_its_order() {
    let (count, filters) = sized((1000, 50), (100_000, 1000));
    let trial = Trial::start("");
    let _holder = holder_of(
        &trial.gateway,
        (0..filters).map(|n| costly_filter("flood", n, 1)),
    );
    let mut reader = subscriber(&trial.gateway, "flood");
    let mut publisher = trial.gateway.client("");
    publisher.publish_all(1000, (0..count).map(|n| text_message("flood", n, 20, "")));
    let got = numbers_in(&reader.messages(count as usize));
    assert!(got.into_iter().eq(0..count));
    trial.finish();
}

#[test]
fn a_flood_to_many_subscribers_takes_turns() {
    let (count, sessions) = sized((5000, 20), (300_000, 1000));
    let trial = Trial::start("");
    for session in 0..sessions {
        leave_session(
            &trial.gateway,
            anonymous(&format!("away-{session}")),
            "flood",
            0,
        );
    }
    let mut publisher = trial.gateway.client("");
    publisher.publish_all(10_000, (0..count).map(|_| Publish::new("flood", "1")));
    trial.gateway.wait_for_drops("offline", count * sessions);
    trial.finish();
}
