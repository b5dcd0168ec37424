//! The parts for weak links and the real gateway, through a relay that loses and repeats.

use pith_tests::prelude::*;

use crate::agent::{Kind::*, *};
use crate::live::{Form, Site, expect_readings, in_each_form};

fn site(setup: Setup, form: Form) -> Site {
    let mut site = Site::new(setup, form, None);
    if setup.link == Link::Datagrams {
        site.loss = 20;
    }
    site
}

fn listen(filters: &[&str]) -> String {
    filters.iter().fold("listen 16".into(), |list, filter| {
        format!("{list} {} 2", word(filter))
    })
}

fn payloads(device: &Agent) -> Vec<Vec<u8>> {
    let messages = device
        .events
        .iter()
        .filter(|e| matches!(e.kind, Message | LongMessage));
    messages.map(|event| event.payload.clone()).collect()
}

fn send_and_take_long_messages(setup: Setup, form: Form) {
    let mut site = site(setup, form);
    let mut watcher = site.watcher("up");
    site.device.all(&[
        "connect 2 1",
        "sender 0",
        &listen(&["down"]),
        "receiver 50000",
    ]);
    site.until_event(Subscribed, 1);
    let (up, down) = (noise(20_000), noise(33_000));
    assert_eq!(site.device.try_long(2, "up", &up), OK);
    site.device.must(&format!("publish 0 1 {} 2a", word("up")));
    let mut controller = site.gateway.client("controller");
    for payload in [&down[..], &noise(50_001), b"small"] {
        controller.publish(Publish::new("down", payload).qos(2));
    }
    site.until(|device| device.is_idle() && payloads(device).len() == 2);
    assert!(payloads(&site.device) == [&down[..], b"small"]);
    assert!(watcher.message().payload == up);
    assert_eq!(watcher.message().payload, [42]);
    assert_eq!(watcher.drain(), []);
}

fn resume_after_a_restart(form: Form) {
    let mut site = Site::new(UDP, form, None);
    site.device.all(&["connect 0 1", "sender 20000"]);
    let body = noise(20_000);
    site.device.try_long(1, "up", &body);
    site.until_event(Connected, 1);
    let connected = site.device.now;
    site.until(|device| device.now > connected + 100);
    site.gateway.restart();
    let mut watcher = site.watcher("up");
    site.until(Agent::is_idle);
    assert!(watcher.message().payload == body);
}

fn learn_outcomes(form: Form) {
    let mut site = site(UDP, form);
    site.device
        .all(&["deadlines 4", "connect 2 1", &listen(&["$outcome/#"])]);
    site.until_event(Subscribed, 1);
    let outcome = |site: &mut Site, n, seconds, confirm| {
        assert_eq!(site.device.try_by(2, n, seconds, confirm), OK);
        site.until_event(Outcome, 1);
        site.device.codes(Outcome)[0].1
    };
    assert_eq!(outcome(&mut site, 0, 60, false), DELIVERED);
    assert_eq!(outcome(&mut site, 1, 60, true), FAILED);
    let mut watcher = site.watcher("rooms/7/climate");
    let mut reader = site.gateway.client("reader");
    reader.subscribe("rooms/7/climate", 1);
    assert_eq!(site.device.try_by(2, 2, 60, true), OK);
    site.until(Agent::is_idle);
    reader.message();
    site.until_event(Outcome, 1);
    assert_eq!(site.device.codes(Outcome)[0].1, DELIVERED);
    site.loss = 100;
    assert_eq!(outcome(&mut site, 9, 1, false), EXPIRED);

    // This one gets through only as a repeat, behind a LEFT.
    let queued = site.device.now;
    assert_eq!(site.device.try_by(1, 3, 60, false), OK);
    site.until(|device| device.now > queued + 1100);
    site.loss = 0;
    site.until(Agent::is_idle);
    expect_readings(&mut watcher, 2..4);
}

