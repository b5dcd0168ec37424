//! The figures of `docs/bytes.md`: all that a relay sees of a real recording, in both directions.

use crate::support::*;

const ROWS: usize = 8143;
const RECORDED: usize = 1426;

/// Gives the bytes for a reading, and each message as a subscriber got it.
fn measure(
    gateway: &Gateway,
    count: usize,
    command: impl FnOnce(&str) -> Command,
) -> (f64, Vec<String>) {
    let (relay, mut subscriber) = (
        Relay::to(gateway.compact()),
        gateway.client("").subscribed("#", 0),
    );
    let summary = stderr(&output_of(&mut command(&relay.url)));
    let counts = summary
        .lines()
        .filter_map(|line| line.split_once(" bytes out"));
    let stated: usize = counts
        .map(|(bytes, _)| bytes.parse::<usize>().unwrap())
        .sum();
    eventually("the relay has seen what the summary states", || {
        relay.up.bytes() == stated
    });
    let messages = (0..count).map(|_| subscriber.message());
    let messages = messages
        .map(|it| format!("{} {}", it.topic, it.text()))
        .collect();
    assert!(subscriber.drain().is_empty());
    let both_ways = stated + relay.down.bytes();
    (both_ways as f64 / count as f64, messages)
}

fn occupancy(gateway: &Gateway, csv: &Path, node: &str, options: &[&str]) -> (f64, Vec<String>) {
    let (bytes, messages) = measure(gateway, ROWS, |url| {
        let mut command = device(gateway, "pub", url, node);
        command
            .args(["--message", "room_climate", "--csv"])
            .arg(csv);
        command
            .words("--map time=date --map occupied=Occupancy")
            .args(options);
        command
    });
    let shown = options.iter().filter(|option| option.len() < 32);
    println!(
        "occupancy, node {node}, {:?}: {bytes:.3} B",
        Vec::from_iter(shown)
    );
    (bytes, messages)
}

#[needs(shared_data)]
#[test]
fn the_office_recording_meets_its_targets_and_arrives_the_same_in_every_form() {
    let csv = shared("data/occupancy-training.csv");
    const PAYLOAD: f64 = 13.378;
    let gateway = Gateway::start("");
    let (_, plain) = occupancy(&gateway, &csv, "7", &[]);
    let check = |options: &[&str], target: f64| {
        let (bytes, messages) = occupancy(&gateway, &csv, "7", options);
        assert!(bytes <= target, "{bytes} B");
        assert!(messages == plain);
    };
    check(&["--short"], 19.5);
    check(&["--batch", "32"], 4.5);
    check(&["--batch", "32", "--qos", "1"], 4.5);
    let key = register(&gateway, "add 7");
    check(&["--key", &key], PAYLOAD + 14.0);
    check(&["--key", &key, "--batch", "32"], 4.5);
    assert!(occupancy(&gateway, &csv, "9000", &["--short"]).0 <= 19.5);
}

#[needs(shared_data)]
#[test]
fn the_drone_recording_meets_its_target_and_arrives_the_same_in_every_form() {
    let tlog = shared("data/ardupilot.tlog");
    let gateway = (Gateway::builder().file("drone.toml", mavlink_set("ardupilotmega")))
        .args(&["--schemas", "drone.toml"])
        .start();
    let send = |options: &[&str]| {
        let (bytes, messages) = measure(&gateway, RECORDED, |url| {
            let mut command = device(&gateway, "pub", url, "7");
            command
                .args(["--schemas", "drone.toml", "--tlog"])
                .arg(&tlog)
                .args(options);
            command
        });
        println!("drone, {options:?}: {bytes:.3} B");
        (bytes, messages)
    };
    let ((_, mut plain), (bytes, short)) = (send(&[]), send(&["--short"]));
    assert!(bytes <= 26.5, "{bytes} B");
    assert!(short == plain);

    // Batches keep the order within each topic.
    let (_, mut batched) = send(&["--batch", "32"]);
    for messages in [&mut plain, &mut batched] {
        messages.sort_by(|a, b| a.split(' ').next().cmp(&b.split(' ').next()));
    }
    assert!(batched == plain);
}

