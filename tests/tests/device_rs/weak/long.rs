use pith_device::wire::long::MAX_BODY;
use pith_device::{Code, Event, Message, QoS, Terms, Transport};
use pith_tests::prelude::*;

use crate::messages::{Sample, SampleState};
use crate::rig::*;

fn exchange(gateway: &Gateway, mut rig: Rig, len: usize) {
    let (body, mut client) = (noise(len), gateway.client("other"));
    client.subscribe("photo", 2);
    let seq = rig.send("photo", &body, Terms::None);
    rig.settle();
    rig.expect_published(seq, Code::SUCCESS);
    assert!(rig.progress > 0);
    assert!(rig.device.platform().publishes.is_empty());
    assert!(matches!(&client.drain()[..], [only] if only.payload == body));

    client.publish(Publish::new("firmware", &body).qos(2));
    client.publish(Publish::new("firmware", "end").qos(2));
    assert!(rig.next_message().payload == body);
    assert_eq!(rig.next_message().payload, b"end");
}

fn over(transport: Transport) -> Firmware {
    Firmware {
        transport,
        largest_body: Some(100_000),
        ..Firmware::new(&["firmware"])
    }
}

#[test]
fn a_body_crosses_a_lossy_link_and_a_stream_each_way_once() {
    for (transport, loss) in [(Transport::Datagram, 0.15), (Transport::Stream, 0.0)] {
        for is_sealed in [false, true] {
            let gateway = Gateway::start("");
            let mut rig = Rig::new(&gateway, over(transport).sealed_if(is_sealed, &gateway));
            rig.loss = (loss, loss);
            exchange(&gateway, rig, 100_000);
        }
    }
}

#[test]
fn a_body_crosses_a_serial_line() {
    let (end, _other, path) = cable();
    let gateway = Gateway::start(&format!(
        "[[compact.serial]]\npath = '{path}'\nbaud = 921600\n"
    ));
    let mut rig = Rig::over(end, over(Transport::Serial));
    rig.loss = (0.1, 0.0);
    exchange(&gateway, rig, 6000);
}

#[test]
fn a_typed_message_is_cut_to_fit_a_small_radio() {
    let gateway = Gateway::start("[compact]\nmax_frame_bytes = 51\n");
    let firmware = Firmware {
        frame_limit: 51,
        ..Firmware::new(&["nodes/7/sample"])
    };
    let (mut rig, mut client) = (Rig::new(&gateway, firmware), gateway.client("reader"));
    client.subscribe("nodes/7/sample", 1);
    let sample = Sample {
        count: u64::MAX,
        offset: i64::MIN,
        serial: u64::MAX,
        ratio: 0.5,
        precise: 0.1,
        label: "the north shaft",
        blob: b"12345678",
        state: SampleState::Unlisted(77),
        axes: [-300, 0, 300],
        cells: Default::default(),
        at: 1_700_000_000_000,
    };
    let mut buffer = [0; 128];
    let publish = sample.to_publish(&mut buffer, QoS::AtMostOnce).unwrap();
    assert!(publish.payload.len() > 51);
    rig.device
        .publish_encoded(rig.now(), publish, Terms::None)
        .unwrap();
    assert_eq!(Sample::from_publish(&rig.next_message()), Some(Ok(sample)));
    assert_eq!(client.message().json()["label"], "the north shaft");
}

#[test]
fn a_body_beyond_the_buffer_is_refused_and_holds_nothing_up() {
    let gateway = Gateway::start("");
    let mut rig = Rig::new(&gateway, Firmware::new(&["firmware"]));
    let mut client = gateway.client("writer");
    client.publish(Publish::new("firmware", noise(2 * LARGEST_BODY)).qos(1));
    client.publish(Publish::new("firmware", "next").qos(1));
    assert_eq!(rig.next_message().payload, b"next");
    assert!(rig.bytes_down < 512, "{}", rig.bytes_down);
}

#[test]
fn a_transfer_that_stalls_is_cancelled() {
    let gateway = Gateway::start("");
    let mut firmware = Firmware::new(&[]);
    firmware.patience_ms = Some(300);
    let mut rig = Rig::new(&gateway, firmware);
    let mut client = gateway.client("reader");
    client.subscribe("photo", 1);
    rig.loss = (0.0, 1.0);
    let seq = rig.send("photo", &noise(5000), Terms::None);
    assert_eq!(rig.next_event(), Event::Cancelled { seq });
    assert!(rig.device.platform().publishes.is_empty());

    rig.loss = (0.0, 0.0);
    rig.send("photo", b"next", Terms::None);
    rig.settle();
    assert_eq!(client.message().payload, b"next");
}

#[test]
fn sixteen_mebibytes_go_up_and_come_down() {
    let (gateway, body) = (Gateway::start(""), noise(MAX_BODY));
    let mut firmware = Firmware::new(&["down"]);
    firmware.largest_body = Some(MAX_BODY);
    let mut rig = Rig::new(&gateway, firmware);
    let seq = rig.send("down", &body, Terms::None);
    rig.expect_published(seq, Code::SUCCESS);
    assert!(rig.next_message().payload == body);
}

#[test]
fn a_gateway_that_is_killed_in_mid_transfer_takes_the_message_once() {
    let (mut gateway, body) = (Gateway::start(""), noise(300_000));
    leave_session(&gateway, anonymous("reader"), "up", 2);
    let mut rig = Rig::new(&gateway, Firmware::new(&[]));
    let seq = rig.send("up", &body, Terms::None);
    rig.run_until(|rig| rig.progress > 100_000);
    gateway.restart();
    rig.expect_published(seq, Code::SUCCESS);
    let mut reader = resume(&gateway, anonymous("reader"));
    assert!(reader.message().payload == body && reader.drain().is_empty());
}

#[test]
fn the_schema_and_the_size_limit_apply_to_the_whole() {
    let gateway = Gateway::start("[limits]\npacket_bytes = 5000");
    let mut rig = Rig::new(&gateway, Firmware::new(&[]));
    for (topic, size, code) in [
        ("up", 5001, 0x95),
        ("rooms/7/climate", 2000, 0x99),
        ("up", 5000, 0),
    ] {
        let seq = rig.send(topic, &noise(size), Terms::None);
        rig.expect_published(seq, Code(code));
    }
}

#[test]
fn a_device_that_has_not_announced_long_messages_gets_a_whole_frame() {
    let gateway = Gateway::start("");
    let mut device = gateway.device(compact::Transport::Udp, 7);
    device.subscribe("down", 1);
    (gateway.client("c")).publish(Publish::new("down", noise(2000)).qos(1));
    assert!(device.message().content() == ("down", &noise(2000)[..]));
}
