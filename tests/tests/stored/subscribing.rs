//! The subscriber's history, its files and its mailbox.

use crate::support::*;

fn sub(gateway: &Gateway, words: &str) -> Command {
    as_device(gateway, &udp(gateway), &format!("sub --node 9 {words}"))
}

#[test]
fn history_answers_by_topic_content_time_and_limit_with_no_link() {
    let mut gateway = Gateway::start("");
    let running = Background::subscribed(&mut sub(&gateway, "--store in.db --count 4 #"));
    send(
        &gateway,
        "rooms/1/thermostat",
        r#"{"mode":"heat","target":25}"#,
    );
    send(&gateway, "notes", r#"{"target":30}"#);
    running.wait_for_lines(2);
    // Times are stored in whole milliseconds, and this one must differ from those before.
    sleep(Duration::from_millis(2));
    let between = Timestamp::now().to_string();
    send(
        &gateway,
        "rooms/9/thermostat",
        r#"{"mode":"heat","target":18}"#,
    );
    send(
        &gateway,
        "rooms/3/thermostat",
        r#"{"mode":"cool","target":22}"#,
    );
    let lines = running.finish();
    gateway.kill();
    for (arguments, expected) in [
        (&[][..], &[0, 1, 2, 3][..]),
        (&["rooms/#"], &[0, 2, 3]),
        (&["notes", "rooms/9/+"], &[1, 2]),
        (&["$where/target > 20/#"], &[0, 1, 3]),
        (&["$where/mode = 'heat'/rooms/#", "--limit", "1"], &[2]),
        (&["--limit", "3"], &[1, 2, 3]),
        (&["--since", &between], &[2, 3]),
        (&["--until", &between, "--since", "2d"], &[0, 1]),
        (&["--until", "2020-01-31", "--limit", "1"], &[]),
    ] {
        let expected: Vec<_> = expected.iter().map(|&at| lines[at].clone()).collect();
        assert_eq!(history(&gateway, arguments), expected, "{arguments:?}");
    }
    run_bare(&gateway, "sub --store in.db --history", 1, &["--schemas"]);
    run_bare(
        &gateway,
        "sub --store in.db --history --since soon",
        2,
        &["90m"],
    );
}

#[test]
fn a_full_history_drops_its_oldest_and_says_so() {
    let gateway = Gateway::start("");
    let words = "--store in.db --store-bytes 310 --mailbox n";
    run(&mut sub(&gateway, words), 0, &[]);
    (0..5).for_each(|n| send(&gateway, "n", n.to_string()));
    assert_eq!(
        run(&mut sub(&gateway, words), 0, &["--store-bytes"]).len(),
        5
    );
    assert_eq!(history(&gateway, &[]), ["n 2", "n 3", "n 4"]);
}

#[test]
fn a_count_leaves_the_rest_for_the_next_run() {
    let gateway = Gateway::start("");
    run(&mut sub(&gateway, "--store in.db --mailbox n"), 0, &[]);
    (0..3).for_each(|n| send(&gateway, "n", n.to_string()));
    for n in 0..3 {
        let lines = run(&mut sub(&gateway, "--store in.db --count 1 n"), 0, &[]);
        assert_eq!(lines, [format!("n {n}")]);
    }
}

#[test]
fn a_store_gives_up_the_filters_that_are_no_longer_named() {
    let gateway = Gateway::start("");
    run(&mut sub(&gateway, "--store in.db --mailbox a b"), 0, &[]);
    run(&mut sub(&gateway, "--store in.db --mailbox b"), 0, &[]);
    send(&gateway, "a", "1");
    send(&gateway, "b", "2");
    assert_eq!(
        run(&mut sub(&gateway, "--store in.db --mailbox b"), 0, &[]),
        ["b 2"]
    );
}

#[test]
fn no_topic_leads_out_of_the_folder_or_replaces_a_file() {
    let gateway = Gateway::start("");
    let long = "é".repeat(200);
    let absolute = gateway.dir().join("out").display().to_string();
    let topics = [
        "../out", "..", ".", &absolute, "a\\..\\b", "-rf $(x)", &long, "same", "same",
    ];
    let words = format!("--save deep/got --count {} #", topics.len());
    let running = Background::subscribed(&mut sub(&gateway, &words));
    topics.iter().for_each(|topic| send(&gateway, topic, topic));
    running.finish();
    let files = fs::read_dir(gateway.dir().join("deep/got")).unwrap();
    let mut bodies: Vec<_> = files
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
        .collect();
    let mut expected = topics.to_vec();
    bodies.sort();
    expected.sort();
    assert_eq!(bodies, expected);
    assert_eq!(fs::read_dir(gateway.dir().join("deep")).unwrap().count(), 1);
}

#[test]
fn a_large_message_is_noticed_and_pulled() {
    let gateway = Gateway::start("");
    let running = Background::subscribed(&mut sub(&gateway, "--notify 5 --count 2 f/#"));
    send(&gateway, "f/small", "12345");
    send(&gateway, "f/large", "123456");
    let lines = running.finish();
    assert_eq!(lines[0], "f/small 12345");
    assert!(lines[1].starts_with(r#"$notice/f/large {"topic":"f/large","size":6,"#));
    assert!(
        lines[1].ends_with(r#""validity_s":null,"id":2}"#),
        "{lines:?}"
    );
    assert_eq!(
        run(&mut sub(&gateway, "--pull 2"), 0, &[]),
        ["f/large 123456"]
    );
    run(&mut sub(&gateway, "--pull 99"), 1, &["no valid message"]);
}

#[test]
fn a_mailbox_brings_what_waited_and_with_latest_only_the_newest() {
    for (option, expected) in [
        ("", &["a 1", "b 2", "a 3"][..]),
        ("--latest ", &["b 2", "a 3"]),
    ] {
        let gateway = Gateway::start("");
        let collect = || run(&mut sub(&gateway, &format!("--mailbox {option}+")), 0, &[]);
        assert_eq!(collect(), [""; 0]);
        for (topic, text) in [("a", "1"), ("b", "2"), ("a", "3")] {
            send(&gateway, topic, text);
        }
        assert_eq!(collect(), expected);
        assert_eq!(collect(), [""; 0]);
    }
}

#[test]
fn a_sleeper_wakes_again_and_again_also_after_the_gateway_restarts() {
    let mut gateway = Gateway::start("");
    let mut running = Background::subscribed(&mut sub(&gateway, "--sleep 0.3 n"));
    send(&gateway, "n", "1");
    running.wait_for_lines(1);
    gateway.terminate();
    gateway.restart();
    send(&gateway, "n", "2");
    assert_eq!(running.wait_for_lines(2), ["n 1", "n 2"]);
    assert!(running.process.terminate().success());
}
