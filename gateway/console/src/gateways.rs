//! The overview's entry for each gateway of a cluster, and the report from which it is made.

use std::fs;

use pith_rest::Api;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Console, everywhere, totals::Exposition};

#[derive(Serialize, ToSchema)]
pub struct Gateway {
    /// New at each start.
    id: String,
    /// It is the one that answered this request.
    is_this: bool,
    state: Condition,
    #[serde(flatten)]
    details: Details,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Condition {
    Ready,
    /// It cannot reach a quorum.
    Waiting,
    /// It gave no answer in time, so nothing of it is in the figures.
    Silent,
}

/// All null for one that is silent.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Details {
    host: Option<String>,
    /// Where it listens for MQTT.
    mqtt: Option<String>,
    version: Option<String>,
    uptime_s: Option<u64>,
    connections: Option<u64>,
    sessions: Option<u64>,
    /// Since its start.
    published: Option<u64>,
    delivered: Option<u64>,
}

/// What a gateway says of itself.
#[derive(Serialize, Deserialize)]
pub struct Report {
    is_ready: bool,
    details: Details,
}

impl Report {
    pub fn own(api: &Api, console: &Console, metrics: &Exposition) -> Self {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").ok();
        Self {
            is_ready: api.context.coordinator().is_ready(),
            details: Details {
                host: host.map(|name| name.trim().to_owned()),
                mqtt: Some(console.mqtt.to_string()),
                version: Some(env!("CARGO_PKG_VERSION").into()),
                uptime_s: Some(console.started.elapsed().as_secs()),
                connections: Some(metrics.sum("pith_connections")),
                sessions: Some(metrics.sum("pith_sessions")),
                published: Some(metrics.sum("pith_messages_published_total")),
                delivered: Some(metrics.sum("pith_messages_delivered_total")),
            },
        }
    }
}

impl Gateway {
    pub fn new(id: u64, is_this: bool, report: Option<Report>) -> Self {
        Self {
            id: everywhere::name(id),
            is_this,
            state: match report.as_ref().map(|it| it.is_ready) {
                Some(true) => Condition::Ready,
                Some(false) => Condition::Waiting,
                None => Condition::Silent,
            },
            details: report.map(|it| it.details).unwrap_or_default(),
        }
    }
}
