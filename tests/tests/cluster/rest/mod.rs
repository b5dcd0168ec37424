//! The REST API and the console, with each request at whichever gateway a balancer picks.

mod console;
mod publications;
mod subscriptions;

use pith_tests::prelude::*;

/// Two gateways without users, and a caller at each.
fn pair(nats: &Nats, config: &str) -> ([Gateway; 2], [Caller; 2]) {
    let gateways = [(); 2].map(|()| Gateway::builder().config(config).cluster(nats).start());
    let callers = gateways.each_ref().map(Caller::anonymous);
    (gateways, callers)
}
