//! The documents' references to these tests stay true.

use pith_tests::prelude::*;

/// The tests in this binary, as `module::name`.
fn tests() -> BTreeSet<String> {
    let binary = std::env::current_exe().unwrap();
    let listing = Command::new(binary).arg("--list").output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    names.map(String::from).collect()
}

/// Each `module::name` that a document sets in backticks.
fn named_in(document: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(repository().join(document)).unwrap();
    let quoted = text.split('`').skip(1).step_by(2);
    quoted
        .filter(|code| code.contains("::"))
        .map(String::from)
        .collect()
}

#[test]
fn the_documents_name_only_tests_that_exist() {
    let tests = tests();
    for document in ["docs/mqtt-requirements.md", "docs/mqtt.md"] {
        let named = named_in(document);
        assert!(!named.is_empty(), "{document} names no test");
        let missing: Vec<_> = named.difference(&tests).collect();
        assert!(missing.is_empty(), "{document} names {missing:#?}");
    }
}
