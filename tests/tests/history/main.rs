//! `GET /v1/messages` and its exports.

mod formulas;
mod own_time;

use pith_tests::prelude::*;

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn get(gateway: &Gateway, path: &str, query: &[(&str, &str)]) -> http::Response {
    let query: Vec<_> = query
        .iter()
        .map(|(name, value)| format!("{name}={}", escaped(value)))
        .collect();
    http::get(gateway.http(), &format!("{path}?{}", query.join("&")))
}

/// Every page's messages.
fn find(gateway: &Gateway, query: &[(&str, &str)]) -> Vec<Value> {
    let (mut found, mut cursor) = (Vec::new(), String::new());
    loop {
        let query = [query, &[("cursor", &cursor)]].concat();
        let page = get(gateway, "/v1/messages", &query).json(200);
        found.extend_from_slice(list(&page["messages"]));
        match page["next"].as_str() {
            Some(next) => cursor = next.to_owned(),
            None => return found,
        }
    }
}

fn topics(found: &[Value]) -> Vec<&str> {
    found.iter().map(|it| string(&it["topic"])).collect()
}

fn gateway_with(messages: &[(&str, &str)]) -> Gateway {
    let gateway = Gateway::start("");
    let messages = messages.iter().map(|(topic, text)| sure(topic, text));
    gateway.client("writer").publish_all(500, messages);
    gateway
}

#[test]
fn history_has_readings_promised_messages_and_listed_topics() {
    let gateway = Gateway::start("[history]\ntopics = [\"kept/#\"]");
    let mut client = gateway.client("c").subscribed("passing", 0);
    client.publish(Publish::new(
        "rooms/7/thermostat",
        r#"{"mode":"heat","target":21.50}"#,
    ));
    client.publish(Publish::new("passing", "no"));
    client.publish(Publish::new("kept/a", [0xff, 0]));
    client.publish(sure("promised", "yes"));
    let found = find(&gateway, &[]);
    assert_eq!(topics(&found), ["rooms/7/thermostat", "kept/a", "promised"]);
    let heat = json!({"mode": "heat", "target": 21.5});
    assert_eq!(payloads(&found), json!([heat, "/wA=", "yes"]));
    assert_eq!(
        topics(&find(&gateway, &[("keywords", "HEAT")])),
        ["rooms/7/thermostat"]
    );
}

#[test]
fn a_query_by_topic_and_time_finds_what_a_scan_finds() {
    let gateway = Gateway::start("");
    let mut random = Rng::with_seed(6);
    let mut writer = gateway.client("writer");
    for round in 0..6 {
        let message = |number| {
            (
                format!("site/{}/{}", round + random.u8(..2), random.u8(..40)),
                format!("{number}"),
            )
        };
        writer.publish_all(
            500,
            (0..400)
                .map(message)
                .collect::<Vec<_>>()
                .iter()
                .map(|(topic, payload)| sure(topic, payload)),
        );
        // The index grows in steps.
        find(&gateway, &[("topic", "site/0/0")]);
    }
    let all = find(&gateway, &[("limit", "1000")]);
    assert_eq!(all.len(), 2400);
    for round in 0..30 {
        let (site, sensor) = (random.u8(..7).to_string(), random.u8(..40).to_string());
        let (site, sensor) = [(&*site, &*sensor), ("+", &sensor), (&site, "#")][round % 3];
        let mut times =
            [(); 2].map(|()| all[random.usize(..all.len())]["received"].as_str().unwrap());
        times.sort_unstable();
        let fits = |message: &&Value| {
            let levels: Vec<_> = message["topic"].as_str().unwrap().split('/').collect();
            (site == "+" || site == levels[1])
                && (sensor == "#" || sensor == levels[2])
                && (times[0]..times[1]).contains(&message["received"].as_str().unwrap())
        };
        let topic = format!("site/{site}/{sensor}");
        let found = find(
            &gateway,
            &[
                ("topic", &topic),
                ("from", times[0]),
                ("to", times[1]),
                ("limit", "70"),
            ],
        );
        assert_eq!(
            found,
            all.iter().filter(fits).cloned().collect::<Vec<_>>(),
            "{topic} {times:?}"
        );
    }
}

