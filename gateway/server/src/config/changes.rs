//! Finds the changed keys that a reload cannot apply, so that its answer can name them.

use std::collections::{BTreeMap, BTreeSet};

use pith_plugin::{Declaration, Reloads};
use serde_json::Value;

/// The keys that the file, the variables and the flags set, by names such as `limits.connections`.
/// A list or a table inside a table counts as one key.
#[derive(Debug, Default)]
pub struct Written(BTreeMap<String, Value>);

impl Written {
    pub(super) fn new(top: BTreeMap<String, Value>) -> Self {
        let mut keys = BTreeMap::new();
        for (name, value) in top {
            match value {
                Value::Object(table) => {
                    keys.extend((table.into_iter()).map(|(key, it)| (format!("{name}.{key}"), it)));
                }
                value => drop(keys.insert(name, value)),
            }
        }
        Self(keys)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The keys that wait for a restart, of a table that is known to have changed in `new`.
    pub(super) fn waiting(&self, new: &Self, table: &str, declared: &Declaration) -> Vec<String> {
        let applied = match declared.reloads {
            Reloads::Everything => return Vec::new(),
            Reloads::Keys(keys) => keys,
            Reloads::Nothing => &[],
        };
        let (prefix, mut is_explained) = (format!("{table}."), false);
        let mut waiting = Vec::new();
        for key in BTreeSet::from_iter(self.0.keys().chain(new.0.keys())) {
            let (old, new) = (self.0.get(key), new.0.get(key));
            let Some(name) = key.strip_prefix(&prefix).filter(|_| old != new) else {
                continue;
            };
            is_explained = true;
            let holds_tls = declared.endpoints.iter().any(|it| it.key == name);
            let is_renewal = holds_tls && old.zip(new).is_some_and(|(a, b)| is_renewal(a, b));
            if !is_renewal && !applied.contains(&name) {
                waiting.push(key.clone());
            }
        }
        waiting.extend((!is_explained).then(|| table.into()));
        waiting
    }
}

/// Whether a `tls` table, or a list of listeners, differs only in what a reload applies. That is
/// every change to `tls` except adding it, removing it, and no longer requiring client certificates.
fn is_renewal(old: &Value, new: &Value) -> bool {
    let (Value::Array(old), Value::Array(new)) = (old, new) else {
        // A variable gives the text, and the file a boolean.
        let requires = |tls: &Value| {
            let value = &tls["require_client_cert"];
            *value == true || *value == "true"
        };
        return old.is_object() == new.is_object() && (requires(new) || !requires(old));
    };
    let split = |listener: &Value| {
        let mut keys = listener.as_object().cloned().unwrap_or_default();
        (keys.remove("tls").unwrap_or_default(), keys)
    };
    let mut pairs = old.iter().map(split).zip(new.iter().map(split));
    old.len() == new.len() && pairs.all(|(old, new)| old.1 == new.1 && is_renewal(&old.0, &new.0))
}
