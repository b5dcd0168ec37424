//! Paging for the lists of the API and the console. A cursor is the key of the last item, so it
//! stays valid while the list changes.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Problem, Result};

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// The most items on the page.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
}

impl Paging {
    /// Checks a `limit` parameter, or gives the default.
    pub fn limit(given: Option<u32>) -> Result<usize> {
        Ok(within("limit", given.unwrap_or(100), 1..=1000)? as usize)
    }

    /// Items with a key above this one belong on the page.
    pub fn after(&self) -> &str {
        self.cursor.as_deref().unwrap_or_default()
    }

    /// Takes a page from items in the order of their keys, which need not start at the cursor.
    pub fn page<T>(&self, keyed: impl IntoIterator<Item = (String, T)>) -> Result<Page<T>> {
        let mut rest = (keyed.into_iter()).skip_while(|(key, _)| key.as_str() <= self.after());
        let (mut keys, items): (Vec<_>, _) = rest.by_ref().take(Self::limit(self.limit)?).unzip();
        let next = rest.next().and_then(|_| keys.pop());
        Ok(Page { items, next })
    }
}

/// Checks the number that a request gave for `name`.
pub fn within(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<u32> {
    range.contains(&value).then_some(value).ok_or_else(|| {
        let (least, most) = range.into_inner();
        Problem::invalid(format!("`{name}` is {value}; give {least} to {most}"))
    })
}
