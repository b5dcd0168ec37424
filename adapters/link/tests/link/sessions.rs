//! Sessions at the gateway: logins, addresses, keep-alive and deliveries.

use pith_link::SendError;
use pith_link::gateway::Fault;
use pith_wire::{Body, Code, Connect, Filters, QoS, Subscriptions, crc};

use crate::bench::{At, Bench, NODE, NOTHING, connect, frame, frame_of, message, publish};

const UDP: At = At::Udp(1);
const TCP: At = At::Tcp(1);
const SUBSCRIBE: Body = Body::Subscribe(Subscriptions::new(&[("a", QoS::AtLeastOnce)]));

fn deliver(bench: &mut Bench, qos: u8, size: usize) -> Result<u16, SendError> {
    bench
        .gateway
        .deliver(bench.now, NODE, message(qos, &vec![0; size]), None)
}

#[test]
fn a_frame_that_lacks_a_session_gets_disconnect() {
    let mut bench = Bench::new();
    bench.host.needs_login = true;
    for bytes in [
        publish(3, 0, "a"),
        publish(3, 2, "a"),
        frame(3, Body::Ping),
        frame(3, SUBSCRIBE),
    ] {
        assert_eq!(bench.ask(UDP, &bytes), ["Disconnect 3 0x87"]);
    }
    assert_eq!(
        bench.ask(UDP, &frame(3, Body::PubRel(Code::SUCCESS))),
        ["PubComp 3"]
    );
    assert_eq!(
        bench.ask(UDP, &frame(3, Body::Disconnect(Code::SUCCESS))),
        NOTHING
    );
    assert_eq!(
        bench.ask(UDP, &frame(3, Body::Extension { id: 16, body: &[] })),
        NOTHING
    );
    assert!(bench.host.admitted.is_empty());
}

#[test]
fn only_an_anonymous_session_follows_its_node() {
    for (needs_login, answer, home) in [
        (false, "Pong 2", At::Udp(2)),
        (true, "Disconnect 2 0x87", UDP),
    ] {
        let mut bench = Bench::new();
        bench.host.needs_login = needs_login;
        bench.connect(UDP, 0);
        assert_eq!(bench.ask(At::Udp(2), &frame(2, Body::Ping)), [answer]);
        deliver(&mut bench, 1, 1).unwrap();
        bench.gateway.transmit(0, &mut bench.host);
        assert_eq!(bench.host.sent[0].0, home);
    }
}

#[test]
fn a_copy_of_a_connect_changes_only_the_address() {
    let mut bench = Bench::new();
    bench.host.needs_login = true;
    bench.connect(UDP, 0);
    bench.feed(UDP, &connect(2, 0));
    bench.grant(NODE);
    assert_eq!(bench.ask(At::Udp(2), &connect(1, 0)), ["ConnAck 1"]);
    assert_eq!(bench.ask(At::Udp(2), &frame(3, Body::Ping)), ["Pong 3"]);
    assert_eq!(bench.host.logins, 2);
    bench.wait(60_000);
    assert_eq!(bench.ask(UDP, &connect(1, 0)), NOTHING);
    assert_eq!(bench.host.logins, 3);
}

#[test]
fn a_copy_of_another_clients_connect_needs_a_login() {
    let mut bench = Bench::new();
    bench.connect(UDP, 0);
    bench.feed(
        At::Udp(2),
        &frame(
            2,
            Body::Connect(Connect {
                user: "ann",
                password: "pw",
                ..Connect::default()
            }),
        ),
    );
    bench.grant(NODE);
    assert_eq!(bench.ask(UDP, &connect(1, 0)), NOTHING);
    assert_eq!(bench.host.logins, 3);
}

