//! The schema language and the payload codec, tested together: one makes the other's types.

mod catalog;
mod compare;
mod errors;
mod import;
mod packed;
mod proto;
mod random;
mod round_trip;
mod values;
mod vectors;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pith_model::{Catalog, MessageType, Reading};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn shipped_sets() -> Catalog {
    pith_compiler::load(&[repository().join("schemas/sets")]).unwrap()
}

/// A set whose one message has `fields`, starting on line 6.
fn set_with(fields: &str) -> String {
    format!("name = 'test'\n[[message]]\nid = 1\nname = 'm'\nfields = [\n{fields}\n]\n")
}

fn message_with(fields: &str) -> Arc<MessageType> {
    let catalog = pith_compiler::load_str("test", &set_with(fields))
        .unwrap_or_else(|errors| panic!("{errors}"));
    catalog.by_id(1).unwrap().clone()
}

fn json_of(message: &MessageType, reading: &Reading) -> String {
    let mut out = Vec::new();
    message.write_json(reading, &mut out);
    String::from_utf8(out).unwrap()
}

fn payload_of(message: &MessageType, reading: &Reading) -> Vec<u8> {
    let mut out = Vec::new();
    message.encode(reading, &mut out);
    out
}
