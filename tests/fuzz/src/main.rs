//! One libFuzzer program for all the Rust targets; `FUZZ_TARGET` names the one to run.
#![no_main]

mod batches;
mod filters;
mod frames;
mod inputs;
mod links;
mod mavlink;
mod mqtt;
mod payloads;
mod schemas;
mod tables;
mod tier;

// By path, since their crates would bring SQLite and the whole gateway into this build.
#[allow(dead_code, unused_imports)]
#[path = "../../../adapters/mqtt/src/codec/mod.rs"]
mod codec;
#[allow(dead_code, unused_imports)]
#[path = "../../../gateway/tools/src/schema/mod.rs"]
mod schema;
#[allow(dead_code, unused_imports)]
#[path = "../../../gateway/tools/src/table/mod.rs"]
mod table;

use std::sync::LazyLock;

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

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
