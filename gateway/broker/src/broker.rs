//! The broker as a whole: its start, its reload and its stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use pith_access::Policy;
use pith_clock::steady_ms;
use pith_filter::Views;
use pith_model::Catalog;
use pith_store::{Cluster, Space, Store, StoreError};
use tokio::sync::Semaphore;

use crate::{
    Limits, Overlap, Topics,
    cluster::OUTGOING_BYTES,
    engine::{Engine, EngineError},
    fanout::{Audience, Worker},
    history::Watches,
    meters::Meters,
    outcomes::Outcomes,
    publications::Publications,
    refusal::Reporter,
    retained::Retained,
    schemas::{SchemaError, Schemas},
    session::{self, Announcements, Registry},
    table::Table,
    wills::WaitingWills,
};

/// How often sessions' progress is written behind. A crash repeats this much at QoS 1.
const HOUSEKEEPING: Duration = Duration::from_secs(1);

/// What is fixed for as long as the broker runs.
#[derive(Debug, Clone)]
pub struct Settings {
    pub limits: Limits,
    pub overlap: Overlap,
    pub workers: usize,
}

/// What a reload replaces.
pub struct Setup {
    pub catalog: Arc<Catalog>,
    pub policy: Arc<Policy>,
    pub views: Views,
    pub topics: Topics,
    /// Whether the catalog may change what the bytes of a message in use mean.
    pub accepts_breaking: bool,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub catalog: Arc<Catalog>,
    pub policy: Arc<Policy>,
    pub views: Views,
    pub topics: Topics,
    pub schemas: Schemas,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Schemas(#[from] SchemaError),
    #[error("{0} in the data directory cannot be read; restore a backup")]
    Unreadable(&'static str),
}

pub struct Broker {
    pub(crate) settings: Settings,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) engine: Engine,
    pub(crate) table: RwLock<Table>,
    pub(crate) retained: Mutex<Retained>,
    pub(crate) registry: Registry,
    pub(crate) audiences: Vec<Audience>,
    pub(crate) watches: Watches,
    pub(crate) outcomes: Outcomes,
    pub(crate) announcements: Announcements,
    pub(crate) publications: Publications,
    pub(crate) wills: WaitingWills,
    /// The bytes of QoS 0 history that the store has yet to write.
    pub(crate) history_bytes: AtomicUsize,
    /// Room for what is on its way to a cluster's log.
    pub(crate) outgoing: Arc<Semaphore>,
    pub(crate) connections: AtomicUsize,
    pub(crate) stopping: AtomicBool,
    pub(crate) reporter: Reporter,
    pub(crate) meters: Meters,
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Broker {
    /// Loads what the store holds, and starts the engine and the workers.
    pub async fn start(
        store: Arc<dyn Store>,
        settings: Settings,
        setup: Setup,
    ) -> Result<Arc<Self>, StartError> {
        let (engine, feeds) = Engine::start(settings.workers.max(1))?;
        let rules = Rules {
            catalog: Arc::default(),
            policy: setup.policy.clone(),
            views: Views::new(),
            topics: Topics::default(),
            schemas: Schemas::default(),
        };
        let broker = Arc::new_cyclic(|broker| {
            let (reporter, reports) = Reporter::start(broker.clone());
            tokio::spawn(reports);
            Self {
                settings,
                table: RwLock::new(Table::new(Arc::new(rules), store.clone())),
                store,
                engine,
                retained: Mutex::default(),
                registry: Registry::default(),
                audiences: feeds.iter().map(|_| Audience::default()).collect(),
                watches: Watches::default(),
                outcomes: Outcomes::default(),
                announcements: Announcements::default(),
                publications: Publications::default(),
                wills: WaitingWills::default(),
                history_bytes: AtomicUsize::new(0),
                outgoing: Arc::new(Semaphore::new(OUTGOING_BYTES)),
                connections: AtomicUsize::new(0),
                stopping: AtomicBool::new(false),
                reporter,
                meters: Meters::register(),
                runtime: tokio::runtime::Handle::current(),
            }
        });
        for (number, feed) in feeds.into_iter().enumerate() {
            let mut worker = Worker::new(broker.clone(), number);
            let work = tokio::spawn(feed.run(move |entry| worker.deliver(entry)));
            let broker = broker.clone();
            tokio::spawn(async move {
                match work.await {
                    Ok(error) => broker.engine.fail(&error),
                    Err(panic) => broker.engine.fail(&panic),
                }
            });
        }
        if let Some(cluster) = broker.cluster() {
            broker.mirror(cluster).await?;
            broker.adopt(setup).await?;
            broker.take_part(cluster);
        } else {
            broker.load().await?;
            broker.adopt(setup).await?;
            session::restore(&broker).await?;
            broker.restore_trackers().await?;
        }
        tokio::spawn(broker.clone().keep_house());
        Ok(broker)
    }

    async fn load(&self) -> Result<(), StartError> {
        let mut rules = Rules::clone(&self.rules());
        for (name, text) in self.store.scan(Space::Schemas).await? {
            let known = rules.schemas.learn(&name, &text);
            known.ok_or(StartError::Unreadable("a message definition"))?;
        }
        self.table.write().rules = Arc::new(rules);
        let records = self.store.scan(Space::Retained).await?;
        let mut retained = self.retained.lock();
        for (_, record) in records {
            let kept = retained.load(record);
            kept.ok_or(StartError::Unreadable("a retained message"))?;
        }
        self.meters.retained.set(retained.count() as f64);
        Ok(())
    }

    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    /// `None` for a gateway on its own.
    #[inline]
    pub fn cluster(&self) -> Option<&dyn Cluster> {
        self.store.cluster()
    }

    /// To be awaited before subscribing. In a cluster, a subscription may otherwise get what
    /// another gateway acknowledged just before it was made.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        if self.cluster().is_some() {
            self.store.settle().await?;
        }
        Ok(())
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.table.read().rules.policy.clone()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.table.read().rules.catalog.clone()
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.table.read().rules.clone()
    }

