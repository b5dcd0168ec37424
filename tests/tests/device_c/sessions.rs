//! Connecting, keeping alive and connecting again, against a scripted gateway.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};

fn subscribe(seq: u16) -> Frame {
    control(seq, Subscribe, &[text("t"), vec![1]].concat())
}

#[test]
fn nothing_leaves_before_the_connack_and_a_refusal_is_retried() {
    let mut device = Agent::new(UDP);
    device.all(&["connect 30 1", "listen 1"]);
    device.publish(1, 5);
    let connect = Frame::connect(NODE, 2, true, 30);
    assert_eq!(device.step(0), std::slice::from_ref(&connect));
    device.hear(&[
        control(9, ConnAck, &[0, 0]),
        control(2, ConnAck, &[0x86, 0]),
    ]);
    assert_eq!(device.step(0), []);
    assert_eq!(device.step(700), [connect]);
    device.hear(&[control(2, ConnAck, &[0, 1]), control(2, ConnAck, &[0, 1])]);
    let events: Vec<_> = device.events.iter().map(|e| (e.kind, e.code)).collect();
    assert_eq!(events, [(Refused, 0x86), (Connected, 1)]);
    assert_eq!(device.step(0)[0].seq, 1);
}

#[test]
fn a_lost_session_is_resumed_with_its_subscriptions_and_unanswered_frames() {
    let mut device = Agent::new(UDP);
    device.must("connect 30 1");
    device.must("listen 4 74 1");
    device.step(0);
    device.hear(&[control(2, ConnAck, &[0, 0])]);
    assert_eq!(device.step(0), [subscribe(1)]);
    device.hear(&[control(1, SubAck, &[1])]);
    device.publish(1, 5);
    let publish = device.step(0).remove(0);
    device.hear(&[
        control(3, Disconnect, &[0x87]),
        control(3, Disconnect, &[0x87]),
    ]);
    assert_eq!(device.step(0), []);
    assert_eq!(device.step(700), [Frame::connect(NODE, 4, false, 30)]);
    device.hear(&[control(4, ConnAck, &[0, 0])]);
    assert_eq!(device.step(0), [publish, subscribe(5)]);
    assert_eq!(
        device.kinds(),
        [Connected, Subscribed, Disconnected, Connected]
    );
}

#[test]
fn a_keep_alive_of_a_day_is_announced_and_kept() {
    let mut device = Agent::new(UDP);
    assert_eq!(device.call("connect 1000001 0"), MISUSE);
    device.all(&["connect 86400 0", "listen 1"]);
    let connect = device.step(0).remove(0);
    assert_eq!(connect.body[2..5], [0x80, 0xA3, 0x05]);
    device.hear(&[connect.answer(ConnAck, &[0, 0])]);
    assert_eq!(device.step(86_399_999), []);
    assert_eq!(device.step(1), [control(2, Ping, &[])]);
}

/// The commands wait in the node's own session, and a device that only published is in another.
#[test]
fn listening_late_connects_again_under_a_new_number() {
    const PUBLISHES_ONLY: u8 = 16;
    for is_answered in [false, true] {
        let mut device = Agent::new(UDP);
        device.must("connect 30 0");
        let first = device.step(0).remove(0);
        assert_eq!(first.body[1], PUBLISHES_ONLY);
        if is_answered {
            device.hear(&[first.answer(ConnAck, &[0, 0])]);
        }
        device.must("listen 4 74 1");
        assert_eq!(device.step(0), [Frame::connect(NODE, 3, false, 30)]);
        device.hear(&[control(3, ConnAck, &[0, 1])]);
        assert_eq!(device.step(0), [subscribe(2)]);
    }
}

#[test]
fn a_sleeper_that_finds_its_session_gone_connects_at_once_but_not_twice_in_a_row() {
    let mut device = Agent::new(UDP);
    device.all(&["connect 0 0", "sleep", "listen 4"]);
    device.accept(0);
    for pauses in [false, true] {
        let ping = device.step(0).remove(0);
        device.hear(&[ping.answer(Disconnect, &[0x87])]);
        assert_eq!(device.kinds(), [Disconnected]);
        if pauses {
            assert_eq!(device.step(0), []);
            device.now = device.now.wrapping_add(2000);
        }
        device.accept(1);
    }
}

