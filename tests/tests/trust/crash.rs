//! `kill -9` at random moments, under publishers and subscribers of every kind.
//!
//! `CRASH_ROUNDS` sets the number of kills and `CRASH_SEED` their moments.

use std::sync::atomic::{AtomicBool, Ordering};

use pith_tests::actors::{Actor, Event, Link, Protocol, Publisher, Subscriber};
use pith_tests::compact::Transport::{Tcp, Udp};
use pith_tests::mqtt::Version::{V5, V311};
use pith_tests::prelude::*;

/// Each round lasts up to one of these. The gateway writes QoS 1 progress behind once a second,
/// so some must be longer than that.
const ROUND_MS: [u64; 4] = [100, 400, 400, 2000];
const LONGEST_STAY_MS: u64 = 2000;
/// Over UDP a number rests for two minutes, so a long backlog can run out of them.
const NUMBERS_REST: Duration = Duration::from_secs(120);
const NUMBERS_THAT_LAST: u64 = 20_000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Runs an actor until `is_done`, or until its connection ends.
fn run<A: Actor>(actor: &mut A, mut link: Link, mut is_done: impl FnMut(&A) -> bool) -> Option<()> {
    let mut heard = Instant::now();
    while !is_done(actor) {
        for event in link.exchange()? {
            if !matches!(event, Event::Silence) {
                heard = Instant::now();
            }
            actor.handle(event, &mut link);
        }
        actor.act(&mut link);
        let (count, last) = link.deliveries;
        let may_rest = link.is_udp() && count > NUMBERS_THAT_LAST;
        assert!(
            heard.elapsed() < PATIENCE + NUMBERS_REST * may_rest.into(),
            "stuck after {count} deliveries, the last as {last}: {actor:?}"
        );
    }
    Some(())
}

/// Most stay until the kill; some hang up before it, and come back to a backlog.
fn join_round<'scope, A: Actor>(
    scope: &'scope thread::Scope<'scope, '_>,
    actors: &'scope mut [A],
    gateway: &Gateway,
    random: &mut Rng,
    killed: &'scope AtomicBool,
) {
    for actor in actors {
        let link = actor.connect(gateway.into()).expect("the gateway listens");
        let leaves = Instant::now() + Duration::from_millis(random.u64(..LONGEST_STAY_MS));
        let is_done = move |_: &A| killed.load(Ordering::Relaxed) || Instant::now() > leaves;
        scope.spawn(move || run(actor, link, is_done));
    }
}

#[track_caller]
fn complete<A: Actor>(actors: &mut [A], gateway: &Gateway, is_done: impl Fn(&A) -> bool + Sync) {
    thread::scope(|scope| {
        for actor in actors {
            let link = actor.connect(gateway.into()).expect("the gateway listens");
            scope.spawn(|| run(actor, link, &is_done).expect("the connection stays open"));
        }
    });
}

#[test]
fn kills_lose_nothing_acknowledged_double_nothing_at_qos_2_and_keep_order() {
    let (rounds, seed) = (setting("CRASH_ROUNDS", 10), setting("CRASH_SEED", 1));
    let mut random = Rng::with_seed(seed);
    let mut gateway = Gateway::start("");
    let protocols = [
        Protocol::Mqtt(V5),
        Protocol::Mqtt(V311),
        Protocol::Compact(Udp),
        Protocol::Compact(Tcp),
    ];
    let kinds = || protocols.into_iter().flat_map(|it| [(it, 1), (it, 2)]);
    let mut publishers: Vec<_> = (1..)
        .zip(kinds())
        .map(|(node, (protocol, qos))| Publisher::new(protocol, node, qos, random.fork()))
        .collect();
    let mut subscribers: Vec<_> = (101..)
        .zip(kinds())
        .map(|(node, (protocol, qos))| Subscriber::new(&gateway, protocol, node, qos))
        .collect();

    // However slow the machine, every publisher has something acknowledged before the last kill.
    let mut kills = 0;
    while kills < rounds || publishers.iter().any(|it| it.acknowledged == 0) {
        assert!(kills < rounds + 50, "nothing is acknowledged");
        let killed = AtomicBool::new(false);
        thread::scope(|scope| {
            join_round(scope, &mut subscribers, &gateway, &mut random, &killed);
            join_round(scope, &mut publishers, &gateway, &mut random, &killed);
            let longest = random.choice(ROUND_MS).unwrap();
            // The kill is to come at a random moment.
            thread::sleep(Duration::from_millis(random.u64(..longest)));
            gateway.kill();
            killed.store(true, Ordering::Relaxed);
        });
        gateway.restart();
        kills += 1;
    }

    // Each ends with one new message, behind which no late copy can hide.
    publishers.iter_mut().for_each(Publisher::finish);
    complete(&mut publishers, &gateway, Publisher::is_finished);
    let sent = (publishers.iter().map(|it| (it.node, it.acknowledged))).collect();
    println!("seed {seed}: {kills} kills; acknowledged, by publisher: {sent:?}");
    complete(&mut subscribers, &gateway, |it| it.received == sent);
}
