//! Refuses message sets that would give another meaning to the bytes of a message in use.
//!
//! A single gateway's broker checks at its start and at each reload. In a cluster, the gateway that
//! brings new sets checks before it offers them to the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pith_compiler::compare::misreadings;
use pith_model::{Catalog, MessageType};
use pith_store::{Change, Space, Store, StoreError};

use super::{
    schemas::{Mark, definition_of, parse_definition},
    topics::Topics,
};
use crate::message::{Message, messages_of};

/// A refusal lists this many changes, and counts the rest.
const MOST_LISTED: usize = 20;
/// The search of the log starts with this many of the newest offsets, and doubles from there.
const FIRST_WINDOW: u64 = 4096;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the schemas change what the bytes of a message in use mean:\n{0}\nUndo the edit or, if no \
         device uses the old form any more, give --accept-breaking to `pith reload` or `pith serve`"
    )]
    Breaking(String),
}

/// A stored definition whose id the new sets do not yet have in use.
struct Earlier {
    version: u64,
    message: Arc<MessageType>,
    is_used: bool,
    is_tracked: bool,
    /// How the new sets would misread its bytes.
    misreadings: Vec<String>,
}

/// Returns the changes that are to be stored if the sets are adopted.
pub(crate) async fn check_schemas(
    store: &dyn Store,
    catalog: &Catalog,
    topics: &Topics,
    accepts_breaking: bool,
) -> Result<Vec<Change>, SchemaError> {
    let mut earlier = read_earlier(store, catalog).await?;
    let mut changes = trace_untracked(store, &mut earlier, topics.keeps_readings()).await?;
    earlier.retain(|old| old.is_used && !old.misreadings.is_empty());
    if earlier.is_empty() {
        return Ok(changes);
    }
    let listed = list(&earlier);
    if !accepts_breaking {
        return Err(SchemaError::Breaking(listed));
    }
    tracing::warn!(changes = listed, "breaking schema changes are accepted");
    for old in earlier {
        let used = Mark::Used.key(old.version);
        changes.retain(|change| *change.key() != used);
        changes.push(Change::Delete(used));
    }
    Ok(changes)
}

async fn read_earlier(store: &dyn Store, catalog: &Catalog) -> Result<Vec<Earlier>, StoreError> {
    // The mark of a message that has just come may still be on its way.
    store.settle().await?;
    let stored: BTreeMap<_, _> = store.scan(Space::Schemas).await?.into_iter().collect();
    let has = |mark: Mark, version| stored.contains_key(&mark.key(version).name);
    // A definition that is in use itself has passed this check before.
    let is_settled =
        |id| (catalog.by_id(id)).is_some_and(|new| has(Mark::Used, definition_of(new).1));
    let definitions = stored.iter().filter_map(|(name, text)| {
        let version = u64::from_be_bytes(name[..].try_into().ok()?);
        let (is_used, is_tracked) = (has(Mark::Used, version), has(Mark::Tracked, version));
        if is_tracked && !is_used {
            return None;
        }
        let message = parse_definition(text).filter(|old| !is_settled(old.id))?;
        let found = misreadings(&message, catalog).into_iter();
        Some(Earlier {
            version,
            is_used,
            is_tracked,
            misreadings: found
                .map(|it| format!("{}: {}", it.subject, it.detail))
                .collect(),
            message,
        })
    });
    Ok(definitions.collect())
}

/// Finds out whether definitions from an earlier release are in use, where that decides the check.
/// It gives the marks that spare the next check the search.
async fn trace_untracked(
    store: &dyn Store,
    earlier: &mut [Earlier],
    logs_readings: bool,
) -> Result<Vec<Change>, StoreError> {
    let ids = |fits: fn(&Earlier) -> bool| -> BTreeSet<_> {
        let found = earlier.iter().filter(|old| fits(old));
        found.map(|old| old.message.id).collect()
    };
    let sought = &ids(|old| !old.misreadings.is_empty()) - &ids(|old| old.is_used);
    let still_fit = ids(|old| old.misreadings.is_empty());
    let (newest, is_trimmed) = newest_versions(store, &sought).await?;
    let mut changes = Vec::new();
    for old in earlier {
        let id = old.message.id;
        if sought.contains(&id) {
            old.is_used = match newest.get(&id) {
                Some(&version) => version == old.version,
                // The definition's messages may be gone, so the edit is safe only if the sets read
                // one form unchanged.
                None => (is_trimmed || !logs_readings) && !still_fit.contains(&id),
            };
            changes.extend(old.is_used.then(|| Mark::Used.put(old.version)));
        }
        if !old.is_tracked && !old.misreadings.is_empty() {
            changes.push(Mark::Tracked.put(old.version));
        }
    }
    Ok(changes)
}

/// The definition of the newest stored message of each id, and whether the search met the part of
/// the log that retention has removed.
async fn newest_versions(
    store: &dyn Store,
    ids: &BTreeSet<u16>,
) -> Result<(BTreeMap<u16, u64>, bool), StoreError> {
    let sought = |message: Message<'_>| {
        let schema = message.schema.filter(|schema| ids.contains(&schema.id))?;
        Some((schema.id, schema.version))
    };
    let (mut newest, mut is_trimmed) = (BTreeMap::new(), false);
    let (mut end, mut window) = (store.end(), FIRST_WINDOW);
    while newest.len() < ids.len() && end > 0 && !is_trimmed {
        let start = end.saturating_sub(window);
        let (mut from, mut found) = (start, BTreeMap::new());
        while from < end {
            let page = store.read(from, None, PAGE_BYTES).await?;
            for record in &page.records {
                found.extend(messages_of(&record.bytes).filter_map(|(_, it)| sought(it)));
            }
            is_trimmed |= page.trimmed;
            from = page.next.max(from + 1);
        }
        // What a later window has found takes precedence.
        found.append(&mut newest);
        (newest, end, window) = (found, start, window.saturating_mul(2));
    }
    if newest.len() < ids.len() {
        let records = store.scan(Space::Retained).await?;
        let retained = records.iter().filter_map(|(_, it)| Message::read(it));
        let mut retained: Vec<_> = retained.collect();
        retained.sort_by_key(|message| message.received_ms);
        let mut found: BTreeMap<_, _> = retained.into_iter().filter_map(sought).collect();
        found.append(&mut newest);
        newest = found;
    }
    Ok((newest, is_trimmed))
}

/// One change a line. Several definitions of a message mostly give the same lines.
fn list(earlier: &[Earlier]) -> String {
    let mut seen = BTreeSet::new();
    let lines = earlier.iter().flat_map(|old| &old.misreadings);
    let mut lines: Vec<_> = lines.filter(|line| seen.insert(*line)).cloned().collect();
    if lines.len() > MOST_LISTED {
        let rest = lines.split_off(MOST_LISTED).len();
        lines.push(format!("and {rest} more"));
    }
    lines.join("\n")
}