#[test]
fn frames_wait_for_their_own_login_and_no_other() {
    let mut bench = Bench::new();
    let other_node = frame_of(8, 9, Body::Publish(message(1, b"other")));
    let bytes = [
        connect(1, 0),
        frame(2, SUBSCRIBE),
        publish(3, 1, "own"),
        other_node,
    ]
    .concat();
    assert_eq!(bench.ask(TCP, &bytes), ["PubAck 9"]);
    bench.gateway.handle_end(TCP, &[], &mut bench.host);
    assert_eq!(bench.grant(NODE), ["ConnAck 1"]);
    assert!(bench.host.closed.is_empty());
    bench
        .gateway
        .finish_request(0, NODE, vec![1], &mut bench.host);
    assert_eq!(bench.round(), ["SubAck 2", "PubAck 3"]);
    assert_eq!((&bench.host.closed[..], bench.host.ended), (&[TCP][..], 1));
}

#[test]
fn what_waits_for_a_login_is_bounded() {
    let flood = publish(2, 0, &"x".repeat(1013)).repeat(300);
    let mut bench = Bench::new();
    bench.feed(TCP, &[&connect(1, 0)[..], &flood].concat());
    assert!(!bench.gateway.may_read(TCP));
    bench.grant(NODE);
    assert!(bench.gateway.may_read(TCP));
    assert_eq!(bench.host.admitted.len(), 300);

    let mut bench = Bench::new();
    bench.feed(UDP, &[&connect(1, 0)[..], &flood].concat());
    bench.grant(NODE);
    assert_eq!(bench.host.admitted.len(), 64);
    assert_eq!(bench.host.faults, vec![(Fault::TooManyHeld, None); 236]);
}

#[test]
fn a_refused_connect_closes_a_connection_without_other_sessions() {
    for (has_other, closed) in [(false, vec![TCP]), (true, vec![])] {
        let mut bench = Bench::new();
        if has_other {
            bench.feed(TCP, &frame_of(8, 1, Body::Connect(Connect::default())));
            bench.grant(8);
        }
        bench.feed(TCP, &connect(1, 0));
        bench
            .gateway
            .finish_login(0, NODE, Err(Code::BAD_LOGIN), &mut bench.host);
        assert_eq!(bench.round(), ["ConnAck 1 0x86"]);
        assert_eq!(bench.host.closed, closed);
    }
}

#[test]
fn a_malformed_connect_gets_no_answer_and_another_version_does() {
    for (at, byte, answer) in [(11, 9, &[][..]), (8, 2, &["ConnAck 1 0x84"])] {
        let mut bytes = connect(1, 0);
        bytes[at] = byte;
        bytes.truncate(bytes.len() - 2);
        bytes.extend(crc(&bytes).to_be_bytes());
        let mut bench = Bench::new();
        assert_eq!(bench.ask(TCP, &bytes), answer);
        assert_eq!(bench.host.closed, [TCP]);
    }
}

#[test]
fn no_flipped_bit_shows_a_password_in_a_report() {
    let login = Connect {
        user: "ann",
        password: "secret",
        ..Connect::default()
    };
    let bytes = [
        publish(1, 0, "a"),
        frame(2, Body::Connect(login)),
        publish(3, 0, "b"),
    ]
    .concat();
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let mut bench = Bench::new();
        bench.feed(UDP, &damaged);
        let [(_, Some(shown))] = &bench.host.faults[..] else {
            panic!("{:?}", bench.host.faults)
        };
        assert!(
            !shown
                .windows(3)
                .any(|part| part == b"sec" || part == b"ret"),
            "bit {bit}"
        );
    }
}

#[test]
fn keep_alive_lapses_at_one_and_a_half_times() {
    let mut bench = Bench::new();
    bench.connect(UDP, 10);
    bench.wait(14_999);
    assert_eq!(bench.ask(UDP, &frame(2, Body::Ping)), ["Pong 2"]);
    bench.wait(15_000);
    assert_eq!(bench.ask(UDP, &frame(3, Body::Ping)), ["Disconnect 3 0x87"]);
}

