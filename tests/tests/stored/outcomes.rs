//! `--deadline`, `--confirm` and `--announce`.

use crate::support::*;

const OFF: &str = r#"pub --node 7 --message thermostat --json {"mode":"off"}"#;

#[test]
fn a_deadline_ends_in_delivered_or_expired() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let command = |options| as_device(&gateway, &relay.url, &format!("{OFF} {options}"));
    let lines = run(&mut command("--deadline 60"), 0, &[]);
    assert_eq!(lines, ["1 delivered rooms/7/thermostat"]);
    relay.up.cut(true);
    let lines = run(&mut command("--deadline 1 --timeout 0.1"), 5, &[]);
    assert!(
        lines[0].starts_with("1 expired rooms/7/thermostat"),
        "{lines:?}"
    );
}

#[test]
fn a_confirmation_tells_what_became_of_it_at_the_subscribers() {
    let gateway = Gateway::start("");
    let outcome = |seconds, status| {
        let words = format!("{OFF} --store out.db --confirm --deadline {seconds}");
        run(
            &mut as_device(&gateway, &udp(&gateway), &words),
            status,
            &[],
        )
        .concat()
    };
    assert!(outcome(60, 3).starts_with("1 failed "));
    let words = "sub --store in.db --node 9 rooms/#";
    let mut reader = Background::subscribed(&mut as_device(&gateway, &udp(&gateway), words));
    assert!(outcome(60, 0).starts_with("2 delivered "));
    reader.process.kill();
    assert!(outcome(1, 5).starts_with("3 expired "));
    let listed = run_bare(&gateway, "pub --store out.db --outcomes", 0, &[]);
    let states: Vec<_> = listed
        .iter()
        .map(|line| line.split(' ').nth(2).unwrap())
        .collect();
    assert_eq!(states, ["failed", "delivered", "expired"]);
}

#[test]
fn a_publisher_killed_before_its_confirmation_does_not_guess_or_send_again() {
    let gateway = Gateway::start("");
    let mailbox = || as_device(&gateway, &udp(&gateway), "sub --mailbox --node 9 rooms/#");
    run(&mut mailbox(), 0, &[]);
    let words = format!("{OFF} --store out.db --confirm --deadline 600");
    let mut sender = Background::start(&mut as_device(&gateway, &udp(&gateway), &words));
    eventually("the gateway has it", || {
        let listed = gateway.run("pub --store out.db --outcomes");
        stdout(&listed).contains(" accepted ")
    });
    sender.process.kill();
    run(
        &mut as_device(&gateway, &udp(&gateway), &words),
        5,
        &["1 unknown"],
    );
    assert_eq!(run(&mut mailbox(), 0, &[]).len(), 1);
}

#[test]
fn what_expired_in_the_store_is_never_sent() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let mut client = subscriber(&gateway, "#");
    relay.up.cut(true);
    let words = format!("{OFF} --store out.db --deadline 2 --timeout 0.1");
    let mut sender = Background::start(&mut as_device(&gateway, &relay.url, &words));
    sender.wait_for_log("no link");
    sender.process.kill();
    // The deadline passes while no program has the store open.
    sleep(Duration::from_secs(2));
    relay.up.cut(false);
    run_bare(&gateway, "pub --store out.db", 5, &["1 expired"]);
    assert_eq!(client.drain(), []);
}

#[test]
fn an_announced_file_travels_only_when_it_is_pulled() {
    let gateway = Gateway::start("");
    let relay = Relay::to(gateway.compact());
    let sub = |words: &str| as_device(&gateway, &udp(&gateway), &format!("sub --node 9 {words}"));
    gateway.write("body", noise(50_000));
    let reader = Background::subscribed(&mut sub("--notify 1000 --count 1 photos/#"));
    let words = "pub --node 7 --topic photos/north.jpg --file body --announce 6";
    let camera = Background::start(&mut as_device(&gateway, &relay.url, words));
    let line = reader.finish().concat();
    let notice = line.strip_prefix("$notice/photos/north.jpg ").unwrap();
    let notice: Value = serde_json::from_str(notice).unwrap();
    assert_eq!(notice["size"], 50_000);
    assert!(relay.up.bytes() < 1000);
    for _ in 0..2 {
        let line = run(
            &mut sub(&format!("--pull {} --save got", notice["id"])),
            0,
            &[],
        )
        .concat();
        let path = line.strip_prefix("photos/north.jpg ").unwrap();
        assert!(fs::read(gateway.dir().join(path)).unwrap() == noise(50_000));
    }
    assert!(
        camera
            .finish_with(0, &["fetched"])
            .concat()
            .starts_with("1 delivered ")
    );
    assert!(relay.up.bytes() < 100_000);
    // The announcement expires, a moment after its sender has given up waiting.
    sleep(Duration::from_secs(1));
    run(
        &mut sub(&format!("--pull {}", notice["id"])),
        1,
        &["no valid message"],
    );
}

#[test]
fn an_announcement_that_nobody_pulls_expires() {
    let gateway = Gateway::start("");
    gateway.write("body", "x");
    let words = "pub --node 7 --topic photos/1 --file body --announce 1";
    run(
        &mut as_device(&gateway, &udp(&gateway), words),
        5,
        &["1 expired"],
    );
}
