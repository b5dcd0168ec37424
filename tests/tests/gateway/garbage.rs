//! Any bytes on any port cost no other client a message.

use std::net::Shutdown;

use crate::support::*;

const ROUNDS: u64 = 150;

fn noise(random: &mut Rng, most: usize) -> Vec<u8> {
    (0..random.usize(..=most)).map(|_| random.u8(..)).collect()
}

fn damaged(random: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
    }
    bytes
}

/// A frame with a right CRC, so that its random body gets past the envelope.
fn sealed_noise(random: &mut Rng) -> Vec<u8> {
    let frame = Frame {
        seq: random.u16(..),
        node: random.u16(100..104),
        id: random
            .choice([random.clone().u16(0..16), METER, SAMPLE])
            .unwrap(),
        qos: random.u8(0..4),
        body: [vec![random.u8(0..2)], noise(random, 24)].concat(),
    };
    frame.to_bytes()
}

/// Sends the bytes on a new connection, and waits until the gateway has closed it.
fn pour(address: SocketAddr, bytes: &[u8]) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The gateway may hang up at any point.
    let _ = stream
        .write_all(bytes)
        .and_then(|()| stream.shutdown(Shutdown::Write));
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(
            error.kind(),
            std::io::ErrorKind::ConnectionReset,
            "{bytes:02x?}"
        );
    }
}

#[test]
fn garbage_on_every_port_costs_no_other_client_a_message() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/7/climate");
    let mut reader = gateway.device(Transport::Udp, 8);
    reader.subscribe("rooms/7/climate", 1);
    let mut room = gateway.device(Transport::Tcp, 7);
    let mut vandal = sensor(&gateway, 100);
    let _stalled = [gateway.mqtt(), gateway.compact(), gateway.http()].map(|address| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&[0x10]).unwrap();
        stream
    });

    let mut random = Rng::with_seed(2);
    for round in 0..ROUNDS {
        let version = random.choice(Version::ALL).unwrap();
        let connect = Packet::from(&Connect::new(version, "vandal")).to_bytes(version);
        let publish = sure("meters/100", r#"{"litres":1}"#).id(1);
        let publish = damaged(&mut random, Packet::from(publish).to_bytes(version));
        pour(gateway.mqtt(), &noise(&mut random, 200));
        pour(gateway.mqtt(), &damaged(&mut random, connect.clone()));
        pour(gateway.mqtt(), &[connect, publish].concat());
        pour(
            gateway.http(),
            &damaged(&mut random, b"GET /healthz HTTP/1.1\r\n\r\n".into()),
        );
        pour(gateway.compact(), &noise(&mut random, 200));
        let frames: Vec<u8> = (0..8).flat_map(|_| sealed_noise(&mut random)).collect();
        pour(gateway.compact(), &frames);
        vandal.send_bytes(&frames);
        vandal.send_bytes(&noise(&mut random, 1400));

        room.publish(CLIMATE, 1, "", &climate(round));
        assert_eq!(client.message().text(), climate_json(round));
        assert_eq!(reader.message().content().1, climate(round));
    }
    assert_eq!(client.drain(), []);
    assert_eq!(http::get(gateway.http(), "/healthz").status, 200);
    for reason in ["length", "malformed", "schema", "unknown_message"] {
        assert!(gateway.rejects(reason) > 0, "{reason}");
    }
}

#[test]
fn a_flood_of_rejects_is_counted_whole_and_reported_in_part() {
    let gateway = Gateway::start("");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    device.send_bytes(
        &Frame::publish(7, 1, 999, 0, "", &[])
            .to_bytes()
            .repeat(20_000),
    );
    gateway.wait_for_rejects("unknown_message", 20_000);
    assert_eq!(rejects.message().json()["reason"], "unknown_message");
    assert!(rejects.drain().len() < 5_000);
    assert!(gateway.log().len() < 5_000);
}
