//! What travels with a message in MQTT 5, and the server's explanations.

use pith_tests::mqtt::Property::*;

use crate::peer::*;

pub fn every_property() -> Vec<Property> {
    vec![
        PayloadFormat(1),
        ContentType("text/plain; charset=utf-8".into()),
        ResponseTopic("replies/7".into()),
        CorrelationData(vec![0, 0xFF, 7]),
        Property::user("z", "1"),
        Property::user("a", ""),
        Property::user("z", "1"),
        Property::user("", "ü"),
    ]
}

/// The order of properties is free, but for that of the user properties among themselves.
#[track_caller]
pub fn assert_every_property(message: &Publish) {
    let normal = |properties: &[Property]| {
        let (user, others): (Vec<_>, Vec<_>) = properties
            .iter()
            .cloned()
            .partition(|p| matches!(p, User(_)));
        (user, sorted(others))
    };
    assert_eq!(normal(&message.properties), normal(&every_property()));
}

fn laden(qos: u8) -> Publish {
    Publish {
        properties: every_property(),
        ..Publish::new("t", "x").qos(qos)
    }
}

#[test]
fn properties_are_forwarded_unaltered() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t", 2);
    let mut old = peer.client(V311, "old").subscribed("t", 0);
    for qos in 0..=2 {
        peer.publish([laden(qos)]);
        assert_every_property(&subscriber.message());
        assert_eq!(old.message(), Publish::new("t", "x"));
    }
}

#[test]
fn properties_stay_with_stored_and_retained_messages() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "away").persistent();
    let client = peer.connect(&connect).subscribed("t", 1);
    client.disconnect();
    peer.publish([laden(1).retain()]);
    assert_every_property(&peer.connect(&connect).message());
    assert_every_property(&peer.subscriber("t", 1).message());
}

#[test]
fn properties_at_their_default_or_empty_are_forwarded_too() {
    let peer = Peer::start();
    let mut subscriber = peer.subscriber("t", 0);
    for property in [
        PayloadFormat(0),
        ContentType(String::new()),
        CorrelationData(vec![]),
    ] {
        let publish = Publish::new("t", "x").with(property);
        peer.publish([publish.clone()]);
        assert_eq!(subscriber.message(), publish);
    }
}

#[test]
fn a_request_finds_its_response() {
    let peer = Peer::start();
    let mut responder = peer.subscriber("service", 1);
    let mut requester = peer.subscriber("replies/7", 1);
    let correlation = CorrelationData(vec![1, 2, 3]);
    let request = sure("service", "ping").with(correlation.clone());
    requester.publish(request.with(ResponseTopic("replies/7".into())));

    let request = responder.message();
    let response = Publish::new(&property!(request, ResponseTopic).unwrap(), "pong");
    responder.publish(response.with(CorrelationData(
        property!(request, CorrelationData).unwrap(),
    )));
    assert_eq!(
        requester.message(),
        Publish::new("replies/7", "pong").with(correlation)
    );
}

#[test]
fn a_waiting_message_ages_and_expires() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "away").persistent();
    let away = peer.connect(&connect).subscribed("t/+", 1);
    away.disconnect();

    let message = |name| sure(&format!("t/{name}"), name).retain();
    peer.publish([
        message("forever"),
        message("brief").with(MessageExpiry(1)),
        message("long").with(MessageExpiry(100)),
    ]);
    // The brief message expires while it waits.
    sleep(PAST_ONE_SECOND);

    // From a session's store, and from the retained messages.
    for mut client in [peer.connect(&connect), peer.subscriber("t/+", 1)] {
        let mut got = client.drain();
        got.sort_by(|a, b| a.topic.cmp(&b.topic));
        assert_eq!(texts(&got), ["forever", "long"]);
        assert_eq!(property!(got[0], MessageExpiry), None);
        let left = property!(got[1], MessageExpiry).expect("the rest of the interval");
        assert!((80..=98).contains(&left), "{left} s left");
    }
}

