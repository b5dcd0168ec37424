//! Topic aliases, each way.

use std::collections::HashMap;

use pith_tests::mqtt::Property::*;

use crate::peer::*;

fn aliased(topic: &str, alias: u16) -> Publish {
    Publish::new(topic, "x").with(TopicAlias(alias))
}

#[test]
fn a_client_may_use_every_alias_up_to_the_maximum() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t/+", 0);
    let mut client = peer.client(V5, "c");
    let aliases = 1..=property!(client.connack(), TopicAliasMaximum).expect("a maximum");
    for alias in aliases.clone() {
        client.publish(aliased(&format!("t/{alias}"), alias));
    }
    aliases
        .clone()
        .for_each(|alias| client.publish(aliased("", alias)));

    // The subscriber allowed no aliases, so it sees none.
    let once = aliases.map(|alias| Publish::new(&format!("t/{alias}"), "x"));
    let expected: Vec<_> = once.clone().chain(once).collect();
    assert_eq!(subscriber.drain_after(&mut client), expected);
}

#[test]
fn an_alias_can_be_given_a_new_topic() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t/+", 0);
    let mut client = peer.client(V5, "c");
    for topic in ["t/a", "t/b", ""] {
        client.publish(aliased(topic, 1));
    }
    assert_eq!(
        topics(&subscriber.drain_after(&mut client)),
        ["t/a", "t/b", "t/b"]
    );
}

#[test]
fn an_alias_above_the_maximum_ends_the_connection() {
    let peer = Peer::start();
    let mut client = peer.client(V5, "c");
    let maximum = property!(client.connack(), TopicAliasMaximum).expect("a maximum");
    client.send(aliased("t", maximum + 1));
    assert_eq!(client.expect_close(), Some(0x94));
}

#[test]
fn a_clients_aliases_end_with_its_connection() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "c").persistent();
    let mut client = peer.connect(&connect);
    client.publish(aliased("t", 1).qos(1));
    client.disconnect();
    let mut client = peer.connect(&connect);
    client.send(aliased("", 1));
    assert_eq!(client.expect_close(), Some(0x82));
}

/// The topics as a client works them out, with every alias checked against `maximum`.
fn resolve(messages: &[Publish], maximum: u16) -> Vec<String> {
    let mut known = HashMap::new();
    let topic = |message: &Publish| {
        let Some(alias) = property!(message, TopicAlias) else {
            return message.topic.clone();
        };
        assert!((1..=maximum).contains(&alias), "alias {alias}");
        if !message.topic.is_empty() {
            known.insert(alias, message.topic.clone());
        }
        known[&alias].clone()
    };
    messages.iter().map(topic).collect()
}

#[needs(pith)]
#[test]
fn the_server_uses_the_aliases_a_client_allows_and_no_more() {
    let peer = Peer::pith("");
    let mut client = peer.connect(&Connect::new(V5, "s").with(TopicAliasMaximum(2)));
    client.subscribe("topic/+", 0);
    let sent = ["a", "a", "b", "c", "d", "b", "a", "c", "d"].map(|name| format!("topic/{name}"));
    peer.publish(sent.iter().map(|topic| Publish::new(topic, "x")));
    let got: Vec<_> = sent.iter().map(|_| client.recv_publish()).collect();
    assert_eq!(resolve(&got, 2), sent);
    assert_eq!(got[1].topic, "", "a repeated topic travels as its alias");
}

#[test]
fn the_servers_aliases_end_with_the_connection() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "s")
        .persistent()
        .with(TopicAliasMaximum(2));
    let mut client = peer.connect(&connect).subscribed("topic", 1);
    peer.publish(numbered("topic", 1, 2));
    client.message();
    client.recv_publish();
    client.ping();
    client.vanish();
    let again = peer.connect(&connect).recv_publish();
    assert_eq!((again.topic.as_str(), again.text()), ("topic", "1"));
}

#[test]
fn a_message_dropped_for_its_size_defines_no_alias() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "s").with(TopicAliasMaximum(2));
    let mut client = peer.connect(&connect.with(MaximumPacketSize(100)));
    client.subscribe("topic", 0);
    peer.publish([Publish::new("topic", [0; 200]), Publish::new("topic", "x")]);
    assert_eq!(resolve(&[client.recv_publish()], 2), ["topic"]);
}

#[test]
fn an_alias_never_pushes_a_message_over_the_clients_packet_size() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "s").with(TopicAliasMaximum(2));
    let mut client = peer.connect(&connect.with(MaximumPacketSize(100)));
    client.subscribe("topic", 0);
    let exactly_100 = Publish::new("topic", [b'x'; 90]);
    peer.publish([exactly_100.clone(), Publish::new("topic", "next")]);
    assert_eq!(client.recv_publish(), exactly_100);
}
