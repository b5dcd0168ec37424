//! `kill -9` at seeded moments, often with acknowledgements lost just before.

use crate::support::*;

const KILLS: usize = 10;
const SHORT_WINDOW: &str = "compact.duplicate_window_s = 1";
/// Only time empties the duplicate window. After this pause, the stores alone prevent repeats.
const PAST_THE_WINDOW: Duration = Duration::from_millis(1500);

/// Waits until `progress` has moved for a while, loses the `answers` for a moment, and kills.
fn crash(random: &mut Rng, running: &mut Background, progress: &Way, answers: &Way) {
    if random.u8(..4) > 0 {
        let before = progress.bytes();
        eventually("the link is used", || {
            progress.bytes() > before + 100 || !running.process.is_running()
        });
    }
    // The cut and the kill are to come at random moments.
    sleep(Duration::from_millis(random.u64(..40)));
    answers.cut(random.u8(..3) > 0);
    sleep(Duration::from_millis(random.u64(..40)));
    running.process.kill();
    answers.cut(false);
}

fn key_options(gateway: &Gateway, node: &str) -> String {
    format!(" --key {}", register(gateway, &format!("add {node}")))
}

fn publisher_survives(seed: u64, sealed: bool) {
    const ROWS: u64 = 1500;
    let gateway = Gateway::start(&format!("auth.anonymous = true\n{SHORT_WINDOW}"));
    let key = if sealed {
        key_options(&gateway, "7")
    } else {
        String::new()
    };
    let (relay, mut random) = (Relay::to(gateway.compact()), Rng::with_seed(seed));
    let mut client = subscriber(&gateway, "#");
    gateway.write("m.csv", meters(0..ROWS));
    let words = format!("pub --store out.db --node 7 --message meter --csv m.csv{key}");
    for kill in 0..KILLS {
        let mut running =
            Background::start(as_device(&gateway, &relay.url, &words).args(["--rate", "700"]));
        crash(&mut random, &mut running, &relay.up, &relay.down);
        if kill % 4 == 3 {
            sleep(PAST_THE_WINDOW);
        }
    }
    let mut got = litres(&mut client);
    assert!(
        (1..ROWS as usize).contains(&got.len()),
        "{} before the last run",
        got.len()
    );
    run(&mut as_device(&gateway, &relay.url, &words), 0, &[]);
    got.extend(litres(&mut client));
    assert!(got.iter().copied().eq(0..ROWS), "seed {seed}: {got:?}");
    // Or no kill came between a message and its acknowledgement.
    let mut states = subscriber(&gateway, "$SYS/pith/nodes/7");
    while states.message().json()["duplicates"] == 0 {}
    let outcomes = run_bare(&gateway, "pub --store out.db --outcomes", 0, &[]);
    assert_eq!(outcomes.len() as u64, ROWS);
    assert!(outcomes.iter().all(|line| line.contains(" delivered ")));
}

#[test]
fn a_killed_publisher_loses_and_doubles_nothing() {
    publisher_survives(1, false);
}

#[test]
fn a_killed_sealed_publisher_loses_and_doubles_nothing() {
    publisher_survives(3, true);
}

#[test]
fn a_file_whose_acknowledgement_was_lost_is_not_sent_twice() {
    for size in [5, 100_000] {
        let gateway = Gateway::start(SHORT_WINDOW);
        let (relay, mut random) = (Relay::to(gateway.compact()), Rng::with_seed(4));
        let mut client = subscriber(&gateway, "#");
        gateway.write("body", noise(size));
        let words = "pub --store out.db --node 7 --topic file --file body";
        // The store then has it, so the same command and the store alone both go on with it.
        relay.up.cut(true);
        run(
            as_device(&gateway, &relay.url, words).args(["--timeout", "0.2"]),
            4,
            &[],
        );
        relay.up.cut(false);
        for _ in 0..3 {
            let mut running = Background::start(&mut bare(&gateway, "pub --store out.db"));
            crash(&mut random, &mut running, &relay.up, &relay.down);
        }
        sleep(PAST_THE_WINDOW);
        run_bare(&gateway, "pub --store out.db", 0, &[]);
        let messages = client.drain();
        assert!(messages.len() == 1 && messages[0].payload == noise(size));
    }
}

#[test]
fn a_killed_subscriber_stores_each_message_once_and_prints_all() {
    const EACH: usize = 150;
    let gateway = Gateway::start(SHORT_WINDOW);
    let (relay, mut random) = (Relay::to(gateway.compact()), Rng::with_seed(5));
    let command = || as_device(&gateway, &relay.url, "sub --store in.db --node 9 n");
    Background::subscribed(&mut command()).process.kill();
    let (mut writer, mut printed) = (gateway.client("writer"), BTreeSet::new());
    // Pairs are alike, so content alone does not tell a copy.
    let texts: Vec<_> = (0..KILLS * EACH).map(|n| (n / 2).to_string()).collect();
    for (kill, texts) in texts.chunks(EACH).enumerate() {
        for text in texts {
            writer.publish(Publish::new("n", text).qos(2));
        }
        let mut running = Background::start(&mut command());
        crash(&mut random, &mut running, &relay.down, &relay.up);
        printed.extend(running.lines());
        if kill % 4 == 3 {
            sleep(PAST_THE_WINDOW);
        }
    }
    printed.extend(run(command().arg("--mailbox"), 0, &[]));
    let expected: Vec<_> = texts.iter().map(|text| format!("n {text}")).collect();
    assert_eq!(history(&gateway, &[]), expected);
    assert_eq!(printed, expected.into_iter().collect());
}

#[test]
fn a_message_whose_acknowledgement_was_lost_is_stored_once() {
    let gateway = Gateway::start(SHORT_WINDOW);
    let relay = Relay::to(gateway.compact());
    let command = || as_device(&gateway, &relay.url, "sub --store in.db --node 9 n");
    let mut running = Background::subscribed(&mut command());
    let frames = || gateway.metric("pith_frames_received_total", &[]);
    let before = frames();
    send(&gateway, "n", "first");
    running.wait_for_lines(1);
    eventually("its PUBREC and PUBCOMP arrive", || frames() >= before + 2);
    relay.up.cut(true);
    send(&gateway, "n", "second");
    running.wait_for_lines(2);
    running.process.kill();
    sleep(PAST_THE_WINDOW);
    relay.up.cut(false);
    send(&gateway, "n", "second");
    run(command().arg("--mailbox"), 0, &[]);
    assert_eq!(history(&gateway, &[]), ["n first", "n second", "n second"]);
}
