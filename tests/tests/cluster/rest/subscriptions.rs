use pith_tests::prelude::*;

use super::pair;

#[test]
fn a_reader_that_changes_gateway_with_each_request_gets_each_message_once() {
    let nats = Nats::start(1);
    let (gateways, callers) = pair(&nats, "rest.subscriptions = 1");
    callers[1].publish("n", "-1");
    let path = callers[0].subscribe(json!({"topic": "n"}));
    let second = callers[1].post("/v1/subscriptions", json!({"topic": "n"}));
    second.refused(409, "rest.subscriptions");

    let mut cursor = json!(0);
    for number in 0..10 {
        let (here, there) = (&callers[number % 2], &callers[1 - number % 2]);
        there.publish("n", number.to_string());
        let batch = here.read(&format!("{path}/messages?cursor={cursor}"));
        assert_eq!(payloads(list(&batch["messages"])), json!([number]));
        // The other knows at once what was confirmed, and what was not.
        let again = there.read(&format!("{path}/messages"));
        assert_eq!(again["messages"], batch["messages"]);
        cursor = batch["next"].clone();
    }
    assert_eq!(callers[0].items("/v1/subscriptions")[0]["delivered"], 10);
    let beyond = callers[0].get(&format!("{path}/messages?cursor={}", 1u64 << 60));
    beyond.refused(400, "beyond the log");

    // No gateway follows this topic yet, and history does not keep it.
    let mut client = gateways[0].client("source");
    callers[1].patch(&path, json!({"topic": "m"})).json(200);
    client.publish(Publish::new("m", "10"));
    client.publish(sure("m", "11"));
    callers[0].patch(&path, json!({"topic": "+"})).json(200);
    assert_eq!(payloads(&callers[1].drain(&path)), counting(9..12));
}

#[test]
fn a_stream_follows_what_is_done_at_another_gateway_and_resumes_there() {
    let nats = Nats::start(1);
    let (mut gateways, [one, other]) = pair(&nats, "");
    let path = one.subscribe(json!({"topic": "a"}));
    let mut events = Events::open(&other, &path);
    one.publish("a", "0");
    events.expect_numbers(0..1);
    one.patch(&path, json!({"topic": "b"})).json(200);
    one.publish("a", "-1");
    one.publish("b", "1");
    events.expect_numbers(1..2);
    one.patch(&path, json!({"paused": true})).json(200);
    events.expect_end(409);
    other
        .get(&format!("{path}/messages"))
        .refused(409, "paused");

    one.patch(&path, json!({"paused": false})).json(200);
    let mut events = Events::open(&other, &path);
    publish_numbers(&mut gateways[0].client("source"), "b", 1, 2..10, 0);
    events.expect_numbers(2..5);
    let mut events = Events::open(&one.with("Last-Event-ID", &events.last_id), &path);
    events.expect_numbers(5..10);
    other.delete(&path).json(204);
    events.expect_end(404);

    let path = one.subscribe(json!({"topic": "c"}));
    one.publish("c", "0");
    assert_eq!(payloads(&one.drain(&path)), counting(0..1));
    assert!(gateways[0].terminate().success());
    let late = Gateway::builder().cluster(&nats).start();
    other.publish("c", "1");
    assert_eq!(
        payloads(&Caller::anonymous(&late).drain(&path)),
        counting(1..2)
    );
}

#[test]
fn a_subscription_is_offline_only_if_no_gateway_has_a_reader() {
    let nats = Nats::start(1);
    let tiers = "[rest.tiers]
        keep_offline = [false, false, false, false]
        offline_after_s = 3";
    let (_gateways, [one, other]) = pair(&nats, tiers);
    let [read, unread] = [(); 2].map(|()| one.subscribe(json!({"topic": "n"})));
    let mut events = Events::open(&one, &read);
    // A subscription goes offline by time alone, and a request about it would end that.
    sleep(Duration::from_millis(3100));
    one.publish("n", "0");
    events.expect_numbers(0..1);
    let poll = |path: &str| other.read(&format!("{path}/messages?cursor=0"));
    assert_eq!(payloads(list(&poll(&read)["messages"])), counting(0..1));
    assert_eq!(poll(&unread)["dropped"], 1);
}

