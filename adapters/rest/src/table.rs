//! Records of one kind: JSON in the store, with a copy in memory.
//!
//! Each write names the record that it replaces, and fails if the store has another. In a
//! cluster, `mirror` alone changes the copy, so that it has the store's order.

use pith_plugin::{Change, Context, Space, State, StoreError};
use std::{
    collections::BTreeMap,
    mem,
    ops::{Bound, Deref},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Page, Paging, Result, StartError};

/// The most records in one write of the work that no request waits for.
const BATCH: usize = 1000;

pub struct Table<T> {
    kind: &'static str,
    context: Context,
    rows: RwLock<BTreeMap<String, Row<T>>>,
}

/// A record as it was read.
pub struct Row<T> {
    stored: Bytes,
    value: Arc<T>,
}

/// Changes to any tables, which are stored together or not at all.
#[derive(Default)]
pub struct Edit<'a> {
    changes: Vec<Change>,
    in_memory: Vec<Box<dyn FnOnce() + Send + 'a>>,
}

/// A table of any kind, as `mirror` fills it.
pub trait Copied {
    fn kind(&self) -> &'static str;

    /// Takes what the store has under a key, and gives what it had before.
    fn copy(&self, key: &str, stored: Option<Bytes>) -> Result<Option<Bytes>, StartError>;
}

impl<T: DeserializeOwned> Copied for Table<T> {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn copy(&self, key: &str, stored: Option<Bytes>) -> Result<Option<Bytes>, StartError> {
        let old = match stored {
            Some(stored) => {
                let value = serde_json::from_slice(&stored);
                let value = Arc::new(value.map_err(|_| StartError::Unreadable(self.kind))?);
                // A slice would keep alive all that was read with it.
                let stored = Bytes::copy_from_slice(&stored);
                (self.rows.write()).insert(key.to_owned(), Row { stored, value })
            }
            None => self.rows.write().remove(key),
        };
        Ok(old.map(|row| row.stored))
    }
}

/// The key of a record that belongs to something, such as a user. No name holds a NUL.
pub fn owned(owner: &str, id: &str) -> String {
    format!("{owner}\0{id}")
}

impl<T: Serialize + DeserializeOwned + Send + Sync> Table<T> {
    pub fn new(kind: &'static str, context: &Context) -> Self {
        Self {
            kind,
            context: context.clone(),
            rows: RwLock::default(),
        }
    }

    pub fn get(&self, key: &str) -> Option<Row<T>> {
        self.rows.read().get(key).cloned()
    }

    /// Looks at every record.
    pub fn find(&self, wanted: impl Fn(&str, &T) -> bool) -> Vec<(String, Row<T>)> {
        let rows = self.rows.read();
        let found = rows.iter().filter(|(key, row)| wanted(key, row));
        found.map(|(key, row)| (key.clone(), row.clone())).collect()
    }

    /// Gives `read` an owner's records with their ids, from the first id above `after`.
    pub fn of<R>(
        &self,
        owner: &str,
        after: &str,
        read: impl FnOnce(&mut dyn Iterator<Item = (&str, &Row<T>)>) -> R,
    ) -> R {
        let (rows, prefix) = (self.rows.read(), owned(owner, ""));
        let rest = rows.range((Bound::Excluded(owned(owner, after)), Bound::Unbounded));
        read(&mut rest.map_while(|(key, row)| Some((key.strip_prefix(&prefix)?, row))))
    }

    /// A page of those of an owner's records that `show` gives an item for.
    pub fn page<I>(
        &self,
        owner: &str,
        paging: &Paging,
        show: impl Fn(&str, &T) -> Option<I>,
    ) -> Result<Page<I>> {
        self.of(owner, paging.after(), |rows| {
            paging.page(rows.filter_map(|(id, row)| Some((id.to_owned(), show(id, row)?))))
        })
    }

