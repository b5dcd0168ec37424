//! What a tier decides: overload, backlog, lifetime, and messages while offline.

use pith_tests::prelude::*;

const USERS: [&str; 4] = ["t1 --tier 1", "t2 --tier 2", "t3 --tier 3", "t4 --tier 4"];

fn start(config: &str) -> (Gateway, [Caller; 4]) {
    let gateway = with_users(config, &USERS).start();
    let callers = ["t1", "t2", "t3", "t4"].map(|user| Caller::user(&gateway, user));
    (gateway, callers)
}

/// A request that has been admitted, and whose body has not come yet.
fn occupy(caller: &Caller) -> TcpStream {
    let caller = caller
        .with("Expect", "100-continue")
        .with("Content-Length", "1");
    let head = caller
        .head("POST", "/v1/topics/a")
        .replace("HTTP/1.0", "HTTP/1.1");
    let mut socket = TcpStream::connect(caller.address).unwrap();
    socket.write_all(head.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 100");
    socket
}

#[test]
fn overload_turns_away_the_lowest_tier_first() {
    let (gateway, callers) = start("rest.requests = 5");
    let statuses = || callers.each_ref().map(|it| it.get("/v1/account").status);
    let mut busy = Vec::new();
    for expected in [
        [200, 200, 200, 200],
        [429, 200, 200, 200],
        [429, 429, 200, 200],
        [429, 429, 429, 200],
        [429; 4],
    ] {
        busy.push(occupy(&callers[3]));
        assert_eq!(statuses(), expected);
    }
    let refusal = callers[0].get("/v1/account");
    refusal.refused(429, "rest.requests");
    assert_eq!(refusal.header("retry-after"), Some("1"));
    gateway.assert_metric("pith_http_overload_total", &[("tier", "1")], 5);
    drop(busy);
    eventually("the load is gone", || statuses() == [200; 4]);
}

#[test]
fn rank_admits_a_publisher_longer_under_load() {
    let gateway = with_users("rest.requests = 5", &["ann", "bob", "root --admin"]).start();
    let [ann, bob, root] = ["ann", "bob", "root"].map(|user| Caller::user(&gateway, user));
    let mut client = user(&gateway, "bob").subscribed("a", 1);
    for number in 0..10 {
        ann.issue(json!({"topic": "a", "payload": number}));
        client.message();
    }
    eventually("it has a rank", || ann.read("/v1/account")["rank"] == 1);
    let _busy = [(); 3].map(|()| occupy(&root));
    bob.send("POST", "/v1/topics/a", "x").refused(429, "tier 2");
    ann.publish("a", "x");
}

#[test]
fn streams_have_places_of_their_own_which_go_by_tier_too() {
    let (_gateway, [low, .., high]) = start("rest = { requests = 1, streams = 5 }");
    let [of_low, of_high] = [&low, &high].map(|it| it.subscribe(json!({"topic": "a"})));
    let streams = [(); 2].map(|()| Events::open(&high, &of_high));
    let wait = format!("{of_low}/messages?wait_s=1");
    low.get(&wait).refused(429, "rest.streams");
    let third = Events::open(&high, &of_high);
    low.publish("a", "1");
    drop((streams, third));
    eventually("the places are free", || low.get(&wait).status == 200);
}

#[test]
fn a_backlog_keeps_the_newest_and_counts_the_rest() {
    let (mut gateway, callers) = start("rest.tiers.backlog_messages = [7, 250, 2990, 3000]");
    let subscriptions = callers
        .each_ref()
        .map(|it| it.subscribe(json!({"topic": "n"})));
    let followed = callers[0].subscribe(json!({"topic": "n"}));
    let mut client = gateway.connect(&login("t4", "t4"));
    publish_numbers(&mut client, "n", 1, 0..3000, 0);
    publish_numbers(&mut client, "other", 1, 0..100, 0);
    for ((caller, subscription), lost) in
        callers.iter().zip(&subscriptions).zip([2993, 2750, 10, 0])
    {
        assert_eq!(payloads(&caller.drain(subscription)), counting(lost..3000));
        assert_eq!(caller.read(subscription)["dropped"], lost);
    }
    assert_eq!(gateway.drops("backlog"), 2993 + 2750 + 10);

    gateway.restart_cleanly();
    let mut events = Events::open(&callers[0], &followed);
    assert_eq!(
        events.event(),
        ("gap".into(), json!({"dropped": 2993, "trimmed": false}))
    );
    events.expect_numbers(2993..3000);
    let stored = callers[0].subscribe(json!({"topic": "n", "start": "stored"}));
    assert_eq!(payloads(&callers[0].drain(&stored)), counting(0..3000));
}

#[test]
fn a_backlog_is_exact_however_reading_and_publishing_interleave() {
    const MOST: u64 = 2500;
    let gateway = Gateway::start("rest.tiers.backlog_messages = [2500, 1, 1, 1]");
    let (caller, mut client) = (Caller::anonymous(&gateway), gateway.client("source"));
    let subscription = caller.subscribe(json!({"topic": "n"}));
    let mut random = Rng::with_seed(6);
    let (mut published, mut read, mut dropped, mut cursor) = (0, 0, 0, json!(0));
    for _ in 0..30 {
        let (more, limit) = (random.u64(..1500), random.u64(1..=1000));
        publish_numbers(&mut client, "n", 1, published..published + more, 0);
        publish_numbers(&mut client, "other", 1, 0..random.u64(..200), 0);
        published += more;
        let lost = (published - read).saturating_sub(MOST);
        (read, dropped) = (read + lost, dropped + lost);
        let batch = caller
            .get(&format!(
                "{subscription}/messages?limit={limit}&cursor={cursor}"
            ))
            .json(200);
        let count = list(&batch["messages"]).len() as u64;
        assert_eq!(
            payloads(list(&batch["messages"])),
            counting(read..read + count)
        );
        assert_eq!(
            (&batch["dropped"], count > 0),
            (&json!(dropped), read < published)
        );
        (read, cursor) = (read + count, batch["next"].clone());
    }
    assert!(dropped > 0);
}

#[test]
fn only_the_lowest_tier_loses_what_comes_while_it_is_offline() {
    let (gateway, [low, high, ..]) = start("rest.tiers.offline_after_s = 2");
    let [of_low, of_high] = [&low, &high].map(|it| it.subscribe(json!({"topic": "n"})));
    let mut online = Events::open(&low, &low.subscribe(json!({"topic": "n"})));
    // A subscription goes offline by time alone, and a request about it would end that.
    sleep(Duration::from_millis(2100));
    high.publish("n", "0");
    online.expect_numbers(0..1);
    assert_eq!(payloads(&high.drain(&of_high)), counting(0..1));
    let mut back = Events::open(&low, &of_low);
    assert_eq!(back.event().1["dropped"], 1);
    assert_eq!(gateway.drops("offline"), 1);
    high.publish("n", "1");
    back.expect_numbers(1..2);
}

#[test]
fn a_subscription_lives_as_long_as_its_tier_allows() {
    let (_gateway, callers) = start("");
    for (caller, days) in callers.iter().zip([1, 7, 30, 365]) {
        let longest = days * 86_400;
        caller.subscribe(json!({"topic": "a", "lifetime_s": longest}));
        let longer = json!({"topic": "a", "lifetime_s": longest + 1});
        caller
            .post("/v1/subscriptions", longer)
            .refused(400, &format!("1 to {longest}"));
    }
}

#[test]
fn a_gateway_without_users_keeps_what_comes_while_offline_unless_told_not_to() {
    let configs = ["", ", keep_offline = [false, true, true, true]"];
    let gateways =
        configs.map(|it| Gateway::start(&format!("rest.tiers = {{ offline_after_s = 1{it} }}")));
    let callers = gateways.each_ref().map(Caller::anonymous);
    let paths = (callers.each_ref()).map(|it| it.subscribe(json!({"topic": "n"})));
    // A subscription goes offline by time alone, and a request about it would end that.
    sleep(Duration::from_millis(1100));
    for ((caller, path), kept) in callers.iter().zip(&paths).zip([1, 0]) {
        caller.publish("n", "0");
        assert_eq!(payloads(&caller.drain(path)), counting(0..kept));
    }
}

#[test]
fn what_comes_after_a_return_is_kept_while_history_is_still_being_read() {
    let (_gateway, [low, ..]) = start("rest.tiers.offline_after_s = 3");
    low.publish("n", "0");
    low.publish("n", "1");
    let path = low.subscribe(json!({"topic": "n", "start": "stored"}));
    // A subscription goes offline by time alone, and a request about it would end that.
    sleep(Duration::from_millis(3100));
    low.publish("n", "-1");
    low.read(&format!("{path}/messages?limit=1"));
    low.publish("n", "2");
    assert_eq!(payloads(&low.drain(&path)), counting(0..3));
    assert_eq!(low.read(&path)["dropped"], 1);
}

#[test]
fn a_stalled_export_holds_up_no_request_and_ends_with_its_token() {
    let gateway = with_users("rest.requests = 1", &["ann"]).start();
    let ann = Caller::log_in(&gateway, "ann");
    // More than the first page and the sockets' buffers hold.
    let large = vec![0xff; 1 << 20];
    (0..30).for_each(|_| ann.publish("a", &large));
    ann.publish("last", "1");
    let mut socket = TcpStream::connect(ann.address).unwrap();
    let head = ann.head("GET", "/v1/messages.jsonl");
    socket.write_all(head.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert!(status.ends_with(b"200"));
    ann.delete("/v1/tokens/current").json(204);
    let mut rest = String::new();
    socket.read_to_string(&mut rest).unwrap();
    assert!(!rest.contains(r#""topic":"last""#));
}
