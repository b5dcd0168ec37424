use pith_store::*;

use crate::support::*;

#[tokio::test]
async fn a_power_cut_keeps_what_came_before_the_last_sync() {
    let store = Memory::new();
    for write in [
        append(1, "kept", &[]),
        synced(Write::default()),
        append(1, "lost", &[]),
        changes([put("lost", "")]),
    ] {
        store.write(write).await.unwrap();
    }
    let after = store.power_cut();
    assert_eq!((store.end(), after.end()), (2, 1));
    assert_eq!(after.get(key("lost")).await, Ok(None));
}

#[tokio::test]
async fn a_failed_write_takes_the_queue_behind_it() {
    let store = Memory::new();
    store.hold();
    store.fail_writes(true);
    let ahead = store.write(Write::default());
    let failing = store.write(append(1, "x", &[]));
    let behind = store.write(Write::default());
    assert_eq!((store.waiting(), store.is_writable()), (3, false));
    store.release();
    assert_eq!(ahead.await, Ok(0));
    assert!(failing.await.is_err() && behind.await.is_err());
    assert_eq!(store.write(Write::default()).await, Ok(0));
    store.fail_writes(false);
    assert_eq!(store.write(append(1, "x", &[])).await, Ok(0));
}
