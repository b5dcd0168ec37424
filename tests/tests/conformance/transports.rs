//! MQTT over TCP, TLS and WebSocket.

use std::io::ErrorKind;

use pith_tests::mqtt::{Opcode, WebSocket};

use crate::peer::*;

/// A server with one more listener, and that listener's address.
fn listening(websocket: bool, authority: Option<&Authority>) -> (Peer, SocketAddr) {
    let spare = free_address();
    let mut pith =
        format!("[[mqtt.listener]]\nlisten = \"127.0.0.1:0\"\nwebsocket = {websocket}\n");
    let mut mosquitto = format!("listener {} 127.0.0.1\n", spare.port());
    if websocket {
        mosquitto += "protocol websockets\nsocket_domain ipv4\n";
    }
    if let Some(authority) = authority {
        let identity = authority.issue("localhost");
        let (cert, key) = (identity.cert.display(), identity.key.display());
        pith += &format!("tls = {{ cert = '{cert}', key = '{key}' }}");
        mosquitto += &format!("certfile {cert}\nkeyfile {key}");
    }
    let peer = Peer::configured(&pith, &mosquitto);
    let address = match (&peer, websocket, authority) {
        (Peer::Mosquitto(_), ..) => spare,
        (Peer::Pith(gateway), false, _) => gateway.address("mqtts"),
        (Peer::Pith(gateway), true, None) => gateway.address("ws"),
        (Peer::Pith(gateway), true, Some(_)) => gateway.address("wss"),
    };
    (peer, address)
}

/// Each version and QoS, to and from a plain client, in packets larger than a TLS record.
fn converse(peer: &Peer, endpoint: &Endpoint) {
    let mut plain = peer.subscriber("up", 2);
    let payload: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    for version in Version::ALL {
        let connect = Connect::new(version, "c").will(Publish::new("up", "gone"));
        let mut client = Client::connect(endpoint.clone(), &connect);
        client.subscribe("down", 2);
        for qos in 0..=2 {
            client.publish(Publish::new("up", &payload).qos(qos));
            assert!(plain.message().payload == payload);
            plain.publish(Publish::new("down", &payload).qos(qos));
            assert!(client.message().payload == payload);
        }
        client.ping();
        drop(client);
        assert_eq!(plain.message().text(), "gone");
    }
    let mut client = Client::connect(endpoint.clone(), &Connect::new(V5, "c"));
    client.send_bytes(b"\x36\0");
    assert_eq!(client.expect_close(), Some(0x81));
}

#[test]
fn mqtt_runs_over_tls() {
    let authority = Authority::new("tests");
    let (peer, address) = listening(false, Some(&authority));
    converse(
        &peer,
        &Endpoint::from(address).tls(authority.client_config(None)),
    );
}

#[test]
fn mqtt_runs_over_websocket() {
    let (peer, address) = listening(true, None);
    converse(&peer, &Endpoint::from(address).websocket());
}

#[test]
fn mqtt_runs_over_websocket_over_tls() {
    let authority = Authority::new("tests");
    let (peer, address) = listening(true, Some(&authority));
    let endpoint = Endpoint::from(address).tls(authority.client_config(None));
    converse(&peer, &endpoint.websocket());
}

/// CONNECT, SUBSCRIBE, and a PUBLISH whose length takes two bytes.
fn opening(version: Version) -> Vec<u8> {
    let subscribe = Packet::Subscribe {
        id: 1,
        properties: vec![],
        filters: vec![("t".into(), 0)],
    };
    let connect = Packet::from(&Connect::new(version, "c"));
    let packets = [connect, subscribe, Publish::new("t", [7; 130]).into()];
    packets.map(|packet| packet.to_bytes(version)).concat()
}

#[track_caller]
fn expect_opening_answered(mut client: Client) {
    assert!(matches!(client.recv(), Packet::ConnAck(ack) if ack.code == 0));
    assert!(matches!(client.recv(), Packet::SubAck { id: 1, .. }));
    assert_eq!(client.recv_publish(), Publish::new("t", [7; 130]));
    client.disconnect();
}

#[test]
fn packets_may_arrive_a_byte_at_a_time() {
    each_version(|peer, version| {
        let mut client = peer.open(version);
        for byte in opening(version) {
            client.send_bytes(&[byte]);
            // Without a pause the server would read many at once.
            sleep(Duration::from_millis(1));
        }
        expect_opening_answered(client);
    });
}

