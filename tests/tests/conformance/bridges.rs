//! Mosquitto's bridge connections.

use crate::peer::*;

#[test]
fn a_bridge_is_never_echoed_to() {
    let peer = Peer::start();
    for version in [V31, V311] {
        let mut bridge = peer.connect(&Connect::new(version, "bridge").bridge());
        bridge.subscribe("t", 1);
        let mut local = peer.subscriber("t", 1);
        bridge.publish(sure("t", "from afar"));
        local.publish(sure("t", "from here"));
        assert_eq!(texts(&bridge.drain_after(&mut local)), ["from here"]);
        assert_eq!(texts(&local.drain()), ["from afar", "from here"]);
    }
}

#[test]
fn a_bridge_sees_the_retain_flag_as_published() {
    let peer = Peer::start();
    let mut bridge = peer.connect(&Connect::new(V311, "bridge").bridge());
    bridge.subscribe("t", 0);
    let mut local = peer.client(V5, "local");
    let sent = [Publish::new("t", "1").retain(), Publish::new("t", "2")];
    sent.iter()
        .for_each(|publish| local.publish(publish.clone()));
    assert_eq!(bridge.drain_after(&mut local), sent);
}

/// Publishes until a message has crossed from one side to the other.
fn wait_for_crossing(from: &mut Client, to: &mut Client) {
    eventually("the bridge is up", || {
        from.publish(sure("probe", ""));
        !to.drain().is_empty()
    });
}

#[test]
fn a_real_mosquitto_bridges_both_ways_without_echo() {
    for protocol in ["mqttv31", "mqttv311", "mqttv50"] {
        let peer = Peer::start();
        let far = Mosquitto::start(&format!(
            "connection site\naddress {}\nbridge_protocol_version {protocol}\n\
             remote_clientid site\ntopic site/# both 2\ntopic probe in 1",
            peer.address()
        ));
        let mut here = peer.client(V5, "here");
        let mut there = Client::connect(far.address, &Connect::new(V5, "there"));
        // The bridge subscribes in order, so the probe's crossing vouches for `site/#` too.
        there.subscribe("probe", 1);
        wait_for_crossing(&mut here, &mut there);
        here.publish(sure("probe", "last"));
        while there.message().text() != "last" {}

        here.subscribe("site/#", 2);
        there.subscribe("site/#", 2);
        for qos in 0..=2 {
            // An echo of either would cross ahead of the next message that goes its way.
            here.publish(Publish::new("site/down", qos.to_string()).qos(qos).retain());
            for client in [&mut here, &mut there] {
                let got = client.message();
                assert_eq!(
                    (got.topic.as_str(), got.qos),
                    ("site/down", qos),
                    "{protocol}"
                );
            }
            there.publish(Publish::new("site/up", qos.to_string()).qos(qos).retain());
            for client in [&mut here, &mut there] {
                let got = client.message();
                assert_eq!(
                    (got.topic.as_str(), got.qos),
                    ("site/up", qos),
                    "{protocol}"
                );
            }
        }
        here.publish(Publish::new("site/end", "").qos(2));
        for client in [&mut here, &mut there] {
            assert_eq!(client.messages_until("site/end"), NOTHING, "{protocol}");
            // Both sides retained both topics.
            client.subscribe("site/#", 2);
            assert_eq!(texts(&client.drain()), ["2", "2"], "{protocol}");
        }
    }
}