    /// Takes new schemas, users and rules, and dismisses whoever is no longer admitted.
    /// If it fails, the old ones stay in force. One reload must finish before the next starts.
    pub async fn reload(self: &Arc<Self>, setup: Setup) -> Result<(), SchemaError> {
        self.adopt(setup).await?;
        self.review_sessions();
        Ok(())
    }

    async fn adopt(&self, setup: Setup) -> Result<(), SchemaError> {
        let Setup {
            catalog,
            policy,
            views,
            topics,
            accepts_breaking,
        } = setup;
        let mut changes = match self.cluster() {
            None => Self::check_schemas(&*self.store, &catalog, &topics, accepts_breaking).await?,
            // The gateway that offered these sets to the cluster has checked them.
            Some(_) => Vec::new(),
        };
        changes.extend(self.rules().schemas.clone().adopt(&catalog));
        if !changes.is_empty() {
            self.write(changes, true, || {}).await?;
        }
        // Again, as a cluster may have brought other definitions meanwhile.
        let mut table = self.table.write();
        let mut schemas = table.rules.schemas.clone();
        schemas.adopt(&catalog);
        table.rules = Arc::new(Rules {
            catalog,
            policy,
            views,
            topics,
            schemas,
        });
        Ok(())
    }

    /// Resolves, with the cause, if the engine dies. The process must then exit.
    pub async fn failed(&self) -> String {
        self.engine.failed().await
    }

    /// Lets what was accepted reach the sessions, dismisses them, and saves their progress.
    /// Wills are left for the next start.
    pub async fn stop(self: &Arc<Self>) -> Result<(), StoreError> {
        self.stopping.store(true, Ordering::SeqCst);
        self.engine.settle().await;
        self.dismiss_sessions().await;
        self.publish_waiting_wills().await;
        self.save_sessions();
        self.tidy_retained(steady_ms());
        self.write(Vec::new(), true, || {}).await
    }

    async fn keep_house(self: Arc<Self>) {
        while !self.stopping.load(Ordering::SeqCst) {
            tokio::time::sleep(HOUSEKEEPING).await;
            // First, because saving the sessions erases the stored copies of their wills.
            self.publish_waiting_wills().await;
            self.save_sessions();
            let now_ms = steady_ms();
            self.announcements.expire(now_ms);
            self.publications.expire(now_ms);
            self.tidy_retained(now_ms);
        }
    }
}
