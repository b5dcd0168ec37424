//! Which filters match which topics.

use crate::peer::*;

const TOPICS: [&str; 11] = [
    "a", "a/", "a/b", "a/b/c", "a//c", "/a", "/", "A", "a b", "a/$b", "$data/a",
];

/// Each filter, with the topics above that it matches.
const MATCHES: [(&str, &[&str]); 15] = [
    ("a", &["a"]),
    ("a/", &["a/"]),
    (
        "#",
        &[
            "a", "a/", "a/b", "a/b/c", "a//c", "/a", "/", "A", "a b", "a/$b",
        ],
    ),
    ("a/#", &["a", "a/", "a/b", "a/b/c", "a//c", "a/$b"]),
    ("a/b/#", &["a/b", "a/b/c"]),
    ("/#", &["/a", "/"]),
    ("+", &["a", "A", "a b"]),
    ("a/+", &["a/", "a/b", "a/$b"]),
    ("+/+", &["a/", "a/b", "/a", "/", "a/$b"]),
    ("/+", &["/a", "/"]),
    ("a/+/c", &["a/b/c", "a//c"]),
    ("a/+/#", &["a/", "a/b", "a/b/c", "a//c", "a/$b"]),
    ("+/a", &["/a"]),
    ("$data/#", &["$data/a"]),
    ("$data/+", &["$data/a"]),
];

#[test]
fn wildcards_match_live_messages() {
    let peer = Peer::start();
    let clients = MATCHES.map(|(filter, _)| peer.subscriber(filter, 0));
    peer.publish(TOPICS.map(|topic| Publish::new(topic, "x")));
    for (mut client, (filter, expected)) in clients.into_iter().zip(MATCHES) {
        assert_eq!(topics(&client.drain()), expected, "{filter}");
    }
}

#[test]
fn wildcards_match_retained_messages() {
    let peer = Peer::start();
    peer.publish(TOPICS.map(|topic| Publish::new(topic, "x").retain()));
    for (filter, expected) in MATCHES {
        let got = peer.subscriber(filter, 0).drain();
        assert_eq!(sorted(topics(&got)), sorted(expected.to_vec()), "{filter}");
    }
}

#[test]
fn topics_are_compared_without_normalising() {
    let peer = Peer::start();
    let lookalikes = [
        "caf\u{E9}",
        "cafe\u{301}",
        "\u{FEFF}caf\u{E9}",
        "caf%C3%A9",
        "\u{2A6D4}",
    ];
    let clients = lookalikes.map(|topic| peer.subscriber(topic, 0));
    peer.publish(lookalikes.map(|topic| Publish::new(topic, "x")));
    for (mut client, topic) in clients.into_iter().zip(lookalikes) {
        assert_eq!(topics(&client.drain()), [topic]);
    }
}

#[test]
fn a_topic_of_32_kib_is_delivered() {
    let peer = Peer::start();
    let topic = "x".repeat(32_768);
    let mut client = peer.subscriber(&topic, 1);
    client.publish(sure(&topic, "x"));
    assert!(client.message().topic == topic);
}

#[needs(pith)]
#[test]
fn a_topic_past_the_limits_is_refused_without_ending_the_connection() {
    let peer = Peer::pith("");
    let (mut old, mut new) = (peer.client(V311, "old"), peer.client(V5, "new"));
    new.subscribe(&"/".repeat(255), 0);
    for topic in ["x".repeat(32_769), "x".repeat(65_535), "/".repeat(256)] {
        assert_eq!(old.subscribe_with(&[(&topic, 0)], &[]), [0x80]);
        assert_eq!(new.subscribe_with(&[(&topic, 0)], &[]), [0x8F]);
        assert_eq!(new.try_publish(sure(&topic, "x")), 0x90);
    }
}

#[needs(pith)]
#[test]
fn the_longest_topic_still_fits_behind_a_prefix() {
    let peer = Peer::pith("");
    let mut client = peer.subscriber("$as/json/+", 1);
    let topic = "x".repeat(32_768);
    peer.publish([sure(&topic, "x")]);
    assert!(client.message().topic == format!("$as/json/{topic}"));
}

#[test]
fn clients_cannot_publish_as_the_server() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("$SYS/forged", 0);
    let forged = sure("$SYS/forged", "x");
    assert_eq!(peer.client(V5, "new").try_publish(forged.clone()), 0x87);
    // An older client cannot be refused: its message is acknowledged and dropped.
    peer.client(V311, "old").publish(forged);
    assert_eq!(watcher.drain(), NOTHING);
}

#[needs(pith)]
#[test]
fn clients_cannot_publish_under_a_subscription_prefix() {
    let peer = Peer::pith("");
    let mut client = peer.client(V5, "c");
    for topic in ["$share/g/t", "$as/json/t", "$where/n > 0/t", "$view/v/t"] {
        let code = client.try_publish(sure(topic, r#"{"n":1}"#));
        assert!([0x87, 0x90].contains(&code), "{topic}: {code:#04x}");
    }
}
