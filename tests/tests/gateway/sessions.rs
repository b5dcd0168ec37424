//! The session rules of the compact protocol, as they show on a socket.

use crate::support::*;

const NOT_AUTHORIZED: &[u8] = &[0x87];

#[test]
fn a_frame_that_lacks_a_session_gets_disconnect_0x87() {
    let gateway = Gateway::start("");
    for transport in Transport::ALL {
        for frame in [
            Frame::subscribe(7, 1, "rooms/#", 0),
            Frame::control(7, 2, Control::Unsubscribe, &text("rooms/#")),
            Frame::control(7, 3, Control::Ping, &[]),
        ] {
            let mut device = Device::open(transport, gateway.compact(), 7);
            device.send(&frame);
            assert_eq!(
                device.recv(),
                frame.answer(Control::Disconnect, NOT_AUTHORIZED)
            );
        }
    }
}

#[test]
fn without_anonymous_access_a_publish_gets_0x87_and_no_puback() {
    let gateway = Gateway::start("[auth]\nanonymous = false");
    let mut device = sensor(&gateway, 7);
    for qos in [1, 2] {
        let frame = Frame::publish(7, qos.into(), CLIMATE, qos, "", &climate(500));
        device.send(&frame);
        assert_eq!(
            device.recv(),
            frame.answer(Control::Disconnect, NOT_AUTHORIZED)
        );
    }
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn a_refused_connect_is_answered_a_malformed_one_is_not_and_both_close() {
    let gateway = Gateway::start("");
    let future = Frame::control(7, 1, Control::Connect, &[2, 1, 0, 0, 0, 0]);
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    device.send(&future);
    assert_eq!(
        device.expect_close(),
        [future.answer(Control::ConnAck, &[0x84, 0])]
    );

    let malformed = Frame::control(7, 1, Control::Connect, &[1, 1, 0, 9]);
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    device.send(&malformed);
    assert_eq!(device.expect_close(), []);

    let mut carrier = gateway.device(Transport::Tcp, 8);
    carrier.send(&malformed);
    assert_eq!(carrier.ask(&future, Control::ConnAck), [0x84, 0]);
    carrier.ping();
}

#[test]
fn an_unknown_control_type_gets_no_answer() {
    let gateway = Gateway::start("");
    for (node, transport) in (1..).zip(Transport::ALL) {
        let mut device = gateway.device(transport, node);
        let ping = Frame::control(node, 9, Control::Ping, &[]);
        device.send(&Frame {
            id: 9000,
            seq: 8,
            ..ping.clone()
        });
        device.send(&ping);
        assert_eq!(device.recv(), ping.answer(Control::Pong, &[]));
    }
}

#[test]
fn a_late_copy_of_a_clean_connect_keeps_the_subscriptions() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Udp, 7);
    device.subscribe("rooms/7/thermostat", 1);
    assert_eq!(
        device.ask(&Frame::connect(7, 1, true, 3600), Control::ConnAck),
        [0, 0]
    );
    let command = sure("rooms/7/thermostat", HEAT_JSON);
    gateway.client("operator").publish(command);
    assert_eq!(device.message().content(), ("", HEAT));
}

#[test]
fn a_device_that_comes_back_gets_the_command_that_it_missed() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Tcp, 7);
    device.subscribe("rooms/7/thermostat", 1);
    drop(device);
    gateway.wait_for_metric("pith_connections", &[], 0);
    let command = sure("rooms/7/thermostat", HEAT_JSON);
    gateway.client("operator").publish(command);

    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    assert_eq!(device.handshake(false, 3600), [0, 1]);
    assert_eq!(device.message().content(), ("", HEAT));
}

#[test]
fn an_unanswered_delivery_is_repeated_byte_for_byte() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Udp, 7);
    device.subscribe("rooms/7/thermostat", 1);
    let command = sure("rooms/7/thermostat", HEAT_JSON);
    gateway.client("operator").publish(command);
    let first = device.recv();
    assert_eq!(first.content(), ("", HEAT));
    assert_eq!(device.recv(), first);
}

#[test]
fn pubrec_is_repeated_until_pubrel_and_any_pubrel_gets_its_pubcomp() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Udp, 7);
    let frame = Frame::publish(7, 2, CLIMATE, 2, "", &climate(500));
    device.send(&frame);
    assert_eq!(device.recv(), frame.answer(Control::PubRec, &[]));
    assert_eq!(device.recv(), frame.answer(Control::PubRec, &[]));
    for seq in [2, 2, 4000] {
        device.ask(
            &Frame::control(7, seq, Control::PubRel, &[]),
            Control::PubComp,
        );
    }
}

#[test]
fn a_duplicate_is_known_across_a_clean_start() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/#");
    let mut device = gateway.device(Transport::Udp, 7);
    let frame = Frame::publish(7, 100, CLIMATE, 2, "", &climate(500));
    device.complete(&frame);
    assert_eq!(device.handshake(true, 3600), [0, 0]);
    assert_eq!(device.complete(&frame), 0);
    assert_eq!(client.drain().len(), 1);
}

