//! Which web pages may speak MQTT over WebSocket.

use pith_tests::prelude::*;

const LISTENER: &str = "[[mqtt.listener]]\nlisten = '127.0.0.1:0'\nwebsocket = true";

/// The return code of the CONNACK.
fn connect_from(gateway: &Gateway, origin: &str, connect: &Connect) -> u8 {
    connect_by(gateway, &gateway.address("ws").to_string(), origin, connect)
}

/// As [`connect_from`], with `host` in the `Host` header.
fn connect_by(gateway: &Gateway, host: &str, origin: &str, connect: &Connect) -> u8 {
    let address = gateway.address("ws");
    let mut socket = BufReader::new(TcpStream::connect(address).unwrap());
    let request = format!(
        "GET / HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}\r\nUpgrade: websocket\r\n\
         Connection: Upgrade\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"
    );
    socket.get_mut().write_all(request.as_bytes()).unwrap();
    socket
        .by_ref()
        .lines()
        .find(|line| line.as_ref().unwrap().is_empty());
    let packet = Packet::from(connect).to_bytes(Version::V311);
    let masked_with_zeros = [0x82, 0x80 | packet.len() as u8, 0, 0, 0, 0];
    socket
        .get_mut()
        .write_all(&[&masked_with_zeros[..], &packet].concat())
        .unwrap();
    let mut answer = [0; 6];
    socket.read_exact(&mut answer).unwrap();
    answer[5]
}

#[test]
fn a_page_whose_own_name_points_at_the_gateway_is_refused_unless_the_name_is_listed() {
    let gateway = Gateway::start(LISTENER);
    let connect = Connect::new(Version::V311, "page").login("any", "thing");
    let hosts = [
        "other.example",
        "OTHER.example.:81",
        "localhost.example",
        "localhost:81",
        "[::1]:81",
    ];
    let codes =
        || hosts.map(|host| connect_by(&gateway, host, &format!("http://{host}"), &connect));
    assert_eq!(codes(), [5, 5, 5, 0, 0]);
    gateway.reconfigure(format!("rest.hosts = ['other.example']\n{LISTENER}"));
    assert_eq!(codes(), [0, 0, 5, 0, 0]);
}

#[test]
fn a_page_on_another_origin_is_refused_on_an_open_gateway_unless_listed() {
    let gateway = Gateway::start(&format!(
        "mqtt.origins = ['https://app.example']\n{LISTENER}"
    ));
    let connect = Connect::new(Version::V311, "page").login("any", "thing");
    let own = format!("http://{}", gateway.address("ws"));
    let origins = [
        &*own,
        "https://app.example",
        "https://other.example",
        "http://127.0.0.1:1",
        "null",
    ];
    assert_eq!(
        origins.map(|origin| connect_from(&gateway, origin, &connect)),
        [0, 0, 5, 5, 5]
    );
    gateway.wait_for_log_where(|line| {
        line["detail"]
            .as_str()
            .is_some_and(|detail| detail.contains("`mqtt.origins`"))
    });
}
