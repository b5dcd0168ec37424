//! What the console's handlers share besides the API's own state.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use pith_plugin::Server;

use crate::totals;

pub struct Console {
    pub(crate) server: Arc<dyn Server>,
    /// Where clients reach MQTT, for the commands that the console suggests.
    pub(crate) mqtt: SocketAddr,
    pub(crate) links: pith_relay::Statuses,
    pub(crate) started: Instant,
    pub(crate) rates: totals::Rates,
}
