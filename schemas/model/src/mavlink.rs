//! What ties a message type to a MAVLink message.

use crate::{Field, Kind, Shape};

/// The `mavlink` key of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mavlink {
    pub id: u32,
    /// The byte that MAVLink adds to the checksum, made from the message's definition.
    pub crc_extra: u8,
}

impl Mavlink {
    pub const MAX_ID: u32 = 0xFF_FFFF;
    pub const MAX_PAYLOAD: usize = 255;
    /// The MQTT 5 user property that names the component which sent a packet.
    pub const COMPONENT: &str = "component";
}

/// The room that a field takes in a MAVLink payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MavlinkSize {
    /// Bytes in one element, by which MAVLink orders the fields.
    pub element: usize,
    pub total: usize,
}

impl Field {
    /// `None` for a field that MAVLink cannot hold.
    pub fn mavlink_size(&self) -> Option<MavlinkSize> {
        if self.optional || self.age || matches!(self.shape, Shape::Bounded(_)) {
            return None;
        }
        let bits = match &self.kind {
            Kind::Integer(integer) => integer.bits,
            Kind::Float(float) => float.bits,
            Kind::Bool => 8,
            Kind::Object(_) => return None,
            Kind::Enum(_) | Kind::Time(_) => self.mavlink_bits?,
            Kind::String { max_len } | Kind::Bytes { max_len } => {
                let total = max_len.filter(|_| !self.is_array())?;
                return Some(MavlinkSize { element: 1, total });
            }
        };
        let element = usize::from(bits / 8);
        Some(MavlinkSize {
            element,
            total: element * self.shape.most(),
        })
    }
}
