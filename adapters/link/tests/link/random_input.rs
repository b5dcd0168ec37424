//! Frames of every type in any order, from several places, with the host answering at random.

use pith_link::gateway::Login;
use pith_wire::{Body, Code, Connect, Filters, QoS, Subscriptions};

use crate::bench::{At, Bench, frame_of, message};

#[test]
fn nothing_panics_and_every_connection_closes_once() {
    let bodies = [
        Body::Publish(message(0, b"a")),
        Body::Publish(message(1, b"a")),
        Body::Publish(message(2, b"a")),
        Body::Publish(message(2, b"quota")),
        Body::Connect(Connect::default()),
        Body::Connect(Connect {
            clean_start: true,
            keep_alive_s: 5,
            ..Connect::default()
        }),
        Body::Subscribe(Subscriptions::new(&[("a", QoS::AtMostOnce)])),
        Body::Unsubscribe(Filters::new(&["a"])),
        Body::SubAck(&[0]),
        Body::PubAck(Code::SUCCESS),
        Body::PubRec(Code::SUCCESS),
        Body::PubRec(Code::QUOTA),
        Body::PubRel(Code::SUCCESS),
        Body::PubComp(Code::SUCCESS),
        Body::Ping,
        Body::Pong,
        Body::Disconnect(Code::SUCCESS),
    ];
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new();
        let mut open = [0, 1];
        for _ in 0..500 {
            for id in &mut open {
                *id += 2 * u8::from(bench.host.closed.contains(&At::Tcp(*id)));
            }
            let from = rng
                .choice([At::Udp(0), At::Udp(1), At::Tcp(open[0]), At::Tcp(open[1])])
                .unwrap();
            let (now, node) = (bench.now, rng.u16(..3));
            let Bench { gateway, host, .. } = &mut bench;
            match rng.u8(..20) {
                0..3 => {
                    let login = Login {
                        session_present: rng.bool(),
                        anonymous: rng.bool(),
                    };
                    gateway.finish_login(
                        now,
                        node,
                        rng.choice([Ok(login), Ok(login), Err(Code::BUSY)]).unwrap(),
                        host,
                    );
                }
                3..5 => gateway.finish_request(now, node, vec![0], host),
                5 => gateway.disconnect(now, node, Code::TAKEN_OVER, host),
                6 => drop(gateway.deliver(now, node, message(rng.u8(..3), b"a"), None)),
                7 => drop(bench.wait(rng.u64(..9_000))),
                8 => bench.feed(from, &[rng.u8(..), rng.u8(..), rng.u8(..)]),
                9..11 => {
                    bench.end_batch();
                    bench.settle(rng.bool());
                }
                _ => bench.feed(
                    from,
                    &frame_of(node, rng.u16(1000..1004), rng.choice(bodies).unwrap()),
                ),
            }
        }
        let mut expected = bench.host.closed.clone();
        for peer in open
            .map(At::Tcp)
            .into_iter()
            .filter(|peer| !bench.host.closed.contains(peer))
            .collect::<Vec<_>>()
        {
            bench.gateway.handle_end(peer, &[], &mut bench.host);
            expected.push(peer);
        }
        for node in (0..3).cycle().take(600) {
            bench
                .gateway
                .finish_login(bench.now, node, Err(Code::BUSY), &mut bench.host);
            bench
                .gateway
                .finish_request(bench.now, node, vec![0], &mut bench.host);
        }
        bench.round();
        expected.sort();
        expected.dedup();
        bench.host.closed.sort();
        assert_eq!(bench.host.closed, expected, "seed {seed}");
    }
}
