//! Files as loggers and spreadsheets write them give the readings of a clean one, or say why not.

use super::*;

const LOGGER: &str = r#"
name = "logger"
[[message]]
id = 1
name = "reading"
fields = [
  { name = "time", type = "time" },
  { name = "temperature", type = "i16", scale = 0.1, unit = "°C", optional = true },
]
"#;
const ROWS: &str = "2025-03-14 09:00:00,4.5\n2025-03-14 13:00:00,-11.2\n";
const CLEAN: [&str; 2] = [
    r#"{"time":"2025-03-14T09:00:00Z","temperature":4.5}"#,
    r#"{"time":"2025-03-14T13:00:00Z","temperature":-11.2}"#,
];

/// In the text, `ROWS` stands for the clean rows.
fn sample(text: &str) -> Sample {
    Sample::of(text.replace("ROWS", ROWS))
}

fn send(text: &str, options: &[&str]) -> Result<Vec<String>, String> {
    sample(text).send(&message(LOGGER), options)
}

#[track_caller]
fn assert_clean(sample: &Sample, options: &[&str]) {
    let text = String::from_utf8_lossy(&std::fs::read(&sample.file).unwrap()).into_owned();
    let sent = sample.send(&message(LOGGER), options);
    assert_eq!(sent, Ok(CLEAN.map(String::from).into()), "{text:?}");
    let (inferred, _) = sample.infer(options).expect(&text);
    let rows = sample.send(&inferred, options).expect(&text);
    let values = [
        ["\"2025-03-14T09:00:00Z\"", ":4.5"],
        ["\"2025-03-14T13:00:00Z\"", ":-11.2"],
    ];
    assert_eq!(rows.len(), 2, "{text:?}: {rows:?}");
    for (row, values) in rows.iter().zip(values) {
        assert!(values.iter().all(|it| row.contains(it)), "{text:?}: {row}");
    }
}

/// Both commands stop, with these words.
#[track_caller]
fn assert_stops(sample: &Sample, options: &[&str], words: &[&str]) {
    let sent = sample.send(&message(LOGGER), options).unwrap_err();
    for error in [sent, sample.infer(options).unwrap_err()] {
        assert!(words.iter().all(|it| error.contains(it)), "{error}");
    }
}

#[test]
fn ordinary_files_give_the_clean_readings() {
    for text in [
        "time,temperature\nROWS",
        "time,temperature\n,°C\nROWS",
        "time,temperature\nyyyy-mm-dd,[degC]\nROWS",
        "time,temperature\n-,-\nROWS",
        "Time (UTC),Temperature (°C)\nROWS",
        "Time,\"Temperature\n(°C)\"\nROWS",
        "1. Time,2) Temperature [oC]\nROWS",
        "time,\"Temperature, °C (serial 7)\"\nROWS",
        "Model,X1\nSerial,4711\nSite,Cellar\ntime,temperature\nROWS",
        "```csv\ntime,temperature\nROWS```\n",
        "time,temperature\nROWS\x1a",
        "time,temperature\nROWSTotal,-6.7\nAverage,-3.35\n",
        "time,temperature\nROWS\0\0\0\0",
        "time,temperature\n2025-03-14 09:00:00,4.5\n\0\0\x002025-03-14 13:00:00,-11.2\n",
        "Log\ntime,temperature\n,°C\n2025-03-14 09:00,4.5\nLog\n\u{feff}time,temperature\n,°C\n2025-03-14 13:00,-11.2\n",
        "time,temperature\n2025-03-14 09:00,４．５\n# restart\n2025-03-14 13:00,11.2-\n",
        "time,temperature\n3/14/2025 9:00\u{202f}AM,4.5\n3/14/2025 1:00\u{a0}p.m.,-11.2\n",
        "Date,Time,Temperature\n2025-03-14,09:00:00,4.5\n2025-03-14,1:00 PM,-11.2\n",
        "Time (UTC+1),Date,Temperature\n10:00,14.03.2025,4.5\n14:00,14.03.2025,-11.2\n",
        "Time [America/New_York],Temperature\n2025-03-14 05:00,4.5\n2025-03-14 09:00,-11.2\n",
        "time,temperature\nGMT-02:30,°C\n2025-03-14 06:30,4.5\n2025-03-14 10:30,-11.2\n",
        "[\n  {\n    \"time\": \"2025-03-14T09:00:00\",\n    \"temperature\": 4.5,\n  },\n  {\"time\": \"2025-03-14 13:00:00\", \"temperature\": -11.2}\n]",
        "// log\n{\"time\":\"2025-03-14T09:00:00Z\",\"temperature\":4.5}\0\n\0{\"time\":\"2025-03-14T13:00:00Z\",\"temperature\":-11.2}\0",
    ] {
        assert_clean(&sample(text), &[]);
    }
}

