//! `/v1/overview`: the figures of the console's first page, summed over all gateways.

use std::{collections::BTreeMap, mem, sync::Arc};

use axum::{Extension, extract::State};
use pith_rest::{Admin, Api, Json, Routes, peers};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    Console,
    control::Level,
    devices::{self, Fleet},
    gateways::{Gateway, Report},
    totals::{Exposition, Traffic},
};

const SUBJECT: &str = "overview";

#[derive(Serialize, ToSchema)]
struct Overview {
    /// This and the next two are of the gateway that answers.
    version: &'static str,
    uptime_s: u64,
    log_level: Level,
    #[serde(flatten)]
    figures: Figures,
    retained_messages: u64,
    store_bytes: u64,
    store_writable: bool,
    /// Only in a cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gateways: Vec<Gateway>,
}

/// In a cluster, the sums over its gateways.
#[derive(Serialize, Deserialize, ToSchema)]
struct Figures {
    /// Since the start.
    totals: Traffic,
    /// For each of the last 120 seconds, oldest first.
    rates: Vec<Traffic>,
    rejects_by_reason: BTreeMap<String, u64>,
    drops_by_reason: BTreeMap<String, u64>,
    /// By protocol.
    connections: BTreeMap<String, u64>,
    sessions: u64,
    subscriptions: u64,
    devices: Fleet,
    savings: Savings,
}

/// What devices have sent since the start. Neither side counts the headers of IP, UDP or TCP.
#[derive(Serialize, Deserialize, ToSchema)]
struct Savings {
    /// The messages accepted from the compact protocol.
    readings: u64,
    /// All that it received, with logins, answers, repeats and rejects.
    compact_bytes: u64,
    /// One MQTT 3.1.1 PUBLISH with JSON for each of the readings, and nothing else.
    mqtt_json_bytes: u64,
    /// Some readings came too fast to be measured, and took the size of a sample.
    is_estimate: bool,
}

impl Figures {
    fn own(api: &Api, console: &Console, metrics: &Exposition) -> Self {
        Self {
            totals: metrics.traffic(),
            rates: console.rates.recent(),
            rejects_by_reason: metrics.by_label("pith_rejects_total"),
            drops_by_reason: metrics.by_label("pith_messages_dropped_total"),
            connections: metrics.by_label("pith_connections"),
            sessions: metrics.sum("pith_sessions"),
            subscriptions: metrics.sum("pith_subscriptions"),
            devices: devices::count(&api.context),
            savings: Savings {
                readings: metrics.sum("pith_compact_readings_total"),
                compact_bytes: metrics.sum("pith_compact_received_bytes_total"),
                mqtt_json_bytes: metrics.sum("pith_compact_as_mqtt_bytes_total"),
                is_estimate: metrics.sum("pith_compact_readings_estimated_total") > 0,
            },
        }
    }

    fn add(&mut self, mut other: Self) {
        self.totals.add(other.totals);
        // Both series end now, but that of the gateway which started first reaches further back.
        if other.rates.len() > self.rates.len() {
            mem::swap(&mut self.rates, &mut other.rates);
        }
        for (own, &other) in self.rates.iter_mut().rev().zip(other.rates.iter().rev()) {
            own.add(other);
        }
        for (own, other) in [
            (&mut self.rejects_by_reason, other.rejects_by_reason),
            (&mut self.drops_by_reason, other.drops_by_reason),
            (&mut self.connections, other.connections),
        ] {
            for (label, count) in other {
                *own.entry(label).or_default() += count;
            }
        }
        self.sessions += other.sessions;
        self.subscriptions += other.subscriptions;
        self.devices.add(&other.devices);
        self.savings.readings += other.savings.readings;
        self.savings.compact_bytes += other.savings.compact_bytes;
        self.savings.mqtt_json_bytes += other.savings.mqtt_json_bytes;
        self.savings.is_estimate |= other.savings.is_estimate;
    }
}

pub fn answer(api: &Arc<Api>, console: Arc<Console>) {
    peers::answer(&api.context, api, SUBJECT, move |api, ()| {
        let console = console.clone();
        async move {
            let metrics = Exposition(console.server.metrics());
            let report = Report::own(&api, &console, &metrics);
            (Figures::own(&api, &console, &metrics), report)
        }
    });
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(read_overview))
}

/// See the gateway at a glance
#[utoipa::path(get, path = "/v1/overview", tag = "administration",
    responses((status = 200, description = "Its counts and rates", body = Overview)))]
async fn read_overview(
    State(api): State<Arc<Api>>,
    Extension(console): Extension<Arc<Console>>,
    _: Admin,
) -> Json<Overview> {
    let metrics = Exposition(console.server.metrics());
    let (mut figures, mut reports) = (Figures::own(&api, &console, &metrics), BTreeMap::new());
    let own = api.context.coordinator().shown_id();
    reports.extend(own.map(|id| (id, Some(Report::own(&api, &console, &metrics)))));
    for (id, answer) in peers::ask::<(Figures, Report)>(&api.context, SUBJECT, &()).await {
        let (theirs, report) = answer.unzip();
        if let Some(theirs) = theirs {
            figures.add(theirs);
        }
        reports.insert(id, report);
    }
    let describe = |(id, report)| Gateway::new(id, Some(id) == own, report);
    Json(Overview {
        version: env!("CARGO_PKG_VERSION"),
        uptime_s: console.started.elapsed().as_secs(),
        log_level: console.server.log_level().into(),
        figures,
        retained_messages: metrics.sum("pith_retained_messages"),
        store_bytes: metrics.sum("pith_store_bytes"),
        store_writable: api.context.state().is_writable(),
        gateways: reports.into_iter().map(describe).collect(),
    })
}
