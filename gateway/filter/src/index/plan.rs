//! From an expression to alternatives, each a conjunction of ranges of keys.
//!
//! A plan may admit more messages than its expression, never fewer. Where it had to leave
//! something out it says so, and the expression itself has the last word.

use std::sync::Arc;

use foldhash::HashSet;

use super::probe::{Aspect, LEAST_KEY, Probe, bool_key, text_key};
use crate::condition::literal_bytes;
use crate::language::{Expr, Literal, Op, Path, Predicate, Test};

/// Multiplying out stops here. A list or a run of `or` can be longer: it grows only with the text.
const MAX_PRODUCT: usize = 16;
/// The most ranges kept in a conjunction; fewer when there are more conjunctions than the above.
const MAX_RANGES: usize = 16;
const MAX_RANGES_IN_LONG_PLAN: usize = 4;

pub(super) struct Plan {
    pub conjunctions: Vec<Vec<Range>>,
    /// Whether the conjunctions say just what the expression says.
    pub exact: bool,
}

/// The probe's key must lie in `low..=high`.
#[derive(Clone)]
pub(super) struct Range {
    pub probe: Arc<Probe>,
    pub low: u64,
    pub high: u64,
}

/// What a range is good for in the index, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Equality,
    Bounded,
    Threshold,
    /// An equality on something with few values.
    Coarse,
    Unindexable,
}

impl Range {
    pub fn class(&self) -> Class {
        match self.probe.aspect {
            Aspect::Passes(_) => Class::Unindexable,
            Aspect::Bool => Class::Coarse,
            _ if matches!(
                self.probe.path,
                Path::Message | Path::Network | Path::Component
            ) =>
            {
                Class::Coarse
            }
            _ if self.low == self.high => Class::Equality,
            _ if self.low == LEAST_KEY || self.high == u64::MAX => Class::Threshold,
            _ => Class::Bounded,
        }
    }
}

impl Plan {
    pub fn new(expr: &Expr) -> Self {
        match expr {
            Expr::Test(test) => Self::test(test),
            Expr::Any(operands) => Self::any(operands.iter().map(Self::new)),
            Expr::All(operands) => {
                let mut plans: Vec<_> = operands.iter().map(Self::new).collect();
                plans.sort_by_key(|plan| plan.conjunctions.len());
                let always = Self {
                    conjunctions: vec![Vec::new()],
                    exact: true,
                };
                plans.into_iter().fold(always, Self::and)
            }
        }
    }

    /// Whether every conjunction has a range to be filed under.
    pub fn is_indexable(&self) -> bool {
        self.weakest() < Class::Unindexable
    }

    /// About how much memory a grid takes to file the plan.
    pub fn filed_bytes(&self) -> usize {
        const CONJUNCTION_BYTES: usize = 256;
        const RANGE_BYTES: usize = 64;
        /// A probe of its own, with a table of cells.
        const PROBE_BYTES: usize = 512;
        let ranges = self.conjunctions.iter().flatten();
        let probes: HashSet<_> = ranges.clone().map(|range| &*range.probe).collect();
        let probe_bytes = |probe: &&Probe| match &probe.aspect {
            Aspect::Passes(predicate) => PROBE_BYTES + literal_bytes(predicate),
            _ => PROBE_BYTES,
        };
        // The first probe is mostly that of the grid's other filters too.
        let own_probes =
            (probes.iter().map(probe_bytes).sum::<usize>()).saturating_sub(PROBE_BYTES);
        self.conjunctions.len() * CONJUNCTION_BYTES + ranges.count() * RANGE_BYTES + own_probes
    }

    fn weakest(&self) -> Class {
        let best = |ranges: &Vec<Range>| ranges.iter().map(Range::class).min();
        self.conjunctions
            .iter()
            .filter_map(best)
            .max()
            .unwrap_or(Class::Equality)
    }

    fn test(Test { path, predicate }: &Test) -> Self {
        let compare = |op, literal| Self::comparison(path, op, literal);
        let plan = match predicate {
            Predicate::Compare(op, literal) => compare(*op, literal),
            Predicate::In(true, list) => Some(Self::any(
                list.iter().filter_map(|item| compare(Op::Eq, item)),
            )),
            _ => None,
        };
        plan.unwrap_or_else(|| {
            let passed = bool_key(true);
            Self::range(
                path,
                Aspect::Passes(predicate.clone()),
                passed,
                passed,
                true,
            )
        })
    }

    /// Never `None` for an equality.
    fn comparison(path: &Path, op: Op, literal: &Literal) -> Option<Self> {
        let ordered = |aspect, key: u64| (aspect, key, key.is_multiple_of(2));
        let (aspect, key, exact) = match literal {
            Literal::Number(number) => ordered(Aspect::Number, number.key()),
            Literal::Time(time) => ordered(Aspect::Time, time.0.key()),
            _ if op != Op::Eq => return None,
            Literal::Text(text) => (Aspect::Text, text_key(text), false),
            Literal::Bool(value) => (Aspect::Bool, bool_key(*value), true),
        };
        // A key that stands for several numbers stays inside even a strict bound.
        let (low, high) = match op {
            Op::Eq => (key, key),
            Op::Ne => return None,
            Op::Gt => (key + u64::from(exact), u64::MAX),
            Op::Ge => (key, u64::MAX),
            Op::Lt => (LEAST_KEY, key - u64::from(exact)),
            Op::Le => (LEAST_KEY, key),
        };
        Some(Self::range(path, aspect, low, high, exact))
    }

    fn range(path: &Path, aspect: Aspect, low: u64, high: u64, exact: bool) -> Self {
        let probe = Arc::new(Probe {
            path: path.clone(),
            aspect,
        });
        Self {
            conjunctions: vec![vec![Range { probe, low, high }]],
            exact,
        }
    }

    fn any(plans: impl Iterator<Item = Self>) -> Self {
        let mut any = Self {
            conjunctions: Vec::new(),
            exact: true,
        };
        for plan in plans {
            any.conjunctions.extend(plan.conjunctions);
            any.exact &= plan.exact;
        }
        any
    }

    fn and(self, other: Self) -> Self {
        let (left, right) = (self.conjunctions.len(), other.conjunctions.len());
        if left * right > MAX_PRODUCT.max(left).max(right) {
            let better = if other.weakest() < self.weakest() {
                other
            } else {
                self
            };
            return Self {
                exact: false,
                ..better
            };
        }
        let room = if left * right > MAX_PRODUCT {
            MAX_RANGES_IN_LONG_PLAN
        } else {
            MAX_RANGES
        };
        let mut exact = self.exact && other.exact;
        let mut conjunctions = Vec::with_capacity(left * right);
        for a in &self.conjunctions {
            for mut ranges in other.conjunctions.iter().filter_map(|b| intersect(a, b)) {
                if ranges.len() > room {
                    ranges.sort_by_key(Range::class);
                    ranges.truncate(room);
                    exact = false;
                }
                conjunctions.push(ranges);
            }
        }
        Self {
            conjunctions,
            exact,
        }
    }
}

/// `None` when the two contradict each other.
fn intersect(a: &[Range], b: &[Range]) -> Option<Vec<Range>> {
    let mut ranges = a.to_vec();
    for range in b {
        match ranges.iter_mut().find(|known| known.probe == range.probe) {
            None => ranges.push(range.clone()),
            Some(known) if known.low > range.high || known.high < range.low => return None,
            Some(known) => {
                known.low = known.low.max(range.low);
                known.high = known.high.min(range.high);
            }
        }
    }
    Some(ranges)
}