#[test]
fn options_say_what_a_file_does_not() {
    for (text, options) in [
        ("ROWS", &["--columns", "time,temperature"][..]),
        ("when,t\nROWS", &["--columns", "time,temperature"]),
        (
            "\"TOA5\",\"Orchard\",\"CR300\",\"1\",\"Std\",\"CPU:a\",\"2\",\"Hourly\"\r\n\"TIMESTAMP\",\"AirT_Avg\"\r\n\"TS\",\"Deg C\"\r\n\"\",\"Avg\"\r\nROWS",
            &["--map", "time=TIMESTAMP", "--map", "temperature=AirT_Avg"],
        ),
        (
            "DATE TIME;1. Temperature [oC];2. Light [lx];\n2025-03-14 09:00;4,5;0,25;\n2025-03-14 13:00;-11,2;310,5;\n",
            &["--map", "time=DATE TIME"],
        ),
        (
            "\"Plot: Cellar\"\n\"#\",\"Date Time, GMT+01:00\",\"Temperature\"\n1,2025-03-14 10:00,4.5\n2,2025-03-14 14:00,-11.2\n",
            &["--map", "time=Date Time, GMT+01:00"],
        ),
        (
            "Date,Time,Temperature\n2025-03-14,09:00,4.5\n2025-03-14,13:00,-11.2\n",
            &["--map", "time=Date"],
        ),
        (
            "A,B,Temperature\n2025-03-14,09:00,4.5\n2025-03-14,13:00,-11.2\n",
            &["--map", "time=A+B"],
        ),
        (
            "time,temperature\n25.03.14 09:00,4.5\n25.03.14 13:00,-11.2\n",
            &["--dates", "year-first"],
        ),
        (
            "time (CET),temperature\n2025-03-14 10:00,4.5\n2025-03-14T13:00Z,-11.2\n",
            &["--zone", "Europe/Berlin"],
        ),
        (
            "time,temperature\n45730.25,4.5\n45730.41666667,-11.2\n",
            &["--zone", "-03:00", "--dates", "spreadsheet"],
        ),
        (
            "{\"time\":\"2025-03-14T10:00\",\"temperature\":4.5}\n{\"time\":\"2025-03-14T13:00Z\",\"temperature\":-11.2}",
            &["--zone", "Europe/Berlin"],
        ),
    ] {
        assert_clean(&sample(text), options);
    }
}

#[test]
fn a_doubt_stops_both_commands_before_the_first_row_and_names_its_option() {
    for (text, options, words) in [
        (
            "ROWS",
            &[][..],
            &["no header", "line 1", "--columns a,b,c"][..],
        ),
        ("ROWStime,temperature\nROWS", &[], &["line 1", "--columns"]),
        (
            "2025-03-14 09:00,cellar,4.5\n2025-03-14 10:00,cellar,error\n2025-03-14 11:00,cellar,4\n",
            &[],
            &["line 1", "--columns"],
        ),
        ("cellar;4,5\nroof;5,5\n", &[], &["line 1", "--columns"]),
        ("1,4.5\n2,5.5\n", &[], &["line 1", "--columns"]),
        (
            "time,temperature\nROWS25.03.14,1\n",
            &[],
            &["line 4", "--dates year-first"],
        ),
        (
            "time;temperature\n2025-03-14;4\n2025-03-14;1.234\n",
            &[],
            &["line 3", "--decimal"],
        ),
        ("time (local),temperature\nROWS", &[], &["line 2", "--zone"]),
        (
            "time,temperature\nROWStemperature,time\n",
            &[],
            &["line 4", "second header"],
        ),
        (
            "time,temperature\nROWS2025-03-30 02:30,1\n",
            &["--zone", "Europe/Berlin"],
            &["line 4", "skips", "--zone"],
        ),
        (
            "time,temperature\nROWS2025-10-26 02:30,1\n2025-10-27 02:30,1\n",
            &["--zone", "Europe/Berlin"],
            &["line 4", "comes twice", "--zone"],
        ),
        (
            "{}",
            &["--decimal", "comma"],
            &["--decimal applies to a table"],
        ),
    ] {
        assert_stops(&sample(text), options, words);
    }
}

