//! Connecting to another broker, with or without TLS, and trying again.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::wire::Stream;

/// For connecting and logging in, which over a satellite takes many slow round trips.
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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("no authority is trusted; name a PEM file of them in `tls.ca`".into());
        }
        #[expect(deprecated, reason = "the other provider needs a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let mut config = match (&self.cert, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|error| about(path, error))?;
                (builder.with_client_auth_cert(certificates(cert)?, key))
                    .map_err(|error| about(cert, error))?
            }
            _ => return Err("`tls.cert` and `tls.key` go together; give both or neither".into()),
        };
        if (self.alpn.iter()).any(|protocol| !(1..=255).contains(&protocol.len())) {
            return Err("each protocol in `tls.alpn` is 1 to 255 bytes".into());
        }
        config.alpn_protocols = self.alpn.iter().cloned().map(Vec::from).collect();
        Ok(Arc::new(config).into())
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
        .map_err(|error| about(path, error))
}

fn about(path: &Path, error: impl std::fmt::Display) -> String {
    format!("{}: {error}", path.display())
}

/// Kept out of `Debug` output.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Password(String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

/// Empty if there is none.
pub fn password(given: Option<&Password>, file: Option<&Path>) -> Result<String, String> {
    match (given, file) {
        (Some(_), Some(_)) => Err("give `password` or `password_file`, not both".into()),
        (None, Some(path)) => {
            let text = fs::read_to_string(path).map_err(|error| about(path, error))?;
            Ok(text
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n'])
                .into())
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
        let host = match address.rsplit_once(':') {
            Some((host, port))
                if port.parse::<u16>().is_ok() && !host.is_empty() && !host.contains('/') =>
            {
                host.trim_matches(['[', ']'])
            }
            _ => {
                return Err(
                    "write `address` as HOST:PORT, without a scheme; `tls = {}` turns TLS on"
                        .into(),
                );
            }
        };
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
    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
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

    /// The pause after a connection that was up for `lasted`. It is spread out, so that a fleet
    /// does not come back all at once.
    pub fn pause(&mut self, lasted: Duration) -> Duration {
        if lasted > self.retry {
            self.retry = FIRST_RETRY;
        }
        let pause = self.retry.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.retry = (self.retry * 2).min(LAST_RETRY);
        pause
    }
}
