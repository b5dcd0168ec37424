//! The parts of the format that the encoder and the decoder share: its constants, its numbers and
//! chunks, and the table of recent messages, which must evict alike at both ends.

use std::{collections::VecDeque, hash::Hash, io, sync::Arc};

use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use pith_wire::varint;

use super::super::frame::{MAX_MESSAGE_BYTES, Message};

pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + (7 << 20);

pub const BEAT: u8 = 0;
pub const RESET: u8 = 1;
pub const OFFER: u8 = 2;
pub const WITHDRAW: u8 = 3;
// A packet's lane is in the low two bits.
pub const BATCH: u8 = 0x10;
pub const PROBE: u8 = 0x14;
pub const STORED: u8 = 0x18;
pub const GAP: u8 = 0x1c;
pub const VERDICT: u8 = 0x20;
pub const LANE: u8 = 0b11;

// A message's flags.
pub const QOS: u8 = 0b11;
pub const RETAIN: u8 = 1 << 2;
pub const HAS_OFFSET: u8 = 1 << 3;
pub const HAS_RARE: u8 = 1 << 4;
pub const HAS_DEFINITION: u8 = 1 << 5;
pub const SAME_TOPIC: u8 = 1 << 6;
pub const REPEAT: u8 = 1 << 7;

/// The sender empties the tables between two frames once they hold this much.
pub const RESET_BYTES: usize = 4 << 20;
/// What an entry of a table counts for, besides its text.
pub const ENTRY_BYTES: usize = 64;
pub const RECENT_MESSAGES: usize = 4096;
pub const RECENT_BYTES: usize = 512 << 10;

/// The last messages that crossed in full.
#[derive(Default)]
pub struct Recent {
    pub messages: VecDeque<Arc<Message>>,
    bytes: usize,
}

impl Recent {
    pub fn push(&mut self, message: Arc<Message>, mut evict: impl FnMut(&Arc<Message>)) {
        self.bytes += message.size();
        self.messages.push_back(message);
        while self.messages.len() > RECENT_MESSAGES
            || self.bytes > RECENT_BYTES && self.messages.len() > 1
        {
            if let Some(oldest) = self.messages.pop_front() {
                self.bytes -= oldest.size();
                evict(&oldest);
            }
        }
    }
}

/// Groups the indices of items by their keys, in the order in which the keys first appear.
pub fn groups<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let (mut found, mut groups) = (HashMap::default(), Vec::<Vec<usize>>::new());
    for (place, key) in keys.enumerate() {
        let group = *found.entry(key).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[group].push(place);
    }
    groups
}

pub fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(varint::encode(number).as_ref());
}

pub fn put_chunk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put_frame(out: &mut BytesMut, body: &[u8]) {
    out.extend_from_slice(varint::encode(body.len() as u64).as_ref());
    out.extend_from_slice(body);
}

pub fn malformed() -> io::Error {
    io::Error::other("a frame cannot be read; is the other end the tier port of a Pith gateway?")
}

/// Takes a whole frame's body off `input`, if one has come.
pub fn take_frame(input: &mut BytesMut, max_bytes: usize) -> io::Result<Option<BytesMut>> {
    let mut rest = &input[..];
    if rest.len() < 4 && rest.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    let length = varint::read(&mut rest)
        .ok()
        .filter(|&length| length <= max_bytes as u64);
    let length = length.ok_or_else(malformed)? as usize;
    if rest.len() < length {
        return Ok(None);
    }
    input.advance(input.len() - rest.len());
    Ok(Some(input.split_to(length)))
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    pub fn word(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    pub fn number(&mut self) -> Option<u64> {
        varint::read(&mut self.0).ok()
    }

    pub fn up_to(&mut self, most: usize) -> Option<usize> {
        usize::try_from(self.number()?)
            .ok()
            .filter(|&number| number <= most)
    }

    pub fn chunk(&mut self) -> Option<&'a [u8]> {
        let length = self.up_to(usize::MAX)?;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.chunk()?).ok()
    }
}
