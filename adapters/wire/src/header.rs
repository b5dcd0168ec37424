//! The layout of a plain frame, and what the header of a frame in any form says. Both the reading
//! and the writing of frames build on this.

use crate::Error;

pub(crate) const LENGTH: usize = 0;
pub(crate) const SEQ: usize = 2;
pub(crate) const NODE: usize = 4;
pub(crate) const KIND: usize = 6;
pub(crate) const BODY: usize = 8;
pub(crate) const CRC_LEN: usize = 2;

/// The flags that a short or a sealed frame has if its head is of the long kind.
pub(crate) const TOPIC: u8 = 1;
pub(crate) const BATCH: u8 = 2;

/// The size of a plain frame with an empty body.
pub const MIN_FRAME: usize = BODY + CRC_LEN;
/// The size of the largest frame.
pub const MAX_FRAME: usize = 0x7FFF;
/// The highest message id.
pub const MAX_MESSAGE_ID: u16 = 0x3FFF;

/// The two QoS bits have this value in a control frame. It is also their mask.
pub(crate) const CONTROL: u16 = 3;

/// How many bytes the CRC tables take at a time. A device keeps them small.
pub(crate) const CRC_SLICES: usize = if cfg!(feature = "fast-crc") { 16 } else { 1 };
static CRC: crc::Crc<u16, crc::Table<CRC_SLICES>> =
    crc::Crc::<u16, crc::Table<CRC_SLICES>>::new(&crc::CRC_16_IBM_3740);

/// The CRC-16/IBM-3740 of `bytes`.
#[inline]
pub fn crc(bytes: &[u8]) -> u16 {
    CRC.checksum(bytes)
}

/// The delivery guarantee of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QoS {
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl QoS {
    /// The QoS with this number, if it is 0, 1 or 2.
    pub const fn new(level: u8) -> Option<Self> {
        match level {
            0 => Some(Self::AtMostOnce),
            1 => Some(Self::AtLeastOnce),
            2 => Some(Self::ExactlyOnce),
            _ => None,
        }
    }
}

/// The type of a control frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Connect = 1,
    ConnAck,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    Ping,
    Pong,
    Disconnect,
}

impl Control {
    fn new(id: u16) -> Option<Self> {
        Some(match id {
            1 => Self::Connect,
            2 => Self::ConnAck,
            3 => Self::PubAck,
            4 => Self::PubRec,
            5 => Self::PubRel,
            6 => Self::PubComp,
            7 => Self::Subscribe,
            8 => Self::SubAck,
            9 => Self::Unsubscribe,
            10 => Self::UnsubAck,
            11 => Self::Ping,
            12 => Self::Pong,
            13 => Self::Disconnect,
            _ => return None,
        })
    }
}

/// What the header says that a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Publish {
        message: u16,
        qos: QoS,
    },
    Control(Control),
    /// A control type that this version does not know.
    Extension(u16),
}

impl Kind {
    #[inline]
    pub(crate) fn from_word(word: u16) -> Self {
        let id = word >> 2;
        match QoS::new((word & CONTROL) as u8) {
            Some(qos) => Self::Publish { message: id, qos },
            None => Control::new(id).map_or(Self::Extension(id), Self::Control),
        }
    }

    pub(crate) fn to_word(self) -> Result<u16, Error> {
        let (id, low) = match self {
            Self::Publish { message, qos } => (message, qos as u16),
            Self::Control(control) => (control as u16, CONTROL),
            Self::Extension(id) => (id, CONTROL),
        };
        if id > MAX_MESSAGE_ID {
            return Err(Error::MessageId(id));
        }
        Ok(id << 2 | low)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Short,
    Sealed,
}
