//! Subscriptions that are delivered by callback, to receivers on loopback.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pith_tests::prelude::*;
use ring::hmac;

pub const OK: &str = "200 OK";
/// So that a test sees one attempt for each change that it makes.
pub const NO_RETRY: &str = "retry_ms = 600000";

pub fn allowing(hosts: &[&str], receivers: &[&Receiver], more: &str) -> String {
    let entries = |it: &&Receiver| {
        hosts
            .iter()
            .map(|host| format!("{host}:{}", it.port()))
            .collect::<Vec<_>>()
    };
    let allow: Vec<_> = receivers.iter().flat_map(entries).collect();
    format!("[rest.callbacks]\nallow = {allow:?}\n{more}")
}

/// Waits for that many failures in a row, the last of which holds `cause`.
#[track_caller]
pub fn failure(caller: &Caller, subscription: &str, failures: u32, cause: &str) -> Value {
    let shown = || caller.read(subscription)["callback"].take();
    eventually("the failure is shown", || shown()["failures"] == failures);
    let callback = shown();
    assert!(
        string(&callback["last_failure"]["detail"]).contains(cause),
        "{callback}"
    );
    callback
}

#[test]
fn callbacks_are_signed_and_come_in_order() {
    let receiver = Receiver::start();
    let gateway = Gateway::start(&allowing(&["127.0.0.1"], &[&receiver], ""));
    let caller = Caller::anonymous(&gateway);
    publish_numbers(&mut gateway.client("source"), "n", 1, 0..150, 0);
    let subscription =
        caller.subscribe(json!({"topic": "n", "start": "stored", "callback": receiver.url()}));
    let shown = caller.read(&subscription);
    let secret = string(&shown["callback"]["secret"])
        .strip_prefix("whsec_")
        .unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(secret).unwrap());

    let mut payloads = Vec::new();
    while payloads.len() < 150 {
        let call = receiver.call();
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| &call.headers[&format!("webhook-{name}")]);
        let signature = BASE64_STANDARD
            .decode(signature.strip_prefix("v1,").unwrap())
            .unwrap();
        let signed = [format!("{id}.{time}.").as_bytes(), &call.body].concat();
        hmac::verify(&key, &signed, &signature).unwrap();
        assert!(Timestamp::now().as_second().abs_diff(time.parse().unwrap()) < 300);
        payloads.extend_from_slice(list(&call.answer(OK)));
    }
    assert_eq!(json!(payloads), counting(0..150));
    eventually("they are counted", || {
        caller.read(&subscription)["delivered"] == 150
    });
    caller
        .get(&format!("{subscription}/messages"))
        .refused(409, "go to a callback");

    caller
        .patch(&subscription, json!({"callback": null}))
        .json(200);
    caller.publish("n", "150");
    assert_eq!(each(&caller.drain(&subscription), "payload"), json!([150]));
    assert!(!receiver.was_called());
}

#[test]
fn failures_are_shown_and_retried_with_backoff_across_restarts() {
    let receiver = Receiver::start();
    let mut gateway = Gateway::start(&allowing(&["127.0.0.1"], &[&receiver], "retry_ms = 700"));
    let caller = Caller::anonymous(&gateway);
    let subscription = caller.subscribe(json!({"topic": "n", "callback": receiver.url()}));
    caller.publish("n", "0");
    let time = |value: &Value| string(value).parse::<Timestamp>().unwrap();
    let mut due = Timestamp::MIN;
    for (failures, least_ms) in [(1, 700), (2, 1400)] {
        let call = receiver.call();
        assert!(Timestamp::now() >= due);
        assert_eq!(call.answer("503 Service Unavailable"), json!([0]));
        let shown = failure(&caller, &subscription, failures, "503");
        due = time(&shown["next_attempt"]);
        let wait_ms = due
            .duration_since(time(&shown["last_failure"]["time"]))
            .as_millis();
        assert!((least_ms..=least_ms * 5 / 4).contains(&wait_ms), "{shown}");
    }
    assert!(gateway.terminate().success());
    receiver.was_called();
    gateway.restart();
    failure(&caller, &subscription, 2, "503");
    let unanswered = receiver.call();
    assert!(Timestamp::now() >= due);

    gateway.restart();
    drop(unanswered);
    assert_eq!(receiver.call().answer(OK), json!([0]));
    failure(&caller, &subscription, 0, "503");
    caller.publish("n", "1");
    assert_eq!(receiver.call().answer(OK), json!([1]));
}

