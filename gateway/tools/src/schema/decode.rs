//! `pith decode`

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, value_parser};
use miette::{Context, IntoDiagnostic, miette};
use pith_access::commands::print;
use pith_model::{Catalog, Direction, MAX_PORT, MessageType, PortError};

use super::explain::{explain, explain_bare};

#[derive(Debug, Args)]
pub struct DecodeArgs {
    /// A message set, or a folder of them; without any, payloads stay bytes
    #[arg(long, value_name = "PATH")]
    schemas: Vec<PathBuf>,
    /// Read a bare payload of this message, in place of frames
    #[arg(
        long,
        value_name = "NAME",
        requires = "schemas",
        conflicts_with = "port"
    )]
    message: Option<String>,
    /// Read a bare uplink that came on this port, in place of frames
    #[arg(long, value_name = "N", requires = "schemas", value_parser = value_parser!(u8).range(1..=i64::from(MAX_PORT)))]
    port: Option<u8>,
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
        let bytes = parse_hex(&text)?;
        let bare = match (&self.message, self.port) {
            (Some(name), _) => Some(super::encode::message_named(&catalog, name)?),
            (None, Some(port)) => Some(message_on(&catalog, port, &bytes)?),
            (None, None) => None,
        };
        let frames = match bare {
            Some(message) => vec![explain_bare(&bytes, message)],
            None => explain(&bytes, &catalog),
        };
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

/// The message of an uplink, in the one set that has its port.
fn message_on<'a>(
    catalog: &'a Catalog,
    port: u8,
    payload: &[u8],
) -> miette::Result<&'a MessageType> {
    let sets = BTreeSet::from_iter(catalog.messages().map(|message| &message.set));
    let found = (sets.into_iter()).map(|set| catalog.by_port(set, Direction::Up, port, payload));
    match &Vec::from_iter(found.filter(|it| !matches!(it, Err(PortError::NoMessage))))[..] {
        [] => miette::bail!(
            help = "for a downlink, give --message",
            "no message goes up on port {port}"
        ),
        [Ok(message)] => Ok(message),
        [Err(error)] => miette::bail!("{error}"),
        _ => miette::bail!(
            help = "load only the device's set, or give --message",
            "several sets have port {port}"
        ),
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
