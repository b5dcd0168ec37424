//! Without rules a device has only its own topics, and no feature leads round that.

use crate::support::*;

const OWN: &str = "rooms/7/thermostat";
const OTHERS: [&str; 2] = ["firmware/latest", "rooms/8/thermostat"];

fn site() -> GatewayBuilder {
    with_users("", &["ada --admin", "sensor --node 7"])
}

fn refusal(gateway: &Gateway, topic: &str) -> String {
    let line = gateway.wait_for_log_where(|it| it["reason"] == "auth" && it["topic"] == topic);
    line["detail"].as_str().unwrap().to_owned()
}

#[test]
fn the_log_names_the_missing_rule_and_that_rule_allows_it() {
    let gateway = site().start();
    let mut sensor = user(&gateway, "sensor");
    let (topic, filter) = ("firmware/{user}/it's \"new\"", "firmware/#");
    assert_eq!(sensor.try_publish(sure(topic, "")), NOT_AUTHORIZED);
    assert_eq!(sensor.subscribe_with(&[(filter, 1)], &[]), [NOT_AUTHORIZED]);

    let rules = [topic, filter].map(|topic| {
        let detail = refusal(&gateway, topic);
        let (_, rule) = detail.split_once("[[auth.rule]] ").unwrap();
        format!("{{ {} }}", rule.rsplit_once(" (").unwrap().0)
    });
    gateway.reconfigure(format!("auth.rule = [{}]", rules.join(", ")));
    sensor.subscribe(filter, 1);
    sensor.publish(sure(topic, "image"));
    assert_eq!(sensor.message().topic, topic);
}

#[test]
fn a_wide_subscription_is_told_in_the_log_and_a_deny_by_its_number() {
    let gateway = site().start();
    let mut sensor = user(&gateway, "sensor").subscribed("#", 1);
    let line = gateway.wait_for_log("only the device's own topics");
    assert_mentions(&line.to_string(), &["[[auth.rule]] who = ", "sensor"]);

    let rules = "auth.rule = [{ who = 'ada', allow = ['publish'], topic = '#' }, \
                 { who = '*', deny = ['publish'], topic = 'a/+' }]";
    gateway.reconfigure(rules);
    assert_eq!(sensor.try_publish(sure("a/b", "")), NOT_AUTHORIZED);
    assert_mentions(&refusal(&gateway, "a/b"), &["[[auth.rule]] 2 denies it"]);
}

#[test]
fn no_prefix_of_a_subscription_reaches_further() {
    let gateway = site().start();
    let mut ada = user(&gateway, "ada");
    let mut publish_all = || {
        for topic in OTHERS.into_iter().chain([OWN]) {
            ada.publish(sure(topic, HEAT_JSON).retain());
        }
    };
    publish_all();
    for prefix in [
        "",
        "$share/g/",
        "$as/full/",
        "$where/target > 0/",
        "$latest/",
        "$notify/0/",
    ] {
        let mut sensor = user(&gateway, "sensor");
        for filter in OTHERS
            .into_iter()
            .chain(["firmware/#", "rooms/8/+", "$SYS/#"])
        {
            let codes = sensor.subscribe_with(&[(&format!("{prefix}{filter}"), 1)], &[]);
            assert_eq!(codes, [NOT_AUTHORIZED], "{prefix}{filter}");
        }
        sensor.subscribe(&format!("{prefix}#"), 1);
        // Its own topic sorts last among the retained messages, and is published last.
        if prefix != "$share/g/" {
            assert!(sensor.message().topic.ends_with(OWN), "{prefix}");
        }
        publish_all();
        assert!(sensor.message().topic.ends_with(OWN), "{prefix}");
        sensor.disconnect();
    }
}

#[test]
fn neither_an_envelope_nor_a_will_writes_further() {
    let gateway = site().start();
    let mut sensor = user(&gateway, "sensor");
    let bridge_state = "$SYS/broker/connection/c/state";
    for topic in OTHERS.into_iter().chain([bridge_state, "$other/x"]) {
        for envelope in [
            "",
            "$deadline/9/",
            "$confirm/t/9/",
            "$announce/9/9/",
            "$body/1/",
        ] {
            let publish = sure(&format!("{envelope}{topic}"), HEAT_JSON);
            assert_eq!(
                sensor.try_publish(publish),
                NOT_AUTHORIZED,
                "{envelope}{topic}"
            );
        }
        assert_eq!(sensor.try_publish(sure(topic, "").retain()), NOT_AUTHORIZED);
        let connect = login("sensor", "c").will(sure(topic, HEAT_JSON));
        assert_eq!(connack_code(gateway.mqtt(), &connect), NOT_AUTHORIZED);
    }
    gateway.assert_metric("pith_messages_published_total", &[], 0);
}

