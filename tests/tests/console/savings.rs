//! The bytes saved, against packets that the tests' own MQTT codec writes.

use crate::support::*;

fn as_mqtt(publish: Publish) -> usize {
    Packet::from(publish).to_bytes(Version::V311).len()
}

fn savings_after(gateway: &Gateway, readings: usize) -> Value {
    gateway.wait_for_metric("pith_compact_readings_total", &[], readings as u64);
    Caller::anonymous(gateway).read("/v1/overview")["savings"].take()
}

#[test]
fn they_are_exact_at_a_low_rate_and_count_what_was_refused() {
    for transport in [Transport::Udp, Transport::Tcp] {
        let gateway = Gateway::start("");
        let frames = [
            Frame::publish(7, 1, 2, 0, "", &[0, 9]),
            Frame::publish(7, 2, 1, 0, "", &climate()),
            Frame::publish(7, 3, 0, 0, "raw", &[0; 300]),
            Frame::publish(7, 4, 1, 1, "a/topic/of/its/own", &climate()),
        ];
        let sent: Vec<u8> = frames.iter().flat_map(Frame::to_bytes).collect();
        let mut device = Device::open(transport, gateway.compact(), 7);
        device.send_bytes(&sent);
        let mqtt = as_mqtt(Publish::new("rooms/7/climate", CLIMATE_JSON))
            + as_mqtt(Publish::new("raw", [0; 300]))
            + as_mqtt(sure("a/topic/of/its/own", CLIMATE_JSON).id(1));
        let exact = json!({"readings": 3, "compact_bytes": sent.len(), "mqtt_json_bytes": mqtt, "is_estimate": false});
        assert_eq!(savings_after(&gateway, 3), exact);
    }
}

#[test]
fn a_flood_is_sampled_and_said_to_be() {
    const BURST: usize = 5000;
    let gateway = Gateway::start("");
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    let frame = |seq| Frame::publish(7, seq as u16, 1, 0, "", &climate()).to_bytes();
    let (mut sent, mut savings) = (0, Value::Null);
    eventually("it is an estimate", || {
        device.send_bytes(&(sent..sent + BURST).flat_map(frame).collect::<Vec<_>>());
        sent += BURST;
        savings = savings_after(&gateway, sent);
        savings["is_estimate"] == true
    });
    let each = as_mqtt(Publish::new("rooms/7/climate", CLIMATE_JSON));
    assert_eq!(savings["mqtt_json_bytes"], sent * each);
    assert_eq!(savings["compact_bytes"], sent * frame(0).len());
}
