//! The short form, and the head and length prefix that it shares with the sealed one.

use crate::fields::{Reader, Writer, fault};
use crate::header::{BATCH, CONTROL, CRC_LEN, TOPIC};
use crate::wake::{Command, Wake};
use crate::{Body, Error, Form, Frame, Kind, MAX_MESSAGE_ID, Packet, crc, varint};

/// The first byte of a length prefix.
pub const PREFIX: u8 = 0xFF;

pub(crate) const SHORT: u8 = 0x80;
pub(crate) const SEALED: u8 = 0xC0;
const QOS_SHIFT: u8 = 4;
/// The low half of the first byte is 0 for the long head. From this value on, it holds the high
/// bits of a two-byte id.
const TWO_BYTE_ID: u16 = 8;
const MAX_TWO_BYTE_ID: u16 = 0x7FF;
const MAX_INLINE_TYPE: u16 = 14;
/// From this node on, the node takes a second byte. A QoS 0 frame makes up for that by sending only
/// the low byte of its sequence number.
const WIDE_NODE: u16 = 128;

/// The size of the length prefix of a frame of `len` bytes.
#[inline]
pub fn prefix_len(len: usize) -> usize {
    1 + varint::encode(len as u64).as_ref().len()
}

/// Whether a short or a sealed frame starts with this byte.
pub(crate) fn starts_head(first: u8) -> bool {
    first >= SHORT && first & 0x3F != 0x3F
}

/// What comes before a short frame's sequence number, or a sealed frame's counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    /// As in the plain frame's header.
    pub kind: u16,
    pub flags: u8,
    pub node: u16,
    is_long: bool,
}

impl Head {
    pub fn of(packet: &Packet) -> Result<Self, Error> {
        let kind = packet.body.kind().to_word()?;
        let flags = match packet.body {
            Body::Publish(publish) => TOPIC * u8::from(!publish.topic.is_empty()),
            Body::Batch(publish) => BATCH | (TOPIC * u8::from(!publish.topic.is_empty())),
            Body::Wake(Wake { message, .. }) | Body::Command(Command { message, .. })
                if message > MAX_MESSAGE_ID =>
            {
                return Err(Error::MessageId(message));
            }
            Body::Wake(wake) => wake.flags(),
            Body::Command(command) => command.flags(),
            _ => 0,
        };
        let highest = match kind & CONTROL {
            CONTROL => MAX_INLINE_TYPE,
            _ => MAX_TWO_BYTE_ID,
        };
        Ok(Self {
            kind,
            flags,
            node: packet.node,
            is_long: flags != 0 || !(1..=highest).contains(&(kind >> 2)),
        })
    }

    pub fn read(reader: &mut Reader) -> Result<Self, Error> {
        let first = reader.byte("first byte")?;
        let (qos, low) = (u16::from(first >> QOS_SHIFT) & 3, u16::from(first & 0x0F));
        let (flags, id) = match low {
            0 => (reader.byte("flags byte")?, reader.varint("id")?),
            _ if qos == CONTROL || low < TWO_BYTE_ID => (0, low.into()),
            _ => (
                0,
                u64::from(low - TWO_BYTE_ID) << 8 | u64::from(reader.byte("id")?),
            ),
        };
        if id > MAX_MESSAGE_ID.into() {
            return Err(fault("id", "is above 16383"));
        }
        let node = u16::try_from(reader.varint("node")?);
        Ok(Self {
            kind: (id as u16) << 2 | qos,
            flags,
            node: node.map_err(|_| fault("node", "is above 65535"))?,
            is_long: low == 0,
        })
    }

    pub fn write(&self, form: u8, put: &mut impl FnMut(&[u8])) {
        let (id, qos) = (self.kind >> 2, self.kind & CONTROL);
        let first = form | (qos as u8) << QOS_SHIFT;
        if self.is_long {
            put(&[first, self.flags]);
            put(varint::encode(id.into()).as_ref());
        } else if qos == CONTROL || id < TWO_BYTE_ID {
            put(&[first | id as u8]);
        } else {
            put(&[first | (TWO_BYTE_ID + (id >> 8)) as u8, id as u8]);
        }
        put(varint::encode(self.node.into()).as_ref());
    }

    pub fn kind(&self) -> Kind {
        Kind::from_word(self.kind)
    }

    pub fn frame<'a>(&self, form: Form, seq: u16, bytes: &'a [u8], body: &'a [u8]) -> Frame<'a> {
        Frame {
            bytes,
            body,
            seq,
            node: self.node,
            kind: self.kind,
            flags: self.flags,
            form,
            is_partial: false,
        }
    }

    fn has_brief_seq(&self) -> bool {
        self.kind & CONTROL == 0 && !self.is_long && self.node >= WIDE_NODE
    }
}

/// Reads `bytes`, whose first starts a head, as one short or sealed frame.
pub(crate) fn parse(bytes: &[u8]) -> Result<Frame<'_>, Error> {
    if bytes[0] >= SEALED {
        let frame = Head::read(&mut Reader(bytes))?.frame(Form::Sealed, 0, bytes, &[]);
        return Ok(Frame {
            is_partial: true,
            ..frame
        });
    }
    const SMALLEST: usize = 4 + CRC_LEN;
    let (covered, stated) = (bytes.split_last_chunk())
        .filter(|_| bytes.len() >= SMALLEST)
        .ok_or(Error::Cut {
            needed: SMALLEST,
            present: bytes.len(),
        })?;
    let (stated, computed) = (u16::from_be_bytes(*stated), !crc(covered));
    if stated != computed {
        return Err(Error::Crc { stated, computed });
    }
    let mut reader = Reader(covered);
    let head = Head::read(&mut reader)?;
    let seq = match head.has_brief_seq() {
        true => reader.byte("sequence number")?.into(),
        false => reader.word("sequence number")?,
    };
    Ok(Frame {
        is_partial: head.has_brief_seq(),
        ..head.frame(Form::Short, seq, bytes, reader.0)
    })
}

impl Packet<'_> {
    pub(crate) fn short_len(&self, head: &Head) -> usize {
        let mut len = CRC_LEN;
        self.write_short(head, &mut |bytes| len += bytes.len());
        len
    }

    /// `out` has the frame's size.
    pub(crate) fn emit_short(&self, head: &Head, out: &mut [u8]) {
        let (covered, check) = out.split_at_mut(out.len() - CRC_LEN);
        let mut writer = Writer(covered);
        self.write_short(head, &mut |bytes| writer.put(bytes));
        check.copy_from_slice(&(!crc(covered)).to_be_bytes());
    }

    fn write_short(&self, head: &Head, put: &mut impl FnMut(&[u8])) {
        head.write(SHORT, put);
        put(&self.seq.to_be_bytes()[head.has_brief_seq().into()..]);
        self.body.write_short(put);
    }
}
