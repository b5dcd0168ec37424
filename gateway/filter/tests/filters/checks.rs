use pith_filter::Filter;

use crate::common::CATALOG;

const CLIMATE: &str = "rooms/+/climate";
const SAMPLE: &str = "nodes/+/sample";

#[test]
fn misfits_are_errors_where_every_topic_belongs_to_a_message() {
    for (topics, expression, position, cause) in [
        (
            CLIMATE,
            "occupied and c02 > 1",
            14,
            "`room_climate` has no field `c02`; did you mean `co2`?",
        ),
        (
            "rooms/7/climate",
            "temp > 1",
            1,
            "did you mean `temperature`?",
        ),
        (CLIMATE, "1 < CO2", 5, "did you mean `co2`?"),
        (CLIMATE, "mode is null", 1, "no field `mode`"),
        (CLIMATE, "co2 = 'high'", 1, "`co2` is a number"),
        (CLIMATE, "co2", 1, "is a number"),
        (CLIMATE, "co2 in (1, 'a')", 1, "is a number"),
        (CLIMATE, "co2 between 1 and 'a'", 1, "is a number"),
        (
            CLIMATE,
            "co2 contains 1",
            1,
            "neither a string nor an array",
        ),
        (CLIMATE, "co2[0] = 1", 1, "does not exist"),
        (CLIMATE, "co2.a = 1", 1, "does not exist"),
        (CLIMATE, "occupied = 1", 1, "is a boolean"),
        (CLIMATE, "time > 5", 1, "RFC 3339"),
        (CLIMATE, "time > '2015-02-30T00:00:00Z'", 1, "RFC 3339"),
        (CLIMATE, "time > '2015-02-04'", 1, "RFC 3339"),
        (CLIMATE, "$node = '7'", 1, "is a number"),
        (CLIMATE, "$topic = 7", 1, "is a string"),
        (
            "rooms/+/thermostat",
            "mode = 'haet'",
            1,
            "did you mean `heat`?",
        ),
        ("rooms/+/thermostat", "mode = 1", 1, "as 'heat'"),
        ("rooms/+/thermostat", "mode = 7", 1, "one of its names"),
        ("rooms/+/thermostat", "mode > 'heat'", 1, "no order"),
        (SAMPLE, "axes = 1", 1, "is an array"),
        (SAMPLE, "axes[3] = 1", 1, "holds 3"),
        (SAMPLE, "axes contains 'a'", 1, "is a number"),
        (SAMPLE, "serial = '1'", 1, "is a number"),
        (SAMPLE, "label = 1", 1, "is a string"),
    ] {
        let error = Filter::check(topics, Some(expression), &CATALOG).unwrap_err();
        assert_eq!(error.position, position, "{error}");
        assert!(error.cause.contains(cause), "{error}");
        assert!(Filter::compile(topics, Some(expression)).is_ok());
    }
}

#[test]
fn what_fits_some_message_or_reaches_none_passes_quietly() {
    for (topics, expression) in [
        (
            CLIMATE,
            "co2 > 1000.05 and occupied and time > '2015-02-04T00:00:00Z' and $node in (1, 2)",
        ),
        (
            SAMPLE,
            "state in ('idle', 7) and cells[3] > 1 and axes contains 1 and cells is null and label contains 'a'",
        ),
        ("meters/+", "battery < 10 and not leak"),
        ("rooms/#", "co2 > 1 or mode = 'heat'"),
        ("rooms/lobby/climate", "anything.at.all"),
        ("rooms/07/climate", "c02 > 1"),
        ("$SYS/#", "reason = 'crc'"),
    ] {
        assert_eq!(
            Filter::check(topics, Some(expression), &CATALOG),
            Ok(Vec::new()),
            "{expression}"
        );
    }
}

#[test]
fn a_wider_subscription_gets_a_warning_instead() {
    for topics in [
        "#",
        "rooms/#",
        "rooms/+/+",
        "+/7/climate",
        "rooms/+/climate/#",
    ] {
        let warnings = Filter::check(
            topics,
            Some("c02 between 1 and 2 or light = 'on'"),
            &CATALOG,
        )
        .unwrap();
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(warnings[0].contains("did you mean `co2`?"), "{warnings:?}");
        assert!(warnings[1].contains("`light` is a number"), "{warnings:?}");
    }
}

#[test]
fn syntax_is_an_error_on_any_topic() {
    for (topics, expression) in [("#", Some("co2 >")), ("a/#/b", None)] {
        assert!(Filter::check(topics, expression, &CATALOG).is_err());
        assert!(Filter::compile(topics, expression).is_err());
    }
}
