use std::path::Path;

use pith_store::*;

use crate::support::*;

fn table_bytes(dir: &Path) -> u64 {
    disk_bytes(&dir.join("store/keyspaces"))
}

#[tokio::test]
async fn the_size_limit_frees_files_and_journals() {
    let dir = tempfile::tempdir().unwrap();
    let config = StoreConfig {
        sync: SyncMode::Never,
        max_bytes: 4 << 20,
        ..StoreConfig::default()
    };
    let store = Embedded::open(dir.path(), &config).unwrap();
    store.write(changes([put("k", "stays")])).await.unwrap();
    let block = bytes::Bytes::from(vec![7; 64 << 10]);
    for turn in 0..2560 {
        // An index that falls silent must not hold the journals.
        let routes = if turn < 10 { &[(1, 1)][..] } else { &[] };
        let write = append(1, block.clone(), routes);
        store.write(write).await.unwrap();
    }
    store.write(Write::default()).await.unwrap();
    let page = store.read(0, None, usize::MAX).await.unwrap();
    assert!(page.trimmed && page.next == 2560);
    assert!((56..=64).contains(&page.records.len()));
    assert_eq!(store.backlog(0, vec![1]).await, Ok(0));
    assert_eq!(store.get(key("k")).await, Ok(Some("stays".into())));
    until("160 MiB shrink", || table_bytes(dir.path()) < 13 << 20).await;
    until("journals go", || disk_bytes(dir.path()) < 100 << 20).await;
}

#[tokio::test]
async fn age_empties_the_log_and_its_index_but_offsets_go_on() {
    let dir = tempfile::tempdir().unwrap();
    let routes: Vec<_> = (0..500).map(|route| (route, 1)).collect();
    let store = open(dir.path());
    for _ in 0..60 {
        let write = append(2, vec![1; 200_000], &routes);
        store.write(write).await.unwrap();
    }
    until("a flush", || table_bytes(dir.path()) > 8 << 20).await;
    drop(store);

    let config = StoreConfig {
        max_age_s: 1,
        ..StoreConfig::default()
    };
    let store = Embedded::open(dir.path(), &config).unwrap();
    until("the files go", || table_bytes(dir.path()) < 200_000).await;
    drop(store);

    let store = open(dir.path());
    let page = store.read(5, Some(vec![3]), 1).await.unwrap();
    assert_eq!((page.records, page.next, page.trimmed), (vec![], 120, true));
    assert_eq!(store.write(append(1, "new", &[(3, 1)])).await, Ok(120));
    let page = store.read(120, Some(vec![3]), 1).await.unwrap();
    assert_eq!((page.records.len(), page.trimmed), (1, false));
}

#[test]
fn a_limit_of_zero_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let config = StoreConfig {
        max_age_s: 0,
        ..StoreConfig::default()
    };
    let refused = Embedded::open(dir.path(), &config);
    assert!(matches!(refused, Err(OpenError::ZeroLimit("max_age_s"))));
}

#[tokio::test]
async fn a_limit_that_is_lowered_again_and_again_keeps_the_newest_and_their_index() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    // With the two entries, each counts as 1,000 bytes.
    let write = |offset: u64| store.write(append(1, vec![0; 936], &[(offset % 2, 1)]));
    for write in Vec::from_iter((0..4000).map(write)) {
        write.await.unwrap();
    }
    drop(store);
    for fitting in [3990, 2000, 100, 5] {
        let config = StoreConfig {
            max_bytes: fitting * 1000,
            ..StoreConfig::default()
        };
        drop(Embedded::open(dir.path(), &config).unwrap());
        let (copy, file) = (dir.path().join("copy"), dir.path().join("backup"));
        backup(dir.path(), &file, &Files::new()).unwrap();
        restore(&copy, &file, true, |_| Ok(())).unwrap();
        for store in [open(dir.path()), open(&copy)] {
            let kept = read_all(&store, None).await.len() as u64;
            assert!(
                (fitting * 9 / 10..=fitting).contains(&kept),
                "{kept} of {fitting}"
            );
            let noted = read_all(&store, Some(vec![0, 1])).await;
            assert!(noted.iter().map(|it| it.offset).eq(4000 - kept..4000));
            assert_eq!(store.backlog(0, vec![0, 1]).await, Ok(kept));
        }
    }
}
