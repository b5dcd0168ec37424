//! The interface by which the broker matches one message against many filters, and a plain
//! implementation to test the index against.

use std::sync::Arc;

use crate::{Filter, Subject};

/// A set of filters. Ids are small and reused, like a slab's: memory follows the highest one.
pub trait Matcher {
    /// Replaces any filter that has the same id.
    fn insert(&mut self, id: u32, filter: Arc<Filter>);

    /// Does nothing if no filter has the id.
    fn remove(&mut self, id: u32);

    /// Appends the id of each filter that matches, once, in any order.
    fn matches(&self, subject: &Subject, out: &mut Vec<u32>);
}

/// Tries every filter: the reference that [`Index`](crate::Index) is tested against.
#[derive(Debug, Default)]
pub struct Scan {
    filters: Vec<Option<Arc<Filter>>>,
}

impl Matcher for Scan {
    fn insert(&mut self, id: u32, filter: Arc<Filter>) {
        let at = id as usize;
        if self.filters.len() <= at {
            self.filters.resize(at + 1, None);
        }
        self.filters[at] = Some(filter);
    }

    fn remove(&mut self, id: u32) {
        if let Some(slot) = self.filters.get_mut(id as usize) {
            *slot = None;
        }
    }

    fn matches(&self, subject: &Subject, out: &mut Vec<u32>) {
        for (id, filter) in (0..).zip(&self.filters) {
            if filter
                .as_ref()
                .is_some_and(|filter| filter.matches(subject))
            {
                out.push(id);
            }
        }
    }
}
