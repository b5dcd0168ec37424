//! The keys of a `[[bridge]]`.

use std::{
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
};

use pith_plugin::{Name, PluginError};
use pith_relay::dial::{ClientTls, Password};
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bridge {
    /// The name of the broker at the other end, by which loops are found.
    pub name: Name,
    /// Its `HOST:PORT`.
    pub address: String,
    /// The bridge whose backlog this one takes over, if both its name and its address have changed.
    /// Empty for none.
    pub renamed_from: Option<String>,
    pub tls: Option<ClientTls>,
    /// The version of MQTT. [default: "5"]
    #[serde(default)]
    pub protocol: Protocol,
    /// Unset, the gateway's name and the bridge's first, as in `ship-7.shore`.
    pub client_id: Option<String>,
    /// The login at the other broker.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<Password>,
    /// A file that holds the password instead.
    pub password_file: Option<PathBuf>,
    /// MQTT's keep-alive. [default: 60]
    pub keep_alive_s: Option<NonZeroU16>,
    /// The most messages that wait, over all priorities. `limits.backlog_messages` is the default,
    /// and still holds for each priority. As many again may be set aside in each direction.
    pub backlog_messages: Option<u64>,
    /// Caps all that the bridge writes, counted before TLS and TCP.
    pub max_bytes_per_s: Option<NonZeroU32>,
    /// Every broker is bridged to every other, so nothing that has crossed a bridge goes on.
    /// [default: false]
    #[serde(default)]
    pub mesh: bool,
    #[serde(default)]
    pub topic: Vec<Topic>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Protocol {
    #[default]
    #[serde(rename = "5", alias = "5.0")]
    V5,
    #[serde(rename = "3.1.1")]
    V3,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    /// A topic filter, without the prefixes.
    pub filter: String,
    /// As seen from this gateway.
    pub direction: Direction,
    /// What goes before the filter here.
    #[serde(default)]
    pub local_prefix: String,
    /// What goes before it at the other broker.
    #[serde(default)]
    pub remote_prefix: String,
    /// A content filter. Its `$topic` is that of the side that sends.
    pub r#where: Option<String>,
    /// The highest QoS at which messages cross. [default: 1]
    pub qos: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
    Both,
}

impl Bridge {
    pub(crate) fn keep_alive_s(&self) -> u16 {
        self.keep_alive_s.map_or(60, NonZeroU16::get)
    }

    pub(crate) fn error(&self, problem: impl std::fmt::Display) -> PluginError {
        format!("bridge {}: {problem}", self.name).into()
    }

    pub(crate) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        (self.tls.iter_mut().flat_map(ClientTls::paths)).chain(&mut self.password_file)
    }
}
