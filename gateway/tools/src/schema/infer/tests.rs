use pith_compiler::{load_str, print_message};
use pith_model::Reading;

use super::*;

fn infer(file: PathBuf, spelling: Spelling) -> Result<Proposal, String> {
    let args = InferArgs {
        file,
        message: None,
        first_id: 1,
        spelling,
    };
    let proposal = args.propose().map_err(|error| format!("{error:#}"))?;
    let loaded = load_str("proposed", &print_message(&proposal.message)).unwrap();
    assert_eq!(**loaded.by_id(1).unwrap(), proposal.message);
    Ok(proposal)
}

fn infer_text(name: &str, text: &str, spelling: Spelling) -> Result<Proposal, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    infer(folder.path().join(name), spelling)
}

fn fields(proposal: &Proposal) -> Vec<String> {
    let text = print_message(&proposal.message).replace('"', "");
    text.lines()
        .filter_map(|line| {
            Some(
                line.strip_prefix("  { name = ")?
                    .strip_suffix(" },")?
                    .into(),
            )
        })
        .collect()
}

#[pith_needs::needs(shared_data)]
#[test]
fn the_office_recording() {
    let path = PathBuf::from(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/data/occupancy-training.csv"
    ));
    let proposal = infer(path, Spelling::default()).unwrap();
    assert_eq!(proposal.message.name, "occupancy_training");
    assert_eq!(
        fields(&proposal),
        [
            "date, type = time",
            "Temperature, type = i32, scale = 0.00001",
            "Humidity, type = i32, scale = 0.00001",
            "Light, type = i32, scale = 0.0001",
            "CO2, type = i32, scale = 0.001",
            "HumidityRatio, type = f64",
            "Occupancy, type = bool",
        ]
    );
}

#[test]
fn a_table_as_a_spreadsheet_saves_it() {
    let rows = "0;31.01.2024 08:00:00.250;21,5;-200;007;ok;yes;1\n1;01.02.2024 08:01:00;-3,25;70000;8;low;no;oops\n";
    let text = format!(
        "\u{feff}Boiler log\n\n;When;Temp (°C);Count;Code;State;2 on;count\n{}",
        rows.repeat(10)
    );
    let spelling = Spelling {
        missing: vec!["-200".into()],
        ..Spelling::default()
    };
    let proposal = infer_text("log.csv", &text, spelling).unwrap();
    assert_eq!(
        fields(&proposal),
        [
            "When, type = time, resolution = ms",
            "Temp, alias = Temp (°C), type = i16, scale = 0.01, unit = °C",
            "Count, type = u32, optional = true",
            "Code, type = string, max_len = 16",
            "State, type = enum, values = { low = 0, ok = 1 }",
            "_2_on, alias = 2 on, type = bool",
            "count_2, alias = count, type = string, max_len = 16",
        ]
    );
    assert!(
        proposal.notes[0].starts_with("line 5, column count: "),
        "{:?}",
        proposal.notes
    );
    assert!(
        proposal
            .notes
            .iter()
            .any(|note| note.ends_with("get \"2 on\" as _2_on"))
    );
}

#[test]
fn a_text_above_numbers_gets_a_note() {
    let proposal = infer_text("a.csv", "n,temp\n1,fault\n2,21.5\n", Spelling::default()).unwrap();
    assert_eq!(
        proposal.notes,
        ["temp is a string, because its values are of mixed types"]
    );
}

#[test]
fn json_lines_fit_what_is_inferred_from_them() {
    let lines = [
        r#"{"z":1,"at":"2024-01-31T08:00:00Z","big":18446744073709551615,"fine":1.5e-9,"xyz":[1,-2],"v":[],"on":true,"s":"a"}"#,
        r#"{"z":0,"at":"2024-01-31T08:00:01Z","big":0,"fine":2,"xyz":[3,4],"v":[0.5],"on":false,"s":null}"#,
    ];
    let proposal = infer_text("a.jsonl", &lines.join("\r\n\r\n"), Spelling::default()).unwrap();
    assert_eq!(
        fields(&proposal),
        [
            "z, type = u16",
            "at, type = time",
            "big, type = u64",
            "fine, type = f32",
            "xyz, type = i16, count = 2",
            "v, type = i16, max_count = 4, scale = 0.1",
            "on, type = bool",
            "s, type = string, max_len = 16, optional = true",
        ]
    );
    for line in lines {
        let (mut reading, mut json) = (Reading::default(), Vec::new());
        proposal
            .message
            .parse_json(line.as_bytes(), &mut reading)
            .unwrap();
        proposal.message.write_json(&reading, &mut json);
        assert_eq!(str::from_utf8(&json), Ok(line));
    }
}

#[test]
fn doubts_stop_with_their_cause() {
    for (name, text, words) in [
        ("a.csv", "day,n\n01/02/2024,1\n", "--dates day-first"),
        ("a.csv", "a,b\n", "no readings"),
        (
            "a.jsonl",
            "{\"a\":1}\n{\"a\":\"1\"}",
            "line 2: the key \"a\": is a string, but was a number",
        ),
        ("a.jsonl", "{\"a\":[[1]]}", "array of arrays"),
        ("a.jsonl", "{\"a\":1}\n{\"a\":[1]}", "array in only some"),
        ("a.jsonl", "{\"a\":1,\"a\":1}", "appears twice"),
        ("a.csv", "a,a\n1,2\n", "--columns"),
        ("a.jsonl", "\n{\"a\":}", "line 2"),
    ] {
        let error = infer_text(name, text, Spelling::default()).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
