//! A gateway on its own: the embedded store, with users, devices and schemas in files.

use std::{future::pending, sync::Arc};

use futures_util::future::BoxFuture;
use miette::{IntoDiagnostic, Result};
use pith_access::Places;
use pith_broker::{Broker, Setup};
use pith_plugin::Coordinator;
use pith_store::{Embedded, Standalone, Store, control::Conversation};
use tokio::{
    sync::Mutex,
    task::{JoinSet, spawn_blocking},
};

use super::interface::Backend;
use crate::{config::Config, plugins::Step, setup, site};

pub struct Single {
    store: Arc<Standalone>,
    running: Arc<Config>,
    /// Held from the reading of the devices until the broker has them, so that an older reading
    /// never replaces a newer one.
    loading: Mutex<()>,
}

impl Single {
    pub fn new(embedded: Arc<Embedded>, running: Arc<Config>) -> Self {
        let store = Arc::new(Standalone::new(embedded));
        Self {
            store,
            running,
            loading: Mutex::default(),
        }
    }

    fn setup(&self, config: &Config, accepts_breaking: bool) -> Result<Setup> {
        let catalog = pith_compiler::load(&config.schemas)?;
        let places = self.places(config);
        setup::assemble(config, &self.running, catalog, &places, accepts_breaking)
    }
}

impl Backend for Single {
    fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    fn coordinator(&self) -> Arc<dyn Coordinator> {
        self.store.clone()
    }

    fn max_age_s(&self) -> u64 {
        self.running.store.max_age_s
    }

    fn places(&self, config: &Config) -> Places {
        Places::files(&config.auth, self.running.data())
    }

    fn take_devices(&self, broker: Arc<Broker>, config: Arc<Config>) -> BoxFuture<'_, Result<()>> {
        let (devices, running) = (self.places(&config).devices, self.running.clone());
        let take = move || {
            let (catalog, policy) = broker.access();
            let policy = policy.with_devices_of(&devices)?;
            let (catalog, policy) = setup::join((*catalog).clone(), policy);
            broker.replace_devices(catalog, policy);
            site::loaded::remember_devices(&config, running.data());
            Ok(())
        };
        Box::pin(async {
            let _loading = self.loading.lock().await;
            spawn_blocking(take).await.into_diagnostic()?
        })
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        (!self.store.is_writable()).then_some("the store cannot be written\n")
    }

    fn first_setup(&self, accepts_breaking: bool) -> Step<'_, Result<Setup>> {
        Box::pin(async move { self.setup(&self.running, accepts_breaking) })
    }

    fn attach(&self, _: &Arc<Broker>, _: &mut JoinSet<()>) -> Step<'_, Result<()>> {
        self.finish_reload(&self.running)
    }

    fn reload<'a>(
        &'a self,
        broker: &'a Arc<Broker>,
        config: &'a Arc<Config>,
        accepts_breaking: bool,
    ) -> Step<'a, Result<()>> {
        Box::pin(async move {
            let _loading = self.loading.lock().await;
            let setup = self.setup(config, accepts_breaking)?;
            broker.reload(setup).await.into_diagnostic()
        })
    }

    fn finish_reload<'a>(&'a self, config: &'a Config) -> Step<'a, Result<()>> {
        site::loaded::remember(config, self.running.data());
        Box::pin(async { Ok(()) })
    }

    /// Commands edit the files themselves, so the connection is just closed.
    fn converse(&self, _: Conversation) {}

    fn lease_lost(&self) -> Step<'_, &'static str> {
        Box::pin(pending())
    }

    fn leave(&self) -> Step<'_> {
        Box::pin(async {})
    }
}
