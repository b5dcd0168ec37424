//! Binding TCP ports, and the MQTT listeners with their certificates.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroU16,
    sync::Arc,
    time::{Duration, SystemTime},
};

use miette::{Result, bail, miette};
use pith_access::tls::{TlsConfig, Validity};
use pith_mqtt::{Listener, Options};
use pith_plugin::Context;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
    task::JoinSet,
};

use crate::config::Mqtt;

/// Room for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;

pub struct Bound {
    pub socket: TcpListener,
    pub address: SocketAddr,
}

/// `setting` names what the operator must change if the port cannot be had.
pub fn bind(wanted: SocketAddr, setting: &str) -> Result<Bound> {
    let bind = || -> io::Result<Bound> {
        let socket = if wanted.is_ipv4() {
            TcpSocket::new_v4()?
        } else {
            TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(wanted)?;
        Ok(Bound {
            address: socket.local_addr()?,
            socket: socket.listen(BACKLOG)?,
        })
    };
    bind().map_err(|error| {
        miette!("cannot listen on {wanted}: {error}; choose another address with {setting}")
    })
}

pub fn announce(listener: &str, address: SocketAddr) {
    tracing::info!(listener, %address, "listening");
}

/// A TLS listener's certificate, which a reload replaces.
pub struct Certificate {
    /// As configured, by which a reloaded file names the same listener.
    pub listen: SocketAddr,
    pub current: watch::Sender<Arc<ServerConfig>>,
    validity: Validity,
}

/// A certificate that has been read and checked, and is not yet in force.
pub struct Renewal(Arc<ServerConfig>, Validity);

impl Certificate {
    /// Dates never stop a start: the clock may not be set yet, and other listeners can still serve.
    pub fn load(listen: SocketAddr, tls: &TlsConfig) -> Result<Self> {
        let (config, validity) = tls.load_with_validity()?;
        warn_of_dates(tls, validity);
        Ok(Self {
            listen,
            current: watch::Sender::new(config),
            validity,
        })
    }

    /// Refuses a certificate that is out of date, unless the one in force is no better. One that
    /// has merely expired in place must not block the reload that shuts out a user.
    pub fn check_renewal(&self, tls: &TlsConfig) -> Result<Renewal> {
        let (config, validity) = tls.load_with_validity()?;
        let now = SystemTime::now();
        if let Some(fault) = validity.fault(now)
            && (self.validity.fault(now).is_none() || validity.not_after < self.validity.not_after)
        {
            bail!(
                "{}: a certificate in it {fault}, by this machine's clock; the one in force stays",
                tls.cert.display()
            );
        }
        warn_of_dates(tls, validity);
        Ok(Renewal(config, validity))
    }

    pub fn renew(&mut self, Renewal(config, validity): Renewal) {
        self.current.send_replace(config);
        self.validity = validity;
    }
}

fn warn_of_dates(tls: &TlsConfig, validity: Validity) {
    if let Some(fault) = validity.fault(SystemTime::now()) {
        let file = tls.cert.display();
        tracing::warn!(%file, "a certificate {fault}, by this machine's clock");
    }
}

/// The port for children, if there is one, and its certificate.
pub fn bind_tier(
    config: &pith_relay::Tier,
) -> Result<(Option<pith_relay::Listener>, Option<Certificate>)> {
    let Some(listen) = config.listen else {
        return Ok((None, None));
    };
    let load = |tls| Certificate::load(listen, tls);
    let certificate = config.tls.as_ref().map(load).transpose()?;
    let Bound { socket, address } = bind(listen, "`tier.listen`")?;
    let tls = certificate.as_ref().map(|it| it.current.subscribe());
    announce(if tls.is_some() { "tier-tls" } else { "tier" }, address);
    Ok((Some(pith_relay::Listener { socket, tls }), certificate))
}

/// Bound, and not yet accepting.
pub struct MqttListeners {
    options: Options,
    listeners: Vec<(Bound, bool, Option<Certificate>)>,
}

impl MqttListeners {
    pub fn bind(config: &Mqtt, hosts: watch::Receiver<Vec<String>>) -> Result<Self> {
        let mut listeners = Vec::new();
        for listener in config.listeners() {
            let setting = if listeners.is_empty() {
                "--mqtt or `mqtt.listen`"
            } else {
                "`listen` in [[mqtt.listener]]"
            };
            let certificate = listener
                .tls
                .map(|tls| Certificate::load(listener.listen, &tls))
                .transpose()?;
            listeners.push((
                bind(listener.listen, setting)?,
                listener.websocket,
                certificate,
            ));
        }
        let options = Options {
            max_keep_alive_s: config.max_keep_alive_s.map(NonZeroU16::get),
            origins: config.origins.clone(),
            hosts,
            connect_timeout: Duration::from_secs(config.connect_timeout_s.get().into()),
        };
        Ok(Self { options, listeners })
    }

    pub fn main_address(&self) -> SocketAddr {
        self.listeners[0].0.address
    }

    pub fn serve(self, context: &Context, tasks: &mut JoinSet<()>) -> Vec<Certificate> {
        let mut certificates = Vec::new();
        for (bound, websocket, certificate) in self.listeners {
            let tls = certificate
                .as_ref()
                .map(|certificate| certificate.current.subscribe());
            let name = match (websocket, tls.is_some()) {
                (false, false) => "mqtt",
                (false, true) => "mqtts",
                (true, false) => "ws",
                (true, true) => "wss",
            };
            announce(name, bound.address);
            let listener = Listener {
                context: context.clone(),
                options: self.options.clone(),
                websocket,
                tls,
            };
            tasks.spawn(listener.serve(bound.socket));
            certificates.extend(certificate);
        }
        certificates
    }
}
