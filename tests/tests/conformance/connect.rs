//! CONNECT, CONNACK and client ids.

use pith_tests::mqtt::Property::*;
use pith_tests::mqtt::frame;

use crate::peer::*;

#[test]
fn a_connect_is_acknowledged_once() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "0123456789abcxyzABCDXYZ");
        assert!(!client.connack().session_present);
        client.ping();
    });
}

#[test]
fn all_versions_share_one_port_and_each_others_messages() {
    let peer = Peer::start();
    let mut clients = [V31, V311, V5].map(|version| peer.client(version, &format!("{version:?}")));
    clients.iter_mut().for_each(|c| c.subscribe("t", 1));
    for (number, client) in clients.iter_mut().enumerate() {
        client.publish(sure("t", number.to_string()));
    }
    for client in &mut clients {
        assert_eq!(sorted(numbers(&client.drain())), [0, 1, 2]);
    }
}

#[test]
fn packets_may_follow_connect_without_waiting() {
    each_version(|peer, version| {
        let subscribe = Packet::Subscribe {
            id: 1,
            properties: vec![],
            filters: vec![("t".into(), 0)],
        };
        let connect = Packet::from(&Connect::new(version, "eager"));
        let packets = [connect, subscribe, Publish::new("t", "x").into()];
        let mut client = peer.open(version);
        client.send_bytes(&packets.map(|packet| packet.to_bytes(version)).concat());
        assert!(matches!(client.recv(), Packet::ConnAck(ack) if ack.code == 0));
        assert!(matches!(client.recv(), Packet::SubAck { id: 1, .. }));
        assert_eq!(client.recv_publish(), Publish::new("t", "x"));
    });
}

#[test]
fn a_publish_sent_with_connect_and_disconnect_is_delivered() {
    each_version(|peer, version| {
        let mut subscriber = peer.subscriber("t", 0);
        let connect = Packet::from(&Connect::new(version, "brief"));
        let bytes = [connect, Publish::new("t", "x").into()].map(|p| p.to_bytes(version));
        let mut client = peer.open(version);
        client.send_bytes(&[bytes.concat(), frame(0xE0, b"")].concat());
        assert_eq!(subscriber.message().text(), "x");
    });
}

#[test]
fn nothing_behind_a_refused_connect_is_processed() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("t", 0);
    for connect in [
        Connect::new(V311, "").resume(),
        Connect::new(V5, "c").with(AuthenticationMethod("SCRAM-SHA-1".into())),
    ] {
        let packets = [Packet::from(&connect), Publish::new("t", "x").into()];
        let mut client = peer.open(connect.version);
        client.send_bytes(&packets.map(|p| p.to_bytes(connect.version)).concat());
        assert!(matches!(client.recv(), Packet::ConnAck(ack) if ack.code != 0));
        assert_eq!(client.try_recv(), None);
    }
    assert_eq!(watcher.drain(), NOTHING);
}

#[test]
fn the_first_packet_must_be_connect() {
    let peer = Peer::start();
    for packet in [Packet::PingReq, Publish::new("t", "x").into()] {
        let mut client = peer.open(V311);
        client.send(packet);
        assert_eq!(client.try_recv(), None);
    }
}

#[test]
fn a_second_connect_is_a_protocol_error() {
    each_version(|peer, version| {
        let mut client = peer.client(version, "twice");
        client.send(&Connect::new(version, "twice"));
        assert_eq!(client.expect_close(), told(version, 0x82));
    });
}

#[test]
fn an_unknown_protocol_level_is_refused() {
    let peer = Peer::start();
    for body in [
        &b"\0\x04MQTT\x02\x02\0\0\0\x01c"[..],
        b"\0\x04MQTT\x06\x02\0\0\0\0\x01c",
        b"\0\x06MQIsdp\x02\x02\0\0\0\x01c",
    ] {
        let mut client = peer.open(V311);
        client.send_bytes(&frame(0x10, body));
        assert!(matches!(client.recv(), Packet::ConnAck(ack) if ack.code == 1));
        assert_eq!(client.try_recv(), None);
    }
}

#[test]
fn long_and_unusual_client_ids_are_accepted() {
    each_version(|peer, version| {
        for id in ["x".repeat(300), "küche/1 #+".into()] {
            peer.client(version, &id).ping();
        }
    });
}

#[test]
fn clients_without_an_id_do_not_displace_each_other() {
    let peer = Peer::start();
    let mut clients = [V311, V311, V5, V5].map(|version| peer.client(version, ""));
    clients.iter_mut().for_each(|client| client.ping());
}

