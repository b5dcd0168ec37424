//! Finds the changed keys that a reload cannot apply, so that its answer can name them.

use std::collections::{BTreeMap, BTreeSet};

use pith_access::tls::TlsConfig;
use serde_json::Value;

use super::Config;

/// The keys that the file and the variables set, by names such as `limits.connections`. A list or
/// a table inside a table counts as one key.
#[derive(Debug, Clone, Default)]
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

    /// Forgets a key that a flag overrides, since a change to it has no effect.
    pub(super) fn forget(&mut self, key: &str) {
        self.0.remove(key);
    }

    fn changed_in<'a>(&'a self, new: &'a Self, table: &str) -> Vec<&'a str> {
        let keys: BTreeSet<_> = self.0.keys().chain(new.0.keys()).collect();
        (keys.into_iter().map(String::as_str))
            .filter(|key| key.split_once('.').is_some_and(|(it, _)| it == table))
            .filter(|&key| self.0.get(key) != new.0.get(key))
            .collect()
    }
}

impl Config {
    /// The keys in which `new` differs from this running configuration, and which take a restart.
    /// `written` is what each of the two was read from.
    pub fn waiting_keys(&self, mut new: Self, written: [&Written; 2]) -> Vec<String> {
        let old = self;
        for (old, new) in old.mqtt.listener.iter().zip(&mut new.mqtt.listener) {
            ignore_renewal(&old.tls, &mut new.tls);
        }
        for (old, new) in old.compact.listener.iter().zip(&mut new.compact.listener) {
            ignore_renewal(&old.tls, &mut new.tls);
        }
        ignore_renewal(&old.tier.tls, &mut new.tier.tls);
        ignore_renewal(&old.http.tls, &mut new.http.tls);
        let is_renewal = |key: &str| match key {
            "mqtt.listener" => old.mqtt.listener == new.mqtt.listener,
            "compact.listener" => old.compact.listener == new.compact.listener,
            "tier.tls" => old.tier.tls == new.tier.tls,
            "http.tls" => old.http.tls == new.http.tls,
            _ => false,
        };
        let changes = [
            ("data", old.data() != new.data()),
            ("name", old.name != new.name),
            ("bridge", old.bridge != new.bridge),
            ("tier", old.tier != new.tier),
            ("log.format", old.log.format != new.log.format),
            ("mqtt", old.mqtt != new.mqtt),
            ("compact", old.compact != new.compact),
            ("mavlink", old.mavlink != new.mavlink),
            ("http", old.http != new.http),
            ("store", old.store != new.store),
            ("cluster", old.cluster != new.cluster),
            ("limits", old.limits != new.limits),
        ];
        let mut waiting = Vec::new();
        for (name, _) in changes.into_iter().filter(|&(_, has_changed)| has_changed) {
            let mut keys = written[0].changed_in(written[1], name);
            keys.retain(|key| !is_renewal(key));
            if keys.is_empty() {
                keys.push(name);
            }
            waiting.extend(keys.into_iter().map(String::from));
        }
        waiting
    }
}

/// A reload applies every change to a listener's `tls` except adding it, removing it, and no
/// longer requiring client certificates.
fn ignore_renewal(old: &Option<TlsConfig>, new: &mut Option<TlsConfig>) {
    if let (Some(old), Some(new)) = (old, new)
        && (new.require_client_cert || !old.require_client_cert)
    {
        new.clone_from(old);
    }
}
