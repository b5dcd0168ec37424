//! ChirpStack, as a client of the gateway and behind a bridge.

use pith_tests::backends::*;

use super::{BARE, reject};
use crate::support::*;

const COW: &str = "Cow 12";

fn start(keys: &str) -> Gateway {
    let config = Chirpstack::config(&format!("{BARE}\nuser = 'cs'\n{keys}"));
    tracker_gateway(&config)
        .users(&["cs", "cs2", "app --admin"])
        .start()
}

/// ChirpStack after the device's first uplink, and a client that takes its own outcomes.
fn heard(gateway: &Gateway) -> (Chirpstack, Client) {
    let mut server = Chirpstack::over(user(gateway, "cs"));
    let mut reader = user(gateway, "app").subscribed("trackers/+/fix", 1);
    server.0.publish(Chirpstack::uplink(1, 1, &FIX));
    assert_eq!(reader.message().topic, "trackers/Cow 12/fix");
    (server, user(gateway, "app").subscribed("$outcome/#", 1))
}

#[test]
fn only_its_own_user_may_publish_events_and_each_counts_once() {
    let gateway = start("");
    let mut app = user(&gateway, "app");
    let mut reader = user(&gateway, "app").subscribed("$as/full/trackers/#", 1);
    let mut reports = user(&gateway, "app").subscribed("$SYS/pith/rejects", 0);
    let forged = Chirpstack::uplink(9, 9, &FIX).qos(1);
    assert_eq!(app.try_publish(forged.clone()), 0x87);
    assert!(reject(&mut reports, "auth").contains(r#"only the user "cs""#));
    assert_eq!(
        connack_code(gateway.mqtt(), &login("app", "w").will(forged)),
        0x87
    );
    reject(&mut reports, "auth");

    let mut server = user(&gateway, "cs");
    server.publish(Publish::new(
        &format!("{}/event/up", Chirpstack::DEVICE),
        "{nonsense",
    ));
    reject(&mut reports, "malformed");
    server.publish(Chirpstack::event("status", json!({"margin": 7})));
    // The second is a repeat, and the third has the same counter after a join.
    for (number, counter) in [(1, 0), (1, 0), (2, 0), (3, 1)] {
        server.publish(Chirpstack::uplink(number, counter, &FIX));
    }
    let radios = reader
        .messages(3)
        .into_iter()
        .map(|it| it.json()["radio"].take());
    let radio = |counter| json!({"rssi": -97, "snr": 0.0, "counter": counter});
    assert_eq!(radios.collect::<Vec<_>>(), [0, 0, 1].map(radio));
}

#[test]
fn outcomes_follow_its_events() {
    let gateway = start("");
    let (mut server, mut app) = heard(&gateway);
    (15..18).for_each(|minutes| confirm_interval(&mut app, COW, minutes));
    let [first, second, third] = [(); 3].map(|()| server.command());
    assert_has(
        &first,
        json!({"fPort": 3, "data": "AA8=", "confirmed": true}),
    );
    assert!(string(&first["expiresAt"]).parse::<Timestamp>().unwrap() > Timestamp::now());
    server.report("txack", &first, json!({}));
    server.report("ack", &second, json!({"acknowledged": false}));
    assert_eq!(outcome(&mut app), "16 failed");
    let context = json!({"queue_item_id": third["id"]});
    let log = json!({"level": "ERROR", "code": "DOWNLINK_PAYLOAD_SIZE", "context": context});
    server.0.publish(Chirpstack::event("log", log));
    assert_eq!(outcome(&mut app), "17 failed");
    server.report("ack", &first, json!({"acknowledged": true}));
    assert_eq!(outcome(&mut app), "15 delivered");
}

#[needs(embedded_store)]
#[test]
fn a_command_that_it_lost_without_a_word_is_sent_again_under_the_same_id() {
    let gateway = start("");
    let (server, mut app) = heard(&gateway);
    server.0.disconnect();
    confirm_interval(&mut app, COW, 15);
    gateway.wait_for_log("will be tried again");
    let mut server = Chirpstack::over(user(&gateway, "cs"));
    let command = server.command();

    gateway.wait_for_metric("pith_backend_downlinks_total", &[("result", "queued")], 1);
    server.0.publish(Chirpstack::event("join", json!({})));
    assert_eq!(server.command(), command);
    gateway.wait_for_metric("pith_backend_downlinks_total", &[("result", "queued")], 2);
    (4..6).for_each(|number| server.0.publish(Chirpstack::uplink(number, number, &FIX)));
    assert_eq!(server.command(), command);
    server.report("ack", &command, json!({"acknowledged": true}));
    assert_eq!(outcome(&mut app), "15 delivered");
}

/// A Protobuf field that holds bytes.
fn field(tag: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(tag << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

#[test]
fn a_second_server_speaks_protobuf_on_topics_of_its_own() {
    let gateway = start(
        "[[backend]]\nname = 'hill'\nkind = 'chirpstack'\nset = 'tracker'\nuser = 'cs2'\n\
         event_topic = 'hill/{{dev_eui}}/{{event}}'\n\
         command_topic = 'hill/{{application_id}}/{{dev_eui}}/{{command}}'",
    );
    let mut server = user(&gateway, "cs2").subscribed("hill/+/+/down", 0);
    let mut app = user(&gateway, "app").subscribed("$as/full/trackers/+/fix", 1);
    let eui = DEV_EUI.to_lowercase();
    let device = field(
        3,
        [field(3, "c41e"), field(7, "a/b"), field(8, &eui)].concat(),
    );
    let heard = [
        &[6 << 3][..],
        &varint(-97_i64 as u64),
        &[7 << 3 | 5],
        &6.5_f32.to_le_bytes(),
    ];
    let up = [
        field(1, "5b0c7e1a-92d4-4f6b-8a31-0e7c2d9f4b58"),
        device.clone(),
        vec![7 << 3, 41, 8 << 3, 2],
        field(10, FIX),
        field(12, heard.concat()),
    ];
    server.publish(Publish::new(&format!("hill/{eui}/up"), up.concat()));
    let reading = app.message();
    assert_eq!(reading.topic, format!("$as/full/trackers/{eui}/fix"));
    assert_eq!(
        reading.json()["radio"],
        json!({"rssi": -97, "snr": 6.5, "counter": 41})
    );

    app.subscribe("$outcome/#", 1);
    confirm_interval(&mut app, &eui, 15);
    let command = server.message();
    assert_eq!(command.topic, format!("hill/c41e/{eui}/down"));
    let (id, rest) = command.payload[2..].split_at(36);
    let expected = [
        field(2, &eui),
        vec![3 << 3, 1, 4 << 3, 3],
        field(5, [0, 15]),
    ];
    assert!(rest.starts_with(&expected.concat()), "{rest:?}");
    let ack = [device, field(4, id), vec![5 << 3, 1]].concat();
    server.publish(Publish::new(&format!("hill/{eui}/ack"), ack));
    assert_eq!(outcome(&mut app), "15 delivered");
}

#[test]
fn behind_a_bridge_only_that_bridge_brings_events_and_its_broker_confirms_nothing() {
    let broker = Gateway::start("");
    let config = format!(
        "name = 'pith'\n{}[[bridge]]\nname = 'lora'\naddress = '{}'\ntopic = [\
         {{ filter = 'application/+/device/+/event/+', direction = 'in' }},\
         {{ filter = 'application/+/device/+/command/+', direction = 'out' }},\
         {{ filter = 'trackers/+/interval', direction = 'out' }}]",
        Chirpstack::config(&format!("{BARE}\nbridge = 'lora'")),
        broker.mqtt()
    );
    let gateway = tracker_gateway(&config).start();
    broker.wait_for_metric("pith_subscriptions", &[], 1);
    let mut server = Chirpstack::over(broker.client("chirpstack"));
    let mut app = subscriber(&gateway, "trackers/+/fix").subscribed("$outcome/#", 1);
    assert_eq!(app.try_publish(Chirpstack::uplink(9, 9, &FIX).qos(1)), 0x87);
    server.0.publish(Chirpstack::uplink(1, 1, &FIX));
    assert_eq!(app.message().text(), FIX_JSON);
    confirm_interval(&mut app, COW, 15);
    let command = server.command();
    server.report("ack", &command, json!({"acknowledged": false}));
    assert_eq!(outcome(&mut app), "15 failed");
}
