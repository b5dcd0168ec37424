use fastrand::Rng;
use pith_filter::{Content, MAX_JSON_MEMBERS, Subject};
use pith_model::{MessageType, Reading};

use crate::common::{CATALOG, CLIMATE, assert_truths, compile, read, truth};
use crate::random;

const SAMPLE: &str = r#"{"count":18446744073709551615,"offset":9007199254740993,"serial":"9007199254740993",
    "ratio":0.1,"precise":0.30000000000000004,"label":"boiler","blob":"AQID","state":"busy",
    "axes":[1,-2,3],"cells":[3.3],"at":"2015-02-04T17:51:00.500Z"}"#;

fn message(name: &str) -> &'static MessageType {
    CATALOG.by_name(name).unwrap()
}

fn json_of(message: &MessageType, reading: &Reading) -> Vec<u8> {
    let mut json = Vec::new();
    message.write_json(reading, &mut json);
    json
}

#[track_caller]
fn assert_in_both_forms(
    message: &MessageType,
    reading: &Reading,
    trues: &[&str],
    falses: &[&str],
    unknowns: &[&str],
) {
    assert_truths(Content::Reading(message, reading), trues, falses, unknowns);
    assert_truths(
        Content::Bytes(&json_of(message, reading)),
        trues,
        falses,
        unknowns,
    );
}

#[test]
fn scaled_values_are_exact_decimals() {
    let climate = message("room_climate");
    assert_in_both_forms(
        climate,
        &read(climate, CLIMATE),
        &[
            "temperature = 23.18",
            "temperature > 23.179999999999999999999",
            "light = 426.0",
            "co2 < 1e50",
            "co2 > -1",
            "occupied",
        ],
        &[
            "temperature = 23.180000000000003",
            "temperature > 23.18",
            "temperature = 2318",
            "co2 = 721.25",
        ],
        &["co2 = '721.3'"],
    );
}

#[test]
fn every_type_is_seen_as_its_json_shows_it() {
    let sample = message("sample");
    assert_in_both_forms(
        sample,
        &read(sample, SAMPLE),
        &[
            "ratio = 0.1",
            "precise > 0.3",
            "label contains 'oil'",
            "label < 'c'",
            "blob = 'AQID'",
            "state = 'busy'",
            "axes[1] = -2",
            "axes contains 3",
            "cells[0] = 3.3",
            "cells[1] is null",
            "axes is not null",
            "at > '2015-02-04T17:51:00Z'",
            "at = '2015-02-04T12:51:00.5-05:00'",
            "at < '9999-12-31T23:59:59Z'",
            "at > '1969-01-01T00:00:00Z'",
            "$node = 7",
            "$topic contains '%2F7%2F'",
        ],
        &[
            "ratio = 0.10000000149011612",
            "label = 'Boiler'",
            "state = 'idle'",
            "axes contains 2",
            "at = '2015-02-04T17:51:00.500000001Z'",
        ],
        &["axes = 1", "axes[3] = 0", "state > 1"],
    );
}

#[test]
fn fault_8_a_filter_tells_64_bit_integers_from_their_neighbours() {
    let sample = message("sample");
    let reading = read(sample, SAMPLE);
    assert_in_both_forms(
        sample,
        &reading,
        &[
            "count = 18446744073709551615",
            "count > 18446744073709551614",
            "offset = 9007199254740993",
            "offset > 9007199254740992",
        ],
        &[
            "count = 18446744073709551614",
            "count >= 18446744073709551616",
            "offset in (9007199254740992, 9007199254740994)",
        ],
        &[],
    );
    assert_truths(
        Content::Reading(sample, &reading),
        &["serial = 9007199254740993"],
        &["serial = 9007199254740992"],
        &["serial = '9007199254740993'"],
    );
}

#[test]
fn fault_9_nan_and_infinity_are_null() {
    let sample = message("sample");
    let mut payload = Vec::new();
    sample.encode(&read(sample, SAMPLE), &mut payload);
    let at = payload
        .windows(4)
        .position(|bytes| bytes == 0.1f32.to_be_bytes())
        .unwrap();
    for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        payload[at..at + 4].copy_from_slice(&(value as f32).to_be_bytes());
        payload[at + 4..at + 12].copy_from_slice(&value.to_be_bytes());
        let mut reading = Reading::default();
        sample.decode(&payload, &mut reading).unwrap();
        let unknowns = ["ratio > 0", "ratio != 0", "precise < 0", "precise != 0"];
        assert_in_both_forms(
            sample,
            &reading,
            &["ratio is null", "precise is null"],
            &[],
            &unknowns,
        );
    }
}

