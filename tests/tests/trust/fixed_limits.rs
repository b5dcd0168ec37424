//! The gateway's limits that no key sets, at their value and just past it, with its memory capped.
//! `make limits` also runs the slow ones.

use crate::support::*;

fn capped(config: &str) -> Gateway {
    let gateway = Gateway::start(config);
    cap_memory(gateway.pid(), 1 << 30);
    gateway
}

fn post(gateway: &Gateway, path: &str, body: impl ToString) -> Response {
    Caller::anonymous(gateway).send("POST", path, body.to_string())
}

#[test]
fn a_client_id() {
    let gateway = capped("");
    let code = |bytes| connack_code(gateway.mqtt(), &anonymous(&"c".repeat(bytes)).persistent());
    assert_eq!([code(32_768), code(32_769)], [0, 0x85]);
}

#[test]
fn a_connect() {
    let gateway = capped("");
    let filler = |bytes| Property::User(("".into(), "x".repeat(bytes)));
    let most = (0..8).fold(anonymous("c"), |connect, _| connect.with(filler(60_000)));
    let sized = |bytes| Packet::from(&most.clone().with(filler(bytes))).to_bytes(Version::V5);
    let rest = (512 << 10) - sized(0).len();
    assert_eq!(
        connack_code(gateway.mqtt(), &most.clone().with(filler(rest))),
        0
    );

    // Its header is enough to refuse it by.
    let mut client = Client::open(gateway.mqtt(), Version::V5);
    client.send_bytes(&sized(rest + 1)[..20]);
    gateway.wait_for_rejects("limit", 1);
}

#[test]
fn filters_in_one_packet() {
    let gateway = capped("");
    let mut client = gateway.client("");
    assert_eq!(client.unsubscribe(&["a"; 65_535]).len(), 65_535);
    client.send(Packet::Unsubscribe {
        id: 2,
        filters: vec!["a".into(); 65_536],
    });
    assert_eq!(client.expect_close(), Some(QUOTA));
}

#[test]
fn content_filters_that_the_index_cannot_file() {
    let gateway = capped("");
    let mut client = gateway.client("");
    let texts = Vec::from_iter((0..=1000).map(|n| format!("$where/a != {n}/t")));
    let filters = Vec::from_iter(texts.iter().map(|text| (&**text, 0)));
    let codes = client.subscribe_with(&filters, &[]);
    assert_eq!(codes, [&[0; 1000][..], &[QUOTA]].concat());
    client.subscribe("$where/a = 1/t", 0);
}

#[test]
fn tags() {
    let gateway = capped("");
    let mut client = gateway.client("");
    for (bytes, is_taken) in [(64, true), (65, false)] {
        let tag = "t".repeat(bytes);
        for publish in [
            sure(&format!("$confirm/{tag}/60/a"), ""),
            sure("$announce/1000/60/a", &tag),
        ] {
            assert_eq!(client.try_publish(publish) < 0x80, is_taken);
        }
    }
}

#[test]
fn numbers_in_a_filter() {
    let gateway = capped("");
    let mut client = gateway.client("");
    let digits = |n| format!("a = {}", "7".repeat(n));
    let every = |days| format!("every({days}d)");
    for pair in [[digits(38), digits(39)], [every(3650), every(3651)]] {
        let [at, past] = pair.map(|expression| format!("$where/{expression}/t"));
        assert_eq!(
            client.subscribe_with(&[(&at, 0), (&past, 0)], &[]),
            [0, 0x8F]
        );
    }
}

#[test]
fn pulled_messages_that_wait() {
    let gateway = capped("");
    let one_at_a_time = anonymous("").with(Property::ReceiveMaximum(1));
    let mut client = gateway.connect(&one_at_a_time).subscribed("$notify/0/t", 1);
    gateway.client("").publish(sure("t", "x"));
    // Left unanswered, the notice holds back all that is pulled.
    let pull = format!("$pull/{}/t", client.recv_publish().json()["id"]);
    let codes = client.subscribe_with(&[(&*pull, 1); 1025], &[]);
    assert_eq!(codes, [&[1; 1024][..], &[QUOTA]].concat());
}

