//! Pages through a list of which each gateway holds a part, such as the clients. The gateway that
//! has the request asks every peer for the same page, and merges the answers by key.

use std::collections::{BTreeMap, btree_map::Entry};

use pith_rest::{Api, Page, Paging, Result, peers};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Which page is wanted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    pub after: String,
    limit: usize,
}

/// What one gateway has for a page, in order of key.
#[derive(Serialize, Deserialize)]
pub struct Part<T> {
    items: Vec<(String, T)>,
    has_more: bool,
}

/// How a gateway's id is shown.
pub fn name(id: u64) -> String {
    format!("{id:016x}")
}

/// This gateway's id as it is shown. `None` for a gateway on its own.
pub fn own_name(api: &Api) -> Option<String> {
    api.context.coordinator().shown_id().map(name)
}

impl Span {
    pub fn of(paging: &Paging) -> Result<Self> {
        Ok(Self {
            after: paging.after().to_owned(),
            limit: Paging::limit(paging.limit)?,
        })
    }

    /// The items come in the order of their keys, and need not start at the cursor.
    pub fn part<T>(&self, keyed: impl IntoIterator<Item = (String, T)>) -> Part<T> {
        let mut rest = keyed.into_iter().skip_while(|(key, _)| *key <= self.after);
        Part {
            items: rest.by_ref().take(self.limit).collect(),
            has_more: rest.next().is_some(),
        }
    }

    /// Joins this gateway's part with those that the others answer to `question`. `combine` makes
    /// one item of two that have the same key.
    pub async fn page<T: DeserializeOwned>(
        &self,
        api: &Api,
        (subject, question): (&'static str, &impl Serialize),
        own: Part<T>,
        combine: fn(&mut T, T),
    ) -> Page<T> {
        let others = peers::ask(&api.context, subject, question)
            .await
            .into_iter();
        self.join(others.filter_map(|(_, part)| part).chain([own]), combine)
    }

    fn join<T>(&self, parts: impl Iterator<Item = Part<T>>, combine: fn(&mut T, T)) -> Page<T> {
        let (mut all, mut ends) = (BTreeMap::new(), Vec::new());
        for Part { items, has_more } in parts {
            ends.extend(items.last().filter(|_| has_more).map(|it| it.0.clone()));
            for (key, item) in items {
                match all.entry(key) {
                    Entry::Occupied(mut known) => combine(known.get_mut(), item),
                    Entry::Vacant(new) => drop(new.insert(item)),
                }
            }
        }
        if all.len() > self.limit {
            ends.extend(all.keys().nth(self.limit - 1).cloned());
        }
        // The page ends where the first unfinished part does, since later items could be missing.
        let next = ends.into_iter().min();
        all.retain(|key, _| next.as_ref().is_none_or(|last| key <= last));
        let items = all.into_values().collect();
        Page { items, next }
    }
}

impl<T: Serialize> Part<T> {
    /// Cuts the part to the size that one answer to another gateway can carry.
    pub fn fitted(mut self, api: &Api) -> Self {
        let (most, mut bytes) = (api.context.state().max_record_bytes() / 2, 0);
        let last = self.items.iter().position(|item| {
            bytes += serde_json::to_vec(item).map_or(0, |json| json.len());
            bytes > most
        });
        let kept = last.map_or(self.items.len(), |last| last.max(1));
        self.has_more |= kept < self.items.len();
        self.items.truncate(kept);
        self
    }
}