#[test]
fn an_unproven_address_gets_at_most_three_times_what_it_sent() {
    let gateway = Gateway::start("");
    let big = [b'x'; 1000];
    gateway
        .client("operator")
        .publish(sure("big", big).retain());
    let mut device = sensor(&gateway, 7);
    let (connect, subscribe) = (
        Frame::connect(7, 1, true, 60),
        Frame::subscribe(7, 2, "big", 0),
    );
    device.ask(&connect, Control::ConnAck);
    device.ask(&subscribe, Control::SubAck);
    let (sent, answers) = (
        connect.to_bytes().len() + subscribe.to_bytes().len(),
        12 + 11,
    );

    let ping = device.recv();
    assert!(ping.is(Control::Ping), "{ping:?}");
    let mut received = answers + ping.to_bytes().len();
    // A guessed number proves nothing.
    let guess = Frame::control(7, ping.seq.wrapping_add(1000), Control::Pong, &[]);
    device.send(&guess);
    let mut last_ping = ping;
    while let Some(frame) = device.recv_within(Duration::from_millis(700)) {
        assert!(frame.is(Control::Ping), "{frame:?}");
        received += frame.to_bytes().len();
        assert!(
            received <= 3 * (sent + guess.to_bytes().len()),
            "{received}"
        );
        last_ping = frame;
    }
    device.send(&last_ping.answer(Control::Pong, &[]));
    assert_eq!(device.message().content(), ("big", &big[..]));
}

#[test]
fn one_connection_carries_many_nodes() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/+/climate");
    let mut concentrator = Device::open(Transport::Tcp, gateway.compact(), 0);
    for node in 1..=40 {
        concentrator.node = node;
        assert_eq!(concentrator.handshake(true, 3600), [0, 0]);
        concentrator.subscribe(&format!("rooms/{node}/thermostat"), 1);
        concentrator.publish(CLIMATE, 0, "", &climate(500));
        assert_eq!(client.message().topic, format!("rooms/{node}/climate"));
    }
    concentrator.send(&Frame::control(1, 999, Control::Disconnect, &[]));
    for node in [40, 2, 17] {
        client.publish(sure(&format!("rooms/{node}/thermostat"), HEAT_JSON));
        let frame = concentrator.message();
        assert_eq!((frame.node, frame.content()), (node, ("", HEAT)));
    }
}

#[test]
fn frames_may_be_split_anywhere_on_tcp_and_a_bad_crc_closes() {
    let gateway = Gateway::start("");
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    let frame = Frame::publish(7, 1, CLIMATE, 1, "", &climate(500));
    let mut bytes = frame.to_bytes();
    for byte in &bytes {
        device.send_bytes(&[*byte]);
        // Without a pause the gateway would read many bytes at once.
        sleep(Duration::from_millis(2));
    }
    assert_eq!(device.recv(), frame.answer(Control::PubAck, &[]));
    bytes[12] ^= 1;
    device.send_bytes(&bytes);
    assert_eq!(device.expect_close(), []);
    gateway.wait_for_rejects("crc", 1);
}

#[test]
fn a_bad_crc_discards_only_the_rest_of_its_datagram() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/#");
    let mut frames =
        [1, 2, 3].map(|n| Frame::publish(7, n, CLIMATE, 0, "", &climate(n.into())).to_bytes());
    frames[1][12] ^= 1;
    let mut device = sensor(&gateway, 7);
    device.send_bytes(&frames.concat());
    device.publish(CLIMATE, 1, "", &climate(4));
    assert_eq!(texts(&client.drain()), [climate_json(1), climate_json(4)]);
}

#[test]
fn pings_keep_a_session_and_silence_ends_it() {
    let gateway = Gateway::start("");
    let mut devices: Vec<_> = (1..)
        .zip(Transport::ALL)
        .map(|(node, transport)| {
            let mut device = Device::open(transport, gateway.compact(), node);
            assert_eq!(device.handshake(true, 2), [0, 0]);
            device
        })
        .collect();
    let mut last_ping = Instant::now();
    for _ in 0..8 {
        // The pings span more time than the keep-alive allows a silent device.
        sleep(Duration::from_millis(500));
        last_ping = Instant::now();
        devices.iter_mut().for_each(Device::ping);
    }
    devices[1].expect_close();
    assert!(last_ping.elapsed() >= Duration::from_millis(2990));
    node_state(&gateway, 1, |state| state["online"] == false);

    let ping = Frame::control(1, 500, Control::Ping, &[]);
    devices[0].send(&ping);
    // The gateway may first say that the keep-alive lapsed.
    while devices[0].recv() != ping.answer(Control::Disconnect, NOT_AUTHORIZED) {}
}
