use super::*;

const SET: &str = r#"
name = "test"
[[message]]
id = 1
name = "tank"
fields = [
  { name = "time", type = "time" },
  { name = "fill_level", type = "u16", scale = 0.1, max = 2000 },
  { name = "fault", type = "enum", values = { none = 0, leak = 1 }, optional = true },
  { name = "site", type = "string", optional = true },
  { name = "probes", type = "u8", count = 2, optional = true },
]
"#;

fn rows(text: &str, mappings: &[&str]) -> Result<Vec<String>, String> {
    let options: Vec<_> = mappings.iter().flat_map(|it| ["--map", it]).collect();
    Sample::of(text).send(&message(SET), &options)
}

#[test]
fn columns_are_found_by_name_in_any_case_and_order() {
    let text = "Tanks, March\n\nProbes;Spare;SITE;Fault;Fill Level;Datum\n\
                [1,2];x;NA;None;1.234,56;31.01.2024 08:00\n;;;NA;7;01.02.2024\n";
    assert_eq!(
        rows(text, &["time=datum"]).unwrap(),
        [
            r#"{"time":"2024-01-31T08:00:00Z","fill_level":1234.6,"fault":"none","site":"NA","probes":[1,2]}"#,
            r#"{"time":"2024-02-01T00:00:00Z","fill_level":7,"fault":null,"site":null,"probes":null}"#,
        ]
    );
}

#[test]
fn a_bad_row_is_named_and_the_rest_are_read() {
    let text = "time,Level\n2024-01-31,2001\n2024-01-31,\nsoon,5\n2024-01-31,5\n";
    let rows = rows(text, &["fill_level=level"]).unwrap();
    assert!(rows[0].starts_with("line 2, column Level: fill_level is 2001"));
    assert!(rows[1].starts_with("line 3, column Level: fill_level is null"));
    assert!(rows[2].starts_with("line 4, column time: \"soon\""));
    assert!(rows[3].contains(r#""fill_level":5,"#));
}

#[test]
fn a_table_that_cannot_be_used_says_what_to_change() {
    for (text, mappings, expected) in [
        ("date,fill_level\n1,2\n", &[][..], "--map time=COLUMN"),
        (
            "time,fill_level\n1,2\n",
            &["site=town"],
            "no column \"town\"",
        ),
        (
            "date,fill_level\n1,2\n",
            &["date=time"],
            "write the field first",
        ),
        ("Time,TIME,fill_level\n1,2,3\n", &[], "2 columns are called"),
        ("time,fill_level\n01/02/2024,2\n", &[], "--dates day-first"),
    ] {
        let error = rows(text, mappings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
