//! A gateway in a cluster: NATS is the store, and has the users, devices and schemas too.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use miette::Result;
use pith_access::Places;
use pith_broker::{Broker, Setup};
use pith_cluster::JetStream;
use pith_plugin::Coordinator;
use pith_store::{Store, control::Conversation};
use tokio::task::JoinSet;

use super::interface::{Backend, NATS_IS_AWAY};
use crate::{config::Config, plugins::Step, shared::Member};

pub struct Clustered {
    pub cluster: Arc<JetStream>,
    pub member: Arc<Member>,
}

impl Backend for Clustered {
    fn store(&self) -> Arc<dyn Store> {
        self.cluster.clone()
    }

    fn coordinator(&self) -> Arc<dyn Coordinator> {
        self.cluster.clone()
    }

    fn max_age_s(&self) -> u64 {
        self.cluster.max_age_s()
    }

    fn places(&self, _: &Config) -> Places {
        self.member.places()
    }

    fn take_devices(&self, _: Arc<Broker>, _: Arc<Config>) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.member.take())
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        (!self.cluster.is_ready()).then_some(NATS_IS_AWAY)
    }

    fn first_setup(&self, accepts_breaking: bool) -> Step<'_, Result<Setup>> {
        Box::pin(self.member.join(accepts_breaking))
    }

    fn attach<'a>(
        &'a self,
        broker: &'a Arc<Broker>,
        tasks: &'a mut JoinSet<()>,
    ) -> Step<'a, Result<()>> {
        Box::pin(async {
            tasks.spawn(self.member.clone().attach(broker.clone()).await?);
            Ok(())
        })
    }

    fn reload<'a>(
        &'a self,
        broker: &'a Arc<Broker>,
        config: &'a Arc<Config>,
        accepts_breaking: bool,
    ) -> Step<'a, Result<()>> {
        Box::pin(self.member.reload(broker, config, accepts_breaking))
    }

    fn finish_reload<'a>(&'a self, _: &'a Config) -> Step<'a, Result<()>> {
        Box::pin(self.member.spread())
    }

    fn converse(&self, conversation: Conversation) {
        self.member.converse(conversation);
    }

    fn lease_lost(&self) -> Step<'_, &'static str> {
        Box::pin(self.cluster.lease_lost())
    }

    fn leave(&self) -> Step<'_> {
        Box::pin(async {
            if let Err(error) = self.cluster.leave().await {
                tracing::warn!(%error, "the other gateways will take this one for dead");
            }
        })
    }
}
