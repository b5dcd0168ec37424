//! `#[needs(...)]`, for tests in any package that cannot run everywhere.
//!
//! A running Rust test cannot skip itself, and one that returns early counts as passed. So the
//! need is checked while the test is compiled, and an unmet one becomes `#[ignore = "reason"]`.

use std::{env, fs, path::Path};

use proc_macro::TokenStream;

/// The bit of `CAP_SYS_ADMIN` in a Linux capability set.
const MAY_MOUNT: u64 = 1 << 21;

/// Goes above `#[test]`, and names one of `shared_data`, `tmpfs`, `embedded_store` and `pith`.
///
/// Cargo compiles the test again when the need's environment variable changes. After a change of
/// rights or of the `shared` folder, touch the test's file.
#[proc_macro_attribute]
pub fn needs(need: TokenStream, test: TokenStream) -> TokenStream {
    let is_set = |name, value| env::var(name).is_ok_and(|it| it == value);
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let (variable, is_met, reason) = match &*need.to_string() {
        // CI must have the data, so there the test runs and fails without it.
        "shared_data" => (
            "CI",
            shared.is_dir() || is_set("CI", "true"),
            "needs the recordings in a folder `shared` beside the checkout",
        ),
        "tmpfs" => ("USER", may_mount(), "needs the right to mount a tmpfs"),
        "embedded_store" => (
            "PITH_TESTS_CLUSTER",
            !is_set("PITH_TESTS_CLUSTER", "1"),
            "needs the embedded store, and PITH_TESTS_CLUSTER is set",
        ),
        "pith" => (
            "CONFORMANCE_PEER",
            !is_set("CONFORMANCE_PEER", "mosquitto"),
            "tests a choice or a feature of Pith's own, and the peer is Mosquitto",
        ),
        other => panic!("there is no need called `{other}`"),
    };
    assert!(test.to_string().contains("test]"), "put it above #[test]");

    // Naming the variable in the test's crate is what makes Cargo watch it.
    let mut head = format!("const _: Option<&str> = option_env!({variable:?});");
    if !is_met {
        head += &format!("#[ignore = {reason:?}]");
    }
    let head: TokenStream = head.parse().expect("an item and an attribute");
    head.into_iter().chain(test).collect()
}

fn may_mount() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mut sets = status.lines().filter_map(|it| it.strip_prefix("CapEff:\t"));
    sets.any(|set| u64::from_str_radix(set, 16).is_ok_and(|bits| bits & MAY_MOUNT != 0))
}
