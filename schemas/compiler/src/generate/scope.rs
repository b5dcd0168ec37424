//! Gives each of a schema's names a distinct name in one scope of C, Python or Rust.

use std::collections::{HashMap, HashSet};

pub struct Scope {
    /// Turns a schema's name into one that the language allows.
    spell: fn(&str) -> String,
    /// Words with spaces between them. A name that is one of them gets a `_`.
    reserved: &'static str,
    /// Adds a number, from 2, to a name that is taken.
    numbered: fn(&str, usize) -> String,
    taken: HashSet<String>,
    /// The last number tried for each name, so that many alike do not start over.
    numbers: HashMap<String, usize>,
}

impl Scope {
    pub fn new(
        spell: fn(&str) -> String,
        reserved: &'static str,
        numbered: fn(&str, usize) -> String,
    ) -> Self {
        let (taken, numbers) = Default::default();
        Self {
            spell,
            reserved,
            numbered,
            taken,
            numbers,
        }
    }

    pub fn claim(&mut self, name: &str) -> String {
        let wanted = (self.spell)(name);
        let mut name = wanted.clone();
        if self.is_reserved(&name) {
            name.push('_');
        }
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(wanted.clone()).or_insert(1);
            *number += 1;
            name = (self.numbered)(&wanted, *number);
        }
        name
    }

    /// Names that need no respelling choose first, and so stay as the schema has them.
    pub fn claim_all(&mut self, names: &[impl AsRef<str>]) -> Vec<String> {
        let names = || names.iter().map(AsRef::as_ref);
        let is_kept = |name: &str| {
            (self.spell)(name) == name && !self.is_reserved(name) && self.taken.insert(name.into())
        };
        let kept: Vec<_> = names().map(is_kept).collect();
        let claim = |(name, kept): (&str, bool)| match kept {
            true => name.into(),
            false => self.claim(name),
        };
        names().zip(kept).map(claim).collect()
    }

    fn is_reserved(&self, name: &str) -> bool {
        self.reserved.split(' ').any(|word| word == name)
    }
}
