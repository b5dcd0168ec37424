//! The further ways in. A new one is a module with a `Transport`, and its line in [`attach`].

pub mod frames;
pub mod mavlink;

use miette::{IntoDiagnostic, Result};
use pith_compact::{Adapter, Serial, Tcp};

use crate::{
    config::Config,
    listeners::{self, Certificate},
};

/// Starts those that `config` names, and returns the certificates that a reload replaces.
pub async fn attach(config: &Config, adapter: &mut Adapter) -> Result<Vec<Certificate>> {
    let mut certificates = Vec::new();
    for listener in &config.compact.listener {
        if listener.udp {
            let address = adapter.listen(listener).await.into_diagnostic()?;
            listeners::announce("compact-udp", address);
            listeners::announce("compact-tcp", address);
            continue;
        }
        let certificate = (listener.tls.as_ref())
            .map(|tls| Certificate::load(listener.listen, tls))
            .transpose()?;
        let tls = certificate.as_ref().map(|it| it.current.subscribe());
        let bound = listeners::bind(listener.listen, "`listen` in [[compact.listener]]")?;
        let name = if tls.is_some() {
            "compact-tls"
        } else {
            "compact-tcp"
        };
        listeners::announce(name, bound.address);
        adapter.attach_to(
            listener.network,
            Tcp::new(bound.socket, listener.max_frame_bytes, tls),
        );
        certificates.extend(certificate);
    }
    for port in &config.compact.serial {
        adapter.attach_to(port.network, Serial::new(port.clone()));
    }
    if let Some(mavlink) = &config.mavlink {
        adapter.attach(mavlink::Listener::bind(mavlink).await?);
    }
    Ok(certificates)
}
