//! Single values and groups, at their edges.

use pith_model::{Reading, Value, write_time_ms};

use crate::{json_of, message_with, payload_of};

/// The canonical JSON after a trip through the compact form, or the misfit.
fn through(fields: &str, json: &str) -> String {
    let (message, mut reading) = (message_with(fields), Reading::default());
    if let Err(misfit) = message.parse_json(json.as_bytes(), &mut reading) {
        return misfit.detail;
    }
    message
        .decode(&payload_of(&message, &reading), &mut reading)
        .unwrap();
    json_of(&message, &reading)
}

/// Each case is a JSON value for the field `v`, then its canonical form or the misfit.
#[track_caller]
fn check(keys: &str, cases: &[(&str, &str)]) {
    for (given, expected) in cases {
        let result = through(
            &format!("{{ name = 'v', {keys} }}"),
            &format!("{{\"v\":{given}}}"),
        );
        let value = result
            .strip_prefix("{\"v\":")
            .and_then(|rest| rest.strip_suffix('}'));
        assert_eq!(value.unwrap_or(&result), *expected, "{keys}: {given}");
    }
}

#[test]
fn scaled_decimals_round_exactly_and_halves_go_away_from_zero() {
    check(
        "type = 'i16', scale = 0.01, min = -40, max = 85",
        &[
            ("1.005", "1.01"),
            ("-1.005", "-1.01"),
            ("1.00499999999999999999999999999999999999999999999", "1"),
            ("-0.004", "0"),
            ("0.05", "0.05"),
            ("2318e-2", "23.18"),
            ("1e-999999999999999999999", "0"),
            ("0e999999999999999999999", "0"),
            ("85.004", "85"),
            ("85.005", "v is 85.005, above its max of 85"),
            ("-40.005", "v is -40.005, below its min of -40"),
            ("1e400", "v is 1e400, above its max of 85"),
            ("\"1\"", "v is \"1\", but must be a number, without quotes"),
            ("null", "v is null, but is not optional"),
        ],
    );
    check(
        "type = 'u8', scale = 0.25",
        &[("0.125", "0.25"), ("0.124", "0"), ("63.75", "63.75")],
    );
    check(
        "type = 'i8', scale = 15",
        &[("7.5", "15"), ("7.49", "0"), ("-1920", "-1920")],
    );
    check("type = 'u8', scale = 1", &[("2.5", "3")]);
    check(
        "type = 'u8', scale = 0.1, min = 0.25",
        &[("0.25", "0.3"), ("0.24", "v is 0.24, below its min of 0.3")],
    );
    check(
        "type = 'u64', scale = 0.003",
        &[("55340232221128654.845", "55340232221128654.845")],
    );
}

#[test]
fn integers_keep_every_digit() {
    check(
        "type = 'u64'",
        &[
            ("18446744073709551615", "18446744073709551615"),
            ("9007199254740993", "9007199254740993"),
            ("1.0e3", "1000"),
            ("-0", "0"),
            (
                "1.5",
                "v is 1.5, but an integer without a scale takes no fraction",
            ),
            ("-1", "v is -1, below 0, the least that its type u64 holds"),
            (
                "18446744073709551616",
                "v is 18446744073709551616, above 18446744073709551615, the most that its type u64 holds",
            ),
            ("true", "v is true, but must be a number"),
            ("[1]", "v is [1], but must be a number"),
        ],
    );
    check(
        "type = 'i64', json = 'string'",
        &[
            ("-5", "\"-5\""),
            ("\"9007199254740993\"", "\"9007199254740993\""),
        ],
    );
}

#[test]
fn floats_are_short_in_their_own_width() {
    check(
        "type = 'f32', max = 0.1",
        &[
            ("0.1", "0.1"),
            ("-426.0", "-426"),
            ("null", "null"),
            ("0.11", "v is 0.11, above its max of 0.1"),
        ],
    );
    check(
        "type = 'f32'",
        &[
            ("16777217", "16777216"),
            ("1e39", "v is 1e39, which is too large for an f32"),
        ],
    );
    // Through an f64, this would round twice and give 1.
    check(
        "type = 'f32'",
        &[("1.00000005960464477539062500001", "1.0000001")],
    );
    check(
        "type = 'f64', count = 2",
        &[
            ("[null, 5e-324]", "[null,5e-324]"),
            ("null", "v is null, but is not optional"),
        ],
    );
}