#[test]
fn a_more_important_word_comes_first_and_a_result_can_be_narrowed() {
    let gateway = gateway_with(&[
        ("a", "smoke and dust in shaft two"),
        ("b", r#"{"note":"Fire in shaft one","tags":["drill"]}"#),
        ("c", "all quiet"),
        ("d", "fire, with smoke, in shaft two"),
        ("e", "wildfire"),
        ("f", "dust"),
    ]);
    let keywords = ("keywords", "dust, smoke^2, fire^3");
    let found = find(&gateway, &[keywords, ("limit", "1")]);
    assert_eq!(topics(&found), ["d", "b", "a", "f"]);
    assert_eq!(found[0]["keywords"], json!(["fire", "smoke"]));
    assert_eq!(
        topics(&find(&gateway, &[keywords, ("require", "shaft")])),
        ["d", "b", "a"]
    );
    assert_eq!(
        topics(&find(&gateway, &[keywords, ("require", "shaft two")])),
        ["d", "a"]
    );
    assert_eq!(
        topics(&find(&gateway, &[keywords, ("require", "shaft two,and")])),
        ["a"]
    );
    assert_eq!(
        topics(&find(
            &gateway,
            &[keywords, ("where", "tags contains 'drill'")]
        )),
        ["b"]
    );
    for nothing in ["note", "one drill", "fire\" OR \"quiet", "fir*"] {
        assert_eq!(
            find(&gateway, &[("keywords", nothing)]),
            [] as [Value; 0],
            "{nothing}"
        );
    }
}

#[test]
fn chinese_words_are_found_without_spaces() {
    let gateway = gateway_with(&[
        ("a", "三号矿井瓦斯浓度超标"),
        ("b", "井下温度正常，CO2偏高"),
        ("c", "瓦片和斯文"),
    ]);
    let found = |keywords| topics(&find(&gateway, &[("keywords", keywords)])).concat();
    assert_eq!(
        [
            found("瓦斯"),
            found("井"),
            found("温度^2，浓度"),
            found("co2"),
            found("度井")
        ],
        ["a", "ab", "ba", "b", ""]
    );
}

#[test]
fn rules_hold_in_history() {
    let gateway = Gateway::start(
        "[[auth.rule]]\nwho = \"*\"\ndeny = [\"subscribe\"]\ntopic = \"secret/#\"\n\
         [[auth.rule]]\nwho = \"*\"\nallow = [\"publish\", \"subscribe\"]\ntopic = \"#\"",
    );
    let plans = ["secret/a", "open"].map(|topic| sure(topic, "plan"));
    gateway.client("c").publish_all(2, plans);
    assert_eq!(topics(&find(&gateway, &[])), ["open"]);
    assert_eq!(topics(&find(&gateway, &[("keywords", "plan")])), ["open"]);
    assert!(
        !get(&gateway, "/v1/messages.csv", &[])
            .body
            .contains("secret")
    );
    assert_eq!(
        get(&gateway, "/v1/messages", &[("topic", "secret/a")]).status,
        403
    );
}

#[test]
fn a_wrong_query_is_told_what_to_change() {
    let gateway = Gateway::start("");
    for (query, hint) in [
        (("from", "yesterday"), "write a time like"),
        (("keywords", "fire^high"), "whole number"),
        (("keywords", "a,b,c,d,e,f,g,h,i"), "at most 8"),
        (("cursor", "x"), "`next` of an earlier page"),
        (("limit", "1001"), "1 to 1000"),
        (("topic", "$share/g/a"), "only $as"),
    ] {
        let response = get(&gateway, "/v1/messages", &[query]);
        assert_eq!(
            (response.status, response.body.contains(hint)),
            (400, true),
            "{}",
            response.body
        );
    }
}

#[test]
fn an_index_of_another_log_or_a_damaged_one_is_made_again() {
    let mut gateway = gateway_with(&[("old", "apple")]);
    assert_eq!(topics(&find(&gateway, &[("keywords", "apple")])), ["old"]);
    let other = gateway_with(&[("new", "pear")]);
    let backup = other.dir().join("backup");
    other.must("backup --data data backup");
    gateway.terminate();
    gateway.must(&format!(
        "restore --data data --replace {}",
        backup.display()
    ));
    for is_damaged in [false, true] {
        if is_damaged {
            fs::write(gateway.dir().join("data/search.sqlite"), [7; 5000]).unwrap();
        }
        gateway.restart();
        assert_eq!(find(&gateway, &[("keywords", "apple")]), [] as [Value; 0]);
        assert_eq!(topics(&find(&gateway, &[("keywords", "pear")])), ["new"]);
        gateway.terminate();
    }
}

#[test]
fn an_export_is_whole_and_a_formula_in_it_stays_text() {
    let gateway = gateway_with(&[
        ("rooms/7/thermostat", r#"{"mode":"off"}"#),
        ("=cmd", "@SUM(1,2)"),
        ("rooms/x", "-5"),
    ]);
    let csv = get(
        &gateway,
        "/v1/messages.csv",
        &[("topic", "rooms/+/thermostat")],
    )
    .body;
    assert!(
        csv.starts_with("offset,received,topic,node,message,mode,target,payload\n0,"),
        "{csv}"
    );
    assert!(
        csv.ends_with("Z,rooms/7/thermostat,7,thermostat,off,,\n"),
        "{csv}"
    );
    let csv = get(&gateway, "/v1/messages.csv", &[]).body;
    assert!(
        csv.contains("Z,'=cmd,") && csv.contains(",\"'@SUM(1,2)\"\n") && csv.ends_with(",-5\n"),
        "{csv}"
    );
}

#[needs(shared_data)]
#[test]
fn an_export_of_a_real_recording_is_whole() {
    let gateway = gateway_with(&[("rooms/7/thermostat", r#"{"mode":"off"}"#)]);
    let recording = shared("data/occupancy-test.csv");
    let url = Transport::Tcp.url(gateway.compact());
    let mut publish = as_device(
        &gateway,
        &url,
        "pub --node 7 --message room_climate --qos 1",
    );
    publish.words("--map time=date --map occupied=Occupancy --csv");
    succeed(publish.arg(recording));
    let climate = ("topic", "rooms/7/climate");
    let lines = get(&gateway, "/v1/messages.jsonl", &[climate]).body;
    let lines: Vec<Value> = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(lines.len(), 2665);
    assert_eq!(lines, find(&gateway, &[climate, ("limit", "1000")]));
    assert_eq!(
        get(&gateway, "/v1/messages.csv", &[climate, ("limit", "1500")])
            .body
            .lines()
            .count(),
        1501
    );
}
