//! Pith and its peers, turn about under one load generator. `docs/performance.md` has the method.
//!
//! A row is a function that measures and prints; to add one, name it in [`ROWS`].

mod baseline;
mod cluster;
mod datagrams;
mod filters;
mod history;
mod load;
mod matching;
mod memory;
mod one_by_one;
mod recording;
mod report;
mod scale;
mod server;
mod throughput;

use std::process::ExitCode;

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::report::Report;

struct Row {
    name: &'static str,
    title: &'static str,
    run: fn(&mut Report),
}

const ROWS: &[Row] = &[
    Row {
        name: "compact",
        title: "frames over TCP to one JSON subscriber; Mosquitto passes the same JSON",
        run: throughput::compact,
    },
    Row {
        name: "qos0",
        title: "MQTT at QoS 0, 10 publishers to 1 subscriber",
        run: throughput::qos_0,
    },
    Row {
        name: "qos1",
        title: "the same at QoS 1, with sync = \"never\"",
        run: throughput::qos_1,
    },
    Row {
        name: "synced",
        title: "the same with sync = \"always\"; Mosquitto stores nothing",
        run: throughput::synced,
    },
    Row {
        name: "fanout",
        title: "MQTT at QoS 0, 1 publisher to 20 subscribers",
        run: throughput::fan_out,
    },
    Row {
        name: "tenfold",
        title: "those four rows with ten times the clients",
        run: throughput::tenfold,
    },
    Row {
        name: "udp",
        title: "frames over UDP, one a datagram, as fast as one thread sends",
        run: datagrams::flood,
    },
    Row {
        name: "pairs",
        title: "5,000 publishers, each with its own topic and subscriber",
        run: one_by_one::pairs,
    },
    Row {
        name: "latency",
        title: "QoS 0 at 10,000 messages a second",
        run: one_by_one::latency,
    },
    Row {
        name: "matching",
        title: "the filter index alone, against a-tree",
        run: matching::against_a_tree,
    },
    Row {
        name: "filters",
        title: "frames to JSON past 100,000 selective filters, and past 100",
        run: filters::selective,
    },
    Row {
        name: "memory",
        title: "at rest, and with 65,535 idle devices",
        run: memory::devices,
    },
    Row {
        name: "idle",
        title: "10,000 idle clients, each subscribed to a topic of its own",
        run: scale::idle,
    },
    Row {
        name: "replies",
        title: "20,000 reply topics, each used once",
        run: scale::replies,
    },
    Row {
        name: "wake",
        title: "a client wakes to 10 messages in a large log, and in a small one",
        run: scale::wake,
    },
    Row {
        name: "history",
        title: "queries among 1,000,000 stored messages, and among 100,000",
        run: history::queries,
    },
    Row {
        name: "callbacks",
        title: "MQTT delivery beside callbacks that never answer",
        run: history::slow_callbacks,
    },
    Row {
        name: "cluster",
        title: "gateways on three NATS servers, at QoS 1",
        run: cluster::cluster,
    },
];

fn main() -> ExitCode {
    let mut rows = Vec::new();
    for name in std::env::args().skip(1) {
        let Some(row) = ROWS.iter().find(|row| row.name == name) else {
            eprintln!("There is no row {name:?}. Name any of these, or none for all:");
            for Row { name, title, .. } in ROWS {
                eprintln!("  {name:<8} {title}");
            }
            return ExitCode::FAILURE;
        };
        rows.push(row);
    }
    if rows.is_empty() {
        rows.extend(ROWS);
    }
    if cfg!(debug_assertions) {
        eprintln!("A debug build measures nothing of use: run `make bench`.");
        return ExitCode::FAILURE;
    }
    // Mosquitto inherits this.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).expect("a soft limit may rise to the hard one");

    let mut report = Report::begin();
    let baseline = std::env::var_os("PITH_BASELINE").filter(|path| !path.is_empty());
    for row in rows {
        println!("\n{}: {}", row.name, row.title);
        match &baseline {
            Some(baseline) => baseline::compare(&report, row.name, baseline),
            None => (row.run)(&mut report),
        }
    }
    if baseline.is_none() {
        report.end();
    }
    ExitCode::SUCCESS
}
