//! What a gateway on its own makes of its stored records when it starts.

use pith_store::{Change, Embedded, Space, Store, StoreConfig, Write};
use pith_tests::prelude::*;

#[needs(embedded_store)]
#[test]
fn an_unreadable_record_refuses_the_start() {
    let mut gateway = Gateway::start("");
    gateway.terminate();
    let store = Embedded::open(&gateway.dir().join("data"), &StoreConfig::default()).unwrap();
    let written = store.write(Write {
        changes: vec![Change::Put(Space::Rest.key("token/x"), "not JSON".into())],
        sync: true,
        ..Write::default()
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(written).unwrap();
    drop(store);
    let log = gateway.try_restart().unwrap_err();
    assert!(log.contains("a token in the data directory"), "{log}");
}
