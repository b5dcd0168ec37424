//! A message's payload in either encoding. `compact` has the plain one, and `packed` the other.

use std::ops::Range;

use crate::part::Visit;
use crate::{Item, MessageType, Misfit, Part, Reading, Record, Value, compact, packed};

impl MessageType {
    /// Reads and checks a payload that has just arrived. Returns how many bytes were left over,
    /// which only an extensible message allows.
    pub fn decode(&self, payload: &[u8], reading: &mut Reading) -> Result<usize, Misfit> {
        self.decode_at(payload, self.receipt_now(), reading)
    }

    /// As [`decode`](Self::decode), for a payload that the network received at `received_ms`
    /// since 1970. Its ages count back from then.
    pub fn decode_at(
        &self,
        payload: &[u8],
        received_ms: u64,
        reading: &mut Reading,
    ) -> Result<usize, Misfit> {
        self.decode_checked(payload, received_ms, reading, |_, _| {})
    }

    /// Reads a payload as a device does: bytes after the known groups are a newer version's.
    pub fn decode_known(&self, payload: &[u8], reading: &mut Reading) -> Result<usize, Misfit> {
        self.decode_groups(payload, self.receipt_now(), reading, |_, _| {})
    }

    /// As [`decode`](Self::decode), showing `visit` each part and its range of bits.
    pub fn decode_parts(
        &self,
        payload: &[u8],
        reading: &mut Reading,
        visit: impl FnMut(Part<'_>, Range<usize>),
    ) -> Result<usize, Misfit> {
        self.decode_checked(payload, self.receipt_now(), reading, visit)
    }

    #[inline]
    fn decode_checked(
        &self,
        payload: &[u8],
        received_ms: u64,
        reading: &mut Reading,
        visit: impl Visit,
    ) -> Result<usize, Misfit> {
        let left = self.decode_groups(payload, received_ms, reading, visit)?;
        if left > 0 && !self.extensible {
            let bytes = if left == 1 { "byte" } else { "bytes" };
            return Err(Misfit::of_payload(format!(
                "the payload has {left} {bytes} left over after the last field, and {} is not extensible",
                self.name
            )));
        }
        self.check_ages(reading.root())?;
        Ok(left)
    }

    #[inline]
    fn decode_groups(
        &self,
        payload: &[u8],
        received_ms: u64,
        reading: &mut Reading,
        visit: impl Visit,
    ) -> Result<usize, Misfit> {
        reading.reset(self.fields.len(), received_ms);
        match self.packed {
            None => compact::decode(self, payload, reading, visit),
            Some(order) => packed::decode(self, order, payload, reading, visit),
        }
    }

    /// Appends the payload of a reading of this message, up to the last group that holds a value.
    pub fn encode(&self, reading: &Reading, out: &mut Vec<u8>) {
        let root = reading.root();
        let groups = &self.groups()[..self.groups_in_use(root)];
        match self.packed {
            None => (groups.iter()).for_each(|group| compact::encode(self, group, root, out)),
            Some(order) => packed::encode(self, order, groups, root, out),
        }
    }
}

impl Record {
    /// How many groups a payload needs: the first, and all up to the last that holds a value.
    pub(crate) fn groups_in_use(&self, object: Item<'_>) -> usize {
        let last = (0..self.fields.len()).rfind(|&at| object.member(at).value() != Value::Null);
        self.groups()
            .partition_point(|group| group.fields.start <= last.unwrap_or(0))
    }
}
