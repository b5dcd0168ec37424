//! The three exchanges, in both directions, and their order.

use std::collections::HashSet;

use crate::peer::*;

#[test]
fn each_qos_gets_its_own_answer() {
    each_version(|peer, version| {
        let _subscriber = peer.subscriber("t", 0);
        let mut client = peer.client(version, "c");
        client.send(Publish::new("t", "0"));
        client.ping();
        client.send(sure("t", "1").id(0x1234));
        assert_eq!(client.recv(), Packet::PubAck(Ack::new(0x1234)));
        client.send(Publish::new("t", "2").qos(2).id(0xFFFF));
        assert_eq!(client.recv(), Packet::PubRec(Ack::new(0xFFFF)));
        client.send(Packet::PubRel(Ack::new(0xFFFF)));
        assert_eq!(client.recv(), Packet::PubComp(Ack::new(0xFFFF)));
        client.ping();
    });
}

#[test]
fn a_puback_says_when_nobody_is_subscribed() {
    let peer = Peer::start();
    let mut client = peer.client(V5, "c");
    // A gateway in a cluster does not know the subscriptions at the others, so it never says so.
    let nobody = if always_clustered() { 0x00 } else { 0x10 };
    assert_eq!(client.try_publish(sure("t", "x")), nobody);
    let _subscriber = peer.subscriber("t", 0);
    assert_eq!(client.try_publish(sure("t", "x")), 0x00);
}

#[test]
fn delivery_is_at_the_lower_of_the_two_levels() {
    each_version(|peer, version| {
        for granted in 0..=2 {
            let topic = format!("t/{granted}");
            let mut subscriber = peer.client(version, "s").subscribed(&topic, granted);
            for published in 0..=2 {
                peer.publish([Publish::new(&topic, "x").qos(published)]);
                let got = subscriber.message();
                let expected = Publish::new(&topic, "x").qos(granted.min(published));
                assert_eq!(got, expected.id(got.id));
            }
            subscriber.ping();
        }
    });
}

#[test]
fn a_qos_1_id_is_free_again_after_its_puback() {
    each_version(|peer, version| {
        let mut subscriber = peer.subscriber("t", 1);
        let mut client = peer.client(version, "c");
        let publish = sure("t", "x").id(7);
        for packet in [publish.clone(), publish.dup()] {
            client.send(packet);
            assert_eq!(client.recv(), Packet::PubAck(Ack::new(7)));
        }
        let dups: Vec<_> = subscriber.drain().iter().map(|m| m.dup).collect();
        assert_eq!(dups, [false, false]);
    });
}

#[test]
fn a_qos_2_message_repeated_before_its_pubrel_is_delivered_once() {
    each_version(|peer, version| {
        let mut subscriber = peer.subscriber("t", 2);
        let mut client = peer.client(version, "c");
        for text in ["first", "second"] {
            let publish = Publish::new("t", text).qos(2).id(7);
            // The first repeat comes before the original can have been answered.
            let both = [publish.clone(), publish.clone().dup()];
            client.send_bytes(&both.map(|p| Packet::from(p).to_bytes(version)).concat());
            assert_eq!(client.recv(), Packet::PubRec(Ack::new(7)));
            assert_eq!(client.recv(), Packet::PubRec(Ack::new(7)));
            client.send(publish.dup());
            assert_eq!(client.recv(), Packet::PubRec(Ack::new(7)));
            client.send(Packet::PubRel(Ack::new(7)));
            assert_eq!(client.recv(), Packet::PubComp(Ack::new(7)));
        }
        assert_eq!(
            texts(&subscriber.drain_after(&mut client)),
            ["first", "second"]
        );
    });
}

#[test]
fn a_qos_2_message_repeated_after_a_reconnect_is_delivered_once() {
    each_version(|peer, version| {
        let mut subscriber = peer.subscriber("t", 2);
        let connect = Connect::new(version, "c").persistent();
        let publish = Publish::new("t", "x").qos(2).id(7);
        let mut client = peer.connect(&connect);
        client.send(publish.clone());
        assert_eq!(client.recv(), Packet::PubRec(Ack::new(7)));
        client.vanish();

        let mut client = peer.connect(&connect);
        client.send(publish.dup());
        assert_eq!(client.recv(), Packet::PubRec(Ack::new(7)));
        client.send(Packet::PubRel(Ack::new(7)));
        assert_eq!(client.recv(), Packet::PubComp(Ack::new(7)));
        assert_eq!(texts(&subscriber.drain_after(&mut client)), ["x"]);
    });
}