#[test]
fn an_unlisted_enum_value_is_a_number_and_differs_from_every_name() {
    let sample = message("sample");
    let unlisted = read(sample, &SAMPLE.replace("\"busy\"", "7"));
    assert_truths(
        Content::Reading(sample, &unlisted),
        &["state = 7", "state > 6", "state != 'idle'"],
        &["state in ('idle', 8)"],
        &[],
    );
    assert_truths(
        Content::Reading(sample, &read(sample, SAMPLE)),
        &["state != 7"],
        &[],
        &[],
    );
}

#[test]
fn a_stored_message_is_read_by_its_own_older_type() {
    let old = pith_compiler::load_str(
        "old",
        r#"
        name = "old"
        [[message]]
        id = 1
        name = "room_climate"
        fields = [{ name = "co2", type = "u16", scale = 10 }, { name = "gone", type = "bool" }]
    "#,
    )
    .unwrap();
    let old = old.by_id(1).unwrap();
    assert_truths(
        Content::Reading(old, &read(old, r#"{"co2":1010,"gone":true}"#)),
        &[
            "co2 = 1010",
            "gone",
            "$message = 'room_climate'",
            "temperature is null",
        ],
        &["co2 = 10.1"],
        &["temperature > 0"],
    );
}

#[test]
fn plain_json_is_read_as_people_write_it() {
    let json = "\u{feff} {\r\n \"a\" : { \"b\" : [ 1 , {\"c\":\"\\u00e9\"} ] }, \"t\\u0061g\":[\"x\"], \"x-y\":1E+2, \"n\":1, \"n\":2,
        \"huge\":1e99999999999999999999, \"long\":1.000000000000000000000000000000000000000000001 }\n";
    assert_truths(
        Content::Bytes(json.as_bytes()),
        &[
            "a.b[1].c = 'é'",
            "tag contains 'x'",
            "`x-y` = 100",
            "n = 2",
            "huge > 1e9000",
            "long > 1",
            "long < 1.0000000000000000000000000000000000001",
            "$message is null",
        ],
        &["long = 1"],
        &["a = 1", "a contains 'b'", "A.b[0] = 1"],
    );
}

#[test]
fn deep_or_wide_json_hides_only_itself() {
    let deep = format!(
        "{{\"deep\":{}{},\"a\":1}}",
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    assert_eq!(
        truth(
            "a = 1 and deep[0][0] is not null",
            Content::Bytes(deep.as_bytes())
        ),
        Some(true)
    );
    for (count, seen) in [(MAX_JSON_MEMBERS, true), (MAX_JSON_MEMBERS + 1, false)] {
        let wide = format!("{{\"wide\":[{}],\"a\":1}}", vec!["0"; count].join(","));
        let subject = Subject::new("t", None, Content::Bytes(wide.as_bytes()));
        assert_eq!(compile("#", "wide[0] = 0").matches(&subject), seen);
        assert!(compile("#", "a = 1").matches(&subject));
    }
}

#[test]
fn plain_json_is_parsed_only_when_needed_and_only_once() {
    let subject = Subject::new("t", Some(7.into()), Content::Bytes(CLIMATE.as_bytes()));
    let allocations = |expression| {
        let filter = compile("#", expression);
        allocation_counter::measure(|| assert!(filter.matches(&subject))).count_total
    };
    assert_eq!(allocations("$node = 7"), 0);
    assert!(allocations("co2 > 1") > 0);
    assert_eq!(allocations("occupied and time > '2000-01-01T00:00:00Z'"), 0);
}

#[test]
fn a_filter_on_a_reading_agrees_with_the_same_filter_on_its_json() {
    let mut rng = Rng::with_seed(5);
    let sample = message("sample");
    let filters: Vec<_> = (0..600)
        .map(|round| random::expression(&mut rng, random::ALIKE, round % 3))
        // A time field is no string, though its JSON is.
        .filter(|text| !text.contains("at contains") && !text.contains("at not contains"))
        .map(|text| (compile("#", &text), text))
        .collect();
    let mut matches = 0;
    for _ in 0..100 {
        let reading = read(sample, &random::sample(&mut rng, true));
        let json = json_of(sample, &reading);
        let typed = Subject::new("t", Some(1.into()), Content::Reading(sample, &reading));
        let plain = Subject::new("t", Some(1.into()), Content::Bytes(&json));
        for (filter, text) in &filters {
            assert_eq!(
                filter.matches(&typed),
                filter.matches(&plain),
                "{text} on {}",
                json.escape_ascii()
            );
            matches += usize::from(filter.matches(&typed));
        }
    }
    assert!(matches > 5000, "{matches}");
}
