//! Keyed state on a stream that has one subject for each key, and keeps its last message.
//!
//! A write can name the sequence that the key must still have, and all coordination is built on
//! that compare-and-set.

use std::collections::BTreeMap;

use bytes::Bytes;
use pith_store::{GatewayId, Key};
use prost::Message;

use crate::{
    reader::Reader,
    stream::{Once, Stored, Stream, unavailable},
    subject::fingerprint,
};

/// A name's first bytes are tokens of its subject, two to each, so that a prefix is a filter.
const INDEXED_PAIRS: usize = 4;

pub struct State {
    pub stream: Stream,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    /// `None` is a tombstone, which tells mirrors of the deletion. The janitor removes it later.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub value: Option<Bytes>,
    /// This gateway has compared the value, and is about to write.
    #[prost(fixed64, optional, tag = "3")]
    pub locked_by: Option<GatewayId>,
    /// Random, so that a gateway knows its own swap when the answer was lost.
    #[prost(fixed64, tag = "4")]
    nonce: u64,
}

impl Entry {
    pub fn new(key: &Key, value: Option<Bytes>) -> Self {
        Self {
            name: key.name.clone(),
            value,
            ..Self::default()
        }
    }

    pub fn read(stored: &Stored) -> Self {
        Self::decode(stored.payload.clone()).unwrap_or_default()
    }

    pub fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }
}

impl State {
    pub fn subject(&self, key: &Key) -> String {
        let mut subject = format!("{}{}.", self.stream.prefix, key.space as u8);
        let mut pairs = key.name.chunks_exact(2);
        for _ in 0..INDEXED_PAIRS {
            subject.extend([&pairs.next().map_or("-".into(), hex::encode), "."]);
        }
        subject + &fingerprint(&key.name)
    }

    /// A subject filter that matches every name that starts with that of `prefix`, and perhaps
    /// others.
    pub fn filter(&self, prefix: &Key) -> String {
        let mut filter = format!("{}{}.", self.stream.prefix, prefix.space as u8);
        for pair in prefix.name.chunks_exact(2).take(INDEXED_PAIRS) {
            filter.extend([&hex::encode(pair), "."]);
        }
        filter + ">"
    }

    /// Returns the key's sequence and entry. The sequence is 0 for a key that is not in the stream.
    pub async fn get(&self, key: &Key) -> (u64, Entry) {
        match self.stream.last(&self.subject(key)).await {
            Some(stored) => (stored.sequence, Entry::read(&stored)),
            None => (0, Entry::new(key, None)),
        }
    }

    /// Like [`Self::get`], for a value in Protobuf.
    pub async fn load<M: Message + Default>(&self, key: &Key) -> (u64, Option<M>) {
        let (sequence, entry) = self.get(key).await;
        (sequence, entry.value.and_then(|it| M::decode(it).ok()))
    }

    /// Like [`Self::swap`], for a plain value. `None` deletes the key.
    pub async fn put(&self, key: &Key, sequence: u64, value: Option<Vec<u8>>) -> bool {
        self.swap(key, sequence, Entry::new(key, value.map(Bytes::from)))
            .await
    }

    /// Writes the key if it still has this sequence. False may also mean that the write succeeded,
    /// and another replaced it before its answer came.
    pub async fn swap(&self, key: &Key, sequence: u64, entry: Entry) -> bool {
        let (subject, nonce) = (self.subject(key), fastrand::u64(1..));
        let payload = Entry { nonce, ..entry }.to_bytes();
        let attempt = || async {
            let sent = self
                .stream
                .send(&subject, Once::After(sequence), payload.clone());
            let error = match sent.await.await {
                Ok(ack) if ack.duplicate => unavailable("another swap came first"),
                Ok(_) => return Ok(true),
                Err(error) => error,
            };
            match self.get(key).await {
                (found, _) if found == sequence => Err(unavailable(error)),
                (_, found) => Ok(found.nonce == nonce),
            }
        };
        self.stream.retry(attempt).await
    }

    /// Each name that has a value, with the value's sequence.
    pub async fn scan(&self, prefix: &Key) -> BTreeMap<Bytes, (u64, Bytes)> {
        let mut reader = Reader::new(&self.stream, vec![self.filter(prefix)], 1);
        let mut found = BTreeMap::new();
        while let Some(stored) = reader.before(u64::MAX).await {
            let Entry { name, value, .. } = Entry::read(&stored);
            match value.filter(|_| name.starts_with(&prefix.name)) {
                Some(value) => found.insert(name, (stored.sequence, value)),
                None => found.remove(&name),
            };
        }
        found
    }
}