#[test]
fn an_empty_id_is_refused_where_it_cannot_be_assigned() {
    let peer = Peer::start();
    assert_eq!(peer.refusal(&Connect::new(V311, "").resume()), 2);
    assert_eq!(peer.refusal(&Connect::new(V31, "")), 2);
}

#[test]
fn an_assigned_id_is_unique_and_names_the_session() {
    let peer = Peer::start();
    let mut first = peer.connect(&Connect::new(V5, "").persistent());
    assert!(!first.connack().session_present);
    let id = property!(first.connack(), AssignedClientId).expect("an assigned id");
    let other = property!(peer.client(V5, "").connack(), AssignedClientId).unwrap();
    assert!(!id.is_empty() && id != other);

    first.subscribe("t", 1);
    first.disconnect();
    peer.publish([sure("t", "kept")]);
    let mut again = peer.connect(&Connect::new(V5, &id).persistent());
    assert!(again.connack().session_present);
    assert_eq!(property!(again.connack(), AssignedClientId), None);
    assert_eq!(again.message().text(), "kept");
}

#[test]
fn every_field_of_a_connect_is_read_in_order() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will", 0);
        let connect = Connect::new(version, "full")
            .will(Publish::new("will", [0xFF, 0, 1]))
            .login("user", "password")
            .with(User(("a".into(), "1".into())))
            .with(User(("a".into(), "2".into())));
        peer.connect(&connect).vanish();
        assert_eq!(watcher.message(), Publish::new("will", [0xFF, 0, 1]));
    });
}

#[test]
fn mqtt_5_allows_a_password_without_a_user() {
    let mut connect = Connect::new(V5, "token");
    connect.password = Some(vec![0, 0xFF]);
    Peer::start().connect(&connect).ping();
}

#[test]
fn mqtt_3_1_may_leave_out_a_user_that_its_flags_announce() {
    let peer = Peer::start();
    let mut client = peer.open(V31);
    client.send_bytes(&frame(0x10, b"\0\x06MQIsdp\x03\xC2\0\0\0\x01c"));
    assert!(matches!(client.recv(), Packet::ConnAck(ack) if ack.code == 0));
}

#[test]
fn enhanced_authentication_is_refused() {
    let connect = Connect::new(V5, "c").with(AuthenticationMethod("SCRAM-SHA-1".into()));
    assert_eq!(Peer::start().refusal(&connect), 0x8C);
}

#[test]
fn a_client_that_may_not_log_in_is_refused() {
    let peer = Peer::configured("[auth]\nanonymous = false", "allow_anonymous false");
    for (version, not_authorized) in [(V31, 5), (V311, 5), (V5, 0x87)] {
        assert_eq!(peer.refusal(&Connect::new(version, "c")), not_authorized);
    }
}

#[test]
fn connack_withholds_no_feature_and_adds_nothing_unasked() {
    let peer = Peer::start();
    let client = peer.client(V5, "c");
    let connack = client.connack();
    assert_eq!(property!(connack, MaximumQos), None);
    assert_ne!(property!(connack, RetainAvailable), Some(0));
    assert_ne!(property!(connack, WildcardsAvailable), Some(0));
    assert_ne!(property!(connack, SubscriptionIdsAvailable), Some(0));
    assert_ne!(property!(connack, SharedSubscriptionsAvailable), Some(0));
    assert_eq!(property!(connack, ResponseInformation), None);
    assert_eq!(property!(connack, AuthenticationMethod), None);
}

#[needs(pith)]
#[test]
fn connack_announces_the_limits() {
    let peer = Peer::pith("");
    let client = peer.client(V5, "c");
    assert_eq!(property!(client.connack(), ReceiveMaximum), Some(1024));
    assert_eq!(property!(client.connack(), TopicAliasMaximum), Some(64));
    assert_eq!(
        property!(client.connack(), MaximumPacketSize),
        Some(16 << 20)
    );
}

#[needs(pith)]
#[test]
fn a_connect_that_never_ends_is_cut_off() {
    let peer = Peer::pith("[mqtt]\nconnect_timeout_s = 1");
    let start = Instant::now();
    let (mut silent, mut slow) = (peer.open(V5), peer.open(V5));
    slow.send_bytes(b"\x10\x20\0\x04MQ");
    peer.client(V5, "prompt").ping();
    assert_eq!((silent.try_recv(), slow.try_recv()), (None, None));
    // The default is 10 s.
    assert!((Duration::from_secs(1)..Duration::from_secs(9)).contains(&start.elapsed()));
}

#[needs(pith)]
#[test]
fn a_stopping_server_says_so() {
    let mut gateway = Gateway::start("");
    let mut client = gateway.client("c");
    assert!(gateway.terminate().success());
    assert_eq!(client.expect_close(), Some(0x8B));
}
