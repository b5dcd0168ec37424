//! `tls://HOST:PORT`, and the options that go with it.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use miette::bail;
use pith_access::tls::{Trust, client_config};
use rustls::{ClientConfig, ClientConnection, StreamOwned, pki_types::ServerName};

use super::Address;
use super::tcp::Socket;

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct TlsOptions {
    /// For tls://, the authority that signed the gateway's certificate (PEM)
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// For tls://, a certificate to log in with (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["ca", "cert_key"])]
    cert: Option<PathBuf>,
    /// The private key of --cert (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
}

impl TlsOptions {
    /// Reads the files into a `tls://` address.
    pub fn apply(&self, address: &mut Address) -> miette::Result<()> {
        match (address, &self.ca) {
            (Address::Tls(_, config), Some(ca)) => {
                let identity = self.cert.as_deref().zip(self.cert_key.as_deref());
                *config = Some(client_config(Trust::File(ca), identity, &[])?.into());
            }
            (Address::Tls(..), None) => {
                bail!("tls:// needs --ca, the authority that signed the gateway's certificate")
            }
            (address, Some(_)) => bail!("--ca needs tls://HOST:PORT, but --to is {address}"),
            (_, None) => {}
        }
        Ok(())
    }
}

type Secured = StreamOwned<ClientConnection, TcpStream>;

impl Socket for Secured {
    fn tcp(&self) -> &TcpStream {
        &self.sock
    }
}

/// `host` is `HOST:PORT`, and the gateway's certificate must name that `HOST`.
pub(super) fn secure(
    mut socket: TcpStream,
    host: &str,
    config: Option<Arc<ClientConfig>>,
    timeout: Duration,
) -> io::Result<Secured> {
    let config = config.ok_or_else(|| io::Error::other("no authority is trusted"))?;
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned());
    let mut connection =
        ClientConnection::new(config, name.map_err(io::Error::other)?).map_err(io::Error::other)?;
    socket.set_read_timeout(Some(timeout))?;
    while connection.is_handshaking() {
        connection
            .complete_io(&mut socket)
            .map_err(|error| match error.kind() {
                ErrorKind::InvalidData => error,
                _ => io::Error::other("it does not answer in TLS; is this its TLS port?"),
            })?;
    }
    Ok(StreamOwned::new(connection, socket))
}
