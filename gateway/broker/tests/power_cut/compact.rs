//! What devices have been promised.

use pith_store::Memory;
use pith_tests::compact::Control::{Disconnect, PubAck, PubComp, PubRec, PubRel};
use pith_tests::prelude::*;

use crate::Rig;

const QUIET: Duration = Duration::from_millis(100);
const SHUTTING_DOWN: u8 = 0x8B;
const TAKEN_OVER: u8 = 0x8E;

impl Rig {
    fn sensor(&self) -> Device {
        Device::open(Transport::Tcp, self.compact, 7)
    }

    fn subscriber(&self, qos: u8) -> Device {
        let mut device = Device::open(Transport::Tcp, self.compact, 1);
        assert_eq!(device.handshake(false, 0), [0, 0]);
        device.subscribed("t", qos)
    }

    fn resumed(&self) -> Device {
        let mut device = Device::open(Transport::Tcp, self.compact, 1);
        // Under the first CONNECT's number, this one would be taken for a copy.
        let connect = Frame::connect(1, 9, false, 0);
        assert_eq!(device.ask(&connect, Control::ConnAck), [0, 1]);
        device
    }
}

fn reading(seq: u16, qos: u8, payload: &[u8]) -> Frame {
    Frame::publish(7, seq, OPAQUE, qos, "t", payload)
}

/// The next frame but for repeats of `known`, which the gateway's timer sends on a busy machine.
fn next_after(device: &mut Device, known: &Frame, patience: Duration) -> Option<Frame> {
    std::iter::from_fn(|| device.recv_within(patience)).find(|frame| frame != known)
}

#[track_caller]
fn expect_goodbye(mut device: Device, code: u8) {
    let frames = device.expect_close();
    let is_goodbye = matches!(&frames[..], [it] if it.is(Disconnect) && it.body == [code]);
    assert!(is_goodbye, "{frames:?}");
}

#[test]
fn an_acknowledgement_waits_for_the_store_and_a_failed_write_is_not_remembered() {
    let rig = Rig::start(Memory::new());
    let (mut watcher, mut sensor, frame) = (rig.subscriber(0), rig.sensor(), reading(5, 1, b"a"));
    rig.store.hold();
    for _ in 0..2 {
        sensor.send(&frame);
        assert_eq!(sensor.recv_within(QUIET), None);
    }
    rig.store.fail_writes(true);
    rig.store.release();
    for _ in 0..2 {
        assert_eq!(sensor.recv(), frame.answer(PubAck, &[QUOTA]));
    }
    rig.store.fail_writes(false);
    assert_eq!(sensor.complete(&frame), 0);
    assert_eq!(watcher.message().content().1, b"a");
    assert_eq!(watcher.recv_within(QUIET), None);
}

#[test]
fn a_qos_2_publish_is_still_a_duplicate_after_a_power_cut() {
    let mut rig = Rig::start(Memory::new());
    assert!(rig.sensor().ask(&reading(5, 2, b"a"), PubRec).is_empty());
    rig.cut_power();
    let (mut watcher, mut sensor) = (rig.subscriber(0), rig.sensor());
    for payload in [b"a", b"b"] {
        assert!(sensor.ask(&reading(5, 2, payload), PubRec).is_empty());
    }
    assert_eq!(watcher.message().content().1, b"b");
}

#[test]
fn each_step_of_a_qos_2_delivery_resumes_under_its_number_after_a_power_cut() {
    let mut rig = Rig::start(Memory::new());
    let mut device = rig.subscriber(2);
    rig.sensor().publish(OPAQUE, 2, "t", b"a");
    let sent = device.recv();
    assert_eq!((sent.qos, sent.content().1), (2, &b"a"[..]));

    rig.cut_power();
    let (mut device, release) = (rig.resumed(), sent.answer(PubRel, &[]));
    assert_eq!(device.recv(), sent);
    rig.store.hold();
    device.send(&sent.answer(PubRec, &[]));
    assert_eq!(next_after(&mut device, &sent, QUIET), None);
    rig.store.release();
    assert_eq!(next_after(&mut device, &sent, PATIENCE).unwrap(), release);

    rig.cut_power();
    let mut device = rig.resumed();
    assert_eq!(device.recv(), release);
    device.send(&sent.answer(PubComp, &[]));
    rig.sensor().publish(OPAQUE, 2, "t", b"b");
    assert_eq!(device.message().content().1, b"b");
}

#[test]
fn a_peer_that_does_not_read_holds_nobody_up_and_then_gets_all() {
    // Far more than the sockets and the adapter buffer between them.
    let payloads = (0..600u16).map(|index| index.to_be_bytes().repeat(10_000));
    let rig = Rig::start(Memory::new());
    let (mut slow, mut sensor) = (rig.subscriber(1), rig.sensor());
    for payload in payloads.clone() {
        sensor.publish(OPAQUE, 1, "t", &payload);
    }
    payloads.for_each(|payload| assert!(slow.message().content().1 == payload));
}

#[test]
fn a_new_connection_takes_the_session_from_the_old() {
    let rig = Rig::start(Memory::new());
    let (old, mut new) = (rig.subscriber(1), rig.resumed());
    expect_goodbye(old, TAKEN_OVER);
    rig.sensor().publish(OPAQUE, 0, "t", b"a");
    assert_eq!(new.message().content().1, b"a");
}

#[test]
fn a_stop_answers_what_was_accepted_and_says_goodbye() {
    let rig = Rig::start(Memory::new());
    let mut device = Device::connect(Transport::Tcp, rig.compact, 7);
    let frame = reading(5, 1, b"a");
    rig.store.hold();
    device.send(&frame);
    assert_eq!(device.recv_within(QUIET), None);
    let stopped = rig.runtime.spawn(rig.adapter.stop());
    assert_eq!(device.recv_within(QUIET), None);
    rig.store.release();
    assert_eq!(device.recv(), frame.answer(PubAck, &[]));
    expect_goodbye(device, SHUTTING_DOWN);
    rig.runtime.block_on(stopped).unwrap();
}
