//! Receive Maximum and Maximum Packet Size, each way.

use pith_tests::mqtt::Property::*;

use crate::peer::*;

fn with_quota(quota: u16) -> Connect {
    Connect::new(V5, "s")
        .persistent()
        .with(ReceiveMaximum(quota))
}

/// Expects no packet to be on its way. The server has had the messages since before the first
/// ping, so one that it meant to send would come before the second answer.
#[track_caller]
fn expect_pause(client: &mut Client) {
    client.ping();
    client.ping();
}

#[test]
fn the_clients_receive_maximum_holds_messages_back() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(2)).subscribed("t", 1);
    peer.publish(numbered("t", 1, 5));
    let mut got = vec![client.recv_publish(), client.recv_publish()];
    for answered in 0..3 {
        expect_pause(&mut client);
        client.acknowledge(&got[answered]);
        got.push(client.recv_publish());
    }
    assert_eq!(numbers(&got), [0, 1, 2, 3, 4]);
}

#[test]
fn qos_2_holds_its_place_until_pubcomp_or_a_refusal() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(1)).subscribed("t", 2);
    peer.publish(numbered("t", 2, 3));
    let ack = Ack::new(client.recv_publish().id);
    client.send(Packet::PubRec(ack.clone()));
    assert_eq!(client.recv(), Packet::PubRel(ack.clone()));
    expect_pause(&mut client);
    client.send(Packet::PubComp(ack));
    let second = client.recv_publish();
    client.send(Packet::PubRec(Ack::new(second.id).code(0x80)));
    assert_eq!(numbers(&[second, client.recv_publish()]), [1, 2]);
}

#[test]
fn a_spent_quota_delays_nothing_but_publishes() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(1)).subscribed("t", 1);
    peer.publish(numbered("t", 1, 2));
    client.recv_publish();
    client.subscribe("other", 0);
    assert_eq!(client.unsubscribe(&["other"]), [0]);
    client.publish(Publish::new("elsewhere", "x").qos(2));
    expect_pause(&mut client);
}

#[test]
fn a_stray_acknowledgement_does_not_raise_the_quota() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(1)).subscribed("t", 1);
    peer.publish(numbered("t", 1, 2));
    let first = client.recv_publish();
    client.send(Packet::PubAck(Ack::new(first.id + 100)));
    expect_pause(&mut client);
}

#[test]
fn redelivery_obeys_the_new_connections_receive_maximum() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(10)).subscribed("t", 1);
    peer.publish(numbered("t", 1, 3));
    let sent = [(); 3].map(|()| client.recv_publish());
    client.vanish();

    let mut client = peer.connect(&with_quota(1));
    for message in sent {
        assert_eq!(client.recv_publish(), message.clone().dup());
        expect_pause(&mut client);
        client.acknowledge(&message);
    }
}

#[test]
fn retained_messages_obey_the_receive_maximum() {
    let peer = Peer::start();
    peer.publish(["r/1", "r/2", "r/3"].map(|topic| sure(topic, "x").retain()));
    let mut client = peer.connect(&with_quota(1)).subscribed("r/+", 1);
    for _ in 0..3 {
        let message = client.recv_publish();
        expect_pause(&mut client);
        client.acknowledge(&message);
    }
}

#[needs(pith)]
#[test]
fn at_most_a_thousand_deliveries_go_unanswered() {
    let peer = Peer::pith("");
    let mut subscribers = [V311, V5].map(|version| peer.client(version, ""));
    subscribers.iter_mut().for_each(|s| s.subscribe("t", 1));
    let mut publisher = peer.client(V5, "p");
    for (publish, id) in numbered("t", 1, 1001).zip(1..) {
        publisher.send(publish.id(id));
    }
    (1..=1001).for_each(|id| assert_eq!(publisher.recv(), Packet::PubAck(Ack::new(id))));
    for subscriber in &mut subscribers {
        let got: Vec<_> = (0..1000).map(|_| subscriber.recv_publish()).collect();
        expect_pause(subscriber);
        subscriber.acknowledge(&got[0]);
        assert_eq!(subscriber.recv_publish().text(), "1000");
    }
}

#[test]
fn exceeding_the_servers_receive_maximum_ends_the_connection() {
    let peer = Peer::start();
    let mut client = peer.client(V5, "c");
    let quota = property!(client.connack(), ReceiveMaximum).expect("a Receive Maximum");
    let publish = |id| Publish::new("t", "x").qos(2).id(id);
    (1..=quota).for_each(|id| client.send(publish(id)));
    for id in 1..=quota {
        assert!(matches!(client.recv(), Packet::PubRec(ack) if ack.id == id && ack.code < 0x80));
    }
    // A completed exchange makes room for one more.
    client.send(Packet::PubRel(Ack::new(1)));
    assert_eq!(client.recv(), Packet::PubComp(Ack::new(1)));
    client.send(publish(1));
    assert!(matches!(client.recv(), Packet::PubRec(ack) if ack.code < 0x80));
    client.send(publish(quota + 1));
    assert_eq!(client.expect_close(), Some(0x93));
}

/// A message on `t` whose MQTT 5 packet is exactly `size` bytes, for a size up to 129.
fn of_size(size: usize, qos: u8) -> Publish {
    let empty = Publish::new("t", "").qos(qos);
    let header = Packet::from(empty).to_bytes(V5).len();
    Publish::new("t", "x".repeat(size - header)).qos(qos)
}

#[test]
fn a_message_too_large_for_one_client_is_dropped_for_it_alone() {
    let peer = Peer::start();
    let connect = with_quota(1).with(MaximumPacketSize(100));
    let mut small = peer.connect(&connect).subscribed("t", 2);
    let mut large = peer.subscriber("t", 2);
    for qos in 0..=2 {
        peer.publish([of_size(101, qos), of_size(100, qos)]);
        assert_eq!(small.message().payload, of_size(100, qos).payload);
        assert_eq!(large.drain().len(), 2);
    }
    small.disconnect();
    assert_eq!(peer.connect(&with_quota(10)).drain(), NOTHING);
}

#[test]
fn redelivery_obeys_the_new_connections_packet_size() {
    let peer = Peer::start();
    let mut client = peer.connect(&with_quota(10)).subscribed("t", 1);
    peer.publish([of_size(101, 1), of_size(100, 1)]);
    let [_, fits] = [(); 2].map(|()| client.recv_publish());
    client.vanish();
    let mut client = peer.connect(&with_quota(1).with(MaximumPacketSize(100)));
    assert_eq!(client.drain(), [fits.dup()]);
}

#[test]
fn a_packet_above_the_servers_maximum_ends_the_connection() {
    let peer = Peer::configured("[limits]\npacket_bytes = 100", "max_packet_size 100");
    for version in [V311, V5] {
        let mut client = peer.client(version, "c");
        assert_eq!(
            property!(client.connack(), MaximumPacketSize),
            (version == V5).then_some(100)
        );
        // Without the length of its properties, a packet is a byte shorter.
        let size = if version == V5 { 100 } else { 101 };
        client.publish(of_size(size, 1));
        client.send(of_size(size + 1, 1).id(9));
        assert_eq!(client.expect_close(), told(version, 0x95));
    }
}

#[test]
fn an_oversized_packet_is_refused_by_its_header_alone() {
    let peer = Peer::configured("", "max_packet_size 16777216");
    let mut client = peer.client(V5, "c");
    client.send_bytes(b"\x30\xFF\xFF\xFF\x7F");
    assert_eq!(client.expect_close(), Some(0x95));
}
