//! The number that marks each message of a publication in the log. The gateway counts deliveries
//! and withdraws messages by it.

use serde::Serialize;
use utoipa::ToSchema;

/// A publication's id in the upper 48 bits, and which of its messages this is in the lower 16.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edition(pub u64);

/// The publication that a message belongs to.
#[derive(Debug, Serialize, ToSchema)]
pub struct Mark {
    pub id: String,
    pub event: Event,
    /// Absent from a cancellation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Created,
    Updated,
    Cancelled,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Edition {
    /// The empty message that tells MQTT clients and devices of a cancellation.
    pub const NOTICE: u16 = u16::MAX;
    /// A copy of the cancelled content, so that the same filters match it. It is withdrawn from the
    /// start, so only REST subscriptions find it, and they show it as the cancellation.
    pub const ECHO: u16 = u16::MAX - 1;

    pub fn new(publication: u64, part: u16) -> Self {
        Self(publication << 16 | u64::from(part))
    }

    pub fn id(self) -> String {
        format!("{:012x}", self.0 >> 16)
    }

    /// A version, from 1, or one of the constants.
    pub fn part(self) -> u16 {
        self.0 as u16
    }

    pub fn mark(self) -> Mark {
        let (event, version) = match self.part() {
            Self::NOTICE | Self::ECHO => (Event::Cancelled, None),
            1 => (Event::Created, Some(1)),
            version => (Event::Updated, Some(version)),
        };
        Mark {
            id: self.id(),
            event,
            version,
        }
    }
}
