//! Devices and a gateway in virtual time, on a network and machines that fail.

mod broker;
mod network;
mod tap;
mod unit;
mod wakes;
mod world;

use network::Transport;
use pith_wire::Form;
use world::World;

/// A rule that a run breaks on purpose, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    None,
    RecordsNotStored,
    AnswerBeforeStoring,
    FailedWriteAcknowledged,
    NewNumbersForRepeats,
    NoCheckpoint,
    ShortWindow,
    ManyDatagramsAtOnce,
    CounterNotStored,
}

/// `PITH_SIMULATION_RUNS` asks for more.
fn runs() -> u64 {
    std::env::var("PITH_SIMULATION_RUNS").map_or(40, |runs| runs.parse().expect("a number of runs"))
}

/// The devices of the other forms also send batches.
fn holds_on(transport: Transport) {
    for (form, runs) in [
        (Form::Plain, runs()),
        (Form::Short, runs() / 2),
        (Form::Sealed, runs() / 4),
    ] {
        for seed in 0..runs {
            if let Err(violation) = World::new(seed, transport, form, Sabotage::None).run() {
                panic!("{form:?}, seed {seed}: {violation}");
            }
        }
    }
}

#[test]
fn over_udp_nothing_is_lost_doubled_or_reordered() {
    holds_on(Transport::Datagrams);
}

#[test]
fn over_tcp_nothing_is_lost_doubled_or_reordered() {
    holds_on(Transport::Stream);
}

#[test]
fn each_broken_rule_is_noticed() {
    for (form, sabotage, symptom) in [
        (Form::Plain, Sabotage::RecordsNotStored, "up: QoS 2 twice"),
        (Form::Plain, Sabotage::AnswerBeforeStoring, "up: lost"),
        (Form::Plain, Sabotage::FailedWriteAcknowledged, "up: lost"),
        (
            Form::Plain,
            Sabotage::NewNumbersForRepeats,
            "down: QoS 2 twice",
        ),
        (Form::Plain, Sabotage::NoCheckpoint, "down: QoS 2 twice"),
        (Form::Plain, Sabotage::ShortWindow, "QoS 2 twice"),
        (Form::Plain, Sabotage::ManyDatagramsAtOnce, "out of order"),
        (Form::Sealed, Sabotage::RecordsNotStored, "up: replayed"),
        (Form::Sealed, Sabotage::CounterNotStored, "nonce reused"),
    ] {
        let shows = |seed| {
            World::new(seed, Transport::Datagrams, form, sabotage)
                .run()
                .is_err_and(|found| found.contains(symptom))
        };
        assert!((0..40).any(shows), "{sabotage:?} never gave \"{symptom}\"");
    }
}
