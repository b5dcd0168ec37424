//! `pith encode`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, value_parser};
use miette::{Context, IntoDiagnostic, miette};
use pith_access::commands::print;
use pith_model::{Catalog, MessageType, Reading};
use pith_wire::{Body, Packet, Publish, QoS};

use super::explain::check_topic;

#[derive(Debug, Args)]
pub struct EncodeArgs {
    /// A message set, or a folder of them; may be repeated
    #[arg(long, value_name = "PATH", required = true)]
    schemas: Vec<PathBuf>,
    /// The message's name
    #[arg(long, value_name = "NAME")]
    message: String,
    /// The device, 1 to 65535; 0 means none, and needs --topic
    #[arg(long, value_name = "N", default_value_t = 1)]
    node: u16,
    #[arg(long, value_name = "Q", default_value_t = 0, value_parser = value_parser!(u8).range(0..=2))]
    qos: u8,
    /// The frame's sequence number
    #[arg(long, value_name = "N", default_value_t = 1)]
    seq: u16,
    /// A topic in place of the message's own
    #[arg(long)]
    topic: Option<String>,
    /// Print only the payload, as a LoRaWAN sensor would send it
    #[arg(long, conflicts_with_all = ["node", "qos", "seq", "topic"])]
    bare: bool,
    /// The reading, as a JSON object; - reads objects from standard input, for a frame each
    #[arg(long, value_name = "TEXT")]
    json: String,
}

pub(super) fn message_named<'a>(
    catalog: &'a Catalog,
    name: &str,
) -> miette::Result<&'a MessageType> {
    let found = catalog.by_name(name).ok_or_else(|| {
        let names = Vec::from_iter(catalog.messages().map(|message| message.name.as_str()));
        miette!(
            help = format!("the sets have {}", names.join(", ")),
            "there is no message {name:?}"
        )
    });
    Ok(found?)
}

impl EncodeArgs {
    pub fn run(self) -> miette::Result<ExitCode> {
        let catalog = pith_compiler::load(&self.schemas)?;
        if self.json != "-" {
            print(hex::encode(self.frame(&catalog, &self.json, self.seq)?) + "\n")?;
            return Ok(ExitCode::SUCCESS);
        }
        let input = crate::table::text(io::stdin());
        let mut objects = serde_json::Deserializer::from_reader(input)
            .into_iter::<Box<serde_json::value::RawValue>>()
            .peekable();
        miette::ensure!(
            objects.peek().is_some(),
            "standard input is empty; give it a JSON object"
        );
        for (index, object) in objects.enumerate() {
            let object = object
                .into_diagnostic()
                .wrap_err("standard input is not JSON in UTF-8")?;
            let frame = self
                .frame(&catalog, object.get(), self.seq.wrapping_add(index as u16))
                .wrap_err_with(|| {
                    format!("cannot encode object {} of standard input", index + 1)
                })?;
            print(hex::encode(frame) + "\n")?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn frame(&self, catalog: &Catalog, json: &str, seq: u16) -> miette::Result<Vec<u8>> {
        let message = message_named(catalog, &self.message)?;
        let topic = self.topic.as_deref().unwrap_or_default();
        check_topic(catalog, Some(message), self.node, topic)
            .map_err(|fault| miette!("{fault}"))?;

        let (mut reading, mut payload, mut frame) = (Reading::default(), Vec::new(), Vec::new());
        message
            .parse_json(json.as_bytes(), &mut reading)
            .into_diagnostic()?;
        message.encode(&reading, &mut payload);
        if self.bare {
            return Ok(payload);
        }
        let qos = QoS::new(self.qos).expect("clap checked the range");
        let publish = Publish {
            message: message.id,
            qos,
            topic,
            payload: &payload,
        };
        Packet {
            seq,
            node: self.node,
            body: Body::Publish(publish),
        }
        .append_to(&mut frame)
        .into_diagnostic()?;
        Ok(frame)
    }
}
