//! What every store decides about a write in the same way.

use bytes::Bytes;

use crate::{Append, Change, Key, MAX_NAME_BYTES, StoreError, Write};

impl Write {
    /// A batch of no messages takes no offset, and so has no place in the log.
    pub(crate) fn record(&self) -> Option<&Append> {
        self.append.as_ref().filter(|append| append.count > 0)
    }

    /// Each key that the write sets, with its value, or deletes.
    pub(crate) fn updates(&self) -> impl Iterator<Item = (&Key, Option<&Bytes>)> {
        self.changes.iter().filter_map(|change| match change {
            Change::Put(key, value) => Some((key, Some(value))),
            Change::Delete(key) => Some((key, None)),
            Change::Expect(..) => None,
        })
    }

    /// Whether the write is empty, and so only waits for the writes before it.
    pub(crate) fn is_barrier(&self) -> bool {
        self.record().is_none() && self.changes.is_empty()
    }

    /// Whether the write may apply, given each key's value before it.
    pub(crate) fn check<E>(
        &self,
        mut current: impl FnMut(&Key) -> Result<Option<Bytes>, E>,
    ) -> Result<Result<(), StoreError>, E> {
        for change in &self.changes {
            if change.key().name.len() > MAX_NAME_BYTES {
                let why = format!("a name is longer than {MAX_NAME_BYTES} bytes");
                return Ok(Err(StoreError::Unavailable(why)));
            }
            if let Change::Expect(key, expected) = change
                && current(key)? != *expected
            {
                return Ok(Err(StoreError::Conflict));
            }
        }
        Ok(Ok(()))
    }
}