#[test]
fn a_message_expires_behind_a_spent_quota() {
    let peer = Peer::start();
    let mut client = peer.connect(&Connect::new(V5, "busy").with(ReceiveMaximum(1)));
    client.subscribe("t", 1);
    let message = |text| sure("t", text);
    peer.publish([
        message("first"),
        message("brief").with(MessageExpiry(1)),
        message("last"),
    ]);
    // The brief message expires while it waits.
    sleep(PAST_ONE_SECOND);
    assert_eq!(
        texts(&[client.message(), client.message()]),
        ["first", "last"]
    );
}

#[test]
fn a_message_that_did_not_wait_keeps_its_interval() {
    let peer = Peer::start();
    let mut client = peer.subscriber("t", 0);
    for interval in [100, u32::MAX] {
        client.publish(Publish::new("t", "x").with(MessageExpiry(interval)));
        let left = property!(client.message(), MessageExpiry).expect("an interval");
        assert!((interval - 5..=interval).contains(&left), "{left} s left");
    }
}

#[test]
fn an_interval_of_zero_reaches_those_who_are_waiting() {
    let peer = Peer::start();
    let mut client = peer.subscriber("t", 0);
    client.publish(Publish::new("t", "x").with(MessageExpiry(0)));
    let got = client.drain();
    assert_eq!(texts(&got), ["x"]);
    assert_eq!(property!(got[0], MessageExpiry).unwrap_or(0), 0);
}

#[needs(pith)]
#[test]
fn a_payload_that_is_declared_utf_8_must_be() {
    let peer = Peer::pith("");
    let mut client = peer.subscriber("t", 0);
    let publish = sure("t", [0xFF]).with(PayloadFormat(1));
    assert_eq!(client.try_publish(publish.clone()), 0x99);
    assert_eq!(peer.refusal(&Connect::new(V5, "c").will(publish)), 0x99);
    assert_eq!(client.drain(), NOTHING);
}

/// The answers to three requests that Pith refuses with an explanation.
fn refusals(client: &mut Client) -> Vec<(Packet, Vec<Property>)> {
    let misfit = Publish::new("rooms/7/thermostat", r#"{"mode":"tropical"}"#);
    let requests = [
        misfit.clone().qos(1).id(1).into(),
        misfit.qos(2).id(2).into(),
        Packet::Subscribe {
            id: 3,
            properties: vec![],
            filters: vec![("$where/co2 >/rooms/+/climate".into(), 0)],
        },
    ];
    let answer = |request: Packet| {
        client.send(request);
        let packet = client.recv();
        let properties = match &packet {
            Packet::PubAck(ack) | Packet::PubRec(ack) if ack.code == 0x99 => &ack.properties,
            Packet::SubAck {
                codes, properties, ..
            } if codes == &[0x8F] => properties,
            other => panic!("expected a refusal, got {other:?}"),
        };
        (packet.clone(), properties.clone())
    };
    requests.into_iter().map(answer).collect()
}

#[needs(pith)]
#[test]
fn a_refusal_is_explained_unless_the_client_declines() {
    let peer = Peer::pith("");
    for (packet, properties) in refusals(&mut peer.client(V5, "curious")) {
        assert!(matches!(properties[..], [ReasonString(_)]), "{packet:?}");
    }
    let declines = Connect::new(V5, "terse").with(RequestProblemInformation(0));
    for (_, properties) in refusals(&mut peer.connect(&declines)) {
        assert_eq!(properties, []);
    }
}

#[needs(pith)]
#[test]
fn an_explanation_is_left_out_where_it_would_not_fit() {
    const LIMIT: usize = 24;
    let peer = Peer::pith("");
    let connect = Connect::new(V5, "small").with(MaximumPacketSize(LIMIT as u32));
    let mut client = peer.connect(&connect);
    let mut answers = vec![Packet::ConnAck(client.connack().clone())];
    answers.extend(refusals(&mut client).into_iter().map(|(packet, _)| packet));
    client.send(Publish::new("t", "x").with(TopicAlias(0)));
    answers.push(client.recv());

    let mut refused = peer.open(V5);
    refused.send(&connect.with(AuthenticationMethod("none".into())));
    answers.push(refused.recv());
    for answer in answers {
        assert!(answer.to_bytes(V5).len() <= LIMIT, "{answer:?}");
    }
}
