//! What the console's handlers share besides the API's own state.

use std::{net::SocketAddr, time::Instant};

use crate::totals;

/// What only the server knows.
pub struct Setup {
    /// Where clients reach MQTT, for the commands that the console suggests.
    pub mqtt: SocketAddr,
    /// Renders what `/metrics` serves.
    pub metrics: Box<dyn Fn() -> String + Send + Sync>,
    pub links: pith_relay::Statuses,
    pub log_level: fn() -> tracing::Level,
    pub set_log_level: fn(tracing::Level),
}

pub struct Console {
    pub(crate) setup: Setup,
    pub(crate) started: Instant,
    pub(crate) rates: totals::Rates,
}
