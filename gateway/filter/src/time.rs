//! Times in strings, as instants.

use jiff::civil::{DateTime, datetime};
use pith_model::WrittenTime;

use crate::number::Number;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// The time in UTC. This is not a `jiff::Timestamp`, which stops short of the year 9999's last day.
pub(crate) fn parse(text: &str) -> Option<DateTime> {
    // A date alone or a run of digits stays text. A failed read also allocates, so most strings
    // should stop here.
    let start = text.as_bytes().get(..16)?;
    if [start[4], start[7], start[13]] != *b"--:" || text.ends_with(']') {
        return None;
    }
    let utc = EPOCH.checked_add(WrittenTime::iso(text)?.since_1970());
    utc.ok().filter(|utc| utc.year() >= 0)
}

/// Seconds since 1970.
pub(crate) fn seconds(utc: DateTime) -> Number {
    Number::scaled(utc.duration_since(EPOCH).as_nanos(), 9)
}