#[test]
fn another_encoding_is_named_or_read() {
    let table = [b"time,Temperature (\xb0C)\n", ROWS.as_bytes()].concat();
    let units = [b"time,temperature\n,\xb0C\n", ROWS.as_bytes()].concat();
    assert_stops(&Sample::of(&table), &[], &["line 1", "--encoding"]);
    assert_stops(
        &Sample::of(&table),
        &["--encoding", "utf-8"],
        &["--encoding"],
    );
    assert_stops(&Sample::of(&units), &[], &["--encoding"]);
    assert_stops(
        &Sample::of(b"{}\n{\"a\":\"\xe9\"}"),
        &[],
        &["line 2", "--encoding"],
    );
    for bytes in [table, units] {
        let sample = Sample::of(bytes);
        let options = ["--encoding", "windows-1252"];
        assert_clean(&sample, &options);
        assert_eq!(sample.infer(&options).unwrap().0.fields[1].unit, "°C");
    }
    let wide = format!("time,temperature\n{ROWS}");
    let wide = Sample::of(Vec::from_iter(
        wide.encode_utf16().flat_map(u16::to_le_bytes),
    ));
    assert_stops(&wide, &[], &["--encoding"]);
    assert_clean(&wide, &["--encoding", "utf-16le"]);
}

#[test]
fn the_rows_around_a_repeated_hour_say_which_pass_it_is() {
    for (local, utc) in [
        ("01:00 02:00 02:00 03:00", "23:00 00:00 01:00 02:00"),
        (
            "01:30 02:00 02:30 02:00 02:30 03:00",
            "23:30 00:00 00:30 01:00 01:30 02:00",
        ),
        (
            "03:00 02:30 02:00 02:30 02:00 01:30",
            "02:00 01:30 01:00 00:30 00:00 23:30",
        ),
        (
            "02:30 02:30 02:00 02:00 03:00",
            "00:30 00:30 01:00 01:00 02:00",
        ),
        ("01:40 01:50 02:00 02:10", "23:40 23:50 00:00 00:10"),
    ] {
        let rows: String = (["00:00"].into_iter().filter(|_| local.starts_with("01:00")))
            .chain(local.split(' '))
            .map(|clock| format!("2025-10-26 {clock}\n"))
            .collect();
        let sent = send(&format!("time\n{rows}"), &["--zone", "Europe/Berlin"]).expect(local);
        let clocks: Vec<_> = sent.iter().map(|row| &row[20..25]).collect();
        assert!(clocks.join(" ").ends_with(utc), "{local}: {clocks:?}");
    }
}

#[test]
fn a_column_in_another_unit_is_sent_only_when_the_user_names_that_unit() {
    for header in ["time,Temperature (°F)", "time,Temperature\n,°F"] {
        let text = format!("{header}\nROWS");
        let error = send(&text, &[]).unwrap_err();
        assert!(
            error.contains("is in °F, but temperature is in °C"),
            "{error}"
        );
        assert!(
            error.contains("--map \"temperature=Temperature (°F)\""),
            "{error}"
        );
        assert_eq!(
            send(&text, &["--map", "temperature=Temperature (°F)"]).unwrap(),
            CLEAN
        );
    }
    let both = "time,Temperature (°F),Temperature (°C)\n2025-03-14 09:00,40.1,4.5\n";
    assert_eq!(send(both, &[]).unwrap(), CLEAN[..1]);
}

