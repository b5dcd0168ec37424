//! Tells a back end's retry from a new uplink, and a command that the log repeats from a new one.
//!
//! A device has [`PAGES`] short lists of digests, and each message belongs to one of them. So a
//! message rewrites little, and nothing needs sweeping: a list drops its old entries as it changes.

use ring::digest::{Context, SHA256};

pub const PAGES: u8 = 16;
const PAGE_ENTRIES: usize = 256;
/// RockBLOCK retries for about six days.
const WINDOW_S: u64 = 7 * 24 * 3600;
/// A device that resets its counter can send the very same uplink again, but not this soon.
const SAME_TIME_S: u64 = 10;

/// Names one message of a device.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Fingerprint {
    #[prost(fixed64, tag = "1")]
    digest: u64,
    /// The message's own time, which a repeat shares.
    #[prost(uint64, tag = "2")]
    time_s: u64,
    /// When it was first seen, on the steady clock.
    #[prost(uint64, tag = "3")]
    seen_s: u64,
}

impl Fingerprint {
    pub fn new(parts: &[&[u8]], time_ms: Option<u64>, now_ms: u64) -> Self {
        let mut sum = Context::new(&SHA256);
        for part in parts {
            sum.update(&(part.len() as u64).to_le_bytes());
            sum.update(part);
        }
        let sum = sum.finish();
        Self {
            digest: (sum.as_ref().first_chunk()).map_or(0, |bytes| u64::from_le_bytes(*bytes)),
            time_s: time_ms.unwrap_or(0) / 1000,
            seen_s: now_ms / 1000,
        }
    }

    pub fn page(self) -> u8 {
        self.digest as u8 % PAGES
    }

    /// The same for each retry of a post.
    pub fn idempotency_key(self) -> Vec<u8> {
        [self.digest, self.time_s].map(u64::to_le_bytes).concat()
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Page {
    /// Oldest first.
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Fingerprint>,
}

impl Page {
    /// Remembers a message, and says whether it is new.
    pub fn insert(&mut self, new: Fingerprint) -> bool {
        let is_same = |old: &Fingerprint| {
            old.digest == new.digest && old.time_s.abs_diff(new.time_s) <= SAME_TIME_S
        };
        if self.entries.iter().any(is_same) {
            return false;
        }
        (self.entries).retain(|old| new.seen_s.saturating_sub(old.seen_s) <= WINDOW_S);
        if self.entries.len() >= PAGE_ENTRIES {
            self.entries.remove(0);
        }
        self.entries.push(new);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uplink(counter: u32, now_s: u64) -> Fingerprint {
        Fingerprint::new(&[&counter.to_le_bytes()], Some(5000), now_s * 1000)
    }

    #[test]
    fn the_last_three_thousand_messages_are_known_and_the_pages_stay_short() {
        let mut pages = vec![Page::default(); PAGES.into()];
        let mut insert = |it: Fingerprint| pages[usize::from(it.page())].insert(it);
        assert!((0..10_000).all(|counter| insert(uplink(counter, 0))));
        assert!(!(7000..10_000).any(|counter| insert(uplink(counter, WINDOW_S))));
        assert!(pages.iter().all(|it| it.entries.len() == PAGE_ENTRIES));
        pages[0].insert(uplink(10_000, WINDOW_S + 1));
        assert_eq!(pages[0].entries.len(), 1);
    }
}
