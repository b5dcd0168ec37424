//! The last message that a filter let through on each topic, which `changed` and `every` compare
//! with.
//!
//! Publishers choose the topics, so each filter has a limit and all share a budget. Each filter has
//! its own lock. The budget's lock is taken before a filter's, never after.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use slab::Slab;

use crate::number::Number;

/// The most topics that one filter remembers.
pub const MAX_REMEMBERED_TOPICS: usize = 262_144;
/// The most that all filters remember. A topic counts once for each field under `changed`.
pub const MAX_REMEMBERED: usize = 1_048_576;
/// Finding the oldest looks at every filter, so this fraction of the budget is freed at a time.
const FREED_AT_ONCE: usize = 64;

pub(crate) static BUDGET: Budget = Budget::new(MAX_REMEMBERED_TOPICS, MAX_REMEMBERED);

/// About what a remembered topic takes, or one more of its fields.
const REMEMBERED_BYTES: usize = 128;

/// About how much memory `changed` and `every` hold, in all filters together.
pub fn remembered_bytes() -> usize {
    BUDGET.used.load(Relaxed) * REMEMBERED_BYTES
}

/// Keeps [`remembered_bytes`] within `most`, besides [`MAX_REMEMBERED`].
pub fn limit_remembered_bytes(most: usize) {
    (BUDGET.limit).store(MAX_REMEMBERED.min(most / REMEMBERED_BYTES), Relaxed);
}

pub(crate) struct Last {
    pub at_ms: u64,
    pub values: Box<[Kept]>,
}

/// A value, in a fixed size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kept {
    Null,
    Bool(bool),
    Number(Number),
    Hash(u64),
    Composite,
}

pub(crate) struct Budget {
    topics_each: usize,
    limit: AtomicUsize,
    used: AtomicUsize,
    filters: Mutex<Slab<Arc<Mutex<Topics>>>>,
}

impl Budget {
    const fn new(topics_each: usize, limit: usize) -> Self {
        Self {
            topics_each,
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
            filters: Mutex::new(Slab::new()),
        }
    }

    /// Forgets the oldest topics, whichever filters have them.
    fn enforce(&self) {
        let limit = self.limit.load(Relaxed);
        let is_above = |limit| self.used.load(Relaxed) > limit;
        if !is_above(limit) {
            return;
        }
        let filters = self.filters.lock();
        // Another thread may have made room meanwhile.
        if !is_above(limit) {
            return;
        }
        let oldest_of = |slot: usize| {
            let at_ms = filters[slot].lock().by_age.front()?.1.at_ms;
            Some(Reverse((at_ms, slot)))
        };
        let slots = filters.iter().map(|(slot, _)| slot);
        let mut oldest: BinaryHeap<_> = slots.filter_map(oldest_of).collect();
        while is_above(limit - limit / FREED_AT_ONCE)
            && let Some(Reverse((_, slot))) = oldest.pop()
        {
            filters[slot].lock().forget_oldest(self);
            oldest.extend(oldest_of(slot));
        }
    }
}

struct Topics {
    /// By the topic's hash, in the order that they last passed.
    by_age: LinkedHashMap<u64, Last>,
    /// What each topic takes of the budget.
    cost: usize,
}

impl Topics {
    fn forget_oldest(&mut self, budget: &Budget) {
        if self.by_age.pop_front().is_some() {
            budget.used.fetch_sub(self.cost, Relaxed);
        }
        if self.by_age.len() * 4 <= self.by_age.capacity() {
            self.by_age.shrink_to_fit();
        }
    }
}

/// What one filter remembers.
pub(crate) struct Memory {
    budget: &'static Budget,
    slot: usize,
    topics: Arc<Mutex<Topics>>,
}

impl Memory {
    pub fn new(budget: &'static Budget, values: usize) -> Self {
        let topics = Arc::new(Mutex::new(Topics {
            by_age: LinkedHashMap::new(),
            cost: values.max(1),
        }));
        let slot = budget.filters.lock().insert(topics.clone());
        Self {
            budget,
            slot,
            topics,
        }
    }

    /// Calls `judge` with the topic's last message, and keeps what it returns in that one's place.
    /// This is atomic, so of two threads with like messages only the first is let through.
    pub fn offer(&self, topic: u64, judge: impl FnOnce(Option<&Last>) -> Option<Last>) -> bool {
        let mut topics = self.topics.lock();
        let Some(last) = judge(topics.by_age.get(&topic)) else {
            return false;
        };
        if topics.by_age.insert(topic, last).is_none() {
            self.budget.used.fetch_add(topics.cost, Relaxed);
            if topics.by_age.len() > self.budget.topics_each {
                topics.forget_oldest(self.budget);
            }
            drop(topics);
            self.budget.enforce();
        }
        true
    }

    pub fn remove(&self, topic: u64) {
        let mut topics = self.topics.lock();
        if topics.by_age.remove(&topic).is_some() {
            self.budget.used.fetch_sub(topics.cost, Relaxed);
        }
    }

    pub fn clear(&self) {
        let mut topics = self.topics.lock();
        let forgotten = std::mem::take(&mut topics.by_age);
        self.budget
            .used
            .fetch_sub(forgotten.len() * topics.cost, Relaxed);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.clear();
        self.budget.filters.lock().remove(self.slot);
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(memory: &Memory, topic: u64, at_ms: u64) {
        let values = Box::default();
        assert!(memory.offer(topic, |_| Some(Last { at_ms, values })));
    }

    fn topics(memory: &Memory) -> Vec<u64> {
        memory.topics.lock().by_age.keys().copied().collect()
    }

    #[test]
    fn the_oldest_go_first_within_a_filter_and_across_filters() {
        static SMALL: Budget = Budget::new(3, 6);
        let (narrow, wide) = (Memory::new(&SMALL, 0), Memory::new(&SMALL, 2));
        for (at_ms, topic) in (0..).zip([1, 2, 3, 1, 4]) {
            pass(&narrow, topic, at_ms);
        }
        assert_eq!(topics(&narrow), [3, 1, 4]);
        pass(&wide, 8, 5);
        pass(&wide, 9, 6);
        assert_eq!((topics(&narrow), topics(&wide)), (vec![1, 4], vec![8, 9]));
        pass(&narrow, 1, 7);
        pass(&narrow, 4, 8);
        pass(&narrow, 5, 9);
        assert_eq!((topics(&narrow), topics(&wide)), (vec![1, 4, 5], vec![9]));
    }

    #[test]
    fn threads_keep_to_the_budget_and_give_all_of_it_back() {
        static SMALL: Budget = Budget::new(400, 640);
        let fill = |values| {
            let memory = Memory::new(&SMALL, values);
            (0..5000).for_each(|topic| pass(&memory, topic, topic));
            memory
        };
        let memories = std::thread::scope(|scope| {
            [1, 1, 2, 3]
                .map(|values| scope.spawn(move || fill(values)))
                .map(|it| it.join().unwrap())
        });
        let held = |memory: &Memory| topics(memory).len() * memory.topics.lock().cost;
        let held: usize = memories.iter().map(held).sum();
        assert!((600..=640).contains(&held), "{held}");
        assert_eq!(SMALL.used.load(Relaxed), held);
        drop(memories);
        assert_eq!(
            (SMALL.used.load(Relaxed), SMALL.filters.lock().len()),
            (0, 0)
        );
    }
}
