//! Keeps the unfinished packet of each sending address, because radios split packets over datagrams.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::{Dialect, Error, Stream};

/// How long the start of a packet waits for more.
const PATIENCE_MS: u64 = 3_000;
/// Beyond this many senders, a packet that a further sender splits is rejected as cut short.
const MAX_SENDERS: usize = 4096;

/// Each with the steady time of its last datagram.
#[derive(Default)]
pub struct Senders(BTreeMap<SocketAddr, (Stream, u64)>);

impl Senders {
    /// As [`Stream::push`], for the stream of the datagram's sender.
    pub fn push(
        &mut self,
        dialect: &Dialect,
        (from, datagram): (SocketAddr, &[u8]),
        now_ms: u64,
        whole: &mut Vec<u8>,
    ) -> Option<Error> {
        let (mut stream, _) = self.0.remove(&from).unwrap_or_default();
        let error = stream.push(dialect, datagram, whole);
        if self.0.len() >= MAX_SENDERS {
            return error.or(stream.end());
        }
        if !stream.is_empty() {
            self.0.insert(from, (stream, now_ms));
        }
        error
    }

    /// Gives up the packets that have waited too long.
    pub fn expire(&mut self, now_ms: u64) -> impl Iterator<Item = Error> {
        let is_late = move |_: &SocketAddr, it: &mut (Stream, u64)| now_ms >= it.1 + PATIENCE_MS;
        (self.0.extract_if(.., is_late)).filter_map(|(_, (mut stream, _))| stream.end())
    }
}
