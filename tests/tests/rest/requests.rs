//! What holds for every request: plain publishing, problems, bounds and other origins.

use pith_tests::prelude::*;

#[test]
fn a_body_is_published_as_it_is_and_outlives_a_crash() {
    let mut gateway = Gateway::start("");
    let (caller, mut client) = (Caller::anonymous(&gateway), gateway.client("reader"));
    client.subscribe("#", 2);
    caller.publish("a/b%20c/%E6%B8%A9?retain=true", [0, 0xFF]);
    let message = client.message();
    assert_eq!(
        (&*message.topic, &*message.payload, message.qos),
        ("a/b c/温", &[0, 0xFF][..], 1)
    );
    caller.publish(
        "rooms/7/thermostat?qos=0",
        r#"{"target": 21.50, "mode": "heat"}"#,
    );
    assert_eq!(
        client.message(),
        Publish::new("rooms/7/thermostat", r#"{"mode":"heat","target":21.5}"#)
    );

    gateway.restart();
    let mut client = gateway.client("late").subscribed("a/#", 0);
    assert_eq!(
        client.message(),
        Publish::new("a/b c/温", [0, 0xFF]).retain()
    );
}

#[test]
fn every_mistake_gets_a_problem_that_names_it() {
    let gateway = Gateway::start(
        r##"
        limits = { packet_bytes = 1000 }
        auth.rule = [
            { who = "*", deny = ["publish", "subscribe"], topic = "secret/#" },
            { who = "*", allow = ["publish", "subscribe"], topic = "#" },
        ]"##,
    );
    let (caller, long) = (Caller::anonymous(&gateway), "x".repeat(1001));
    let (publications, subscriptions) = ("/v1/publications", "/v1/subscriptions");
    for (method, path, body, status, advice) in [
        ("GET", "/v1/nothing", "", 404, "/v1/openapi.json"),
        ("GET", "/v1/topics/a", "", 405, "Allow"),
        ("POST", "/v1/topics/a/+", "", 400, "+"),
        ("POST", "/v1/topics/%FF", "", 400, "UTF-8"),
        ("POST", "/v1/topics/secret/a", "", 403, "no rule allows"),
        ("POST", "/v1/topics/a?qos=3", "", 400, "give 0 to 2"),
        ("POST", "/v1/topics/a?retian=true", "", 400, "`retain`"),
        ("POST", "/v1/topics/a", &long, 413, "limits.packet_bytes"),
        (
            "POST",
            "/v1/topics/rooms/7/thermostat",
            r#"{"mode":"x"}"#,
            422,
            "mode",
        ),
        ("GET", "/v1/publications?limit=0", "", 400, "give 1 to 1000"),
        ("POST", publications, "topic=a", 400, "JSON object"),
        ("POST", publications, r#"{"topic":"a"}"#, 400, "`payload`"),
        (
            "POST",
            publications,
            r#"{"topic":"a","payload":1} x"#,
            400,
            "trailing",
        ),
        (
            "POST",
            publications,
            r#"{"topic":"secret/a","payload":1}"#,
            403,
            "no rule",
        ),
        (
            "POST",
            publications,
            r#"{"topic":"$deadline/1/a","payload":1}"#,
            400,
            "`$`",
        ),
        (
            "POST",
            publications,
            r#"{"topic":"a","payload":"!","encoding":"base64"}"#,
            400,
            "base64",
        ),
        (
            "POST",
            publications,
            r#"{"topic":"a","payload":1,"visibility":{"lowest_tier":2}}"#,
            401,
            "log in",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"a","lifetime_s":"1"}"#,
            400,
            "lifetime_s",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"a","where":"x >"}"#,
            400,
            "position",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"rooms/+/climate","where":"c02 > 1"}"#,
            400,
            "co2",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"$share/g/a"}"#,
            400,
            "$where",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"a","keywords":[" "]}"#,
            400,
            "`keywords`",
        ),
        (
            "POST",
            subscriptions,
            r#"{"topic":"secret/a"}"#,
            403,
            "no rule",
        ),
    ] {
        caller.send(method, path, body).refused(status, advice);
    }
    assert_eq!(caller.get("/v1/topics/a").header("allow"), Some("POST"));
    gateway.assert_metric("pith_messages_published_total", &[], 0);
    caller
        .send("POST", subscriptions, "\u{feff}\r\n{\"topic\": \"a\"}\r\n")
        .json(201);
}

