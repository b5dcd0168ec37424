//! What is sent again when a session resumes, and what is not.

use pith_tests::mqtt::Property::*;

use crate::peer::*;

fn subscribed(peer: &Peer, version: Version) -> (Connect, Client) {
    let connect = Connect::new(version, "s").persistent();
    let client = peer.connect(&connect).subscribed("t", 2);
    (connect, client)
}

#[test]
fn unanswered_messages_come_again_in_order_with_dup_and_their_ids() {
    each_version(|peer, version| {
        let (connect, mut client) = subscribed(peer, version);
        peer.publish(numbered("t", 1, 3).chain(numbered("t", 2, 2)));
        let mut sent: Vec<_> = (0..5).map(|_| client.recv_publish()).collect();
        assert!(sent.iter().all(|message| !message.dup));
        client.acknowledge(&sent.remove(1));
        client.ping();
        client.vanish();
        peer.publish([sure("t", "later")]);

        let mut client = peer.connect(&connect);
        for message in sent {
            assert_eq!(client.recv_publish(), message.dup());
        }
        let later = client.recv_publish();
        assert_eq!((later.text(), later.dup), ("later", false));
        client.ping();
    });
}

#[test]
fn after_pubrec_only_the_pubrel_comes_again() {
    each_version(|peer, version| {
        let (connect, mut client) = subscribed(peer, version);
        peer.publish(numbered("t", 2, 3));
        let acks = [(); 3].map(|()| Ack::new(client.recv_publish().id));
        for ack in &acks {
            client.send(Packet::PubRec(ack.clone()));
            assert_eq!(client.recv(), Packet::PubRel(ack.clone()));
        }
        client.vanish();

        let mut client = peer.connect(&connect);
        for ack in acks {
            assert_eq!(client.recv(), Packet::PubRel(ack.clone()));
            client.send(Packet::PubComp(ack));
        }
        client.disconnect();
        assert_eq!(peer.connect(&connect).drain(), NOTHING);
    });
}

#[test]
fn a_repeated_pubrec_gets_another_pubrel() {
    let peer = Peer::start();
    let (_, mut client) = subscribed(&peer, V311);
    peer.publish(numbered("t", 2, 1));
    let ack = Ack::new(client.recv_publish().id);
    for _ in 0..2 {
        client.send(Packet::PubRec(ack.clone()));
        assert_eq!(client.recv(), Packet::PubRel(ack.clone()));
    }
}

#[test]
fn a_takeover_inherits_the_unanswered_messages() {
    each_version(|peer, version| {
        let (connect, mut old) = subscribed(peer, version);
        peer.publish(numbered("t", 1, 1));
        let sent = old.recv_publish();
        assert_eq!(peer.connect(&connect).recv_publish(), sent.dup());
    });
}

#[test]
fn an_unanswered_retained_message_comes_again() {
    let peer = Peer::start();
    peer.publish([sure("t", "x").retain()]);
    let (connect, mut client) = subscribed(&peer, V5);
    let sent = client.recv_publish();
    client.vanish();
    assert_eq!(peer.connect(&connect).recv_publish(), sent.dup());
}

#[test]
fn a_message_that_the_client_refused_is_not_sent_again() {
    let peer = Peer::start();
    let (connect, mut client) = subscribed(&peer, V5);
    peer.publish(numbered("t", 1, 1).chain(numbered("t", 2, 1)));
    let [first, second] = [(); 2].map(|()| Ack::new(client.recv_publish().id).code(0x80));
    client.send(Packet::PubAck(first));
    client.send(Packet::PubRec(second));
    client.ping();
    client.vanish();
    assert_eq!(peer.connect(&connect).drain(), NOTHING);
}

#[test]
fn an_exchange_once_begun_is_neither_repeated_nor_expired() {
    let peer = Peer::start();
    let (connect, mut client) = subscribed(&peer, V5);
    let mut publisher = peer.client(V5, "p");
    publisher.publish(Publish::new("t", "x").qos(2).with(MessageExpiry(2)));
    let sent = client.recv_publish();
    publisher.send(
        Publish::new("other", "y")
            .qos(2)
            .id(9)
            .with(MessageExpiry(1)),
    );
    assert!(matches!(publisher.recv(), Packet::PubRec(ack) if ack.code < 0x80));
    // Both messages expire in the middle of their exchanges.
    sleep(PAST_ONE_SECOND + Duration::from_secs(1));

    publisher.send(Packet::PubRel(Ack::new(9)));
    assert_eq!(publisher.recv(), Packet::PubComp(Ack::new(9)));
    client.ping();
    client.vanish();
    let mut client = peer.connect(&connect);
    let again = client.drain();
    assert_eq!(texts(&again), ["x"]);
    assert_eq!((again[0].id, again[0].dup), (sent.id, true));
}

#[test]
fn a_delivery_once_begun_is_completed_after_unsubscribing() {
    each_version(|peer, version| {
        let (connect, mut client) = subscribed(peer, version);
        peer.publish(numbered("t", 2, 2));
        let [first, second] = [(); 2].map(|()| client.recv_publish());
        client.unsubscribe(&["t"]);
        client.acknowledge(&first);
        client.ping();
        client.vanish();
        assert_eq!(peer.connect(&connect).drain(), [second.dup()]);
    });
}
