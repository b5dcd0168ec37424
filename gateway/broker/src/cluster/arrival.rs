//! The steady time at which a message arrived, by which `every` goes at each gateway.
//!
//! A message's `received_ms` is its first gateway's wall time. That gateway adds the steady time
//! only if its two clocks differ, so most logs pay nothing for this.

use prost::Message as _;

use crate::{
    message::{Message, messages_of},
    publisher::Now,
};

/// Clocks that differ by no more than this count as equal.
const TOLERANCE_MS: u64 = 100;

/// It shares one range of tags with [`crate::Extras`].
#[derive(prost::Message)]
struct Arrival {
    #[prost(uint64, optional, tag = "30")]
    steady_ms: Option<u64>,
}

/// Gives the record of a batch that was admitted at `now`, as the cluster's log is to have it.
pub(super) fn stamp(record: Vec<u8>, now: Now) -> Vec<u8> {
    if now.wall_ms.abs_diff(now.steady_ms) <= TOLERANCE_MS {
        return record;
    }
    let mut stamped = Vec::with_capacity(record.len());
    for (head, message) in messages_of(&record) {
        let steady_ms = Some(now.arrival_ms(&message));
        let extras = &[message.extras, &Arrival { steady_ms }.encode_to_vec()].concat();
        Message { extras, ..message }.write(&Vec::from_iter(head.rows), &mut stamped);
    }
    stamped
}

pub(super) fn steady_ms(message: &Message<'_>) -> u64 {
    let stamped = Arrival::decode(message.extras).unwrap_or_default();
    stamped.steady_ms.unwrap_or(message.received_ms)
}
