use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use bytes::Bytes;
use pith_store::*;
use tokio::sync::oneshot;

pub fn open(dir: &Path) -> Embedded {
    Embedded::open(dir, &StoreConfig::default()).unwrap()
}

pub fn append(count: u32, bytes: impl Into<Bytes>, routes: &[(RouteId, u32)]) -> Write {
    let append = Append {
        count,
        bytes: bytes.into(),
        routes: routes.to_vec(),
        runs: Vec::new(),
    };
    Write {
        append: Some(append),
        ..Write::default()
    }
}

pub fn key(name: &'static str) -> Key {
    Space::Retained.key(name)
}

pub fn put(name: &'static str, value: impl Into<Bytes>) -> Change {
    Change::Put(key(name), value.into())
}

pub fn changes(changes: impl Into<Vec<Change>>) -> Write {
    Write {
        changes: changes.into(),
        ..Write::default()
    }
}

pub fn synced(write: Write) -> Write {
    Write {
        sync: true,
        ..write
    }
}

/// Keeps the writer busy until the result is dropped, so that what comes meanwhile queues up.
pub async fn stall(store: &dyn Store) -> std::sync::mpsc::Sender<()> {
    let (release, released) = std::sync::mpsc::channel();
    let (enter, entered) = oneshot::channel();
    let wait = move |_| {
        enter.send(()).unwrap();
        released.recv().ok();
    };
    store.submit(Write::default(), Box::new(wait));
    entered.await.unwrap();
    release
}

pub async fn read_all(store: &dyn Store, routes: Option<Vec<RouteId>>) -> Vec<Record> {
    store.read(0, routes, usize::MAX).await.unwrap().records
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 30, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// What the files under a path really occupy.
pub fn disk_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|e| disk_bytes(&e.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() * 512),
    }
}

const CHILD_DIR: &str = "PITH_STORE_TEST_DIR";

/// Runs one test of this binary in a process of its own, where [`child_dir`] gives `dir`.
/// There a file that outgrows its limit gives an error and not a signal.
pub fn child(test: &str, dir: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    command.arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command.env(CHILD_DIR, dir);
    command
}

pub fn child_dir() -> Option<std::path::PathBuf> {
    env::var_os(CHILD_DIR).map(Into::into)
}