#[test]
fn http_requests() {
    let gateway = capped("");
    let words = |count: usize| Vec::from_iter((0..count).map(|n| format!("w{n}"))).join(",");
    let find = |query: String| http::get(gateway.http(), &format!("/v1/messages?{query}")).status;
    let subscribe = |body: String| post(&gateway, "/v1/subscriptions", body).status;
    let about =
        |words: Vec<String>| subscribe(json!({"topic": "t", "keywords": words}).to_string());
    type Ask<'a> = &'a dyn Fn(usize) -> u16;
    let cases: [(Ask, usize, [u16; 2]); 6] = [
        (&|n| find(format!("limit={n}")), 1000, [200, 400]),
        (&|n| find(format!("keywords={}", words(n))), 8, [200, 400]),
        (&|n| find(format!("require={}", words(n))), 32, [200, 400]),
        (&|n| about(vec!["w".into(); n]), 100, [201, 400]),
        (&|n| about(vec!["温".repeat(n)]), 200, [201, 400]),
        (
            &|n| subscribe(r#"{"topic":"t"}"#.to_owned() + &" ".repeat(n - 13)),
            1 << 20,
            [201, 413],
        ),
    ];
    for (ask, limit, statuses) in cases {
        assert_eq!([ask(limit), ask(limit + 1)], statuses, "{limit}");
    }
}

#[test]
fn looking_for_keywords_in_json_takes_about_its_size() {
    let gateway = capped("");
    let made = Caller::anonymous(&gateway).subscribe(json!({"topic": "t", "keywords": ["fog"]}));
    let poll = format!("{made}/messages");
    // As a tree, each of these objects would take a hundred times its eight bytes.
    let payload = format!(r#"[{}"fog"]"#, r#"{"a":0},"#.repeat(150_000));
    let before = peak_resident_bytes(gateway.pid());
    gateway.client("").publish(sure("t", payload));
    for path in [&poll, "/v1/messages?keywords=fog"] {
        assert!(http::get(gateway.http(), path).body.contains("\"fog\"]"));
        let growth = peak_resident_bytes(gateway.pid()) - before;
        assert!(growth < 60 << 20, "{path} takes {growth} bytes");
    }
}

#[test]
#[ignore = "slow"]
fn the_default_packet_size() {
    let gateway = capped("");
    let (mut publisher, mut subscriber) = (gateway.client(""), gateway.client(""));
    subscriber.subscribe("$where/a = 1/t", 1);
    let nest = |bytes: usize| {
        format!(
            r#"{{"a":1,"b":{}{}}}"#,
            "[".repeat(bytes),
            "]".repeat(bytes)
        )
    };
    let largest = sure("t", nest((8 << 20) - 12) + " ").id(1);
    let bytes = Packet::from(largest.clone()).to_bytes(Version::V5);
    assert_eq!(bytes.len(), 16 << 20);
    publisher.publish(largest.clone());
    assert!(subscriber.message().payload == largest.payload);
    publisher.send_bytes(&[0x32, 0xFC, 0xFF, 0xFF, 0x07]);
    assert_eq!(publisher.expect_close(), Some(0x95));
}

#[test]
#[ignore = "slow"]
fn messages_that_wait_for_their_outcome() {
    let gateway = capped("");
    leave_session(&gateway, anonymous("away"), "t", 1);
    let mut client = gateway.client("c");
    publish_numbers(&mut client, "$confirm/tag/3600/t", 1, 0..100_000, 1);
    assert_eq!(client.try_publish(sure("$confirm/tag/3600/t", "")), QUOTA);
}

#[test]
#[ignore = "slow"]
fn topics_under_latest() {
    let gateway = capped("");
    leave_session(&gateway, anonymous("away"), "$latest/t/#", 1);
    let mut publisher = gateway.client("");
    for topic in 0..=10_000 {
        publish_numbers(&mut publisher, &format!("t/{topic}"), 1, 0..2, 1);
    }
    publisher.publish(sure("t/end", ""));
    let received = resume(&gateway, anonymous("away")).messages_until("$latest/t/end");
    assert_eq!(received.len(), 10_000 + 2);
}
