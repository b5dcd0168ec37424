//! Faults with frames and schemas that users have met in other brokers.

use crate::support::*;

#[test]
fn fault_01_a_repeated_qos_1_frame_is_acknowledged_twice_and_published_once() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/#");
    for (node, transport) in (1..).zip(Transport::ALL) {
        let mut device = Device::open(transport, gateway.compact(), node);
        let frame = Frame::publish(node, 9, CLIMATE, 1, "", &climate(500));
        // The second copy comes while the first is being stored, the third after it.
        device.send_bytes(&frame.to_bytes().repeat(2));
        assert_eq!(device.recv(), frame.answer(Control::PubAck, &[]));
        assert_eq!(device.recv(), frame.answer(Control::PubAck, &[]));
        assert_eq!(device.complete(&frame), 0);
        assert_eq!(texts(&client.drain()), [climate_json(500)]);
    }
}

#[test]
fn fault_02_a_qos_2_frame_cut_by_a_reconnect_is_published_once() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "rooms/#");
    let frame = Frame::publish(7, 9, CLIMATE, 2, "", &climate(500));
    Device::open(Transport::Tcp, gateway.compact(), 7).send_bytes(&frame.to_bytes()[..12]);

    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    assert!(device.ask(&frame, Control::PubRec).is_empty());
    assert!(device.ask(&frame, Control::PubRec).is_empty());
    device.ask(&frame.answer(Control::PubRel, &[]), Control::PubComp);
    assert_eq!(texts(&client.drain()), [climate_json(500)]);
}

#[test]
fn fault_03_numbers_that_wrap_or_start_again_lose_nothing() {
    for qos in [1, 2] {
        let gateway = Gateway::start("");
        let mut client = subscriber(&gateway, "rooms/#");
        let mut readings = 501..;
        for boot in [&[65_534, 65_535, 0, 1][..], &[0, 1]] {
            let mut device = sensor(&gateway, 7);
            for (&seq, co2) in boot.iter().zip(&mut readings) {
                let frame = Frame::publish(7, seq, CLIMATE, qos, "", &climate(co2));
                assert_eq!(device.complete(&frame), 0);
            }
        }
        let expected: Vec<_> = (501..=506).map(climate_json).collect();
        assert_eq!(texts(&client.drain()), expected);
    }
}

#[test]
fn fault_04_a_udp_session_follows_its_device_to_another_port() {
    let gateway = Gateway::start("");
    let mut before = gateway.device(Transport::Udp, 7);
    before.subscribe("rooms/7/thermostat", 1);

    let mut after = sensor(&gateway, 7);
    after.complete(&Frame::publish(7, 3, CLIMATE, 1, "", &climate(500)));
    let command = sure("rooms/7/thermostat", HEAT_JSON);
    gateway.client("operator").publish(command);
    assert_eq!(after.message().content(), ("", HEAT));
}

#[test]
fn fault_05_an_unknown_message_spares_its_neighbours_in_the_datagram() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let frames = [(1, CLIMATE), (2, 999), (3, CLIMATE)]
        .map(|(seq, id)| Frame::publish(7, seq, id, 0, "", &climate(seq.into())).to_bytes());
    sensor(&gateway, 7).send_bytes(&frames.concat());
    assert_eq!(client.message().text(), climate_json(1));
    assert_eq!(client.message().text(), climate_json(3));
    gateway.wait_for_rejects("unknown_message", 1);
    assert_eq!(client.drain(), []);
}

#[test]
fn fault_06_an_unlisted_enum_value_is_refused_unless_the_enum_is_open() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut device = sensor(&gateway, 7);
    assert_eq!(device.try_publish(THERMOSTAT, 1, "", &[0, 7]), 0x99);
    let detail = rejects.message().json()["detail"].to_string();
    assert!(detail.contains("mode") && detail.contains('7'), "{detail}");

    device.publish(SAMPLE, 1, "", &sample(1, 0.0, 0.0, 7));
    assert_eq!(client.message().json()["state"], 7);
}

#[test]
fn fault_07_the_fields_that_an_older_device_lacks_are_null() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "meters/+");
    let mut flat = subscriber(&gateway, "$where/battery = 0 or battery < 10/meters/+");
    sensor(&gateway, 7).publish(METER, 1, "", &[vec![0], varint(300)].concat());
    let expected = json!({"litres": 300, "pressure": null, "battery": null, "leak": null});
    assert_eq!(client.message().json(), expected);
    assert_eq!(flat.drain(), []);
}

#[test]
fn fault_08_big_integers_keep_every_digit_and_filters_tell_them_apart() {
    let gateway = Gateway::start("");
    let mut device = sensor(&gateway, 7);
    for wanted in [u64::MAX, 9_007_199_254_740_993] {
        let mut clients = ["count", "serial"].map(|field| {
            subscriber(
                &gateway,
                &format!("$where/{field} = {wanted}/nodes/7/sample"),
            )
        });
        for count in [wanted - 1, wanted, wanted.wrapping_add(1)] {
            device.publish(SAMPLE, 1, "", &sample(count, 0.0, 0.0, 0));
        }
        for client in &mut clients {
            let messages = client.drain();
            let start = format!(r#"{{"count":{wanted},"offset":-5,"serial":"{wanted}","#);
            assert_eq!(messages.len(), 1, "{messages:?}");
            assert!(messages[0].text().starts_with(&start), "{messages:?}");
        }
    }
}

#[test]
fn fault_09_nan_and_infinity_are_null_in_valid_json() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "nodes/7/sample");
    let mut device = sensor(&gateway, 7);
    for (ratio, precise) in [(f32::NAN, f64::INFINITY), (f32::NEG_INFINITY, f64::NAN)] {
        device.publish(SAMPLE, 1, "", &sample(1, ratio, precise, 0));
        let json = client.message().json();
        assert_eq!(json.get("ratio"), Some(&Value::Null));
        assert_eq!(json.get("precise"), Some(&Value::Null));
    }
}

#[test]
fn fault_10_two_filters_on_one_topic_live_apart() {
    let (high, low) = ("$where/co2 > 1000/rooms/", "$where/co2 < 600/rooms/");
    let gateway = Gateway::start("");
    let mut publisher = gateway.client("publisher");
    let mut publish = |room: u16, co2| {
        let topic = format!("rooms/{room}/climate");
        publisher.publish(sure(&topic, climate_json(co2)).retain());
    };
    publish(1, 1500);
    publish(2, 500);

    let mut client = gateway.client("two-filters");
    client.subscribe(&format!("{high}+/climate"), 1);
    assert_eq!(topics(&client.drain()), [format!("{high}1/climate")]);
    client.subscribe(&format!("{low}+/climate"), 1);
    assert_eq!(topics(&client.drain()), [format!("{low}2/climate")]);

    publish(3, 1200);
    publish(4, 800);
    publish(5, 400);
    let expected = [format!("{high}3/climate"), format!("{low}5/climate")];
    assert_eq!(topics(&client.drain()), expected);

    assert_eq!(client.unsubscribe(&[&format!("{high}+/climate")]), [0]);
    publish(6, 1200);
    publish(7, 400);
    assert_eq!(topics(&client.drain()), [format!("{low}7/climate")]);
}
