//! The adapter with the real broker, on a store that can be held, failed and cut off.

mod rig;

use pith_wire::{Body, Code};
use rig::{Rig, message};

async fn publish_qos_2(rig: &Rig, seq: u16, payload: &[u8]) {
    let (mut sensor, accepted) = (rig.client(7).await, Body::PubRec(Code::SUCCESS));
    sensor.ask(seq, message(2, payload), accepted).await;
}

#[tokio::test]
async fn an_acknowledgement_waits_for_the_store_and_a_failed_write_is_not_remembered() {
    let rig = Rig::start().await;
    let mut watcher = rig.subscriber(1, 0).await;
    let mut sensor = rig.client(7).await;
    rig.store.hold();
    for _ in 0..2 {
        sensor.send(5, message(1, b"a")).await;
        sensor.expect_silence().await;
    }
    rig.store.fail_writes(true);
    rig.store.release();
    for _ in 0..2 {
        sensor.expect(5, Body::PubAck(Code::QUOTA)).await;
    }
    rig.store.fail_writes(false);
    sensor
        .ask(5, message(1, b"a"), Body::PubAck(Code::SUCCESS))
        .await;
    watcher.expect_numbered(message(0, b"a")).await;
    watcher.expect_silence().await;
}

#[tokio::test]
async fn a_qos_2_publish_is_still_a_duplicate_after_a_power_cut() {
    let rig = Rig::start().await;
    publish_qos_2(&rig, 5, b"a").await;

    let rig = rig.after_power_cut().await;
    let mut watcher = rig.subscriber(1, 0).await;
    let mut sensor = rig.client(7).await;
    sensor
        .ask(5, message(2, b"a"), Body::PubRec(Code::SUCCESS))
        .await;
    sensor
        .ask(5, message(2, b"b"), Body::PubRec(Code::SUCCESS))
        .await;
    watcher.expect_numbered(message(0, b"b")).await;
}

#[tokio::test]
async fn each_step_of_a_qos_2_delivery_resumes_under_its_number_after_a_power_cut() {
    let rig = Rig::start().await;
    let mut device = rig.subscriber(1, 2).await;
    publish_qos_2(&rig, 5, b"a").await;
    let seq = device.expect_numbered(message(2, b"a")).await;

    let rig = rig.after_power_cut().await;
    let mut device = rig.client(1).await;
    device.connect(true).await;
    device.expect(seq, message(2, b"a")).await;
    rig.store.hold();
    device.send(seq, Body::PubRec(Code::SUCCESS)).await;
    device.expect_silence().await;
    rig.store.release();
    device.expect(seq, Body::PubRel(Code::SUCCESS)).await;

    let rig = rig.after_power_cut().await;
    let mut device = rig.client(1).await;
    device.connect(true).await;
    device.expect(seq, Body::PubRel(Code::SUCCESS)).await;
    device.send(seq, Body::PubComp(Code::SUCCESS)).await;
    publish_qos_2(&rig, 6, b"b").await;
    device.expect_numbered(message(2, b"b")).await;
}

#[tokio::test]
async fn a_peer_that_does_not_read_holds_nobody_up_and_then_gets_all() {
    // Far more than the sockets and the adapter buffer between them.
    const MESSAGES: u16 = 600;
    let payload = |index: u16| index.to_be_bytes().repeat(10_000);
    let rig = Rig::start().await;
    let mut slow = rig.subscriber(1, 1).await;
    let mut sensor = rig.client(7).await;
    for seq in 0..MESSAGES {
        sensor
            .ask(seq, message(1, &payload(seq)), Body::PubAck(Code::SUCCESS))
            .await;
    }
    for index in 0..MESSAGES {
        let seq = slow.expect_numbered(message(1, &payload(index))).await;
        slow.send(seq, Body::PubAck(Code::SUCCESS)).await;
    }
}

#[tokio::test]
async fn a_new_connection_takes_the_session_from_the_old() {
    let rig = Rig::start().await;
    let mut old = rig.subscriber(1, 1).await;
    let mut new = rig.client(1).await;
    new.connect(true).await;
    old.expect_numbered(Body::Disconnect(Code::TAKEN_OVER))
        .await;
    old.expect_close().await;
    rig.client(7).await.send(5, message(0, b"a")).await;
    new.expect_numbered(message(0, b"a")).await;
}

#[tokio::test]
async fn a_stop_answers_what_was_accepted_and_says_goodbye() {
    let rig = Rig::start().await;
    let mut device = rig.client(1).await;
    device.connect(false).await;
    rig.store.hold();
    device.send(5, message(1, b"a")).await;
    device.expect_silence().await;
    let stopped = tokio::spawn(rig.adapter.stop());
    device.expect_silence().await;
    rig.store.release();
    device.expect(5, Body::PubAck(Code::SUCCESS)).await;
    device
        .expect_numbered(Body::Disconnect(Code::SHUTTING_DOWN))
        .await;
    device.expect_close().await;
    stopped.await.unwrap();
}
