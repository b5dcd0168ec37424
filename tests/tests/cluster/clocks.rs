//! The gateways of a cluster agree on what has expired, whatever their wall clocks say.

use bytes::Bytes;
use pith_cluster::{ClusterConfig, JetStream};
use pith_store::{Change, Space, Store, StoreConfig, Write};
use pith_tests::prelude::*;

use crate::commands::run;

const HOUR_S: u32 = 3600;

fn visit<T>(nats: &Nats, act: impl AsyncFnOnce(&JetStream) -> T) -> T {
    let config = ClusterConfig {
        url: Some(nats.url()),
        ..ClusterConfig::default()
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = JetStream::visit(&config, &StoreConfig::default()).await;
        let store = store.unwrap();
        let outcome = act(&store).await;
        store.leave().await.unwrap();
        outcome
    })
}

pub fn setting(nats: &Nats, name: &'static str) -> Option<Bytes> {
    visit(nats, async |store| {
        store.get(Space::Settings.key(name)).await.unwrap()
    })
}

/// Moves a stopped cluster's checkpoint on, as if the cluster had run for that much longer. Gives
/// the setting `retention` as it is then.
pub fn pass_time(nats: &Nats, seconds: u64) -> Option<Bytes> {
    let stored = setting(nats, "clock").expect("the cluster has a checkpoint");
    let (steady_ms, rest) = stored.split_first_chunk().unwrap();
    let later_ms = u64::from_le_bytes(*steady_ms) + seconds * 1000;
    let later = [&later_ms.to_le_bytes(), rest].concat();
    let write = Write {
        changes: vec![Change::Put(Space::Settings.key("clock"), later.into())],
        ..Write::default()
    };
    visit(nats, async |store| store.write(write).await.unwrap());
    setting(nats, "retention")
}

fn publish_for_an_hour(gateway: &Gateway, text: &str) {
    let message = sure("t", text);
    (gateway.client("")).publish(message.with(Property::MessageExpiry(HOUR_S)));
}

/// Resumes the session, and expects these messages with most of their hour left.
#[track_caller]
fn assert_waiting(gateway: &Gateway, expected: &[&str]) {
    let mut away = gateway.connect(&lasting("away"));
    let messages = away.drain();
    assert_eq!(texts(&messages), expected);
    let is_fresh = |it: &Property| matches!(it, Property::MessageExpiry(3000..=HOUR_S));
    for message in messages {
        assert!(message.properties.iter().any(is_fresh), "{message:?}");
    }
    away.disconnect();
}

#[test]
fn gateways_whose_wall_clocks_differ_and_step_agree_on_deadlines() {
    let (nats, clocks) = (Nats::start(1), [(); 3].map(|()| WallClock::default()));
    clocks[1].set_to_1970();
    clocks[2].set_ahead(YEAR_S);
    let start = |clock| Gateway::builder().clock(clock).cluster(&nats).start();
    let gateways = clocks.each_ref().map(start);
    leave_session(&gateways[0], anonymous("away"), "t", 1);
    for (round, reader) in gateways.iter().enumerate() {
        for (gateway, text) in gateways.iter().zip(["a", "b", "c"]) {
            publish_for_an_hour(gateway, text);
        }
        clocks[round].set_ahead([5 * YEAR_S, 0, -YEAR_S][round]);
        assert_waiting(reader, &["a", "b", "c"]);
    }
}

#[test]
fn a_cluster_that_starts_again_under_another_wall_clock_goes_on_from_its_own_time() {
    let (nats, clock) = (Nats::start(1), WallClock::default());
    let start = || Gateway::builder().clock(&clock).cluster(&nats).start();
    clock.set_to_1970();
    let mut first = start();
    leave_session(&first, anonymous("away"), "t", 1);
    publish_for_an_hour(&first, "kept");
    assert!(first.terminate().success());
    clock.set_ahead(0);
    let mut second = start();
    assert_waiting(&second, &["kept"]);

    publish_for_an_hour(&second, "expired");
    assert!(second.terminate().success());
    pass_time(&nats, HOUR_S.into());
    assert_waiting(&start(), &[]);
}

#[test]
fn a_migration_carries_the_steady_clock() {
    let (nats, clock) = (Nats::start(1), WallClock::default());
    clock.set_to_1970();
    let mut old = Gateway::builder().clock(&clock).start();
    leave_session(&old, anonymous("away"), "t", 1);
    publish_for_an_hour(&old, "kept");
    assert!(old.terminate().success());
    let line = format!("migrate --data data --cluster {}", nats.url());
    run(old.command(), &line, "").unwrap();
    assert_waiting(&Gateway::builder().cluster(&nats).start(), &["kept"]);
}
