//! What `Store` promises, checked on every implementation.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use pith_store::*;

use crate::support::*;

macro_rules! on_every_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn memory() {
                $name(Arc::new(Memory::new())).await;
            }

            #[tokio::test]
            async fn embedded() {
                let dir = tempfile::tempdir().unwrap();
                $name(Arc::new(open(dir.path()))).await;
            }
        }
    )*};
}

on_every_store!(
    a_read_starts_with_the_record_that_holds_the_offset,
    routes_select_and_count,
    completions_come_in_order_with_the_end_moved,
    a_completion_may_submit,
    compare_and_set_sees_the_writes_just_before_it,
    spaces_are_apart_and_sorted,
    names_and_records_at_their_limits,
);

fn offsets(page: &Page) -> Vec<Offset> {
    page.records.iter().map(|record| record.offset).collect()
}

async fn a_read_starts_with_the_record_that_holds_the_offset(store: Arc<dyn Store>) {
    for (count, offset) in [(3, 0), (1, 3), (5, 4)] {
        let write = append(count, "0123456789", &[]);
        assert_eq!(store.write(write).await, Ok(offset));
    }
    for (from, max_bytes, found, next) in [
        (0, 100, &[0, 3, 4][..], 9),
        (2, 100, &[0, 3, 4], 9),
        (3, 100, &[3, 4], 9),
        (8, 100, &[4], 9),
        (9, 100, &[], 9),
        (u64::MAX, 100, &[], u64::MAX),
        (0, 0, &[0], 3),
        (0, 11, &[0, 3], 4),
    ] {
        let page = store.read(from, None, max_bytes).await.unwrap();
        let got = (&offsets(&page)[..], page.next, page.trimmed);
        assert_eq!(got, (found, next, false), "from {from}");
    }
}

async fn routes_select_and_count(store: Arc<dyn Store>) {
    for routes in [&[(1, 2)][..], &[(2, 1)], &[(1, 1), (u64::MAX, 2)], &[]] {
        store.write(append(2, "ab", routes)).await.unwrap();
    }
    for (from, routes, found, backlog) in [
        (0, vec![1], &[0, 4][..], 3),
        (1, vec![1, 1], &[0, 4], 3),
        (2, vec![1], &[4], 1),
        (0, vec![u64::MAX, 2, 1], &[0, 2, 4], 6),
        (0, vec![7], &[], 0),
        (0, vec![], &[], 0),
    ] {
        let page = store.read(from, Some(routes.clone()), 100).await.unwrap();
        assert_eq!((&offsets(&page)[..], page.next), (found, 8), "{routes:?}");
        assert_eq!(store.backlog(from, routes).await, Ok(backlog));
    }
    let page = store.read(0, Some(vec![1]), 1).await.unwrap();
    assert_eq!((offsets(&page), page.next), (vec![0], 2));
}

async fn completions_come_in_order_with_the_end_moved(store: Arc<dyn Store>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (mut expected, mut end) = (Vec::new(), 0);
    for turn in 0..600 {
        let (write, count) = match turn % 3 {
            0 => (append(2, "x", &[]), 2),
            1 => (Write::default(), 0),
            _ => (synced(changes([put("k", "v")])), 0),
        };
        expected.push((turn, Ok(end), end + count));
        end += count;
        let (seen, reader) = (seen.clone(), store.clone());
        let done = move |outcome| seen.lock().unwrap().push((turn, outcome, reader.end()));
        store.submit(write, Box::new(done));
    }
    store.write(Write::default()).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), expected);
}

async fn a_completion_may_submit(store: Arc<dyn Store>) {
    let again = store.clone();
    let done = move |_| again.submit(append(1, "second", &[]), Box::new(drop));
    store.submit(append(1, "first", &[]), Box::new(done));
    until("the second write", || store.end() == 2).await;
}

