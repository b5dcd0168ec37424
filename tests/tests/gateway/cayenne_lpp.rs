//! The Cayenne LPP decoder, as subscribers and publishers see it.

use pith_tests::prelude::*;

const CONFIG: &str = "[cayenne_lpp]\ntopics = ['lora/+/up']";
const WARM: &[u8] = &[3, 0x67, 0x01, 0x10, 5, 0x68, 0x51];
const COLD: &[u8] = &[3, 0x67, 0xFF, 0xD7];
const WARM_JSON: &str = r#"{"humidity_5":40.5,"temperature_3":27.2}"#;

#[test]
fn filters_and_formats_work_on_live_and_retained_payloads() {
    let mut gateway = Gateway::start(CONFIG);
    let mut live = gateway.client("");
    live.subscribe("$where/temperature_3 > 25/lora/+/up", 1);
    let mut device = Device::open(Transport::Udp, gateway.compact(), 7);
    for payload in [COLD, WARM] {
        device.publish(0, 1, "lora/7/up", payload);
    }
    assert_eq!(live.message().text(), WARM_JSON);
    (gateway.client("")).publish(Publish::new("lora/8/up", WARM).qos(1).retain());

    // What is stored needs no decoder.
    gateway.write("pith.toml", "");
    gateway.restart();
    let retained = |filter: &str| {
        let mut subscriber = gateway.client("");
        subscriber.subscribe(&format!("{filter}/lora/8/up"), 0);
        subscriber.message()
    };
    assert_eq!(retained("$where/humidity_5 = 40.5").text(), WARM_JSON);
    let full = retained("$as/full").json();
    assert_eq!(full["message"], "cayenne_lpp");
    assert_eq!(full["fields"].to_string(), WARM_JSON);
    assert_eq!(
        full["units"],
        json!({"humidity_5": "%", "temperature_3": "°C"})
    );
    let (frame, _) = Frame::parse(&retained("$as/frame").payload).unwrap();
    assert_eq!(frame.content(), ("lora/8/up", WARM_JSON.as_bytes()));
    let entry = [
        &b"\x0a\x17\x0a\x0ahumidity_5\x12\x09\x11"[..],
        &40.5f64.to_le_bytes(),
    ]
    .concat();
    assert!(retained("$as/proto").payload.starts_with(&entry));
    let history = http::get(gateway.http(), "/v1/messages?where=temperature_3%3C0").body;
    assert!(
        history.contains("-4.1") && !history.contains("27.2"),
        "{history}"
    );
}

#[test]
fn a_payload_that_does_not_decode_is_refused_counted_and_explained() {
    let gateway = Gateway::start("");
    let (mut publisher, mut watcher) = (gateway.client(""), gateway.client(""));
    watcher.subscribe("$SYS/pith/rejects", 0);
    let cut = |topic| Publish::new(topic, &WARM[..3]).qos(1);
    publisher.publish(cut("lora/7/up"));
    gateway.write("pith.toml", CONFIG);
    gateway.reload().unwrap();

    assert_eq!(publisher.try_publish(cut("lora/7/up")), 0x99);
    let report = watcher.message().json();
    assert_eq!(report["message"], "cayenne_lpp");
    let detail = report["detail"].as_str().unwrap();
    assert!(
        detail.contains(r#""036701": at byte 0, `temperature_3` needs 2 bytes"#),
        "{detail}"
    );
    assert_eq!(gateway.rejects("schema"), 1);
    publisher.publish(cut("lora/7/down"));
    publisher.publish(Publish::new("lora/7/up", "").qos(1).retain());
}
