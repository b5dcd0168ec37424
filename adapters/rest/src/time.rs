//! Times as answers show them. Records keep deadlines in steady time, so that a step of the clock
//! moves none, and keep the times that are only shown in wall time.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::Error};
use utoipa::ToSchema;

/// A time in RFC 3339, in UTC, to the millisecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(
    /// Milliseconds since 1970.
    pub u64,
);

impl Time {
    /// What the wall clock shows at a steady time.
    pub fn of_steady(steady_ms: u64) -> Self {
        Self(pith_clock::to_wall(steady_ms))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let time = jiff::Timestamp::from_millisecond(self.0 as i64).map_err(S::Error::custom)?;
        out.collect_str(&format_args!("{time:.3}"))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let time = String::deserialize(from)?.parse::<jiff::Timestamp>();
        let ms = time.map_err(de::Error::custom)?.as_millisecond();
        ms.try_into().map(Self).map_err(de::Error::custom)
    }
}

pub fn after(start_ms: u64, seconds: u32) -> u64 {
    start_ms + u64::from(seconds) * 1000
}
