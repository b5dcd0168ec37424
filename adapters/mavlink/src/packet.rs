//! The envelope of a packet.

use std::sync::Arc;

use crc::{CRC_16_MCRF4XX, Crc};
use pith_model::{MessageType, Reading};

use crate::Error;
use crate::layout::Layout;

const START_V1: u8 = 0xFE;
const START_V2: u8 = 0xFD;
const HEADER_V1: usize = 6;
const HEADER_V2: usize = 10;
const CHECKSUM: usize = 2;
const SIGNATURE: usize = 13;
const FLAG_SIGNED: u8 = 1;
static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MCRF4XX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// 1 or 2.
    pub version: u8,
    /// Whether a signature follows the packet. [`SigningKey`](crate::SigningKey) verifies it.
    pub signed: bool,
    /// Each component counts its own packets.
    pub seq: u8,
    pub system: u8,
    pub component: u8,
    /// The MAVLink message id.
    pub id: u32,
}

impl Header {
    /// The system id, or 256 for system 0, since node 0 means none.
    pub fn node(self) -> u16 {
        if self.system == 0 {
            256
        } else {
            self.system.into()
        }
    }
}

/// A packet of a known message, whose checksum is right.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub header: Header,
    /// The whole packet.
    pub bytes: &'a [u8],
    payload: &'a [u8],
    layout: &'a Layout,
}

impl<'a> Packet<'a> {
    pub fn node(&self) -> u16 {
        self.header.node()
    }

    pub fn message(&self) -> &'a Arc<MessageType> {
        &self.layout.message
    }

    /// Fills `reading`. Returns how many bytes followed the known fields: they hold extensions
    /// that are newer than the set.
    pub fn read(&self, reading: &mut Reading) -> Result<usize, Error> {
        self.layout
            .read(self.payload, reading)
            .map_err(|misfit| Error::Misfit {
                header: self.header,
                misfit,
            })
    }
}

/// A packet as its header frames it, not yet checked.
pub(crate) struct Envelope<'a> {
    pub header: Header,
    pub bytes: &'a [u8],
    flags: u8,
    payload_at: usize,
    checksum_at: usize,
}

impl<'a> Envelope<'a> {
    /// `None` unless `input` starts like a packet.
    pub fn at_start_of(input: &'a [u8]) -> Option<Result<Self, Error>> {
        let cut = |needed| {
            Some(Err(Error::Cut {
                needed,
                present: input.len(),
            }))
        };
        let (header, flags, len, payload_at) = match *input {
            [START_V1, len, seq, system, component, id, ..] => (
                Header {
                    version: 1,
                    signed: false,
                    seq,
                    system,
                    component,
                    id: id.into(),
                },
                0,
                len,
                HEADER_V1,
            ),
            [
                START_V2,
                len,
                flags,
                _,
                seq,
                system,
                component,
                low,
                middle,
                high,
                ..,
            ] => {
                let (signed, id) = (
                    flags & FLAG_SIGNED != 0,
                    u32::from_le_bytes([low, middle, high, 0]),
                );
                (
                    Header {
                        version: 2,
                        signed,
                        seq,
                        system,
                        component,
                        id,
                    },
                    flags,
                    len,
                    HEADER_V2,
                )
            }
            [START_V1, ..] => return cut(HEADER_V1 + CHECKSUM),
            [START_V2, ..] => return cut(HEADER_V2 + CHECKSUM),
            _ => return None,
        };
        let checksum_at = payload_at + usize::from(len);
        let needed = checksum_at + CHECKSUM + if header.signed { SIGNATURE } else { 0 };
        match input.get(..needed) {
            Some(bytes) => Some(Ok(Self {
                header,
                bytes,
                flags,
                payload_at,
                checksum_at,
            })),
            None => cut(needed),
        }
    }

    /// The checksum covers the message's definition, so an unknown message cannot be checked.
    pub fn open(&self, layout: Option<&'a Layout>) -> Result<Packet<'a>, Error> {
        let Self {
            header,
            bytes,
            flags,
            payload_at,
            checksum_at,
        } = *self;
        if flags & !FLAG_SIGNED != 0 {
            return Err(Error::Flags { header, flags });
        }
        let layout = layout.ok_or(Error::Unknown { header })?;
        let mut digest = CRC.digest();
        digest.update(&bytes[1..checksum_at]);
        digest.update(&[layout.crc_extra]);
        let (stated, computed) = (
            u16::from_le_bytes([bytes[checksum_at], bytes[checksum_at + 1]]),
            digest.finalize(),
        );
        if stated != computed {
            return Err(Error::Crc {
                header,
                stated,
                computed,
            });
        }
        let payload = &bytes[payload_at..checksum_at];
        // Only MAVLink 2 drops the zeros at the end.
        if header.version == 1 && payload.len() < layout.base_len {
            return Err(Error::Short {
                header,
                len: payload.len(),
                needed: layout.base_len,
            });
        }
        Ok(Packet {
            header,
            bytes,
            payload,
            layout,
        })
    }
}
