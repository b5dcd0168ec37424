//! The plugin that decodes Cayenne LPP, the payload format of many LoRaWAN sensors, so that content
//! filters and formats work on their readings.

mod decode;
mod types;

use std::sync::Arc;

use pith_plugin::{Declaration, Decoding, Host, Plugin, PluginError, Reloads, TopicFilter};
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Filters of the topics whose payloads are [Cayenne LPP](cayenne-lpp.md).
    topics: Vec<TopicFilter>,
}

#[derive(Default)]
pub struct CayenneLpp;

impl Plugin for CayenneLpp {
    const NAME: &'static str = "cayenne-lpp";
    const PROVIDES: &'static str = "A decoder for Cayenne LPP payloads";
    const TABLE: &'static str = "cayenne_lpp";

    type Config = Config;

    fn declare(config: &mut Config, declaration: &mut Declaration) -> Result<(), PluginError> {
        declaration.reloads = Reloads::Everything;
        if !config.topics.is_empty() {
            declaration.decoders.push(Decoding {
                name: Self::TABLE,
                topics: config.topics.clone(),
                decoder: Arc::new(Self),
            });
        }
        Ok(())
    }

    async fn start(&mut self, _: &Config, _: &mut Host) -> Result<(), PluginError> {
        Ok(())
    }
}
