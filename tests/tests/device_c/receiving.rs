//! The rules for a receiver, against a scripted gateway.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};

fn command(seq: u16, qos: u8, mode: u8) -> Frame {
    Frame::publish(NODE, seq, THERMOSTAT, qos, "", &[0, mode])
}

#[test]
fn a_copy_is_answered_again_until_a_window_after_the_last() {
    let mut device = Agent::listening(UDP, 4);
    for after_ms in [0, 59_999, 59_999] {
        device.poll(after_ms);
        assert_eq!(device.hear(&[command(9, 1, 0)]), [control(9, PubAck, &[])]);
    }
    assert_eq!(device.kinds(), [Message]);
    device.hear(&[command(9, 1, 1), command(10, 1, 1)]);
    assert_eq!(device.kinds(), [Message, Message]);
    device.poll(60_000);
    device.hear(&[command(9, 1, 0)]);
    assert_eq!(device.kinds(), [Message]);
}

#[test]
fn qos_2_is_remembered_until_a_window_after_its_release() {
    let mut device = Agent::listening(UDP, 4);
    let received = [control(9, PubRec, &[])];
    assert_eq!(device.hear(&[command(9, 2, 0)]), received);
    assert_eq!(device.poll(0), 2000);
    assert_eq!(device.step(2000), received);
    assert_eq!(device.step(2000), received);
    assert_eq!(device.step(200_000), []);
    assert_eq!(device.hear(&[command(9, 2, 0)]), received);
    device.poll(200_000);
    for seq in [9, 1234] {
        assert_eq!(
            device.hear(&[control(seq, PubRel, &[])]),
            [control(seq, PubComp, &[])]
        );
    }
    device.poll(59_999);
    device.hear(&[command(9, 2, 0)]);
    assert_eq!(device.kinds(), [Message]);
    device.poll(60_000);
    device.hear(&[command(9, 2, 0)]);
    assert_eq!(device.kinds(), [Message]);
}

#[test]
fn later_publishes_free_a_record() {
    for (setup, later, rest_ms) in [(UDP, 1024, 60_000), (TCP, 512, 0)] {
        let mut device = Agent::listening(setup, 1);
        device.hear(&[command(0, 2, 0)]);
        device.hear(&vec![command(1, 0, 0); later - 1]);
        device.step(rest_ms);
        assert_eq!(
            device.hear(&[command(2, 1, 0)]),
            [control(2, PubAck, &[0x97])]
        );
        device.hear(&[command(1, 0, 0)]);
        device.step(rest_ms);
        assert_eq!(device.hear(&[command(2, 1, 0)]), [control(2, PubAck, &[])]);
    }
}

#[test]
fn nothing_gets_ahead_of_a_message_that_found_no_record() {
    let mut device = Agent::listening(TCP, 1);
    device.hear(&[command(1, 1, 0)]);
    assert_eq!(
        device.hear(&[command(2, 1, 0)]),
        [control(2, PubAck, &[0x97])]
    );
    device.poll(60_000);
    assert_eq!(
        device.hear(&[command(3, 2, 0)]),
        [control(3, PubRec, &[0x97])]
    );
    assert_eq!(device.hear(&[command(2, 1, 0)]), [control(2, PubAck, &[])]);
    assert_eq!(device.kinds(), [Message, Message]);
}

#[test]
fn frames_of_an_earlier_boot_another_node_or_an_unknown_type_get_no_answer() {
    let mut device = Agent::new(UDP);
    device.must("connect 30 1");
    device.must("listen 4");
    device.step(0);
    let elsewhere = Frame {
        node: 8,
        ..command(2, 1, 0)
    };
    let unknown = Frame {
        id: 16,
        ..control(3, Ping, &[1])
    };
    let frames = [
        command(1, 1, 0),
        control(1, ConnAck, &[0, 0]),
        elsewhere,
        unknown,
    ];
    assert_eq!(device.hear(&frames), []);
    assert_eq!(device.kinds(), [Connected]);
}
