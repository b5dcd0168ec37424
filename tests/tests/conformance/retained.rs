//! Retained messages.

use pith_tests::mqtt::options::*;

use crate::peer::*;

fn retained(topic: &str, text: &str) -> Publish {
    Publish::new(topic, text).retain()
}

#[test]
fn a_new_subscription_gets_the_last_retained_message_of_each_topic() {
    each_version(|peer, version| {
        let mut publisher = peer.client(version, "p");
        publisher.publish(retained("r/a", "old").qos(1));
        publisher.publish(retained("r/a", "a"));
        publisher.publish(retained("r/b/c", "b").qos(2));
        publisher.publish(retained("other", "x").qos(1));
        // They are no part of their publisher's session.
        publisher.disconnect();

        let mut client = peer.client(version, "s").subscribed("r/#", 0);
        let mut got = client.drain();
        got.sort_by(|a, b| a.topic.cmp(&b.topic));
        assert_eq!(got, [retained("r/a", "a"), retained("r/b/c", "b")]);
    });
}

#[test]
fn a_retained_message_comes_at_the_lower_of_the_two_levels() {
    let peer = Peer::start();
    for published in 0..=2 {
        peer.publish([retained("t", "x").qos(published)]);
        for granted in 0..=2 {
            assert_eq!(
                peer.subscriber("t", granted).message().qos,
                published.min(granted)
            );
        }
    }
}

#[test]
fn an_established_subscription_sees_no_retain_flag() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "s").subscribed("t", 0);
        peer.publish([retained("t", "x")]);
        assert_eq!(client.drain(), [Publish::new("t", "x")]);
    });
}

#[test]
fn retain_as_published_keeps_the_publishers_flag() {
    let peer = Peer::start();
    let mut client = peer.subscriber("t", RETAIN_AS_PUBLISHED);
    let sent = [
        retained("t", "1"),
        Publish::new("t", "2"),
        retained("t", ""),
    ];
    peer.publish(sent.clone());
    assert_eq!(client.drain(), sent);
}

#[test]
fn an_empty_retained_message_is_delivered_and_clears_the_topic() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        client.publish(retained("t", "x").qos(1));
        client.subscribe("t", 0);
        client.publish(retained("t", "").qos(1));
        assert_eq!(client.drain(), [retained("t", "x"), Publish::new("t", "")]);
        assert_eq!(peer.subscriber("t", 0).drain(), NOTHING);
    });
}

#[test]
fn a_retained_message_is_sent_before_later_packets_can_replace_it() {
    let peer = Peer::start();
    peer.publish([retained("t", "old")]);
    let subscribe = Packet::Subscribe {
        id: 1,
        properties: vec![],
        filters: vec![("t".into(), 0)],
    };
    let mut client = peer.client(V5, "c");
    let packets = [subscribe, retained("t", "new").into()];
    client.send_bytes(&packets.map(|packet| packet.to_bytes(V5)).concat());
    assert!(matches!(client.recv(), Packet::SubAck { id: 1, .. }));
    assert_eq!(
        client.drain(),
        [retained("t", "old"), Publish::new("t", "new")]
    );
}

#[test]
fn an_ordinary_message_leaves_the_retained_one_alone() {
    let peer = Peer::start();
    let ordinary = [("t/a", "passing"), ("t/a", ""), ("t/b", "passing")];
    peer.publish([retained("t/a", "kept")]);
    peer.publish(ordinary.map(|(topic, text)| sure(topic, text)));
    assert_eq!(peer.subscriber("t/+", 0).drain(), [retained("t/a", "kept")]);
}

#[test]
fn subscribing_again_sends_the_retained_messages_again() {
    each_version(|peer, version| {
        peer.publish([retained("t", "x")]);
        let mut client = peer.client(version, "s");
        for _ in 0..2 {
            client.subscribe("t", 0);
            assert_eq!(client.drain(), [retained("t", "x")]);
        }
    });
}

#[test]
fn retain_handling_1_sends_them_to_a_new_subscription_only() {
    let peer = Peer::start();
    peer.publish([retained("t", "x")]);
    let mut client = peer.subscriber("t", RETAINED_IF_NEW);
    assert_eq!(client.drain(), [retained("t", "x")]);
    client.subscribe("t", RETAINED_IF_NEW | 1);
    assert_eq!(client.drain(), NOTHING);
    client.unsubscribe(&["t"]);
    client.subscribe("t", RETAINED_IF_NEW);
    assert_eq!(client.drain(), [retained("t", "x")]);
}

#[test]
fn retain_handling_2_never_sends_them() {
    let peer = Peer::start();
    peer.publish([retained("t", "old")]);
    let mut client = peer.subscriber("t", RETAINED_NEVER);
    peer.publish([retained("t", "new")]);
    assert_eq!(texts(&client.drain()), ["new"]);
}

#[test]
fn no_local_also_withholds_a_clients_own_retained_message() {
    let peer = Peer::start();
    peer.publish([retained("t/theirs", "theirs")]);
    let mut client = peer.client(V5, "c");
    client.publish(retained("t/own", "own").qos(1));
    client.subscribe("t/+", NO_LOCAL);
    assert_eq!(texts(&client.drain()), ["theirs"]);
}

#[test]
fn a_subscriber_that_joins_a_changing_topic_ends_on_its_last_value() {
    const COUNT: usize = 200;
    let peer = Peer::start();
    let mut publisher = peer.client(V5, "p");
    let mut subscribers = Vec::new();
    for (number, publish) in numbered("t", 0, COUNT).enumerate() {
        publisher.publish(publish.retain());
        if number % 20 == 19 {
            subscribers.push(peer.subscriber("t", 0));
        }
    }
    for mut subscriber in subscribers {
        let got = numbers(&subscriber.drain_after(&mut publisher));
        assert_eq!(got, Vec::from_iter(got[0]..COUNT as u64));
    }
}
