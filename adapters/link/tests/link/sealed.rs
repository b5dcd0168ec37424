//! The gateway's end with a node that has a key.

use pith_link::gateway::Fault;
use pith_wire::{Body, Code, Envelope, Error, Filters, Frame, Keys, Packet, Spelling};

use crate::bench::{At, Bench, NODE, message, publish};

const MASTER: [u8; 16] = [3; 16];
const HERE: At = At::Udp(1);

fn bench() -> Bench {
    let mut bench = Bench::new();
    bench.host.key = Some(MASTER);
    bench
}

fn sealed(counter: u32, qos: u8, payload: &str) -> Vec<u8> {
    counted(counter, Body::Publish(message(qos, payload.as_bytes())))
}

fn counted(counter: u32, body: Body) -> Vec<u8> {
    let packet = Packet {
        seq: counter as u16,
        node: NODE,
        body,
    };
    let spelling = Spelling::Sealed(Keys::derive(&MASTER, NODE).up, Envelope::Counted(counter));
    let mut bytes = vec![0; packet.len_as(&spelling).unwrap()];
    packet.emit_as(&spelling, &mut bytes).unwrap();
    bytes
}

/// Ends the oldest batch, and gives the code of its PUBACK.
fn settle(bench: &mut Bench, stored: bool) -> Option<Code> {
    bench.gateway.settle(bench.now, stored, &mut bench.host);
    let (_, bytes) = bench.host.sent.pop()?;
    let (key, frame) = (
        Keys::derive(&MASTER, NODE).down,
        Frame::parse(&bytes).unwrap(),
    );
    match frame
        .open(&key, None, &mut [])
        .unwrap()
        .0
        .packet()
        .unwrap()
        .body
    {
        Body::PubAck(code) => Some(code),
        other => panic!("{other:?}"),
    }
}

fn ask(bench: &mut Bench, frame: &[u8]) -> Option<Code> {
    bench.feed(HERE, frame);
    bench.end_batch();
    settle(bench, true)
}

#[test]
fn a_repeat_is_answered_and_not_published_however_late_and_across_a_restart() {
    let mut bench = bench();
    for _ in 0..3 {
        assert_eq!(ask(&mut bench, &sealed(5, 1, "a")), Some(Code::SUCCESS));
        assert_eq!(ask(&mut bench, &sealed(6, 0, "b")), None);
        bench.now += 86_400_000;
        bench.restart();
    }
    assert_eq!(bench.host.admitted, ["a", "b"]);
}

#[test]
fn a_request_older_than_a_lost_sessions_connect_gets_a_disconnect_that_the_device_heeds() {
    let mut bench = bench();
    assert_eq!(ask(&mut bench, &sealed(9, 1, "a")), Some(Code::SUCCESS));
    bench.restart();
    bench.feed(HERE, &counted(5, Body::Unsubscribe(Filters::new(&["t"]))));
    bench.end_batch();
    bench.gateway.settle(bench.now, true, &mut bench.host);
    let (_, bytes) = bench.host.sent.pop().unwrap();
    let key = Keys::derive(&MASTER, NODE).down;
    let (frame, envelope) = Frame::parse(&bytes)
        .unwrap()
        .open(&key, None, &mut [])
        .unwrap();
    assert_eq!(
        frame.packet().unwrap().body,
        Body::Disconnect(Code::NOT_AUTHORIZED)
    );
    assert_eq!(envelope, Envelope::Echo(9));
}

#[test]
fn any_higher_counter_is_taken_and_1024_are_told_apart() {
    let mut bench = bench();
    let top = u32::MAX - 1;
    ask(&mut bench, &sealed(top - 1024, 0, "first"));
    ask(&mut bench, &sealed(top, 0, "top"));
    bench.restart();
    assert_eq!(
        ask(&mut bench, &sealed(top - 1023, 1, "late")),
        Some(Code::SUCCESS)
    );
    assert_eq!(
        ask(&mut bench, &sealed(top - 1024, 1, "old")),
        Some(Code::COUNTER_SPENT)
    );
    assert_eq!(bench.host.admitted, ["first", "top", "late"]);
}

#[test]
fn a_publish_whose_write_failed_is_taken_again_though_a_later_write_succeeded() {
    for restarts in [false, true] {
        let mut bench = bench();
        for (counter, text) in [(1, "a"), (2, "b")] {
            bench.feed(HERE, &sealed(counter, 1, text));
            bench.end_batch();
        }
        bench.host.spent.remove(0);
        assert_eq!(settle(&mut bench, false), Some(Code::QUOTA));
        assert_eq!(settle(&mut bench, true), Some(Code::SUCCESS));
        if restarts {
            bench.restart();
        }
        ask(&mut bench, &sealed(1, 1, "a"));
        ask(&mut bench, &sealed(2, 1, "b"));
        assert_eq!(bench.host.admitted, ["a", "b", "a"]);
    }
}

#[test]
fn a_key_that_comes_back_still_has_its_spent_counters() {
    let mut bench = bench();
    for key in [MASTER, [4; 16], MASTER] {
        bench.host.key = Some(key);
        ask(&mut bench, &sealed(0, 0, "a"));
    }
    assert_eq!(bench.host.admitted, ["a"]);
    let faults: Vec<_> = bench.host.faults.iter().map(|it| it.0).collect();
    assert_eq!(faults, [Fault::Wire(Error::Tag), Fault::Replay]);
}

#[test]
fn a_clear_frame_of_the_node_gets_no_further() {
    let mut bench = bench();
    assert_eq!(bench.ask(HERE, &publish(1, 1, "a")), ["Disconnect 1 0x87"]);
    assert_eq!(
        bench.ask(HERE, &crate::bench::connect(2, 0)),
        ["ConnAck 2 0x87"]
    );
    assert!(bench.host.admitted.is_empty() && bench.host.logins == 0);
    assert_eq!(bench.host.faults[1], (Fault::Wire(Error::Unsealed), None));
}
