//! RockBLOCK, where a payload's first byte is its port.

use pith_tests::backends::*;

use super::{BARE, assert_keeps_secrets, confirm_note, reject};
use crate::support::*;

#[test]
fn uplinks_are_told_apart_across_a_wrap_of_the_counter() {
    let service = Rockblock::start();
    let gateway = tracker_gateway(&service.config(BARE)).start();
    let mut reader = subscriber(&gateway, "$as/full/trackers/#");
    let mut reports = subscriber(&gateway, "$SYS/pith/rejects");
    let data = [&[2], &FIX[..]].concat();
    let first = Rockblock::form(7, 14, &data);
    assert_eq!(Rockblock::try_post(&gateway, "wrong", &first).status, 401);
    reject(&mut reports, "auth");
    let same_as_json = json!({
        "imei": IMEI, "momsn": 7, "transmit_time": "26-03-14 09:26:53", "data": hex::encode(&data),
        "iridium_latitude": 52.3867, "JWT": "a.b.c",
    });
    let (wrapped, mailbox_check) = (Rockblock::form(7, 15, &data), Rockblock::form(8, 15, &[]));
    let no_hex = Rockblock::form(9, 15, &[]) + "xyz";
    for body in [
        &first,
        &first,
        &same_as_json.to_string(),
        &wrapped,
        &mailbox_check,
        &no_hex,
    ] {
        Rockblock::post(&gateway, body);
    }
    assert!(reject(&mut reports, "malformed").contains("not hex"));
    let readings = reader.drain();
    assert_eq!(
        topics(&readings),
        [&*format!("$as/full/trackers/{IMEI}/fix"); 2]
    );
    let position = json!({"lat": 52.3867, "lon": 0.2938, "accuracy_m": 8000});
    assert_eq!(
        readings[0].json()["radio"],
        json!({"counter": 7, "position": position})
    );
    assert!(string(&readings[1].json()["received"]).starts_with("2026-03-15T09:26:53"));
}

#[test]
fn a_downlink_is_forwarded_at_best_and_the_answers_body_decides() {
    let service = Rockblock::start();
    let gateway = tracker_gateway(&service.config(BARE)).start();
    // The modem has never been heard, and its IMEI is address enough.
    register(&gateway, &format!("add --id {IMEI} --name buoy"));
    let mut app = subscriber(&gateway, "$outcome/#");
    let mut reports = subscriber(&gateway, "$SYS/pith/rejects");

    confirm_interval(&mut app, "buoy", 15);
    assert_eq!(service.take("FAILED,99,System Error"), [3, 0, 15]);
    assert_eq!(service.take("OK,4114651"), [3, 0, 15]);
    assert_eq!(outcome(&mut app), "15 forwarded");

    confirm_interval(&mut app, "buoy", 16);
    service.take(&format!("FAILED,10,Invalid login {KEY}"));
    assert_eq!(outcome(&mut app), "16 failed");
    assert!(reject(&mut reports, "downlink").contains("FAILED,10,Invalid login"));

    // Nobody would hear of this one's failure, so it waits for the account to be mended.
    app.publish(sure("trackers/buoy/interval", r#"{"minutes":17}"#));
    service.take("FAILED,13,Your account has insufficient credit");
    assert_eq!(service.take("OK,4114652"), [3, 0, 17]);

    confirm_note(&mut app, "buoy", 270);
    assert_eq!(outcome(&mut app), "270 failed");
    assert!(reject(&mut reports, "too_large").contains("271 bytes"));
    confirm_note(&mut app, "buoy", 269);
    assert_eq!(service.take("OK,4114653").len(), 270);
    assert_keeps_secrets(&gateway);
}
