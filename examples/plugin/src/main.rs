//! A `pith` that decodes text such as `level=3.5 pump=1`, and appends low levels to a file.

use std::{fs::File, io::Write, path::PathBuf, process::ExitCode, sync::Arc};

use pithmq::plugin::{
    Consumer, Declaration, Decoder, Decoding, Fields, Host, Plugin, PluginError, Record,
    TopicFilter,
};

/// The table `[tanks]`.
#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    topics: Vec<TopicFilter>,
    file: Option<PathBuf>,
}

struct Tanks;

impl Plugin for Tanks {
    const NAME: &str = "tanks";
    const PROVIDES: &str = "A decoder for name=number pairs, and a file of low levels";
    type Config = Config;

    fn declare(config: &mut Config, declaration: &mut Declaration) -> Result<(), PluginError> {
        declaration.paths(&mut config.file);
        declaration.decoders.push(Decoding {
            name: "tank",
            topics: config.topics.clone(),
            decoder: Arc::new(Pairs),
        });
        Ok(())
    }

    async fn start(&mut self, config: &Config, host: &mut Host) -> Result<(), PluginError> {
        if let Some(path) = &config.file {
            let output = Lines(path.clone());
            host.consume("tanks", "$where/level < 5/#", output).await?;
        }
        Ok(())
    }
}

struct Pairs;

impl Decoder for Pairs {
    fn decode(&self, payload: &[u8]) -> Result<Fields, String> {
        let mut fields = Fields::default();
        for pair in String::from_utf8_lossy(payload).split_whitespace() {
            let wrong = || format!("{pair:?} is not name=number");
            let (name, number) = pair.split_once('=').ok_or_else(wrong)?;
            fields.insert(name, number.parse::<f64>().map_err(|_| wrong())?, "");
        }
        Ok(fields)
    }
}

struct Lines(PathBuf);

impl Consumer for Lines {
    async fn write(&mut self, batch: &[Record]) -> Result<(), PluginError> {
        let mut file = File::options().create(true).append(true).open(&self.0)?;
        for record in batch {
            let fields = String::from_utf8_lossy(&record.payload);
            writeln!(file, "{} {:?} {fields}", record.offset, record.topic)?;
        }
        Ok(file.sync_data()?)
    }
}

fn main() -> ExitCode {
    pithmq::Builder::default().plugin(Tanks).run()
}
