//! The wire vectors, byte for byte, against the running gateway.

use crate::support::*;

fn frame(hex: &Value) -> Frame {
    let frame = Frame::parse(&unhex(hex)).unwrap().0;
    assert_eq!(frame.to_bytes(), unhex(hex));
    frame
}

#[test]
fn each_publish_gives_its_topic_and_json() {
    let vectors = plain_vectors("publish");
    for transport in Transport::ALL {
        let gateway = Gateway::start("");
        let mut client = subscriber(&gateway, "#");
        let mut device = Device::open(transport, gateway.compact(), 7);
        for vector in vectors {
            assert_eq!(device.complete(&frame(&vector["hex"])), 0, "{vector}");
            let message = client.message();
            assert_eq!(message.topic, vector["topic"], "{vector}");
            assert_eq!(message.text(), vector["json"], "{vector}");
        }
        assert_eq!(client.drain(), []);
    }
}

#[test]
fn each_json_reaches_a_device_as_its_payload() {
    let vectors = plain_vectors("publish");
    let gateway = Gateway::start("");
    let mut device = gateway.device(Transport::Tcp, 7).subscribed("#", 1);
    let mut client = gateway.client("sender");
    // JSON cannot say infinity, and an explicit topic belongs to no message.
    let reversible = |vector: &&Value| {
        vector["topic"].as_str().unwrap().contains("/7")
            && !vector["name"].as_str().unwrap().contains("infinity")
    };
    for vector in vectors.iter().filter(reversible) {
        let text = |key: &str| vector[key].as_str().unwrap();
        client.publish(sure(text("topic"), text("json")));
        let (got, expected) = (device.message(), frame(&vector["hex"]));
        assert_eq!((got.id, got.body), (expected.id, expected.body), "{vector}");
    }
}

#[test]
fn each_rejected_frame_gets_its_answer_and_its_reason() {
    let vectors = plain_vectors("rejected");
    for vector in vectors {
        let gateway = Gateway::start("");
        let mut client = subscriber(&gateway, "#");
        let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
        let mut device = sensor(&gateway, 7);
        device.send_bytes(&unhex(&vector["hex"]));
        if !vector["answer"].is_null() {
            assert_eq!(device.recv(), frame(&vector["answer"]), "{vector}");
        }
        let report = rejects.message().json();
        assert_eq!(report["reason"], vector["reason"], "{vector}");
        assert_eq!(report["frame"], vector["hex"], "{vector}");

        // Refused publishes are not remembered, and no other answer comes first.
        let good = Frame::publish(7, 1, CLIMATE, 1, "", &climate(500));
        device.send(&good);
        assert_eq!(device.recv(), good.answer(Control::PubAck, &[]), "{vector}");
        assert_eq!(topics(&client.drain()), ["rooms/7/climate"], "{vector}");
        let reason = [("reason", vector["reason"].as_str().unwrap())];
        gateway.wait_for_metric("pith_rejects_total", &reason, 1);
        assert_eq!(gateway.metric("pith_rejects_total", &[]), 1, "{vector}");
    }
}

#[test]
fn the_control_frames_make_a_session() {
    let vectors = plain_vectors("control");
    let named = |start: &str| {
        let fits = |vector: &&Value| vector["name"].as_str().unwrap().starts_with(start);
        frame(&vectors.iter().find(fits).expect(start)["hex"])
    };

    let gateway = with_ann("pw").config(ALL_TOPICS).start();
    let mut device = sensor(&gateway, 7);
    for (sent, answer) in [
        (named("CONNECT"), "CONNACK to it: accepted"),
        (named("SUBSCRIBE"), "SUBACK"),
        (
            Frame::publish(7, 3, CLIMATE, 1, "", &climate(500)),
            "PUBACK",
        ),
        (Frame::publish(7, 4, THERMOSTAT, 2, "a/b", HEAT), "PUBREC"),
        (named("PUBREL"), "PUBCOMP"),
        (named("PING"), "PONG"),
    ] {
        device.send(&sent);
        assert_eq!(device.recv(), named(answer));
    }
    device.send(&named("DISCONNECT"));
    let ping = Frame::control(7, 7, Control::Ping, &[]);
    assert_eq!(device.ask(&ping, Control::Disconnect), [0x87]);

    let gateway = with_ann("another").start();
    let mut device = sensor(&gateway, 7);
    device.send(&named("CONNECT"));
    assert_eq!(device.recv(), named("CONNACK to it: bad user"));
}
