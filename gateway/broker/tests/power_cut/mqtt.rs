//! What MQTT clients have been promised.

use pith_store::Memory;
use pith_tests::prelude::*;

use crate::Rig;

impl Rig {
    fn persistent(&self, id: &str) -> Client {
        Client::connect(self.mqtt, &lasting(id))
    }

    fn with_reader(qos: u8) -> Self {
        let rig = Self::start(Memory::new());
        let mut reader = rig.persistent("reader");
        reader.subscribe("t", qos);
        reader.disconnect();
        rig
    }

    /// What the reader is owed, up to a marker that follows it through the log.
    fn backlog(&self) -> Vec<String> {
        self.persistent("marker")
            .publish(Publish::new("t", "end").qos(1));
        let mut reader = self.persistent("reader");
        let texts = std::iter::repeat_with(|| reader.message().text().to_owned());
        texts.take_while(|text| text != "end").collect()
    }
}

#[test]
fn what_was_not_promised_is_forgotten_and_what_was_is_kept() {
    let mut rig = Rig::start(Memory::new());
    let mut client = rig.persistent("c");
    client.publish(Publish::new("promised", "1").retain().qos(1));
    client.publish(Publish::new("not-promised", "0").retain());
    client.ping();
    rig.cut_power();
    let mut client = rig.persistent("c");
    client.subscribe("#", 0);
    assert_eq!(texts(&client.drain()), ["1"]);
}

#[test]
fn every_acknowledged_message_outlives_a_cut_at_any_moment() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let mut rig = Rig::with_reader(1);
        let mut writer = rig.persistent("writer");
        for number in 1..=200 {
            writer.send(Publish::new("t", number.to_string()).qos(1).id(number));
        }
        let acknowledged = random.u16(1..=200);
        for number in 1..=acknowledged {
            assert_eq!(writer.recv(), Packet::PubAck(Ack::new(number)));
        }
        rig.cut_power();
        let kept = rig.backlog();
        assert!(kept.len() >= acknowledged.into());
        assert_eq!(
            kept,
            (1..=kept.len())
                .map(|number| number.to_string())
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn nothing_is_acknowledged_while_its_write_is_unfinished() {
    let rig = Rig::with_reader(1);
    let (mut writer, mut other) = (rig.persistent("writer"), rig.persistent("other"));
    rig.store.hold();
    writer.send(Publish::new("t", "held").qos(1).id(1));
    eventually("the write is queued", || rig.store.waiting() > 0);
    other.ping();
    writer.socket().set_nonblocking(true).unwrap();
    assert_eq!(
        writer.socket().peek(&mut [0]).unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
    writer.socket().set_nonblocking(false).unwrap();
    rig.store.release();
    assert_eq!(writer.recv(), Packet::PubAck(Ack::new(1)));
}

#[test]
fn a_subscription_holds_from_its_suback() {
    let mut rig = Rig::start(Memory::new());
    let mut reader = rig.persistent("reader");
    reader.subscribe("t", 1);
    rig.cut_power();
    rig.persistent("writer")
        .publish(Publish::new("t", "later").qos(1));
    assert_eq!(rig.backlog(), ["later"]);
}

#[test]
fn a_qos_2_number_is_held_from_pubrec_and_free_from_pubcomp() {
    let mut rig = Rig::with_reader(2);
    let first = Publish::new("t", "first").qos(2).id(9);
    let mut exchange = |packet: Packet| {
        let mut writer = rig.persistent("writer");
        writer.send(packet);
        let answer = writer.recv();
        rig.cut_power();
        answer
    };
    assert_eq!(exchange(first.clone().into()), Packet::PubRec(Ack::new(9)));
    assert_eq!(exchange(first.dup().into()), Packet::PubRec(Ack::new(9)));
    assert_eq!(
        exchange(Packet::PubRel(Ack::new(9))),
        Packet::PubComp(Ack::new(9))
    );
    assert_eq!(
        exchange(Publish::new("t", "second").qos(2).id(9).into()),
        Packet::PubRec(Ack::new(9))
    );
    assert_eq!(rig.backlog(), ["first", "second"]);
}

#[test]
fn a_qos_2_delivery_goes_on_from_the_step_that_its_subscriber_saw() {
    let mut rig = Rig::with_reader(2);
    rig.persistent("writer")
        .publish(Publish::new("t", "once").qos(2));
    let mut reader = rig.persistent("reader");
    let sent = reader.recv_publish();
    rig.cut_power();

    let mut reader = rig.persistent("reader");
    assert_eq!(reader.recv_publish(), sent.clone().dup());
    reader.send(Packet::PubRec(Ack::new(sent.id)));
    assert_eq!(reader.recv(), Packet::PubRel(Ack::new(sent.id)));
    rig.cut_power();

    let mut reader = rig.persistent("reader");
    assert_eq!(reader.recv(), Packet::PubRel(Ack::new(sent.id)));
    reader.send(Packet::PubComp(Ack::new(sent.id)));
    reader.disconnect();
    assert_eq!(rig.backlog(), [""; 0]);
}

#[test]
fn a_write_that_fails_is_refused_and_may_be_tried_again() {
    let rig = Rig::with_reader(2);
    let mut new = rig.persistent("new");
    let mut old = Client::connect(rig.mqtt, &Connect::new(Version::V311, "old"));
    rig.store.fail_writes(true);
    new.send(Publish::new("t", "refused").qos(2).id(1));
    assert!(matches!(new.recv(), Packet::PubRec(it) if (it.id, it.code) == (1, QUOTA)));
    old.send(Publish::new("t", "unanswered").qos(1).id(1));
    assert_eq!(old.try_recv(), None);
    rig.store.fail_writes(false);
    new.publish(Publish::new("t", "again").qos(2).id(1));
    assert_eq!(rig.backlog(), ["again"]);
}

#[test]
fn a_failed_write_does_not_free_the_number_of_a_repeat_in_its_batch() {
    let rig = Rig::with_reader(2);
    let mut writer = rig.persistent("writer");
    let stored = Publish::new("t", "once").qos(2).id(1);
    writer.send(stored.clone());
    assert_eq!(writer.recv(), Packet::PubRec(Ack::new(1)));

    rig.store.hold();
    let batch = [
        stored.clone().dup(),
        Publish::new("t", "refused").qos(2).id(2),
    ];
    writer.send_bytes(
        &batch
            .map(|publish| Packet::from(publish).to_bytes(Version::V5))
            .concat(),
    );
    eventually("the write is queued", || rig.store.waiting() > 0);
    rig.store.fail_writes(true);
    rig.store.release();
    assert_eq!(writer.recv(), Packet::PubRec(Ack::new(1)));
    assert!(matches!(writer.recv(), Packet::PubRec(it) if (it.id, it.code) == (2, QUOTA)));

    rig.store.fail_writes(false);
    writer.send(stored.dup());
    assert_eq!(writer.recv(), Packet::PubRec(Ack::new(1)));
    assert_eq!(rig.backlog(), ["once"]);
}
