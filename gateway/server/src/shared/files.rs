//! Reading and changing the cluster's documents, from a gateway or from a command.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use pith_access::{AuthConfig, Edit, Place, Places, Policy, Shelf};
use pith_store::{Change, Cluster, GatewayId, Lease, Space, StoreError, Write};
use serde_json::Value;
use tokio::{
    runtime::Handle,
    sync::{Mutex, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::entries::{Document, Entries};

/// The subject on which a gateway is asked to apply every stored change. It answers once it has,
/// with nothing, or else with its error.
pub const TAKE: &str = "files";
const LOCK: &[u8] = b"files";
/// Well above the time in which a gateway is found dead.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(50);

/// Whether a change that is stored holds at every gateway.
pub type Spread = Result<(), String>;

pub struct Files {
    pub cluster: Arc<dyn Cluster>,
    /// It signals a change only once every key of that change has arrived.
    pub entries: watch::Receiver<Arc<Entries>>,
    /// This process's edits wait here, so that one at a time asks for the lease.
    editing: Mutex<()>,
    runtime: Handle,
}

impl Files {
    pub async fn open(cluster: Arc<dyn Cluster>) -> Result<Arc<Self>, StoreError> {
        let (mirrored, entries) = watch::channel(Arc::<Entries>::default());
        let mirror = move |name, value| {
            mirrored.send_if_modified(|entries| {
                Arc::make_mut(entries).set(name, value);
                entries.is_whole()
            });
        };
        cluster.mirror(Space::Files, Box::new(mirror)).await?;
        Ok(Arc::new(Self {
            cluster,
            entries,
            editing: Mutex::default(),
            runtime: Handle::current(),
        }))
    }

    /// The entries, with every change that was stored before the call.
    pub async fn current(&self) -> Result<Arc<Entries>, String> {
        self.cluster.refresh(Space::Files).await.map_err(text)?;
        let mut entries = self.entries.clone();
        match timeout(PATIENCE, entries.wait_for(|entries| entries.is_whole())).await {
            Ok(Ok(entries)) => Ok(entries.clone()),
            _ => Err("a change to the users, devices or schemas is still being stored".into()),
        }
    }

    pub fn places(self: &Arc<Self>) -> Places {
        places(|document| Live(self.clone(), document))
    }

    /// As [`Shelf::read`]; it blocks.
    pub fn read(&self, document: Document) -> Result<Option<Value>, String> {
        self.runtime.block_on(self.current())?.read(document)
    }

    /// As [`Shelf::edit`]; it blocks. It refuses an edit that gateways could not load.
    pub fn edit(&self, document: Document, edit: Edit<'_>) -> Result<(), String> {
        let _context = self.runtime.enter();
        let _editing = self.editing.blocking_lock();
        let (_lease, mut entries) = self.runtime.block_on(self.lock())?;
        let Some(new) = edit(entries.read(document)?) else {
            return Ok(());
        };
        let mut changes = vec![entries.expectation()];
        changes.extend(Arc::make_mut(&mut entries).replace(document, new));
        if changes.len() == 1 {
            return Ok(());
        }
        if document != Document::Schemas {
            Policy::load_from(&AuthConfig::default(), &fixed(&entries), false).map_err(text)?;
        }
        self.runtime.block_on(self.store(changes))
    }

    /// As [`Self::edit`], and then waits until the change holds everywhere.
    pub fn edit_everywhere(&self, document: Document, edit: Edit<'_>) -> Result<Spread, String> {
        self.edit(document, edit)?;
        Ok(self.runtime.block_on(self.spread()))
    }

    async fn lock(&self) -> Result<(Lease, Arc<Entries>), String> {
        let lease = async {
            loop {
                if !self.cluster.is_writable() {
                    return Err("the cluster has no quorum, so nothing is changed".to_owned());
                }
                let request = Some(Bytes::new());
                match (self
                    .cluster
                    .acquire(LOCK.into(), request, Box::new(|_| true)))
                .await
                {
                    Ok(Some(lease)) => return Ok(lease),
                    _ => sleep(RETRY).await,
                }
            }
        };
        let busy = |_| "another change is taking long, so nothing is changed; try again";
        let lease = timeout(PATIENCE, lease).await.map_err(busy)??;
        // The lease is free only once its last holder's writes are stored, so this sees them all.
        self.cluster.refresh(Space::Files).await.map_err(text)?;
        Ok((lease, self.entries.borrow().clone()))
    }

    async fn store(&self, changes: Vec<Change>) -> Result<(), String> {
        let written = self.cluster.write(Write {
            append: None,
            changes,
            sync: true,
        });
        let lost = async {
            while self.cluster.is_writable() {
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            outcome = written => outcome.map(drop).map_err(text),
            () = lost => Err("the cluster has lost its quorum; see whether the change was \
                made once it is back".into()),
        }
    }

    /// Waits until what is stored holds at every gateway that is alive.
    pub async fn spread(&self) -> Spread {
        let mut answers = JoinSet::new();
        for &gateway in &*self.cluster.gateways().borrow() {
            answers.spawn(tell(self.cluster.clone(), gateway));
        }
        answers.join_all().await.into_iter().collect()
    }
}

async fn tell(cluster: Arc<dyn Cluster>, gateway: GatewayId) -> Result<(), String> {
    let answer = async {
        while cluster.gateways().borrow().contains(&gateway) {
            match cluster.ask(gateway, TAKE, Bytes::new()).await {
                Ok(answer) => return answer,
                Err(_) => sleep(RETRY).await,
            }
        }
        Bytes::new()
    };
    let error = timeout(PATIENCE, answer).await;
    match error.unwrap_or_else(|_| "it does not answer".into()) {
        error if error.is_empty() => Ok(()),
        error => Err(format!(
            "gateway {gateway:016x} has not taken the cluster's users, devices and schemas: {}",
            String::from_utf8_lossy(&error)
        )),
    }
}

pub fn text(error: impl ToString) -> String {
    error.to_string()
}

pub fn places<S: Shelf + 'static>(shelf: impl Fn(Document) -> S) -> Places {
    Places {
        users: Place::Cluster(Arc::new(shelf(Document::Users))),
        devices: Place::Cluster(Arc::new(shelf(Document::Devices))),
    }
}

/// The users and devices of one moment.
pub fn fixed(entries: &Arc<Entries>) -> Places {
    places(|document| Fixed(entries.clone(), document))
}

struct Fixed(Arc<Entries>, Document);

impl Shelf for Fixed {
    fn read(&self) -> Result<Option<Value>, String> {
        self.0.read(self.1)
    }

    fn edit(&self, _: Edit<'_>) -> Result<(), String> {
        Err("this is a copy, for reading".into())
    }
}

struct Live(Arc<Files>, Document);

impl Shelf for Live {
    fn read(&self) -> Result<Option<Value>, String> {
        self.0.read(self.1)
    }

    fn edit(&self, edit: Edit<'_>) -> Result<(), String> {
        self.0.edit(self.1, edit)
    }
}