fn pull_and_be_pulled(form: Form) {
    let mut site = site(UDP, form);
    let list = listen(&["$notify/100/photos/#", "$fetch/#"]);
    site.device.all(&[
        "deadlines 1",
        "connect 2 1",
        "sender 0",
        &list,
        "receiver 5000",
    ]);
    site.until_event(Subscribed, 1);
    let (photo, mut other) = (noise(3000), site.gateway.client("other"));
    other.publish(sure("photos/north", &photo));
    site.until(|device| !device.explained.is_empty());
    let notice = site.device.explained.remove(0);
    let notice: Vec<_> = notice.split(' ').collect();
    assert_eq!([notice[2], notice[5]], ["3000", "photos/north"]);
    site.device
        .must(&format!("pull {:016x}", notice[1].parse::<u64>().unwrap()));
    site.until_event(LongMessage, 1);
    assert!(payloads(&site.device).pop().unwrap() == photo);
    site.device.must("pull 0f4240");
    site.until(|device| !device.explained.is_empty());
    assert_eq!(site.device.explained.remove(0), "gone 1000000");

    other.subscribe("$notify/0/clips/#", 1);
    let (topic, now) = (word("clips/a"), site.device.now);
    site.device
        .must(&format!("announce 0 1 {topic} {now} 60 0 2a 3000"));
    site.until_event(Outcome, 1);
    let notice = other.message().json();
    other.subscribe(notice["pull"].as_str().unwrap(), 1);
    site.until(|device| !device.explained.is_empty());
    assert_eq!(payloads(&site.device).pop().unwrap(), [42]);
    let topic = site.device.explained.remove(0);
    assert_eq!(site.device.try_long(1, &topic, &photo), OK);
    site.until(Agent::is_idle);
    assert!(other.message().payload == photo);
}

fn sleep_and_get_the_mail(form: Form) {
    let mut site = site(UDP, form);
    site.device
        .all(&["connect 0 1", "sleep", &listen(&["$latest/mode", "job"])]);
    site.until_event(MaySleep, 1);
    // A PING or an answer that comes late would wake it.
    site.loss = 0;
    site.device.must("wake");
    site.until_event(MaySleep, 2);
    let mut controller = site.gateway.client("controller");
    for (topic, payload) in [("mode", "old"), ("job", "a"), ("job", "b"), ("mode", "new")] {
        controller.publish(Publish::new(topic, payload).qos(2));
    }
    let asleep = site.device.now;
    site.until(|device| device.now > asleep + 300);
    assert_eq!(payloads(&site.device).len(), 0);
    site.loss = 20;
    site.device.publish(1, 0);
    site.until_event(MaySleep, 3);
    assert_eq!(payloads(&site.device), [&b"a"[..], b"b", b"new"]);
}

fn publish_through_power_cuts(form: Form) {
    let mut site = site(UDP, form);
    let (mut watcher, mut files) = (
        site.watcher("rooms/7/climate"),
        site.gateway.client("files"),
    );
    files.subscribe("file", 0);
    let (mut journal, body) = (Vec::new(), noise(4000));
    for boot in 0..8 {
        site.device.all(&[
            "journal",
            "connect 2 1",
            "sender 0",
            &format!("body {}", word(&body)),
        ]);
        site.device.restore(&journal, 0);
        (3 * boot..3 * boot + 3).for_each(|n| site.device.publish(2, n));
        if boot == 2 {
            assert_eq!(site.device.try_long(2, "file", &body), OK);
        }
        // The power fails before anything is sent, or at the first answer, whose erasure is lost.
        journal = site.device.journal.clone();
        if boot == 7 {
            site.until(Agent::is_idle);
        } else if boot % 3 != 1 {
            site.until(|device| device.journal.len() < journal.len());
        }
        site.reboot();
    }
    expect_readings(&mut watcher, 0..24);
    assert!(files.message().payload == body);
    assert_eq!(files.drain(), []);
}

fn subscribe_through_power_cuts(form: Form) {
    let mut site = site(UDP, form);
    site.answers_late = true;
    let (mut archive, mut controller) = (Vec::new(), site.gateway.client("controller"));
    let commands = [vec![0], noise(2000), vec![2]];
    for (boot, command) in commands.iter().enumerate() {
        let marks: Vec<&str> = archive
            .iter()
            .map(|(mark, _): &(String, _)| mark.as_str())
            .collect();
        let keep = format!("archive {}", marks.join(" "));
        site.device
            .all(&["connect 2 1", &listen(&["job"]), "receiver 2000", &keep]);
        if boot == 0 {
            site.until_event(Subscribed, 1);
        }
        controller.publish(Publish::new("job", command).qos(2));
        // The power fails before the message is acknowledged.
        site.until(|device| !device.archive.is_empty());
        archive.append(&mut site.reboot().archive);
    }
    let saved: Vec<_> = archive.into_iter().map(|(_, payload)| payload).collect();
    assert!(saved == commands);
}

in_each_form! {
    long_on_udp: |form| send_and_take_long_messages(UDP, form);
    long_on_tcp: |form| send_and_take_long_messages(TCP, form);
    long_on_serial: |form| send_and_take_long_messages(SERIAL, form);
    restart: resume_after_a_restart;
    outcomes: learn_outcomes;
    pulls: pull_and_be_pulled;
    sleeping: sleep_and_get_the_mail;
    stored_publisher: publish_through_power_cuts;
    stored_subscriber: subscribe_through_power_cuts;
}
