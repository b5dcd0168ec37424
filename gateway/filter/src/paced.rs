//! Expressions with `changed` or `every`, which look back at the last message let through.

use std::hash::{BuildHasher, RandomState};
use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use crate::condition::Condition;
use crate::filter::passes;
use crate::language::{Path, Predicate, Test};
use crate::memory::{BUDGET, Kept, Last, Memory};
use crate::subject::Subject;
use crate::value::Value;

/// Above this cost, a message is read before the memory is locked, since other publishers wait for
/// that lock.
const MOST_LOCKED_COST: u64 = 50_000;

/// What one filter has let through. Its condition may be shared with other filters.
#[derive(Debug)]
pub(crate) struct Paced {
    /// How many fields are under `changed`.
    watched: usize,
    /// Topics and strings are kept as hashes, so that their length does not count. The key is
    /// secret, so a publisher cannot make two of them collide.
    hasher: RandomState,
    memory: Memory,
    /// Counts the verdicts that are open.
    postponed: AtomicUsize,
    restarts: AtomicU64,
}

impl Paced {
    pub fn new(watched: usize) -> Self {
        Self {
            watched,
            hasher: RandomState::new(),
            memory: Memory::new(&BUDGET, watched),
            postponed: AtomicUsize::new(0),
            restarts: AtomicU64::new(0),
        }
    }

    /// Judges a live message, and remembers it if it passes.
    pub fn accepts(&self, condition: &Condition, subject: &Subject) -> bool {
        let watched = watched(condition);
        let is_measured = |place: usize| condition.looks_back.iter().any(|it| it.measured[place]);
        let value = |place: usize| self.keep(subject.value(&watched[place]), is_measured(place));
        let passes = |test: &Test| passes(&test.path, &test.predicate, subject);
        if condition.cost(subject.bytes) <= MOST_LOCKED_COST {
            return self.judge(condition, subject, passes, value);
        }
        let values = Vec::from_iter((0..watched.len()).map(value));
        let mut passed = Vec::new();
        (condition.expr)
            .for_each_test(&mut |test| passed.extend(passes(test).then_some(ptr::from_ref(test))));
        passed.sort_unstable();
        let has_passed = |test: &Test| passed.binary_search(&ptr::from_ref(test)).is_ok();
        self.judge(condition, subject, has_passed, |place| values[place])
    }

    /// `passes` gives a test's outcome with no earlier message, and `value` a watched field's value.
    fn judge(
        &self,
        condition: &Condition,
        subject: &Subject,
        passes: impl Fn(&Test) -> bool,
        value: impl Fn(usize) -> Kept,
    ) -> bool {
        let now_ms = subject.live_at_ms.unwrap_or_default();
        let passes_after = |test: &Test, last: Option<&Last>| match (&test.predicate, last) {
            // The distance counts in either direction, so that a clock that is set back does not
            // silence the topic.
            (&Predicate::Every(wanted, period_ms), Some(last)) => {
                (now_ms.abs_diff(last.at_ms) >= period_ms) == wanted
            }
            (&Predicate::Changed(wanted, by), Some(last)) => {
                let place = watched(condition).partition_point(|other| *other < test.path);
                let has_changed = match (last.values[place], value(place)) {
                    (Kept::Number(before), Kept::Number(now)) => before.differs_by(now, by),
                    (before, now) => before != now || now == Kept::Composite,
                };
                has_changed == wanted
            }
            _ => passes(test),
        };
        self.memory
            .offer(self.hasher.hash_one(subject.topic()), |last| {
                let holds = condition.expr.holds(&|test| passes_after(test, last));
                holds.then(|| Last {
                    at_ms: now_ms,
                    values: (0..self.watched).map(&value).collect(),
                })
            })
    }

    pub fn forget(&self) {
        self.restarts.fetch_add(1, SeqCst);
        self.memory.clear();
    }

    pub fn forget_topic(&self, topic: &str) {
        self.memory.remove(self.hasher.hash_one(topic));
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(SeqCst)
    }

    /// Notes an open verdict until [`Self::settle`], and returns [`Self::restarts`].
    pub fn postpone(&self) -> u64 {
        self.postponed.fetch_add(1, SeqCst);
        self.restarts()
    }

    pub fn settle(&self) {
        self.postponed.fetch_sub(1, SeqCst);
    }

    pub fn has_postponed(&self) -> bool {
        self.postponed.load(SeqCst) > 0
    }

    /// A number in quotes is a number only if it is measured: from version "1.1" to "1.10" is a
    /// change.
    fn keep(&self, value: Value, is_measured: bool) -> Kept {
        match value {
            Value::Text(_) if is_measured && let Some(number) = value.number() => {
                Kept::Number(number)
            }
            Value::Null => Kept::Null,
            Value::Bool(value) => Kept::Bool(value),
            Value::Number(number) | Value::Time(number) => Kept::Number(number),
            Value::Text(text) | Value::Name(text) => Kept::Hash(self.hasher.hash_one(text)),
            Value::Unlisted(number) => Kept::Hash(self.hasher.hash_one(number)),
            Value::Composite => Kept::Composite,
        }
    }
}

/// [`Last::values`] is in this order.
fn watched(condition: &Condition) -> &[Path] {
    condition.looks_back.as_ref().map_or(&[], |it| &it.watched)
}

impl Clone for Paced {
    fn clone(&self) -> Self {
        Self::new(self.watched)
    }
}

impl PartialEq for Paced {
    fn eq(&self, other: &Self) -> bool {
        self.watched == other.watched
    }
}

impl Eq for Paced {}
