//! Rows that measure messages a second.

use crate::load::{Load, Outcome, Script};
use crate::recording;
use crate::report::{Report, Series, Target};
use crate::server::Peer;

const PAYLOAD_BYTES: usize = 64;
/// More than can be on their way, so that a loss never passes for the next lap of the script.
const DISTINCT_PAYLOADS: usize = 10_000;
/// Its rate halves with `set_tcp_nodelay`, so that stays off.
const MOSQUITTO: Peer = Peer::Mosquitto("");
const RUMQTTD: Peer = Peer::Rumqttd;
pub const PITH: Peer = Peer::Pith("");
const UNSYNCED: Peer = Peer::Pith("store.sync = 'never'");

pub fn compact(report: &mut Report) {
    let Some(recording) = recording::read() else {
        return;
    };
    let (frames, json) = (recording.as_frames(), recording.as_json());
    compare(
        report,
        [
            (PITH, &frames, None),
            (MOSQUITTO, &json, Some(2.0)),
            (RUMQTTD, &json, Some(2.0)),
        ],
    );
}

pub fn qos_0(report: &mut Report) {
    let load = &plain(10, 1, 0);
    compare(
        report,
        [
            (PITH, load, None),
            (MOSQUITTO, load, Some(6.0)),
            (RUMQTTD, load, Some(3.5)),
        ],
    );
}

pub fn qos_1(report: &mut Report) {
    let load = &plain(10, 1, 1);
    compare(
        report,
        [
            (UNSYNCED, load, None),
            (MOSQUITTO, load, Some(10.0)),
            (RUMQTTD, load, Some(3.0)),
        ],
    );
}

pub fn synced(report: &mut Report) {
    let load = &plain(10, 1, 1);
    compare(report, [(PITH, load, None), (MOSQUITTO, load, Some(2.0))]);
}

pub fn fan_out(report: &mut Report) {
    let load = &plain(1, 20, 0);
    compare(
        report,
        [
            (PITH, load, None),
            (MOSQUITTO, load, None),
            (RUMQTTD, load, Some(1.5)),
        ],
    );
}

pub fn tenfold(report: &mut Report) {
    for (name, peer, publishers, subscribers, qos) in [
        ("qos0", PITH, 10, 1, 0),
        ("qos1", UNSYNCED, 10, 1, 1),
        ("synced", PITH, 10, 1, 1),
        ("fanout", PITH, 1, 20, 0),
    ] {
        let tenfold = |count| if count > 1 { count * 10 } else { count };
        let loads = [
            plain(tenfold(publishers), tenfold(subscribers), qos),
            plain(publishers, subscribers, qos),
        ];
        let [large, usual] = report.turn_about(&loads, |load| load.run(&peer.start()).nanos_each());
        let growth = Series::of(&large, |&cpu| cpu).over(&Series::of(&usual, |&cpu| cpu));
        report.show(
            &format!("{name}, CPU for each at ten times over usual"),
            &growth,
        );
    }
}

pub fn plain(publishers: usize, subscribers: usize, qos: u8) -> Load {
    let script = |publisher| {
        let payloads = (0..DISTINCT_PAYLOADS).map(|it| format!("{it:0PAYLOAD_BYTES$}").into());
        Script::mqtt(&format!("bench/{publisher}"), qos, payloads.collect())
    };
    Load {
        scripts: (0..publishers).map(script).collect(),
        subscribers,
        qos,
    }
}

/// The first side is Pith. Each other one has how many times its rate Pith is to reach.
fn compare<const N: usize>(report: &mut Report, sides: [(Peer, &Load, Option<f64>); N]) {
    if report.is_one_of_two {
        let (pith, load, _) = sides[0];
        return show(report, pith.name(), &[load.run(&pith.start())]);
    }
    let runs = report.turn_about(&sides, |(peer, load, _)| load.run(&peer.start()));
    for ((peer, ..), runs) in sides.iter().zip(&runs) {
        show(report, peer.name(), runs);
    }
    let engine = Series::of(&runs[0], |it| {
        100.0 * it.engine_cpu.div_duration_f64(it.server_cpu)
    });
    report.show("Pith, the engine's thread, % of its CPU", &engine);
    let ours = Series::of(&runs[0], Outcome::rate);
    for ((rival, _, factor), runs) in sides.iter().zip(&runs).skip(1) {
        let label = format!("rate, Pith over {}", rival.name());
        let ratio = ours.over(&Series::of(runs, Outcome::rate));
        match factor {
            Some(factor) => report.judge(&label, &ratio, Target::AtLeast(*factor)),
            None => report.show(&label, &ratio),
        }
    }
}

pub fn show(report: &Report, name: &str, runs: &[Outcome]) {
    let busy = Series::of(runs, |it| it.generator_cpu.div_duration_f64(it.elapsed));
    report.show(
        &format!("{name}, deliveries a second"),
        &Series::of(runs, Outcome::rate),
    );
    report.show(
        &format!("{name}, ns of CPU for each"),
        &Series::of(runs, Outcome::nanos_each),
    );
    report.show(&format!("{name}, cores that the generator took"), &busy);
}