#[test]
fn a_device_publishes_within_frames_of_11_bytes() {
    let mut device = Agent::new(Setup {
        transmit: 11,
        ..UDP
    });
    device.must("short");
    assert_eq!(device.try_publish(1, 0), TOO_LONG);
    for _ in 0..2 {
        device.must("publish 2 0 - 0101ae03");
    }
    device.poll(0);
    let sizes: Vec<_> = device.take_sent().iter().map(Vec::len).collect();
    assert_eq!(sizes, [10, 10]);
}

#[test]
fn a_busy_publisher_cannot_keep_the_subscribe_out() {
    let mut device = Agent::new(Setup { outbox: 36, ..TCP });
    device.must("connect 0 1");
    device.must("listen 4 74 1");
    device.step(0);
    device.hear(&[control(2, ConnAck, &[0, 0])]);
    device.step(0);
    device.hear(&[control(1, SubAck, &[1])]);
    device.publish(1, 1);
    device.publish(1, 2);
    device.call("lost");
    device.step(0);
    device.hear(&[control(5, ConnAck, &[0, 0])]);
    device.step(0);
    device.hear(&[control(3, PubAck, &[])]);
    assert_eq!(device.try_publish(1, 3), BUSY);
    assert_eq!(device.step(0), [subscribe(6)]);
}

#[test]
fn silence_brings_pings_and_then_a_new_connect() {
    let mut device = Agent::listening(UDP, 0);
    assert_eq!(device.poll(0), 1_000_000);
    assert_eq!(device.step(1_000_000), [control(2, Ping, &[])]);
    assert_eq!(device.step(700), [control(3, Ping, &[])]);
    assert_eq!(
        device.hear(&[control(3, Pong, &[]), control(77, Ping, &[])]),
        [control(77, Pong, &[])]
    );
    assert_eq!(device.step(999_999), []);
    assert_eq!(
        device.step(1_000_001),
        [Frame::connect(NODE, 4, false, 1000)]
    );
    assert_eq!(device.kinds(), [Silent]);
}

#[test]
fn a_broken_stream_is_redialled_with_backoff_and_read_afresh() {
    let mut device = Agent::listening(TCP, 0);
    device.publish(1, 5);
    let publish = device.step(0);
    assert!(device.receive(&[0, 10, 0]));
    for least in [500, 1000, 2000] {
        let wait = device.call("lost");
        assert!((least..=least + least / 4).contains(&wait), "{wait}");
    }
    assert_eq!(device.step(2500), [Frame::connect(NODE, 3, false, 1000)]);
    device.hear(&[control(3, ConnAck, &[0, 1])]);
    assert_eq!(device.step(0), publish);
    device.hear(&[control(2, PubAck, &[])]);
    assert!(device.call("lost") <= 625);
}

#[test]
fn a_disconnect_is_the_last_frame() {
    let mut device = Agent::listening(UDP, 0);
    device.must("disconnect");
    assert_eq!(device.step(0), [control(2, Disconnect, &[])]);
    assert_eq!(device.hear(&[control(9, Ping, &[])]), []);
    assert_eq!(device.step(5_000_000), []);
}

#[test]
fn parts_refuse_what_could_never_work() {
    let mut device = Agent::new(Setup {
        transmit: 32,
        ..UDP
    });
    assert_eq!(device.call("listen 1"), MISUSE);
    assert_eq!(device.call("subscribe 74 1"), MISUSE);
    assert_eq!(device.call("batch 1 0 8 100 256"), MISUSE);
    assert_eq!(
        device.call(&format!("connect 0 1 {}", word([b'a'; 17]))),
        TOO_LONG
    );
    device.must(&format!("connect 0 1 {}", word([b'a'; 16])));
    assert_eq!(device.step(0)[0].body[4..20], [b'a'; 16]);
    assert_eq!(device.call("listen 1"), MISUSE);
    assert_eq!(device.call("short"), MISUSE);
}

/// Frames at QoS 0 get no answer, so nothing else would bring another poll.
#[test]
fn a_subscribe_that_waited_for_room_asks_for_the_next_poll() {
    let mut device = Agent::new(Setup { outbox: 36, ..TCP });
    device.must("connect 0 1");
    device.must("listen 4 74 1");
    device.step(0);
    device.hear(&[control(2, ConnAck, &[0, 0])]);
    device.step(0);
    device.hear(&[control(1, SubAck, &[1])]);
    device.call("lost");
    device.publish(0, 1);
    device.publish(0, 2);
    device.step(0);
    device.hear(&[control(5, ConnAck, &[0, 0])]);
    assert_eq!(device.poll(0), 0);
    assert_eq!(device.step(0).last(), Some(&subscribe(6)));
}