#[test]
fn a_device_keeps_its_outcomes_and_pulls_but_pulls_nobody_elses() {
    let gateway = site().start();
    let (mut ada, mut sensor) = (user(&gateway, "ada"), user(&gateway, "sensor"));
    ada.subscribe("$notify/0/#", 1);
    for topic in OTHERS.into_iter().chain([OWN]) {
        ada.publish(sure(topic, HEAT_JSON));
        let pull = format!("$pull/{}/#", ada.message().json()["id"]);
        let codes = sensor.subscribe_with(&[(&pull, 1)], &[]);
        assert_eq!(codes[0] < 0x80, topic == OWN, "{topic}");
    }
    assert_eq!(sensor.message().text(), HEAT_JSON);

    ada.unsubscribe(&["$notify/0/#"]);
    ada.subscribe("meters/+", 1);
    sensor.subscribe("$outcome/#", 1);
    sensor.publish(sure("$confirm/t/60/meters/7", r#"{"litres":1}"#));
    ada.message();
    assert_eq!(sensor.message().topic, "$outcome/t");
}

#[test]
fn a_session_that_was_stored_with_wider_access_loses_it() {
    let wide = "auth.rule = [{ who = '*', allow = ['publish', 'subscribe'], topic = '#' }]";
    let mut gateway = site().config(wide).start();
    leave_session(&gateway, login("sensor", "s"), "#", 1);
    device_of(&gateway, Transport::Tcp, 7, "sensor").subscribe("#", 1);
    let will = sure(OTHERS[0], "forged").retain();
    let _dying = gateway.connect(&login("sensor", "w").persistent().will(will));
    let mut ada = user(&gateway, "ada");
    for topic in OTHERS.into_iter().chain([OWN]) {
        ada.publish(sure(topic, HEAT_JSON));
    }
    assert!(gateway.terminate().success());

    gateway.write("pith.toml", "");
    gateway.restart();
    assert_mentions(&refusal(&gateway, OTHERS[0]), &["no rule allows"]);
    assert_eq!(resume(&gateway, login("sensor", "s")).message().topic, OWN);
    let mut device = device_of(&gateway, Transport::Tcp, 7, "sensor");
    assert_eq!(device.message().content(), ("", HEAT));
}

#[test]
fn a_device_cannot_take_the_client_id_of_a_users_session_or_rest_requests() {
    let gateway = site().start();
    leave_session(&gateway, login("ada", "dashboard"), "#", 1);
    for id in ["dashboard", "http:ada"] {
        let code = connack_code(gateway.mqtt(), &login("sensor", id));
        assert_eq!(code, NOT_AUTHORIZED, "{id}");
        assert_eq!(connack_code(gateway.mqtt(), &login("ada", id)), 0, "{id}");
    }
}

#[test]
fn own_topics_follow_names_networks_ranges_and_shared_templates() {
    let messages = [
        ("by_name/{name}", ""),
        ("by_net/{network}/{node}", ""),
        ("site/{network}/notice", ""),
        ("alarms", "direction = 'up'"),
        ("time", "direction = 'down'"),
    ];
    let mut set = "name = 's'\n".to_owned();
    for (id, (topic, key)) in (1..).zip(messages) {
        set += &format!("[[message]]\nid = {id}\nname = 'm{id}'\ntopic = '{topic}'\n{key}\n");
        set += "fields = []\n";
    }
    let builder = with_users("", &["hub --node 2:10-19"]).file("s.toml", set);
    for (node, name) in [("2:12", "kitchen"), ("12", "cellar")] {
        let arguments = ["device", "add", node, "--name", name, "--no-key"];
        succeed(builder.command().args(arguments).args(["--data", "data"]));
    }
    let gateway = builder.schemas(&["s.toml"]).start();
    let mut hub = user(&gateway, "hub");
    for (topic, publishes, subscribes) in [
        ("by_name/kitchen", true, true),
        ("by_name/2:19", true, true),
        ("by_name/cellar", false, false),
        ("by_name/unknown", false, false),
        ("by_net/2/15", true, true),
        ("by_net/2/20", false, false),
        ("by_net/0/15", false, false),
        ("site/2/notice", true, true),
        ("site/3/notice", false, false),
        ("alarms", true, false),
        ("time", false, true),
    ] {
        let published = hub.try_publish(sure(topic, "{}")) < 0x80;
        let subscribed = hub.subscribe_with(&[(topic, 0)], &[]) == [0];
        assert_eq!((published, subscribed), (publishes, subscribes), "{topic}");
    }
    for (filter, subscribes) in [
        ("by_net/+/15", true),
        ("+/kitchen", true),
        ("by_net/2/15/#", true),
        ("by_net/+/20", false),
        ("+/cellar", false),
        ("by_net/+", false),
    ] {
        assert_eq!(
            hub.subscribe_with(&[(filter, 0)], &[]) == [0],
            subscribes,
            "{filter}"
        );
    }
}
