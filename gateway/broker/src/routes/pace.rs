//! Gives `changed` and `every` the same verdicts in a backlog as they gave live.
//!
//! A single gateway's log records which routes each message matched, and a cluster's does not. But
//! the verdicts follow from the log and from the offsets at which the filter started again, so a
//! reader can replay the log from the last such offset. A route keeps its latest verdicts, which
//! spares short backlogs the replay. This module is that bookkeeping; the cluster's log reads.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use parking_lot::Mutex;
use pith_filter::Filter;
use pith_plugin::Offset;

const MOST_RESTARTS: usize = 256;

const MOST_LIVE_VERDICTS: usize = 1024;

/// The offsets of all messages that passed, from `from` on.
pub(crate) struct Verdicts {
    pub from: Offset,
    passed: VecDeque<Offset>,
}

impl Verdicts {
    fn new(from: Offset) -> Self {
        let passed = VecDeque::new();
        Self { from, passed }
    }

    pub fn note(&mut self, offset: Offset, most: usize) {
        if self.passed.len() == most
            && let Some(oldest) = self.passed.pop_front()
        {
            self.from = oldest + 1;
        }
        self.passed.push_back(offset);
    }

    pub fn within(&self, span: Range<Offset>) -> impl Iterator<Item = Offset> {
        let start = self.passed.partition_point(|&offset| offset < span.start);
        (self.passed.range(start..).copied()).take_while(move |&offset| offset < span.end)
    }
}

/// What one route's filter has done at this gateway.
pub(crate) struct RoutePace(Mutex<History>);

struct History {
    /// The offsets at which the filter forgot everything, oldest first.
    restarts: VecDeque<Offset>,
    verdicts: Verdicts,
    /// The route was made for a session from another gateway, and may yet get the memory that the
    /// filter had there.
    is_resumable: bool,
}

impl RoutePace {
    /// `earlier` has the restarts that a subscription brings from another gateway.
    pub fn new(end: Offset, earlier: &[Offset]) -> Self {
        Self(Mutex::new(History {
            restarts: [end].into(),
            verdicts: Verdicts::new(end),
            is_resumable: !earlier.is_empty(),
        }))
    }

    /// Notes a further subscription, and returns whether the filter must start again for it. That
    /// is needless if the subscription's own filter started at the same offset, and so remembers
    /// the same.
    pub fn join(&self, end: Offset, earlier: &[Offset]) -> bool {
        let mut history = self.0.lock();
        if history.restarts.back() == earlier.last() {
            return false;
        }
        history.is_resumable = false;
        if history.restarts.back() != Some(&end) {
            if history.restarts.len() == MOST_RESTARTS {
                history.restarts.pop_front();
            }
            history.restarts.push_back(end);
        }
        true
    }

    pub fn is_resumable(&self) -> bool {
        self.0.lock().is_resumable
    }

    /// Takes the history of a replay that began at `start` and has reached `end`. False if another
    /// subscription has joined meanwhile, so that the filter has started again.
    pub fn resume(&self, start: Offset, end: Offset) -> bool {
        let mut history = self.0.lock();
        let is_resumable = std::mem::take(&mut history.is_resumable);
        if is_resumable {
            (history.restarts, history.verdicts) = ([start].into(), Verdicts::new(end));
        }
        is_resumable
    }

    /// The verdict on this message is not known yet, so a backlog that has it must be replayed.
    pub fn note_undecided(&self, offset: Offset) {
        self.0.lock().verdicts = Verdicts::new(offset + 1);
    }

    pub fn note_passed(&self, offset: Offset) {
        self.0.lock().verdicts.note(offset, MOST_LIVE_VERDICTS);
    }
}

/// The verdicts of one subscription, or of one watch.
pub(crate) struct Pace {
    /// The filter's restarts before the subscription came to this gateway.
    pub earlier: Vec<Offset>,
    /// The route's history, and the offset from which that history is this subscription's too.
    pub route: Option<(Arc<RoutePace>, Offset)>,
    pub replay: tokio::sync::Mutex<Option<Replay>>,
}

impl Pace {
    pub fn new(earlier: Vec<Offset>, route: Option<(Arc<RoutePace>, Offset)>) -> Arc<Self> {
        Arc::new(Self {
            earlier,
            route,
            replay: tokio::sync::Mutex::default(),
        })
    }

    /// The restarts that the verdicts from `offset` on depend on, to be stored with a session.
    pub fn restarts_from(&self, offset: Offset) -> Vec<Offset> {
        let mut restarts = self.earlier.clone();
        if let Some((route, joined_at)) = &self.route {
            restarts.extend(route.0.lock().restarts.iter().filter(|&at| at >= joined_at));
        }
        let after = restarts.partition_point(|&at| at <= offset);
        let first = after.saturating_sub(1);
        restarts.split_off(first.max(restarts.len().saturating_sub(MOST_RESTARTS)))
    }

    /// The live verdicts within `span`, and the offset from which there are any.
    pub fn live(&self, span: &Range<Offset>) -> (Vec<Offset>, Offset) {
        let Some((route, joined_at)) = &self.route else {
            return (Vec::new(), Offset::MAX);
        };
        let verdicts = &route.0.lock().verdicts;
        let from = verdicts.from.max(*joined_at);
        (
            verdicts.within(from.max(span.start)..span.end).collect(),
            from,
        )
    }
}

/// A private copy of a filter, which is shown the log in order.
pub(crate) struct Replay {
    pub filter: Filter,
    pub next: Offset,
    pub verdicts: Verdicts,
}

impl Replay {
    pub fn new(filter: &Filter, from: Offset) -> Self {
        Self {
            filter: filter.clone(),
            next: from,
            verdicts: Verdicts::new(from),
        }
    }

    pub fn move_to(&mut self, next: Offset, restarts: &[Offset]) {
        if restarts.iter().any(|at| (self.next..next).contains(at)) {
            self.filter.forget();
        }
        self.next = self.next.max(next);
    }
}
