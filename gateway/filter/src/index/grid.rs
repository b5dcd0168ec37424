//! The content index for the filters on one topic filter.
//!
//! A conjunction is filed under its two most selective ranges, as axes. Each axis is cut into
//! cells, a power of two wide and no narrower than the range, so the conjunction lies in at most
//! four; an equality is a range one key wide. Conjunctions with the same probes and cell widths
//! share a table, in which a message looks up just one cell.

use std::cmp::Reverse;

use foldhash::HashMap;
use slab::Slab;
use smol_str::SmolStr;

use super::cell::{Cell, Entry, within};
use super::plan::{Class, Plan, Range};
use super::probe::{Keys, NO_KEY, Probes};
use super::shrink::shrink;
use crate::subject::Subject;

#[derive(Debug, Default)]
pub(super) struct Grid {
    probes: Probes,
    conjunctions: Slab<Conjunction>,
    /// Tables by a field that they need, so that a message without it never meets them.
    by_field: HashMap<SmolStr, Tables>,
    /// Tables led by `$node` and the like.
    general: Tables,
}

type Tables = HashMap<Axes, HashMap<[u64; 2], Cell>>;
type Axes = [Option<Axis>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Axis {
    probe: u32,
    /// A cell is `2^shift` keys wide.
    shift: u8,
}

#[derive(Debug)]
struct Conjunction {
    filter: u32,
    /// Another conjunction of the same filter.
    next: Option<u32>,
    /// Whether this is the filter's only conjunction, and exact, so that the filter matches where
    /// it holds.
    decisive: bool,
    /// How many of the first terms are axes.
    axes: u8,
    /// Which term goes into the cells as the guard.
    guard: u8,
    terms: Box<[Term]>,
}

#[derive(Clone, Copy, Debug)]
struct Term {
    probe: u32,
    low: u64,
    high: u64,
}

impl Grid {
    /// Files an indexable plan, and gives the handle that removes it: none if it can never hold.
    pub fn insert(&mut self, filter: u32, plan: Plan) -> Option<u32> {
        let decisive = plan.exact && plan.conjunctions.len() == 1;
        plan.conjunctions.into_iter().fold(None, |next, ranges| {
            let (terms, axes, guard) = self.arrange(ranges);
            let conjunction = Conjunction {
                filter,
                next,
                decisive,
                axes,
                guard,
                terms,
            };
            let id = self.conjunctions.insert(conjunction) as u32;
            self.file(id);
            Some(id)
        })
    }

    pub fn remove(&mut self, mut handle: Option<u32>) {
        while let Some(id) = handle {
            let conjunction = self.conjunctions.remove(id as usize);
            self.unfile(id, &conjunction);
            for term in &conjunction.terms {
                self.probes.release(term.probe);
            }
            handle = conjunction.next;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.conjunctions.is_empty()
    }

    /// Each filter that is filed here, once.
    pub fn filters(&self) -> impl Iterator<Item = u32> {
        let firsts = self.conjunctions.iter().filter(|(_, it)| it.next.is_none());
        firsts.map(|(_, conjunction)| conjunction.filter)
    }

    /// Appends the filter of each conjunction that holds, and says whether all were decisive.
    pub fn candidates(&self, subject: &Subject, out: &mut Vec<u32>) -> bool {
        /// Up to this many fields, trying them all beats looking up each field of the message.
        const FEW_FIELDS: usize = 16;
        let mut keys = Keys::new(&self.probes, subject);
        let mut decisive = true;
        let mut confirm = |id: u32, keys: &mut Keys| {
            let conjunction = &self.conjunctions[id as usize];
            let holds = |term: &Term| within(keys.get(term.probe), term.low, term.high);
            if conjunction.terms.iter().all(holds) {
                out.push(conjunction.filter);
                decisive &= conjunction.decisive;
            }
        };
        let mut search = |tables: &Tables| {
            for (axes, cells) in tables {
                if let Some(cell) = locate(axes, &mut keys).and_then(|place| cells.get(&place)) {
                    cell.visit(&mut keys, &mut confirm);
                }
            }
        };
        search(&self.general);
        if self.by_field.len() <= FEW_FIELDS || self.by_field.len() <= subject.field_count() {
            self.by_field.values().for_each(search);
        } else {
            let names = (0..).map_while(|index| subject.field_name(index));
            names
                .filter_map(|name| self.by_field.get(name))
                .for_each(search);
        }
        decisive
    }

    /// Orders the terms as axes, guard, then the rest, cheapest first.
    fn arrange(&mut self, ranges: Vec<Range>) -> (Box<[Term]>, u8, u8) {
        let rank = |range: Range| {
            let (class, low, high) = (range.class(), range.low, range.high);
            let probe = self.probes.acquire(range.probe);
            let narrowness = match class {
                Class::Equality | Class::Bounded => self.probes.narrowness(probe, low, high),
                _ => 0,
            };
            (class, Reverse(narrowness), Term { probe, low, high })
        };
        let mut ranked: Vec<_> = ranges.into_iter().map(rank).collect();
        ranked.sort_by_key(|&(class, narrowness, term)| (class, narrowness, term.probe));
        // A threshold covers too much of any axis; it does its work as the guard.
        let on_axis = |class| matches!(class, Class::Equality | Class::Bounded | Class::Coarse);
        let mut axes = 0;
        while axes < 2
            && let Some(at) = ranked[axes..].iter().position(|term| on_axis(term.0))
        {
            ranked[axes..=axes + at].rotate_right(1);
            axes += 1;
        }
        // One order for each pair of probes halves the number of tables.
        ranked[..axes].sort_by_key(|term| term.2.probe);
        let guard = match ranked.get(axes) {
            Some(term) if term.0 != Class::Unindexable => axes,
            _ => 0,
        };
        (
            ranked.iter().map(|term| term.2).collect(),
            axes as u8,
            guard as u8,
        )
    }

    fn file(&mut self, id: u32) {
        let conjunction = &self.conjunctions[id as usize];
        let tables = match self.probes.path(conjunction.terms[0].probe).field() {
            Some((name, _)) => self.by_field.entry(name.clone()).or_default(),
            None => &mut self.general,
        };
        let cells = tables.entry(conjunction.axes()).or_default();
        for place in conjunction.places() {
            cells
                .entry(place)
                .or_default()
                .insert(conjunction.entry(id));
        }
    }

    fn unfile(&mut self, id: u32, conjunction: &Conjunction) {
        let Some((name, _)) = self.probes.path(conjunction.terms[0].probe).field() else {
            return conjunction.leave(id, &mut self.general);
        };
        let tables = self.by_field.get_mut(name).expect("it was filed here");
        conjunction.leave(id, tables);
        if tables.is_empty() {
            self.by_field.remove(name);
            shrink(&mut self.by_field);
        }
    }
}

/// The cell that the message falls in; `None` when it lacks a value for an axis.
fn locate(axes: &Axes, keys: &mut Keys) -> Option<[u64; 2]> {
    let mut along = |axis: Option<Axis>| match axis {
        None => Some(0),
        Some(axis) => Some(keys.get(axis.probe))
            .filter(|&key| key != NO_KEY)
            .map(|key| key >> axis.shift),
    };
    Some([along(axes[0])?, along(axes[1])?])
}

impl Conjunction {
    fn axis_terms(&self) -> [Option<&Term>; 2] {
        [0, 1].map(|at| self.terms[..usize::from(self.axes)].get(at))
    }

    fn axes(&self) -> Axes {
        self.axis_terms().map(|term| {
            term.map(|term| Axis {
                probe: term.probe,
                shift: term.shift(),
            })
        })
    }

    fn places(&self) -> impl Iterator<Item = [u64; 2]> {
        let cells = |term: &Term| term.low >> term.shift()..=term.high >> term.shift();
        let [across, down] = self.axis_terms().map(|term| term.map_or(0..=0, cells));
        across.flat_map(move |x| down.clone().map(move |y| [x, y]))
    }

    fn entry(&self, conjunction: u32) -> Entry {
        let Term { probe, low, high } = self.terms[usize::from(self.guard)];
        Entry {
            conjunction,
            probe,
            low,
            high,
        }
    }

    fn leave(&self, id: u32, tables: &mut Tables) {
        let cells = tables.get_mut(&self.axes()).expect("it was filed here");
        for place in self.places() {
            if cells
                .get_mut(&place)
                .is_some_and(|cell| cell.remove(self.entry(id)))
            {
                cells.remove(&place);
            }
        }
        shrink(cells);
        if cells.is_empty() {
            tables.remove(&self.axes());
            shrink(tables);
        }
    }
}

impl Term {
    fn shift(&self) -> u8 {
        (u64::BITS - (self.high - self.low).leading_zeros()).min(63) as u8
    }
}