#[test]
fn a_backlog_is_counted_in_messages_and_its_loss_only_once() {
    let nats = Nats::start(1);
    let (gateways, [one, other]) = pair(&nats, "rest.tiers.backlog_messages = [5, 5, 5, 5]");
    let full = other.subscribe(json!({"topic": "m"}));
    publish_numbers(&mut gateways[0].client("source"), "m", 1, 0..20, 0);
    one.publish("m", "20");
    for caller in [one, other] {
        let batch = caller.read(&format!("{full}/messages"));
        assert_eq!(payloads(list(&batch["messages"])), counting(16..21));
        assert_eq!(batch["dropped"], 16);
    }
}

#[test]
fn one_gateway_at_a_time_calls_back_and_the_other_takes_over() {
    let (nats, receiver) = (Nats::start(1), Receiver::start());
    let port = receiver.port();
    let config = format!("[rest.callbacks]\nallow = ['127.0.0.1:{port}']\nretry_ms = 600000");
    let (mut gateways, callers) = pair(&nats, &config);
    let path = callers[0].subscribe(json!({"topic": "n", "callback": receiver.url()}));
    for number in 0..4 {
        callers[number % 2].publish("n", number.to_string());
        assert_eq!(receiver.call().answer("200 OK"), json!([number]));
    }
    callers[0].publish("n", "4");
    assert_eq!(receiver.call().answer("500 Broken"), json!([4]));
    eventually("the failure is known", || {
        callers[0].read(&path)["callback"]["failures"] == 1
    });
    assert_eq!(callers[1].read(&path)["callback"]["failures"], 1);
    let calls = (gateways.each_ref()).map(|it| it.metric("pith_callbacks_total", &[]));
    assert!(matches!(calls, [5, 0] | [0, 5]), "{calls:?}");

    let (caller, idle) = (usize::from(calls[0] == 0), usize::from(calls[0] != 0));
    callers[idle].patch(&path, json!({})).json(200);
    assert_eq!(receiver.call().answer("200 OK"), json!([4]));
    eventually("it is counted", || {
        callers[idle].read(&path)["delivered"] == 5
    });
    assert!(gateways[caller].terminate().success());
    callers[idle].publish("n", "5");
    assert_eq!(receiver.call().answer("200 OK"), json!([5]));
}

#[test]
fn a_call_that_a_dead_gateway_left_unanswered_is_made_again_by_another() {
    let (nats, receiver) = (Nats::start(1), Receiver::start());
    let port = receiver.port();
    let config = format!("[rest.callbacks]\nallow = ['127.0.0.1:{port}']\ntimeout_s = 600");
    let start = || Gateway::builder().config(&config).cluster(&nats).start();
    let mut first = start();
    let caller = Caller::anonymous(&first);
    let path = caller.subscribe(json!({"topic": "n", "callback": receiver.url()}));
    caller.publish("n", "0");
    let unanswered = receiver.call();
    let second = start();
    Caller::anonymous(&second).publish("n", "1");
    assert!(!receiver.was_called());
    first.kill();
    let repeat = receiver.call();
    assert_eq!(
        repeat.headers["webhook-id"],
        unanswered.headers["webhook-id"]
    );
    assert_eq!(repeat.body, unanswered.body);
    assert_eq!(repeat.answer("413 Content Too Large"), json!([0]));
    assert_eq!(receiver.call().answer("200 OK"), json!([1]));
    Caller::anonymous(&second).patch(&path, json!({})).json(200);
    // The change may also cut short the confirmation of the later message.
    while receiver.call().answer("200 OK") != json!([0]) {}
}

#[test]
fn a_subscription_that_is_read_at_any_gateway_does_not_expire() {
    let nats = Nats::start(1);
    let (_gateways, callers) = pair(&nats, "rest.tiers.subscription_lifetime_s = [3, 3, 3, 3]");
    let paths = [(); 2].map(|()| callers[0].subscribe(json!({"topic": "n"})));
    let unused = callers[0].subscribe(json!({"topic": "n"}));
    eventually("the unused one expires", || {
        for (caller, path) in callers.iter().zip(&paths) {
            caller.read(&format!("{path}/messages"));
        }
        callers[1].get(&unused).status == 404
    });
    assert_eq!(callers[1].items("/v1/subscriptions").len(), 2);
}
