//! Wills and will delay.

use pith_tests::mqtt::Property::*;

use crate::peer::*;
use crate::properties::{assert_every_property, every_property};

/// A client whose will is its own id, on `will/ID`.
fn testator(version: Version, id: &str) -> Connect {
    Connect::new(version, id).will(Publish::new(&format!("will/{id}"), id))
}

fn delayed(id: &str, delay: u32, session: u32) -> Connect {
    let mut connect = testator(V5, id).resume().with(SessionExpiry(session));
    connect.will = connect.will.map(|will| will.with(WillDelay(delay)));
    connect
}

/// The wills that a subscriber of `will/+` gets ahead of one more, which is sure to come.
fn wills_so_far(peer: &Peer, watcher: &mut Client) -> Vec<String> {
    peer.connect(&testator(V5, "last")).vanish();
    let mut wills = watcher.messages_until("will/last");
    wills.extend(watcher.drain());
    sorted(wills.iter().map(|will| will.text().to_owned()))
}

#[test]
fn a_lost_connection_publishes_the_will_once() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will/+", 2);
        for qos in 0..=2 {
            let will = Publish::new("will/c", "gone").qos(qos);
            peer.connect(&Connect::new(version, "c").persistent().will(will.clone()))
                .vanish();
            let got = watcher.message();
            assert_eq!(got, will.id(got.id));
        }
        // The session lives on, without the will.
        peer.connect(&Connect::new(version, "c").persistent())
            .vanish();
        assert_eq!(wills_so_far(peer, &mut watcher), [""; 0]);
    });
}

#[test]
fn disconnect_discards_the_will() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will/+", 0);
        peer.connect(&testator(version, "c").persistent())
            .disconnect();
        peer.client(version, "c").vanish();
        assert_eq!(wills_so_far(peer, &mut watcher), [""; 0]);
    });
}

#[test]
fn any_reason_but_a_normal_disconnect_publishes_the_will() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    for code in [0x04, 0x80] {
        let id = format!("{code:#04x}");
        peer.connect(&testator(V5, &id))
            .disconnect_with(code, &[ReasonString("why".into())]);
        assert_eq!(wills_so_far(&peer, &mut watcher), [id]);
    }
}

#[test]
fn a_protocol_error_publishes_the_will() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will/+", 0);
        let mut client = peer.connect(&testator(version, "c"));
        client.send_bytes(b"\0\0");
        assert_eq!(watcher.message().text(), "c");
    });
}

#[test]
fn a_will_follows_its_clients_last_messages() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    let mut client = peer.connect(&testator(V311, "c"));
    let last_words = numbered("will/c", 0, 3).flat_map(|p| Packet::from(p).to_bytes(V311));
    client.send_bytes(&last_words.collect::<Vec<_>>());
    client.vanish();
    assert_eq!(
        texts(&[(); 4].map(|()| watcher.message())),
        ["0", "1", "2", "c"]
    );
}

#[test]
fn a_takeover_publishes_the_old_will_ahead_of_the_new_connections_messages() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will/+", 0);
        for connect in [
            testator(version, "clean"),
            testator(version, "kept").persistent(),
        ] {
            let _old = peer.connect(&connect);
            let mut new = peer.connect(&connect);
            new.publish(Publish::new(
                &format!("will/{}", connect.client_id),
                "online",
            ));
            let got = watcher.drain_after(&mut new);
            assert_eq!(texts(&got), [&connect.client_id, "online"]);
            new.disconnect();
        }
    });
}

#[test]
fn a_quick_return_does_not_overtake_the_last_connections_goodbye() {
    const ROUNDS: usize = 50;
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    let connect = testator(V311, "c");
    let mut client = peer.connect(&connect);
    for publish in numbered("will/c", 0, ROUNDS) {
        let mut next = peer.open(V311);
        client.send_bytes(&[&Packet::from(publish).to_bytes(V311)[..], b"\xE0\0"].concat());
        next.handshake(&connect).expect("a CONNACK");
        client = next;
    }
    let got = watcher.drain_after(&mut client);
    assert_eq!(
        texts(&got),
        Vec::from_iter((0..ROUNDS).map(|n| n.to_string()))
    );
}

