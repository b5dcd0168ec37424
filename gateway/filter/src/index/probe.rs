//! Probes: each turns one aspect of a message into a `u64` key.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::shrink::shrink;
use crate::condition::Cost;
use crate::filter::passes;
use crate::language::{Path, Predicate};
use crate::subject::Subject;
use crate::value::Value;

/// The key of a value that is null, missing or of another type. No range includes it.
pub(super) const NO_KEY: u64 = 0;
pub(super) const LEAST_KEY: u64 = 1;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Probe {
    pub path: Path,
    pub aspect: Aspect,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Aspect {
    Number,
    Time,
    /// A hash, so good for equality alone.
    Text,
    Bool,
    /// The outcome of a test that no range of keys can express.
    Passes(Predicate),
}

impl Probe {
    /// [`NO_KEY`] too if the subject cannot afford the key, which it then notes.
    fn key(&self, subject: &Subject) -> u64 {
        let value = || subject.value(&self.path);
        let key = match &self.aspect {
            Aspect::Number => value().number().map(|number| number.key()),
            Aspect::Time => value().time().map(|seconds| seconds.key()),
            Aspect::Text => (value().text())
                .filter(|text| subject.affords(text.len() as u64 / 4))
                .map(text_key),
            Aspect::Bool => match value() {
                Value::Bool(value) => Some(bool_key(value)),
                _ => None,
            },
            Aspect::Passes(predicate) => subject
                .affords(Cost::of(predicate).at(subject.bytes))
                .then(|| bool_key(passes(&self.path, predicate, subject))),
        };
        key.unwrap_or(NO_KEY)
    }
}

pub(super) fn text_key(text: &str) -> u64 {
    foldhash::fast::FixedState::default()
        .hash_one(text)
        .max(LEAST_KEY)
}

pub(super) fn bool_key(value: bool) -> u64 {
    LEAST_KEY + u64::from(value)
}

/// The distinct probes of one grid, numbered, and each dropped with its last user.
#[derive(Debug, Default)]
pub(super) struct Probes {
    ids: HashMap<Arc<Probe>, u32>,
    entries: Slab<Entry>,
}

#[derive(Debug)]
struct Entry {
    probe: Arc<Probe>,
    users: usize,
    /// The extent of all the ranges that filters ask of the probe. It stands in for that of its
    /// values.
    low: u64,
    high: u64,
}

impl Probes {
    pub fn acquire(&mut self, probe: Arc<Probe>) -> u32 {
        let id = *self.ids.entry(probe).or_insert_with_key(|probe| {
            let entry = Entry {
                probe: probe.clone(),
                users: 0,
                low: u64::MAX,
                high: 0,
            };
            self.entries.insert(entry) as u32
        });
        self.entries[id as usize].users += 1;
        id
    }

    pub fn release(&mut self, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.users -= 1;
        if entry.users == 0 {
            self.ids.remove(&self.entries.remove(id as usize).probe);
            shrink(&mut self.ids);
        }
    }

    pub fn path(&self, id: u32) -> &Path {
        &self.entries[id as usize].probe.path
    }

    /// Notes a range, and says roughly how many times it halves the extent of the probe. Unlike
    /// widths, that can be compared between fields with different units.
    pub fn narrowness(&mut self, id: u32, low: u64, high: u64) -> u32 {
        let entry = &mut self.entries[id as usize];
        entry.low = entry.low.min(low);
        entry.high = entry.high.max(high);
        ((entry.high - entry.low + 1) / (high - low + 1)).ilog2()
    }
}

const CACHED_KEYS: usize = 64;

/// One message's keys, each worked out when first asked for and then shared by all filters.
/// It lives on the stack, so two probes whose numbers are 64 apart share a place.
pub(super) struct Keys<'a, 's> {
    probes: &'a Probes,
    subject: &'a Subject<'s>,
    ids: [u32; CACHED_KEYS],
    keys: [u64; CACHED_KEYS],
}

impl<'a, 's> Keys<'a, 's> {
    pub fn new(probes: &'a Probes, subject: &'a Subject<'s>) -> Self {
        Self {
            probes,
            subject,
            ids: [u32::MAX; CACHED_KEYS],
            keys: [NO_KEY; CACHED_KEYS],
        }
    }

    #[inline]
    pub fn get(&mut self, id: u32) -> u64 {
        let place = id as usize % CACHED_KEYS;
        if self.ids[place] != id {
            self.ids[place] = id;
            self.keys[place] = self.probes.entries[id as usize].probe.key(self.subject);
        }
        self.keys[place]
    }
}
