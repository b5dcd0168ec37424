//! What `Store` promises, on the embedded store and on JetStream; then what only a cluster does.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use pith_cluster::{ClusterConfig, JetStream, Retention};
use pith_store::*;
use pith_tests::{Nats, PATIENCE};

macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let dir = tempfile::tempdir().unwrap();
                $name(&Embedded::open(dir.path(), &StoreConfig::default()).unwrap()).await;
            }

            #[tokio::test]
            async fn jetstream() {
                let nats = Nats::start(1);
                $name(&join(&nats).await).await;
            }
        }
    )*};
}

on_both_stores!(
    pages_give_each_message_once_at_the_offset_that_its_write_was_told,
    a_publisher_keeps_its_order_across_topics_and_changes,
    a_failed_comparison_stores_nothing,
    spaces_are_apart_and_sorted,
    names_and_records_at_their_limits,
);

async fn join(nats: &Nats) -> JetStream {
    let config = ClusterConfig {
        url: Some(nats.url()),
        ..ClusterConfig::default()
    };
    JetStream::join(&config, Retention::default())
        .await
        .unwrap()
}

fn key(name: impl Into<Bytes>) -> Key {
    Space::Rest.key(name)
}

fn put(name: &'static str, value: &'static str) -> Change {
    Change::Put(key(name), value.into())
}

fn expect(name: &'static str, value: Option<&'static str>) -> Change {
    Change::Expect(key(name), value.map(Bytes::from))
}

fn changes(changes: impl Into<Vec<Change>>) -> Write {
    Write {
        append: None,
        changes: changes.into(),
        sync: true,
    }
}

fn append(topic: &str, count: u32, bytes: Bytes, with: impl Into<Vec<Change>>) -> Write {
    let run = Run {
        publisher: 1,
        topic: topic.into(),
        count,
        bytes: bytes.clone(),
    };
    let append = Append {
        count,
        bytes,
        routes: Vec::new(),
        runs: vec![run],
    };
    Write {
        append: Some(append),
        ..changes(with)
    }
}

/// A message whose two bytes are its number.
fn numbered(topic: &str, number: u16, with: impl Into<Vec<Change>>) -> Write {
    append(topic, 1, number.to_be_bytes().to_vec().into(), with)
}

async fn numbers(store: &dyn Store, mut from: Offset, page_bytes: usize) -> Vec<(Offset, u16)> {
    let (end, mut found) = (store.settle().await.unwrap(), Vec::new());
    while from < end {
        let page = store.read(from, None, page_bytes).await.unwrap();
        assert!(!page.trimmed && page.next > from);
        for record in page.records {
            let numbers = record
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|&it| u16::from_be_bytes(it));
            found.extend((record.offset..).zip(numbers).filter(|&(at, _)| at >= from));
        }
        from = page.next;
    }
    found
}

async fn pages_give_each_message_once_at_the_offset_that_its_write_was_told(store: &dyn Store) {
    let topic = |number: u16| format!("t/{}", number / 3 % 2);
    let writes: Vec<_> = (0..60)
        .map(|n| store.write(numbered(&topic(n), n, [])))
        .collect();
    let mut told = Vec::new();
    for (write, number) in writes.into_iter().zip(0..) {
        told.push((write.await.unwrap(), number));
    }
    for page_bytes in [0, 30, usize::MAX] {
        assert_eq!(numbers(store, 0, page_bytes).await, told);
    }
    assert_eq!(numbers(store, told[31].0, 30).await, told[31..]);
    let beyond = store.read(u64::MAX, None, 100).await.unwrap();
    assert_eq!((beyond.records, beyond.next), (Vec::new(), u64::MAX));
}

async fn a_publisher_keeps_its_order_across_topics_and_changes(store: &dyn Store) {
    let mut random = fastrand::Rng::with_seed(3);
    for number in 0..300u16 {
        let last = Change::Put(key("last"), number.to_string().into());
        let with = Vec::from_iter((number % 7 == 5).then_some(last));
        let mut write = numbered(["a", "b"][random.usize(..2)], number, with);
        write.sync = random.bool();
        store.submit(write, Box::new(drop));
    }
    let found = numbers(store, 0, usize::MAX).await;
    assert!(found.into_iter().map(|(_, number)| number).eq(0..300));
    assert_eq!(store.get(key("last")).await, Ok(Some("299".into())));
}

async fn a_failed_comparison_stores_nothing(store: &dyn Store) {
    let winner = store.write(changes([put("k", "1"), expect("k", None)]));
    let half_right = [put("other", "x"), expect("other", None), expect("k", None)];
    let loser = store.write(numbered("t", 1, half_right));
    let swap = [
        expect("k", Some("1")),
        Change::Delete(key("k")),
        put("k", "2"),
    ];
    let swap = store.write(numbered("t", 2, swap));
    assert!(winner.await.is_ok());
    assert_eq!(loser.await, Err(StoreError::Conflict));
    let offset = swap.await.unwrap();
    let stale = store.write(changes([expect("k", Some("1"))])).await;
    assert_eq!(stale, Err(StoreError::Conflict));
    assert_eq!(
        store.scan(Space::Rest).await.unwrap(),
        [("k".into(), "2".into())]
    );
    assert_eq!(numbers(store, 0, 0).await, [(offset, 2)]);
}

