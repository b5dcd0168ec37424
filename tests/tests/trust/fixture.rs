//! A data directory of format 1, which every later release must open and find whole.

use crate::support::*;

/// Retention must not take the fixture's log, however old that gets.
const CONFIG: &str = "auth.anonymous = true\nstore.max_age_s = 30000000000";
const FILTER: &str = "$where/target > 20/rooms/+/thermostat";

fn archive() -> PathBuf {
    repository().join("tests/fixtures/format-1/data.tar.gz")
}

fn command(target: u8) -> String {
    format!(r#"{{"mode":"cool","target":{target}}}"#)
}

/// Never released, so that its duplicate record does not age.
fn send_unreleased(gateway: &Gateway) {
    let frame = Frame::publish(7, 1234, THERMOSTAT, 2, "", HEAT);
    let mut device = Device::open(Transport::Udp, gateway.compact(), 7);
    assert!(device.ask(&frame, Control::PubRec).is_empty());
}

#[test]
fn a_data_directory_of_format_1_is_found_whole() {
    // Without schemas, so that the definitions must come from the directory too.
    let builder = Gateway::builder().config(CONFIG).schemas(&[]);
    let gateway = builder.unpack("format-1/data.tar.gz").start();
    send_unreleased(&gateway);
    gateway.assert_metric("pith_messages_published_total", &[], 0);

    let wrong = anonymous("").login("ada", "wrong");
    assert_eq!(connack_code(gateway.mqtt(), &wrong), BAD_LOGIN);
    let mut client = resume(&gateway, login("ada", "away"));
    let mut publisher = gateway.client("");
    for target in [18, 28] {
        publisher.publish(sure("rooms/1/thermostat", command(target)));
    }
    let received = client.drain();
    let expected = [command(22), command(25), HEAT_JSON.into(), command(28)];
    assert_eq!(texts(&received), expected);
    assert!(received[0].dup && !received[1].dup);
    assert_eq!(received[2].topic, FILTER.replace('+', "7"));

    client.subscribe("+/#", 1);
    let retained = [(); 2].map(|()| client.message());
    assert_eq!(topics(&retained), ["door", "rooms/2/thermostat"]);
    assert_eq!(texts(&retained), ["open", &command(19)]);
}

#[test]
#[ignore = "it made the fixture, which must not change once released"]
fn make_the_fixture() {
    assert!(!archive().exists(), "a new format gets a new fixture");
    let mut gateway = with_users(CONFIG, &["ada"]).start();
    let mut client = gateway.connect(&login("ada", "away").persistent());
    client.subscribe(FILTER, 2);
    let mut publisher = gateway.client("publisher");
    for target in [21, 22] {
        publisher.publish(sure("rooms/1/thermostat", command(target)));
    }
    // The first is done with, and the second stays in flight.
    client.message();
    client.recv_publish();
    client.disconnect();
    publisher.publish(Publish::new("door", "open").retain());
    publisher.publish(sure("rooms/2/thermostat", command(19)).retain());
    publisher.publish(sure("rooms/1/thermostat", command(25)));
    send_unreleased(&gateway);
    assert!(gateway.terminate().success());
    // A start cuts the journal down to what it holds.
    gateway.restart();
    assert!(gateway.terminate().success());

    let mut pack = Command::new("tar");
    pack.current_dir(gateway.dir());
    pack.words("--sparse --numeric-owner --exclude=reserve -czf");
    succeed(pack.arg(archive()).arg("data"));
}
