//! Expressions with `changed` or `every`, which look back at the last message let through.

use std::hash::{BuildHasher, RandomState};

use crate::filter::passes;
use crate::language::{Expr, Path, Predicate, Test};
use crate::memory::{BUDGET, Kept, Last, Memory};
use crate::subject::Subject;
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct Paced {
    expr: Expr,
    /// The expression without `changed` and `every`, for the index.
    pub necessary: Option<Expr>,
    /// The fields under `changed`, sorted. [`Last::values`] is in this order.
    watched: Box<[Path]>,
    /// Topics and strings are kept as hashes, so that their length does not count. The key is
    /// secret, so a publisher cannot make two of them collide.
    hasher: RandomState,
    memory: Memory,
}

impl Paced {
    pub fn is_needed_for(expr: &Expr) -> bool {
        let mut looks_back = false;
        expr.for_each_test(&mut |test| looks_back |= test.predicate.looks_back());
        looks_back
    }

    pub fn new(expr: Expr) -> Self {
        let mut watched = Vec::new();
        expr.for_each_test(&mut |test| {
            if matches!(test.predicate, Predicate::Changed(..)) {
                watched.push(test.path.clone());
            }
        });
        watched.sort_unstable();
        watched.dedup();
        Self {
            necessary: necessary(&expr),
            expr,
            memory: Memory::new(&BUDGET, watched.len()),
            watched: watched.into(),
            hasher: RandomState::new(),
        }
    }

    pub fn accepts(&self, subject: &Subject) -> bool {
        let Some(now_ms) = subject.live_at_ms else {
            return self
                .expr
                .holds(&|it| passes(&it.path, &it.predicate, subject));
        };
        self.memory
            .offer(self.hasher.hash_one(subject.topic()), |last| {
                let passes = |test: &Test| self.passes(test, subject, now_ms, last);
                self.expr.holds(&passes).then(|| Last {
                    at_ms: now_ms,
                    values: self
                        .watched
                        .iter()
                        .map(|path| self.keep(subject.value(path)))
                        .collect(),
                })
            })
    }

    pub fn forget(&self) {
        self.memory.clear();
    }

    pub fn forget_topic(&self, topic: &str) {
        self.memory.remove(self.hasher.hash_one(topic));
    }

    fn passes(&self, test: &Test, subject: &Subject, now_ms: u64, last: Option<&Last>) -> bool {
        let Test { path, predicate } = test;
        match (predicate, last) {
            // The distance counts in either direction, so that a clock that is set back does not
            // silence the topic.
            (&Predicate::Every(wanted, period_ms), Some(last)) => {
                (now_ms.abs_diff(last.at_ms) >= period_ms) == wanted
            }
            (&Predicate::Changed(wanted, by), Some(last)) => {
                let before = last.values[self.watched.partition_point(|other| other < path)];
                let has_changed = match (before, self.keep(subject.value(path))) {
                    (Kept::Number(before), Kept::Number(now)) => before.differs_by(now, by),
                    (before, now) => before != now || now == Kept::Composite,
                };
                has_changed == wanted
            }
            _ => passes(path, predicate, subject),
        }
    }

    fn keep(&self, value: Value) -> Kept {
        match value {
            Value::Null => Kept::Null,
            Value::Bool(value) => Kept::Bool(value),
            Value::Number(number) | Value::Time(number) => Kept::Number(number),
            Value::Text(text) | Value::Name(text) => Kept::Hash(self.hasher.hash_one(text)),
            Value::Unlisted(number) => Kept::Hash(self.hasher.hash_one(number)),
            Value::Composite => Kept::Composite,
        }
    }
}

/// `None` where nothing is needed of the content.
fn necessary(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Test(test) => (!test.predicate.looks_back()).then(|| expr.clone()),
        Expr::Any(operands) => Some(Expr::any(
            operands.iter().map(necessary).collect::<Option<_>>()?,
        )),
        Expr::All(operands) => {
            let needed: Vec<_> = operands.iter().filter_map(necessary).collect();
            (!needed.is_empty()).then(|| Expr::all(needed))
        }
    }
}

impl Clone for Paced {
    fn clone(&self) -> Self {
        Self::new(self.expr.clone())
    }
}

impl PartialEq for Paced {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

impl Eq for Paced {}
