//! Topic rules, and the ways that must not lead round them.

use crate::support::*;

const SECRETS: &str = r##"
[view.all]
where = "n > 0"

[[auth.rule]]
who = "bob"
deny = ["publish", "subscribe"]
topic = "site/secret/#"

[[auth.rule]]
who = "*"
allow = ["publish", "subscribe"]
topic = "#"
"##;
const PREFIXES: [&str; 7] = [
    "",
    "$where/n > 0/",
    "$as/full/",
    "$as/frame/$where/$topic contains 'site'/",
    "$view/all/",
    "$share/g/",
    "$share/g/$as/proto/$where/n > 0/",
];
const BODY: &str = r#"{"n":1}"#;

fn with_secrets() -> Gateway {
    with_users(SECRETS, &["ada --admin", "bob"]).start()
}

#[test]
fn placeholders_give_each_its_own_topics() {
    let rule = |topic| {
        format!("[[auth.rule]]\nwho = '*'\nallow = ['publish', 'subscribe']\ntopic = '{topic}'\n")
    };
    let config = ["u/{user}/#", "c/{client}/#", "n/{node}/#"]
        .map(rule)
        .concat();
    let gateway = with_users(&config, &["sensor --node 7"]).start();
    let mut client = gateway.connect(&login("sensor", "7"));
    let cases = [
        ("u/sensor/x", 0),
        ("c/7/x", 0),
        ("n/7/x", 0),
        ("u/ada/x", NOT_AUTHORIZED),
        ("c/8/x", NOT_AUTHORIZED),
        ("n/8/x", NOT_AUTHORIZED),
        ("u/{user}/x", NOT_AUTHORIZED),
    ];
    for (topic, code) in cases {
        assert_eq!(client.subscribe_with(&[(topic, 0)], &[]), [code], "{topic}");
        assert_eq!(client.try_publish(sure(topic, "")), code, "{topic}");
    }
    for transport in Transport::ALL {
        let mut device = device_of(&gateway, transport, 7, "sensor");
        for (topic, code) in cases {
            assert_eq!(device.try_publish(OPAQUE, 1, topic, b""), code, "{topic}");
            assert_eq!(device.try_subscribe(topic, 0), code, "{topic}");
        }
    }
    for id in ["+", "#", "7/x"] {
        let mut sly = gateway.connect(&login("sensor", id));
        assert_eq!(sly.try_publish(sure("c/7/x", "")), NOT_AUTHORIZED, "{id}");
        assert_eq!(sly.subscribe_with(&[("c/7/x", 0)], &[]), [NOT_AUTHORIZED]);
    }
}

