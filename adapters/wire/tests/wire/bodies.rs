use pith_wire::{Body, Error, Filters, Frame, MAX_FRAME, Packet, Publish, QoS, crc};

/// A frame with a right length and CRC around any body.
fn frame(kind: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = [body.len() as u16 + 10, 1, 7, kind]
        .map(u16::to_be_bytes)
        .concat();
    bytes.extend(body);
    bytes.extend(crc(&bytes).to_be_bytes());
    bytes
}

const fn control(id: u16) -> u16 {
    id << 2 | 3
}

#[test]
fn the_crc_has_its_check_value() {
    assert_eq!(crc(b"123456789"), 0x29B1);
}

#[test]
fn malformed_bodies_say_what_is_wrong() {
    for (kind, body, message) in [
        (4, "", "in the topic, the bytes end inside a varint"),
        (4, "0561", "the topic runs past the end of the frame"),
        (4, "01ff", "the topic is not UTF-8"),
        (
            control(1),
            "02",
            "the protocol version is 2, but only 1 is known",
        ),
        (
            control(1),
            "01008080808010000000",
            "the keep-alive overflows 32 bits",
        ),
        (
            control(1),
            "0100000000",
            "in the password, the bytes end inside a varint",
        ),
        (control(2), "00", "the flags byte is missing"),
        (control(3), "000000", "2 bytes are left over after the end"),
        (
            control(7),
            "",
            "in the filter, the bytes end inside a varint",
        ),
        (control(7), "016100016203", "the QoS is above 2"),
        (control(7), "0161", "the QoS is missing"),
        (control(8), "", "the code is missing"),
        (control(11), "0000", "2 bytes are left over after the end"),
    ] {
        let bytes = frame(kind, &hex::decode(body).unwrap());
        let error = Frame::parse(&bytes).unwrap().packet().unwrap_err();
        assert_eq!(
            (error.to_string().as_str(), error.reason()),
            (message, "malformed")
        );
    }
}

#[test]
fn unknown_flags_and_types_are_left_for_extensions() {
    let bytes = frame(control(1), &[1, 0xE0, 0, 0, 0, 0]);
    assert_eq!(
        Frame::parse(&bytes).unwrap().packet().unwrap().body,
        Body::Connect(Default::default())
    );
    let bytes = frame(control(16), &[9]);
    assert_eq!(
        Frame::parse(&bytes).unwrap().packet().unwrap().body,
        Body::Extension { id: 16, body: &[9] }
    );
}

#[test]
fn an_unsubscribe_lists_its_filters() {
    let packet = Packet {
        seq: 1,
        node: 7,
        body: Body::Unsubscribe(Filters::new(&["a", "b/#"])),
    };
    let mut out = [0; 32];
    let len = packet.emit(&mut out).unwrap();
    assert_eq!(out[..len], frame(control(9), b"\x01a\x03b/#"));
}

#[test]
fn whatever_parses_is_emitted_with_the_same_meaning() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let body: Vec<u8> = (0..rng.usize(..8))
            .map(|_| rng.choice([0, 0, 1, 1, 2, 0x61, 0x80, 0xFF]).unwrap())
            .collect();
        let bytes = frame(rng.u16(..72), &body);
        let Ok(packet) = Frame::parse(&bytes).unwrap().packet() else {
            continue;
        };
        let mut out = [0; 32];
        let len = packet.emit(&mut out).unwrap();
        assert_eq!(Frame::parse(&out[..len]).unwrap().packet(), Ok(packet));
        parsed += 1;
    }
    assert!(parsed > 2_000, "only {parsed} bodies were valid");
}

#[test]
fn what_does_not_fit_is_not_emitted() {
    let payload = vec![0; MAX_FRAME];
    let emit = |message, len, room| {
        let publish = Publish {
            message,
            qos: QoS::AtMostOnce,
            topic: "",
            payload: &payload[..len],
        };
        Packet {
            seq: 0,
            node: 1,
            body: Body::Publish(publish),
        }
        .emit(&mut vec![0; room])
    };
    assert_eq!(emit(1, MAX_FRAME - 11, 40_000), Ok(MAX_FRAME));
    assert_eq!(
        emit(1, MAX_FRAME - 10, 40_000),
        Err(Error::TooLong {
            len: MAX_FRAME + 1,
            limit: MAX_FRAME
        })
    );
    assert_eq!(emit(1, 1, 11), Err(Error::TooLong { len: 12, limit: 11 }));
    assert_eq!(emit(0x4000, 1, 20), Err(Error::MessageId(0x4000)));
}