#[test]
fn errors_and_non_finite_numbers_are_no_value() {
    let null = r#"{"time":"2025-03-14T00:00:00Z","temperature":null}"#;
    let cells = ["#DIV/0!", "#NAME?", "#WERT!", "\"NAN\"", "-INF"];
    let tables = cells.map(|cell| format!("time,temperature\n2025-03-14,{cell}\nROWS"));
    let lines = ["NaN", "nan", "-Infinity", "inf", "\"n/a\"", "-200.0"].map(|value| {
        format!(
            "{{\"time\":\"2025-03-14\",\"temperature\":{value}}}\n{}",
            CLEAN.join("\n")
        )
    });
    let options = ["--missing", "n/a", "--missing", "-200"];
    for text in tables.iter().chain(&lines) {
        let (inferred, _) = sample(text).infer(&options).unwrap();
        for message in [inferred, message(LOGGER)] {
            assert_eq!(
                sample(text).send(&message, &options).unwrap(),
                [null, CLEAN[0], CLEAN[1]]
            );
        }
    }
}

#[test]
fn a_line_that_broke_off_fails_alone() {
    let json = format!("\n{}", CLEAN.join("\n"));
    for (text, cause) in [
        (
            "time,temperature\n2025-03-14 08:00,1\0\0\0ROWS".into(),
            "line 2: the row runs into NULs",
        ),
        (
            "time,temperature\n2025-03-14 08:00,1\0\nROWS".into(),
            "line 2: the row runs into NULs",
        ),
        (
            "time,temperature\n2025-03-14 07:00,12025-03-14 08:00,2\nROWS".into(),
            "cut short",
        ),
        (
            "Date,Time,temperature\n2025-03-14,,1\n2025-03-14,09:00,4.5\n2025-03-14,13:00,-11.2"
                .into(),
            "lacks its time of day",
        ),
        (
            format!("{{\"time\":\"2025{json}"),
            "line 1: the JSON object is cut short",
        ),
        (
            format!("{{\"temperature\":1{json}"),
            "line 1: the JSON object is cut short",
        ),
        (
            format!("{{\"temperature\":1}},\"a\":2}}{json}"),
            "line 1: other text follows",
        ),
        (
            format!("// log\nboot 1.2{json}"),
            "line 2: this is not a JSON object",
        ),
    ] {
        let rows = send(&text, &[]).unwrap();
        assert!(rows[0].contains(cause), "{rows:?}");
        assert_eq!(rows[1..], CLEAN);
    }
    let decimal_commas = send("time,temperature\n2025-03-14,4,5\n", &[]).unwrap();
    assert!(decimal_commas[0].contains("expected 2 cells and found 3"));
}

#[test]
fn infer_names_what_it_leaves_out_or_doubts() {
    for (text, note, first) in [
        (
            "time,t\nROWSTotal,1\n",
            "line 4: the row \"Total\" is left out",
            "\"t\":4.5",
        ),
        (
            "site,t\nroof,2\nTotal,2\n",
            "line 3: the row \"Total\" is left out",
            "roof",
        ),
        (
            "batch,t\n12E3,2\n47E1,3\n",
            "column batch: values such as this may be codes",
            "\"12E3\"",
        ),
        ("time,t\n45730.25,2\n", "--dates spreadsheet", "45730.25"),
        ("{\"t\":\"4.5\"}", "its numbers are in quotes", "\"4.5\""),
        (
            "{\"pm2.5\":12,\"a\":{\"x-y\":[1,NaN]}}",
            "get \"pm2.5\" as pm2_5",
            r#"{"pm2_5":12,"a":{"x_y":[1,null]}}"#,
        ),
    ] {
        let (inferred, notes) = sample(text).infer(&[]).unwrap();
        assert!(notes.contains(note), "{notes}");
        let rows = sample(text).send(&inferred, &[]).unwrap();
        assert!(rows[0].contains(first), "{rows:?}");
    }
}
