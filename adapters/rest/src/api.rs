//! What every handler shares.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use pith_plugin::{Context, RateLimiter, StoreError};
use pith_search::Search;
use tokio::{sync::watch, time::MissedTickBehavior};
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

/// Has the server read its files again. `None` if it is stopping; else the changed keys that wait
/// for the next start, or why the reload failed.
pub type Reload = Box<
    dyn Fn() -> futures_util::future::BoxFuture<'static, Option<Result<Vec<String>, String>>>
        + Send
        + Sync,
>;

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
    pub context: Context,
    pub(crate) search: Arc<Search>,
    setup: RwLock<Arc<Setup>>,
    server: Reload,
    pub(crate) requests: Gate,
    pub(crate) streams: Gate,
    pub(crate) lanes: Lanes,
    pub(crate) outbox: Outbox,
    /// In steady time.
    pub(crate) started_ms: u64,
    /// What each caller has used of `limits.publish_rate`.
    pub(crate) rate_limiters: Mutex<HashMap<Arc<str>, Arc<Mutex<RateLimiter>>>>,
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
        context: Context,
        setup: Setup,
        server: Reload,
    ) -> Result<Arc<Self>, StartError> {
        let api = Arc::new(Self {
            search: Search::new(context.clone(), setup.search_index.clone()),
            setup: RwLock::new(Arc::new(setup)),
            server,
            requests: Gate::new("requests"),
            streams: Gate::new("streams"),
            lanes: Lanes::default(),
            outbox: Outbox::new(&context),
            started_ms: pith_clock::steady_ms(),
            rate_limiters: Mutex::default(),
            users_file: tokio::sync::Mutex::default(),
            settings: Table::new("setting", &context),
            tokens: Table::new("token", &context),
            publications: Publications::new(&context),
            subscriptions: Subscriptions::new(&context),
            saving: Turns::new("saving"),
            is_stopping: watch::Sender::new(false),
            context,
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
            && let Ok(_turn) = self.saving.take(&self.context, &[]).await
        {
            subscriptions::progress::save(&self).await;
            tally::save(&self).await;
        }
    }

    /// What the store fails to delete is found again by the next sweep.
    async fn sweep(&self) {
        let _ = tokens::sweep(self).await;
        let _ = self.publications.sweep(&self.context).await;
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
        let outcome = (self.server)().await.ok_or_else(stopping)?;
        outcome.map_err(|why| Problem::conflict(format!("the reload failed: {why}")))
    }
}
