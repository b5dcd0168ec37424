//! One device's long message to another, over a seeded link in virtual time.

use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::long::{receiver, sender};

const BODY: usize = 256 * 1024;
const IP_AND_UDP: u64 = 28;

#[derive(Clone)]
struct Path {
    loss_percent: u8,
    bits_per_s: u64,
    delay_ms: u64,
    /// Up to this much is added, which reorders; a twentieth of the datagrams then come twice.
    jitter_ms: u64,
    outage_ms: Range<u64>,
}

const FAST: Path = Path {
    loss_percent: 20,
    bits_per_s: 1_000_000,
    delay_ms: 50,
    jitter_ms: 0,
    outage_ms: 0..0,
};

/// Returns the bytes sent both ways, and the milliseconds taken.
fn transfer(mut ends: [Agent; 2], size: usize, path: &Path, seed: u64) -> (usize, u64) {
    let (body, mut rng, start) = (noise(size), Rng::with_seed(seed), ends[0].now);
    assert_eq!(ends[0].try_long(2, "t", &body), OK);
    let (mut now, mut total, mut count) = (0, 0, 0);
    let (mut busy_until, mut flying) = ([0; 2], BTreeMap::new());
    while !ends[0].is_idle() {
        assert!(now < 3_600_000, "seed {seed}");
        let wait = ends[0].poll(0);
        for from in 0..2 {
            for datagram in ends[from].take_sent() {
                total += datagram.len();
                let airtime = (datagram.len() as u64 + IP_AND_UDP) * 8000 / path.bits_per_s;
                busy_until[from] = now.max(busy_until[from]) + airtime;
                for _ in 0..1 + u8::from(path.jitter_ms > 0 && rng.u8(..20) == 0) {
                    let at = busy_until[from] + path.delay_ms + rng.u64(..=path.jitter_ms);
                    count += 1;
                    if rng.u8(..100) >= path.loss_percent && !path.outage_ms.contains(&at) {
                        flying.insert((at, count), (1 - from, datagram.clone()));
                    }
                }
            }
        }
        now += u64::from(wait);
        let arrival = flying.first_entry().filter(|next| next.key().0 <= now);
        now = arrival.as_ref().map_or(now, |next| next.key().0);
        ends.iter_mut()
            .for_each(|end| end.now = start.wrapping_add(now as u32));
        if let Some((to, datagram)) = arrival.map(|next| next.remove()) {
            ends[to].receive(&datagram);
        }
    }
    assert_eq!(ends[0].codes(Published), [(2, 0)], "seed {seed}");
    assert_eq!(ends[1].events.len(), 1, "seed {seed}");
    assert!(ends[1].events[0].payload == body, "seed {seed}");
    (total, now)
}

fn mean(path: &Path, of: fn((usize, u64)) -> f64) -> f64 {
    let runs = (0..4).map(|seed| transfer([sender(UDP), receiver(UDP)], BODY, path, seed));
    runs.map(of).sum::<f64>() / 4.0
}

#[test]
fn at_a_fifth_lost_a_body_costs_at_most_1_45_times_its_size() {
    let cost = mean(&FAST, |(bytes, _)| bytes as f64 / BODY as f64);
    println!("cost: {cost:.3}");
    assert!(cost <= 1.45, "{cost}");
}

#[test]
fn a_body_fills_70_percent_of_a_slow_lossy_link() {
    let slow = Path {
        loss_percent: 10,
        bits_per_s: 9600,
        delay_ms: 600,
        ..FAST
    };
    let share = mean(&slow, |(_, ms)| BODY as f64 * 8000.0 / 9600.0 / ms as f64);
    println!("share: {share:.3}");
    assert!(share >= 0.7, "{share}");
}

#[test]
fn a_transfer_resumes_where_an_outage_stopped_it() {
    let path = Path {
        loss_percent: 0,
        outage_ms: 1500..600_000,
        ..FAST
    };
    let (bytes, ms) = transfer([sender(UDP), receiver(UDP)], BODY, &path, 0);
    assert!(
        ms > 600_000 && bytes < BODY * 115 / 100,
        "{bytes} in {ms} ms"
    );
}

#[test]
fn a_sender_keeps_to_its_rate() {
    let mut capped = Agent::new(UDP);
    capped.all(&["connect 0 1", "sender 1000"]);
    capped.accept(2);
    let (_, ms) = transfer(
        [capped, receiver(UDP)],
        20_480,
        &Path {
            loss_percent: 0,
            ..FAST
        },
        0,
    );
    assert!((20_000..22_000).contains(&ms), "{ms}");
}

#[test]
fn any_body_arrives_once_through_loss_reordering_and_small_buffers() {
    let path = Path {
        loss_percent: 30,
        jitter_ms: 200,
        ..FAST
    };
    let sizes = [1, 22, 23, 511, 512, 513, 1024, 7000];
    for (seed, size) in (0..).zip(sizes.repeat(3)) {
        let [up, down] = [[40, 18], [64, 64], [2048, 2048]][seed as usize / sizes.len()];
        let ends = [
            sender(Setup {
                transmit: up,
                ..UDP
            }),
            receiver(Setup {
                transmit: down,
                ..UDP
            }),
        ];
        transfer(ends, size, &path, seed);
    }
}
