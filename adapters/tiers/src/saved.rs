//! What the tiers keep in the store besides their sessions. All of its keys and encodings are here.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use crc::{CRC_64_XZ, Crc};
use foldhash::HashMap;
use pith_clock::{steady_ms, wall_ms};
use pith_plugin::{Change, Context, Key, Name, Space, State, StoreError};

use crate::{
    frame::Interests,
    router::{Flow, Mark},
};

const OWN: &[u8] = b"$tier";
const MARK: &[u8] = b"$mark/";
const VERSION: &[u8] = b"$wants/";
const RETAINED: &[u8] = b"$retained/";
const INTEREST: &[u8] = b"$interest/";
/// A clock that is set past the year 2100 must leave the count of starts room to rise.
const LAST_CLOCK_S: u64 = 4_102_444_800;
pub static DIGEST: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);

/// The id of a gateway's store, and the version of that gateway's filters.
pub type Version = (u32, u64);

#[derive(Default)]
pub struct Saved {
    /// This gateway's own, still without filters, at a version above all that earlier starts used.
    pub own: Interests,
    pub marks: BTreeMap<Flow, Mark>,
    pub versions: BTreeMap<Name, Version>,
    /// By a digest of its topic, a digest of the last retained message that came by the tiers.
    pub retained: HashMap<u64, u64>,
    /// The filters that a cluster last asked for.
    pub filters: BTreeSet<String>,
}

impl Saved {
    pub async fn load(context: &Context) -> Result<Self, StoreError> {
        let mut saved = Self::default();
        saved.own.store = fastrand::u32(..);
        for (key, value) in context.state().scan(Space::Relay).await? {
            saved.read(&key, &value);
        }
        // The upper half of the version counts starts, and so rises whatever the clocks do. The
        // time is its floor, so that a restored backup still gets a version above those it has used
        // since.
        let now_s = (wall_ms().max(steady_ms()) / 1000).min(LAST_CLOCK_S);
        saved.own.version = ((saved.own.version >> 32) + 1).max(now_s) << 32;
        let mut publisher = context.publisher();
        let own = (saved.own.store, saved.own.version);
        publisher.record(put_version(key(OWN, &[]), own));
        publisher.flush().await.await?;
        Ok(saved)
    }

    fn read(&mut self, key: &[u8], mut value: &[u8]) -> Option<()> {
        let name = |bytes| Name::new(str::from_utf8(bytes).ok()?).ok();
        if key.starts_with(INTEREST) {
            self.filters.insert(str::from_utf8(value).ok()?.into());
            return Some(());
        }
        if let Some(topic) = key.strip_prefix(RETAINED) {
            let topic = u64::from_be_bytes(*topic.first_chunk()?);
            self.retained.insert(topic, value.try_get_u64().ok()?);
            return Some(());
        }
        let (store, number) = (value.try_get_u32().ok()?, value.try_get_u64().ok()?);
        if key == OWN {
            (self.own.store, self.own.version) = (store, number);
        } else if let Some([lane, source @ ..]) = key.strip_prefix(MARK) {
            let mark = Mark {
                store,
                offset: number,
                latest_ms: value.try_get_u64().ok()?,
                epoch: value.try_get_u32().unwrap_or(0),
            };
            self.marks.insert((name(source)?, *lane), mark);
        } else {
            self.versions
                .insert(name(key.strip_prefix(VERSION)?)?, (store, number));
        }
        Some(())
    }
}

fn key(prefix: &[u8], rest: &[u8]) -> Key {
    Space::Relay.key([prefix, rest].concat())
}

fn put_version(key: Key, (store, version): Version) -> Change {
    let value = [&store.to_be_bytes()[..], &version.to_be_bytes()].concat();
    Change::Put(key, value.into())
}

/// Whether the store's gateway has ever been in the tiers.
pub async fn exists(store: &dyn State) -> Result<bool, StoreError> {
    Ok(store.get(key(OWN, &[])).await?.is_some())
}

pub fn version(gateway: &Name, version: Option<Version>) -> Change {
    let key = key(VERSION, gateway.as_bytes());
    match version {
        Some(version) => put_version(key, version),
        None => Change::Delete(key),
    }
}

pub fn mark((source, lane): &Flow, mark: &Mark) -> Change {
    let mut value = Vec::new();
    value.put_u32(mark.store);
    value.put_u64(mark.offset);
    value.put_u64(mark.latest_ms);
    value.put_u32(mark.epoch);
    let flow = [&[*lane], source.as_bytes()].concat();
    Change::Put(key(MARK, &flow), value.into())
}

/// The key holds a digest of the filter, which may itself be too long for a key.
pub fn interest(filter: &str) -> Key {
    key(INTEREST, &DIGEST.checksum(filter.as_bytes()).to_be_bytes())
}

pub fn retained(topic: u64, digest: Option<u64>) -> Change {
    let key = key(RETAINED, &topic.to_be_bytes());
    match digest {
        Some(digest) => Change::Put(key, digest.to_be_bytes().to_vec().into()),
        None => Change::Delete(key),
    }
}
