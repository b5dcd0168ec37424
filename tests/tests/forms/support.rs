//! Datagrams sent one by one, and the commands that act as node 7.

pub use pith_tests::prelude::*;

pub fn socket() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(10)))
        .unwrap();
    socket
}

/// Sends each datagram once the gateway has counted the one before.
pub fn send_each(gateway: &Gateway, datagrams: impl IntoIterator<Item = Vec<u8>>) -> UdpSocket {
    let received = || gateway.metric("pith_frames_received_total", &[("transport", "udp")]);
    let (socket, before) = (socket(), received());
    for (sent, bytes) in (1..).zip(datagrams) {
        socket.send_to(&bytes, gateway.compact()).unwrap();
        eventually("the frame is counted", || received() >= before + sent);
    }
    socket
}

/// Every way to cut a frame, and one way to alter each of its bytes.
pub fn damaged(frame: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let altered = (0..frame.len()).map(|at| {
        let mut bytes = frame.to_vec();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    (1..frame.len())
        .map(|len| frame[..len].to_vec())
        .chain(altered)
}

/// `pith pub` or `pith sub`, which keeps its counters in the gateway's folder.
pub fn device(gateway: &Gateway, verb: &str, url: &str, node: &str) -> Command {
    as_device(gateway, url, &format!("{verb} --node {node}"))
}

pub fn publish_one(gateway: &Gateway, url: &str, options: &[&str]) -> Command {
    let mut command = device(gateway, "pub", url, "7");
    command
        .args(["--message", "room_climate", "--json", READING])
        .args(options);
    command
}
