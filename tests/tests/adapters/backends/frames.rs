//! Compact frames as a back end's payloads.

use pith_tests::backends::*;

use super::{confirm_note, reject};
use crate::support::*;

fn fix(node: u16, seq: u16, qos: u8) -> Frame {
    Frame::publish(node, seq, 30, qos, "", &FIX)
}

fn frames_in(downlink: &Value) -> Vec<Frame> {
    assert_has(downlink, json!({"f_port": 5, "confirmed": false}));
    Frame::parse_all(&unbase64(&downlink["frm_payload"]))
}

#[test]
fn frames_go_up_and_down_under_the_node_that_they_name() {
    let stack = ThingsStack::start();
    // With users, so that nothing passes for being anonymous.
    let gateway = tracker_gateway(&stack.config("port = 5"))
        .users(&["app --admin"])
        .start();
    let mut app = user(&gateway, "app").subscribed("$as/full/trackers/+/fix", 1);
    let mut reports = user(&gateway, "app").subscribed("$SYS/pith/rejects", 0);
    let post = |counter, frame: &Frame| {
        ThingsStack::post(&gateway, &ThingsStack::uplink(counter, &frame.to_bytes()));
    };
    let first = fix(7, 1, 1);
    (0..2).for_each(|_| post(41, &first));
    let [reading] = &app.drain()[..] else {
        panic!()
    };
    assert_eq!(reading.topic, "$as/full/trackers/cow-12/fix");
    let radio = json!({"rssi": -97, "snr": 6.5, "counter": 41});
    assert_has(&reading.json(), json!({"node": 7, "radio": radio}));
    assert_eq!(
        frames_in(&stack.take()),
        [first.answer(Control::PubAck, &[])]
    );

    app.subscribe("$outcome/#", 1);
    confirm_interval(&mut app, "cow-12", 15);
    let [command] = &frames_in(&stack.take())[..] else {
        panic!()
    };
    assert_eq!(command.content(), ("", &[0, 15][..]));
    post(42, &command.answer(Control::PubAck, &[]));
    assert_eq!(outcome(&mut app), "15 delivered");
    confirm_note(&mut app, "cow-12", 243);
    assert_eq!(outcome(&mut app), "243 failed");

    post(43, &fix(8, 2, 0));
    assert!(reject(&mut reports, "auth").contains("is node 7"));
    let mut other = ThingsStack::uplink(1, &fix(7, 3, 0).to_bytes());
    other["end_device_ids"]["dev_eui"] = "70B3D57ED0000001".into();
    ThingsStack::post(&gateway, &other);
    assert!(reject(&mut reports, "auth").contains(DEV_EUI));
    ThingsStack::post(&gateway, &ThingsStack::uplink(44, &FIX));
    assert!(reject(&mut reports, "malformed").contains("a `set`"));
    assert_eq!(app.drain().len(), 0);
}

#[test]
fn a_device_with_a_key_gets_its_id_only_from_a_frame_that_it_sealed() {
    let service = Rockblock::start();
    let gateway = tracker_gateway(&service.config("")).start();
    let key = register(&gateway, "add 7 --name buoy");
    let mut reader = subscriber(&gateway, "trackers/#");
    let has_id = || gateway.must("device list --data data").contains(IMEI);
    Rockblock::post(&gateway, &Rockblock::form(1, 14, &fix(7, 1, 0).to_bytes()));
    assert!(!has_id());

    let frame = sealed(&fix(7, 1, 0), &key);
    Rockblock::post(&gateway, &Rockblock::form(2, 14, &frame));
    assert_eq!(topics(&reader.drain()), ["trackers/buoy/fix"]);
    assert!(has_id());
}

#[test]
fn a_device_that_wakes_takes_its_command_in_the_answer_to_its_uplink() {
    for keys in ["--no-key", ""] {
        let stack = ThingsStack::start();
        let mut gateway = tracker_gateway(&stack.config("")).start();
        let key = register(&gateway, &format!("add 7 --id {DEV_EUI} --name cow {keys}"));
        let radio = UdpSocket::bind("127.0.0.1:0").unwrap();
        radio.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut line = format!(
            "pub --wake --to udp://{} --schemas tracker.toml --node 7 --message fix --json {FIX_JSON}",
            radio.local_addr().unwrap()
        );
        if !key.is_empty() {
            line += &format!(" --key {key}");
        }
        // The device may repeat a frame while the answer is on its way.
        let mut heard = BTreeSet::new();
        let mut carry_up = |gateway: &Gateway| loop {
            let mut bytes = [0; 242];
            let (length, from) = radio.recv_from(&mut bytes).unwrap();
            if heard.insert(bytes) {
                let uplink = ThingsStack::uplink(heard.len() as u32, &bytes[..length]);
                ThingsStack::post(gateway, &uplink);
                return from;
            }
        };
        let carry_down = |to| {
            radio
                .send_to(&unbase64(&stack.take()["frm_payload"]), to)
                .unwrap()
        };

        let device = Background::start(&mut gateway.pith(&line));
        carry_down(carry_up(&gateway));
        assert_eq!(device.finish_with(0, &[]).len(), 0);
        gateway.wait_for_metric("pith_backend_downlinks_total", &[("result", "queued")], 1);
        gateway.restart_cleanly();

        let mut app = subscriber(&gateway, "$outcome/#").subscribed("trackers/+/fix", 1);
        confirm_interval(&mut app, "cow", 15);
        let device = Background::start(&mut gateway.pith(&line));
        carry_down(carry_up(&gateway));
        assert_eq!(app.message().text(), FIX_JSON);
        assert!(
            device
                .finish_with(0, &[])
                .concat()
                .contains(r#"{"minutes":15}"#)
        );
        carry_up(&gateway);
        assert_eq!(outcome(&mut app), "15 delivered");
    }
}
