use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use pith_store::{control::Request, *};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::support::*;

async fn add(store: &Embedded, text: &'static str) {
    let write = Write {
        changes: vec![put("k", text)],
        ..append(1, text, &[(1, 1)])
    };
    store.write(write).await.unwrap();
}

fn serve(dir: &Path, store: &Arc<Embedded>) -> mpsc::Receiver<Request> {
    let (requests, received) = mpsc::channel(1);
    tokio::spawn(control::serve(dir, store.clone(), requests).unwrap());
    received
}

#[tokio::test]
async fn a_backup_beside_a_busy_writer_is_of_one_moment() {
    let root = tempfile::tempdir().unwrap();
    let (dir, copy) = (root.path().join("d".repeat(150)), root.path().join("copy"));
    let file = root.path().join("backup");
    let store = Arc::new(open(&dir));
    fs::write(dir.join("users.toml"), "# users").unwrap();
    let _requests = serve(&dir, &store);
    let write = || Write {
        changes: vec![put("end", (store.end() + 1).to_string())],
        ..append(1, vec![0; 2000], &[(1, 1)])
    };
    for _ in 0..300 {
        store.write(write()).await.unwrap();
    }
    let target = file.clone();
    let running = spawn_blocking(move || backup(&dir, &target, &Files::new()));
    while !running.is_finished() {
        store.write(write()).await.unwrap();
    }
    let size = running.await.unwrap().unwrap();
    assert_eq!(size, fs::metadata(&file).unwrap().len());

    assert_eq!(
        restore(&copy, &file, false, |_| Ok(())).unwrap(),
        Restored::InPlace
    );
    let restored = open(&copy);
    let end = restored.end();
    assert!(end >= 300);
    let noted = restored.get(key("end")).await;
    assert_eq!(noted, Ok(Some(end.to_string().into())));
    assert_eq!(read_all(&restored, Some(vec![1])).await.len() as u64, end);
    assert_eq!(fs::read(copy.join("users.toml")).unwrap(), b"# users");
    for secret in [file, copy.join("users.toml")] {
        let mode = fs::metadata(secret).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[tokio::test]
async fn a_restore_restarts_a_running_gateway_but_only_when_told_to_replace() {
    let root = tempfile::tempdir().unwrap();
    let (dir, file) = (root.path().join("data"), root.path().join("backup"));
    assert!(matches!(
        backup(&dir, &file, &Files::new()),
        Err(BackupError::NoData(_))
    ));
    add(&open(&dir), "old").await;
    backup(&dir, &file, &Files::new()).unwrap();

    let store = Arc::new(open(&dir));
    add(&store, "new").await;
    let refused = restore(&dir, &file, false, |_| Ok(()));
    assert!(matches!(refused, Err(BackupError::WouldReplace(_))));
    let mut requests = serve(&dir, &store);
    let target = dir.clone();
    let restoring = spawn_blocking(move || restore(&target, &file, true, |_| Ok(())));
    assert!(matches!(requests.recv().await, Some(Request::Restart)));
    store.close().unwrap();

    let store = Arc::new(open(&dir));
    assert!(!restoring.is_finished());
    let _requests = serve(&dir, &store);
    assert_eq!(restoring.await.unwrap().unwrap(), Restored::Restarted);
    assert_eq!(store.get(key("k")).await, Ok(Some("old".into())));
    assert_eq!(store.end(), 1);
}

#[tokio::test]
async fn a_restore_that_a_crash_interrupted_is_finished_by_the_next_start() {
    let root = tempfile::tempdir().unwrap();
    let (dir, file) = (root.path().join("data"), root.path().join("backup"));
    add(&open(&dir), "old").await;
    fs::write(dir.join("users.toml"), "# old").unwrap();
    backup(&dir, &file, &Files::new()).unwrap();
    for tables_were_moved in [false, true] {
        let store = open(&dir);
        add(&store, "new").await;
        fs::write(dir.join("users.toml"), "# new").unwrap();
        assert_eq!(
            restore(&dir, &file, true, |_| Ok(())).unwrap(),
            Restored::AtNextStart
        );
        drop(store);
        fs::remove_dir_all(dir.join("store/keyspaces")).unwrap();
        if tables_were_moved {
            fs::remove_dir_all(dir.join("store")).unwrap();
            fs::rename(dir.join("restore/store"), dir.join("store")).unwrap();
        }
        assert_eq!(open(&dir).get(key("k")).await, Ok(Some("old".into())));
        assert_eq!(fs::read(dir.join("users.toml")).unwrap(), b"# old");
    }
}

#[tokio::test]
async fn any_damage_to_a_backup_is_found_before_anything_is_written() {
    let root = tempfile::tempdir().unwrap();
    let (dir, copy) = (root.path().join("data"), root.path().join("copy"));
    let file = root.path().join("backup");
    add(&open(&dir), "old").await;
    backup(&dir, &file, &Files::new()).unwrap();
    let good = fs::read(&file).unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 0x81;
        for bad in [&flipped, &good[..at], &[&good[..], &[0]].concat()] {
            fs::write(&file, bad).unwrap();
            assert!(
                restore(&copy, &file, true, |_| Ok(())).is_err(),
                "at byte {at}"
            );
            assert!(!copy.exists());
        }
    }
}

#[tokio::test]
async fn a_reload_gives_the_gateway_s_verdict() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("data");
    assert_eq!(control::reload(&dir, false).unwrap(), None);
    drop(open(&dir));
    // What a killed gateway leaves behind.
    drop(std::os::unix::net::UnixListener::bind(dir.join("control.sock")).unwrap());
    until("no answer", || {
        matches!(control::reload(&dir, false), Ok(None))
    })
    .await;

    let store = Arc::new(open(&dir));
    let mut requests = serve(&dir, &store);
    for verdict in [
        Ok(vec![]),
        Ok(vec!["limits.connections".into(), "name".into()]),
        Err("a wrong rule".to_owned()),
    ] {
        let dir = dir.clone();
        let asking = spawn_blocking(move || control::reload(&dir, false));
        let Some(Request::Reload { reply, .. }) = requests.recv().await else {
            panic!("no reload was asked for");
        };
        reply.send(verdict.clone()).unwrap();
        assert_eq!(asking.await.unwrap().unwrap(), Some(verdict));
    }
}
