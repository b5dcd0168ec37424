//! Retention, the data directory, backup and restore.

use std::os::unix::fs::symlink;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::support::*;

#[test]
fn retention_by_size_takes_the_oldest_and_counts_them() {
    const SENT: u64 = 4000;
    let gateway = Gateway::start("store.max_bytes = 1000000");
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut publisher = gateway.client("");
    publisher.publish(sure("state", "kept").retain());
    publish_numbers(&mut publisher, "t", 1, 0..SENT, 1000);
    eventually("the log is within its limit", || {
        gateway.metric("pith_store_bytes", &[]) <= 1_000_000
    });

    let mut client = resume(&gateway, anonymous("away"));
    // Anything published before the backlog is read could trim it further.
    let first = number(&client.message());
    assert!((SENT - 1000..SENT - 500).contains(&first), "{first}");
    assert_eq!(numbers(&client.drain()), Vec::from_iter(first + 1..SENT));
    assert_eq!(gateway.drops("retention"), first);
    client.subscribe("state", 1);
    assert_eq!(client.message().text(), "kept");
}

#[test]
fn retention_by_age_takes_what_is_old_and_counts_it() {
    let gateway = Gateway::start("store.max_age_s = 1");
    leave_session(&gateway, anonymous("away"), "t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..25, 1);
    gateway.wait_for_metric("pith_store_bytes", &[], 0);
    let mut client = resume(&gateway, anonymous("away"));
    gateway.wait_for_drops("retention", 25);
    gateway.client("").publish(sure("t", "fresh"));
    assert_eq!(texts(&client.drain()), ["fresh"]);
}

#[test]
fn what_retention_took_before_a_restart_is_counted_once() {
    let mut gateway = Gateway::start("store.max_age_s = 1");
    leave_session(&gateway, anonymous("away"), "t", 1);
    publish_numbers(&mut gateway.client(""), "t", 1, 0..25, 1);
    gateway.wait_for_metric("pith_store_bytes", &[], 0);
    for expected in [25, 0] {
        gateway.restart_cleanly();
        let counted = gateway.drops("retention");
        assert_eq!(counted, expected);
    }
}

#[test]
fn a_second_gateway_on_the_same_data_is_refused() {
    let first = Gateway::start("");
    let second = Gateway::builder();
    symlink(first.dir().join("data"), second.dir().join("data")).unwrap();
    let complaint = second.refusal();
    assert_mentions(&complaint, &["in use by another gateway", "--data"]);
    first.client("").publish(sure("t", "unharmed"));
    succeed(first.command().words("backup --data data file"));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let mut gateway = Gateway::start("");
    gateway.client("").publish(sure("t", "kept").retain());
    gateway.kill();
    let format = fs::read(gateway.dir().join("data/format")).unwrap();
    gateway.write("data/format", "3\n");
    assert_mentions(&gateway.try_restart().unwrap_err(), &["version 3", "newer"]);
    gateway.write("data/format", format);
    gateway.restart();
    gateway.assert_metric("pith_retained_messages", &[], 1);
}

#[test]
fn a_backup_under_load_holds_all_that_was_acknowledged_before_it() {
    let gateway = with_users("", &["ada"]).start();
    leave_session(&gateway, login("ada", "away"), "t", 1);
    let (acknowledged, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let mut publisher = user(&gateway, "ada");
    let (before, output) = thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(SeqCst) {
                let number = acknowledged.load(SeqCst).to_string();
                publisher.publish(sure("t", number).retain());
                acknowledged.fetch_add(1, SeqCst);
            }
        });
        eventually("some are published", || acknowledged.load(SeqCst) > 20);
        let before = acknowledged.load(SeqCst);
        let output = gateway.run("backup --data data copy");
        stop.store(true, SeqCst);
        (before, output)
    });
    assert!(output.status.success(), "{output:?}");

    let elsewhere = Gateway::builder();
    let mut restore = elsewhere.command();
    restore.args(["restore", "--data", "data"]);
    succeed(restore.arg(gateway.dir().join("copy")));
    let elsewhere = elsewhere.start();
    assert_eq!(
        connack_code(elsewhere.mqtt(), &anonymous("")),
        NOT_AUTHORIZED
    );
    let mut client = resume(&elsewhere, login("ada", "away"));
    let backlog = numbers(&client.drain());
    assert!(backlog.len() as u64 >= before);
    assert_eq!(backlog, Vec::from_iter(0..backlog.len() as u64));
    // The log and the retained messages are of one moment.
    client.subscribe("t", 1);
    assert_eq!(Some(&number(&client.message())), backlog.last());
}

#[test]
fn a_restore_takes_a_running_gateway_back() {
    let gateway = Gateway::start("");
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut publisher = gateway.client("");
    publisher.publish(sure("t", "in the backup"));
    gateway.must("backup --data data copy");
    publisher.publish(sure("t", "too late"));

    let whole = fs::read(gateway.dir().join("copy")).unwrap();
    gateway.write("cut", &whole[..whole.len() - 1]);
    let restore = |more: &[&str]| gateway.pith("restore --data data").args(more).fed("");
    for (arguments, cause) in [
        (&["copy"][..], "--replace"),
        (&["cut", "--replace"], "damaged"),
    ] {
        let output = restore(arguments);
        assert!(!output.status.success());
        assert_mentions(&stderr(&output), &[cause]);
        publisher.ping();
    }

    assert!(restore(&["copy", "--replace"]).status.success());
    publisher.expect_close();
    let log = || gateway.log().into_iter();
    eventually("it is ready again", || {
        log().filter(|line| line["message"] == "ready").count() == 2
    });
    let listening = log().rfind(|line| line["listener"] == "mqtt").unwrap();
    let address: SocketAddr = listening["address"].as_str().unwrap().parse().unwrap();
    let mut client = Client::connect(address, &anonymous("away").persistent());
    assert_eq!(texts(&client.drain()), ["in the backup"]);
}
