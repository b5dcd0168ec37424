//! The ways to a gateway. A new one is a scheme of [`Address`] and a [`Transport`].

mod interface;
mod serial;
mod tcp;
mod tls;
mod udp;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

pub(super) use interface::{Arrival, Transport};
use pith_link::Link;
use rustls::ClientConfig;
use serial::Serial;
use tcp::{Tcp, connect};
pub(super) use tls::TlsOptions;
use udp::Udp;

const USUAL_BAUD: u32 = 115_200;
const FORM: &str = "write udp://HOST:PORT, tcp://HOST:PORT, tls://HOST:PORT or \
                    serial://PATH?baud=N, such as udp://127.0.0.1:7883";

/// Where a gateway is. The texts are `HOST:PORT`.
#[derive(Clone, Debug)]
pub enum Address {
    Udp(String),
    Tcp(String),
    /// A URL does not say whom to trust, so parsing leaves that out.
    Tls(String, Option<Arc<ClientConfig>>),
    Serial {
        path: PathBuf,
        baud: u32,
    },
}

impl Address {
    pub(super) fn link(&self) -> Link {
        match self {
            Self::Udp(_) => Link::UDP,
            Self::Tcp(_) | Self::Tls(..) => Link::TCP,
            Self::Serial { .. } => Link::SERIAL,
        }
    }

    /// Each `attempt` takes the host's next address, since `localhost` has two and a gateway
    /// may listen on one.
    pub(super) fn open(&self, attempt: usize, timeout: Duration) -> io::Result<Box<dyn Transport>> {
        let peer = |host: &str| -> io::Result<SocketAddr> {
            let peers: Vec<_> = host.to_socket_addrs()?.collect();
            Ok(*(peers.iter().cycle().nth(attempt)).ok_or(ErrorKind::AddrNotAvailable)?)
        };
        Ok(match self {
            Self::Udp(host) => Box::new(Udp::open(peer(host)?)?),
            Self::Tcp(host) => Box::new(Tcp::over(connect(peer(host)?, timeout)?)),
            Self::Tls(host, config) => {
                let socket = connect(peer(host)?, timeout)?;
                let secured = tls::secure(socket, host, config.clone(), timeout)?;
                Box::new(Tcp::over(secured))
            }
            Self::Serial { path, baud } => Box::new(Serial::open(path, *baud, timeout)?),
        })
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = url.trim_end_matches('/').split_once("://").ok_or(FORM)?;
        let host = || match rest.rsplit_once(':') {
            Some((name, port)) if !name.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(rest.into())
            }
            _ => Err(FORM),
        };
        match scheme.to_ascii_lowercase().as_str() {
            "udp" => host().map(Self::Udp),
            "tcp" => host().map(Self::Tcp),
            "tls" => Ok(Self::Tls(host()?, None)),
            "serial" => {
                let (path, baud) = match rest.split_once('?') {
                    None => (rest, Some(USUAL_BAUD)),
                    Some((path, query)) => (
                        path,
                        query.strip_prefix("baud=").and_then(|n| n.parse().ok()),
                    ),
                };
                let baud = baud.filter(|&baud| baud > 0).ok_or(FORM)?;
                Ok(Self::Serial {
                    path: path.into(),
                    baud,
                })
            }
            _ => Err(FORM),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(host) => write!(f, "udp://{host}"),
            Self::Tcp(host) => write!(f, "tcp://{host}"),
            Self::Tls(host, _) => write!(f, "tls://{host}"),
            Self::Serial { path, baud } => write!(f, "serial://{}?baud={baud}", path.display()),
        }
    }
}