fn upgrade(address: SocketAddr, protocols: &str) -> (WebSocket, Option<String>) {
    let stream = Endpoint::from(address).open().unwrap();
    let (websocket, answer) = WebSocket::upgrade(stream, Some(protocols)).unwrap();
    assert_eq!(answer.status, 101);
    (
        websocket,
        answer.header("Sec-WebSocket-Protocol").map(String::from),
    )
}

#[test]
fn the_websocket_subprotocol_is_mqtt() {
    let (_peer, address) = listening(true, None);
    // MQTT 3.1 clients know it by an older name.
    for (offered, chosen) in [
        ("mqtt", "mqtt"),
        ("chat, mqtt", "mqtt"),
        ("mqttv3.1", "mqttv3.1"),
    ] {
        assert_eq!(upgrade(address, offered).1.as_deref(), Some(chosen));
    }
}

#[test]
fn a_websocket_for_another_subprotocol_is_refused() {
    let (_peer, address) = listening(true, None);
    let stream = Endpoint::from(address).open().unwrap();
    let upgraded = WebSocket::upgrade(stream, Some("chat")).is_ok_and(|(_, a)| a.status == 101);
    assert!(!upgraded);
}

#[test]
fn packets_need_not_align_with_websocket_frames() {
    let (_peer, address) = listening(true, None);
    let bytes = opening(V5);
    for size in [1, 2, 7, 25, bytes.len()] {
        let (mut websocket, _) = upgrade(address, "mqtt");
        for chunk in bytes.chunks(size) {
            websocket.send_frame(Opcode::Binary, true, chunk).unwrap();
        }
        expect_opening_answered(Client::over(Box::new(websocket), V5));
    }
}

#[test]
fn a_websocket_message_may_be_fragmented_empty_or_interrupted_by_a_ping() {
    let (_peer, address) = listening(true, None);
    let (mut websocket, _) = upgrade(address, "mqtt");
    let bytes = opening(V311);
    websocket.send_frame(Opcode::Binary, true, b"").unwrap();
    websocket
        .send_frame(Opcode::Binary, false, &bytes[..5])
        .unwrap();
    websocket.send_frame(Opcode::Ping, true, b"there?").unwrap();
    assert_eq!(
        websocket.read_frame().unwrap(),
        (Opcode::Pong, b"there?".into())
    );
    websocket
        .send_frame(Opcode::Continuation, true, &bytes[5..])
        .unwrap();
    expect_opening_answered(Client::over(Box::new(websocket), V311));
}

#[test]
fn a_websocket_text_frame_ends_the_connection() {
    let (peer, address) = listening(true, None);
    let mut watcher = peer.subscriber("t", 0);
    let (mut websocket, _) = upgrade(address, "mqtt");
    let connect = Packet::from(&Connect::new(V311, "c")).to_bytes(V311);
    websocket
        .send_frame(Opcode::Binary, true, &connect)
        .unwrap();
    assert_eq!(
        websocket.read_frame().unwrap(),
        (Opcode::Binary, vec![0x20, 2, 0, 0])
    );

    // This packet is valid both as MQTT and as UTF-8.
    let publish = Packet::from(Publish::new("t", "x")).to_bytes(V311);
    websocket.send_frame(Opcode::Text, true, &publish).unwrap();
    assert_eq!(watcher.drain(), NOTHING);
    assert_eq!(Client::over(Box::new(websocket), V311).try_recv(), None);
    assert_eq!(watcher.drain(), NOTHING);
}

#[test]
fn plain_mqtt_on_a_tls_or_websocket_port_is_turned_away() {
    let authority = Authority::new("tests");
    for (websocket, authority) in [(false, Some(&authority)), (true, None)] {
        let (peer, address) = listening(websocket, authority);
        let mut stream = Endpoint::from(address).open().unwrap();
        stream.write_all(&opening(V311)).unwrap();
        let mut answer = Vec::new();
        let end = stream
            .read_to_end(&mut answer)
            .map_err(|error| error.kind());
        assert!(
            matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)),
            "{end:?}"
        );
        assert_ne!(answer.first(), Some(&0x20), "a CONNACK");
        peer.client(V5, "other").ping();
    }
}
