//! Administration under `/v1`, and the console at `/`, which is one more client of the API.
//!
//! Each module serves one resource. The page's own files are in `page/`, served as they are.
//! In a cluster, a module's `answer` serves the same resource to the other gateways.

mod clients;
mod control;
mod devices;
mod everywhere;
mod filter;
mod gateways;
mod links;
mod live;
mod overview;
mod page;
mod rejects;
mod schemas;
mod state;
mod totals;
mod users;

use std::{sync::Arc, time::Instant};

use axum::Extension;
use pith_rest::{Api, Routes};

pub use self::state::{Console, Setup};

impl Console {
    pub fn new(api: &Arc<Api>, setup: Setup) -> Arc<Self> {
        let console = Arc::new(Self {
            setup,
            started: Instant::now(),
            rates: totals::Rates::default(),
        });
        overview::answer(api, console.clone());
        clients::answer(api);
        devices::answer(api);
        links::answer(api, console.clone());
        rejects::answer(api);
        control::answer(api, console.clone());
        console
    }

    /// Samples the rates, until this is dropped.
    pub async fn run(self: Arc<Self>) {
        self.rates.follow(&self.setup.metrics).await;
    }

    /// To be given to [`pith_rest::router`].
    pub fn routes(self: Arc<Self>) -> Routes {
        Routes::default()
            .merge(overview::routes())
            .merge(clients::routes())
            .merge(devices::routes())
            .merge(users::routes())
            .merge(links::routes())
            .merge(schemas::routes())
            .merge(rejects::routes())
            .merge(filter::routes())
            .merge(live::routes())
            .merge(control::routes())
            .merge(page::routes())
            .layer(Extension(self))
    }
}
