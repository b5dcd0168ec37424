//! The keys of a `[[backend]]`, and the checks that need no file.

use std::path::PathBuf;

use pith_plugin::Name;
use serde::Deserialize;

use crate::secret::Secret;

/// The ports that LoRaWAN leaves to applications.
pub const PORTS: std::ops::RangeInclusive<u32> = 1..=223;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendConfig {
    /// The last level of `/v1/backends/NAME`, and its label in metrics.
    pub name: Name,
    /// The system.
    pub kind: Kind,
    /// The message set of its bare payloads. Unset, payloads hold compact frames.
    pub set: Option<String>,
    /// The LoRaWAN port on which compact frames go down. [default: 1]
    pub port: Option<u8>,
    /// The Things Stack and RockBLOCK: what their posts must show.
    pub secret: Option<Secret>,
    /// A file that holds the secret instead.
    pub secret_file: Option<PathBuf>,
    /// The Things Stack and RockBLOCK: where downlinks go. RockBLOCK's own is the default there.
    pub url: Option<String>,
    /// PEM: the authorities to trust at that URL, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The Things Stack: a key that may write downlinks.
    pub api_key: Option<Secret>,
    /// A file that holds the key instead.
    pub api_key_file: Option<PathBuf>,
    /// ChirpStack: the user as which it logs in here. RockBLOCK: your login there.
    pub user: Option<String>,
    /// RockBLOCK: that login's password.
    pub password: Option<Secret>,
    /// A file that holds the password instead.
    pub password_file: Option<PathBuf>,
    /// ChirpStack: the bridge to its broker, in place of `user`.
    pub bridge: Option<Name>,
    /// ChirpStack: its own `event_topic`, if that was changed.
    pub event_topic: Option<String>,
    /// ChirpStack: its own `command_topic`, if that was changed.
    pub command_topic: Option<String>,
    /// The largest downlink. Unset, it follows the data rate of the device's last uplink.
    pub max_downlink_bytes: Option<u16>,
    /// No unknown device is registered once this many have an id. With 0, none is.
    /// [default: 20000]
    pub max_devices: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    ThingsStack,
    Chirpstack,
    Rockblock,
}

impl Kind {
    /// As the configuration and the Cargo feature spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ThingsStack => "things-stack",
            Self::Chirpstack => "chirpstack",
            Self::Rockblock => "rockblock",
        }
    }
}

impl BackendConfig {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let secrets = [
            &mut self.secret_file,
            &mut self.api_key_file,
            &mut self.password_file,
        ];
        secrets.into_iter().chain([&mut self.ca]).flatten()
    }

    pub fn check(&self) -> Result<(), String> {
        use Kind::{Chirpstack, Rockblock, ThingsStack};

        let has = |name: &str, given: &Option<Secret>, file: &Option<PathBuf>| match (given, file) {
            (Some(_), Some(_)) => Err(format!("give `{name}` or `{name}_file`, not both")),
            _ => Ok(given.is_some() || file.is_some()),
        };
        let secret = has("secret", &self.secret, &self.secret_file)?;
        let api_key = has("api_key", &self.api_key, &self.api_key_file)?;
        let password = has("password", &self.password, &self.password_file)?;
        let (url, user, bridge) = (
            self.url.is_some(),
            self.user.is_some(),
            self.bridge.is_some(),
        );
        let by_http = &[ThingsStack, Rockblock][..];
        for (key, is_given, kinds) in [
            ("secret", secret, by_http),
            ("url", url, by_http),
            ("ca", self.ca.is_some(), by_http),
            ("port", self.port.is_some(), &[ThingsStack, Chirpstack]),
            ("api_key", api_key, &[ThingsStack]),
            ("user", user, &[Chirpstack, Rockblock]),
            ("password", password, &[Rockblock]),
            ("bridge", bridge, &[Chirpstack]),
            ("event_topic", self.event_topic.is_some(), &[Chirpstack]),
            ("command_topic", self.command_topic.is_some(), &[Chirpstack]),
        ] {
            if is_given && !kinds.contains(&self.kind) {
                let kind = self.kind.name();
                return Err(format!("the kind {kind} has no use for `{key}`; remove it"));
            }
        }
        let problem = match self.kind {
            ThingsStack | Rockblock if !secret => {
                "give it a `secret` or a `secret_file`, by which its posts are told from others"
            }
            ThingsStack if url != api_key => "downlinks need both `url` and `api_key`",
            Rockblock if user != password || url && !user => {
                "downlinks need both `user` and `password`"
            }
            Chirpstack if user == bridge => {
                "say who publishes its events: give `user` or `bridge`, and not both"
            }
            _ if self.port.is_some_and(|port| !PORTS.contains(&port.into())) => {
                "`port` is from 1 to 223"
            }
            _ if self.max_downlink_bytes == Some(0) => "`max_downlink_bytes` is at least 1",
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}