#[test]
fn no_prefix_opens_a_denied_topic() {
    let gateway = with_secrets();
    let mut bob = user(&gateway, "bob");
    let mut device = device_of(&gateway, Transport::Tcp, 1, "bob");
    for prefix in PREFIXES {
        for topic in ["site/secret/#", "site/secret/key", "$SYS/#"] {
            let filter = format!("{prefix}{topic}");
            let codes = bob.subscribe_with(&[(&filter, 1)], &[]);
            assert_eq!(codes, [NOT_AUTHORIZED], "{filter}");
            assert_eq!(device.try_subscribe(&filter, 1), NOT_AUTHORIZED, "{filter}");
        }
        let topic = format!("{prefix}site/secret/key");
        assert!(bob.try_publish(sure(&topic, BODY)) >= 0x80, "{topic}");
        assert!(
            device.try_publish(OPAQUE, 1, &topic, b"") >= 0x80,
            "{topic}"
        );
    }
    let property = [Property::user("where", "n > 0")];
    let codes = bob.subscribe_with(&[("site/secret/#", 1)], &property);
    assert_eq!(codes, [NOT_AUTHORIZED]);
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn a_wider_subscription_leaves_it_out_live_retained_or_stored() {
    let gateway = with_secrets();
    let mut ada = user(&gateway, "ada");
    let mut publish_both = || {
        ada.publish(sure("site/secret/key", BODY).retain());
        ada.publish(sure("site/open", BODY).retain());
    };
    publish_both();
    for prefix in PREFIXES {
        let mut bob = gateway.connect(&login("bob", "b").persistent());
        let filter = format!("{prefix}site/#");
        bob.subscribe(&filter, 1);
        publish_both();
        let mut received = bob.drain();
        bob.disconnect();
        publish_both();
        let mut bob = resume(&gateway, login("bob", "b"));
        received.extend(bob.drain());
        bob.unsubscribe(&[&filter]);
        let retained = usize::from(!prefix.starts_with("$share"));
        let topic = format!("{}site/open", prefix.trim_start_matches("$share/g/"));
        assert_eq!(topics(&received), vec![topic; retained + 2]);
    }
    let mut device = device_of(&gateway, Transport::Udp, 1, "bob");
    device.subscribe("site/#", 1);
    publish_both();
    publish_both();
    for _ in 0..3 {
        assert_eq!(device.message().content().0, "site/open");
    }
}

#[test]
fn a_share_group_gives_a_denied_topic_to_a_member_who_may_have_it() {
    let gateway = with_secrets();
    let (mut ada, mut bob) = (user(&gateway, "ada"), user(&gateway, "bob"));
    ada.subscribe("$share/g/site/#", 1);
    bob.subscribe("$share/g/site/#", 1);
    publish_numbers(&mut user(&gateway, "ada"), "site/secret/key", 1, 0..4, 1);
    assert_eq!(numbers(&ada.drain()), [0, 1, 2, 3]);
    assert_eq!(bob.drain(), []);
}

#[test]
fn neither_a_will_nor_a_retained_publish_writes_to_a_denied_topic() {
    let gateway = with_secrets();
    let mut ada = user(&gateway, "ada");
    ada.publish(sure("site/secret/key", "kept").retain());
    for topic in ["site/secret/key", "$SYS/pith/rejects"] {
        let connect = login("bob", "").will(sure(topic, "x"));
        assert_eq!(connack_code(gateway.mqtt(), &connect), NOT_AUTHORIZED);
    }
    let mut bob = user(&gateway, "bob");
    for payload in ["", "changed"] {
        let code = bob.try_publish(sure("site/secret/key", payload).retain());
        assert_eq!(code, NOT_AUTHORIZED);
    }
    ada.subscribe("site/#", 1);
    assert_eq!(texts(&ada.drain()), ["kept"]);
}

#[test]
fn a_rule_that_came_later_holds_for_a_will_a_backlog_and_a_repeat() {
    let gateway = with_users("", &["ada", "bob"]).start();
    let mut ada = user(&gateway, "ada");
    let with_will = login("bob", "").will(sure("site/secret/will", "x"));
    let dying = gateway.connect(&with_will);
    let mut bob = gateway.connect(&login("bob", "b").persistent());
    bob.subscribe("site/#", 1);
    ada.publish(sure("site/secret/key", "in flight"));
    assert_eq!(bob.recv_publish().text(), "in flight");
    bob.disconnect();
    ada.publish(sure("site/secret/key", "stored"));
    ada.publish(sure("site/open", "stored"));

    gateway.reconfigure(SECRETS);
    ada.subscribe("site/#", 1);
    dying.vanish();
    gateway.wait_for_metric("pith_sessions", &[], 2);
    assert_eq!(ada.drain(), []);
    let received = resume(&gateway, login("bob", "b")).drain();
    assert_eq!(topics(&received), ["site/open"]);
}

#[test]
fn sys_is_for_administrators_unless_the_gateway_is_open() {
    let gateway = Gateway::start("auth.anonymous = true");
    let mut early = gateway.client("").subscribed("$SYS/pith/rejects", 0);
    assert!(early.try_publish(sure("$SYS/pith/nodes/7", "{}")) >= 0x80);
    assert_eq!(early.message().json()["topic"], "$SYS/pith/nodes/7");

    add_user(gateway.dir(), "ada --admin");
    add_user(gateway.dir(), "bob");
    let (mut ada, mut bob) = (user(&gateway, "ada"), user(&gateway, "bob"));
    ada.subscribe("$SYS/pith/rejects", 0);
    bob.subscribe("+/pith/#", 0);
    assert_eq!(bob.subscribe_with(&[("$SYS/#", 0)], &[]), [NOT_AUTHORIZED]);
    assert_eq!(ada.message().json()["reason"], "auth");
    assert_eq!((bob.drain(), early.drain()), (vec![], vec![]));
}
