use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use pith_store::*;

use crate::support::*;

#[tokio::test]
async fn a_second_store_is_refused_until_the_first_closes() {
    let dir = tempfile::tempdir().unwrap();
    let first = open(dir.path());
    let second = Embedded::open(dir.path(), &StoreConfig::default());
    assert!(matches!(second, Err(OpenError::Locked(_))));

    let queued = first.write(append(2, "queued", &[]));
    first.close().unwrap();
    assert_eq!(queued.await, Ok(0));
    assert!(first.write(append(1, "late", &[])).await.is_err());
    assert!(first.read(0, None, 1).await.is_err());
    assert_eq!(open(dir.path()).end(), 2);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("format"), "3\n").unwrap();
    let refused = Embedded::open(dir.path(), &StoreConfig::default());
    assert!(matches!(
        refused,
        Err(OpenError::NewerFormat { found: 3, .. })
    ));
    assert!(!dir.path().join("store").exists());
}

#[tokio::test]
async fn a_first_start_that_was_cut_short_starts_again() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("store.new")).unwrap();
    fs::write(dir.path().join("store.new/0.jnl"), "").unwrap();
    assert_eq!(open(dir.path()).write(append(1, "", &[])).await, Ok(0));
    assert_eq!(fs::read(dir.path().join("format")).unwrap(), b"2\n");
}

#[tokio::test]
async fn a_killed_process_loses_nothing_finished_even_without_syncs() {
    let config = StoreConfig {
        sync: SyncMode::Never,
        ..StoreConfig::default()
    };
    if let Some(dir) = child_dir() {
        let store = Embedded::open(&dir, &config).unwrap();
        loop {
            let offset = store.end();
            let write = Write {
                changes: vec![put("last", offset.to_string())],
                ..append(1, vec![offset as u8; 30_000], &[(1, 1)])
            };
            println!("\nfinished {}", store.write(write).await.unwrap());
        }
    }
    let dir = tempfile::tempdir().unwrap();
    // The second round is killed about when its first flush runs.
    for writes in [3, 280, 40] {
        let test = "directory::a_killed_process_loses_nothing_finished_even_without_syncs";
        let mut writer = child(test, dir.path());
        let mut writer = writer.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut finished =
            lines.filter_map(|line| line.ok()?.strip_prefix("finished ")?.parse::<u64>().ok());
        let seen = finished.nth(writes).unwrap();
        writer.kill().unwrap();
        writer.wait().unwrap();

        let store = open(dir.path());
        assert!(store.end() > finished.last().unwrap_or(seen));
        let records = read_all(&store, Some(vec![1])).await;
        let found = records.iter().map(|r| (r.offset, r.bytes[29_999]));
        assert!(found.eq((0..store.end()).map(|offset| (offset, offset as u8))));
        let last = (store.end() - 1).to_string();
        assert_eq!(store.get(key("last")).await, Ok(Some(last.into())));
    }
}
