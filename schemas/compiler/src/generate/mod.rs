//! Code from message sets. Each language is a module with one function from a catalog to files.

pub mod c;
pub mod proto;
pub mod python;
pub mod rust;
mod scope;

use std::path::PathBuf;

/// A generated file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Relative to the output folder.
    pub path: PathBuf,
    pub text: String,
}