#[test]
fn a_silent_receiver_times_out_and_holds_up_nobody_else() {
    let (silent, quick) = (Receiver::start(), Receiver::start());
    let config = |timeout_s| {
        allowing(
            &["127.0.0.1"],
            &[&silent, &quick],
            &format!("{NO_RETRY}\ntimeout_s = {timeout_s}"),
        )
    };
    let gateway = Gateway::start(&config(600));
    let (caller, mut client) = (Caller::anonymous(&gateway), gateway.client("reader"));
    client.subscribe("n", 1);
    let [stuck, _] =
        [&silent, &quick].map(|it| caller.subscribe(json!({"topic": "n", "callback": it.url()})));
    for number in 0..3 {
        caller.publish("n", number.to_string());
        assert_eq!(client.message().text(), number.to_string());
        assert_eq!(quick.call().answer(OK), json!([number]));
    }
    gateway.reconfigure(config(1));
    caller.patch(&stuck, json!({})).json(200);
    failure(&caller, &stuck, 1, "no answer in 1 s");
}

#[test]
fn callbacks_go_only_where_the_configuration_allows_redirects_included() {
    let (first, second, barred) = (Receiver::start(), Receiver::start(), Receiver::start());
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let to = |it: &Receiver| json!({"topic": "n", "callback": it.url()});
    caller
        .post("/v1/subscriptions", to(&first))
        .refused(403, "[rest.callbacks]");
    gateway.reconfigure(allowing(&["127.0.0.1"], &[&first, &second], NO_RETRY));
    let subscription = caller.subscribe(to(&first));
    caller
        .patch(&subscription, to(&barred))
        .refused(403, "may not go to");

    let redirect = |it: &Receiver| format!("307 Temporary Redirect\r\nLocation: {}", it.url());
    caller.publish("n", "0");
    first.call().answer(&redirect(&second));
    second.call().answer(&redirect(&barred));
    failure(&caller, &subscription, 1, "a redirect was not followed");
    caller.patch(&subscription, json!({})).json(200);
    (0..6).for_each(|_| drop(first.call().answer(&redirect(&first))));
    failure(&caller, &subscription, 2, "more than 5 redirects");
    caller.patch(&subscription, json!({})).json(200);
    first.call().answer(&redirect(&second));
    assert_eq!(second.call().answer(OK), json!([0]));

    gateway.reconfigure(allowing(&[], &[], NO_RETRY));
    caller.publish("n", "1");
    failure(&caller, &subscription, 1, "may not go to");
    assert!(!first.was_called() && !barred.was_called());
}

#[test]
fn a_name_is_checked_by_its_address_and_then_by_its_certificate() {
    let (receiver, proxy) = (Receiver::start(), Receiver::start());
    let (trusted, unknown) = (Authority::new("trusted"), Authority::new("unknown"));
    let gateway = Gateway::builder()
        .config(&allowing(&["localhost"], &[&receiver], NO_RETRY))
        .env("SSL_CERT_FILE", trusted.cert().to_str().unwrap())
        .env("ALL_PROXY", &proxy.url())
        .env("HTTPS_PROXY", &proxy.url())
        .env("NO_PROXY", "")
        .start();
    let caller = Caller::anonymous(&gateway);
    let url = format!("https://localhost:{}/hook", receiver.port());
    let subscription = caller.subscribe(json!({"topic": "n", "callback": url}));
    caller.publish("n", "0");
    failure(&caller, &subscription, 1, "no public address");
    assert!(!receiver.was_called());

    gateway.reconfigure(allowing(
        &["localhost", "127.0.0.1"],
        &[&receiver],
        NO_RETRY,
    ));
    let (stranger, own) = (unknown.issue("receiver"), trusted.issue("receiver"));
    caller.patch(&subscription, json!({})).json(200);
    assert!(receiver.secure_call(&stranger).is_none());
    failure(&caller, &subscription, 2, "certificate");
    caller.patch(&subscription, json!({})).json(200);
    assert_eq!(receiver.secure_call(&own).unwrap().answer(OK), json!([0]));
    assert!(!proxy.was_called());
}
