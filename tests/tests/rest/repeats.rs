//! What a callback does when its receiver fails, asks for a wait, or refuses a batch.

use pith_tests::prelude::*;

use crate::callbacks::{NO_RETRY, OK, allowing, failure};

const TOO_LARGE: &str = "413 Content Too Large";
const SET_ASIDE: &str = "pith_callbacks_set_aside_total";

/// A gateway, and the path of a callback subscription for which `waiting` numbers wait.
fn start(receiver: &Receiver, config: &str, waiting: u64) -> (Gateway, Caller, String) {
    let gateway = Gateway::start(&allowing(&["127.0.0.1"], &[receiver], config));
    let caller = Caller::anonymous(&gateway);
    let path = caller.subscribe(json!({"topic": "n"}));
    publish_numbers(&mut gateway.client("source"), "n", 1, 0..waiting, 0);
    (caller.patch(&path, json!({"callback": receiver.url()}))).json(200);
    (gateway, caller, path)
}

fn id_and_body(call: &Call<TcpStream>) -> (String, String) {
    let body = String::from_utf8(call.body.clone()).unwrap();
    (call.headers["webhook-id"].clone(), body)
}

fn carried(call: &Call<TcpStream>) -> Vec<Value> {
    let body: Value = serde_json::from_slice(&call.body).unwrap();
    list(&payloads(list(&body["messages"]))).to_vec()
}

/// Takes `count` messages, and answers `refusal` to each batch that `refuses`.
fn take(
    receiver: &Receiver,
    count: usize,
    refusal: &str,
    refuses: impl Fn(&[Value]) -> bool,
) -> Value {
    let mut taken = Vec::new();
    while taken.len() < count {
        let call = receiver.call();
        if refuses(&carried(&call)) {
            call.answer(refusal);
        } else {
            taken.extend_from_slice(list(&call.answer(OK)));
        }
    }
    taken.into()
}

#[test]
fn a_repeat_has_the_same_id_and_body_after_a_failure_a_change_and_a_crash() {
    let receiver = Receiver::start();
    let (mut gateway, caller, path) = start(&receiver, "retry_ms = 1", 2);
    let mut call = receiver.call();
    let first = id_and_body(&call);
    for number in 2..5 {
        caller.publish("n", number.to_string());
        match number {
            2 => drop(call.answer("500 Broken")),
            3 => drop(caller.patch(&path, json!({})).json(200)),
            _ => gateway.restart(),
        }
        call = receiver.call();
        assert_eq!(id_and_body(&call), first);
    }
    assert_eq!(call.answer(OK), counting(0..2));
    let next = receiver.call();
    assert_ne!(id_and_body(&next).0, first.0);
    assert_eq!(next.answer(OK), counting(2..5));
}

#[test]
fn a_repeat_leaves_out_what_was_cancelled_and_then_has_another_id() {
    let receiver = Receiver::start();
    let (_gateway, caller, path) = start(&receiver, "retry_ms = 1", 0);
    caller.patch(&path, json!({"paused": true})).json(200);
    let [_, middle, _] = [0, 1, 2].map(|it| caller.issue(json!({"topic": "n", "payload": it})));
    caller.patch(&path, json!({"paused": false})).json(200);
    let call = receiver.call();
    let (id, _) = id_and_body(&call);
    caller.delete(&middle).json(200);
    assert_eq!(call.answer("500 Broken"), counting(0..3));
    let call = receiver.call();
    assert_ne!(id_and_body(&call).0, id);
    assert_eq!(call.answer(OK), json!([0, 2, null]));
}

#[test]
fn a_batch_that_is_too_large_is_split_and_keeps_its_order() {
    let receiver = Receiver::start();
    let (gateway, ..) = start(&receiver, NO_RETRY, 120);
    let taken = take(&receiver, 120, TOO_LARGE, |batch| batch.len() > 7);
    assert_eq!(taken, counting(0..120));
    gateway.assert_metric(SET_ASIDE, &[], 0);
}

