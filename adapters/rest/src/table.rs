//! Records of one kind, as JSON in the store and parsed in memory. Every resource uses this.
//!
//! Each write names the record that it replaces, and fails if the store has another. Writers never
//! touch the copy in memory: only the store's mirror does, through [`Table::apply`], so the copy
//! changes in the store's order at every gateway.

use std::{
    collections::BTreeMap,
    mem,
    ops::{Bound, Deref},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use pith_plugin::{Change, Context, Purpose, Reservation, Space, StoreError};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Page, Paging, Result};

/// The most records in one write of background work.
const BATCH: usize = 1000;
/// What a record takes in memory besides its key and its text.
const ROW_BYTES: usize = 192;

pub struct Table<T> {
    kind: &'static str,
    context: Context,
    rows: RwLock<BTreeMap<String, Row<T>>>,
    memory: Mutex<Reservation>,
}

/// A parsed record, with the stored bytes that a write must name to replace it.
pub struct Row<T> {
    stored: Bytes,
    value: Arc<T>,
}

/// Changes to any tables, which are stored together or not at all.
#[derive(Default)]
pub struct Edit(Vec<Change>);

/// A name in the store with its new value, or `None` if it was deleted.
pub struct Entry<'a> {
    kind: &'a [u8],
    key: &'a [u8],
    stored: Option<Bytes>,
}

impl<'a> Entry<'a> {
    pub fn new(name: &'a [u8], stored: Option<Bytes>) -> Self {
        let mut parts = name.splitn(2, |&byte| byte == b'/');
        let (kind, key) = parts.next().zip(parts.next()).unwrap_or_default();
        Self { kind, key, stored }
    }
}

pub struct Changed<'a, T> {
    pub key: &'a str,
    pub old: Option<Row<T>>,
    pub new: Option<Row<T>>,
}

/// A record of this kind cannot be parsed.
pub struct Unreadable(pub &'static str);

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
            memory: Mutex::new(context.budget().charge(Purpose::Sessions, 0)),
        }
    }

    /// Takes an entry into memory. `None` if it belongs to another table, or changes nothing.
    pub fn apply<'a>(&self, entry: &Entry<'a>) -> Result<Option<Changed<'a, T>>, Unreadable> {
        if entry.kind != self.kind.as_bytes() {
            return Ok(None);
        }
        let key = str::from_utf8(entry.key).map_err(|_| Unreadable(self.kind))?;
        let parse = |stored: &Bytes| {
            let value = serde_json::from_slice(stored).map_err(|_| Unreadable(self.kind))?;
            // A slice would keep alive the whole buffer that it was read into.
            let (stored, value) = (Bytes::copy_from_slice(stored), Arc::new(value));
            Ok(Row { stored, value })
        };
        let new = entry.stored.as_ref().map(parse).transpose()?;
        let old = match new.clone() {
            Some(row) => self.rows.write().insert(key.to_owned(), row),
            None => self.rows.write().remove(key),
        };
        // A record is held as it is stored and as it is parsed, which takes about twice that.
        let size = |row: &Row<T>| ROW_BYTES + key.len() + 3 * row.stored.len();
        let mut memory = self.memory.lock();
        let bytes = memory.bytes() + new.as_ref().map_or(0, size);
        memory.resize(bytes.saturating_sub(old.as_ref().map_or(0, size)));
        let is_same = old.as_ref().map(|row| &row.stored) == entry.stored.as_ref();
        Ok((!is_same).then_some(Changed { key, old, new }))
    }

    /// Refuses a caller's new record while the budget has no room. A table counts as one holder, so
    /// that it leaves room for sessions.
    pub fn check_room(&self) -> Result<()> {
        let (budget, held) = (self.context.budget(), self.memory.lock().bytes());
        match budget.has_room(Purpose::Sessions, held, ROW_BYTES) {
            true => Ok(()),
            false => Err(budget.refuse().into()),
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

    /// A page of an owner's records, without those for which `show` gives no item.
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

    /// Deletes the records that are no longer of use. Only the leader does so.
    pub async fn sweep(&self, is_spent: impl Fn(&str, &T) -> bool) -> Result<(), StoreError> {
        if !self.context.coordinator().is_leader() {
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

impl Edit {
    pub fn set<T: Serialize>(
        &mut self,
        table: &Table<T>,
        key: &str,
        old: Option<&Row<T>>,
        new: Option<T>,
    ) {
        let name = Space::Rest.key(format!("{}/{key}", table.kind));
        let expected = old.map(|row| row.stored.clone());
        let json = |value| serde_json::to_vec(&value).expect("records have only text as keys");
        self.0.push(Change::Expect(name.clone(), expected));
        self.0.push(match new {
            Some(value) => Change::Put(name, json(value).into()),
            None => Change::Delete(name),
        });
    }

    /// Whether it is time to commit, and to go on with another edit. A record takes two changes.
    pub fn is_full(&self) -> bool {
        self.0.len() >= 2 * BATCH
    }

    /// Waits until every gateway has the changes, since the client may ask any of them next.
    pub async fn commit(self, context: &Context) -> Result<(), StoreError> {
        let write = |changes| context.state().write(changes, true);
        self.commit_with(context, write).await
    }

    /// Like [`Self::commit`], for changes that `write` stores along with a message.
    pub async fn commit_with<F: Future<Output = Result<(), StoreError>>>(
        self,
        context: &Context,
        write: impl FnOnce(Vec<Change>) -> F,
    ) -> Result<(), StoreError> {
        if !self.0.is_empty() {
            write(self.0).await?;
            context.coordinator().spread(Space::Rest).await?;
        }
        Ok(())
    }

    /// Like [`Self::commit`], without waiting for other gateways.
    pub async fn commit_behind(self, context: &Context) -> Result<(), StoreError> {
        if !self.0.is_empty() {
            context.state().write(self.0, true).await?;
            // After an error the caller would add its counts again, so only the write may fail.
            let _ = context.coordinator().refresh(Space::Rest).await;
        }
        Ok(())
    }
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
