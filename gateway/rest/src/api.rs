//! What every handler shares.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use pith_broker::{Allowance, Broker};
use pith_search::Search;
use pith_store::{StoreError, control::Request};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::MissedTickBehavior,
};
use utoipa_axum::router::OpenApiRouter;

use crate::{
    Config, Problem, Result, accounts,
    callbacks::{Lanes, Outbox},
    load::Gate,
    mirror,
    publications::{Publications, tally},
    subscriptions::{self, Subscriptions},
    table::Table,
    tokens,
    turns::Turns,
};

/// How often cursors and counts are written behind. A crash repeats, or forgets, this much.
const SAVE: Duration = Duration::from_secs(1);
/// How often what has expired is deleted. It stops counting at once.
const SWEEP: Duration = Duration::from_secs(60);

/// Handlers, with their part of the OpenAPI document.
pub type Routes = OpenApiRouter<Arc<Api>>;

/// What a reload replaces.
pub struct Setup {
    pub config: Config,
    pub users: pith_access::Place,
    /// Read only at the start.
    pub search_index: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a {0} in the data directory cannot be read; restore a backup")]
    Unreadable(&'static str),
}

pub struct Api {
    pub broker: Arc<Broker>,
    pub(crate) search: Arc<Search>,
    setup: RwLock<Arc<Setup>>,
    server: mpsc::Sender<Request>,
    pub(crate) requests: Gate,
    pub(crate) streams: Gate,
    pub(crate) lanes: Lanes,
    pub(crate) outbox: Outbox,
    /// In steady time.
    pub(crate) started_ms: u64,
    /// What each caller has used of `limits.publish_rate`.
    pub(crate) allowances: Mutex<HashMap<Arc<str>, Arc<Mutex<Allowance>>>>,
    /// Held while the users file is changed and applied.
    pub(crate) users_file: tokio::sync::Mutex<()>,
    pub(crate) settings: Table<accounts::Registration>,
    pub(crate) tokens: Table<tokens::Record>,
    pub(crate) publications: Publications,
    pub(crate) subscriptions: Subscriptions,
    saving: Turns,
    pub(crate) is_stopping: watch::Sender<bool>,
}

impl Api {
    /// Loads what the store holds. `server` takes the requests to reload.
    pub async fn start(
        broker: Arc<Broker>,
        setup: Setup,
        server: mpsc::Sender<Request>,
    ) -> Result<Arc<Self>, StartError> {
        let store = broker.store();
        let api = Arc::new(Self {
            search: Search::new(broker.clone(), setup.search_index.clone()),
            setup: RwLock::new(Arc::new(setup)),
            server,
            requests: Gate::new("requests"),
            streams: Gate::new("streams"),
            lanes: Lanes::default(),
            outbox: Outbox::new(store),
            started_ms: pith_clock::steady_ms(),
            allowances: Mutex::default(),
            users_file: tokio::sync::Mutex::default(),
            settings: Table::new("setting", store),
            tokens: Table::new("token", store),
            publications: Publications::new(store),
            subscriptions: Subscriptions::new(store),
            saving: Turns::new("saving"),
            is_stopping: watch::Sender::new(false),
            broker,
        });
        subscriptions::progress::answer(&api);
        mirror::start(&api).await?;
        Ok(api)
    }

    /// The work that no request waits for. It ends when this is dropped.
    pub async fn run(self: Arc<Self>) {
        let mut indexing = tokio::task::JoinSet::new();
        indexing.spawn(self.search.clone().run());
        let mut sweeps = tokio::time::interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = sweeps.tick() => self.sweep().await,
                // On a task of its own, so that a stop does not cut it short.
                () = tokio::time::sleep(SAVE) => drop(tokio::spawn(self.clone().save()).await),
            }
        }
    }

    /// Ends the callbacks, and writes the cursors and counts once more.
    pub async fn stop(self: Arc<Self>) {
        self.is_stopping.send_replace(true);
        self.save().await;
    }

    /// What the store fails to take is found again by the next call.
    async fn save(self: Arc<Self>) {
        subscriptions::keep_house(&self).await;
        if (tally::collect(&self) || subscriptions::progress::is_unsaved(&self))
            && let Ok(_turn) = self.saving.take(&self.broker, &[]).await
        {
            subscriptions::progress::save(&self).await;
            tally::save(&self).await;
        }
    }

    /// What the store fails to delete is found again by the next sweep.
    async fn sweep(&self) {
        let _ = tokens::sweep(self).await;
        let _ = self.publications.sweep(&self.broker).await;
        let _ = self.subscriptions.sweep().await;
        let _ = self.outbox.sweep(&self.subscriptions).await;
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.read().clone()
    }

    /// Called by the server at each reload, after the broker has taken its part.
    pub fn adopt(&self, setup: Setup) {
        *self.setup.write() = Arc::new(setup);
    }

    /// Has the server read its configuration and users again, and waits until they hold.
    /// Gives the changed keys that wait for the next start.
    pub async fn reload(&self) -> Result<Vec<String>> {
        let stopping = || Problem::unavailable("the gateway is stopping");
        let (reply, outcome) = oneshot::channel();
        let request = Request::Reload {
            accepts_breaking: false,
            reply,
        };
        let asked = self.server.send(request).await;
        asked.map_err(|_| stopping())?;
        let outcome = outcome.await.map_err(|_| stopping())?;
        outcome.map_err(|why| Problem::conflict(format!("the reload failed: {why}")))
    }
}
