//! Faults among three servers and three gateways, under load at QoS 1 and 2.
//!
//! `FAILOVER_ROUNDS` makes it a timed run, for an idle machine: each fault comes that many times,
//! lasts longer and meets more load, and delivery must resume within 15 s.

mod load;
mod site;

use pith_tests::prelude::*;

use self::load::Load;
use self::site::{LOG, SIZE, STATE, Site};

const RESUMES_WITHIN: Duration = Duration::from_secs(15);
/// Longer than a lease, and than an election.
const TIMED_FAULT: Duration = Duration::from_secs(20);
/// Longer than a gateway goes on without a quorum before it starts itself again.
const LONG_OUTAGE: Duration = Duration::from_secs(45);

fn timed_rounds() -> Option<usize> {
    let rounds = std::env::var("FAILOVER_ROUNDS").ok()?;
    Some(rounds.parse().expect("FAILOVER_ROUNDS is a number"))
}

/// `round` makes the fault and mends it, and gives the time that delivery took to resume.
fn under_load(fault: &str, round: impl Fn(&mut Site, &Load, usize) -> Duration) {
    let mut site = Site::start();
    let longest_pause_ms = timed_rounds().map_or(300, |_| 60);
    let load = Load::start(&site.gateways, longest_pause_ms);
    let rounds = 0..timed_rounds().unwrap_or(1);
    let pauses: Vec<_> = rounds.map(|it| round(&mut site, &load, it)).collect();
    let (stored, refused) = load.finish();
    println!("{fault}: resumed after {pauses:.1?}; {stored} messages delivered, {refused} refused");
    let is_in_time = pauses.iter().all(|&pause| pause <= RESUMES_WITHIN);
    assert!(is_in_time || timed_rounds().is_none(), "{pauses:.1?}");
}

/// Delivery must go on while the fault lasts, and after it is mended. Gives the longest pause.
#[track_caller]
fn outlast(load: &Load, mend: impl FnOnce()) -> Duration {
    let began = Instant::now();
    load.wait_for_new_messages();
    if timed_rounds().is_some() {
        // A timed fault has a fixed length, and a fixed time to recover in.
        sleep(TIMED_FAULT.saturating_sub(began.elapsed()));
        load.wait_for_new_messages();
    }
    mend();
    if timed_rounds().is_some() {
        sleep(TIMED_FAULT / 2);
    }
    load.wait_for_new_messages();
    load.take_longest_pause()
}

/// A gateway that is starting itself again does not answer at all.
fn is_ready(gateway: &Gateway) -> bool {
    http::try_get(gateway.http(), "/readyz").is_some_and(|answer| answer.status == 200)
}

#[track_caller]
fn wait_for_readiness(gateways: &[Gateway], expected: bool) {
    let all_agree = || gateways.iter().all(|it| is_ready(it) == expected);
    assert!(
        holds_within(2 * LONG_OUTAGE, all_agree),
        "readiness is not {expected}"
    );
}

#[test]
fn a_gateway_is_killed() {
    under_load("a gateway killed", |site, load, round| {
        let victim = round % SIZE;
        site.gateways[victim].kill();
        load.set_up(victim, false);
        outlast(load, || {
            site.gateways[victim].restart();
            load.set_up(victim, true);
        })
    });
}

#[test]
#[ignore = "long: `make failover` runs it"]
fn a_gateway_freezes_and_wakes_after_the_others_took_its_clients() {
    under_load("a gateway frozen", |site, load, round| {
        let victim = round % SIZE;
        site.gateways[victim].process().freeze();
        load.set_up(victim, false);
        outlast(load, || {
            site.gateways[victim].process().thaw();
            load.set_up(victim, true);
        })
    });
}

fn kill_leader(stream: &str, site: &mut Site, load: &Load) -> Duration {
    let leader = site.nats.leader(stream);
    let server = &mut site.nats.servers[leader];
    server.process.kill();
    outlast(load, || server.restart())
}

#[test]
fn the_leader_of_the_log_is_killed() {
    under_load("the log's leader killed", |site, load, _| {
        kill_leader(LOG, site, load)
    });
}

#[test]
#[ignore = "long: `make failover` runs it"]
fn the_leader_of_the_state_is_killed() {
    under_load("the state's leader killed", |site, load, _| {
        kill_leader(STATE, site, load)
    });
}

/// The log's leader first, then the state's, then the server after the log's leader.
fn victim(site: &Site, round: usize) -> usize {
    match round % 3 {
        0 => site.nats.leader(LOG),
        1 => site.nats.leader(STATE),
        _ => (site.nats.leader(LOG) + 1) % SIZE,
    }
}

#[test]
fn a_server_is_cut_off_from_the_others() {
    under_load("a server cut off", |site, load, round| {
        let victim = victim(site, round);
        site.cut_off(victim, true);
        outlast(load, || site.cut_off(victim, false))
    });
}

#[test]
#[ignore = "long: `make failover` runs it"]
fn a_server_freezes() {
    under_load("a server frozen", |site, load, round| {
        let process = &site.nats.servers[victim(site, round)].process;
        process.freeze();
        outlast(load, || process.thaw())
    });
}

/// Leaves only the log's leader, which alone could be tempted to answer. Gives the time from the
/// others' return until delivery resumes.
fn lose_quorum(site: &mut Site, load: &Load, at_least: Duration) -> Duration {
    let leader = site.nats.leader(LOG);
    let others = [1, 2].map(|step| (leader + step) % SIZE);
    for other in others {
        site.nats.servers[other].process.kill();
    }
    let (began, sent) = (Instant::now(), load.sent());
    wait_for_readiness(&site.gateways, false);
    // The length of the outage is what is tested.
    sleep(at_least.saturating_sub(began.elapsed()));
    assert!(!site.gateways.iter().any(is_ready));
    assert_ne!(load.sent(), sent, "nothing was sent without a quorum");
    for (publisher, acknowledged) in load.acknowledged() {
        assert!(acknowledged <= sent[&publisher], "a false acknowledgement");
    }

    for other in others {
        site.nats.servers[other].restart();
    }
    let returned = Instant::now();
    load.wait_for_new_messages();
    let resumed = returned.elapsed();
    wait_for_readiness(&site.gateways, true);
    resumed
}

#[test]
fn without_a_quorum_nothing_is_acknowledged_and_the_gateways_recover() {
    under_load("the quorum lost", |site, load, round| {
        lose_quorum(site, load, Duration::from_secs(7) * round as u32)
    });
}

#[test]
#[ignore = "long: `make failover` runs it"]
fn the_gateways_recover_from_a_long_loss_of_the_quorum() {
    under_load("the quorum lost for long", |site, load, _| {
        lose_quorum(site, load, LONG_OUTAGE)
    });
}