#[test]
fn times_cover_1970_to_9999() {
    check(
        "type = 'time'",
        &[
            ("\"1970-01-01T00:00:00Z\"", "\"1970-01-01T00:00:00Z\""),
            ("\"9999-12-31T23:59:59Z\"", "\"9999-12-31T23:59:59Z\""),
            (
                "\"2024-03-01t00:30:00.4+01:00\"",
                "\"2024-02-29T23:30:00Z\"",
            ),
            (
                "\"9999-12-31T23:59:59-01:00\"",
                "v is \"9999-12-31T23:59:59-01:00\", which is past the year 9999",
            ),
            (
                "\"1969-12-31T23:59:59Z\"",
                "v is \"1969-12-31T23:59:59Z\", which is before 1970",
            ),
            ("\"2024-03-01T00:30:00\"", "\"2024-03-01T00:30:00Z\""),
            (
                "5",
                "v is 5, but must be an RFC 3339 string such as \"2015-02-04T17:51:00Z\"",
            ),
        ],
    );
    check(
        "type = 'time', resolution = 'us'",
        &[(
            "\"2001-02-03T04:05:06.0070085Z\"",
            "\"2001-02-03T04:05:06.007009Z\"",
        )],
    );
    let past_the_end = pith_wire::varint::encode(253_402_300_800);
    let misfit = message_with("{ name = 'v', type = 'time' }")
        .decode(past_the_end.as_ref(), &mut Reading::default());
    assert_eq!(
        misfit.unwrap_err().detail,
        "v is 253402300800 s since 1970, which is past the year 9999"
    );
    let mut out = Vec::new();
    write_time_ms(1_423_072_260_000, &mut out);
    assert_eq!(out, b"\"2015-02-04T17:51:00.000Z\"");
}

