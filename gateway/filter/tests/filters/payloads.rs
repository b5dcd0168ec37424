//! Payloads as firmware really sends them: loose JSON, numbers in quotes, and bare values.

use fastrand::Rng;
use pith_filter::{Content, Filter, MAX_JSON_MEMBERS, Subject};

use crate::common::*;
use crate::random;

/// Whether the expression delivers, and whether it found the payload unreadable.
fn outcome(expression: &str, payload: &[u8]) -> (bool, bool) {
    let subject = Subject::new("t", None, Content::Bytes(payload));
    let delivers = compile("#", expression).matches(&subject);
    (delivers, subject.is_unreadable())
}

#[track_caller]
fn assert_read(expression: &str, payload: &[u8]) {
    let found = outcome(expression, payload);
    assert_eq!(found, (true, false), "{}", payload.escape_ascii());
}

#[test]
fn the_sound_members_of_loose_json_count() {
    for word in "nan NaN -nan -nan(ind) inf -inf +INF Infinity ovf None ".split(' ') {
        let payload = format!(r#"{{"hum":{word},"temp":21.5,"in":{{"all":[{word},2]}}}}"#);
        let expression = "temp = 21.5 and hum is null and `in`.all[0] is null and `in`.all[1] = 2";
        assert_read(expression, payload.as_bytes());
    }
    for payload in [
        &b"{\"temp\":21.5,}"[..],
        b"{,\"temp\":21.5,,\"a\":[1,],}",
        b"{\"temp\":21.5}\0",
        b"\0\xff{\"temp\":21.5}\r\n\xff",
        b"{\"temp\":21.5}\0\"temp\":9}",
        b"{\"unit\":\"\xb0C\",\"temp\":21.5}",
        b"{\"\xb0\":1,\"\\ud800\":2,\"temp\":21.5}",
        b"{\"note\":\"a\n},\\\"temp\\\":3\",\"temp\":21.5}",
        b"{\"temp\": +021.50 ,\"at\":12:30:00}",
        b"{'temp': 21.5, 'on': True, 'in': {'a': '}'}}",
        b"{temp:21.5}",
        b"{\"temp\":nan,\"temp\":21.5}",
        b"{\"temp\":21.5,\"broken\":{1 2}}",
    ] {
        assert_read("temp = 21.5", payload);
    }
    assert_read(
        "on and mode = 'heat' and unit contains 'C' and dir = 'C:\\logs' and face = 'é😀'",
        b"{'on':True,\"mode\":heat,\"unit\":\"\xb0C\",\"dir\":\"C:\\logs\",\
          \"face\":\"\\u00e9\\ud83d\\ude00\"}",
    );
}

#[test]
fn what_is_cut_short_ambiguous_or_binary_has_no_fields_and_is_noted() {
    for payload in [
        &b"{\"temp\":21.5,\"hu"[..],
        b"{\"temp\":21",
        b"{\"temp\":21\0\0\0",
        b"{\"temp\":21,5}",
        b"{\"temp\":21,5,\"hum\":3}",
        b"{\"temp\":21 \"hum\":3}",
        b"{\"temp\":21}{\"temp\":3}",
        b"{\"temp\":21,\"b\":[}",
        b"{\"temp\":21]",
        b"\xa1\x64temp\x15",
        b"\0\0\0\x31",
    ] {
        let shown = payload.escape_ascii();
        assert_eq!(outcome("temp > 0", payload), (false, true), "{shown}");
        assert_eq!(outcome("temp is null", payload), (true, true), "{shown}");
        assert_eq!(outcome("$value > 0", payload), (false, true), "{shown}");
        assert_eq!(outcome("$topic = 't'", payload), (true, false), "{shown}");
    }
    assert_eq!(outcome("a.b = 1", b"{\"a\":{1 2}}"), (false, true));
    assert_eq!(outcome("$value[0] = 1", b"[1,2"), (false, true));
    for payload in ["", "1", "[1]", "online", "[warn] low", "{}"] {
        assert_eq!(outcome("temp > 0", payload.as_bytes()), (false, false));
    }
}

#[test]
fn a_number_in_quotes_is_a_number_beside_a_number() {
    assert_truths(
        Content::Bytes(br#"{"temp":"21.5","pad":" 7","all":["1"],"with":"21.5 C","no":"nan"}"#),
        &[
            "temp > 20",
            "temp in (3, 21.50)",
            "temp = '21.5'",
            "pad = 7",
            "all contains 1",
        ],
        &["temp < 3", "temp = '21.50'", "temp > '3'"],
        &["with > 20", "no != 0"],
    );
    let passed = |expression, values: [&str; 3]| {
        let filter = compile("#", expression);
        values.map(|value| {
            let payload = format!(r#"{{"v":"{value}"}}"#);
            let mut subject = Subject::new("t", None, Content::Bytes(payload.as_bytes()));
            subject.arrived_at(0);
            filter.matches(&subject)
        })
    };
    let measured = passed("changed(v, 0.5)", ["21.5", "21.6", "22"]);
    assert_eq!(measured, [true, false, true]);
    let versions = passed("changed(v)", ["1.1", "1.10", "1.10"]);
    assert_eq!(versions, [true, true, false]);
}

#[test]
fn value_is_the_whole_payload() {
    for (expression, payload) in [
        ("$value > 20 and $value = '21.5'", " 21.5\r\n"),
        ("20 < $VALUE", "21.5\0"),
        ("$value = 21.5", "\"21.5\""),
        ("$value = 'ON' and $value != 'OFF'", "ON\n"),
        ("$value = 'ON'", "\"ON\""),
        ("$value = 'é'", "é"),
        ("$value", "true"),
        ("$value is null", "nan"),
        ("$value is null", ""),
        ("$value contains 'low'", "[warn] low"),
        ("$value contains 2", "[1,2]"),
        ("$value[0].temp > 20", " [{\"temp\":21.5}] "),
        ("$value[1].temp > 20", "[nan,{\"temp\":21.5,},]\0"),
        ("$value.temp > 20 and $value is not null", "{\"temp\":21}"),
    ] {
        assert_read(expression, payload.as_bytes());
    }
    assert_truths(Content::Bytes(b"ON"), &[], &[], &["$value > 20"]);
    assert_eq!(canonical("$value.a[1] = 1").unwrap(), "a[1] = 1");
    assert_eq!(canonical("$Value[1].a = 1").unwrap(), "$value[1].a = 1");
    let check = |topics| Filter::check(topics, Some("$value > 20"), &CATALOG);
    let refusal = check("rooms/+/climate").unwrap_err().to_string();
    assert!(refusal.contains("name a field of message"), "{refusal}");
    assert!(check("plugs/+/power").unwrap().is_empty());
}

#[test]
fn a_name_that_needs_backticks_is_told_so() {
    for name in ["pm2.5", "pm2.5um", "probe-1", "signal-dbm", "2m_temp"] {
        let error = canonical(&format!("{name} > 20")).unwrap_err().to_string();
        assert!(error.contains("backticks"), "{error}");
        let payload = format!("{{\"{name}\":21}}");
        assert_read(&format!("`{name}` > 20"), payload.as_bytes());
    }
}

#[test]
fn the_loose_reader_agrees_with_the_strict_one_and_survives_any_damage() {
    let mut rng = Rng::with_seed(8);
    let filters = Vec::from_iter((0..200).map(|round| {
        let fields = [random::ALIKE, random::OTHERS][round % 2];
        compile("#", &random::expression(&mut rng, fields, 0))
    }));
    let verdicts = |payload: &[u8]| {
        let subject = Subject::new("t", None, Content::Bytes(payload));
        Vec::from_iter(filters.iter().map(|filter| filter.matches(&subject)))
    };
    for _ in 0..200 {
        let strict = random::sample(&mut rng, true);
        let mut loose = strict.replacen('{', "{\"hum\":nan,", 1).into_bytes();
        assert_eq!(verdicts(&loose), verdicts(strict.as_bytes()), "{strict}");
        for _ in 0..4 {
            let at = rng.usize(..loose.len());
            loose[at] = random::pick(&mut rng, b"{}[]\"'\\,:\0\xb0u-");
            verdicts(&loose);
        }
    }
}

/// A reader that went back over its text would take hours for any of these.
#[test]
fn long_runs_of_any_byte_are_read_in_one_pass() {
    for run in ["[", "{", "\\", "\\u", ",", "\0", "'", "\"", "9", "[,]"] {
        let run = run.repeat(200_000);
        let payload = format!("{{\"a\":nan,\"b\":{run}");
        assert_eq!(outcome("a is not null", payload.as_bytes()), (false, true));
    }
    let deep = ["[".repeat(20_000), "nan".into(), "]".repeat(20_000)].concat();
    let path = "[0]".repeat(32);
    assert_read(&format!("$value{path} is not null"), deep.as_bytes());
    for (count, is_read) in [(MAX_JSON_MEMBERS, true), (MAX_JSON_MEMBERS + 1, false)] {
        let wide = format!("[{}]", "0,".repeat(count));
        let found = outcome("$value[0] = 0", wide.as_bytes());
        assert_eq!(found, (is_read, !is_read));
    }
}
