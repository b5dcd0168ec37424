//! Deadlines, notices and sleep, against a scripted gateway.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::long::named;

fn timed(setup: Setup) -> Agent {
    let mut device = Agent::new(setup);
    device.must("deadlines 8");
    device
}

/// Connected and subscribed; its next number is 3.
fn confirming() -> Agent {
    let mut device = timed(UDP);
    let list = format!("listen 1 {} 1 {} 1", word("$outcome/#"), word("$fetch/#"));
    device.all(&["connect 1000 1", "sender 0", &list]);
    device.accept(2);
    device.step(0);
    device.hear(&[control(1, SubAck, &[1, 1])]);
    device.kinds();
    device
}

fn opaque(topic: &str, payload: &[u8]) -> Frame {
    Frame::publish(NODE, 50, 0, 0, topic, payload)
}

#[test]
fn a_repeat_says_what_is_left_and_none_follows_the_deadline() {
    for qos in [1, 2] {
        let mut device = timed(UDP);
        assert_eq!(device.try_by(qos, 0, 30, false), OK);
        let publish = Frame::publish(NODE, 1, CLIMATE, qos, "$deadline/30/", &reading(0));
        assert_eq!(device.step(0), std::slice::from_ref(&publish));
        assert_eq!(device.step(999), std::slice::from_ref(&publish));
        device.poll(28_000);
        assert_eq!(device.datagrams(), [[extension(1, LEFT, &[2]), publish]]);
        assert_eq!((device.poll(0), device.kinds()), (1001, vec![]));
        let released = (qos == 2).then(|| control(1, PubRel, &[]));
        assert_eq!(device.step(1001), Vec::from_iter(released));
        assert_eq!(device.codes(Outcome), [(1, EXPIRED)]);
        device.hear(&[PubAck, PubRec, PubComp].map(|answer| control(1, answer, &[])));
        assert_eq!((device.kinds(), device.is_idle()), (vec![], true));
    }
}

#[test]
fn publishes_that_shared_a_datagram_still_do_with_their_lefts() {
    for (form, transmit) in ["spy", "short"]
        .into_iter()
        .flat_map(|f| (44..130).step_by(3).map(move |t| (f, t)))
    {
        let mut device = Agent::new(Setup { transmit, ..UDP });
        device.all(&[form, "deadlines 8"]);
        if form == "short" {
            device.must("spy");
        }
        for n in 0..3 {
            assert_eq!(device.try_by(1, n, 99, false), OK);
            device.publish(1, n);
        }
        let [first, repeat] = [0, 5000].map(|after_ms| {
            device.poll(after_ms);
            let [datagram] = device.take_sent().try_into().unwrap();
            device.receive(&datagram);
            device
                .frames
                .drain(..)
                .map(|frame| frame.1)
                .collect::<Vec<_>>()
        });
        let twice_if_timed = first
            .iter()
            .flat_map(|&seq| vec![seq; 1 + usize::from(seq % 2)]);
        assert_eq!(
            repeat,
            twice_if_timed.collect::<Vec<_>>(),
            "{form} {transmit}"
        );
    }
}

#[test]
fn the_gateways_answer_is_the_outcome_and_frees_a_timer() {
    let mut device = timed(UDP);
    (0..8).for_each(|n| assert_eq!(device.try_by(1, n, 5, false), OK));
    assert_eq!(device.try_by(1, 8, 5, false), BUSY);
    device.step(0);
    device.hear(&[
        control(1, PubAck, &[]),
        control(2, PubAck, &[0x87]),
        control(3, PubAck, &[0x97]),
    ]);
    assert_eq!(device.codes(Outcome), [(1, DELIVERED), (2, FAILED)]);
    for (qos, seconds, confirm) in [
        (0, 5, false),
        (1, 0, false),
        (1, 2_000_001, false),
        (1, 5, true),
    ] {
        assert_eq!(device.try_by(qos, 8, seconds, confirm), MISUSE);
    }
    assert_eq!(device.try_by(2, 8, 5, false), OK);
    assert_eq!(device.step(5000), []);
    device.events.sort_by_key(|event| event.seq);
    assert_eq!(
        device.codes(Outcome),
        Vec::from_iter((3..=9).map(|seq| (seq, EXPIRED)))
    );
}

