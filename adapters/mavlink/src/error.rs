use pith_model::Misfit;

use crate::Header;

/// Why some bytes gave no reading.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0} bytes are no MAVLink packet, which starts with 0xfd or 0xfe")]
    Noise(usize),
    #[error("the packet needs {needed} bytes, but only {present} came")]
    Cut { needed: usize, present: usize },
    #[error(
        "the packet has the incompatibility flags {flags:#04x}, but only 0x01, for a signature, is known"
    )]
    Flags { header: Header, flags: u8 },
    #[error("no loaded set has the MAVLink message {}; import the vehicle's dialect", .header.id)]
    Unknown { header: Header },
    #[error(
        "the checksum of MAVLink message {} is {stated:#06x}, but the bytes give {computed:#06x}: \
         the packet is damaged, or its sender defines the message differently", .header.id
    )]
    Crc {
        header: Header,
        stated: u16,
        computed: u16,
    },
    #[error("MAVLink 1 message {} has {len} bytes, but its fields need {needed}", .header.id)]
    Short {
        header: Header,
        len: usize,
        needed: usize,
    },
    /// A value breaks a rule that was added to the set after its import.
    #[error("{misfit}")]
    Misfit { header: Header, misfit: Misfit },
}

impl Error {
    /// The word under which the gateway counts this error.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Noise(_) | Self::Flags { .. } => "malformed",
            Self::Cut { .. } | Self::Short { .. } => "length",
            Self::Unknown { .. } => "unknown_message",
            Self::Crc { .. } => "crc",
            Self::Misfit { .. } => "schema",
        }
    }

    /// The packet's header, if there was one. No checksum has confirmed the header unless the
    /// error is `Short` or `Misfit`.
    pub fn header(&self) -> Option<Header> {
        match *self {
            Self::Noise(_) | Self::Cut { .. } => None,
            Self::Flags { header, .. }
            | Self::Unknown { header }
            | Self::Crc { header, .. }
            | Self::Short { header, .. }
            | Self::Misfit { header, .. } => Some(header),
        }
    }
}
