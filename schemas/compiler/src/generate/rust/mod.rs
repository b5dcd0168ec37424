//! The Rust library: a crate with a struct for each message, and the runtime's crates inside it.

mod manifest;
mod messages;
mod names;

use std::sync::Arc;

use pith_model::{Catalog, MessageType};

use self::names::Case;
use super::File;

/// Paths under `adapters`, and their text. The build script finds them.
const RUNTIME: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rust_runtime.rs"));
const README: &str = include_str!("../../../../../adapters/device-rs/README.md");

const MANIFEST: &str = r#"
[package]
name = "pith-messages"
description = "Typed messages, and the library that carries them"
version.workspace = true
edition.workspace = true
rust-version.workspace = true

[dependencies]
pith-device = { path = "runtime/device-rs" }
"#;

const LIB: &str = "//! Typed messages, and in [`device`] the library that carries them.
#![no_std]

#[allow(clippy::all, rustdoc::bare_urls)]
#[rustfmt::skip]
mod messages;

// A set without messages has nothing to export.
#[allow(unused_imports)]
pub use messages::*;

/// The library that carries the messages.
pub mod device {
    pub use pith_device::*;

    /// With these, a device refuses a message that this crate cannot decode.
    pub type Settings<'a> = SettingsFor<'a, Generated>;

    /// The messages of this crate.
    #[derive(Debug)]
    pub struct Generated;

    impl MessageSet for Generated {
        #[allow(clippy::all)]
        #[rustfmt::skip]
        fn can_read(publish: Publish) -> bool {
            match publish.message {
{arms}                _ => false,
            }
        }
    }
}
";

/// A crate that builds as it is, alone or as a path dependency.
pub fn generate(catalog: &Catalog) -> Vec<File> {
    let names = messages::struct_names(catalog, &mut Case::Type.scope());
    let arm = |(message, name): (&Arc<MessageType>, String)| {
        let id = message.id;
        format!("                {id} => crate::{name}::fits(publish.payload),\n")
    };
    let arms: String = catalog.messages().zip(names).map(arm).collect();
    let own = [
        ("Cargo.toml", MANIFEST),
        ("README.md", README),
        ("src/lib.rs", &LIB.replace("{arms}", &arms)),
        ("src/messages.rs", &messages::source(catalog)),
    ];
    let runtime = (RUNTIME.iter()).map(|&(path, text)| (format!("runtime/{path}"), text));
    (own.into_iter().map(|(path, text)| (path.to_owned(), text)))
        .chain(runtime)
        .map(|(path, text)| File {
            text: match path.ends_with("Cargo.toml") {
                true => manifest::standalone(text),
                false => text.into(),
            },
            path: path.into(),
        })
        .collect()
}
