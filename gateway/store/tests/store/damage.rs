//! Damage to table files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pith_store::*;
use tempfile::TempDir;

use crate::support::*;

const RECORDS: u64 = 1500;
const LOG: &str = "store/keyspaces/1";
const INDEX: &str = "store/keyspaces/2";
const STATE: &str = "store/keyspaces/3";

fn table_files(dir: &Path, keyspace: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join(keyspace).join("tables")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn record(offset: u64) -> Write {
    let key = Space::Retained.key(format!("topic/{offset:04}"));
    Write {
        changes: vec![Change::Put(key, vec![7; 50].into())],
        ..append(1, format!("{offset:<1000}"), &[(offset % 2, 1)])
    }
}

/// Even records are under route 0, and odd ones under route 1.
async fn journaled() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    for write in Vec::from_iter((0..RECORDS).map(|offset| store.write(record(offset)))) {
        write.await.unwrap();
    }
    // The state is the last to be flushed when the store falls idle.
    let current = dir.path().join(STATE).join("current");
    until("a flush", || fs::read(&current).unwrap()[0] > 0).await;
    dir
}

/// Like [`journaled`], but only the table files hold the records.
async fn flushed() -> TempDir {
    let dir = journaled().await;
    // As after 64 MB more, when fjall has gone on to its next journal.
    for file in ["store/0.jnl", "store/watermark"] {
        fs::remove_file(dir.path().join(file)).unwrap();
    }
    fs::write(dir.path().join("store/1.jnl"), "").unwrap();
    dir
}

fn flip(file: &Path, at: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(file).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 0x10;
    fs::write(file, bytes).unwrap();
}

fn repaired(dir: &Path) -> String {
    let mut report = Report::new(dir);
    repair(dir, &mut report).unwrap();
    report.lines().join("\n")
}

/// In small pages, so that some start and end at the damage.
async fn offsets(store: &Embedded, routes: Option<Vec<RouteId>>) -> Vec<u64> {
    let (mut found, mut from) = (Vec::new(), 0);
    while from < store.end() {
        let page = store.read(from, routes.clone(), 40_000).await.unwrap();
        for record in page.records {
            assert_eq!(record.bytes, format!("{:<1000}", record.offset));
            found.push(record.offset);
        }
        from = page.next;
    }
    found
}

#[tokio::test]
async fn a_damaged_block_of_the_log_costs_that_block_alone_and_a_repair_names_it() {
    let dir = flushed().await;
    flip(&table_files(dir.path(), LOG)[0], |length| length / 2);
    let store = open(dir.path());
    let all = offsets(&store, None).await;
    let lost = Vec::from_iter((0..RECORDS).filter(|offset| !all.contains(offset)));
    assert!((1..=17).contains(&lost.len()), "{lost:?}");
    assert_eq!(offsets(&store, Some(vec![0, 1])).await, all);
    drop(store);

    let (count, first, last) = (lost.len(), lost[0], lost[lost.len() - 1]);
    let report = repaired(dir.path());
    let exactly = format!("lost: {count}, at the offsets {first} to {last}.");
    assert!(report.contains(&exactly), "{report}");
    assert_eq!(repaired(dir.path()), "");
    assert_eq!(offsets(&open(dir.path()), Some(vec![0, 1])).await, all);
}

#[tokio::test]
async fn damage_to_a_table_s_end_or_a_manifest_is_refused_and_costs_nothing() {
    let dir = flushed().await;
    for name in ["table", "current", "missing"] {
        let current = dir.path().join(LOG).join("current");
        match name {
            "table" => flip(&table_files(dir.path(), LOG)[0], |length| length - 60),
            "current" => flip(&current, |_| 0),
            _ => fs::remove_file(current).unwrap(),
        }
        let refused = Embedded::open(dir.path(), &StoreConfig::default());
        assert!(matches!(refused, Err(OpenError::Damaged(_))), "{name}");
        assert!(repaired(dir.path()).contains("Nothing is lost"), "{name}");
        let found = offsets(&open(dir.path()), Some(vec![1])).await;
        assert!(found.into_iter().eq((1..RECORDS).step_by(2)), "{name}");
    }
}