const FIX: &str =
    r#"{"lat":52.43639,"lon":13.40499,"altitude":46,"speed":42,"battery":81,"moving":true}"#;

fn for_trackers(config: &str) -> GatewayBuilder {
    let set = fs::read(repository().join("schemas/examples/tracker.toml")).unwrap();
    Gateway::builder()
        .config(config)
        .only_set("tracker.toml", set)
}

#[test]
fn a_sealed_wake_with_a_command_takes_three_datagrams_and_at_most_60_bytes() {
    let gateway = for_trackers("auth.anonymous = true").start();
    let key = register(&gateway, "add 7");
    gateway.write("counter", "16000\n");
    let mut reader = subscriber(&gateway, "trackers/7/fix");
    let mut wake = |commands: usize| {
        for _ in 0..commands {
            (gateway.client("")).publish(sure("trackers/7/interval", r#"{"minutes":15}"#));
        }
        let relay = Relay::to(gateway.compact());
        let mut command = gateway.pith(&format!(
            "pub --wake --to {} --node 7 --key {key} --counter-file counter --message fix",
            relay.url
        ));
        let set = repository().join("schemas/examples/tracker.toml");
        let printed = succeed(command.args(["--json", FIX, "--schemas"]).arg(set));
        assert_eq!(
            printed,
            "trackers/7/interval {\"minutes\":15}\n".repeat(commands)
        );
        assert_eq!(reader.message().text(), FIX);
        eventually("the receipt has passed", || {
            relay.up.datagrams().len() > commands
        });
        // A slow machine makes the device repeat, which is no part of a wake's cost.
        [&relay.up, &relay.down].map(|way| {
            let mut datagrams = way.datagrams();
            datagrams.dedup();
            Vec::from_iter(datagrams.iter().map(Vec::len))
        })
    };
    assert_eq!(wake(0), [vec![24], vec![12]]);
    assert_eq!(wake(1), [vec![24, 14], vec![20]]);
    assert_eq!(wake(1), [vec![25, 14], vec![20]]);
}

#[test]
fn the_same_wake_in_mqtt_over_tls_takes_over_a_kilobyte() {
    let authority = Authority::new("ca");
    let builder = Gateway::builder().config(
        "[[mqtt.listener]]\nlisten = '127.0.0.1:0'\ntls = { cert = 'cert.pem', key = 'key.pem' }",
    );
    authority.install(builder.dir());
    let gateway = builder.start();
    let tracker = || Connect::new(Version::V311, "7").resume();
    (gateway
        .connect(&tracker())
        .subscribed("trackers/7/interval", 1))
    .disconnect();
    gateway
        .client("")
        .publish(sure("trackers/7/interval", [0, 15]));

    let line = Line::to(gateway.address("mqtts"));
    let endpoint = Endpoint::from(line.address).tls(authority.client_config(None));
    let mut device = Client::connect(endpoint, &tracker());
    device.publish(sure("trackers/7/fix", [0; 11]));
    assert_eq!(device.message().payload, [0, 15]);
    device.send_bytes(&[0xE0, 0]);
    device.expect_close();
    let (up, down) = (line.bytes_there(), line.bytes_back());
    println!("MQTT over TLS: {up} B up, {down} B down");
    assert!(up + down > 1000);
}

#[test]
fn schema_size_gives_the_sizes_that_travel() {
    let mut size = pith();
    size.args(["schema", "size"]).arg(schema_sets());
    let all = succeed(&mut size);
    assert_mentions(&all, &["\nthermostat "]);
    let table = output_of(size.args(["--message", "room_climate", "--json", READING])).stdout;
    let table = String::from_utf8(table).unwrap();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    let json = READING.len().to_string();
    assert_eq!(row[..6], ["room_climate", &json, "14", "25", "20", "27"]);
}
