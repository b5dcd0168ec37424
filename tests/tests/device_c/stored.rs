//! The stored-first hooks, against a scripted gateway.

use pith_tests::compact::Control::*;
use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::damage::alterations;
use crate::forms::{frame, sealed};

fn keeping(first_seq: u16) -> Agent {
    let mut device = Agent::new(Setup { first_seq, ..UDP });
    device.all(&["journal", "deadlines 2"]);
    device
}

#[test]
fn a_publish_is_saved_before_it_leaves_and_erased_before_its_pubrel_does() {
    let mut device = keeping(1);
    device.must("storage 0");
    assert_eq!(
        (device.try_publish(2, 0), device.step(0)),
        (STORAGE, vec![])
    );
    device.must("storage 1");
    [2, 1, 1, 0]
        .into_iter()
        .for_each(|qos| device.publish(qos, 0));
    assert_eq!(device.journal.len(), 3);
    device.step(0);
    device.hear(&[control(3, PubAck, &[]), control(4, PubAck, &[0x87])]);
    device.must("storage 0");
    let received = [control(2, PubRec, &[])];
    for _ in 0..2 {
        assert_eq!(
            (device.hear(&received), device.step(10_000)),
            (vec![], vec![])
        );
    }
    assert_eq!(device.journal.len(), 1);
    device.must("storage 1");
    assert_eq!(device.step(0), [control(2, PubRel, &[])]);
    assert_eq!(device.journal, []);
}

#[test]
fn each_boot_adds_to_the_backlog_which_leaves_unchanged_in_order_and_within_the_window() {
    let (mut journal, mut first_seq, mut expected) = (Vec::new(), 65_000, Vec::new());
    for n in 0..4 {
        let mut device = keeping(first_seq);
        device.restore(&journal, 0);
        for seq in [first_seq, first_seq + 1] {
            device.publish(1, n);
            expected.push(Frame::publish(NODE, seq, CLIMATE, 1, "", &reading(n)));
        }
        (journal, first_seq) = (device.journal.clone(), device.stored[0] as u16);
    }
    let mut device = keeping(first_seq);
    device.must("connect 0 1");
    device.restore(&journal, 0);
    assert_eq!(device.try_publish(0, 0), BUSY);
    // It knows all outcomes, only publishes, and asks for no clean start.
    assert_eq!(device.accept(1), 8 | 16);
    for datagram in expected.chunks(3) {
        let sent = device.step(0);
        assert_eq!(sent, datagram[..sent.len()]);
        assert!(sent.iter().all(|f| f.seq.wrapping_sub(sent[0].seq) <= 256));
        device.hear(&Vec::from_iter(sent.iter().map(|f| f.answer(PubAck, &[]))));
    }
    assert_eq!((device.is_idle(), device.journal.len()), (true, 0));
}

#[test]
fn a_restored_deadline_counts_the_time_that_the_device_was_off() {
    let mut before = keeping(1);
    before.try_by(1, 0, 30, false);
    let publish = before.step(0).remove(0);
    let mut device = keeping(257);
    device.restore(&before.journal, 18);
    assert_eq!(device.step(0), [extension(1, LEFT, &[12]), publish]);
    for age_s in [30, u32::MAX] {
        let mut device = keeping(257);
        device.restore(&before.journal, age_s);
        assert_eq!(
            (device.step(0), device.codes(Outcome)),
            (vec![], vec![(1, EXPIRED)])
        );
        assert_eq!(device.journal, []);
    }
}

#[test]
fn a_damaged_record_or_one_of_another_key_is_not_restored() {
    let mut before = sealed(NODE, 5);
    before.must("journal");
    before.publish(1, 0);
    assert_eq!(before.stored, [256]);
    let record = &before.journal[0].1;
    let mut device = sealed(NODE, 262);
    device.must("journal");
    for altered in alterations(record) {
        assert_eq!(
            device.call(&format!("restore {}", word(altered))),
            MALFORMED
        );
    }
    let mut rekeyed = sealed(NODE, 0);
    rekeyed.must("journal");
    assert_eq!(
        rekeyed.call(&format!("restore {}", word(record))),
        MALFORMED
    );
    device.publish(1, 0);
    assert_eq!(device.call(&format!("restore {}", word(record))), MISUSE);
}

#[test]
fn a_sealed_device_has_its_answers_before_it_connects_however_many_boots_later() {
    let mut before = sealed(NODE, 70_001);
    before.must("journal");
    before.publish(1, 0);
    before.poll(0);
    let mut device = sealed(NODE, 120_000);
    device.all(&["journal", "connect 30 0"]);
    device.restore(&before.journal, 0);
    device.must("listen 1 74 1");
    for after_ms in [0, 1000] {
        device.poll(after_ms);
        assert_eq!(device.take_sent(), before.sent);
    }
    assert_eq!(device.stored, [120_001]);
    device.receive(&frame("PUBACK"));
    device.poll(0);
    let first_bytes: Vec<_> = device.sent.iter().map(|sent| sent[0]).collect();
    assert_eq!(
        (first_bytes, device.journal.len()),
        (vec![frame("CONNECT")[0]], 0)
    );
}

#[test]
fn a_list_that_finds_the_outbox_full_of_restored_publishes_is_subscribed_to_later() {
    let mut before = keeping(1);
    before.publish(1, 0);
    let mut device = Agent::new(Setup {
        outbox: 20,
        first_seq: 257,
        ..UDP
    });
    device.all(&["journal", "connect 30 0"]);
    device.restore(&before.journal, 0);
    device.must("listen 1 74 1");
    device.accept(1);
    device.step(0);
    device.hear(&[control(1, PubAck, &[])]);
    assert!(device.step(0)[0].is(Subscribe));
}

#[test]
fn a_message_is_saved_before_it_is_answered_and_known_after_a_boot() {
    let archiving = |marks: &str| {
        let mut device = Agent::new(UDP);
        device.all(&["connect 30 1", "listen 4", &format!("archive {marks}")]);
        assert_eq!(device.accept(1), 0);
        device
    };
    let command = |seq, qos| Frame::publish(NODE, seq, THERMOSTAT, qos, "", &[0, 1]);
    let mut device = archiving("");
    device.must("storage 0");
    assert_eq!(
        device.hear(&[command(8, 0), command(9, 2)]),
        [control(9, PubRec, &[0x97])]
    );
    assert_eq!(device.kinds(), []);
    device.must("storage 1");
    assert_eq!(device.hear(&[command(9, 2)]), [control(9, PubRec, &[])]);
    assert_eq!((device.kinds(), device.archive.len()), (vec![Message], 1));

    let mut device = archiving(&device.archive[0].0);
    let answers = device.hear(&[command(9, 2), command(10, 2)]);
    assert_eq!(answers, [9, 10].map(|seq| control(seq, PubRec, &[])));
    assert_eq!(device.codes(Message), [(10, 0)]);
}
