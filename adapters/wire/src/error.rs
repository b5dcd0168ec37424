//! Why a frame is refused. The gateway shows these sentences in its reports of refusals.

use core::fmt;

use crate::{MAX_MESSAGE_ID, MIN_FRAME, varint};

/// Why a frame cannot be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// No known form starts with this byte, or none that may stand there.
    Form(u8),
    /// The length field is below the size of an empty frame.
    TooShort(usize),
    /// The frame is larger than the protocol, the link or the buffer allows.
    TooLong { len: usize, limit: usize },
    /// The bytes end before the frame does.
    Cut { needed: usize, present: usize },
    /// This many bytes follow what should have been the end.
    Trailing(usize),
    /// The frame was damaged.
    Crc { stated: u16, computed: u16 },
    /// A number in the body, or the byte count of a text, is not a varint.
    Varint {
        field: &'static str,
        cause: varint::Error,
    },
    /// A part of the body breaks a rule.
    Field {
        field: &'static str,
        fault: &'static str,
    },
    /// A CONNECT of another protocol version, whose body is therefore unknown.
    Version(u8),
    /// The message id does not fit its 14 bits.
    MessageId(u16),
    /// The long head has flags that this version does not know.
    Flags(u8),
    /// The frame is sealed, and has not been opened.
    Sealed,
    /// The frame should have been sealed.
    Unsealed,
    /// A sealed frame was damaged, or sealed with another key.
    Tag,
    /// A session envelope does not open in the receiver's session, or there is none.
    OtherSession,
}

impl Error {
    /// The word under which the gateway counts this error.
    pub const fn reason(&self) -> &'static str {
        match self {
            Self::Form(_) | Self::TooShort(_) | Self::TooLong { .. } | Self::Cut { .. } => "length",
            Self::Crc { .. } => "crc",
            Self::Sealed | Self::Unsealed | Self::Tag | Self::OtherSession => "auth",
            _ => "malformed",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Form(byte) => write!(
                f,
                "the first byte is {byte:#04x}, which starts no frame here; in a stream, a short or sealed frame needs a length prefix"
            ),
            Self::TooShort(len) => write!(
                f,
                "the length is {len}, but a plain frame has at least {MIN_FRAME} bytes, and a short one 6"
            ),
            Self::TooLong { len, limit } => {
                write!(f, "the frame has {len} bytes, but at most {limit} fit")
            }
            Self::Cut { needed, present } => {
                write!(f, "the frame needs {needed} bytes, but only {present} came")
            }
            Self::Trailing(count) => write!(f, "{count} bytes are left over after the end"),
            Self::Crc { stated, computed } => write!(
                f,
                "the CRC is {stated:#06x}, but the bytes give {computed:#06x}"
            ),
            Self::Varint { field, cause } => write!(f, "in the {field}, {cause}"),
            Self::Field { field, fault } => write!(f, "the {field} {fault}"),
            Self::Version(version) => {
                write!(f, "the protocol version is {version}, but only 1 is known")
            }
            Self::Flags(flags) => write!(f, "the flags {flags:#04x} are not known for this type"),
            Self::Sealed => f.write_str("the frame is sealed, but the node has no key here"),
            Self::Unsealed => f.write_str("the node has a key, so its frames must be sealed"),
            Self::Tag => f.write_str("the tag is wrong: the frame is damaged, or has another key"),
            Self::OtherSession => {
                f.write_str("the tag is wrong: the frame is damaged, or of another session or key")
            }
            Self::MessageId(id) => write!(
                f,
                "the message id is {id}, but the highest is {MAX_MESSAGE_ID}"
            ),
        }
    }
}

impl core::error::Error for Error {}
