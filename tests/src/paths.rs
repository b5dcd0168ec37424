//! Where the tests' inputs are.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, pith, succeed};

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
/// A test that reads one is marked `#[needs(shared_data)]`.
pub fn shared(file: &str) -> PathBuf {
    repository().join("../shared").join(file)
}

/// The Python that `make tools` sets up.
pub fn python() -> Command {
    Command::new(repository().join(".venv/bin/python"))
}

/// One of pymavlink's dialects, such as `ardupilotmega`, imported as a message set.
#[track_caller]
pub fn mavlink_set(dialect: &str) -> String {
    let folder_of =
        "import importlib.util as u; print(u.find_spec('pymavlink').submodule_search_locations[0])";
    let package = succeed(python().args(["-c", folder_of]));
    let file = format!("{}/dialects/v20/{dialect}.xml", package.trim());
    succeed(pith().words("schema import --first-id 1000").arg(file))
}