    /// Adds, replaces or deletes one record, and waits until that holds at every gateway.
    pub async fn write(
        &self,
        key: &str,
        old: Option<&Row<T>>,
        new: Option<T>,
    ) -> Result<(), StoreError> {
        let mut edit = Edit::default();
        edit.set(self, key, old, new);
        edit.commit(&self.context).await
    }

    /// Deletes the records that are no longer of use. A cluster leaves that to its keeper.
    pub async fn sweep(&self, is_spent: impl Fn(&str, &T) -> bool) -> Result<(), StoreError> {
        if self.context.cluster().is_some_and(|it| !it.is_leader()) {
            return Ok(());
        }
        let spent = self.find(is_spent).into_iter();
        let spent: Vec<_> = spent.map(|(key, row)| (key, Some(row), None)).collect();
        self.write_each(spent).await
    }

    /// Like [`Self::write`], for records that need not be stored together.
    pub async fn write_each(
        &self,
        records: Vec<(String, Option<Row<T>>, Option<T>)>,
    ) -> Result<(), StoreError> {
        let mut edit = Edit::default();
        for (key, old, new) in records {
            edit.set(self, &key, old.as_ref(), new);
            if edit.is_full() {
                mem::take(&mut edit).commit_behind(&self.context).await?;
            }
        }
        edit.commit_behind(&self.context).await
    }
}

impl<'a> Edit<'a> {
    pub fn set<T: Serialize + Send + Sync>(
        &mut self,
        table: &'a Table<T>,
        key: &str,
        old: Option<&Row<T>>,
        new: Option<T>,
    ) {
        let name = Space::Rest.key(format!("{}/{key}", table.kind));
        let new = new.map(|value| Row {
            stored: (serde_json::to_vec(&value).expect("records have only text as keys")).into(),
            value: Arc::new(value),
        });
        let expected = old.map(|row| row.stored.clone());
        self.changes.push(Change::Expect(name.clone(), expected));
        self.changes.push(match &new {
            Some(row) => Change::Put(name, row.stored.clone()),
            None => Change::Delete(name),
        });
        let key = key.to_owned();
        self.in_memory.push(Box::new(move || {
            match new {
                Some(row) => table.rows.write().insert(key, row),
                None => table.rows.write().remove(&key),
            };
        }));
    }

    /// Whether it is time to commit, and to go on with another.
    pub fn is_full(&self) -> bool {
        self.in_memory.len() >= BATCH
    }

    /// Must run to its end, or memory would lag behind the store.
    pub async fn commit(self, context: &Context) -> Result<(), StoreError> {
        self.commit_with(context, |changes| write(context, changes))
            .await
    }

    /// Like [`Self::commit`], for changes that `write` stores along with a message.
    pub async fn commit_with<F: Future<Output = Result<(), StoreError>>>(
        self,
        context: &Context,
        write: impl FnOnce(Vec<Change>) -> F,
    ) -> Result<(), StoreError> {
        if self.changes.is_empty() {
            return Ok(());
        }
        write(self.changes).await?;
        match context.cluster() {
            // The client's next request may go to any of them.
            Some(cluster) => cluster.spread(Space::Rest).await?,
            None => self.in_memory.into_iter().for_each(|apply| apply()),
        }
        Ok(())
    }

    /// Like [`Self::commit`], without waiting for other gateways.
    pub async fn commit_behind(self, context: &Context) -> Result<(), StoreError> {
        match context.cluster() {
            Some(cluster) if !self.changes.is_empty() => {
                write(context, self.changes).await?;
                // What is counted must not be added again, so only the write decides the outcome.
                let _ = cluster.refresh(Space::Rest).await;
                Ok(())
            }
            _ => self.commit(context).await,
        }
    }
}

async fn write(context: &Context, changes: Vec<Change>) -> Result<(), StoreError> {
    context.state().write(changes, true).await
}

impl<T> Clone for Row<T> {
    fn clone(&self) -> Self {
        Self {
            stored: self.stored.clone(),
            value: self.value.clone(),
        }
    }
}

impl<T> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