#[needs(pith)]
#[test]
fn a_will_cut_off_by_a_stop_or_a_crash_is_published_after_the_restart() {
    for crash in [false, true] {
        let mut gateway = Gateway::start("");
        let watcher = Connect::new(V5, "watcher").persistent();
        gateway.connect(&watcher).subscribe("will/+", 1);
        let will = sure("will/c", "gone");
        let mut client = gateway.connect(&Connect::new(V5, "c").will(will));
        // A clean session's will is written behind; this waits for a later write.
        client.publish(sure("t", "x"));
        if !crash {
            gateway.terminate();
        }
        gateway.restart();
        let mut watcher = gateway.connect(&watcher);
        assert_eq!(watcher.message().text(), "gone");
        assert_eq!(watcher.drain(), NOTHING);
    }
}

#[test]
fn a_will_is_retained_only_if_it_asks() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will/+", 0);
        let kept = Publish::new("will/kept", "kept").retain();
        peer.connect(&Connect::new(version, "kept").will(kept.clone()))
            .vanish();
        peer.connect(&testator(version, "passing")).vanish();
        assert_eq!(wills_so_far(peer, &mut watcher), ["kept", "passing"]);
        assert_eq!(peer.subscriber("will/+", 0).drain(), [kept]);
    });
}

#[test]
fn a_refused_client_leaves_no_will() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    peer.refusal(&testator(V5, "c").with(AuthenticationMethod("none".into())));
    assert_eq!(wills_so_far(&peer, &mut watcher), [""; 0]);
}

#[test]
fn a_will_carries_its_properties_but_not_its_delay() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    let mut will = Publish::new("will/c", "gone");
    will.properties = every_property();
    peer.connect(&Connect::new(V5, "c").will(will.with(WillDelay(0))))
        .vanish();
    assert_every_property(&watcher.message());
}

#[test]
fn a_will_waits_for_its_delay_and_ages_only_from_then() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    let mut connect = delayed("c", 2, 300);
    connect.will = connect.will.map(|will| will.with(MessageExpiry(100)));
    let client = peer.connect(&connect);
    let start = Instant::now();
    client.vanish();
    let will = watcher.message();
    assert!(
        start.elapsed() > Duration::from_millis(1900),
        "{:?}",
        start.elapsed()
    );
    assert!(property!(will, MessageExpiry) >= Some(99), "{will:?}");
}

#[test]
fn a_return_within_the_delay_cancels_the_will() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    let back = |id| peer.connect(&Connect::new(V5, id).persistent());
    peer.connect(&delayed("returned", 2, 300)).vanish();
    let _returned = back("returned");
    let _displaced = peer.connect(&delayed("taken-over", 2, 300));
    let _successor = back("taken-over");
    // This will is due last, so any other would come before it.
    peer.connect(&delayed("absent", 3, 300)).vanish();

    assert_eq!(watcher.message().text(), "absent");
    assert_eq!(wills_so_far(&peer, &mut watcher), [""; 0]);
}

#[test]
fn the_end_of_the_session_cuts_the_delay_short() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    peer.connect(&delayed("no-session", 300, 0)).vanish();
    assert_eq!(wills_so_far(&peer, &mut watcher), ["no-session"]);
    peer.connect(&delayed("expires", 300, 1)).vanish();
    assert_eq!(watcher.message().text(), "expires");
}

#[test]
fn a_clean_start_within_the_delay_publishes_the_will() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will/+", 0);
    peer.connect(&delayed("away", 300, 300)).vanish();
    let _connected = peer.connect(&delayed("connected", 300, 300));
    let _fresh = ["away", "connected"].map(|id| peer.client(V5, id));
    assert_eq!(wills_so_far(&peer, &mut watcher), ["away", "connected"]);
}
