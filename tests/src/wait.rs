//! Waiting for what must happen, without guessing how long it takes.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long the harness waits for anything. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until `holds` is true, and panics with `what` if it never is.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(
        holds_within(PATIENCE, holds),
        "gave up waiting until {what}"
    );
}

/// As [`eventually`], and gives what was found.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

/// Polls until `holds` is true, and says whether that came within `limit`.
pub fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(Duration::from_millis(10));
    }
    true
}
