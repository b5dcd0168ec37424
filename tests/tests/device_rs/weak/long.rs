use pith_device::{Code, Event, Message, QoS, Terms, Transport};
use pith_tests::prelude::*;

use super::rig::*;
use crate::messages::{Sample, SampleState};
use crate::ports::cable;

fn exchange(gateway: &Gateway, mut rig: Rig, len: usize) {
    let (body, mut client) = (noise(len), gateway.client("other"));
    client.subscribe("photo", 2);
    let seq = rig
        .device
        .publish_bytes(rig.now(), "photo", &body, QoS::ExactlyOnce)
        .unwrap();
    rig.settle();
    assert_eq!(
        rig.events.pop(),
        Some(Event::Published {
            seq,
            code: Code::SUCCESS
        })
    );
    assert!(matches!(rig.events[..], [Event::Progress { .. }, ..]));
    assert!(rig.device.platform().publishes.is_empty());
    assert!(matches!(&client.drain()[..], [only] if only.payload == body));

    client.publish(Publish::new("firmware", &body).qos(2));
    client.publish(Publish::new("firmware", "end").qos(2));
    assert!(rig.next_message().payload == body);
    assert_eq!(rig.next_message().payload, b"end");
}

#[test]
fn a_body_crosses_a_lossy_link_each_way_once() {
    for is_sealed in [false, true] {
        let gateway = Gateway::start("");
        let firmware = Firmware::new(&["firmware"]).sealed_if(is_sealed, &gateway);
        let mut rig = Rig::new(&gateway, firmware);
        rig.loss = (0.15, 0.15);
        exchange(&gateway, rig, 12_000);
    }
}

#[test]
fn a_body_crosses_a_stream_and_a_serial_line() {
    let over = |transport| Firmware {
        transport,
        ..Firmware::new(&["firmware"])
    };
    let gateway = Gateway::start("");
    exchange(
        &gateway,
        Rig::new(&gateway, over(Transport::Stream)),
        LARGEST_BODY,
    );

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
    let mut rig = Rig::new(
        &gateway,
        Firmware {
            patience_ms: Some(300),
            ..Firmware::new(&[])
        },
    );
    let mut client = gateway.client("reader");
    client.subscribe("photo", 1);
    rig.loss = (0.0, 1.0);
    let seq = rig
        .device
        .publish_bytes(rig.now(), "photo", &noise(5000), QoS::AtLeastOnce)
        .unwrap();
    assert_eq!(rig.next_event(), Event::Cancelled { seq });
    assert!(rig.device.platform().publishes.is_empty());

    rig.loss = (0.0, 0.0);
    rig.device
        .publish_bytes(rig.now(), "photo", b"next", QoS::AtLeastOnce)
        .unwrap();
    rig.settle();
    assert_eq!(client.message().payload, b"next");
}