#[test]
fn a_clean_start_forgets_unreleased_qos_2_ids() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t", 2);
    let mut old = peer.connect(&Connect::new(V311, "c").persistent());
    old.send(Publish::new("t", "old").qos(2).id(1));
    assert_eq!(old.recv(), Packet::PubRec(Ack::new(1)));
    old.vanish();
    peer.client(V311, "c")
        .publish(Publish::new("t", "new").qos(2));
    assert_eq!(texts(&subscriber.drain()).last(), Some(&"new"));
}

#[test]
fn a_refused_qos_2_message_leaves_its_id_free() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t", 2);
    let mut client = peer.client(V5, "c");
    client.send(Publish::new("$SYS/forged", "x").qos(2).id(1));
    assert!(matches!(client.recv(), Packet::PubRec(ack) if ack.id == 1 && ack.code >= 0x80));
    client.publish(Publish::new("t", "new").qos(2));
    assert_eq!(texts(&subscriber.drain()), ["new"]);
}

#[test]
fn a_pubrel_for_an_unknown_id_is_still_completed() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        client.send(Packet::PubRel(Ack::new(9)));
        let not_found = told(version, 0x92).unwrap_or(0);
        assert_eq!(client.recv(), Packet::PubComp(Ack::new(9).code(not_found)));
    });
}

#[test]
fn stray_acknowledgements_do_no_harm() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        client.send(Packet::PubAck(Ack::new(9)));
        client.send(Packet::PubComp(Ack::new(9)));
        client.ping();
    });
}

#[test]
fn acknowledgements_are_accepted_in_their_long_forms() {
    let peer = Peer::start();
    let mut client = peer.subscriber("t", 1);
    peer.publish(numbered("t", 1, 3));
    let messages = [(); 3].map(|()| client.recv_publish());
    let tails: [&[u8]; 3] = [b"\0", b"\0\0", b"\x10\x05\x1F\0\x02ok"];
    for (message, tail) in messages.iter().zip(tails) {
        let body = [&message.id.to_be_bytes(), tail].concat();
        client.send_bytes(&pith_tests::mqtt::frame(0x40, &body));
    }
    client.ping();
}

#[test]
fn unanswered_deliveries_have_distinct_ids_and_may_be_answered_in_any_order() {
    each_version(|peer, version| {
        let connect = Connect::new(version, "s").persistent();
        let mut subscriber = peer.connect(&connect).subscribed("t", 2);
        peer.publish(numbered("t", 1, 5).chain(numbered("t", 2, 5)));
        let messages: Vec<_> = (0..10).map(|_| subscriber.recv_publish()).collect();
        assert_eq!(
            messages.iter().map(|m| m.id).collect::<HashSet<_>>().len(),
            10
        );
        messages
            .iter()
            .rev()
            .for_each(|m| subscriber.acknowledge(m));
        subscriber.disconnect();
        assert_eq!(peer.connect(&connect).drain(), NOTHING);
    });
}

#[test]
fn messages_and_their_acknowledgements_keep_their_order() {
    const COUNT: u16 = 20;
    each_version(|peer, version| {
        let mut publisher = peer.client(version, "p");
        let mut subscriber = peer.subscriber("t", 2);
        for qos in 0..=2 {
            let burst = numbered("t", qos, COUNT.into()).zip(1..);
            let bytes = burst.flat_map(|(p, id)| Packet::from(p.id(id)).to_bytes(version));
            publisher.send_bytes(&bytes.collect::<Vec<_>>());
            let acks = || (1..=COUNT).map(Ack::new);
            if qos == 1 {
                acks().for_each(|ack| assert_eq!(publisher.recv(), Packet::PubAck(ack)));
            } else if qos == 2 {
                acks().for_each(|ack| assert_eq!(publisher.recv(), Packet::PubRec(ack)));
                acks().for_each(|ack| publisher.send(Packet::PubRel(ack)));
                acks().for_each(|ack| assert_eq!(publisher.recv(), Packet::PubComp(ack)));
            }
            let got = numbers(&subscriber.drain_after(&mut publisher));
            assert_eq!(got, Vec::from_iter(0..COUNT.into()), "QoS {qos}");
        }
    });
}

#[test]
fn payloads_of_any_bytes_and_length_arrive_unchanged() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c").subscribed("t", 0);
        // Packets on each side of where the remaining length grows by a byte.
        let header = if version == V5 { 4 } else { 3 };
        for remaining in [header, 127, 128, 16_383, 16_384, 2_097_151, 2_097_152] {
            let payload: Vec<u8> = (0..=255).cycle().take(remaining - header).collect();
            client.publish(Publish::new("t", &payload));
            assert_eq!(client.message(), Publish::new("t", &payload));
        }
    });
}
