//! What a session keeps, for how long, and who holds it.

use pith_tests::mqtt::Property::*;
use pith_tests::mqtt::options;

use crate::peer::*;

/// Leaves a session behind that is subscribed to `t` at QoS 2.
fn leave(peer: &Peer, connect: &Connect) {
    let mut client = peer.connect(connect);
    assert!(!client.connack().session_present);
    client.subscribe("t", 2);
    client.disconnect();
}

#[test]
fn a_persistent_session_keeps_its_subscriptions_and_messages() {
    each_version(|peer, version| {
        let connect = Connect::new(version, "keeper").persistent();
        leave(peer, &connect);
        peer.publish([1, 2].map(|qos| Publish::new("t", qos.to_string()).qos(qos)));

        let mut client = peer.connect(&connect);
        // In MQTT 3.1 the byte is reserved.
        assert_eq!(client.connack().session_present, version != V31);
        let kept = [client.message(), client.message()];
        assert_eq!(texts(&kept), ["1", "2"]);
        assert_eq!(kept.map(|m| (m.qos, m.dup)), [(1, false), (2, false)]);
        peer.publish([Publish::new("t", "live")]);
        assert_eq!(texts(&client.drain()), ["live"]);
    });
}

#[test]
fn qos_0_is_not_kept_for_an_absent_client() {
    let peer = Peer::start();
    let connect = Connect::new(V311, "keeper").persistent();
    leave(&peer, &connect);
    peer.publish([Publish::new("t", "lost"), sure("t", "kept")]);
    assert_eq!(texts(&peer.connect(&connect).drain()), ["kept"]);
}

#[test]
fn a_clean_start_discards_the_old_session() {
    each_version(|peer, version| {
        let persistent = Connect::new(version, "c").persistent();
        leave(peer, &persistent);
        peer.publish([sure("t", "old")]);

        let mut clean = peer.client(version, "c");
        assert!(!clean.connack().session_present);
        peer.publish([sure("t", "new")]);
        assert_eq!(clean.drain(), NOTHING);
        clean.disconnect();
        assert!(!peer.connect(&persistent).connack().session_present);
    });
}

#[test]
fn a_clean_session_ends_with_its_connection() {
    each_version(|peer, version| {
        leave(peer, &Connect::new(version, "c"));
        peer.publish([sure("t", "x")]);
        let mut client = peer.connect(&Connect::new(version, "c").persistent());
        assert!(!client.connack().session_present);
        assert_eq!(client.drain(), NOTHING);
    });
}

#[test]
fn a_session_belongs_to_its_exact_client_id() {
    let peer = Peer::start();
    leave(&peer, &Connect::new(V5, "name").persistent());
    for other in ["Name", "name ", "\u{FEFF}name"] {
        let client = peer.connect(&Connect::new(V5, other).persistent());
        assert!(!client.connack().session_present, "{other:?}");
    }
}

#[test]
fn a_session_can_be_resumed_in_another_version() {
    let peer = Peer::start();
    leave(&peer, &Connect::new(V311, "c").persistent());
    peer.publish([sure("t", "x")]);
    let mut client = peer.connect(&Connect::new(V5, "c").persistent());
    assert!(client.connack().session_present);
    assert_eq!(client.message().text(), "x");
}

#[test]
fn a_session_keeps_the_options_of_its_subscriptions() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "c").persistent();
    let mut client = peer.connect(&connect);
    let options = 1 | options::NO_LOCAL | options::RETAIN_AS_PUBLISHED;
    client.subscribe_with(&[("t", options)], &[SubscriptionId(9)]);
    client.publish(sure("t", "own"));
    client.disconnect();
    peer.publish([Publish::new("t", "other").qos(2).retain()]);

    let messages = peer.connect(&connect).drain();
    assert_eq!(texts(&messages), ["other"]);
    assert_eq!((messages[0].qos, messages[0].retain), (1, true));
    assert_eq!(subscription_ids(&messages[0]), [9]);
}

#[test]
fn without_an_expiry_interval_a_session_ends_with_its_connection() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "c").resume();
    leave(&peer, &connect);
    assert!(!peer.connect(&connect).connack().session_present);
}

#[test]
fn a_clean_start_with_an_expiry_interval_leaves_a_session() {
    let peer = Peer::start();
    leave(&peer, &Connect::new(V5, "c").with(SessionExpiry(300)));
    peer.publish([sure("t", "x")]);

    let mut last = peer.connect(&Connect::new(V5, "c").resume());
    assert!(last.connack().session_present);
    assert_eq!(last.message().text(), "x");
    last.disconnect();
    // The latest CONNECT, which named no interval, decides.
    let after = peer.connect(&Connect::new(V5, "c").resume());
    assert!(!after.connack().session_present);
}

