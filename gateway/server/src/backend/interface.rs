//! What the gateway needs from where its data lives: the store, and the users, devices and schemas.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use miette::Result;
use pith_access::Places;
use pith_broker::{Broker, Setup};
use pith_plugin::Coordinator;
use pith_store::{Store, control::Conversation};
use tokio::task::JoinSet;

use crate::{config::Config, plugins::Step};

pub const NATS_IS_AWAY: &str = "NATS is out of reach, or has no quorum\n";

pub trait Backend: Send + Sync {
    fn store(&self) -> Arc<dyn Store>;

    fn coordinator(&self) -> Arc<dyn Coordinator>;

    /// How long the log keeps a message.
    fn max_age_s(&self) -> u64;

    /// Where the users and the devices are kept under this configuration.
    fn places(&self, config: &Config) -> Places;

    /// Puts the devices in force as they are kept now, and changes nothing else.
    fn take_devices(&self, broker: Arc<Broker>, config: Arc<Config>) -> BoxFuture<'_, Result<()>>;

    /// What `/readyz` answers while the gateway cannot serve.
    fn why_not_ready(&self) -> Option<&'static str>;

    /// What the broker is to start with.
    fn first_setup(&self, accepts_breaking: bool) -> Step<'_, Result<Setup>>;

    /// Called once the broker runs, and before any listener accepts.
    fn attach<'a>(
        &'a self,
        broker: &'a Arc<Broker>,
        tasks: &'a mut JoinSet<()>,
    ) -> Step<'a, Result<()>>;

    /// Puts a new configuration's users, devices and schemas in force, or changes nothing.
    fn reload<'a>(
        &'a self,
        broker: &'a Arc<Broker>,
        config: &'a Arc<Config>,
        accepts_breaking: bool,
    ) -> Step<'a, Result<()>>;

    /// Called once the plugins have reloaded too.
    fn finish_reload<'a>(&'a self, config: &'a Config) -> Step<'a, Result<()>>;

    /// Serves a command that edits users or devices through the control socket.
    fn converse(&self, conversation: Conversation);

    /// Resolves, with the cause, if the gateway has lost its lease and must start again. Without
    /// a lease NATS rejects our writes, so a start or a reload in progress would hang.
    fn lease_lost(&self) -> Step<'_, &'static str>;

    /// Tells any other gateways that this one is going.
    fn leave(&self) -> Step<'_>;
}
