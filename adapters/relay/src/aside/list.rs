//! One list of messages that are set aside. The messages are in the store, and memory holds an
//! index of them. Changes are gathered, and stored in one write with a publisher's batch, so that
//! a crash neither loses a message nor repeats one.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    mem,
};

use bytes::Bytes;
use foldhash::{HashMap, HashSet, fast::RandomState};
use metrics::{Counter, Gauge, counter, gauge};
use pith_plugin::{Change, Context, Dropped, Key, Publisher, Space, StoreError};
use prost::Message as _;

use super::{Cause, Record, State, Step, rounds::Round};
use crate::{Kind, backlog::LANES, stored};

const MAX_BYTES: usize = 256 << 20;
/// What a message counts for against [`MAX_BYTES`], besides its record.
const OVERHEAD_BYTES: usize = 128;
/// Ends the key of a message's [`State`].
const STATE: &[u8] = b"s";

/// The prefix of the keys of all messages that one link has set aside.
pub fn prefix(owner: &str) -> String {
    format!("$aside/{owner}/")
}

/// How many messages this many keys hold. Each message has a record and a state.
pub fn count(keys: usize) -> u64 {
    keys as u64 / 2
}

/// The link that a list belongs to.
#[derive(Clone)]
pub struct Owner {
    pub context: Context,
    pub name: String,
    /// The labels of its metrics.
    pub kind: Kind,
    pub link: String,
    pub max_messages: u64,
}

/// The list is full, and the message must wait where it is.
#[derive(Debug, thiserror::Error)]
#[error("a quota is exceeded, and no more messages can be set aside")]
pub struct Full;

/// What memory holds of a message.
pub(super) struct Entry {
    pub state: State,
    pub bytes: usize,
    /// Digests of the topic, and of the topic with the gateways that the message came through.
    pub topic: u64,
    pub flow: u64,
    pub lane: usize,
    pub place: Option<(u64, u64)>,
    pub expires_ms: Option<u64>,
    pub is_due: bool,
    pub disconnects: u32,
}

pub struct Aside {
    pub(super) owner: Owner,
    direction: &'static str,
    /// Each message has a number, and the numbers rise, so the oldest is first.
    pub(super) entries: BTreeMap<u64, Entry>,
    next_number: u64,
    bytes: usize,
    /// The messages that may be dropped to make room.
    sheddable: BTreeSet<u64>,
    /// For each topic, the message that is still to be retained.
    retained: HashMap<u64, u64>,
    places: HashSet<(u64, u64)>,
    pub(super) round: Round,
    hasher: RandomState,
    changes: Vec<Change>,
    /// A write has failed, so memory may differ from the store.
    is_stale: bool,
    gauge: Gauge,
    shed: Counter,
}

impl Aside {
    /// Reads the list from the store, and makes all of its messages due.
    pub async fn open(owner: Owner, direction: &'static str) -> Result<Self, StoreError> {
        let (kind, link) = (owner.kind.name(), owner.link.clone());
        let mut aside = Self {
            gauge: gauge!("pith_link_set_aside", "kind" => kind, "link" => link.clone(), "direction" => direction),
            shed: counter!("pith_link_shed_total", "kind" => kind, "link" => link),
            owner,
            direction,
            entries: BTreeMap::new(),
            next_number: 0,
            bytes: 0,
            sheddable: BTreeSet::new(),
            retained: HashMap::default(),
            places: HashSet::default(),
            round: Round::default(),
            hasher: RandomState::default(),
            changes: Vec::new(),
            is_stale: false,
        };
        let found = stored::scan(&aside.owner.context, &aside.prefix()).await?;
        for (name, value) in &found {
            let Ok(number) = name[..].try_into().map(u64::from_be_bytes) else {
                continue;
            };
            let state = found.get(&[name, STATE].concat()[..]);
            let state = state.and_then(|bytes| State::from_bytes(bytes));
            match Record::decode(value.clone()).ok().zip(state) {
                Some((record, state)) => aside.index(number, &record, state),
                None => aside.erase_unreadable(number),
            }
            aside.next_number = number.saturating_add(1);
        }
        aside.begin_round(&Cause::ALL);
        aside.gauge.set(aside.entries.len() as f64);
        Ok(aside)
    }

    /// Reads the list again if a write has failed.
    pub async fn recover(&mut self) -> Result<(), StoreError> {
        if self.is_stale {
            *self = Self::open(self.owner.clone(), self.direction).await?;
        }
        Ok(())
    }

    /// Stores the changes so far in one write with the publisher's batch, and waits for its sync.
    pub async fn commit(&mut self, publisher: &mut Publisher) -> Result<(), StoreError> {
        let was_stale = self.is_stale;
        self.is_stale |= !self.changes.is_empty();
        (mem::take(&mut self.changes).into_iter()).for_each(|change| publisher.record(change));
        publisher.flush().await.await?;
        self.is_stale = was_stale;
        self.gauge.set(self.entries.len() as f64);
        Ok(())
    }

