//! A real recording goes in by `pith pub`, and comes out at `mosquitto_sub` and in Prometheus.

use crate::prometheus::Prometheus;
use crate::support::*;

const RECORDING: &str = "data/occupancy-training.csv";
const STUFFY: &str = "$where/co2 > 1000 and occupied/";

/// A positive decimal in steps of `10^-places`, halves up, worked out on its digits.
fn steps(decimal: &str, places: usize) -> u64 {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = format!("{whole}{fraction:0<20}");
    (digits[..whole.len() + places + 1].parse::<u64>().unwrap() + 5) / 10
}

fn rounded(decimal: &str, places: usize) -> String {
    let (steps, one) = (steps(decimal, places), 10_u64.pow(places as u32));
    let text = format!("{}.{:0places$}", steps / one, steps % one);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// Each row as `mosquitto_sub -v` should print it, and whether the room is stuffy.
fn expected_lines(csv: &str) -> Vec<(String, bool)> {
    let line = |row: &str| {
        let cells: Vec<_> = row.split(',').map(|cell| cell.trim_matches('"')).collect();
        let occupied = cells[7] == "1";
        let text = format!(
            r#"rooms/7/climate {{"time":"{}Z","temperature":{},"humidity":{},"light":{},"co2":{},"occupied":{occupied}}}"#,
            cells[1].replace(' ', "T"),
            rounded(cells[2], 2),
            rounded(cells[3], 2),
            rounded(cells[4], 1),
            rounded(cells[5], 1),
        );
        (text, occupied && steps(cells[5], 1) > 10_000)
    };
    csv.lines().skip(1).map(line).collect()
}

fn publish(gateway: &Gateway, transport: Transport, qos: &str) {
    let mut command = gateway.command();
    command.args(["pub", "--to", &transport.url(gateway.compact())]);
    command.arg("--schemas").arg(schema_sets());
    command.args(["--node", "7", "--message", "room_climate", "--qos", qos]);
    command.arg("--csv").arg(shared(RECORDING));
    succeed(command.words("--map time=date --map occupied=Occupancy"));
}

fn listen(gateway: &Gateway, filter: &str) -> Background {
    Background::start(mosquitto("mosquitto_sub", gateway).args(["-v", "-t", filter]))
}

#[track_caller]
fn assert_lines(subscriber: &Background, expected: &[String]) {
    let lines = subscriber.wait_for_lines(expected.len());
    for (index, (line, expected)) in lines.iter().zip(expected).enumerate() {
        assert_eq!(line, expected, "line {index}");
    }
    assert_eq!(lines.len(), expected.len());
}

#[needs(shared_data)]
#[test]
fn subscribers_get_exactly_their_rows_and_prometheus_counts_them() {
    let path = shared(RECORDING);
    let rows = expected_lines(&fs::read_to_string(path).unwrap());
    let all: Vec<_> = rows.iter().map(|(line, _)| line.clone()).collect();
    let stuffy = rows.iter().filter(|(_, stuffy)| *stuffy);
    let stuffy: Vec<_> = stuffy.map(|(line, _)| format!("{STUFFY}{line}")).collect();
    assert_eq!(all.len(), 8143);
    assert!((100..2000).contains(&stuffy.len()));

    let gateway = Gateway::start("");
    let prometheus = Prometheus::scraping(&[&gateway]);
    let filtered = listen(&gateway, &format!("{STUFFY}rooms/+/climate"));
    let plain = listen(&gateway, "rooms/+/climate");
    gateway.wait_for_metric("pith_subscriptions", &[], 2);
    publish(&gateway, Transport::Udp, "1");
    assert_lines(&plain, &all);
    assert_lines(&filtered, &stuffy);

    let frames = gateway.metric("pith_frames_received_total", &[("transport", "udp")]);
    assert!(frames >= 8143, "{frames}");
    for (series, expected) in [
        ("pith_messages_published_total", 8143),
        ("pith_messages_delivered_total", 8143 + stuffy.len() as u64),
    ] {
        gateway.wait_for_metric(series, &[], expected);
        eventually(series, || prometheus.sum(series) == Some(expected));
    }
    eventually("Prometheus counts the frames", || {
        let series = "pith_frames_received_total";
        prometheus.sum(series) == Some(gateway.metric(series, &[]))
    });
    gateway.assert_metric("pith_rejects_total", &[], 0);
    gateway.assert_metric(DROPPED, &[], 0);
}

#[needs(shared_data)]
#[test]
fn the_recording_arrives_whole_in_the_other_ways_too() {
    let path = shared(RECORDING);
    let rows = expected_lines(&fs::read_to_string(path).unwrap());
    let all: Vec<_> = rows.into_iter().map(|(line, _)| line).collect();
    for (transport, qos) in [
        (Transport::Udp, "0"),
        (Transport::Udp, "2"),
        (Transport::Tcp, "0"),
        (Transport::Tcp, "1"),
        (Transport::Tcp, "2"),
    ] {
        println!("{transport:?} at QoS {qos}");
        let gateway = Gateway::start("");
        let plain = listen(&gateway, "rooms/+/climate");
        gateway.wait_for_metric("pith_subscriptions", &[], 1);
        publish(&gateway, transport, qos);
        assert_lines(&plain, &all);
    }
}
