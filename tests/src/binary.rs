//! The `pith` binary under test, which the harness builds so that no test runs a stale one.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use crate::paths::repository;

static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("PITH_BIN").map_or_else(build, |path| repository().join(path)));

/// A command for the binary that `PITH_BIN` names, relative to the checkout, or else for a build
/// of the present sources.
pub fn pith() -> Command {
    // The gateway would take these variables, PITH_BIN among them, for configuration.
    without(&["PITH_"], Command::new(&*BINARY))
}

/// Cargo builds a binary only for the tests of its own package. It has released its lock by the
/// time that a test runs, so the test can call it.
fn build() -> PathBuf {
    let cargo = env::var_os("CARGO").expect("run the tests through cargo, or set PITH_BIN");
    // Build scripts watch the variables that describe the test's package, and would run again.
    let mut cargo = without(&["CARGO_PKG_", "CARGO_MANIFEST_"], Command::new(cargo));
    cargo.args(["build", "--locked", "-p", "pithmq", "--bin", "pith"]);
    cargo.args(["--message-format", "json-render-diagnostics"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.current_dir(repository()).stderr(Stdio::inherit());
    let output = cargo.output().expect("cargo runs");
    assert!(output.status.success(), "pith does not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    (messages.flatten())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary")
}

fn without(prefixes: &[&str], mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
    command
}
