//! The head of a long message, and the control frames that go with a publish.

use core::ops::Range;

use crate::fields::{Reader, Writer, fault};
use crate::header::CRC_SLICES;
use crate::{Body, Error, varint};

/// What the topic of a head starts with.
pub const TOPIC: &str = "$long/";
pub const MAX_BODY: usize = 16 << 20;
pub const MIN_FRAGMENT: usize = 8;
pub const MAX_FRAGMENT: usize = 512;
/// The most that a FRAGMENT's tag and index take.
pub const FRAGMENT_FIELDS: usize = 8;
/// The most bytes in a NAK's bitmap.
pub const MAX_BITMAP: usize = 32;

pub const FRAGMENT: u16 = 17;
pub const NAK: u16 = 18;
pub const CANCEL: u16 = 19;
pub const LEFT: u16 = 20;

static DIGEST: crc::Crc<u32, crc::Table<CRC_SLICES>> =
    crc::Crc::<u32, crc::Table<CRC_SLICES>>::new(&crc::CRC_32_ISO_HDLC);

/// The CRC-32 of a body.
pub fn digest(body: &[u8]) -> u32 {
    DIGEST.checksum(body)
}

/// The size of a long message's body, and of the fragments that it travels in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    size: u32,
    fragment_size: u16,
}

impl Shape {
    pub fn new(size: u64, fragment_size: u64) -> Result<Self, Error> {
        if !(1..=MAX_BODY as u64).contains(&size) {
            return Err(fault("long message's size", "is not from 1 byte to 16 MiB"));
        }
        if !(MIN_FRAGMENT as u64..=MAX_FRAGMENT as u64).contains(&fragment_size) {
            return Err(fault("fragment size", "is not from 8 to 512 bytes"));
        }
        Ok(Self {
            size: size as u32,
            fragment_size: fragment_size as u16,
        })
    }

    pub fn size(self) -> usize {
        self.size as usize
    }

    pub fn fragment_size(self) -> usize {
        self.fragment_size.into()
    }

    pub fn fragments(self) -> u32 {
        self.size.div_ceil(self.fragment_size.into())
    }

    /// How many fragments a NAK describes, so that it fits wherever a fragment does.
    pub fn span(self) -> u32 {
        8 * MAX_BITMAP.min(self.fragment_size() / 2) as u32
    }

    /// Where in the body a fragment lies.
    pub fn range(self, index: u32) -> Option<Range<usize>> {
        let start = (index < self.fragments()).then(|| index as usize * self.fragment_size())?;
        Some(start..self.size().min(start + self.fragment_size()))
    }
}

/// The payload of the publish that offers a body and commits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub shape: Shape,
    pub digest: u32,
}

impl Head {
    pub const MAX_LEN: usize = 10;

    pub fn parse(payload: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(payload);
        let shape = Shape::new(reader.varint("size")?, reader.varint("fragment size")?)?;
        let digest = (reader.0.try_into()).map_err(|_| fault("CRC-32", "is not 4 bytes"))?;
        let digest = u32::from_be_bytes(digest);
        Ok(Self { shape, digest })
    }

    pub fn emit<'a>(&self, out: &'a mut [u8; Self::MAX_LEN]) -> &'a [u8] {
        let numbers = [self.shape.size, self.shape.fragment_size.into()];
        write(out, &numbers, &self.digest.to_be_bytes())
    }
}

/// What a receiver holds of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nak<'a> {
    /// The tag of the fragment that asked for this NAK, or 0 in answer to the head.
    pub tag: u32,
    pub held: u32,
    pub first_missing: u32,
    /// From the first missing fragment on, a set bit for each that is held.
    pub bitmap: &'a [u8],
}

/// A control frame that is about the publish whose number it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal<'a> {
    Fragment {
        /// A tag other than 0 asks the receiver for a NAK.
        tag: u32,
        index: u32,
        data: &'a [u8],
    },
    Nak(Nak<'a>),
    Cancel,
    /// The seconds until the publish's deadline.
    Left(u32),
}

impl<'a> Signal<'a> {
    /// A buffer of this size holds the body of any signal but a fragment.
    pub const SMALL: usize = 15 + MAX_BITMAP;
    /// A buffer of this size holds the body of any signal.
    pub const LARGE: usize = 10 + MAX_FRAGMENT;

    /// Reads a [`Body::Extension`]. `None` if it is of another type.
    pub fn parse(id: u16, body: &'a [u8]) -> Result<Option<Self>, Error> {
        let mut reader = Reader(body);
        let mut number = |field| {
            u32::try_from(reader.varint(field)?).map_err(|_| fault(field, "overflows 32 bits"))
        };
        let (signal, room) = match id {
            FRAGMENT => {
                let (tag, index) = (number("tag")?, number("index")?);
                let data = reader.0;
                (Self::Fragment { tag, index, data }, MAX_FRAGMENT)
            }
            NAK => {
                let nak = Nak {
                    tag: number("tag")?,
                    held: number("count")?,
                    first_missing: number("index")?,
                    bitmap: reader.0,
                };
                (Self::Nak(nak), MAX_BITMAP)
            }
            CANCEL => (Self::Cancel, 0),
            LEFT => (Self::Left(number("seconds")?), 0),
            _ => return Ok(None),
        };
        match reader.0.len().saturating_sub(room) {
            0 => Ok(Some(signal)),
            over => Err(Error::Trailing(over)),
        }
    }

    /// Spells the body in `out`, which has [`SMALL`](Self::SMALL) or [`LARGE`](Self::LARGE) bytes.
    pub fn body<'b>(&self, out: &'b mut [u8]) -> Body<'b> {
        let (id, body) = match *self {
            Self::Fragment { tag, index, data } => (FRAGMENT, write(out, &[tag, index], data)),
            Self::Nak(nak) => {
                let numbers = [nak.tag, nak.held, nak.first_missing];
                (NAK, write(out, &numbers, nak.bitmap))
            }
            Self::Cancel => (CANCEL, &[][..]),
            Self::Left(seconds) => (LEFT, write(out, &[seconds], &[])),
        };
        Body::Extension { id, body }
    }
}

fn write<'a>(out: &'a mut [u8], numbers: &[u32], tail: &[u8]) -> &'a [u8] {
    let mut writer = Writer(out);
    for &number in numbers {
        writer.put(varint::encode(number.into()).as_ref());
    }
    writer.put(tail);
    let unused = writer.0.len();
    &out[..out.len() - unused]
}
