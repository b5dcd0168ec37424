//! The keys of the configuration. `make surface` writes their comments into the manual.

mod changes;
mod sources;

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU16, NonZeroU32},
    path::{Path, PathBuf},
};

pub use changes::Written;
use pith_access::{AuthConfig, tls::TlsConfig};
use pith_broker::{History, Limits, Overlap, Priority};
use pith_cluster::ClusterConfig;
use pith_filter::Views;
use pith_store::StoreConfig;
use serde::Deserialize;
pub use sources::{Flags, Location, PROJECT_FILE};

use crate::{log, transports::mavlink};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// What other gateways and brokers call this one. Unset, it makes one up and keeps it.
    pub name: Option<pith_relay::Name>,
    /// Message sets: a file or a folder, or a list of them.
    #[serde(deserialize_with = "one_or_more")]
    pub schemas: Vec<PathBuf>,
    /// The data directory. [default: "pith-data"]
    data: Option<PathBuf>,
    pub log: log::Config,
    pub mqtt: Mqtt,
    pub compact: pith_compact::Config,
    pub mavlink: Option<mavlink::Config>,
    pub http: Http,
    pub rest: pith_rest::Config,
    pub auth: AuthConfig,
    pub store: StoreConfig,
    pub cluster: ClusterConfig,
    pub limits: Limits,
    pub home_assistant: crate::home_assistant::Config,
    pub view: Views,
    pub priority: Vec<Priority>,
    pub bridge: Vec<pith_relay::Bridge>,
    pub tier: pith_relay::Tier,
    pub history: History,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mqtt {
    /// For MQTT 3.1, 3.1.1 and 5. Port 0 takes a free one, which is logged.
    pub listen: SocketAddr,
    /// Imposed on MQTT 5 clients; earlier versions cannot be told.
    pub max_keep_alive_s: Option<NonZeroU16>,
    /// A copy for each subscription that matches, or one for all.
    pub overlap: Overlap,
    /// For the handshakes and CONNECT together.
    pub connect_timeout_s: NonZeroU32,
    /// The web pages that may use WebSocket without a password: `https://app.example`, or `*`.
    pub origins: Vec<String>,
    pub listener: Vec<MqttListener>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MqttListener {
    /// A further address for MQTT.
    pub listen: SocketAddr,
    /// MQTT inside WebSocket. [default: false]
    #[serde(default)]
    pub websocket: bool,
    pub tls: Option<TlsConfig>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// For metrics, health, the REST API and the console.
    pub listen: SocketAddr,
    /// Says that only a proxy with TLS, or a tunnel, reaches this listener. Without this or `tls`,
    /// a listener beyond loopback takes no login.
    pub behind_proxy: bool,
    pub tls: Option<TlsConfig>,
}

impl Default for Mqtt {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 1883).into(),
            max_keep_alive_s: None,
            overlap: Overlap::default(),
            connect_timeout_s: const { NonZeroU32::new(10).unwrap() },
            origins: Vec::new(),
            listener: Vec::new(),
        }
    }
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9883).into(),
            behind_proxy: false,
            tls: None,
        }
    }
}

impl Http {
    /// Whether passwords and tokens reach the listener without crossing a network in the clear.
    pub fn takes_logins(&self) -> bool {
        self.tls.is_some() || self.behind_proxy || self.listen.ip().to_canonical().is_loopback()
    }
}

impl Mqtt {
    /// The main listener, then the further ones.
    pub fn listeners(&self) -> impl Iterator<Item = MqttListener> {
        let main = MqttListener {
            listen: self.listen,
            websocket: false,
            tls: None,
        };
        [main].into_iter().chain(self.listener.iter().cloned())
    }
}

impl Config {
    pub fn data(&self) -> &Path {
        self.data.as_deref().unwrap_or(Path::new("pith-data"))
    }

    /// Whether another machine can reach a listener without a client certificate.
    pub fn is_exposed(&self) -> bool {
        let mut open = self
            .listeners()
            .filter(|(_, tls)| !tls.is_some_and(|tls| tls.require_client_cert));
        open.any(|(address, _)| !address.ip().to_canonical().is_loopback())
    }

    /// Every address that `[auth]` guards, in the order in which certificates are loaded.
    pub fn listeners(&self) -> impl Iterator<Item = (SocketAddr, Option<&TlsConfig>)> {
        let main = [self.mqtt.listen, self.compact.listen];
        let mavlink = self.mavlink.as_ref().filter(|it| !it.has_own_access());
        let mavlink = mavlink.map(|mavlink| mavlink.listen);
        let mqtt = self.mqtt.listener.iter();
        let compact = self.compact.listener.iter();
        (main.into_iter().chain(mavlink))
            .map(|address| (address, None))
            .chain(mqtt.map(|listener| (listener.listen, listener.tls.as_ref())))
            .chain(compact.map(|listener| (listener.listen, listener.tls.as_ref())))
            .chain(self.tier.listen.map(|at| (at, self.tier.tls.as_ref())))
            .chain([(self.http.listen, self.http.tls.as_ref())])
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let mqtt = self.mqtt.listener.iter_mut().map(|it| &mut it.tls);
        let compact = self.compact.listener.iter_mut().map(|it| &mut it.tls);
        let tls = mqtt
            .chain(compact)
            .chain([&mut self.http.tls])
            .flatten()
            .flat_map(TlsConfig::paths);
        self.schemas
            .iter_mut()
            .chain(&mut self.data)
            .chain(&mut self.auth.users)
            .chain(self.bridge.iter_mut().flat_map(pith_relay::Bridge::paths))
            .chain(self.tier.paths())
            .chain(
                self.mavlink
                    .iter_mut()
                    .flat_map(|it| &mut it.signing_key_file),
            )
            .chain(self.cluster.paths())
            .chain(self.compact.serial.iter_mut().map(|port| &mut port.path))
            .chain(tls)
    }
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a path or a list of paths")]
    enum Paths {
        One(PathBuf),
        More(Vec<PathBuf>),
    }
    Ok(match Paths::deserialize(deserializer)? {
        Paths::One(path) => vec![path],
        Paths::More(paths) => paths,
    })
}

#[cfg(test)]
mod tests {
    use super::Config;

    #[test]
    fn every_kind_of_listener_can_expose_the_gateway() {
        let tls = "[[compact.listener]]\ntls = { cert = 'c', key = 'k', require_client_cert =";
        for (table, is_open) in [
            ("[mavlink]", true),
            ("[mavlink]\nanonymous = true", false),
            ("[mavlink]\nsigning_key_file = 'k'", false),
            ("[tier]", true),
            ("[http]", true),
            ("[[mqtt.listener]]", true),
            ("[[compact.listener]]", true),
            (&format!("{tls} false }}"), true),
            (&format!("{tls} true }}"), false),
        ] {
            let is_exposed = |host| {
                let config = toml::from_str::<Config>(&format!("{table}\nlisten = '{host}:1'"));
                config.unwrap().is_exposed()
            };
            assert_eq!(is_exposed("0.0.0.0"), is_open, "{table}");
            assert!(!is_exposed("127.0.0.1"), "{table}");
        }
    }
}