async fn compare_and_set_sees_the_writes_just_before_it(store: Arc<dyn Store>) {
    let expect = |value: Option<&'static str>| Change::Expect(key("k"), value.map(Bytes::from));
    let stalled = stall(&*store).await;
    let winner = store.write(changes([put("k", "1"), expect(None)]));
    let loser = Write {
        changes: vec![put("other", "x"), expect(None)],
        ..append(1, "lost", &[(1, 1)])
    };
    let loser = store.write(loser);
    let swap = [expect(Some("1")), Change::Delete(key("k")), put("k", "2")];
    let swap = store.write(changes(swap));
    drop(stalled);
    assert_eq!(winner.await, Ok(0));
    assert_eq!(loser.await, Err(StoreError::Conflict));
    assert_eq!(swap.await, Ok(0));
    let stale = store.write(changes([expect(Some("1"))])).await;
    assert_eq!(stale, Err(StoreError::Conflict));
    let state = store.scan(Space::Retained).await.unwrap();
    assert_eq!(state, [("k".into(), "2".into())]);
    assert_eq!((store.end(), store.is_writable()), (0, true));
}

async fn spaces_are_apart_and_sorted(store: Arc<dyn Store>) {
    let session = Change::Put(Space::Sessions.key("a"), "s".into());
    let first = [put("b", "2"), put("", ""), put("a", "1"), session];
    store.write(changes(first)).await.unwrap();
    let under_a = store.scan_under(key("a")).await.unwrap();
    assert_eq!(under_a, [("a".into(), "1".into())]);
    let second = changes([Change::Delete(key("a"))]);
    store.write(second).await.unwrap();
    let expected = [("".into(), "".into()), ("b".into(), "2".into())];
    assert_eq!(store.scan(Space::Retained).await.unwrap(), expected);
    assert_eq!(store.scan(Space::Schemas).await.unwrap(), []);
    assert_eq!(store.get(key("a")).await, Ok(None));
    let session = store.get(Space::Sessions.key("a")).await;
    assert_eq!(session, Ok(Some("s".into())));
}

async fn names_and_records_at_their_limits(store: Arc<dyn Store>) {
    let named = |length| Space::Retained.key(vec![b'n'; length]);
    let set = |length| changes([Change::Put(named(length), "v".into())]);
    assert!(store.write(set(70_000)).await.is_err());
    assert_eq!(store.get(named(70_000)).await, Ok(None));
    store.write(set(MAX_NAME_BYTES)).await.unwrap();
    assert_eq!(store.get(named(MAX_NAME_BYTES)).await, Ok(Some("v".into())));

    let large = Bytes::from(b"0123456789abcdef".repeat(1 << 20));
    for bytes in [large.clone(), Bytes::new()] {
        store.write(append(1, bytes, &[(1, 1)])).await.unwrap();
    }
    let records = read_all(&*store, Some(vec![1])).await;
    assert!(records.iter().map(|r| &r.bytes[..]).eq([&large[..], b""]));
}

/// Small segments and restarts must not show in any answer.
#[tokio::test]
async fn the_stores_agree_on_random_work() {
    let mut random = fastrand::Rng::with_seed(7);
    let dir = tempfile::tempdir().unwrap();
    let config = StoreConfig {
        max_bytes: 40_000,
        ..StoreConfig::default()
    };
    let model = Memory::new();
    let mut head = 0;
    for _ in 0..3 {
        let store = Embedded::open(dir.path(), &config).unwrap();
        for _ in 0..200 {
            let (count, bytes) = (random.u32(1..4), vec![random.u8(..); random.usize(..200)]);
            let routes: Vec<_> = (0..4).filter(|_| random.bool()).map(|r| (r, 1)).collect();
            let write = || append(count, bytes.clone(), &routes);
            assert_eq!(store.write(write()).await, model.write(write()).await);
            store.write(Write::default()).await.unwrap();
            head = store.read(0, None, 0).await.unwrap().records[0].offset;
            model.trim(head);

            let (from, max_bytes) = (random.u64(..store.end() + 2), random.usize(..3000));
            let routes = vec![random.u64(..5), random.u64(..5)];
            let filter = random.bool().then(|| routes.clone());
            let got = store.read(from, filter.clone(), max_bytes).await.unwrap();
            let want = model.read(from, filter, max_bytes).await.unwrap();
            assert_eq!(got.records, want.records);
            assert_eq!((got.next, got.trimmed), (want.next, want.trimmed));
            let backlog = store.backlog(from, routes.clone()).await;
            assert_eq!(backlog, model.backlog(from, routes).await);
            let question = |_| (random.u64(..3), random.u64(..store.end() + 2));
            let sought = Vec::from_iter((0..8).map(question));
            let backlogs = store.backlogs(sought.clone()).await;
            assert_eq!(backlogs, model.backlogs(sought).await);
        }
    }
    assert!(head > 0, "nothing was trimmed");
}
