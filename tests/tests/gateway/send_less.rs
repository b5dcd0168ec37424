//! `changed` and `every`, as subscribers see them.

use pith_tests::prelude::*;

fn send(writer: &mut Client, topic: &str, values: &[u64]) {
    for x in values {
        writer.publish(sure(topic, format!("{{\"x\":{x}}}")));
    }
}

fn heard(reader: &mut Client) -> Vec<u64> {
    let x = |message: &Publish| message.json()["x"].as_u64().unwrap();
    reader.drain().iter().map(x).collect()
}

/// A positive decimal in tenths, halves up, worked out on its digits.
fn tenths(decimal: &str) -> u64 {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = format!("{whole}{fraction:0<2}");
    (digits[..whole.len() + 2].parse::<u64>().unwrap() + 5) / 10
}

struct Row {
    time: String,
    co2_tenths: u64,
    occupied: bool,
}

/// Whether a row passes, given the last that did.
type Rule = fn(&Row, Option<&Row>) -> bool;

#[needs(shared_data)]
#[test]
fn a_real_recording_is_thinned_to_the_rows_that_differ() {
    let path = shared("data/occupancy-training.csv");
    let row = |line: &str| {
        let cells: Vec<_> = line.split(',').map(|cell| cell.trim_matches('"')).collect();
        Row {
            time: format!("{}Z", cells[1].replace(' ', "T")),
            co2_tenths: tenths(cells[5]),
            occupied: cells[7] == "1",
        }
    };
    let rows: Vec<_> = fs::read_to_string(&path)
        .unwrap()
        .lines()
        .skip(1)
        .map(row)
        .collect();
    let cases: [(&str, Rule); 4] = [
        ("changed(co2, 50)", |row, last| {
            last.is_none_or(|last| row.co2_tenths.abs_diff(last.co2_tenths) >= 500)
        }),
        ("changed(occupied) or changed(co2, 200.5)", |row, last| {
            last.is_none_or(|last| {
                row.occupied != last.occupied || row.co2_tenths.abs_diff(last.co2_tenths) >= 2005
            })
        }),
        ("co2 > 1000 and changed(co2, 25)", |row, last| {
            row.co2_tenths > 10_000
                && last.is_none_or(|last| row.co2_tenths.abs_diff(last.co2_tenths) >= 250)
        }),
        ("co2 > 1000 and every(1h)", |row, last| {
            row.co2_tenths > 10_000 && last.is_none()
        }),
    ];
    let gateway = Gateway::start("");
    let mut reader = gateway.client("reader");
    for (expression, _) in cases {
        reader.subscribe(&format!("$where/{expression}/rooms/+/climate"), 1);
    }
    for node in ["7", "8"] {
        let mut command = gateway.command();
        command.args(["pub", "--to", &format!("tcp://{}", gateway.compact())]);
        command
            .arg("--schemas")
            .arg(schema_sets())
            .arg("--csv")
            .arg(&path);
        command.args(["--node", node, "--message", "room_climate", "--qos", "1"]);
        succeed(command.words("--map time=date --map occupied=Occupancy"));

        let messages = reader.drain();
        for (expression, passes) in cases {
            let mut expected: Vec<&Row> = Vec::new();
            for row in &rows {
                expected.extend(passes(row, expected.last().copied()).then_some(row));
            }
            let expected: Vec<_> = expected.iter().map(|row| &row.time).collect();
            let topic = format!("$where/{expression}/rooms/{node}/climate");
            let arrived = messages.iter().filter(|message| message.topic == topic);
            let arrived: Vec<_> = arrived
                .map(|message| message.json()["time"].take())
                .collect();
            assert!(!expected.is_empty());
            assert_eq!(json!(arrived), json!(expected), "{topic}");
            eprintln!("{topic}: {} of {}", arrived.len(), rows.len());
        }
    }
}

#[test]
fn a_topic_speaks_again_once_its_period_has_passed() {
    let gateway = Gateway::start("");
    let mut reader = subscriber(&gateway, "$where/every(300ms)/plain/a");
    let mut writer = gateway.client("writer");
    let (started, mut count) = (Instant::now(), 0);
    eventually("a third message passes", || {
        send(&mut writer, "plain/a", &[1]);
        count += heard(&mut reader).len();
        count == 3
    });
    // The gateway's clock counts whole milliseconds.
    assert!(started.elapsed() >= Duration::from_millis(599));
}

#[test]
fn a_retained_message_always_passes_and_is_not_remembered() {
    let gateway = Gateway::start("");
    let mut writer = gateway.client("writer");
    writer.publish(sure("plain/a", r#"{"x":1}"#).retain());
    let mut reader = subscriber(&gateway, "$where/changed(x, 10) and every(1d)/plain/+");
    assert_eq!(heard(&mut reader), [1]);
    send(&mut writer, "plain/a", &[2, 50]);
    assert_eq!(heard(&mut reader), [2]);
}

#[test]
fn a_newcomer_to_the_same_filter_gets_the_next_message() {
    let gateway = Gateway::start("");
    let [mut writer, mut first, mut second] = ["w", "a", "b"].map(|id| gateway.client(id));
    first.subscribe("$where/changed(x, 10)/plain/+", 1);
    send(&mut writer, "plain/a", &[0, 1]);
    second.subscribe("$where/changed(x,10.0)/plain/+", 1);
    send(&mut writer, "plain/a", &[2, 11, 12]);
    assert_eq!(
        (heard(&mut first), heard(&mut second)),
        (vec![0, 2, 12], vec![2, 12])
    );
}

#[test]
fn a_share_group_is_thinned_as_one_subscriber() {
    let gateway = Gateway::start("");
    let [mut writer, mut first, mut second] = ["w", "a", "b"].map(|id| gateway.client(id));
    let filter = "$share/team/$where/changed(x, 10)/plain/+";
    first.subscribe(filter, 1);
    send(&mut writer, "plain/a", &[0]);
    second.subscribe(filter, 1);
    send(&mut writer, "plain/a", &[1, 10, 11, 20]);
    let mut all = [heard(&mut first), heard(&mut second)].concat();
    all.sort_unstable();
    assert_eq!(all, [0, 10, 20]);
}

#[test]
fn a_session_that_was_away_gets_only_what_passed() {
    let gateway = Gateway::start("");
    let connect = lasting("away");
    let mut reader = gateway.connect(&connect);
    reader.subscribe("$where/changed(x, 10)/plain/+", 1);
    reader.disconnect();
    send(
        &mut gateway.client("writer"),
        "plain/a",
        &[0, 5, 10, 15, 20],
    );
    assert_eq!(heard(&mut gateway.connect(&connect)), [0, 10, 20]);
}

#[test]
fn wrong_terms_fail_the_subscription() {
    let gateway = Gateway::start("");
    let filters = [
        "changed(c02, 5)",
        "changed(co2, -5)",
        "every(5)",
        "every(5m)",
    ]
    .map(|expression| format!("$where/{expression}/rooms/+/climate"));
    let filters = filters.each_ref().map(|filter| (filter.as_str(), 0));
    let codes = gateway.client("reader").subscribe_with(&filters, &[]);
    assert_eq!(codes, [0x8F, 0x8F, 0x8F, 0]);
}
