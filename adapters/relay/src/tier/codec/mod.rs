//! Frames as bytes. Both ends of a connection keep the same tables, so that a name, a topic, a
//! definition, a filter or a whole message crosses it once.

mod decode;
mod encode;
mod hello;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, hash::Hash, io, sync::Arc};

use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use pith_wire::varint;

pub use self::{
    decode::Decoder,
    encode::Encoder,
    hello::{Greeting, Hello},
};
use super::frame::{MAX_MESSAGE_BYTES, Message};

pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + (7 << 20);

const BEAT: u8 = 0;
const RESET: u8 = 1;
const OFFER: u8 = 2;
const WITHDRAW: u8 = 3;
// A packet's lane is in the low two bits.
const BATCH: u8 = 0x10;
const PROBE: u8 = 0x14;
const STORED: u8 = 0x18;
const GAP: u8 = 0x1c;
const VERDICT: u8 = 0x20;
const LANE: u8 = 0b11;

// A message's flags.
const QOS: u8 = 0b11;
const RETAIN: u8 = 1 << 2;
const HAS_OFFSET: u8 = 1 << 3;
const HAS_RARE: u8 = 1 << 4;
const HAS_DEFINITION: u8 = 1 << 5;
const SAME_TOPIC: u8 = 1 << 6;
const REPEAT: u8 = 1 << 7;

/// The sender empties the tables between two frames once they hold this much.
const RESET_BYTES: usize = 4 << 20;
/// What an entry of a table counts for, besides its text.
const ENTRY_BYTES: usize = 64;
const RECENT_MESSAGES: usize = 4096;
const RECENT_BYTES: usize = 512 << 10;

/// The last messages that crossed in full.
#[derive(Default)]
struct Recent {
    messages: VecDeque<Arc<Message>>,
    bytes: usize,
}

impl Recent {
    fn push(&mut self, message: Arc<Message>, mut evict: impl FnMut(&Arc<Message>)) {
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

/// The places of the items with each key, in the order of the keys' first appearance.
fn groups<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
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

fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(varint::encode(number).as_ref());
}

fn put_chunk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn put_frame(out: &mut BytesMut, body: &[u8]) {
    out.extend_from_slice(varint::encode(body.len() as u64).as_ref());
    out.extend_from_slice(body);
}

fn malformed() -> io::Error {
    io::Error::other("a frame cannot be read; is the other end the tier port of a Pith gateway?")
}

/// Takes a whole frame's body off `input`, if one has come.
fn take_frame(input: &mut BytesMut, max_bytes: usize) -> io::Result<Option<BytesMut>> {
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

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn word(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn number(&mut self) -> Option<u64> {
        varint::read(&mut self.0).ok()
    }

    fn up_to(&mut self, most: usize) -> Option<usize> {
        usize::try_from(self.number()?)
            .ok()
            .filter(|&number| number <= most)
    }

    fn chunk(&mut self) -> Option<&'a [u8]> {
        let length = self.up_to(usize::MAX)?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.chunk()?).ok()
    }
}
