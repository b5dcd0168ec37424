//! A bridge gets its subscriptions from brokers that are as picky as those of the large clouds.

use crate::scripted::{Peer, Scripted};
use crate::support::*;

const IN: &str = "{ filter = 'a', direction = 'in', qos = 2 }";
const OLD: &str = "protocol = '3.1.1'";

#[track_caller]
fn assert_comes_in(near: &Gateway, peer: &mut Peer, topic: &str) {
    let mut reader = reader_at(near.mqtt(), topic);
    peer.send(Publish::new(topic, "here"));
    assert_eq!(reader.message().text(), "here");
}

#[test]
fn a_subscription_keeps_to_the_announced_qos() {
    let far = Scripted::new(Version::V5);
    let near = Gateway::start(&bridge("far", far.address, "", IN));
    let mut peer = far.welcome(false, &[Property::MaximumQos(1)]);
    let request = peer.subscribe();
    assert_eq!(request.qos, 1);
    peer.answer(&request, 1);
    wait_for_links(&near, "bridge", 1);
    assert_comes_in(&near, &mut peer, "a");
}

#[test]
fn an_unanswered_or_refused_subscription_is_made_again_and_holds_up_no_other() {
    let far = Scripted::new(Version::V5);
    let topics = ["a", "b", "c"].map(|it| IN.replace("'a'", &format!("'{it}'")));
    let near = Gateway::start(&bridge("far", far.address, "", &topics.join(",")));
    let mut peer = far.welcome(false, &[]);
    let [_ignored, refused, granted] = [(); 3].map(|()| peer.subscribe());
    peer.answer(&refused, 0x87);
    peer.answer(&granted, 2);
    assert_comes_in(&near, &mut peer, "c");
    for filter in ["a", "b"] {
        let again = peer.subscribe();
        assert_eq!((&*again.filter, again.qos), (filter, 2));
        peer.answer(&again, 2);
    }
    wait_for_links(&near, "bridge", 1);
}

#[test]
fn a_broker_that_hangs_up_on_qos_2_is_asked_for_qos_1() {
    let far = Scripted::new(Version::V311);
    let _near = Gateway::start(&bridge("far", far.address, OLD, IN));
    let asked = [(); 3].map(|()| far.welcome(false, &[]).subscribe().qos);
    assert_eq!(asked, [2, 2, 1]);
}

#[test]
fn a_lost_session_is_subscribed_anew_however_its_connection_ends() {
    let far = Scripted::new(Version::V311);
    let mut near = Gateway::start(&bridge("far", far.address, OLD, IN));
    let subscribe = |near: &Gateway, is_present| {
        let mut peer = far.welcome(is_present, &[]);
        let request = peer.subscribe();
        peer.answer(&request, 2);
        assert_comes_in(near, &mut peer, "a");
    };
    subscribe(&near, false);
    // Before the SUBACK.
    far.welcome(false, &[]).subscribe();
    subscribe(&near, true);
    // Before the CONNACK that would have said so.
    far.hear();
    subscribe(&near, true);
    // With the gateway.
    let mut peer = far.welcome(false, &[]);
    peer.subscribe();
    near.restart();
    subscribe(&near, true);

    // A session that was kept is not subscribed again, which would repeat its retained messages.
    let mut peer = far.welcome(true, &[]);
    peer.send(sure("a", "1").id(1));
    assert!(matches!(peer.recv(), pith_tests::mqtt::Packet::PubAck(_)));
}

#[test]
fn alpn_is_offered() {
    let (far, authority) = (Scripted::new(Version::V5), Authority::new("ours"));
    let ca = authority.cert();
    let tls = format!("tls = {{ ca = {ca:?}, alpn = ['x-amzn-mqtt-ca'] }}");
    let _near = Gateway::start(&bridge("far", far.address, &tls, IN));
    let (mut socket, mut head) = (far.socket(), [0; 5]);
    socket.read_exact(&mut head).unwrap();
    let mut hello = vec![0; u16::from_be_bytes([head[3], head[4]]).into()];
    socket.read_exact(&mut hello).unwrap();
    // Extension 16, and the lengths of the extension, its list and the one name.
    let extension = b"\x00\x10\x00\x11\x00\x0f\x0ex-amzn-mqtt-ca";
    assert!(hello.windows(extension.len()).any(|it| it == extension));
}