async fn spaces_are_apart_and_sorted(store: &dyn Store) {
    let session = Change::Put(Space::Sessions.key("a"), "s".into());
    let first = [put("b .*>", "2"), put("", ""), put("a", "1"), session];
    store.write(changes(first)).await.unwrap();
    store
        .write(changes([Change::Delete(key("a"))]))
        .await
        .unwrap();
    let expected = [("".into(), "".into()), ("b .*>".into(), "2".into())];
    assert_eq!(store.scan(Space::Rest).await.unwrap(), expected);
    assert_eq!(store.scan(Space::Schemas).await.unwrap(), []);
    assert_eq!(store.get(key("a")).await, Ok(None));
    assert_eq!(
        store.get(Space::Sessions.key("a")).await,
        Ok(Some("s".into()))
    );
}

async fn names_and_records_at_their_limits(store: &dyn Store) {
    let set = |length| changes([Change::Put(key(vec![b'n'; length]), "v".into())]);
    assert!(store.write(set(70_000)).await.is_err());
    store.write(set(MAX_NAME_BYTES)).await.unwrap();
    let longest = store.get(key(vec![b'n'; MAX_NAME_BYTES])).await;
    assert_eq!(longest, Ok(Some("v".into())));

    // With a change, so that a cluster's journal must take it in parts.
    let large = Bytes::from(b"0123456789abcdef".repeat(100_000));
    let write = append("t", 1, large.clone(), [put("k", "v")]);
    store.write(write).await.unwrap();
    store.settle().await.unwrap();
    assert_eq!(
        store.read(0, None, 0).await.unwrap().records[0].bytes,
        large
    );
}

#[tokio::test]
async fn two_gateways_that_add_to_two_keys_at_once_lose_nothing() {
    let nats = Nats::start(1);
    let (one, other) = (join(&nats).await, join(&nats).await);
    let add_to_both = async |store: &JetStream| {
        let mut added = 0;
        while added < 15 {
            let mut write = Vec::new();
            for name in ["a", "b"] {
                let old = store.get(key(name)).await.unwrap();
                let new = [old.as_deref().unwrap_or_default(), b"+"].concat();
                write.extend([
                    Change::Expect(key(name), old),
                    Change::Put(key(name), new.into()),
                ]);
            }
            added += usize::from(store.write(changes(write)).await.is_ok());
        }
    };
    tokio::join!(add_to_both(&one), add_to_both(&other));
    for name in ["a", "b"] {
        assert_eq!(one.get(key(name)).await.unwrap().unwrap().len(), 30);
    }
}

#[tokio::test]
async fn the_writes_of_gateways_that_die_are_whole_before_their_claims_are_free() {
    let nats = Nats::start(1);
    let heir = join(&nats).await;
    let name = |round: u16| Bytes::from(format!("claim {round}"));
    let keeps = || Box::new(|_: &[u8]| false);
    for round in 0..3 {
        let dying = join(&nats).await;
        let claim = dying
            .acquire(name(round), None, keeps())
            .await
            .unwrap()
            .unwrap();
        let refused = heir.acquire(name(round), Some(Bytes::new()), keeps()).await;
        assert!(refused.unwrap().is_none());
        // A topic to each, so that they go one by one long after their keys.
        let first = 100 * round;
        for number in first..first + 100 {
            let own = Change::Put(key(number.to_be_bytes().to_vec()), Bytes::new());
            dying.submit(numbered(&number.to_string(), number, [own]), Box::new(drop));
        }
        while heir.get(key(first.to_be_bytes().to_vec())).await == Ok(None) {}
        drop((dying, claim));
    }
    let inherit = async |round| {
        while !matches!(heir.acquire(name(round), None, keeps()).await, Ok(Some(_))) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let all = async { tokio::join!(inherit(0), inherit(1), inherit(2)) };
    tokio::time::timeout(3 * PATIENCE, all).await.unwrap();
    let keys = heir.scan(Space::Rest).await.unwrap();
    let keys = keys
        .iter()
        .map(|(name, _)| u16::from_be_bytes([name[0], name[1]]));
    let mut logged = Vec::from_iter(
        numbers(&heir, 0, usize::MAX)
            .await
            .into_iter()
            .map(|it| it.1),
    );
    // Stable, so it keeps the order in which each gateway's were logged.
    logged.sort_by_key(|number| number / 100);
    assert_eq!(logged, Vec::from_iter(keys));
    assert_eq!(
        BTreeSet::from_iter(logged.iter().map(|it| it / 100)).len(),
        3
    );
}
