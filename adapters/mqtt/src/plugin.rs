//! The plugin, which binds the listeners of the `[mqtt]` table.

use pith_plugin::{Declaration, Host, Plugin, PluginError};

use crate::{
    config::{Config, ListenerConfig, Overlap},
    listener::Listener,
};

#[derive(Default)]
pub struct Mqtt;

impl Plugin for Mqtt {
    const NAME: &str = "mqtt";
    const PROVIDES: &str = "MQTT 3.1, 3.1.1 and 5 clients, over TCP, TLS and WebSocket";
    type Config = Config;

    fn declare(config: &mut Config, declaration: &mut Declaration) -> Result<(), PluginError> {
        declaration.merges_overlaps = config.overlap == Overlap::Once;
        declaration.listener(config.listen);
        for listener in &mut config.listener {
            declaration.tls_listener("listener", listener.listen, &mut listener.tls);
        }
        Ok(())
    }

    async fn start(&mut self, config: &Config, host: &mut Host) -> Result<(), PluginError> {
        let main = ListenerConfig {
            listen: config.listen,
            websocket: false,
            login: None,
            tls: None,
        };
        let further = (config.listener.iter()).map(|it| (it, "`listen` in [[mqtt.listener]]"));
        for (wanted, setting) in [(&main, "--mqtt or `mqtt.listen`")]
            .into_iter()
            .chain(further)
        {
            let name = match (wanted.websocket, wanted.tls.is_some()) {
                (false, false) => "mqtt",
                (false, true) => "mqtts",
                (true, false) => "ws",
                (true, true) => "wss",
            };
            let port = (host.listeners).bind(name, wanted.listen, wanted.tls.as_ref(), setting)?;
            let listener = Listener {
                context: host.context.clone(),
                config: config.clone(),
                websocket: wanted.websocket,
                login: wanted.login,
                hosts: host.find().unwrap_or_default(),
            };
            host.spawn(listener.serve(&port)?);
        }
        Ok(())
    }
}
