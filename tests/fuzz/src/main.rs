//! One libFuzzer program for all the Rust targets; `FUZZ_TARGET` names the one to run.
#![no_main]

mod batches;
mod filters;
mod frames;
mod links;
mod mavlink;
mod mqtt;
mod payloads;
mod schemas;
mod tables;
mod tier;

// By path, since their crates would bring TLS, SQLite and the broker into this build.
#[allow(dead_code, unused_imports)]
#[path = "../../../adapters/mqtt/src/codec/mod.rs"]
mod codec;
#[allow(dead_code, unused_imports)]
#[path = "../../../gateway/tools/src/schema/mod.rs"]
mod schema;
#[allow(dead_code, unused_imports)]
#[path = "../../../gateway/tools/src/table/mod.rs"]
mod table;

use std::path::PathBuf;
use std::sync::LazyLock;

use pith_model::Catalog;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match &*std::env::var("FUZZ_TARGET").unwrap() {
        "batches" => batches::check,
        "filters" => filters::check,
        "frames" => frames::check,
        "links" => links::check,
        "mavlink" => mavlink::check,
        "mqtt" => mqtt::check,
        "payloads" => payloads::check,
        "schemas" => schemas::check,
        "tables" => tables::check,
        "tiers" => tier::check,
        other => panic!("there is no target {other}"),
    });

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let sets: Vec<PathBuf> = std::env::split_paths(env!("FUZZ_SETS")).collect();
    pith_compiler::load(&sets).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// Cuts an input at its first 0xFF bytes, which no text has. Missing parts are empty.
fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == 0xFF);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

// The schema commands print through `pith_access`, which would bring TLS into this build.
extern crate self as pith_access;

mod commands {
    pub fn print(_: impl std::fmt::Display) -> miette::Result<()> {
        unreachable!("the targets call the parsers, and no command")
    }
}
