//! `pith decode`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use miette::{Context, IntoDiagnostic, miette};
use pith_access::commands::print;

use super::explain::explain;

#[derive(Debug, Args)]
pub struct DecodeArgs {
    /// A message set, or a folder of them; without any, payloads stay bytes
    #[arg(long, value_name = "PATH")]
    schemas: Vec<PathBuf>,
    /// One or more frames. Spaces, commas, colons and 0x are ignored; - reads standard input
    #[arg(value_name = "HEX", required = true)]
    hex: Vec<String>,
}

impl DecodeArgs {
    /// Fails when the gateway would refuse any of the frames.
    pub fn run(self) -> miette::Result<ExitCode> {
        let catalog = pith_compiler::load(&self.schemas)?;
        let text = match self.hex == ["-"] {
            true => io::read_to_string(io::stdin())
                .into_diagnostic()
                .wrap_err("cannot read hex from standard input")?,
            false => self.hex.join(" "),
        };
        let frames = explain(&parse_hex(&text)?, &catalog);
        for (index, frame) in frames.iter().enumerate() {
            print(format_args!(
                "{}{frame}",
                if index == 0 { "" } else { "\n" }
            ))?;
        }
        let sound = frames.iter().all(|frame| frame.fault.is_none());
        Ok(if sound {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

pub(super) fn parse_hex(text: &str) -> miette::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for word in
        pith_model::without_bom(text).split(|c: char| c.is_whitespace() || ",:-".contains(c))
    {
        let digits = word
            .strip_prefix("0x")
            .or(word.strip_prefix("0X"))
            .unwrap_or(word);
        let help = "write two digits of 0-9 and a-f for each byte";
        bytes.extend(
            hex::decode(digits)
                .map_err(|error| miette!(help = help, "{word:.80} is not hex: {error}"))?,
        );
    }
    miette::ensure!(!bytes.is_empty(), "there are no bytes; give a frame in hex");
    Ok(bytes)
}
