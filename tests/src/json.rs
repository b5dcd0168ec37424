//! Reading JSON whose shape a test knows: answers of the API, and the protocol's vectors.

use std::fs;
use std::sync::LazyLock;

use serde_json::Value;

use crate::paths::repository;

#[track_caller]
pub fn string(value: &Value) -> &str {
    value.as_str().expect("a string")
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().expect("an array")
}

/// The bytes that a string of hexadecimal digits stands for.
#[track_caller]
pub fn unhex(value: &Value) -> Vec<u8> {
    hex::decode(string(value)).expect("hexadecimal digits")
}

/// One member of each item, as an array.
pub fn each(items: &[Value], key: &str) -> Value {
    items.iter().map(|item| item[key].clone()).collect()
}

/// Expects an object to have each of `members`, whatever else it has.
#[track_caller]
pub fn assert_has(object: &Value, members: Value) {
    for (key, expected) in members.as_object().expect("an object") {
        assert_eq!(object[key], *expected, "{key} in {object}");
    }
}

/// A section of the vectors of plain frames.
#[track_caller]
pub fn plain_vectors(name: &str) -> &'static [Value] {
    static FILE: LazyLock<Value> = LazyLock::new(|| read("adapters/wire-vectors.json"));
    rows(&FILE, name)
}

/// The vectors of the short, batch and sealed forms, and of the extensions.
pub static VECTORS: LazyLock<Value> = LazyLock::new(|| read("adapters/vectors.json"));

/// A list of vectors, which must not be empty.
#[track_caller]
pub fn rows<'a>(file: &'a Value, name: &str) -> &'a [Value] {
    let vectors = list(&file[name]);
    assert!(!vectors.is_empty(), "there are no {name} vectors");
    vectors
}

fn read(file: &str) -> Value {
    serde_json::from_slice(&fs::read(repository().join(file)).unwrap()).unwrap()
}