/// The status of a request that names its own host.
fn status(caller: &Caller, host: &str, method: &str, path: &str) -> u16 {
    let mut socket = TcpStream::connect(caller.address).unwrap();
    socket
        .write_all(caller.with("Host", host).head(method, path).as_bytes())
        .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_page_on_another_origin_changes_nothing_on_an_open_gateway() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    let form = caller.with("Content-Type", "text/plain");
    for page in [
        form.with("Origin", "https://other.example"),
        form.with("Origin", "null"),
        form.with("Origin", "http://127.0.0.1:1"),
        form.with("Sec-Fetch-Site", "cross-site"),
        form.with("Sec-Fetch-Site", "same-site"),
    ] {
        page.send("POST", "/v1/topics/a", "x")
            .refused(403, "another origin");
        page.put("/v1/registration", json!({"open": true}))
            .refused(403, "another origin");
        let preflight = page.send("OPTIONS", "/v1/topics/a", "");
        assert_eq!(preflight.header("access-control-allow-origin"), None);
    }
    gateway.assert_metric("pith_messages_published_total", &[], 0);
    form.with("Origin", &format!("http://{}", gateway.http()))
        .publish("a", "x");
    form.with("Sec-Fetch-Site", "same-origin").publish("a", "x");
}

#[test]
fn a_name_that_was_pointed_at_an_open_gateway_gets_nothing() {
    let gateway = Gateway::start("rest.hosts = ['gateway.example']");
    let caller = Caller::anonymous(&gateway);
    // An open gateway takes any password, so one must not pass for a login.
    for caller in [&caller, &Caller::user(&gateway, "anyone")] {
        let page = caller.with("Origin", "http://other.example:9883");
        assert_eq!(
            status(&page, "other.example:9883", "POST", "/v1/topics/a"),
            403
        );
        assert_eq!(
            status(caller, "other.example:9883", "GET", "/v1/subscriptions"),
            403
        );
    }
    assert_eq!(status(&caller, "other.example", "GET", "/healthz"), 200);
    for host in [
        "localhost:9883",
        "[::1]:9883",
        "127.0.0.1",
        "Gateway.example:80",
    ] {
        let page = caller.with("Origin", &format!("http://{host}"));
        assert_eq!(status(&page, host, "POST", "/v1/topics/a"), 200, "{host}");
    }
}

#[test]
fn a_caller_has_one_publish_rate_across_its_requests() {
    let gateway = Gateway::start("limits.publish_rate = 1");
    let caller = Caller::anonymous(&gateway);
    let mut answers = (0..50).map(|_| caller.send("POST", "/v1/topics/a?qos=0", "x"));
    let refusal = answers
        .find(|answer| answer.status != 200)
        .expect("a refusal");
    refusal.refused(429, "limits.publish_rate");
    assert_eq!(refusal.header("retry-after"), Some("1"));
}

#[test]
fn a_plus_that_fills_a_level_of_a_query_s_topic_is_the_wildcard() {
    let gateway = Gateway::start("");
    let caller = Caller::anonymous(&gateway);
    caller.publish("a/b%20c/d", "1");
    caller.publish("a/%20/d", "2");
    for (topic, found) in [
        ("a/+/d", json!([1, 2])),
        ("+/+/+", json!([1, 2])),
        ("a/b+c/+", json!([1])),
        ("a/%20/d", json!([2])),
    ] {
        let page = caller.get(&format!("/v1/messages?limit=5&topic={topic}"));
        assert_eq!(payloads(list(&page.json(200)["messages"])), found);
    }
}
