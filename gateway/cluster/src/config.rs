//! The `[cluster]` section.

use std::{fmt, path::PathBuf};

use async_nats::ServerAddr;
use serde::Deserialize;

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// The NATS servers, separated by commas. Without it the gateway runs alone.
    pub url: Option<String>,
    /// Starts the names of the streams and subjects, so that clusters can share servers.
    pub name: String,
    /// Copies of each message. Unless set, 3, or 1 on a server that has no others.
    pub replicas: Option<usize>,
    /// A NATS user.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<String>,
    /// A NATS token.
    pub token: Option<String>,
    /// A NATS credentials file, with a JWT and its seed.
    pub credentials: Option<PathBuf>,
    /// The authority of the servers' certificates, as PEM. It makes TLS a must.
    pub ca: Option<PathBuf>,
    /// The gateway's certificate for NATS, as PEM.
    pub cert: Option<PathBuf>,
    /// That certificate's key, as PEM.
    pub key: Option<PathBuf>,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            url: None,
            name: "pith".into(),
            replicas: None,
            user: None,
            password: None,
            token: None,
            credentials: None,
            ca: None,
            cert: None,
            key: None,
        }
    }
}

impl ClusterConfig {
    /// The servers of `url` without any login, so that they can be shown and written down.
    pub fn address(&self) -> String {
        let urls = self.url.as_deref().unwrap_or_default().split(',');
        let servers = urls.filter_map(|url| url.trim().parse::<ServerAddr>().ok());
        let show = |server: ServerAddr| {
            let (scheme, host, port) = (server.scheme(), server.host(), server.port());
            match host.contains(':') {
                true => format!("{scheme}://[{host}]:{port}"),
                false => format!("{scheme}://{host}:{port}"),
            }
        };
        servers.map(show).collect::<Vec<_>>().join(",")
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [
            &mut self.credentials,
            &mut self.ca,
            &mut self.cert,
            &mut self.key,
        ]
        .into_iter()
        .flatten()
    }
}

/// Even the URL may hold a password.
impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterConfig")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
