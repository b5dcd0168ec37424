//! What a schema does to the topics that it owns.

use crate::support::*;

const TRIAL: u16 = 10;
const GROWING: u16 = 11;
const KEPT: u16 = 12;

fn gateway_with_options() -> Gateway {
    let message = |id, name, option| {
        format!(
            "[[message]]\nid = {id}\nname = '{name}'\n{option}\n\
             fields = [{{ name = 'level', type = 'u8', max = 100 }}]\n"
        )
    };
    let set = [
        "name = 'options'\n".into(),
        message(TRIAL, "trial", "enforce = 'warn'"),
        message(GROWING, "growing", "extensible = true"),
        message(KEPT, "kept", "retain = true"),
    ];
    let builder = Gateway::builder().file("options.toml", set.concat());
    builder.schemas(&["options.toml"]).start()
}

#[test]
fn json_that_fits_is_made_canonical() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    for (topic, sent, expected) in [
        (
            "rooms/7/thermostat",
            r#"{"target":21.45,"mode":"heat"}"#,
            HEAT_JSON,
        ),
        (
            "rooms/7/thermostat",
            " {\"mode\": \"off\"}\r\n",
            r#"{"mode":"off","target":null}"#,
        ),
        (
            "meters/7",
            r#"{"litres":3}"#,
            r#"{"litres":3,"pressure":null,"battery":null,"leak":null}"#,
        ),
    ] {
        client.publish(sure(topic, sent));
        assert_eq!(client.message().text(), expected);
    }
}

#[test]
fn a_misfit_is_refused_in_mqtt_5_and_reported_with_its_cause() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut sender = gateway.client("sender");
    for (qos, payload, cause) in [
        (1, r#"{"mode":"heat","target":31}"#, "target"),
        (2, r#"{"mode":"boil"}"#, "boil"),
        (1, r#"{"mode":"off","fan":1}"#, "fan"),
        (1, r#"{"target":20}"#, "mode"),
        (1, "heat", "JSON"),
        (1, "", "JSON"),
    ] {
        let publish = Publish::new("rooms/7/thermostat", payload).qos(qos);
        assert_eq!(sender.try_publish(publish), 0x99, "{payload}");
        let report = rejects.message().json();
        assert_mentions(string(&report["detail"]), &[cause]);
        assert_eq!(report["reason"], "schema");
        assert_eq!(report["client"], "sender");
        assert_eq!(report["message"], "thermostat");
        assert_eq!(report["topic"], "rooms/7/thermostat");
    }
    assert_eq!(client.drain_after(&mut sender), []);
    assert_eq!(gateway.rejects("schema"), 6);
}

#[test]
fn before_mqtt_5_a_misfit_is_acknowledged_dropped_and_reported() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let mut sender = gateway.connect(&Connect::new(Version::V311, "old"));
    for qos in 0..=2 {
        sender.publish(Publish::new("rooms/7/thermostat", "heat").qos(qos));
    }
    assert_eq!(client.drain_after(&mut sender), []);
    assert_eq!(gateway.rejects("schema"), 3);
}

#[test]
fn a_topic_that_no_template_gives_is_plain_mqtt() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    for node in ["0", "07", "65536", "hall"] {
        client.publish(sure(&format!("rooms/{node}/thermostat"), b"\xff"));
        assert_eq!(client.message().payload, b"\xff");
    }
}

#[test]
fn opaque_bytes_from_a_device_are_checked_like_an_mqtt_publish() {
    let gateway = Gateway::start("");
    let mut client = subscriber(&gateway, "#");
    let mut device = sensor(&gateway, 7);
    assert_eq!(
        device.try_publish(OPAQUE, 1, "rooms/7/thermostat", b"heat"),
        0x99
    );
    device.publish(
        OPAQUE,
        1,
        "rooms/7/thermostat",
        br#"{"target":21.5,"mode":"heat"}"#,
    );
    assert_eq!(texts(&client.drain()), [HEAT_JSON]);
    assert_eq!(
        sensor(&gateway, 0).try_publish(CLIMATE, 1, "", &climate(1)),
        0x90
    );
}

#[test]
fn a_trial_reports_misfits_and_passes_every_payload_unchanged() {
    let gateway = gateway_with_options();
    let mut client = subscriber(&gateway, "nodes/#");
    let payloads = [r#"{ "level": 5 }"#, r#"{ "level": 101 }"#, "high"];
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    for payload in payloads {
        client.publish(sure("nodes/7/trial", payload));
    }
    assert_eq!(texts(&client.drain()), payloads);
    assert!(rejects.message().text().contains("101"));
    assert_eq!(rejects.message().json()["message"], "trial");
    assert_eq!(sensor(&gateway, 7).try_publish(TRIAL, 1, "", &[101]), 0x99);
}

#[test]
fn only_an_extensible_message_may_have_bytes_left_over() {
    let gateway = gateway_with_options();
    let mut client = subscriber(&gateway, "nodes/#");
    let mut device = sensor(&gateway, 7);
    assert_eq!(device.try_publish(KEPT, 1, "", &[5, 1, 2, 3]), 0x99);
    device.publish(GROWING, 1, "", &[5, 1, 2, 3]);
    assert_eq!(texts(&client.drain()), [r#"{"level":5}"#]);
    gateway.wait_for_metric("pith_extra_bytes_total", &[], 3);
}

#[test]
fn a_retaining_message_keeps_its_last_reading_until_an_empty_publish_clears_it() {
    let gateway = gateway_with_options();
    let mut device = Device::open(Transport::Tcp, gateway.compact(), 7);
    for (id, level) in [(KEPT, 1), (KEPT, 2), (GROWING, 3)] {
        device.publish(id, 1, "", &[level]);
    }
    let kept = subscriber(&gateway, "nodes/#").drain();
    assert_eq!(texts(&kept), [r#"{"level":2}"#]);
    assert!(kept[0].retain);

    gateway
        .client("cleaner")
        .publish(sure("nodes/7/kept", "").retain());
    assert_eq!(subscriber(&gateway, "nodes/#").drain(), []);
    gateway.assert_metric("pith_rejects_total", &[], 0);
}
