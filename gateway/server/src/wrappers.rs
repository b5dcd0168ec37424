//! The plugins whose crates do not implement [`Plugin`] themselves.

use pith_plugin::{Declaration, Host, Plugin, PluginError};
use pith_relay::{Bridge, Tier};

#[derive(Default)]
pub struct Bridges;

impl Plugin for Bridges {
    const NAME: &str = "bridge";
    const PROVIDES: &str = "Bridges to other MQTT brokers";
    type Config = Vec<Bridge>;

    fn declare(config: &mut Vec<Bridge>, declaration: &mut Declaration) -> Result<(), PluginError> {
        declaration.paths(config.iter_mut().flat_map(Bridge::paths));
        Ok(())
    }

    async fn start(&mut self, config: &Vec<Bridge>, host: &mut Host) -> Result<(), PluginError> {
        host.offer(config.clone());
        Ok(())
    }
}

#[derive(Default)]
pub struct Tiers;

impl Plugin for Tiers {
    const NAME: &str = "tiers";
    const PROVIDES: &str = "Links to parent and child gateways";
    const TABLE: &str = "tier";
    type Config = Tier;

    fn declare(config: &mut Tier, declaration: &mut Declaration) -> Result<(), PluginError> {
        let mut tls = config.tls.take();
        declaration.paths(config.paths());
        if let Some(address) = config.listen {
            declaration.tls_listener("tls", address, &mut tls);
        }
        config.tls = tls;
        Ok(())
    }

    async fn start(&mut self, tier: &Tier, host: &mut Host) -> Result<(), PluginError> {
        let mut listener = None;
        if let Some(address) = tier.listen {
            let load = |tls| host.listeners.load(address, tls);
            let tls = tier.tls.as_ref().map(load).transpose()?;
            let socket = (tokio::net::TcpListener::bind(address).await)
                .map_err(|error| pith_plugin::cannot_listen(address, &error, "`tier.listen`"))?;
            let name = if tls.is_some() { "tier-tls" } else { "tier" };
            host.listeners.announce(name, socket.local_addr()?);
            listener = Some(pith_relay::Listener { socket, tls });
        }
        let name = host.server.name().map(|name| pith_relay::Name::new(name));
        let setup = pith_relay::Setup {
            name: name.transpose()?,
            bridges: &host.find::<Vec<Bridge>>().unwrap_or_default(),
            tier,
            listener,
            max_age_s: host.server.max_age_s(),
        };
        let statuses = pith_relay::start(&host.context, setup, &mut host.tasks).await?;
        host.offer(statuses);
        Ok(())
    }
}
