//! The plugin, which starts the API and serves it on the gateway's HTTP listener.

use std::{mem, sync::Arc};

use axum::Router;
use parking_lot::Mutex;
use pith_plugin::{Declaration, Host, HostNames, Plugin, PluginError, Reloads, Server};
use tokio::sync::watch;

use crate::{Api, Config, Routes, Setup, openapi};

/// Offers a [`RestApi`] and the gateway's [`HostNames`] to later plugins.
#[derive(Default)]
pub struct Rest {
    running: Option<(RestApi, Arc<dyn Server>)>,
    hosts: watch::Sender<Vec<String>>,
}

/// Lets another plugin extend the API.
#[derive(Clone)]
pub struct RestApi {
    pub api: Arc<Api>,
    added: Arc<Mutex<Routes>>,
}

impl RestApi {
    /// The routes pass the same guard as the API's own, and appear in its OpenAPI document.
    pub fn add(&self, routes: Routes) {
        let mut added = self.added.lock();
        *added = mem::take(&mut *added).merge(routes);
    }
}

fn setup(config: &Config, server: &dyn Server) -> Setup {
    Setup {
        config: config.clone(),
        users: server.users(),
        search_index: server.data_directory().join("search.sqlite"),
    }
}

impl Plugin for Rest {
    const NAME: &str = "rest";
    const PROVIDES: &str =
        "The REST API under /v1: accounts, publications, subscriptions and history";
    type Config = Config;

    fn declare(_: &mut Config, declaration: &mut Declaration) -> Result<(), PluginError> {
        declaration.reloads = Reloads::Everything;
        Ok(())
    }

    async fn start(&mut self, config: &Config, host: &mut Host) -> Result<(), PluginError> {
        let (context, server) = (host.context.clone(), host.server.clone());
        let api = Api::start(context, setup(config, &*server), server.clone()).await?;
        host.spawn(api.clone().run());
        self.hosts.send_replace(config.hosts.clone());
        host.offer(HostNames(self.hosts.subscribe()));
        let added = Arc::default();
        let (rest, _) = self.running.insert((RestApi { api, added }, server));
        host.offer(rest.clone());
        Ok(())
    }

    fn routes(&mut self) -> Router {
        let Some((RestApi { api, added }, _)) = &self.running else {
            return Router::new();
        };
        openapi::router(api.clone(), mem::take(&mut added.lock()))
    }

    fn reload(&mut self, config: &Config) {
        if let Some((rest, server)) = &self.running {
            rest.api.adopt(setup(config, &**server));
        }
        self.hosts.send_replace(config.hosts.clone());
    }

    async fn save(&mut self) {
        if let Some((rest, _)) = self.running.take() {
            rest.api.stop().await;
        }
    }
}
