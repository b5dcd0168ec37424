//! Where the tests' inputs are.

use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the crate lies inside the workspace")
}

/// The shipped message sets without `direction`, so that a test may send any message either way.
pub fn schema_sets() -> PathBuf {
    repository().join("tests/fixtures/two-way-sets")
}

/// The message sets that ship with Pith.
pub fn shipped_sets() -> PathBuf {
    repository().join("schemas/sets")
}

/// A file in the `shared` folder beside the checkout, such as `data/occupancy-training.csv`.
///
/// Without that folder this says so and gives `None`, and the test should return. With `CI=true`
/// it panics instead, so that CI cannot pass by skipping.
#[track_caller]
pub fn shared(file: &str) -> Option<PathBuf> {
    let folder = repository().join("../shared");
    if folder.is_dir() {
        return Some(folder.join(file));
    }
    assert!(
        !std::env::var("CI").is_ok_and(|value| value == "true"),
        "{} is absent, and CI needs {file} from it",
        folder.display()
    );
    eprintln!("skipped: {} is absent", folder.display());
    None
}