#[test]
fn a_refused_message_is_kept_and_counted_and_blocks_no_other() {
    for refusal in [TOO_LARGE, "400 Bad Request", "422 Unprocessable Content"] {
        let receiver = Receiver::start();
        let (mut gateway, caller, path) = start(&receiver, "retry_ms = 100", 6);
        let taken = take(&receiver, 5, refusal, |batch| batch.contains(&json!(2)));
        assert_eq!(taken, json!([0, 1, 3, 4, 5]));
        gateway.assert_metric(SET_ASIDE, &[], 1);
        let counts = || {
            let shown = caller.read(&path);
            json!([shown["delivered"], shown["set_aside"]])
        };
        eventually("the others are confirmed", || counts() == json!([5, 1]));

        assert!(gateway.terminate().success());
        while receiver.was_called() {}
        gateway.restart();
        assert_eq!(receiver.call().answer(OK), json!([2]));
        eventually("it is confirmed", || counts() == json!([6, 0]));
        gateway.assert_metric(DROPPED, &[], 0);
    }
}

#[test]
fn a_message_that_is_set_aside_is_offered_again_unasked_as_the_same_call() {
    let receiver = Receiver::start();
    let (_gateway, ..) = start(&receiver, "retry_ms = 1", 1);
    let mut calls = Vec::new();
    for answer in [TOO_LARGE, TOO_LARGE, "500 Broken", OK] {
        let call = receiver.call();
        calls.push(id_and_body(&call));
        assert_eq!(call.answer(answer), json!([0]));
    }
    assert!(calls.iter().all(|call| *call == calls[0]), "{calls:?}");
}

#[test]
fn a_message_that_expires_while_it_is_set_aside_is_counted() {
    let receiver = Receiver::start();
    let (gateway, caller, path) = start(&receiver, NO_RETRY, 0);
    (caller.send("POST", "/v1/topics/n?expiry_s=2", "0")).json(200);
    receiver.call().answer(TOO_LARGE);
    gateway.wait_for_metric(SET_ASIDE, &[], 1);
    eventually("it has expired", || {
        list(&caller.read("/v1/messages")["messages"]).is_empty()
    });
    caller.patch(&path, json!({})).json(200);
    gateway.wait_for_drops("expired", 1);
    assert_eq!(caller.read(&path)["set_aside"], 0);
}

#[test]
fn retry_after_holds_in_seconds_and_as_a_date() {
    let receiver = Receiver::start();
    let (_gateway, caller, path) = start(&receiver, "retry_ms = 1", 1);
    let time = |value: &Value| string(value).parse::<Timestamp>().unwrap();
    let dated = "Date: Sun, 06 Nov 1994 08:00:00 GMT\r\nRetry-After: Sun, 06 Nov 1994 10:00:00 GMT";
    let cases = [
        ("Retry-After: 600", 600),
        (dated, 7200),
        ("Retry-After: 2", 2),
    ];
    let mut due = Timestamp::MIN;
    for (failures, (headers, wait_s)) in (1..).zip(cases) {
        if failures > 1 {
            caller.patch(&path, json!({})).json(200);
        }
        (receiver.call()).answer(&format!("429 Too Many Requests\r\n{headers}"));
        let shown = failure(&caller, &path, failures, "429");
        due = time(&shown["next_attempt"]);
        let wait = due.duration_since(time(&shown["last_failure"]["time"]));
        assert_eq!(wait.as_secs(), wait_s, "{shown}");
    }
    let call = receiver.call();
    assert!(Timestamp::now() >= due);
    assert_eq!(call.answer(OK), json!([0]));
}

#[test]
fn a_callback_that_waits_for_its_retry_is_not_offline() {
    let receiver = Receiver::start();
    let tiers = "[rest.tiers]\noffline_after_s = 1\nkeep_offline = [false, false, false, false]";
    let (_gateway, caller, _) = start(&receiver, tiers, 0);
    caller.publish("n", "0");
    receiver.call().answer("503 Busy\r\nRetry-After: 2");
    caller.publish("n", "1");
    assert_eq!(take(&receiver, 2, OK, |_| false), counting(0..2));
}
