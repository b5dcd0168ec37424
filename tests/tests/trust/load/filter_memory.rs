//! Subscriptions that would take much memory: many of one condition, and many conditions.

use super::{MIB, Trial, fair_turns::subscribe_all, memory::with_budget, sized};
use crate::support::*;

const SUBSCRIPTIONS: [(&str, &str); 1] = [("purpose", "subscriptions")];
const QUOTA_EXCEEDED: u8 = 0x97;

fn charged(gateway: &Gateway) -> usize {
    gateway.metric("pith_memory_bytes", &SUBSCRIPTIONS) as usize
}

/// Holds if `a` is one of `terms` numbers from `first` on.
fn long_condition(first: usize, terms: usize) -> String {
    Vec::from_iter((first..first + terms).map(|n| format!("a={n}"))).join(" or ")
}

#[test]
fn a_condition_for_many_topic_filters_is_held_once() {
    let count = sized(2000, 9000);
    let trial = Trial::start("");
    let mut client = trial.gateway.client("");
    let filters = Vec::from_iter((0..count).map(|n| format!("t/{n}")));
    let condition = Property::user("where", &long_condition(0, 1000));
    assert_eq!(
        subscribe_all(&mut client, &filters, &[condition]),
        vec![1; count]
    );
    for value in [999, 1000] {
        client.publish(sure("t/7", format!(r#"{{"a":{value}}}"#)));
    }
    assert_eq!(texts(&client.drain()), [r#"{"a":999}"#]);
    eventually("the subscriptions are charged", || {
        charged(&trial.gateway) > count * 500
    });
    assert!(charged(&trial.gateway) < count * 2000);
    drop(client);
    trial
        .finish()
        .stayed_under(sized(40, 256) * MIB)
        .gave_back();
}

#[test]
fn many_spellings_of_a_filter_share_its_route_and_its_messages() {
    let (count, small, bytes) = sized((400, 5000, 200 << 10), (5000, 20_000, 200 << 10));
    let trial = Trial::start("");
    let spelling = |n: usize| format!("$where/{}a{}>0/t", " ".repeat(n / 70), " ".repeat(n % 70));
    let mut client = trial.gateway.client("");
    let filters = Vec::from_iter((0..count).map(spelling));
    assert_eq!(subscribe_all(&mut client, &filters, &[]), vec![1; count]);
    // The other route is the bystander's.
    trial
        .gateway
        .assert_metric("pith_subscription_rows", &[], 2);

    let mut publisher = trial.gateway.client("");
    let payload = format!(r#"{{"a":1,"b":"{}"}}"#, "b".repeat(bytes));
    publisher.publish(sure("t", &payload));
    for filter in &filters {
        let message = client.message();
        assert!(message.topic == *filter && message.payload == payload.as_bytes());
    }
    publisher.publish_all(small, (0..small).map(|_| Publish::new("t", r#"{"a":1}"#)));
    publisher.ping();
    drop(client);
    trial
        .finish()
        .stayed_under(sized(48, 256) * MIB)
        .gave_back();
}

#[test]
fn subscriptions_past_the_budget_are_refused_and_counted() {
    let (budget, count) = sized((16 * MIB, 100), (256 * MIB, 2000));
    let trial = with_budget(budget, "");
    let (gateway, mut client) = (&trial.gateway, trial.gateway.client(""));
    let filter = |n| format!("$where/{}/t", long_condition(n, 400));
    let filters = Vec::from_iter((0..count).map(filter));
    let codes = filters
        .chunks(20)
        .flat_map(|some| subscribe_all(&mut client, some, &[]));
    let codes = Vec::from_iter(codes);
    let taken = codes.iter().take_while(|&&code| code == 1).count();
    assert!((10..count).contains(&taken), "{taken}");
    assert_eq!(codes[taken..], vec![QUOTA_EXCEEDED; count - taken]);
    let hits = (count - taken) as u64;
    gateway.assert_metric("pith_limit_hits_total", &[("limit", "memory_bytes")], hits);

    // A modest client still gets in, and the memory of one that leaves is free again.
    let mut modest = subscriber(gateway, "$where/a > 1/t");
    drop(client);
    eventually("the memory is free", || charged(gateway) < 10_000);
    modest.subscribe(&filters[count - 1], 1);
    trial.finish().kept_to_budget(budget).gave_back();
}

#[test]
fn what_paced_filters_remember_is_charged_and_bounded() {
    let (budget, topics) = sized((16 * MIB, 3000), (256 * MIB, 100_000));
    let trial = with_budget(budget, "");
    for n in 1..=10 {
        let filter = format!("$where/every({n}h)/t/+");
        leave_session(&trial.gateway, anonymous(&format!("away-{n}")), &filter, 0);
    }
    let message = |n| Publish::new(&format!("t/{n}"), "{}");
    trial
        .gateway
        .client("")
        .publish_all(1000, (0..topics).map(message));
    trial.gateway.wait_for_drops("offline", 10 * topics);
    eventually("they are charged", || charged(&trial.gateway) > budget / 10);
    assert!(charged(&trial.gateway) < budget / 7);
    trial.finish().kept_to_budget(budget);
}
