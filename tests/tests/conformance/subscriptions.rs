//! SUBSCRIBE, UNSUBSCRIBE, their options, and subscriptions that overlap.

use pith_tests::mqtt::Property::*;
use pith_tests::mqtt::options::*;

use crate::peer::*;

#[test]
fn one_suback_answers_each_filter_in_order() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        let filters = [("a", 2), ("b", 0), ("c", 1)];
        client.send(Packet::Subscribe {
            id: 0xABCD,
            properties: vec![],
            filters: filters.map(|(filter, qos)| (filter.into(), qos)).into(),
        });
        let suback = Packet::SubAck {
            id: 0xABCD,
            properties: vec![],
            codes: vec![2, 0, 1],
        };
        assert_eq!(client.recv(), suback);
        peer.publish(["a", "b", "c"].map(|topic| Publish::new(topic, "x").qos(2)));
        let got = client.drain();
        assert_eq!(
            sorted(got.iter().map(|m| (m.topic.as_str(), m.qos))),
            filters
        );
    });
}

#[needs(pith)]
#[test]
fn a_refused_filter_leaves_its_neighbours_standing() {
    let peer = Peer::pith("");
    for (version, refusal) in [(V31, 0x80), (V311, 0x80), (V5, 0x8F)] {
        let mut client = peer.client(version, "c");
        for wrong in ["$where/n >/b", "$where/n + 1/b", "$share/g/$where/n + 1/b"] {
            let filters = [("a", 1), (wrong, 1), ("c", 0)];
            assert_eq!(client.subscribe_with(&filters, &[]), [1, refusal, 0]);
        }
        peer.publish(["a", "b", "c"].map(|topic| Publish::new(topic, r#"{"n":1}"#)));
        assert_eq!(topics(&client.drain()), ["a", "c"]);
    }
}

#[test]
fn the_same_filter_again_replaces_the_subscription() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        assert_eq!(client.subscribe_with(&[("t", 0), ("t", 2)], &[]), [0, 2]);
        client.subscribe("t", 1);
        peer.publish([Publish::new("t", "x").qos(2)]);
        assert_eq!(Vec::from_iter(client.drain().iter().map(|m| m.qos)), [1]);
    });
}

#[test]
fn replacing_a_subscription_loses_no_message() {
    const COUNT: usize = 100;
    let peer = Peer::start();
    let mut client = peer.subscriber("t", 0);
    let mut publisher = peer.client(V5, "p");
    for (publish, qos) in numbered("t", 0, COUNT).zip([1, 0].into_iter().cycle()) {
        publisher.publish(publish);
        client.subscribe("t", qos);
    }
    assert_eq!(
        numbers(&client.drain_after(&mut publisher)),
        Vec::from_iter(0..COUNT as u64)
    );
}

#[test]
fn replacing_a_qos_0_subscription_loses_no_stored_message() {
    const COUNT: usize = 200;
    let peer = Peer::start();
    let mut client = peer.subscriber("t", 0);
    // Each SUBSCRIBE comes right behind a message that is in the log, and not yet delivered.
    for (publish, id) in numbered("t", 1, COUNT).zip(1..) {
        let filters = vec![("t".into(), 0)];
        let subscribe = Packet::Subscribe {
            id: 1000 + id,
            properties: vec![],
            filters,
        };
        client.send_bytes(
            &[
                Packet::from(publish.id(id)).to_bytes(V5),
                subscribe.to_bytes(V5),
            ]
            .concat(),
        );
        let answers = [(); 3].map(|()| client.recv());
        assert!(
            answers
                .iter()
                .any(|packet| matches!(packet, Packet::Publish(_)))
        );
    }
}

#[test]
fn replacing_a_subscription_keeps_the_messages_that_wait_for_it() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "c").persistent().with(ReceiveMaximum(1));
    let client = peer.connect(&connect).subscribed("t", 1);
    client.disconnect();
    peer.publish(numbered("t", 1, 5));
    // Most client libraries subscribe again on every connection.
    let mut client = peer.connect(&connect).subscribed("t", 2);
    assert_eq!(numbers(&client.drain()), [0, 1, 2, 3, 4]);
}

#[test]
fn unsubscribe_removes_exactly_the_filters_it_names() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "c");
        client.subscribe_with(&[("a", 0), ("b/+", 0), ("c/+", 0)], &[]);
        let codes = client.unsubscribe(&["a", "b/x", "b/#", "c/+", "c/+"]);
        let expected: &[u8] = if version == V5 {
            &[0, 0x11, 0x11, 0, 0x11]
        } else {
            &[]
        };
        assert_eq!(codes, expected);
        peer.publish(["a", "b/x", "c/x"].map(|topic| Publish::new(topic, "x")));
        assert_eq!(topics(&client.drain()), ["b/x"]);
    });
}

#[test]
fn unsubscribing_from_nothing_is_acknowledged() {
    each_version(|peer, version| {
        let mut other = peer.subscriber("t", 0);
        let codes = peer.client(version, "c").unsubscribe(&["t"]);
        assert_eq!(codes.first().copied(), told(version, 0x11));
        peer.publish([Publish::new("t", "x")]);
        assert_eq!(texts(&other.drain()), ["x"]);
    });
}

