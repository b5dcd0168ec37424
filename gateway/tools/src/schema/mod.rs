//! `pith schema`, `pith encode` and `pith decode`.

mod check;
mod decode;
mod encode;
pub mod explain;
mod generate;
mod import;
pub(crate) mod infer;
mod plural;
mod size;

use std::process::ExitCode;

use clap::Subcommand;

pub use decode::DecodeArgs;
pub use encode::EncodeArgs;

#[derive(Debug, Subcommand)]
pub enum SchemaCommand {
    /// Validate message sets
    Check(check::CheckArgs),
    /// Print a set made from MAVLink XML
    Import(import::ImportArgs),
    /// Print a set proposed from CSV or JSON Lines
    Infer(infer::InferArgs),
    /// Write all that a device or a reader needs
    Generate(generate::GenerateArgs),
    /// Show each message's bytes in each form, beside JSON
    Size(size::SizeArgs),
}

impl SchemaCommand {
    pub fn run(self) -> miette::Result<ExitCode> {
        match self {
            Self::Check(args) => args.run(),
            Self::Import(args) => args.run(),
            Self::Infer(args) => args.run(),
            Self::Generate(args) => args.run(),
            Self::Size(args) => args.run(),
        }
    }
}
