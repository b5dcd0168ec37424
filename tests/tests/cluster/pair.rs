//! The smallest cluster.

use pith_tests::prelude::*;

/// The server comes first, so that it outlives the gateways when they are bound in this order.
pub fn pair() -> (Nats, Gateway, Gateway) {
    let nats = Nats::start(1);
    let [a, b] = [(); 2].map(|()| Gateway::builder().cluster(&nats).start());
    (nats, a, b)
}
