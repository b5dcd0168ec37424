//! Decides which gateway posts a subscription's messages.
//!
//! Every gateway picks the same live gateway by a hash, so callbacks are spread evenly and nobody
//! polls for them. A lease keeps two gateways apart while they disagree on who is alive.

use std::{future, slice, sync::Arc, time::Duration};

use pith_plugin::{GatewayId, Lease};

use crate::{
    locks, secret,
    subscriptions::{live::Subscription, progress},
};

const RETRY: Duration = Duration::from_secs(1);

/// Resolves once this gateway is picked, has the lease, and knows how far the last holder came.
pub async fn acquire(subscription: &Arc<Subscription>) -> Lease {
    let context = &subscription.env.context;
    let key = [&*subscription.owner, &subscription.id];
    loop {
        until_picked(subscription, true).await;
        if let Ok(lease) = locks::acquire(context, "callback", &key, Arc::default()).await {
            progress::gather(context, slice::from_ref(subscription)).await;
            return lease;
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Resolves once this gateway is the one picked or, with `false`, once another is.
pub async fn until_picked(subscription: &Subscription, is_picked: bool) {
    let (coordinator, name) = (subscription.env.context.coordinator(), &subscription.id);
    let weight = |id: &&GatewayId| secret::digest(&[name.as_bytes(), &id.to_le_bytes()]);
    let (own, mut gateways) = (coordinator.id(), coordinator.gateways());
    let holds = |alive: &Vec<_>| (alive.iter().max_by_key(weight) == Some(&own)) == is_picked;
    let has_closed = gateways.wait_for(holds).await.is_err();
    if has_closed {
        future::pending().await
    }
}
