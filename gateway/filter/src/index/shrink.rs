//! Gives memory back once one of the index's hash tables is mostly empty, which also keeps walking
//! that table cheap.

use std::hash::Hash;

use foldhash::HashMap;

pub(super) fn shrink<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    if table.len() * 4 <= table.capacity() {
        table.shrink_to(table.len() * 2);
    }
}
