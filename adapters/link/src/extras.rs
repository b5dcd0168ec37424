//! What a queued publish needs besides its frame, if it has a deadline or is long.

use pith_wire::long::Shape;

use crate::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub expires: Option<Millis>,
    /// The time that its topic states, which a LEFT corrects; 0 if it states none.
    pub stated_s: u32,
    /// The outcome of the publish is decided by its subscribers, and not by the gateway's answer.
    pub confirms: bool,
    pub long: Option<Shape>,
}

impl Extras {
    pub const LEN: usize = 19;

    /// The bytes that the extras take in a queue.
    pub fn cost(&self) -> usize {
        if *self == Self::default() {
            0
        } else {
            Self::LEN
        }
    }

    pub fn has_expired(&self, now: Millis) -> bool {
        self.expires.is_some_and(|at| at <= now)
    }

    /// The seconds that are left, once they are fewer than the topic states.
    pub fn left_s(&self, now: Millis) -> Option<u32> {
        let left_s = u32::try_from(self.expires?.saturating_sub(now).div_ceil(1000)).ok()?;
        (left_s < self.stated_s).then_some(left_s)
    }

    /// Applications store these bytes, so they must not change.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let (size, fragment_size) =
            (self.long).map_or((0, 0), |it| (it.size(), it.fragment_size()));
        let mut bytes = [self.confirms.into(); Self::LEN];
        bytes[..8].copy_from_slice(&self.expires.unwrap_or(Millis::MAX).to_le_bytes());
        bytes[8..12].copy_from_slice(&self.stated_s.to_le_bytes());
        bytes[12..16].copy_from_slice(&(size as u32).to_le_bytes());
        bytes[16..18].copy_from_slice(&(fragment_size as u16).to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (expires, rest) = bytes.split_first_chunk()?;
        let (stated_s, rest) = rest.split_first_chunk()?;
        let (size, rest) = rest.split_first_chunk()?;
        let (fragment_size, rest) = rest.split_first_chunk()?;
        let (size, fragment_size) = (
            u32::from_le_bytes(*size),
            u16::from_le_bytes(*fragment_size),
        );
        Some(Self {
            expires: Some(Millis::from_le_bytes(*expires)).filter(|&at| at != Millis::MAX),
            stated_s: u32::from_le_bytes(*stated_s),
            confirms: *rest.first()? != 0,
            long: Shape::new(size.into(), fragment_size.into()).ok(),
        })
    }
}
