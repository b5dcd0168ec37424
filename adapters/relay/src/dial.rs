//! Connects to another broker, with or without TLS, and paces the attempts. Bridges dial their
//! broker with it, and children their parent.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use pith_access::{
    saved_password,
    tls::{Trust, client_config},
};
use pith_plugin::Transport;
use serde::Deserialize;
use tokio::{net::TcpStream, time::Instant};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

/// The time allowed for connecting and logging in, which takes many slow round trips by satellite.
pub const HANDSHAKE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// PEM: the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// PEM: a client certificate to log in with.
    pub cert: Option<PathBuf>,
    /// PEM: its private key.
    pub key: Option<PathBuf>,
    /// The name in the other end's certificate, if it is not the address's host.
    pub server_name: Option<String>,
    /// The protocols to offer by ALPN, such as `["mqtt"]`. Brokers on port 443 often need one.
    pub alpn: Vec<String>,
}

impl ClientTls {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca, &mut self.cert, &mut self.key]
            .into_iter()
            .flatten()
    }

    fn load(&self) -> Result<TlsConnector, String> {
        let identity = match (self.cert.as_deref(), self.key.as_deref()) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err("`tls.cert` and `tls.key` go together; give both or neither".into()),
        };
        let trust = self.ca.as_deref().map_or(Trust::System, Trust::File);
        let config = client_config(trust, identity, &self.alpn).map_err(|it| it.to_string())?;
        Ok(Arc::new(config).into())
    }
}

/// A password that `Debug` does not show.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Password(String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

/// The password that the configuration gives, in place or in a file. It is empty if there is none.
pub fn password(given: Option<&Password>, file: Option<&Path>) -> Result<String, String> {
    match (given, file) {
        (Some(_), Some(_)) => Err("give `password` or `password_file`, not both".into()),
        (None, Some(path)) => {
            let text = pith_model::read_text(path);
            let text = text.map_err(|error| format!("{}: {error}", path.display()))?;
            let (password, doubt) = saved_password(&text);
            if let Some(doubt) = doubt {
                tracing::warn!(file = %path.display(), "{doubt}");
            }
            Ok(password.into())
        }
        (given, None) => Ok(given.map(|given| given.0.clone()).unwrap_or_default()),
    }
}

pub struct Dialer {
    address: String,
    tls: Option<(ClientTls, ServerName<'static>)>,
    retry: Duration,
}

impl Dialer {
    pub fn new(address: &str, tls: Option<&ClientTls>) -> Result<Self, String> {
        let host = (address.rsplit_once(':'))
            .filter(|(host, port)| {
                port.parse::<u16>().is_ok() && !host.is_empty() && !host.contains('/')
            })
            .map(|(host, _)| host.trim_matches(['[', ']']))
            .ok_or("write `address` as HOST:PORT, without a scheme; `tls = {}` turns TLS on")?;
        let secure = |tls: &ClientTls| {
            tls.load()?;
            let name = tls.server_name.as_deref().unwrap_or(host);
            let name = ServerName::try_from(name.to_owned()).map_err(|_| {
                format!("{name:?} cannot be a certificate's name; set `tls.server_name`")
            })?;
            Ok::<_, String>((tls.clone(), name))
        };
        Ok(Self {
            address: address.into(),
            tls: tls.map(secure).transpose()?,
            retry: FIRST_RETRY,
        })
    }

    /// Reads the certificates anew, so that renewed ones need no restart.
    pub async fn connect(&self) -> io::Result<Box<dyn Transport>> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            None => Box::new(socket),
            Some((tls, name)) => {
                let connector = tls.load().map_err(io::Error::other)?;
                Box::new(connector.connect(name.clone(), socket).await?)
            }
        })
    }

    /// Makes the next pause the shortest.
    pub fn hurry(&mut self) {
        self.retry = FIRST_RETRY;
    }

    /// How long to wait before the next attempt. `up_since` is when the last one succeeded, if it
    /// did. The pause is partly random, so that a fleet does not come back all at once.
    pub fn pause(&mut self, up_since: Option<Instant>) -> Duration {
        if up_since.is_some_and(|since| since.elapsed() > self.retry) {
            self.retry = FIRST_RETRY;
        }
        let pause = self.retry.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.retry = (self.retry * 2).min(LAST_RETRY);
        pause
    }
}
