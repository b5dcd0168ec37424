//! Device to client, client to device and device to device, over each transport at each QoS.

use crate::support::*;

/// Each way, with a node of its own.
fn ways() -> impl Iterator<Item = (u16, Transport, u8)> {
    let ways = Transport::ALL
        .into_iter()
        .flat_map(|t| [(t, 0), (t, 1), (t, 2)]);
    (1..)
        .zip(ways)
        .map(|(node, (transport, qos))| (node, transport, qos))
}

#[test]
fn a_reading_reaches_an_mqtt_client_at_its_qos() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("reader").subscribed("rooms/+/climate", 2);
    for (node, transport, qos) in ways() {
        Device::open(transport, gateway.compact(), node).publish(CLIMATE, qos, "", &climate(700));
        let message = client.message();
        assert_eq!(message.topic, format!("rooms/{node}/climate"));
        assert_eq!((message.text(), message.qos), (&*climate_json(700), qos));
    }
    assert_eq!(client.drain(), []);
}

#[test]
fn a_json_command_reaches_a_device_as_a_frame() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("operator");
    for (node, transport, qos) in ways() {
        let topic = format!("rooms/{node}/thermostat");
        let mut device = gateway.device(transport, node).subscribed(&topic, 2);
        client.publish(Publish::new(&topic, r#"{ "target": 21.50, "mode": "heat" }"#).qos(qos));
        let frame = device.message();
        assert_eq!(
            frame,
            Frame::publish(node, frame.seq, THERMOSTAT, qos, "", HEAT)
        );
    }
}

#[test]
fn a_device_reaches_another_under_the_senders_topic() {
    let gateway = Gateway::start("");
    for (node, transport, qos) in ways() {
        let topic = format!("rooms/{node}/climate");
        let mut readers: Vec<_> = (1..)
            .zip(Transport::ALL)
            .map(|(hundreds, transport)| {
                let mut reader = gateway.device(transport, node + 100 * hundreds);
                reader.subscribe(&topic, 2);
                reader
            })
            .collect();
        Device::open(transport, gateway.compact(), node).publish(CLIMATE, qos, "", &climate(700));
        for reader in &mut readers {
            let frame = reader.message();
            let expected =
                Frame::publish(reader.node, frame.seq, CLIMATE, qos, &topic, &climate(700));
            assert_eq!(frame, expected);
        }
    }
}

#[test]
fn many_commands_arrive_once_and_in_order() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("operator");
    for (node, transport, qos) in ways().filter(|&(_, _, qos)| qos > 0) {
        let topic = format!("orders/{node}");
        let mut device = gateway.device(transport, node).subscribed(&topic, qos);
        for number in 0..300_u16 {
            client.send(
                Publish::new(&topic, number.to_be_bytes())
                    .qos(qos)
                    .id(node * 300 + number),
            );
        }
        for number in 0..300_u16 {
            assert_eq!(
                device.message().content(),
                (&*topic, &number.to_be_bytes()[..])
            );
        }
        client = gateway.client(&format!("operator-{node}"));
    }
}

#[test]
fn opaque_bytes_pass_untouched_both_ways() {
    let gateway = Gateway::start("");
    let bytes: Vec<u8> = (0..=255).collect();
    let mut client = subscriber(&gateway, "up");
    let mut device = gateway.device(Transport::Udp, 7).subscribed("down", 1);
    device.publish(OPAQUE, 1, "up", &bytes);
    assert_eq!(client.message().payload, bytes);
    client.publish(sure("down", &bytes));
    let frame = device.message();
    assert_eq!((frame.id, frame.content()), (OPAQUE, ("down", &bytes[..])));
    assert_eq!(device.try_publish(OPAQUE, 1, "", &bytes), 0x90);
}

#[test]
fn overlapping_filters_give_a_device_one_copy_at_the_highest_qos_without_a_prefix() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Tcp, 9).subscribed("rooms/#", 0);
    device.subscribe("$where/co2 > 1000/rooms/+/climate", 1);
    let mut room = sensor(&gateway, 7);
    for (co2, qos) in [(1500, 1), (500, 0), (1600, 1)] {
        room.publish(CLIMATE, 2, "", &climate(co2));
        let frame = device.message();
        assert_eq!(frame.content(), ("rooms/7/climate", &climate(co2)[..]));
        assert_eq!(frame.qos, qos);
    }

    assert_eq!(device.unsubscribe("rooms/#"), 0);
    assert_eq!(device.unsubscribe("rooms/#"), 0x11);
    room.publish(CLIMATE, 1, "", &climate(400));
    room.publish(CLIMATE, 1, "", &climate(1700));
    assert_eq!(device.message().content().1, climate(1700));
}

#[test]
fn a_retained_command_follows_the_suback() {
    let gateway = Gateway::start("");
    let command = sure("rooms/7/thermostat", HEAT_JSON).retain();
    gateway.client("operator").publish(command);
    let mut device = gateway.device(Transport::Tcp, 7);
    let subscribe = Frame::subscribe(7, 2, COMMAND, 1);
    device.send(&subscribe);
    assert_eq!(device.recv(), subscribe.answer(Control::SubAck, &[1]));
    assert_eq!(device.message().content(), ("", HEAT));
}