#[test]
fn deliveries_follow_the_suback_and_a_late_copy_is_not_applied() {
    let mut bench = Bench::new();
    bench.connect(UDP, 0);
    bench.feed(UDP, &frame(2, SUBSCRIBE));
    deliver(&mut bench, 0, 1).unwrap();
    assert_eq!(bench.round(), NOTHING);
    bench
        .gateway
        .finish_request(0, NODE, vec![1], &mut bench.host);
    bench.gateway.transmit(0, &mut bench.host);
    assert_eq!(bench.round(), ["SubAck 2", "Publish 1000"]);
    bench.feed(UDP, &frame(3, Body::Unsubscribe(Filters::new(&["a"]))));
    bench
        .gateway
        .finish_request(0, NODE, vec![0], &mut bench.host);
    assert_eq!(
        bench.ask(UDP, &frame(2, SUBSCRIBE)),
        ["UnsubAck 3", "SubAck 2"]
    );
    assert_eq!(bench.host.requests, 2);
}

#[test]
fn an_unproven_address_gets_pings_up_to_three_times_its_bytes() {
    let mut bench = Bench::new();
    // 16 bytes, which pay for the CONNACK's 12 and three PINGs.
    bench.connect(UDP, 0);
    deliver(&mut bench, 0, 500).unwrap();
    assert_eq!(
        [bench.round(), bench.wait(100_000)].concat(),
        ["Ping 1000"; 3]
    );
    assert_eq!(bench.ask(UDP, &frame(999, Body::Pong)), ["Ping 1000"]);
    assert_eq!(bench.ask(UDP, &frame(1000, Body::Pong)), ["Publish 1000"]);
}

#[test]
fn a_stalled_stream_takes_a_bounded_amount() {
    let mut bench = Bench::new();
    bench.connect(TCP, 0);
    bench.host.is_stalled = true;
    let taken = (0..1000)
        .take_while(|_| deliver(&mut bench, 0, 1007).is_ok())
        .count();
    assert_eq!((taken, bench.round().len()), (64, 0));
    bench.host.is_stalled = false;
    bench.gateway.handle_writable(TCP);
    assert_eq!(bench.round().len(), 64);
    assert!(matches!(
        deliver(&mut bench, 0, 40_000),
        Err(SendError::Frame(_))
    ));
}

#[test]
fn new_deliveries_wait_for_repeated_ones_and_avoid_their_numbers() {
    let mut bench = Bench::new();
    bench.connect(TCP, 0);
    bench.gateway.release(0, NODE, 998).unwrap();
    bench
        .gateway
        .deliver(0, NODE, message(1, b"a"), Some(999))
        .unwrap();
    assert_eq!(deliver(&mut bench, 1, 1), Err(SendError::Busy));
    assert_eq!(bench.round(), ["PubRel 998", "Publish 999"]);
    bench.ask(
        TCP,
        &[
            frame(998, Body::PubComp(Code::SUCCESS)),
            frame(999, Body::PubAck(Code::SUCCESS)),
        ]
        .concat(),
    );
    assert!(deliver(&mut bench, 1, 1).unwrap() > 999 + 512);
}

#[test]
fn a_refusal_reaches_the_publishes_held_behind_a_subscribe() {
    for (payload, stored) in [("quota", true), ("a", false)] {
        let mut bench = Bench::new();
        bench.connect(UDP, 0);
        bench.feed(
            UDP,
            &[
                publish(2, 1, payload),
                frame(3, SUBSCRIBE),
                publish(4, 1, "b"),
            ]
            .concat(),
        );
        bench.end_batch();
        assert_eq!(bench.settle(stored), ["PubAck 2 0x97"]);
        bench
            .gateway
            .finish_request(0, NODE, vec![1], &mut bench.host);
        assert_eq!(bench.round(), ["SubAck 3", "PubAck 4 0x97"]);
    }
}
