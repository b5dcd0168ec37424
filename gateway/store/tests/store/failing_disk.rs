use std::{fs, path::Path, process::Command};

use pith_needs::needs;
use pith_store::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

/// A 48 MiB file system.
struct SmallDisk(tempfile::TempDir);

impl SmallDisk {
    fn mount() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=48m", "tmpfs"]);
        assert!(mount.arg(dir.path()).status().unwrap().success());
        Self(dir)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Takes every free byte, as another program might.
    fn fill(&self) {
        fs::write(self.path().join("ballast"), vec![1; 48 << 20]).unwrap_err();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg(self.path()).status().ok();
    }
}

#[needs(tmpfs)]
#[tokio::test]
async fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    let disk = SmallDisk::mount();
    let dir = disk.path().join("data");
    let store = open(&dir);
    let kept = synced(append(1, "kept", &[]));
    store.write(kept).await.unwrap();
    disk.fill();

    let stalled = stall(&store).await;
    let refused = store.write(synced(append(1, "refused", &[])));
    let behind = store.write(Write::default());
    drop(stalled);
    let error = refused.await.unwrap_err().to_string();
    assert!(error.contains("the disk is full"), "{error}");
    assert!(behind.await.is_err() && !store.is_writable());
    assert_eq!(read_all(&store, None).await.len(), 1);

    drop(store);
    let store = open(&dir);
    assert!(!store.is_writable());
    assert_eq!(store.write(Write::default()).await, Ok(1));
    fs::remove_file(disk.path().join("ballast")).unwrap();
    until("recovery", || store.is_writable()).await;
    assert_eq!(store.write(synced(append(1, "next", &[]))).await, Ok(1));
}

#[needs(tmpfs)]
#[tokio::test]
async fn retention_makes_room_on_a_disk_that_another_program_filled() {
    let disk = SmallDisk::mount();
    let config = StoreConfig {
        max_age_s: 3,
        ..StoreConfig::default()
    };
    let store = Embedded::open(disk.path(), &config).unwrap();
    for bytes in [12 << 20, 1] {
        let write = append(1, vec![1; bytes], &[]);
        store.write(write).await.unwrap();
    }
    let tables = disk.path().join("store/keyspaces");
    until("a flush", || disk_bytes(&tables) > 12 << 20).await;
    disk.fill();
    assert!(store.write(append(1, "refused", &[])).await.is_err());
    until("recovery", || store.is_writable()).await;
    assert_eq!(store.write(append(1, "next", &[])).await, Ok(2));
}

/// A limit on file size makes writes fail that free space gave no warning of.
#[tokio::test]
async fn a_failed_write_leaves_no_trace_and_the_store_reopens_itself() {
    let Some(dir) = child_dir() else {
        let dir = tempfile::tempdir().unwrap();
        let test = "failing_disk::a_failed_write_leaves_no_trace_and_the_store_reopens_itself";
        assert!(child(test, dir.path()).status().unwrap().success());
        let store = open(dir.path());
        let records = read_all(&store, Some(vec![1])).await;
        assert!(records.iter().map(|r| &r.bytes).eq(["kept", "next"]));
        assert_eq!(store.get(key("k")).await, Ok(Some("kept".into())));
        return;
    };
    let store = open(&dir);
    let write = |text: &'static str| Write {
        changes: vec![put("k", text)],
        ..synced(append(1, text, &[(1, 1)]))
    };
    store.write(write("kept")).await.unwrap();

    let usual = getrlimit(Resource::Fsize);
    let current = Some(1);
    setrlimit(Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    assert!(store.write(write("failed")).await.is_err());
    assert!(!store.is_writable());
    assert_eq!(read_all(&store, None).await.len(), 1);
    // fjall now writes out the failed commit from its buffer, as it closes.
    setrlimit(Resource::Fsize, usual).unwrap();

    until("recovery", || store.is_writable()).await;
    assert_eq!(store.get(key("k")).await, Ok(Some("kept".into())));
    assert_eq!(store.write(append(2, "next", &[(1, 1)])).await, Ok(1));
}
