//! A data directory that release 0.1.0 wrote, which every later build must open and find whole.

use pith_tests::prelude::*;

const SET: &str = r#"
name = "lamps"

[[message]]
name = "lamp"
id = 1
topic = "lamps/{node}"
fields = [{ name = "on", type = "bool" }]
"#;
const FIXTURE: &str = "release-0.1.0/site.tar.gz";
const BACKLOG: u64 = 300;

/// Every user's, in the fixture.
const PASSWORD: &str = "correct: horse";

fn login(user: &str) -> Connect {
    anonymous(user).login(user, PASSWORD)
}

fn archive() -> PathBuf {
    repository().join("tests/fixtures").join(FIXTURE)
}

fn allowing(receiver: &Receiver) -> String {
    let port = receiver.port();
    format!("[rest.callbacks]\nallow = ['127.0.0.1:{port}']\nretry_ms = 600000")
}

/// Node 7 sends a sealed reading. Its counters are kept beside the data directory.
fn send_sealed(gateway: &Gateway, json: &str) {
    let key = fs::read_to_string(gateway.dir().join("key")).unwrap();
    let mut publish = gateway.command();
    publish.env("XDG_STATE_HOME", gateway.dir().join("device"));
    publish.args(["pub", "--to", &udp(gateway), "--node", "7"]);
    publish.words("--schemas lamps.toml --message lamp --qos 1");
    succeed(publish.args(["--key", &key, "--json", json]));
}

fn unpacked(receiver: &Receiver) -> GatewayBuilder {
    let builder = Gateway::builder().config(&allowing(receiver));
    builder.unpack(FIXTURE).schemas(&["lamps.toml"])
}

fn assert_whole(gateway: &Gateway, receiver: &Receiver) {
    assert_eq!(Caller::anonymous(gateway).get("/v1/account").status, 401);
    assert_eq!(
        Caller::basic(gateway, "eve", PASSWORD)
            .get("/v1/account")
            .status,
        401
    );
    let devices = gateway.must("device list --data data");
    assert!(
        devices
            .lines()
            .any(|it| it.starts_with('8') && it.contains("revoked")),
        "{devices}"
    );
    send_sealed(gateway, r#"{"on":false}"#);

    let mut client = gateway.connect(&login("bob").persistent());
    assert!(client.connack().session_present);
    let backlog = (0..BACKLOG).map(|number| format!("{number:<4000}"));
    for expected in backlog.chain([r#"{"on":true}"#.into(), r#"{"on":false}"#.into()]) {
        assert_eq!(client.message().text(), expected);
    }
    client.subscribe("door", 1);
    assert_eq!(client.message().text(), "open");

    // The stored address is that of a receiver long gone, and is not allowed, so it is not called.
    let ada = Caller::basic(gateway, "ada", PASSWORD);
    let subscription = fs::read_to_string(gateway.dir().join("subscription")).unwrap();
    let stored = ada.read(&subscription);
    assert!(
        stored["callback"]["failures"].as_u64() >= Some(1),
        "{stored}"
    );
    ada.patch(&subscription, json!({"callback": receiver.url()}))
        .json(200);
    assert_eq!(receiver.call().answer("200 OK"), counting(0..3));
    gateway.assert_metric("pith_store_damaged", &[], 0);
}

#[needs(embedded_store)]
#[test]
fn it_is_found_whole_with_default_settings_whatever_the_date() {
    let clock = WallClock::default();
    for years_ahead in [Some(0), Some(10), None] {
        match years_ahead {
            Some(years) => clock.set_ahead(years * 365 * 24 * 3600),
            None => clock.set_to_1970(),
        }
        let receiver = Receiver::start();
        let mut gateway = unpacked(&receiver).clock(&clock).start();
        // The second start is on the directory as the first has migrated it.
        clock.set_ahead(0);
        gateway.restart();
        assert_whole(&gateway, &receiver);
        assert_eq!(fs::read(gateway.dir().join("data/format")).unwrap(), b"2\n");
    }
}

#[needs(embedded_store)]
#[test]
fn its_backup_is_restored_whole() {
    let receiver = Receiver::start();
    let builder = unpacked(&receiver);
    fs::remove_dir_all(builder.dir().join("data")).unwrap();
    succeed(builder.command().words("restore --data data backup"));
    assert_whole(&builder.start(), &receiver);
}

#[test]
#[ignore = "it made the fixture, with PITH_BIN naming that release"]
fn make_the_fixture() {
    assert!(!archive().exists(), "a new release gets a new fixture");
    let receiver = Receiver::start();
    let builder = Gateway::builder().config(&allowing(&receiver));
    for entry in ["ada --admin", "bob", "eve"] {
        add_user_with(builder.dir(), entry, PASSWORD);
    }
    let pith = |line: &str| succeed(builder.command().words(line).args(["--data", "data"]));
    let [key, ..] = [
        "device add 7",
        "device add 8",
        "device revoke 8",
        "user remove eve",
    ]
    .map(pith);
    let builder = builder.file("key", key).file("lamps.toml", SET);
    let mut gateway = builder.schemas(&["lamps.toml"]).start();

    let mut away = gateway.connect(&login("bob").persistent());
    for filter in ["numbers", "lamps/+"] {
        away.subscribe(filter, 1);
    }
    away.disconnect();
    let mut publisher = gateway.connect(&login("ada"));
    for number in 0..BACKLOG {
        publisher.publish(sure("numbers", format!("{number:<4000}")));
    }
    // So that some of it is in table files, and the rest only in the journal.
    let current = gateway.dir().join("data/store/keyspaces/3/current");
    eventually("the store has flushed", || {
        fs::read(&current).unwrap()[0] > 0
    });
    publisher.publish(sure("door", "open").retain());
    send_sealed(&gateway, r#"{"on":true}"#);

    let ada = Caller::basic(&gateway, "ada", PASSWORD);
    let subscription = ada.subscribe(json!({"topic": "called", "callback": receiver.url()}));
    gateway.write("subscription", &subscription);
    publish_numbers(&mut publisher, "called", 1, 0..3, 0);
    receiver.call().answer("500 Internal Server Error");
    eventually("the failure is noted", || {
        ada.read(&subscription)["callback"]["failures"] == 1
    });
    assert!(gateway.terminate().success());
    gateway.must("backup --data data backup");

    fs::create_dir_all(archive().parent().unwrap()).unwrap();
    let mut pack = Command::new("tar");
    pack.current_dir(gateway.dir());
    pack.words("--sparse --numeric-owner --exclude=reserve -czf")
        .arg(archive());
    succeed(pack.words("data backup device key lamps.toml subscription"));
}