#[test]
fn strings_bytes_enums_and_arrays_keep_their_limits() {
    check(
        "type = 'string', max_len = 4",
        &[
            (r#""\u00e9\n\u0000""#, r#""é\n\u0000""#),
            ("\"温度\"", "v is 6 bytes long, above its max_len of 4"),
            (
                r#""\ud800""#,
                r#"v is "\ud800", which holds half of a surrogate pair"#,
            ),
            ("5", "v is 5, but must be a string"),
        ],
    );
    check(
        "type = 'bytes', max_len = 2",
        &[
            ("\"AP8\"", "\"AP8=\""),
            ("\"AP8Q\"", "v is 3 bytes long, above its max_len of 2"),
            ("\"!\"", "v is \"!\", which is not base64"),
        ],
    );
    check(
        "type = 'enum', values = { off = 0, on = 5 }",
        &[
            ("5", "\"on\""),
            ("7", "v is 7, which is not among its values: off, on"),
        ],
    );
    check(
        "type = 'enum', values = { off = 0 }, open = true",
        &[
            ("7", "7"),
            (
                "\"Off\"",
                "v is \"Off\", which is not among its values: off",
            ),
        ],
    );
    check(
        "type = 'u8', max_count = 2, max = 9",
        &[
            ("[]", "[]"),
            ("[1,2,3]", "v has 3 elements, above its max_count of 2"),
            ("[1,10]", "v[1] is 10, above its max of 9"),
            ("[null]", "v[0] is null, but must be a number"),
            ("1", "v is 1, but must be a JSON array"),
        ],
    );
    check(
        "type = 'bool', count = 2",
        &[("[true]", "v has 1 element, but its count is 2")],
    );
}

#[test]
fn later_groups_are_whole_or_absent() {
    let fields = "{ name = 'a', type = 'u8' }, { name = 'f', type = 'f32', since = 2 },
        { name = 'b', type = 'u8', since = 3 }, { name = 'o', type = 'u8', since = 3, optional = true }";
    let (message, mut reading) = (message_with(fields), Reading::default());
    for (json, payload) in [
        (r#"{"a":1}"#, "01"),
        (r#"{"a":1,"f":null,"b":null,"o":null}"#, "01"),
        (r#"{"f":1,"a":1}"#, "013f800000"),
        (r#"{"a":1,"f":null,"b":2}"#, "017fc000000002"),
    ] {
        message.parse_json(json.as_bytes(), &mut reading).unwrap();
        assert_eq!(
            hex::encode(payload_of(&message, &reading)),
            payload,
            "{json}"
        );
    }
    assert_eq!(
        through(fields, r#"{"a":1,"b":2}"#),
        "f is missing, but is required once any field of version 2 or later has a value"
    );
    assert!(through(fields, r#"{"a":1,"f":1,"o":2}"#).starts_with("b is missing"));
    assert!(message.decode(&[], &mut reading).is_err());
}

#[test]
fn leftover_bytes_pass_only_when_extensible_or_on_a_device() {
    let (mut message, mut reading) = (
        (*message_with("{ name = 'a', type = 'u8' }")).clone(),
        Reading::default(),
    );
    assert!(message.decode(&[1, 2, 3], &mut reading).is_err());
    assert_eq!(message.decode_known(&[1, 2, 3], &mut reading), Ok(2));
    message.extensible = true;
    assert_eq!(message.decode(&[1, 2, 3], &mut reading), Ok(2));
    assert_eq!(reading.get(0), Value::Unsigned(1));
}

#[test]
fn json_that_is_not_one_fitting_object_is_refused() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (json, start) in [
        (r#"{"a":1,"a":1}"#, "a is given twice"),
        (r#"{"a":null,"\u0061":1}"#, "a is given twice"),
        (
            r#"{"a":1,"b":null}"#,
            "\"b\" is not a field of m, which has a",
        ),
        ("{}", "a is missing"),
        ("[1]", "the payload is \"[1]\", but must be a JSON object"),
        ("", "the payload is \"\", but"),
        (r#"{"a":1} x"#, "the payload is not valid JSON: trailing"),
        (r#"{"a":01}"#, "the payload is not valid JSON"),
        (&deep, "a is [[[["),
        ("\u{feff} {\"a\" : 1 }\r\n", r#"{"a":1}"#),
    ] {
        let result = through("{ name = 'a', type = 'u8' }", json);
        assert!(result.starts_with(start) && result.len() < 200, "{result}");
    }
}

#[test]
fn cells_fill_a_reading() {
    let message = message_with(
        "{ name = 't', type = 'time' }, { name = 'n', type = 'u16', scale = 0.1, unit = '°C' },
        { name = 'b', type = 'bool' }, { name = 'e', type = 'enum', values = { Heat = 1 } },
        { name = 's', type = 'string' }, { name = 'o', type = 'string', optional = true },
        { name = 'f', type = 'f32' }, { name = 'a', type = 'i8', count = 2 }, { name = 'c', type = 'i8', count = 2 }",
    );
    let mut reading = Reading::default();
    let mut builder = message.builder(&mut reading);
    for (index, cell) in [
        "2015-02-04 17:51:00",
        " +.25 ",
        "YES",
        "heat",
        "",
        "",
        "",
        "[1, -2]",
    ]
    .iter()
    .enumerate()
    {
        builder.set_text(index, cell).unwrap();
    }
    let misfit = builder.set_text(1, "warm").unwrap_err();
    assert_eq!(
        (misfit.field, &*misfit.detail),
        (Some(1), "n is \"warm\", but must be a number")
    );
    builder.set_text(8, "[3, 4]").unwrap();
    builder.finish().unwrap();
    assert_eq!(
        json_of(&message, &reading),
        r#"{"t":"2015-02-04T17:51:00Z","n":0.3,"b":true,"e":"Heat","s":"","o":null,"f":null,"a":[1,-2],"c":[3,4]}"#
    );
    assert_eq!(
        [
            reading.get(7),
            reading.root().member(7).element(1).value(),
            reading.root().member(7).element(2).value()
        ],
        [Value::Array(2), Value::Signed(-2), Value::Null]
    );
    let mut units = Vec::new();
    message.write_units(&mut units);
    assert_eq!(units, r#"{"n":"°C"}"#.as_bytes());
}

#[test]
fn an_alias_is_a_second_key_for_what_comes_in() {
    let fields = "{ name = 'pm2_5', alias = 'pm2.5', type = 'u16' }";
    for json in [r#"{"pm2.5":12}"#, r#"{"pm2_5":12}"#] {
        assert_eq!(through(fields, json), r#"{"pm2_5":12}"#);
    }
    assert!(through(fields, r#"{"pm2.5":1,"pm2_5":1}"#).contains("is given twice"));
    let clash = crate::set_with(&format!(
        "{fields}, {{ name = 'b', alias = 'pm2_5', type = 'u8' }}"
    ));
    let error = pith_compiler::load_str("test", &clash).unwrap_err();
    assert!(error.to_string().contains("already used"), "{error}");
}
