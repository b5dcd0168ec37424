//! No cell of a CSV file starts a formula, whichever separator a spreadsheet splits it at.

use pith_tests::prelude::*;

use crate::{gateway_with, get};

const TEXTS: [&str; 8] = [
    "a;=1+1",
    "＝1",
    "＋1",
    "－1",
    "＠x",
    "a; \"=1\"",
    "b;-1;@x",
    "\u{3000}=1",
];

#[track_caller]
fn assert_no_formula(csv: &str) {
    for cell in csv.split([',', ';', '\t', '\r', '\n']) {
        let start = cell.trim_start_matches([' ', '"', '\u{3000}']);
        let runs = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        assert!(!runs, "{cell:?} in:\n{csv}");
    }
}

#[test]
fn topics_and_payloads_in_an_export_stay_text() {
    let json = "{\"note\":[\"a;=1+1\"],\"b\":\t\"=2\"}";
    let mut messages = Vec::from(TEXTS.map(|text| ("t", text)));
    messages.extend([("a;=1", "x\n=1\t=2"), ("＠t", "x"), ("t", json)]);
    let csv = get(&gateway_with(&messages), "/v1/messages.csv", &[]).body;
    assert_no_formula(&csv);
    assert_mentions(&csv, &[",a;'=1+1\n", ",'＝1\n"]);
    let cell = csv[csv.find("\"{").unwrap()..].trim().trim_matches('"');
    let value = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert_eq!(value(&cell.replace("\"\"", "\"")), value(json));
}

#[test]
fn names_in_a_file_of_keys_stay_text_and_are_imported_as_they_were() {
    let gateway = Gateway::start("");
    let device = |line| gateway.must(&format!("device --data data {line}"));
    gateway.write("fleet.csv", "node,name\n1,\"a;=1\"\n2,＝2\n3,＠x\n");
    let keys = device("import fleet.csv");
    assert_no_formula(&keys);
    gateway.write("keys.csv", &keys);
    assert_eq!(device("import keys.csv"), keys);
    let listed = device("list");
    assert_mentions(&listed, &["\ta;=1\n", "\t＝2\n"]);
}
