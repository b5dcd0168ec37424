use core::fmt;

use pith_link::SendError;
use pith_wire::varint;

/// The rule that a value or a payload breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The number is outside the field's bounds or its type.
    Range,
    /// The enum is closed, and does not list the number.
    Unlisted,
    /// A string, bytes or an array is longer than the schema allows.
    TooLong,
    /// A required field is `None`, though its own group or a later one holds a value.
    Missing,
    /// The payload ends inside a group.
    Cut,
    Varint(varint::Error),
    Utf8,
    /// A presence bitmap has a bit for which there is no field, or padding is not zero.
    SpareBit,
    /// The bits of a `const` hold another number.
    Constant,
    /// The payload needs this many bytes, and the buffer has fewer.
    NoRoom(usize),
}

/// Why a message cannot be encoded or decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The field as the schema names it, or `payload`.
    pub field: &'static str,
    pub fault: Fault,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.field)?;
        match self.fault {
            Fault::Range => f.write_str("is outside the range that the schema gives it"),
            Fault::Unlisted => f.write_str("is not among the values that the schema lists"),
            Fault::TooLong => f.write_str("is longer than its max_len or max_count"),
            Fault::Missing => f.write_str("must be set, as a field of its version or a later is"),
            Fault::Cut => f.write_str("is cut short"),
            Fault::Varint(error) => write!(f, "is invalid: {error}"),
            Fault::Utf8 => f.write_str("must be UTF-8"),
            Fault::SpareBit => f.write_str("has a spare bit set in a presence bitmap or padding"),
            Fault::Constant => f.write_str("differs from a const of the schema"),
            Fault::NoRoom(len) => write!(f, "needs a buffer of {len} bytes"),
        }
    }
}

impl core::error::Error for Misfit {}

/// Why a message was not queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Misfit(Misfit),
    Send(SendError),
    /// The batch has no room for the reading, or holds readings of another message.
    BatchFull,
}

impl From<Misfit> for Error {
    fn from(misfit: Misfit) -> Self {
        Self::Misfit(misfit)
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        Self::Send(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misfit(misfit) => misfit.fmt(f),
            Self::Send(error) => error.fmt(f),
            Self::BatchFull => f.write_str("the batch must be published before it takes this"),
        }
    }
}

impl core::error::Error for Error {}
