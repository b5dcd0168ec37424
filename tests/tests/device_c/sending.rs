//! The rules for a sender, against a scripted gateway in virtual time.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};

fn numbers(frames: &[Frame]) -> Vec<u16> {
    frames.iter().map(|frame| frame.seq).collect()
}

#[test]
fn a_publish_is_repeated_with_backoff_until_answered() {
    let mut device = Agent::new(UDP);
    device.publish(1, 5);
    let mut wait = device.poll(0);
    let first = device.take_sent();
    for least in [500, 1000, 2000, 4000, 8000, 8000] {
        assert!((least..=least + least / 4).contains(&wait), "{wait}");
        assert_eq!(device.step(wait - 1), []);
        wait = device.poll(1);
        assert_eq!(device.take_sent(), first);
    }
    device.hear(&[control(1, PubRec, &[]), control(2, PubComp, &[])]);
    assert!(!device.is_idle());
    device.hear(&[control(1, PubAck, &[]), control(1, PubAck, &[])]);
    assert_eq!(device.kinds(), [Published]);
    assert!(device.is_idle());
    assert_eq!(device.step(20_000), []);
}

#[test]
fn qos_2_repeats_its_release_and_releases_what_it_does_not_know() {
    let mut device = Agent::new(UDP);
    device.publish(2, 5);
    device.step(0);
    device.hear(&[control(1, PubRec, &[])]);
    assert_eq!(device.step(0), [control(1, PubRel, &[])]);
    assert_eq!(device.step(700), [control(1, PubRel, &[])]);
    device.hear(&[control(1, PubComp, &[])]);
    assert!(device.is_idle());
    assert_eq!(device.kinds(), [Published]);
    assert_eq!(
        device.hear(&[control(99, PubRec, &[])]),
        [control(99, PubRel, &[])]
    );
}

#[test]
fn only_a_quota_is_retried_and_nothing_overtakes_it() {
    for setup in [UDP, TCP] {
        let mut device = Agent::new(setup);
        device.publish(2, 1);
        device.publish(1, 2);
        device.step(0);
        device.hear(&[control(1, PubRec, &[0x99]), control(2, PubAck, &[0x97])]);
        assert_eq!(device.events[0].code, 0x99);
        assert_eq!(device.kinds(), [Published, Deferred]);
        device.publish(1, 3);
        assert_eq!(device.step(0), []);
        assert_eq!(device.step(700)[0].seq, 2);
    }
}

#[test]
fn one_datagram_is_in_flight_and_its_rest_is_repeated_together() {
    let mut device = Agent::new(Setup {
        transmit: 60,
        ..UDP
    });
    (1..=5).for_each(|n| device.publish(1, n));
    device.publish(0, 6);
    device.poll(0);
    let datagrams: Vec<_> = device.datagrams().iter().map(|d| numbers(d)).collect();
    assert_eq!(datagrams, [vec![1, 2, 3], vec![6]]);
    device.hear(&[control(2, PubAck, &[]), control(4, PubAck, &[])]);
    assert_eq!(device.step(0), []);
    device.poll(700);
    let datagrams: Vec<_> = device.datagrams().iter().map(|d| numbers(d)).collect();
    assert_eq!(datagrams, [[1, 3]]);
    device.hear(&[control(1, PubAck, &[]), control(3, PubAck, &[])]);
    assert_eq!(numbers(&device.step(0)), [4, 5]);
}

#[test]
fn a_sender_stays_within_256_numbers_across_the_wrap() {
    let mut device = Agent::new(Setup {
        first_seq: 65_500,
        ..TCP
    });
    device.publish(1, 0);
    (1..=256).for_each(|n| device.publish(n as u8 % 2, n));
    assert_eq!(device.try_publish(0, 257), BUSY);
    assert_eq!(device.step(0).len(), 257);
    device.hear(&[control(65_500, PubAck, &[])]);
    device.publish(1, 257);
}

#[test]
fn the_stored_number_stays_ahead_and_qos_0_stores_none() {
    let mut device = Agent::new(TCP);
    device.publish(0, 0);
    assert_eq!(device.stored, [0; 0]);
    for n in 2..600 {
        device.publish(1, n);
        assert!(u64::from(*device.stored.last().unwrap()) > n);
        device.step(0);
        device.hear(&[control(n as u16, PubAck, &[])]);
    }
    assert_eq!(device.stored, [258, 514, 770]);
}

#[test]
fn an_answered_number_rests_for_two_minutes_on_datagrams() {
    let mut device = Agent::new(Setup {
        first_seq: 0,
        ..UDP
    });
    device.publish(1, 0);
    device.step(0);
    device.hear(&[control(0, PubAck, &[])]);
    for n in 1..=65_535 {
        device.must("publish 0 0 74");
        if n % 200 == 0 {
            device.step(0);
        }
    }
    device.step(119_999);
    assert_eq!(device.try_publish(1, 1), BUSY);
    let wait = device.poll(0);
    assert!(wait < 3000, "{wait}");
    device.poll(wait);
    device.publish(1, 1);
    assert_eq!(numbers(&device.step(0)), [0]);
}

#[test]
fn a_full_outbox_is_busy_and_what_can_never_fit_is_too_long() {
    let mut device = Agent::new(Setup {
        outbox: 40,
        transmit: 24,
        ..UDP
    });
    device.publish(0, 1);
    device.publish(0, 2);
    assert_eq!(device.try_publish(0, 3), BUSY);
    assert_eq!(numbers(&device.step(0)), [1, 2]);
    device.must(&format!("publish 0 0 74 {}", word([1; 12])));
    assert_eq!(
        device.call(&format!("publish 0 0 74 {}", word([1; 13]))),
        TOO_LONG
    );
    assert_eq!(
        device.call(&format!("publish 0 0 74 {}", word([1; 70_000]))),
        TOO_LONG
    );
    assert_eq!(device.call("publish 0 0 - 01"), MISUSE);
    assert_eq!(device.try_publish(3, 1), MISUSE);
    assert_eq!(device.call("init 0 7 64 10 0 500 8000 60000 1"), MISUSE);
    assert_eq!(device.call("init 1 7 64 64 0 500 8000 60000 1"), MISUSE);
    assert_eq!(device.call("init 0 7 64 64 0 0 8000 60000 1"), MISUSE);
}
