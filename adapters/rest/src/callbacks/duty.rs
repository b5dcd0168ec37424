//! Which gateway of a cluster posts a subscription's messages.
//!
//! All of them pick the same one of those alive, by a hash, so that callbacks are spread evenly
//! and no gateway polls for them. A claim keeps two apart while they disagree on who is alive.

use std::{future, slice, sync::Arc, time::Duration};

use pith_plugin::{Coordinator, GatewayId, Lease};

use crate::{
    Api, secret,
    subscriptions::{Subscription, progress},
    turns,
};

const AFTER_A_FAILED_CLAIM: Duration = Duration::from_secs(1);

pub struct Duty<'a> {
    subscription: &'a str,
    /// `None` on a gateway that is on its own.
    claim: Option<(&'a dyn Coordinator, Lease)>,
}

impl<'a> Duty<'a> {
    /// Resolves once it is this gateway's, and this knows how far the one before it came.
    pub async fn wait_for(api: &'a Api, live: &'a Arc<Subscription>) -> Self {
        let subscription = &*live.id;
        let Some(cluster) = api.context.cluster() else {
            return Self {
                subscription,
                claim: None,
            };
        };
        loop {
            until(cluster, subscription, true).await;
            let key = [&live.owner, subscription];
            match turns::claim(cluster, "callback", &key, Arc::default()).await {
                Ok(claim) => {
                    progress::gather(api, slice::from_ref(live)).await;
                    return Self {
                        subscription,
                        claim: Some((cluster, claim)),
                    };
                }
                Err(_) => tokio::time::sleep(AFTER_A_FAILED_CLAIM).await,
            }
        }
    }

    /// Resolves once another gateway is picked.
    pub async fn passes(&self) {
        match &self.claim {
            Some((cluster, _)) => until(*cluster, self.subscription, false).await,
            None => future::pending().await,
        }
    }

    /// False while this gateway is cut off, since another may be about to take over.
    pub fn is_certain(&self) -> bool {
        (self.claim.as_ref()).is_none_or(|(cluster, _)| cluster.is_ready())
    }
}

async fn until(cluster: &dyn Coordinator, subscription: &str, is_picked: bool) {
    let weight = |id: &&GatewayId| secret::digest(&[subscription.as_bytes(), &id.to_le_bytes()]);
    let (own, mut gateways) = (cluster.id(), cluster.gateways());
    let holds = |alive: &Vec<_>| (alive.iter().max_by_key(weight) == Some(&own)) == is_picked;
    let has_closed = gateways.wait_for(holds).await.is_err();
    if has_closed {
        future::pending().await
    }
}
