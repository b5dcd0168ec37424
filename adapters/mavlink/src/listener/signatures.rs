//! Checks signatures, and keeps each system's timestamps in the store, so that neither a restart
//! nor another gateway of the cluster takes a packet a second time.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use pith_plugin::{Change, Context, Key, Publisher, Space};
use tokio::time::timeout;

use crate::{Packet, SignatureError, SigningKey, Timestamps};

/// The least time between two writes, which is also what a crash may forget.
const SAVE_EVERY_MS: u64 = 100;
/// A system that has been silent for this long may have been at another gateway.
const SILENCE_MS: u64 = 1_000;
/// Telemetry does not wait long for a store that is out of reach.
const READ_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct System {
    timestamps: Timestamps,
    /// When the system was last heard or read from the store. `None` until it has been read.
    current_ms: Option<u64>,
    is_unsaved: bool,
}

pub struct Signatures {
    key: SigningKey,
    /// The prefix of the stored names. It has the key's fingerprint, so a new key has no timestamps.
    prefix: String,
    systems: BTreeMap<u8, System>,
    saved_ms: u64,
}

impl Signatures {
    pub fn load(path: &Path) -> Result<Self, String> {
        let wrong = |problem: &dyn std::fmt::Display| {
            format!("`mavlink.signing_key_file`: {}: {problem}", path.display())
        };
        let file = fs::read(path).map_err(|error| wrong(&error))?;
        let key = SigningKey::parse(&file)
            .ok_or_else(|| wrong(&"write the key as 64 hexadecimal digits, or as its 32 bytes"))?;
        Ok(Self {
            prefix: format!("$mavlink/{}/", key.fingerprint()),
            key,
            systems: BTreeMap::new(),
            saved_ms: 0,
        })
    }

    pub async fn check(
        &mut self,
        context: &Context,
        network: u16,
        packet: &Packet<'_>,
        now_ms: u64,
    ) -> Result<(), SignatureError> {
        let (stamp, id) = (self.key.verify(packet)?, packet.header.system);
        let system = self.systems.entry(id).or_default();
        let may_have_moved = |at_ms| now_ms >= at_ms + SILENCE_MS;
        if system.current_ms.is_none_or(may_have_moved) {
            let stored = context.state().get(stored_key(&self.prefix, network, id));
            if let Ok(Ok(Some(stored))) = timeout(READ_PATIENCE, stored).await {
                system.timestamps.merge(&stored);
            }
            system.current_ms = Some(now_ms);
        }
        system.timestamps.accept(stamp)?;
        (system.current_ms, system.is_unsaved) = (Some(now_ms), true);
        Ok(())
    }

    /// Adds the new timestamps to the publisher's batch, unless the last were written just now.
    pub fn save_if_due(&mut self, network: u16, now_ms: u64, publisher: &mut Publisher) {
        if now_ms >= self.saved_ms + SAVE_EVERY_MS && self.save(network, publisher) {
            self.saved_ms = now_ms;
        }
    }

    /// Returns whether there was anything to write.
    pub fn save(&mut self, network: u16, publisher: &mut Publisher) -> bool {
        let mut has_any = false;
        for (&id, system) in self.systems.iter_mut().filter(|(_, it)| it.is_unsaved) {
            let key = stored_key(&self.prefix, network, id);
            publisher.record_behind(Change::Put(key, system.timestamps.to_bytes().into()));
            (system.is_unsaved, has_any) = (false, true);
        }
        has_any
    }

    /// When [`Self::save_if_due`] must be called, even if no packet comes.
    pub fn save_in(&self) -> Option<Duration> {
        let has_any = self.systems.values().any(|system| system.is_unsaved);
        has_any.then_some(Duration::from_millis(SAVE_EVERY_MS))
    }
}

fn stored_key(prefix: &str, network: u16, system: u8) -> Key {
    Space::Relay.key(format!("{prefix}{network}/{system}"))
}
