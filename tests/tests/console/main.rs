//! Administration, `pith status`, the live stream, and the console in a browser.

mod administration;
mod live;
mod savings;
mod status;
mod support;

use pith_tests::prelude::*;

// These two are the slowest, so they are named to start first, side by side.
#[test]
fn a_browser_shows_every_view() {
    in_chromium("test_views.py");
}

#[test]
fn a_browser_trusts_only_whom_it_should() {
    in_chromium("test_trust.py");
}

fn in_chromium(tests: &str) {
    let mut pytest = python();
    pytest.words("-m pytest -q -p no:cacheprovider");
    pytest.arg(repository().join("tests/tests/console/browser").join(tests));
    pytest.env("PYTHONPATH", repository().join("tests/public"));
    succeed(pytest.env("PITH_BIN", pith().get_program()));
}
