//! The steady time at which a message arrived, by which `every` and a notice's age go.
//!
//! A message's `received_ms` is the wall time of its first gateway. That gateway stamps the steady
//! time into the extras only if its two clocks differ, so most logs pay nothing for this.

use prost::Message as _;

use super::stored::Message;

/// Clocks that differ by no more than this count as equal.
const TOLERANCE_MS: u64 = 100;

/// The stamp, which shares one range of tags with [`pith_plugin::Extras`].
#[derive(prost::Message)]
struct Arrival {
    #[prost(uint64, optional, tag = "30")]
    steady_ms: Option<u64>,
}

/// One reading of both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub wall_ms: u64,
    pub steady_ms: u64,
}

impl Now {
    /// The steady time at which a message was first received, perhaps by another gateway.
    pub fn arrival_ms(self, message: &Message<'_>) -> u64 {
        self.steady_ms
            .saturating_add(message.received_ms)
            .saturating_sub(self.wall_ms)
    }

    /// The message's extras with its steady time of arrival added, if the clocks differ.
    #[inline]
    pub fn stamp(self, message: &Message<'_>) -> Option<Vec<u8>> {
        (self.wall_ms.abs_diff(self.steady_ms) > TOLERANCE_MS).then(|| {
            let steady_ms = Some(self.arrival_ms(message));
            [message.extras, &Arrival { steady_ms }.encode_to_vec()].concat()
        })
    }
}

/// The steady time of arrival of a message that has passed [`Now::stamp`].
pub(crate) fn steady_ms(message: &Message<'_>) -> u64 {
    let stamped = Arrival::decode(message.extras).unwrap_or_default();
    stamped.steady_ms.unwrap_or(message.received_ms)
}