#[test]
fn a_session_expires_only_once_its_client_has_been_away_that_long() {
    let peer = Peer::start();
    let connect = |id, seconds| Connect::new(V5, id).resume().with(SessionExpiry(seconds));
    leave(&peer, &connect("short", 1));
    leave(&peer, &connect("long", 300));
    leave(&peer, &connect("returned", 1));
    let mut returned = peer.connect(&connect("returned", 1)).subscribed("t", 1);
    peer.connect(&connect("extended", 1))
        .disconnect_with(0, &[SessionExpiry(300)]);
    peer.connect(&connect("cut", 300))
        .disconnect_with(0, &[SessionExpiry(0)]);
    // The sessions of one second expire. Connecting to see that would renew them.
    sleep(PAST_ONE_SECOND);

    peer.publish([sure("t", "x")]);
    assert_eq!(returned.message().text(), "x");
    for (id, present) in [
        ("short", false),
        ("long", true),
        ("extended", true),
        ("cut", false),
    ] {
        let mut client = peer.connect(&connect(id, 1));
        assert_eq!(client.connack().session_present, present, "{id}");
        assert_eq!(client.drain().len(), usize::from(id == "long"), "{id}");
    }
}

#[test]
fn disconnect_cannot_give_an_expiry_to_a_session_that_had_none() {
    let peer = Peer::start();
    let mut client = peer.client(V5, "c");
    client.send(Packet::Disconnect {
        code: 0,
        properties: vec![SessionExpiry(300)],
    });
    assert_eq!(client.expect_close(), Some(0x82));
    let again = peer.connect(&Connect::new(V5, "c").resume());
    assert!(!again.connack().session_present);
}

#[test]
fn a_second_connection_takes_the_session_over() {
    each_version(|peer, version| {
        let connect = Connect::new(version, "c").persistent();
        let mut old = peer.connect(&connect).subscribed("t", 1);
        let mut new = peer.connect(&connect);
        assert_eq!(new.connack().session_present, version != V31);
        old.expect_close();
        peer.publish([sure("t", "x")]);
        assert_eq!(texts(&new.drain()), ["x"]);
    });
}

#[test]
fn a_displaced_client_is_told_why() {
    let peer = Peer::start();
    let mut old = peer.client(V5, "c").subscribed("t", 0);
    let mut new = peer.client(V5, "c");
    assert_eq!(old.try_recv().map(disconnect_parts), Some((0x8E, false)));
    assert_eq!(old.try_recv(), None);
    peer.publish([Publish::new("t", "x")]);
    assert_eq!(new.drain(), NOTHING);
}

/// The code, and whether there is a Session Expiry Interval, which a server may not send.
fn disconnect_parts(packet: Packet) -> (u8, bool) {
    let Packet::Disconnect { code, properties } = packet else {
        panic!("expected DISCONNECT, got {packet:?}");
    };
    (
        code,
        properties.iter().any(|p| matches!(p, SessionExpiry(_))),
    )
}

#[test]
fn a_clean_mqtt_3_session_is_never_inherited() {
    let peer = Peer::start();
    let _old = peer.client(V311, "c").subscribed("t", 1);
    let mut new = peer.connect(&Connect::new(V311, "c").persistent());
    assert!(!new.connack().session_present);
    peer.publish([sure("t", "x")]);
    assert_eq!(new.drain(), NOTHING);
}

#[test]
fn of_many_connections_with_one_id_exactly_one_survives() {
    let peer = Peer::start();
    let mut clients: Vec<_> = (0..20).map(|_| peer.open(V311)).collect();
    for client in &mut clients {
        client.send(&Connect::new(V311, "c").persistent());
    }
    let accepted = |client: &mut Client| client.try_recv().is_some();
    clients.retain_mut(accepted);
    eventually("the others are closed", || {
        clients.retain_mut(|client| client.try_send(Packet::PingReq).is_ok() && accepted(client));
        clients.len() <= 1
    });
    assert_eq!(clients.len(), 1);
    clients[0].subscribe("t", 1);
    peer.publish([sure("t", "x")]);
    assert_eq!(texts(&clients[0].drain()), ["x"]);
}

#[test]
fn a_refused_connect_leaves_the_session_with_its_holder() {
    let peer = Peer::start();
    let mut holder = peer.client(V5, "c");
    peer.refusal(&Connect::new(V5, "c").with(AuthenticationMethod("none".into())));
    holder.ping();
}