#[test]
fn a_subscription_gets_nothing_from_before_it_was_made() {
    let peer = Peer::start();
    let _earlier = peer.subscriber("t", 1);
    let mut client = peer.client(V5, "c");
    client.publish(Publish::new("t", "before"));
    client.subscribe("t", 0);
    client.publish(Publish::new("t", "after"));
    assert_eq!(texts(&client.drain()), ["after"]);
}

#[test]
fn no_local_withholds_only_the_clients_own_messages() {
    let peer = Peer::start();
    let mut other = peer.subscriber("t", NO_LOCAL);
    let mut client = peer.subscriber("t", NO_LOCAL | 1);
    client.publish(sure("t", "own"));
    other.publish(sure("t", "other"));
    assert_eq!(texts(&client.drain()), ["other"]);
    assert_eq!(texts(&other.drain()), ["own"]);
}

#[test]
fn a_subscription_identifier_comes_with_live_and_retained_messages() {
    let peer = Peer::start();
    peer.publish([Publish::new("a", "retained").retain()]);
    let mut client = peer.client(V5, "c");
    client.subscribe_with(&[("a", 0), ("b", 0)], &[SubscriptionId(268_435_455)]);
    peer.publish([Publish::new("b", "live")]);
    let ids: Vec<_> = client.drain().iter().map(subscription_ids).collect();
    assert_eq!(ids, [[268_435_455]; 2]);
}

#[test]
fn subscribing_again_replaces_or_removes_the_identifier() {
    let peer = Peer::start();
    let mut client = peer.client(V5, "c");
    for properties in [vec![SubscriptionId(1)], vec![SubscriptionId(200)], vec![]] {
        client.subscribe_with(&[("t", 0)], &properties);
        client.publish(Publish::new("t", "x"));
        assert_eq!(client.message().properties, properties);
    }
}

/// What a client with four subscriptions that all match gets of one message at QoS 2.
fn overlapping(peer: &Peer) -> Vec<(Vec<usize>, u8)> {
    let mut client = peer.client(V5, "c");
    for (filter, qos, id) in [("a/b", 0, 1), ("a/+", 2, 200), ("a/#", 1, 20_000)] {
        client.subscribe_with(&[(filter, qos)], &[SubscriptionId(id)]);
    }
    client.subscribe("+/b", 0);
    peer.publish([Publish::new("a/b", "payload").qos(2)]);
    let got = client.drain();
    assert!(got.iter().all(|m| m.text() == "payload"), "{got:?}");
    sorted(got.iter().map(|m| (subscription_ids(m), m.qos)))
}

#[test]
fn overlapping_subscriptions_each_get_a_copy() {
    let copies = [(vec![], 0), (vec![1], 0), (vec![200], 2), (vec![20_000], 1)];
    assert_eq!(overlapping(&Peer::start()), copies);
}

#[needs(pith)]
#[test]
fn overlap_once_gives_one_copy_with_the_highest_qos_and_every_identifier() {
    let peer = Peer::pith("[mqtt]\noverlap = \"once\"");
    assert_eq!(overlapping(&peer), [(vec![1, 200, 20_000], 2)]);
}

#[needs(pith)]
#[test]
fn overlap_holds_for_messages_stored_while_the_client_was_away() {
    let each = vec![(vec![1], 1), (vec![2], 2)];
    for (overlap, expected) in [("each", each), ("once", vec![(vec![1, 2], 2)])] {
        let config = format!("[mqtt]\noverlap = \"{overlap}\"");
        let peer = Peer::pith(&config);
        let connect = Connect::new(V5, "c").persistent();
        let mut client = peer.connect(&connect);
        client.subscribe_with(&[("a/+", 1)], &[SubscriptionId(1)]);
        client.subscribe_with(&[("a/#", 2)], &[SubscriptionId(2)]);
        client.disconnect();
        peer.publish([Publish::new("a/b", "x").qos(2)]);
        let got = peer.connect(&connect).drain();
        assert_eq!(
            sorted(got.iter().map(|m| (subscription_ids(m), m.qos))),
            expected
        );
    }
}

#[needs(pith)]
#[test]
fn overlap_once_keeps_copies_that_arrive_under_different_topics() {
    let peer = Peer::pith("[mqtt]\noverlap = \"once\"");
    let mut client = peer.subscriber("a/+", 0);
    client.subscribe("$where/n > 0/a/+", 0);
    peer.publish([Publish::new("a/b", r#"{"n":1}"#)]);
    assert_eq!(sorted(topics(&client.drain())), ["$where/n > 0/a/b", "a/b"]);
}

#[test]
fn an_mqtt_3_client_gets_the_highest_qos_of_its_overlapping_subscriptions() {
    let peer = Peer::start();
    let mut client = peer.client(V311, "c");
    client.subscribe_with(&[("a/+", 0), ("a/#", 2), ("a/b", 1)], &[]);
    peer.publish([Publish::new("a/b", "x").qos(2)]);
    assert_eq!(client.drain().iter().map(|m| m.qos).max(), Some(2));
}
