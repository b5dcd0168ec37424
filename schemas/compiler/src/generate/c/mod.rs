//! The C library: its runtime as it is, and a struct and a table for each message.

mod header;
mod names;
mod tables;

use pith_model::Catalog;

use super::File;

/// Each file's path and text. The build script finds them.
const RUNTIME: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/c_runtime.rs"));

/// A folder that builds as it is: with a C compiler, with CMake, or as an Arduino library.
pub fn generate(catalog: &Catalog) -> Vec<File> {
    let messages = names::name_messages(catalog);
    let generated = [
        ("src/pith_messages.c", tables::source(&messages)),
        ("src/pith_messages.h", header::header(&messages)),
    ];
    RUNTIME
        .iter()
        .map(|&(path, text)| (path, text.to_owned()))
        .chain(generated)
        .map(|(path, text)| File {
            path: path.into(),
            text,
        })
        .collect()
}
