//! A trie of topic filters. A branch is freed with its last leaf.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::shrink::shrink;
use crate::topic::split_level;

#[derive(Debug, Default)]
pub(super) struct Trie<T> {
    /// For the filter that ends here.
    here: Option<Box<T>>,
    /// For the filter that goes on with `#`.
    below: Option<Box<T>>,
    any: Option<Box<Self>>,
    named: HashMap<SmolStr, Box<Self>>,
}

impl<T: Default> Trie<T> {
    /// The filter's leaf, made if need be.
    pub fn leaf(&mut self, filter: &str) -> &mut T {
        let mut node = self;
        for level in crate::topic::levels(filter) {
            node = match level {
                "#" => return node.below.get_or_insert_default(),
                "+" => node.any.get_or_insert_default(),
                name => node.named.entry(name.into()).or_default(),
            };
        }
        node.here.get_or_insert_default()
    }

    /// The filter's leaf, if it has one.
    pub fn get(&self, filter: &str) -> Option<&T> {
        let mut node = self;
        for level in crate::topic::levels(filter) {
            node = match level {
                "#" => return node.below.as_deref(),
                "+" => node.any.as_ref()?,
                name => node.named.get(name)?,
            };
        }
        node.here.as_deref()
    }

    /// Drops the filter's leaf.
    pub fn remove(&mut self, filter: &str) {
        self.remove_below(Some(filter));
    }

    /// Says whether this node is left empty.
    fn remove_below(&mut self, filter: Option<&str>) -> bool {
        match filter.map(split_level) {
            None => self.here = None,
            Some(("#", _)) => self.below = None,
            Some(("+", rest)) => drop(self.any.take_if(|child| child.remove_below(rest))),
            Some((name, rest)) => {
                if self
                    .named
                    .get_mut(name)
                    .is_some_and(|child| child.remove_below(rest))
                {
                    self.named.remove(name);
                    shrink(&mut self.named);
                }
            }
        }
        self.here.is_none() && self.below.is_none() && self.any.is_none() && self.named.is_empty()
    }

    /// Calls `found` with the leaf of each filter that matches `topic`.
    pub fn visit(&self, topic: &str, found: &mut impl FnMut(&T)) {
        if !topic.starts_with('$') {
            return self.visit_below(Some(topic), found);
        }
        let (level, rest) = split_level(topic);
        if let Some(child) = self.named.get(level) {
            child.visit_below(rest, found);
        }
    }

    fn visit_below(&self, topic: Option<&str>, found: &mut impl FnMut(&T)) {
        if let Some(leaf) = &self.below {
            found(leaf);
        }
        let Some((level, rest)) = topic.map(split_level) else {
            if let Some(leaf) = &self.here {
                found(leaf);
            }
            return;
        };
        if let Some(child) = &self.any {
            child.visit_below(rest, found);
        }
        if let Some(child) = self.named.get(level) {
            child.visit_below(rest, found);
        }
    }
}
