//! The compiled conditions of the table's routes. Each is held once, however many routes have it.

use std::sync::Arc;

use foldhash::HashMap;
use pith_filter::{Condition, Filter};

/// What a condition's entry here takes.
const ENTRY_BYTES: usize = 80;

/// By canonical text, each with the number of its routes.
#[derive(Default)]
pub(super) struct Conditions(HashMap<Arc<str>, (Arc<Condition>, usize)>);

impl Conditions {
    /// How much more memory a route with this filter would have the conditions hold.
    pub fn bytes_for(&self, filter: &Filter) -> usize {
        let new = (filter.condition()).filter(|it| !self.0.contains_key(it.text()));
        new.map_or(0, |condition| ENTRY_BYTES + condition.bytes())
    }

    /// Has a new route's filter use the condition that is held already, if one is.
    pub fn add(&mut self, filter: &mut Filter) {
        if let Some(own) = filter.condition() {
            let entry = self.0.entry(own.text().clone());
            let (held, routes) = entry.or_insert_with(|| (own.clone(), 0));
            *routes += 1;
            filter.share(held);
        }
    }

    /// Returns the memory that this frees.
    pub fn remove(&mut self, filter: &Filter) -> usize {
        if let Some(text) = filter.condition().map(|it| it.text())
            && let Some((_, routes)) = self.0.get_mut(text)
        {
            *routes -= 1;
            if *routes == 0 {
                self.0.remove(text);
            }
        }
        self.bytes_for(filter)
    }
}