    /// Gives up the changes so far, because the batch that they go with will not be stored.
    pub fn roll_back(&mut self) {
        self.is_stale |= !mem::take(&mut self.changes).is_empty();
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_room(&self, messages: usize, bytes: usize) -> bool {
        (self.entries.len() + messages) as u64 <= self.owner.max_messages
            && self.bytes + bytes + messages * OVERHEAD_BYTES <= MAX_BYTES
    }

    /// Whether the message at this [`Record::place`] is here. After a crash, its lane may still
    /// have it too.
    pub fn holds(&self, place: (u64, u64)) -> bool {
        self.places.contains(&place)
    }

    /// A full list sheds its oldest messages, except those that wait for a quota: their receiver
    /// will take them in time, so their sender is held back instead.
    pub fn add(&mut self, record: &Record, retain: bool, cause: Cause) -> Result<(), Full> {
        let (number, bytes) = (self.next_number, record.encoded_len());
        let key = self.key(number, &[]);
        let most = (self.owner.context.state().max_record_bytes()).min(MAX_BYTES);
        if bytes + key.name.len() + OVERHEAD_BYTES > most {
            Dropped::TooLarge.count(1);
            return Ok(());
        }
        while !self.has_room(1, bytes) {
            if cause == Cause::Quota {
                return Err(Full);
            }
            self.shed.increment(1);
            Dropped::Backlog.count(1);
            match self.sheddable.first() {
                Some(&oldest) => self.remove(oldest),
                None => return Ok(()),
            }
        }
        if retain {
            self.supersede(&record.topic);
        }
        let state = State {
            cause,
            retain,
            step: Step::Waiting,
        };
        self.next_number += 1;
        self.changes.extend([
            Change::Put(key, record.encode_to_vec().into()),
            Change::Put(self.key(number, STATE), state.to_bytes()),
        ]);
        self.index(number, record, state);
        Ok(())
    }

    /// Reads a message from the store. One that is missing or damaged is dropped, and gives `None`.
    pub async fn read(&mut self, number: u64) -> Result<Option<(Record, State)>, StoreError> {
        let key = self.key(number, &[]);
        let value = self.owner.context.state().get(key).await?;
        let record = value.and_then(|value: Bytes| Record::decode(value).ok());
        if record.is_none() {
            self.remove(number);
            Dropped::Store.count(1);
        }
        Ok(record.zip(self.entries.get(&number).map(|entry| entry.state)))
    }

    pub fn remove(&mut self, number: u64) {
        if let Some(entry) = self.entries.remove(&number) {
            self.bytes -= entry.bytes;
            self.sheddable.remove(&number);
            if entry.state.retain {
                self.retained.remove(&entry.topic);
            }
            if let Some(place) = entry.place {
                self.places.remove(&place);
            }
        }
        let keys = [self.key(number, &[]), self.key(number, STATE)];
        self.changes.extend(keys.map(Change::Delete));
    }

    /// Notes that a newer message is retained on the topic, which an older one must not replace.
    pub fn supersede(&mut self, topic: &str) {
        if !self.retained.is_empty()
            && let Some(number) = self.retained.remove(&self.hasher.hash_one(topic))
        {
            self.update(number, |state| state.retain = false);
        }
    }

    pub fn update(&mut self, number: u64, change: impl FnOnce(&mut State)) {
        let Some(entry) = self.entries.get_mut(&number) else {
            return;
        };
        let before = entry.state;
        change(&mut entry.state);
        let state = entry.state;
        if state != before {
            self.note_sheddable(number, state);
            (self.changes).push(Change::Put(self.key(number, STATE), state.to_bytes()));
        }
    }

    fn index(&mut self, number: u64, record: &Record, state: State) {
        let entry = Entry {
            state,
            bytes: record.encoded_len() + OVERHEAD_BYTES,
            topic: self.hasher.hash_one(&*record.topic),
            flow: self.flow_of(record),
            lane: (record.priority as usize).min(LANES - 1),
            place: record.place(),
            expires_ms: record.expires_ms,
            is_due: false,
            disconnects: 0,
        };
        self.bytes += entry.bytes;
        self.places.extend(entry.place);
        if state.retain {
            self.retained.insert(entry.topic, number);
        }
        self.note_sheddable(number, state);
        self.entries.insert(number, entry);
    }

    pub(super) fn flow_of(&self, record: &Record) -> u64 {
        let path = record.extras.as_ref().map(|extras| &extras.path);
        self.hasher.hash_one((&record.topic, path))
    }

    fn note_sheddable(&mut self, number: u64, state: State) {
        match state.cause != Cause::Quota && state.step == Step::Waiting {
            true => self.sheddable.insert(number),
            false => self.sheddable.remove(&number),
        };
    }

    fn erase_unreadable(&mut self, number: u64) {
        let link = &self.owner.link;
        tracing::error!(link, "a message that was set aside cannot be read");
        Dropped::Store.count(1);
        self.remove(number);
    }

    fn prefix(&self) -> String {
        format!("{}{}/", prefix(&self.owner.name), self.direction)
    }

    fn key(&self, number: u64, part: &[u8]) -> Key {
        Space::Relay.key([self.prefix().as_bytes(), &number.to_be_bytes(), part].concat())
    }
}
