//! The frames of a wake, against `adapters/vectors.json`.

use pith_wire::wake::{Command, RECEIPT, Receipt, Wake, receipt_body};
use pith_wire::{Body, Code, Envelope, Frame, Keys, Packet, Spelling};
use serde_json::Value;

use crate::forms::{all, bytes, number};

fn each(section: &str, check: impl Fn(&Value, u32)) {
    let vectors = all()["wakes"][section].as_array().unwrap().clone();
    assert!(!vectors.is_empty());
    (vectors.iter()).for_each(|vector| check(vector, number(&vector["counter"])));
}

/// Checks that `body` is written as the vector's two frames, and that they are read as `body`.
fn assert_both_forms(vector: &Value, body: Body, is_up: bool, envelope: Envelope) {
    let (seq, node) = (
        number(&vector["counter"]) as u16,
        number(&vector["node"]) as u16,
    );
    let keys = Keys::derive(&bytes(&all()["master_key"]).try_into().unwrap(), node);
    let key = if is_up { keys.up } else { keys.down };
    let packet = Packet { seq, node, body };
    for (form, spelling) in [
        ("short", Spelling::Short),
        ("sealed", Spelling::Sealed(key, envelope)),
    ] {
        let (expected, mut out, mut scratch) = (bytes(&vector[form]), [0; 64], [0; 64]);
        let len = packet.emit_as(&spelling, &mut out).unwrap();
        assert_eq!(out[..len], expected, "{vector}");

        let mut frame = Frame::parse(&expected).unwrap();
        if form == "sealed" {
            let opened = frame.open(&key, None, &mut scratch).unwrap();
            assert_eq!(opened.1, envelope);
            frame = opened.0;
        }
        match body {
            Body::Command(command) => assert_eq!(frame.command(), Ok(command)),
            _ => assert_eq!(frame.packet(), Ok(packet)),
        }
        for bit in 0..8 * len {
            let mut altered = expected.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            let is_taken = Frame::parse(&altered).is_ok_and(|frame| match form {
                "short" => frame.packet().is_ok() || frame.command().is_ok(),
                _ => frame.open(&key, None, &mut [0; 64]).is_ok(),
            });
            assert!(!is_taken, "{vector}: {form}, bit {bit}");
        }
    }
}

#[test]
fn wakes_read_and_write_as_the_vectors_do() {
    each("wakes", |vector, counter| {
        let payload = bytes(&vector["payload"]);
        let wake = Wake {
            message: number(&vector["id"]) as u16,
            is_confirmed: vector["qos"] == 1,
            topic: vector["topic"].as_str().unwrap(),
            is_batch: vector["batch"] == true,
            payload: &payload,
            receipt: vector["receipt"].as_u64().map(|number| Receipt {
                age: counter - number as u32,
                is_refused: vector["refused"] == true,
            }),
        };
        assert_both_forms(vector, Body::Wake(wake), true, Envelope::Counted(counter));
    });
}

#[test]
fn commands_read_and_write_as_the_vectors_do() {
    each("commands", |vector, counter| {
        let payload = bytes(&vector["payload"]);
        let command = Command {
            age: counter - number(&vector["number"]),
            has_more: vector["more"] == true,
            message: number(&vector["id"]) as u16,
            topic: vector["topic"].as_str().unwrap(),
            payload: &payload,
        };
        let envelope = Envelope::Salted(counter, bytes(&vector["salt"]).try_into().unwrap());
        assert_both_forms(vector, Body::Command(command), false, envelope);
    });
}

#[test]
fn acknowledgements_read_and_write_as_the_vectors_do() {
    each("pubacks", |vector, counter| {
        let body = Body::PubAck(Code(number(&vector["code"]) as u8));
        assert_both_forms(vector, body, false, Envelope::Echo(counter));
    });
    each("receipts", |vector, counter| {
        let (id, body) = (RECEIPT, receipt_body(vector["code"] != 0));
        assert_both_forms(
            vector,
            Body::Extension { id, body },
            true,
            Envelope::Echo(counter),
        );
    });
}