#[tokio::test]
async fn a_damaged_index_hides_no_record_before_or_after_a_repair() {
    let dir = flushed().await;
    flip(&table_files(dir.path(), INDEX)[0], |length| length / 4);
    for _ in 0..2 {
        let store = open(dir.path());
        assert!(store.backlog(0, vec![0]).await.unwrap() > 0);
        let found = offsets(&store, Some(vec![0])).await;
        assert!(
            found
                .into_iter()
                .filter(|it| it % 2 == 0)
                .eq((0..RECORDS).step_by(2))
        );
        drop(store);
        repaired(dir.path());
    }
}

#[tokio::test]
async fn a_repair_takes_a_damaged_block_and_what_was_never_flushed_from_the_journal() {
    let dir = journaled().await;
    let store = open(dir.path());
    store.write(record(RECORDS)).await.unwrap();
    drop(store);
    for keyspace in [LOG, INDEX, STATE] {
        flip(&table_files(dir.path(), keyspace)[0], |length| length / 2);
    }
    assert_eq!(repaired(dir.path()).matches("Nothing is lost.").count(), 3);
    let store = open(dir.path());
    let even = offsets(&store, Some(vec![0])).await;
    assert!(even.into_iter().eq((0..=RECORDS).step_by(2)));
    assert_eq!(store.backlog(0, vec![0, 1]).await, Ok(RECORDS + 1));
    assert_eq!(store.scan(Space::Retained).await.unwrap().len(), 1501);
}

#[tokio::test]
async fn damaged_state_is_refused_and_a_repair_finds_the_log_and_names_the_keys() {
    let dir = flushed().await;
    // The first block has the segments too.
    let file = &table_files(dir.path(), STATE)[0];
    flip(file, |_| 100);
    let damaged = fs::read(file).unwrap();
    let refused = Embedded::open(dir.path(), &StoreConfig::default());
    assert!(matches!(refused, Err(OpenError::Damaged(files)) if files[0] == *file));

    let report = repaired(dir.path());
    let kept = dir
        .path()
        .join("damaged/1")
        .join(file.strip_prefix(dir.path()).unwrap());
    assert_eq!(fs::read(kept).unwrap(), damaged);
    let store = open(dir.path());
    let left = store.scan(Space::Retained).await.unwrap();
    assert!((1400..1500).contains(&left.len()));
    let first_left = str::from_utf8(&left[0].0).unwrap();
    assert!(
        report.contains(&format!("to retained messages (\"{first_left}\")")),
        "{report}"
    );
    assert!(
        offsets(&store, Some(vec![0, 1]))
            .await
            .into_iter()
            .eq(0..RECORDS)
    );
}

#[tokio::test]
async fn a_store_whose_merges_meet_damage_mends_itself_and_goes_on_writing() {
    let dir = flushed().await;
    let store = open(dir.path());
    flip(&table_files(dir.path(), STATE)[0], |length| length / 2);
    // Each of these fills the state's buffer, and its file overlaps the damaged one.
    let large = || changes([put("a", vec![0; 2 << 20]), put("z", "")]);
    let mut attempts = 0..30;
    while store.write(large()).await.is_ok() {
        assert!(attempts.next().is_some(), "no merge has failed");
    }
    until("a repair", || !Report::earlier(dir.path()).is_empty()).await;
    until("it writes again", || store.is_writable()).await;
    store.write(record(RECORDS)).await.unwrap();
    assert!(store.scan(Space::Retained).await.unwrap().len() > 1400);
    let found = offsets(&store, Some(vec![0, 1])).await;
    assert!(found.into_iter().eq(0..=RECORDS));
}

#[tokio::test]
async fn a_store_whose_merges_meet_a_damaged_index_mends_itself_and_goes_on_writing() {
    let dir = flushed().await;
    let store = open(dir.path());
    flip(&table_files(dir.path(), INDEX)[0], |length| length / 2);
    // A few of these fill the index's buffer, and its file overlaps the damaged one.
    let routes = Vec::from_iter((0..10_000).map(|route| (route, 1)));
    let wide = || append(1, format!("{:<1000}", store.end()), &routes);
    while store.write(wide()).await.is_ok() {
        assert!(store.end() < RECORDS + 100, "no merge has failed");
    }
    let is_repaired = || !Report::earlier(dir.path()).is_empty();
    until("a reopening", || is_repaired() || store.is_writable()).await;
    assert!(is_repaired(), "it took writes with the index still damaged");
    until("it writes again", || store.is_writable()).await;
    let end = store.write(wide()).await.unwrap() + 1;
    let found = offsets(&store, Some(vec![0, 1])).await;
    assert!(found.into_iter().eq(0..end));
}