#[test]
fn a_confirmed_publish_gets_only_the_first_word_on_it() {
    let mut device = confirming();
    (0..4).for_each(|n| assert_eq!(device.try_by(1, n, 5, true), OK));
    assert_eq!(device.step(0)[0].content().0, "$confirm/3/5/");
    device.hear(&[3, 4, 5].map(|seq| control(seq, PubAck, &[])));
    assert_eq!(device.kinds(), [Published; 3]);
    for (tag, word) in [
        (3, "delivered"),
        (3, "expired"),
        (4, "failed"),
        (5, "fail"),
        (6, "delivered"),
    ] {
        let outcome = Frame {
            qos: 1,
            ..opaque(&format!("$outcome/{tag}"), word.as_bytes())
        };
        assert_eq!(device.hear(&[outcome]), [control(50, PubAck, &[])]);
    }
    assert_eq!(device.step(5000), []);
    device.hear(&[opaque("$outcome/5", b"delivered")]);
    assert_eq!(device.events.len(), 4);
    assert_eq!(
        device.codes(Outcome),
        [(3, DELIVERED), (4, FAILED), (6, DELIVERED), (5, EXPIRED)]
    );
}

#[test]
fn a_long_message_is_cancelled_at_its_deadline() {
    let mut device = confirming();
    device.must(&format!("body {}", word(noise(600))));
    device.must(&format!("long 1 2 - {} 600 0", device.now));
    let head = device.step(0).remove(0);
    assert_eq!(head.content().0, "$long/$deadline/600/");
    assert_eq!(
        device.step(300_000),
        [extension(3, LEFT, &varint(300)), head]
    );
    assert_eq!(
        device.step(300_000),
        [extension(3, CANCEL, &[]), control(3, PubRel, &[])]
    );
    assert_eq!(device.codes(Outcome), [(3, EXPIRED)]);
}

#[test]
fn notices_pulls_and_fetches_are_read_and_written_strictly() {
    let mut device = confirming();
    device.receive(&unhex(&named("short", "a notice")["plain"]));
    device.take_sent();
    device.hear(&[
        opaque("$notice/a", &[1, 2, 3]),
        opaque("$gone/18446744073709551615", &[]),
        opaque("$gone/18446744073709551616", &[]),
        opaque("$gone/", &[]),
        opaque("$gone/4x", &[]),
        opaque("$fetch/42/photos/north", b"tag"),
        opaque("$fetch/42/photos\0north", b"tag"),
        opaque("$fetch/42/photos/north/by/north-west", b"tag"),
    ]);
    assert_eq!(
        device.explained,
        [
            "notice 42 48213 3 597 a/b",
            "gone 18446744073709551615",
            "$body/42/photos/north"
        ]
    );
    device.all(&["pull ffffffffffffffff", "pull 03e8"]);
    device.must(&format!(
        "announce 0 1 74 {} 600 0 {} 48213",
        device.now,
        word("tag")
    ));
    let sent = device.step(0);
    assert_eq!(
        sent[0].body,
        [text("$pull/18446744073709551615/#"), vec![1]].concat()
    );
    assert_eq!(sent[1].body, [text("$pull/1000/#"), vec![1]].concat());
    assert_eq!(sent[2].content(), ("$announce/48213/600/t", &b"tag"[..]));
}

#[test]
fn a_sleeper_pings_once_all_is_answered_and_rests_on_its_own_pong() {
    let mut device = Agent::new(UDP);
    device.all(&["connect 0 0", "sleep", "listen 4"]);
    device.publish(1, 0);
    assert_eq!(device.accept(0), 4);
    assert_eq!(device.step(0).len(), 1);
    device.hear(&[control(1, PubAck, &[])]);
    assert_eq!(device.step(0), [control(3, Ping, &[])]);
    assert_eq!(device.step(700), [control(4, Ping, &[])]);
    device.hear(&[2, 5].map(|seq| control(seq, Pong, &[])));
    assert_eq!(device.kinds(), [Published]);
    device.hear(&[3, 4].map(|seq| control(seq, Pong, &[])));
    assert_eq!(device.kinds(), [MaySleep]);
    assert_eq!(device.step(86_400_000), []);

    device.must("wake");
    assert_eq!(device.step(0), [control(5, Ping, &[])]);
    device.hear(&[control(4, Pong, &[]), control(5, Disconnect, &[0x87])]);
    assert_eq!(device.kinds(), [Disconnected]);
    device.now += 10_000;
    assert_eq!(device.accept(1), 4);
    assert_eq!(device.step(0), [control(7, Ping, &[])]);
}
