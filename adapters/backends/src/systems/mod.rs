//! The kinds of back end, each behind its Cargo feature.

#[cfg(feature = "chirpstack")]
mod chirpstack;
mod client;
mod lorawan;
#[cfg(feature = "rockblock")]
mod rockblock;
#[cfg(feature = "things-stack")]
mod things_stack;

use crate::{
    config::{BackendConfig, Kind},
    system::System,
};

/// Checks what only the system knows of its table, and gives the filter of its events if they come
/// by MQTT.
pub fn event_filter(config: &BackendConfig) -> Result<Option<String>, String> {
    config.url.as_deref().map(client::parse_url).transpose()?;
    match config.kind {
        #[cfg(feature = "things-stack")]
        Kind::ThingsStack => Ok(None),
        #[cfg(feature = "chirpstack")]
        Kind::Chirpstack => Ok(Some(chirpstack::Chirpstack::new(config)?.event_filter())),
        #[cfg(feature = "rockblock")]
        Kind::Rockblock => Ok(None),
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        kind => Err(left_out(kind)),
    }
}

/// Reads the files that the table names.
pub fn open(config: &BackendConfig) -> Result<Box<dyn System>, String> {
    match config.kind {
        #[cfg(feature = "things-stack")]
        Kind::ThingsStack => Ok(Box::new(things_stack::ThingsStack::new(config)?)),
        #[cfg(feature = "chirpstack")]
        Kind::Chirpstack => Ok(Box::new(chirpstack::Chirpstack::new(config)?)),
        #[cfg(feature = "rockblock")]
        Kind::Rockblock => Ok(Box::new(rockblock::Rockblock::new(config)?)),
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        kind => Err(left_out(kind)),
    }
}

fn left_out(kind: Kind) -> String {
    let feature = kind.name();
    format!("this build of pith leaves its kind out; build it with the Cargo feature `{feature}`")
}
