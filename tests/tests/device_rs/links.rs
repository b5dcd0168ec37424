//! Streams and serial lines, split and damaged.

use pith_device::wire::{Body, Packet};
use pith_device::{Code, Connect, Event, Outcome, Publish, QoS, Settings, Terms, Transport};

use crate::support::*;

fn frame(seq: u16, body: Body) -> Vec<u8> {
    let mut out = [0; 512];
    let len = Packet { seq, node: 7, body }.emit(&mut out).unwrap();
    out[..len].to_vec()
}

fn command(seq: u16, payload: &[u8]) -> Vec<u8> {
    let (message, qos, topic) = (0, QoS::AtMostOnce, "t");
    frame(
        seq,
        Body::Publish(Publish {
            message,
            qos,
            topic,
            payload,
        }),
    )
}

fn on_line(frame: &[u8]) -> Vec<u8> {
    [cobs::encode_vec(frame), vec![0]].concat()
}

fn connected(transport: Transport) -> (Unit, Sent) {
    let mut settings = Settings::new(7, transport);
    settings.protocol.session = Some(Connect::default());
    let (mut device, sent) = unit(settings, 0);
    device.poll(0, |_| {});
    let mut accepted = connack(0);
    if transport == Transport::Serial {
        accepted = on_line(&accepted);
    }
    device.receive(0, &accepted, |_| {}).unwrap();
    assert!(device.is_connected());
    sent.take();
    (device, sent)
}

fn connack(seq: u16) -> Vec<u8> {
    frame(
        seq,
        Body::ConnAck {
            code: Code::SUCCESS,
            session_present: false,
            long_messages: false,
        },
    )
}

/// The numbers of the messages that arrive.
fn heard(transport: Transport, bytes: &[u8], piece: usize) -> Vec<u16> {
    let (mut device, _) = connected(transport);
    let mut numbers = Vec::new();
    for piece in bytes.chunks(piece) {
        let note = |event: Event| {
            if let Event::Message { frame, .. } = event {
                numbers.push(frame.seq());
            }
        };
        device.receive(0, piece, note).unwrap();
    }
    numbers
}

#[test]
fn frames_arrive_however_they_are_split() {
    let frames = || (0..5).map(|seq| command(seq, &vec![0; 28 * usize::from(seq)]));
    let stream: Vec<_> = frames().flatten().collect();
    let line: Vec<_> = frames().flat_map(|frame| on_line(&frame)).collect();
    for piece in 1..=line.len() {
        assert_eq!(heard(Transport::Stream, &stream, piece), [0, 1, 2, 3, 4]);
        assert_eq!(heard(Transport::Serial, &line, piece), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn damage_on_a_line_loses_only_its_frame_and_never_frees_one_carried_inside() {
    let inner = command(99, b"inner");
    let cargo = [&inner[..], &[0], &on_line(&inner)].concat();
    let [before, outer, after] =
        [command(1, b""), command(2, &cargo), command(3, b"")].map(|frame| on_line(&frame));
    let last = outer.len() - 1;
    let mut damaged = vec![on_line(&command(2, &[7; 300]))];
    for at in 0..last {
        damaged.push(outer[at + 1..].to_vec());
        damaged.push([&outer[..at], &outer[at + 1..]].concat());
        damaged.push([&outer[..at], &[0x55], &outer[at..]].concat());
        for bit in 0..8 {
            damaged.push([&outer[..at], &[outer[at] ^ 1 << bit], &outer[at + 1..]].concat());
        }
    }
    for outer in damaged {
        let line = [&before[..], &outer, &after].concat();
        assert_eq!(heard(Transport::Serial, &line, 7), [1, 3], "{outer:02x?}");
    }
}

#[test]
fn a_broken_stream_is_reopened_with_backoff_and_loses_nothing() {
    let (mut device, sent) = connected(Transport::Stream);
    assert!(device.receive(0, &command(1, &[0; 200]), |_| {}).is_err());
    let waits = [0; 4].map(|now| device.link_lost(now));
    assert!(waits.is_sorted() && waits[3] >= 4 * waits[0], "{waits:?}");
    let seq = device.publish(1, &CLIMATE, QoS::AtLeastOnce).unwrap();
    device.poll(5000, |_| {});
    assert_eq!((sent.take().len(), device.wake_at()), (0, None));

    device.link_opened(5000);
    let number = |frame: &[u8]| u16::from_be_bytes([frame[2], frame[3]]);
    let accepted = connack(number(&sent.take()[0]));
    device.receive(5000, &accepted, |_| {}).unwrap();
    assert_eq!(number(&sent.take()[0]), seq);
}

#[test]
fn a_deadline_is_kept_while_the_link_is_lost() {
    for session in [None, Some(Connect::default())] {
        let mut settings = Settings::new(7, Transport::Stream);
        settings.protocol.session = session;
        let (mut device, sent) = unit(settings, 0);
        let terms = Terms::Deadline { seconds: 30 };
        let seq = device
            .publish_with(0, &CLIMATE, QoS::AtLeastOnce, terms)
            .unwrap();
        device.link_lost(1);
        sent.take();
        assert_eq!(device.wake_at(), Some(30_000));
        device.poll(29_999, |event| panic!("{event:?}"));
        let (outcome, mut told) = (Outcome::Expired, 0);
        device.poll(30_000, |event| {
            assert_eq!(event, Event::Outcome { seq, outcome });
            told += 1;
        });
        assert_eq!((told, device.wake_at(), sent.take().len()), (1, None, 0));
        assert!(device.is_idle());
    }
}

#[test]
fn a_device_on_a_battery_may_have_frames_of_11_bytes_and_a_keep_alive_of_a_day() {
    const DAY_S: u32 = 86_400;
    let mut settings = Settings::new(7, Transport::Datagram);
    settings.protocol.link = settings.protocol.link.limited_to(11);
    settings.protocol.short = true;
    let (mut device, sent) = unit(settings, 0);
    let reading = |payload| Publish {
        message: 1,
        qos: QoS::AtMostOnce,
        topic: "",
        payload,
    };
    assert!((device.publish_encoded(0, reading(&[0; 6]), Terms::None)).is_err());
    (device.publish_encoded(0, reading(&[0; 5]), Terms::None)).unwrap();
    assert_eq!(sent.take().concat().len(), 11);

    let mut settings = Settings::new(7, Transport::Datagram);
    settings.protocol.session = Some(Connect {
        keep_alive_s: DAY_S,
        ..Connect::default()
    });
    let (mut device, _) = unit(settings, 0);
    device.poll(0, |_| {});
    device.receive(0, &connack(0), |_| {}).unwrap();
    assert_eq!(device.wake_at(), Some(1000 * u64::from(DAY_S)));
}
