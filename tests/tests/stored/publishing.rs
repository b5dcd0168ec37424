//! The publisher's store, and long files.

use crate::support::*;

const TABLE: &str = "pub --store out.db --node 7 --message meter --csv m.csv";

#[test]
fn with_no_link_it_stores_and_the_store_alone_sends_later() {
    let mut gateway = Gateway::start("");
    gateway.write("m.csv", meters(0..3));
    gateway.kill();
    for _ in 0..2 {
        let mut command = as_device(&gateway, &udp(&gateway), TABLE);
        run(
            command.args(["--timeout", "0.2"]),
            4,
            &["3 waiting in out.db"],
        );
    }
    let list = |gateway: &Gateway| run_bare(gateway, "pub --store out.db --outcomes", 0, &[]);
    assert!(
        list(&gateway)[2].ends_with("Z 3 waiting meters/7, line 4"),
        "{:?}",
        list(&gateway)
    );
    gateway.restart();
    let mut client = subscriber(&gateway, "#");
    run_bare(&gateway, "pub --store out.db", 0, &["3 delivered"]);
    assert_eq!(litres(&mut client), [0, 1, 2]);
    assert!(list(&gateway)[2].contains(" 3 delivered "));
}

#[test]
fn a_table_is_stored_once_and_then_only_its_new_rows() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    for (rows, sent) in [(0..3, 0..3), (0..3, 0..0), (0..5, 3..5), (7..9, 7..9)] {
        gateway.write("m.csv", meters(rows));
        run(&mut as_device(&gateway, &udp(&gateway), TABLE), 0, &[]);
        assert_eq!(litres(&mut client), Vec::from_iter(sent));
    }
}

#[test]
fn one_message_is_new_again_once_its_command_has_finished() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let mut client = subscriber(&gateway, "#");
    let words = r#"pub --store out.db --node 7 --message meter --json {"litres":4}"#;
    for (is_cut, status, count) in [(true, 4, 0), (true, 4, 0), (false, 0, 1), (false, 0, 1)] {
        relay.up.cut(is_cut);
        let timeout = ["--timeout", if is_cut { "0.2" } else { "10" }];
        run(
            as_device(&gateway, &relay.url, words).args(timeout),
            status,
            &[],
        );
        assert_eq!(client.drain().len(), count);
    }
}

#[test]
fn a_pipe_is_stored_through_an_outage() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let mut client = subscriber(&gateway, "#");
    let (reader, mut writer) = std::io::pipe().unwrap();
    relay.up.cut(true);
    let words = "pub --store out.db --node 7 --message meter --json - --timeout 1";
    let running = Background::start(as_device(&gateway, &relay.url, words).stdin(reader));
    writeln!(writer, r#"{{"litres":1}}"#).unwrap();
    running.wait_for_log("no link");
    writeln!(writer, r#"{{"litres":2}}"#).unwrap();
    let list = || run_bare(&gateway, "pub --store out.db --outcomes", 0, &[]);
    eventually("both are stored", || list().len() == 2);
    run_bare(
        &gateway,
        "pub --store out.db",
        1,
        &["another process is using it"],
    );
    relay.up.cut(false);
    assert_eq!(
        [(); 2].map(|()| client.message().json()["litres"].clone()),
        [1, 2]
    );
    drop(writer);
    running.finish_with(0, &["2 delivered"]);
}

#[test]
fn a_full_store_takes_no_more_until_it_has_sent() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let mut client = subscriber(&gateway, "#");
    gateway.write("m.csv", meters(0..100));
    let command = || as_device(&gateway, &relay.url, &format!("{TABLE} --store-bytes 1200"));
    relay.up.cut(true);
    run(
        command().args(["--timeout", "0.3"]),
        1,
        &["--store-bytes", "10 waiting"],
    );
    relay.up.cut(false);
    run(&mut command(), 0, &["100 delivered"]);
    assert_eq!(litres(&mut client), Vec::from_iter(0..100));
}

#[test]
fn a_file_that_is_not_this_store_is_refused_and_left_alone() {
    let gateway = Gateway::start("");
    gateway.write("m.csv", meters(0..1));
    run(&mut as_device(&gateway, &udp(&gateway), TABLE), 0, &[]);
    let mut newer = fs::read(gateway.dir().join("out.db")).unwrap();
    // The last byte of SQLite's user version.
    newer[63] = 2;
    gateway.write("newer.db", newer);
    for (words, part) in [
        ("pub --store newer.db", "it has format 2"),
        ("pub --store m.csv", "not a database"),
        ("pub --store out.db --node 8", "node 7"),
        ("sub --store out.db --history", "`pith sub` did not make it"),
        ("pub --store absent.db --outcomes", "absent.db"),
        ("pub --store absent.db", "absent.db"),
    ] {
        run_bare(&gateway, words, 1, &[part]);
    }
    assert!(!gateway.dir().join("absent.db").exists());
    assert_eq!(
        fs::read_to_string(gateway.dir().join("m.csv")).unwrap(),
        meters(0..1)
    );
}

#[test]
fn a_long_file_arrives_whole_and_the_summary_counts_the_air() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let mut client = subscriber(&gateway, "#");
    gateway.write("body", noise(300_000));
    for options in ["", " --store out.db"] {
        let before = relay.up.bytes();
        let words = format!("pub --node 7 --topic file --file body{options}");
        let mut running = Background::start(&mut as_device(&gateway, &relay.url, &words));
        assert!(running.process.wait().success());
        assert!(client.message().payload == noise(300_000));
        let log = running.process.lines().join("\n");
        eventually("the relay has seen what was counted", || {
            log.contains(&format!("{} bytes out", relay.up.bytes() - before))
        });
    }
}

#[test]
fn a_file_may_have_16_mib_and_no_more() {
    let gateway = Gateway::start("limits.packet_bytes = 17000000");
    let mut client = subscriber(&gateway, "#");
    let url = format!("tcp://{}", gateway.compact());
    let command = || as_device(&gateway, &url, "pub --node 7 --topic file --file body");
    gateway.write("body", vec![7; (16 << 20) + 1]);
    run(&mut command(), 1, &["16 MiB"]);
    gateway.write("body", vec![7; 16 << 20]);
    run(&mut command(), 0, &[]);
    assert!(client.message().payload == vec![7; 16 << 20]);
}
