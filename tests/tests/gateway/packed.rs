//! Packed messages and objects, through the gateway in both directions.

use crate::support::*;

const FIX: u16 = 30;
const PAYLOAD: &str = "6cab9ba4e39a6111155180";
const JSON: &str =
    r#"{"lat":52.43639,"lon":13.40499,"altitude":46,"speed":42,"battery":81,"moving":true}"#;

const SURVEY: &str = r#"
name = "survey"
[[message]]
id = 1
name = "survey"
encoding = "packed"
fields = [
  { name = "position", fields = [{ name = "lat", type = "u8", offset = -90, unit = "°" }] },
  { name = "cells", max_count = 2, fields = [{ name = "kind", type = "enum", values = { gsm = 0, lte = 1 } }] },
  { name = "faults", type = "u8", bits = 4, flags = { low = 1, tamper = 2 }, json = "names" },
]
"#;

#[test]
fn a_fix_goes_up_and_a_command_comes_down() {
    let set = fs::read(repository().join("schemas/examples/tracker.toml")).unwrap();
    let gateway = Gateway::builder().only_set("tracker.toml", set).start();
    let mut reader = subscriber(&gateway, "$where/lat > 52.4/trackers/+/fix");
    let mut rejects = subscriber(&gateway, "$SYS/pith/rejects");
    let mut tracker =
        Device::connect(Transport::Tcp, gateway.compact(), 7).subscribed("trackers/7/interval", 1);
    let payload = hex::decode(PAYLOAD).unwrap();
    tracker.publish(FIX, 1, "", &payload);
    assert_eq!(reader.message().text(), JSON);

    assert_ne!(tracker.try_publish(FIX, 1, "", &payload[..10]), 0);
    assert_mentions(
        rejects.message().text(),
        &["moving is cut short", "10 bytes"],
    );

    let command = sure("trackers/7/interval", r#"{"minutes":15}"#);
    gateway.client("operator").publish(command);
    assert!(tracker.message().body.ends_with(&[0, 15]));
}

#[test]
fn filters_and_keywords_reach_into_objects_and_flags() {
    let gateway = Gateway::builder().only_set("survey.toml", SURVEY).start();
    let json =
        r#"{"position":{"lat":-5},"cells":[{"kind":"gsm"},{"kind":"lte"}],"faults":["tamper"]}"#;
    let filter = |expression: &str| format!("$where/{expression}/nodes/+/survey");
    let cases = [
        ("position.lat = -5", 1),
        ("position.lat > -5", 0),
        ("cells[1].kind = 'lte' and position is not null", 1),
        ("cells[0].kind = 'lte'", 0),
        ("faults contains 'tamper'", 1),
        ("faults contains 'low'", 0),
    ];
    let readers = cases.map(|(expression, _)| subscriber(&gateway, &filter(expression)));
    let mut writer = gateway.client("writer");
    writer.publish(sure("nodes/7/survey", json));
    for (mut reader, (expression, count)) in readers.into_iter().zip(cases) {
        assert_eq!(texts(&reader.drain()), vec![json; count], "{expression}");
    }

    let search = |query: &str| http::get(gateway.http(), &format!("/v1/messages?{query}")).body;
    for word in ["lte", "tamper"] {
        assert_mentions(&search(&format!("keywords={word}")), &[json]);
    }
    for (expression, advice) in [
        ("position.latt=1", "did you mean `lat`?"),
        ("position=1", "is an object"),
        ("cells.kind='lte'", "pick an element first"),
        ("faults%20contains%20'tampr'", "did you mean `tamper`?"),
    ] {
        let answer = search(&format!("topic=nodes/7/survey&where={expression}"));
        assert_mentions(&answer, &[advice]);
    }
}
