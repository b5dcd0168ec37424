//! The index: a trie of topic filters, with a grid of field values at each busy leaf.
//!
//! Adding or removing a filter touches only that filter's own entries.

mod cell;
mod grid;
mod plan;
mod probe;
mod shrink;
mod trie;

use std::sync::Arc;

use crate::condition::TEST_COST;
use crate::paced::Paced;
use crate::{Filter, Matcher, Subject, topic};
use grid::Grid;
use plan::Plan;
use trie::Trie;

/// A leaf just tries its first few expressions: for so few, a grid is slower and far larger.
const TRIED_BEFORE_GRID: usize = 4;

/// Set in the id of a filter whose topics match, and whose condition the subject's
/// [allowance](Subject::allow) did not cover. Ids must lie below it.
pub const UNDECIDED: u32 = 1 << 31;

/// About what a level of a topic filter takes in the trie, and a leaf with its slot.
const LEVEL_BYTES: usize = 128;
const LEAF_BYTES: usize = 160;

/// Finds the same filters as [`Scan`](crate::Scan), without trying them all.
#[derive(Debug, Default)]
pub struct Index {
    topics: Trie<Leaf>,
    /// By id.
    slots: Vec<Option<Slot>>,
}

/// The filters that have one topic filter.
#[derive(Debug, Default)]
struct Leaf {
    /// The filters without an expression.
    plain: Vec<u32>,
    /// The filters whose expression is run on every message.
    tried: Vec<u32>,
    grid: Option<Box<Grid>>,
}

#[derive(Debug)]
struct Slot {
    filter: Arc<Filter>,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Plain(u32),
    Tried(u32),
    Grid { handle: Option<u32>, exact: bool },
}

impl Filter {
    /// Whether the index can pass over this filter for messages that do not match it. If not, it
    /// costs every message on its topics some time, so a client should hold only so many.
    pub fn is_indexable(&self) -> bool {
        self.condition().is_none() || self.filed_bytes().is_some()
    }

    /// What a grid takes to file it, if one can. This is worked out once for a condition.
    fn filed_bytes(&self) -> Option<u32> {
        *self.condition()?.filed_bytes.get_or_init(|| {
            let plan = self.plan().filter(Plan::is_indexable)?;
            Some(plan.filed_bytes() as u32)
        })
    }

    /// The plan of a paced filter is never exact, because the filter must see what it lets through.
    fn plan(&self) -> Option<Plan> {
        let mut plan = Plan::new(self.necessary()?);
        plan.exact &= !self.is_paced();
        Some(plan)
    }
}

impl Matcher for Index {
    fn insert(&mut self, id: u32, filter: Arc<Filter>) {
        self.remove(id);
        let place = self.topics.leaf(filter.topic_filter()).insert(id, &filter);
        let at = id as usize;
        if self.slots.len() <= at {
            self.slots.resize_with(at + 1, || None);
        }
        self.slots[at] = Some(Slot { filter, place });
    }

    fn remove(&mut self, id: u32) {
        let Some(Slot { filter, place }) = self.slots.get_mut(id as usize).and_then(Option::take)
        else {
            return;
        };
        let leaf = self.topics.leaf(filter.topic_filter());
        if let Some(moved) = leaf.remove(place)
            && let Some(slot) = &mut self.slots[moved as usize]
        {
            slot.place = place;
        }
        if leaf.plain.is_empty() && leaf.tried.is_empty() && leaf.grid.is_none() {
            self.topics.remove(filter.topic_filter());
        }
    }

    fn matches(&self, subject: &Subject, out: &mut Vec<u32>) {
        self.topics.visit(subject.topic(), &mut |leaf| {
            out.extend_from_slice(&leaf.plain);
            out.extend(
                leaf.tried
                    .iter()
                    .filter_map(|&id| self.confirm(id, subject)),
            );
            let Some(grid) = &leaf.grid else { return };
            let (start, shortfalls) = (out.len(), subject.shortfalls.get());
            let is_decisive = subject.affords(TEST_COST) && grid.candidates(subject, out);
            if subject.shortfalls.get() != shortfalls {
                // The grid has gone without some of the message's keys.
                out.truncate(start);
                out.extend(grid.filters().map(|id| id | UNDECIDED));
            } else if !is_decisive {
                self.settle(subject, out, start);
            }
        });
    }
}

impl Index {
    /// About how much more memory the index would hold with this filter, without its condition.
    pub fn bytes_for(&self, filter: &Filter) -> usize {
        let topics = filter.topic_filter();
        let leaf = self.topics.get(topics);
        let is_busy = leaf.is_some_and(|leaf| leaf.tried.len() >= TRIED_BEFORE_GRID);
        let filed = is_busy.then(|| filter.filed_bytes()).flatten();
        // A filter is counted with all its levels, since it may outlive those that share them.
        let path = topic::levels(topics).count() * LEVEL_BYTES + topics.len();
        LEAF_BYTES + path + filed.unwrap_or(0) as usize
    }

    /// The id of a filter that its leaf has put forward, if it really matches or is undecided.
    #[inline]
    fn confirm(&self, id: u32, subject: &Subject) -> Option<u32> {
        let Slot { filter, place } = self.slots[id as usize].as_ref()?;
        if matches!(place, Place::Grid { exact: true, .. }) {
            return Some(id);
        }
        let is_behind = |paced: &Paced| subject.live_at_ms.is_some() && paced.has_postponed();
        if filter.paced().is_some_and(is_behind) || !subject.affords(filter.cost(subject.bytes)) {
            return Some(id | UNDECIDED);
        }
        filter.accepts_content(subject).then_some(id)
    }

    /// Keeps, of the candidates from `start` on, one of each that really matches.
    fn settle(&self, subject: &Subject, out: &mut Vec<u32>, start: usize) {
        out[start..].sort_unstable();
        let mut kept = start;
        let mut previous = None;
        for at in start..out.len() {
            let id = out[at];
            if previous.replace(id) != Some(id)
                && let Some(id) = self.confirm(id, subject)
            {
                out[kept] = id;
                kept += 1;
            }
        }
        out.truncate(kept);
    }
}

impl Leaf {
    fn insert(&mut self, id: u32, filter: &Filter) -> Place {
        let push = |list: &mut Vec<u32>| {
            list.push(id);
            list.len() as u32 - 1
        };
        if filter.necessary().is_none() && !filter.is_paced() {
            return Place::Plain(push(&mut self.plain));
        }
        let plan = (self.tried.len() >= TRIED_BEFORE_GRID).then(|| filter.plan());
        let Some(plan) = plan.flatten().filter(Plan::is_indexable) else {
            return Place::Tried(push(&mut self.tried));
        };
        let exact = plan.exact;
        Place::Grid {
            handle: self.grid.get_or_insert_default().insert(id, plan),
            exact,
        }
    }

    /// Gives the id of the filter, if any, that has moved into the place.
    fn remove(&mut self, place: Place) -> Option<u32> {
        let (list, at) = match place {
            Place::Plain(at) => (&mut self.plain, at as usize),
            Place::Tried(at) => (&mut self.tried, at as usize),
            Place::Grid { handle, .. } => {
                self.grid.as_mut()?.remove(handle);
                self.grid.take_if(|grid| grid.is_empty());
                return None;
            }
        };
        list.swap_remove(at);
        if list.len() * 4 <= list.capacity() {
            list.shrink_to(list.len() * 2);
        }
        list.get(at).copied()
    }
}
